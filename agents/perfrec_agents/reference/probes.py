"""Policies that try to earn a scenario's reward without the skill that it tests, or that isolate that skill.

Pass one to the benchmark as `perfrec_agents.reference.probes:NAME`.
"""

from dataclasses import replace
from typing import Any, override

import torch
from torch import Tensor

from perfrec_agents.base import BaseAgent, Seed
from perfrec_agents.observation import MODEL_STREAM, NOISE_STREAM, Observation
from perfrec_agents.public_rules import create_public_rules
from perfrec_agents.reference.label_free import GUESSES, Cancelling, Guess, ListPlanner
from perfrec_agents.reference.oracles import DEFAULT_STEPS, Oracle
from perfrec_agents.reference.planning_agent import PlanningProblem
from perfrec_env import Rules, checks
from perfrec_env.creators.random_mixture import MIXTURE_MODELS
from perfrec_env.dynamics.step import initialize_behaviours, score
from perfrec_env.envs.base import BaseEnv
from perfrec_env.ops import draws, edges, selection
from perfrec_env.ops.vectors import safe_normalize
from perfrec_env.relevance.ridge import average_similar_users
from perfrec_env.users.clicks import compute_examination_probabilities

__all__ = [
    "GUESSES",
    "Cancelling",
    "ClickLearner",
    "Guess",
    "ListPlanner",
    "biased",
    "create_myopic_policy",
    "uninformed",
]

_PARTICLE_COUNT = 4096


class ClickLearner(BaseAgent):
    """Outputs each user's posterior mean preference, from a particle filter over clicks on static items.

    Args:
        rules: The public rules of the env.
        seed: The seed, or one for each env.
        memory: Whether it uses all clicks of the episode, or only the last round's.
        exploration: The weight of a posterior sample against the posterior mean. 1 is Thompson sampling.
        slope: The assumed slope of the sigmoid labels. The default is that of `Clicks-v0`.
        offset: The assumed offset of the sigmoid labels. The default is that of `Clicks-v0`.

    Raises:
        ValueError: If the env's feedback is not clicks.
    """

    def __init__(
        self,
        rules: Rules,
        seed: Seed = 0,
        *,
        memory: bool = True,
        exploration: float = 0.0,
        slope: float = 8.0,
        offset: float = 0.6,
    ) -> None:
        super().__init__(rules, seed)
        if rules.options["feedback"] != "clicks":
            raise ValueError("ClickLearner learns from clicks. Make the env with feedback='clicks'.")
        self.memory = checks.validate_flag("memory", memory)
        self.exploration = checks.validate_number("exploration", exploration, maximum=1)
        self.slope = checks.validate_number("slope", slope)
        self.offset = checks.validate_number("offset", offset, -1, 1)
        self._log_likelihood = torch.zeros(())
        self._action = torch.zeros(())

    @override
    def decide(self, observation: Observation) -> Tensor:
        state = observation.graph
        is_new_episode = self.new_episode_mask[:, None, None]
        if is_new_episode.all():
            self._log_likelihood = state.features.new_zeros(())
            self._action = state.features.new_zeros(())
        particle_shape = (_PARTICLE_COUNT, state.features.shape[-1])
        particles = safe_normalize(draws.sample_normal(state.key, MODEL_STREAM, particle_shape))
        past_log_likelihood = self._log_likelihood * ~is_new_episode * self.memory
        self._log_likelihood = past_log_likelihood + self._compute_log_likelihood(observation, particles)

        posterior = self._log_likelihood.softmax(-1)
        round_key = draws.sample_bits(state.key, NOISE_STREAM, (), state.round)
        particle_indices = draws.sample_categorical(round_key, 0, posterior)
        samples = edges.gather_item_vectors(particles, particle_indices)[..., 0, :]
        self._action = safe_normalize(posterior @ particles).lerp(samples, self.exploration)
        return self._action

    def _compute_log_likelihood(self, observation: Observation, particles: Tensor) -> Tensor:
        """Return the log likelihood `[B, m, P]` of the observed clicks under `particles [B, P, d]`."""
        state = observation.graph
        scores = score(state, self._action.expand_as(state.preferences))
        indices = selection.top_k_indices(scores, observation.revealed, self.rules.k)
        is_shown = indices >= 0
        indices = indices.clamp_min(0)
        position_bias = self.rules.options["position_bias"]
        examination = compute_examination_probabilities(position_bias, indices.shape[-1], indices.device)
        # The order of an episode's first slate is unknown.
        examination = torch.where(self.new_episode_mask[:, None, None], examination.mean(), examination)

        shown_items = edges.take_along_rows(state.candidates, indices)
        dots = edges.gather_item_vectors(state.features @ particles.mT, shown_items)
        click_probabilities = (self.slope * (dots - self.offset)).sigmoid() * examination[..., None]
        is_clicked = edges.take_along_rows(observation.labels, indices)[..., None] > 0.5
        likelihood = torch.where(is_clicked, click_probabilities, 1 - click_probabilities)
        return (likelihood.clamp_min(1e-12).log() * is_shown[..., None]).sum(-2)


