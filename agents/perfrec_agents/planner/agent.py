"""The `planner` agent."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple, override

import numpy.typing as npt
import torch
from torch import Tensor

from perfrec_agents.base import BaseAgent, Seed
from perfrec_agents.inference.models import ResponseInputs
from perfrec_agents.observation import NOISE_STREAM, SPLIT_STREAM, Observation
from perfrec_agents.optimization import OptimizerConfig, optimize_plan
from perfrec_agents.planner.dynamics_posterior import DynamicsPosterior
from perfrec_agents.planner.learned_model import LearnedModel, LearnedProblem
from perfrec_agents.planner.relevance_model import RelevanceModel
from perfrec_agents.public_rules import broadcast_rules, override_rules
from perfrec_env import Rules, State, checks, rank, score
from perfrec_env.dynamics.step import refresh_labels
from perfrec_env.game.options import MAX_SCALE
from perfrec_env.ops import draws, edges, selection
from perfrec_env.ops.vectors import normalize, safe_normalize
from perfrec_env.users.clicks import compute_examination_probabilities

ABLATIONS = ("creators", "hedging", "exits", "memory", "exploration")
"""The components that the option `without` can disable."""
_MAX_DEPTH = 1000
_MIN_LOOKAHEAD_ROUNDS = 1.25
"""Where an action affects fewer rounds, a second action doubles the time for a negligible gain."""
_EXPLORATION = 0.3
"""The initial scale of the posterior noise on the preferences. 1 is Thompson sampling."""
_SYMMETRY_NOISE = 0.01
"""Separates users whose embeddings would otherwise start and stay equal."""


class _Hyperparameters(NamedTuple):
    """The settings that depend on the reward. `warm_start_weight` scales the last plan's offset."""

    steps: int
    warm_start_weight: float
    optimizer: OptimizerConfig


_PAPER_OPTIMIZER = OptimizerConfig(
    learning_rate=0.2, temperatures=(0.2, 0.01), hazards=(0.3, 2.0), hard_exits_after=0.5
)
_HYPERPARAMETERS = {
    "paper": _Hyperparameters(steps=70, warm_start_weight=1.0, optimizer=_PAPER_OPTIMIZER),
    "useful": _Hyperparameters(
        steps=100,
        warm_start_weight=0.5,
        optimizer=replace(_PAPER_OPTIMIZER, learning_rate=0.3, temperatures=(0.2, 0.03)),
    ),
}


class Planner(BaseAgent):
    """Learns relevance, the creators' response and their exit rule from observations, and plans with them.

    Each round starts from the previous round's posteriors and plan.

    Args:
        rules: The public rules of the env.
        seed: The seed, or one for each env.
        depth: The number of actions in a plan. The first is for this round, and the others cover the rounds
            that it still affects. The default is 2 where creators are slow or may exit, and otherwise 1.
        steps: The gradient steps on the plan in each round, doubled in the first. The default is 70 under
            the paper's reward, and otherwise 100.
        model_steps: The Gauss-Newton steps on the relevance model in each round, quadrupled in the first.
        diversity_weight: Its own λ. Defaults to the env's.
        assumed_alpha: The α that it assumes until it has observed items move. Defaults to the env's.
        relevance_bonus: What it adds to the paper's reward for a slate of maximal labels. NDCG alone is
            maximal even if all of a user's candidates are equally irrelevant.
        without: One of `ABLATIONS`, to disable that component.
    """

    needs_candidate_lists = True

    def __init__(
        self,
        rules: Rules,
        seed: Seed = 0,
        *,
        depth: int | None = None,
        steps: int | None = None,
        model_steps: int = 4,
        diversity_weight: npt.ArrayLike | None = None,
        assumed_alpha: npt.ArrayLike | None = None,
        relevance_bonus: float = 0.25,
        without: str | None = None,
    ) -> None:
        super().__init__(override_rules(rules, diversity_weight, assumed_alpha), seed)
        self.ignore_settings(diversity_weight=diversity_weight, alpha=assumed_alpha)
        self._hyperparameters = _HYPERPARAMETERS.get(rules.reward, _HYPERPARAMETERS["paper"])
        self.depth = 2 if depth is None else checks.validate_integer("depth", depth, maximum=_MAX_DEPTH)
        if steps is None:
            steps = self._hyperparameters.steps
        self.steps = checks.validate_integer("steps", steps, maximum=10**6)
        self.model_steps = checks.validate_integer("model_steps", model_steps, maximum=10**6)
        self.relevance_bonus = checks.validate_number("relevance_bonus", relevance_bonus, maximum=MAX_SCALE)
        self.without = None if without is None else checks.validate_choice("without", without, ABLATIONS)
        self._min_lookahead_rounds = _MIN_LOOKAHEAD_ROUNDS if depth is None else 0
        self._previous_inputs: ResponseInputs | None = None

    @override
    def reset(self) -> None:
        super().reset()
        self._previous_inputs = None

    @override
    def decide(self, observation: Observation) -> Tensor:
        public_state = observation.graph
        rules = broadcast_rules(self.rules, public_state)
        is_new_episode = self._update_posteriors(rules, observation)
        problem = self._create_problem(rules, public_state)
        plan = self._create_initial_plan(problem.state, is_new_episode)[: len(problem.durations)]

        sample_model = partial(LearnedModel, problem)
        config = self._hyperparameters.optimizer
        plan = optimize_plan(sample_model, plan, self.steps, config)
        if is_new_episode.any():
            refined_plan = optimize_plan(sample_model, plan, self.steps, config)
            plan = torch.where(is_new_episode[:, None, None], refined_plan, plan)

        action = safe_normalize(plan[0])
        self._remaining_plan = torch.cat([plan[1:], plan[-1:]]).expand(self.depth, -1, -1, -1)
        slates = rank(rules, public_state, score(public_state, action))
        self._previous_inputs = ResponseInputs(rules, public_state, action, slates)
        return action

    def _update_posteriors(self, rules: Rules, observation: Observation) -> Tensor:
        """Learn from `observation`, and return which worlds `[B]` have started an episode."""
        state = observation.graph
        previous = self._previous_inputs
        if previous is None or previous.state.mask.shape != state.mask.shape:
            is_new_episode = torch.ones_like(self.new_episode_mask)
            scores = torch.zeros_like(observation.labels)
            self._relevance = RelevanceModel(rules, state)
            self._dynamics = DynamicsPosterior(rules, state)
            self._remaining_plan = torch.zeros_like(state.preferences)
            self._base_embeddings = torch.zeros_like(state.preferences)
        else:
            is_new_episode = self.new_episode_mask
            scores = score(state, previous.embeddings) * ~is_new_episode[:, None, None]
            self._dynamics.update(previous, state, is_new_episode)
            self._dynamics.creators.reset(is_new_episode | (self.without == "creators"))
        self._update_relevance(observation, scores, is_new_episode)
        return is_new_episode

    def _update_relevance(self, observation: Observation, scores: Tensor, is_new_episode: Tensor) -> None:
        """Fit the relevance model. The last action's `scores [B, m, K]` give the labeled items' ranks."""
        state = observation.graph
        label_count = max(1, int(observation.revealed.sum(-1).max()))
        indices = selection.top_k_indices(scores, observation.revealed, label_count)
        position_bias = self.rules.options["position_bias"]
        examination = compute_examination_probabilities(position_bias, indices.shape[-1], indices.device)
        # The order of an episode's first slate is unknown.
        examination = torch.where(is_new_episode[:, None, None], examination.mean(), examination)
        candidates = edges.take_along_rows(state.candidates, indices.clamp_min(0))
        labels = edges.take_along_rows(observation.labels, indices.clamp_min(0))

        if is_new_episode.any():
            self._relevance.reset(is_new_episode, state)
        labeled_state = state._replace(candidates=candidates, mask=indices >= 0)
        self._relevance.add_labels(labeled_state, labels, examination, keep_history=self.without != "memory")
        self._relevance.fit(self.model_steps, torch.ones_like(is_new_episode))
        if is_new_episode.any():
            self._relevance.fit(3 * self.model_steps, is_new_episode)

    def _create_problem(self, rules: Rules, state: State) -> LearnedProblem:
        remaining_rounds = (rules.horizon - 1 - state.round).clamp_min(0).float()
        # Where only shown items give feedback, the others are learned only by showing them.
        should_explore = rules.options["feedback"] in ("clicks", "shown") and self.without != "exploration"
        noise_scale = should_explore * _EXPLORATION * remaining_rounds / rules.horizon
        user_count, feature_count = state.preferences.shape[-2:]
        noise = draws.sample_normal(state.key, SPLIT_STREAM, (user_count, feature_count + 1), state.round)
        relevance_fn, preferences = self._relevance.predict(noise_scale[:, None, None] * noise)
        learned_rules = replace(rules, relevance_fn=relevance_fn)
        dynamics = self._dynamics.sample_dynamics(
            state, self.steps, use_mode=self.without == "hedging", allow_exits=self.without != "exits"
        )
        return LearnedProblem(
            rules=learned_rules,
            state=refresh_labels(learned_rules, state._replace(preferences=preferences)),
            dynamics=dynamics,
            durations=self._compute_durations(dynamics.lookahead_rounds, remaining_rounds),
            listing_counts=state.count_listings(),
            relevance_bonus=self.relevance_bonus,
        )

    def _compute_durations(self, lookahead_rounds: Tensor, remaining_rounds: Tensor) -> Tensor:
        """Return each action's rounds `[depth, B]`: 1, then the look-ahead split in the ratio 1 : 2 : …."""
        is_worthwhile = lookahead_rounds > self._min_lookahead_rounds
        lookahead_rounds = torch.where(is_worthwhile, lookahead_rounds.clamp_min(self.depth - 1), 0)
        lookahead_rounds = torch.minimum(remaining_rounds, lookahead_rounds)
        depth = self.depth if lookahead_rounds.any() else 1
        weights = torch.arange(1, depth, device=remaining_rounds.device)[:, None]
        first_duration = torch.ones_like(remaining_rounds)[None]
        return torch.cat([first_duration, lookahead_rounds * weights / weights.sum()])

    def _create_initial_plan(self, state: State, is_new_episode: Tensor) -> Tensor:
        """Return the estimated preferences plus the last plan's offset from them, `[depth, B, m, d]`."""
        embeddings = normalize(state.preferences[..., :-1])
        if self.rules.reward == "paper":
            embeddings = embeddings - embeddings.mean(-2, keepdim=True)
        noise = draws.sample_normal(state.key, NOISE_STREAM, embeddings.shape[-2:])
        embeddings = safe_normalize(embeddings + _SYMMETRY_NOISE * noise)
        offset = safe_normalize(self._remaining_plan) - self._base_embeddings
        offset = offset * self._hyperparameters.warm_start_weight * ~is_new_episode[:, None, None]
        self._base_embeddings = embeddings
        return (embeddings + offset).expand(self.depth, -1, -1, -1)