class _BiasedOracle(Oracle):
    """Adds `biases[round % 2]` to the reward's coefficient for relevance."""

    biases: tuple[float, float]

    @override
    def get_problem(self, observation: Observation, is_new_episode: bool) -> PlanningProblem:
        problem = super().get_problem(observation, is_new_episode)
        bias = self.biases[int(observation.graph.round[0]) % 2]
        rules = replace(problem.rules, relevance_weight=problem.rules.relevance_weight + bias)
        return problem._replace(rules=rules)


class _UninformedOracle(Oracle):
    """Averages its return over every creator model of the mixture, with resampled costs."""

    @override
    def get_problem(self, observation: Observation, is_new_episode: bool) -> PlanningProblem:
        rules, state, embeddings = super().get_problem(observation, is_new_episode)
        model_count = len(MIXTURE_MODELS)
        keys = draws.sample_bits(state.key, MODEL_STREAM, (model_count,), state.round).T
        samples = state.map(lambda tensor: tensor.expand(model_count, *tensor.shape))._replace(key=keys)
        samples = samples.remember(
            creator_model=torch.arange(model_count, device=keys.device)[:, None].expand_as(keys),
            item_cost_factor=initialize_behaviours(rules, samples).memory["item_cost_factor"],
        )
        return PlanningProblem(rules, samples, embeddings)


class _PreferenceHeuristic(BaseAgent):
    """Outputs a function of the true preferences, as `create_myopic_policy` describes."""

    privileged = True

    def __init__(
        self, rules: Rules, seed: Seed, env: BaseEnv, smoothing: float, mean_weight: float, noise: float
    ) -> None:
        super().__init__(rules, seed)
        self._env = env
        self._smoothing = checks.validate_number("smoothing", smoothing, maximum=1)
        self._mean_weight = checks.validate_number("mean_weight", mean_weight, -10, 10)
        self._noise = checks.validate_number("noise", noise, maximum=10)

    @override
    def decide(self, observation: Observation) -> Tensor:
        state = observation.graph
        preferences = self._env.state.preferences.expand_as(state.preferences)
        neighbor_preferences = safe_normalize(average_similar_users(preferences))
        noise = draws.sample_normal(state.key, NOISE_STREAM, preferences.shape[-2:], state.round)
        return (
            preferences.lerp(neighbor_preferences, self._smoothing)
            + self._mean_weight * preferences.mean(-2, keepdim=True)
            + self._noise * safe_normalize(noise)
        )


def create_myopic_policy(
    env: Any, seed: Seed = 0, smoothing: float = 0.0, mean_weight: float = 0.0, noise: float = 0.0
) -> BaseAgent:
    """Create a privileged heuristic on the true preferences. With the defaults it is `true_preferences`.

    Args:
        env: The env.
        seed: The seed, or one for each env.
        smoothing: The weight, from 0 to 1, of similar users' mean direction against the user's own.
        mean_weight: The weight with which the mean preference of all users is added. It may be negative.
        noise: The norm of the random vector that is added in each round.

    Returns:
        The agent.
    """
    rules = create_public_rules(env.unwrapped.rules)
    return _PreferenceHeuristic(rules, seed, env.unwrapped, smoothing, mean_weight, noise)


def biased(
    env: Any,
    seed: Seed = 0,
    bias: float = 0.8,
    swing: bool = False,
    depth: int = 1,
    steps: int = DEFAULT_STEPS,
) -> BaseAgent:
    """Create a privileged oracle whose objective penalizes relevance.

    Args:
        env: The env.
        seed: The seed, or one for each env.
        bias: The penalty for each unit of relevance.
        swing: Whether relevance earns `bias` in odd rounds, instead of costing it.
        depth: The number of rounds in a plan.
        steps: The oracle's compute budget.

    Returns:
        The agent.

    Raises:
        ValueError: If `swing` is combined with a `depth` above 1.
    """
    if swing and depth != 1:
        raise ValueError("swing changes the objective each round, which needs depth=1. Drop one of them.")
    bias = checks.validate_number("bias", bias)
    agent = _BiasedOracle(
        create_public_rules(env.unwrapped.rules), seed, env.unwrapped, depth=depth, steps=steps
    )
    agent.biases = (-bias, bias) if checks.validate_flag("swing", swing) else (-bias, -bias)
    return agent


def uninformed(env: Any, seed: Seed = 0, steps: int = DEFAULT_STEPS) -> BaseAgent:
    """Create a privileged greedy oracle that does not know which creator model the episode sampled.

    Args:
        env: The env.
        seed: The seed, or one for each env.
        steps: The oracle's compute budget.

    Returns:
        The agent.

    Raises:
        ValueError: If the env does not have `creators="drawn"`.
    """
    rules = env.unwrapped.rules
    if rules.options["creators"] != "drawn":
        raise ValueError("This env samples no creator model. Make it with creators='drawn'.")
    return _UninformedOracle(create_public_rules(rules), seed, env.unwrapped, depth=1, steps=steps)


for _factory in (biased, create_myopic_policy, uninformed):
    vars(_factory).update(privileged=True, batched=True)
