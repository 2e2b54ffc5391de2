"""The receding-horizon planning that `oracle`, `greedy_oracle` and `blind` share."""

import math
from dataclasses import replace
from typing import NamedTuple, override

import torch
from torch import Tensor

from perfrec_agents.base import BaseAgent, Seed
from perfrec_agents.observation import MODEL_STREAM, NOISE_STREAM, Observation
from perfrec_agents.optimization import (
    EnvModel,
    OptimizerConfig,
    Relaxation,
    compute_next_state,
    compute_return,
    optimize_plan,
)
from perfrec_env import Rules, State, checks
from perfrec_env.ops import draws
from perfrec_env.ops.vectors import safe_normalize

_COLD_START = OptimizerConfig(
    learning_rate=0.3,
    temperatures=(0.15, 0.015),
    hazards=(0.1, 1.0),
    hard_exits_after=0.8,
    has_shared_offset=True,
)
_WARM_START = replace(_COLD_START, learning_rate=0.15, initial_progress=0.3)
"""The settings for refining a plan of several rounds."""
_INITIAL_STEP_FRACTION = 0.4
"""The Adam steps of an episode's first optimization, as a fraction of `steps`."""
_REPLANS_PER_PLAN = 6
"""The approximate number of optimizations within `depth` rounds."""
_SYMMETRY_NOISE = 0.02
"""Separates users whose embeddings would otherwise start and stay equal."""


class PlanningProblem(NamedTuple):
    """The env as an agent assumes it to be.

    Attributes:
        rules: The assumed rules.
        state: The assumed state, with batch axes `[B]`, or `[samples, B]` to average over samples.
        initial_embeddings: `[B, m, d]`, from which an episode's first optimization starts.
    """

    rules: Rules
    state: State
    initial_embeddings: Tensor


class PlanningAgent(BaseAgent):
    """Optimizes a plan for `get_problem`, takes its first action, and refines the rest in later rounds.

    Args:
        rules: The public rules of the env.
        seed: The seed, or one for each env.
        depth: The number of rounds in a plan. None is the whole episode.
        steps: The compute budget. At any depth, an episode costs the gradients of about `steps · horizon`
            simulated rounds.
    """

    needs_candidate_lists = True
    is_default = False

    def __init__(self, rules: Rules, seed: Seed, depth: int | None, steps: int) -> None:
        super().__init__(rules, seed)
        self.depth = rules.horizon
        if depth is not None:
            self.depth = min(checks.validate_integer("depth", depth), rules.horizon)
        self.steps = checks.validate_integer("steps", steps, maximum=10**6)
        self._plan = torch.empty(0)
        self._plan_age = 0

    @classmethod
    @override
    def validate_rules(cls, rules: Rules) -> None:
        super().validate_rules(rules)
        if rules.reward not in ("paper", "useful"):
            raise ValueError(
                f"{cls.__name__} cannot differentiate reward={rules.reward!r}. "
                "Make the env with reward='paper' or reward='useful'."
            )

    def get_problem(self, observation: Observation, is_new_episode: bool) -> PlanningProblem:
        """Return the problem to plan for. `is_new_episode` is true if any env has started an episode."""
        raise NotImplementedError

    @override
    def decide(self, observation: Observation) -> Tensor:
        public_state = observation.graph
        is_new_episode = bool(self.new_episode_mask.any())
        rules, state, embeddings = self.get_problem(observation, is_new_episode)
        remaining_rounds = self.rules.horizon - int(public_state.round.min())
        depth = max(1, min(self.depth, remaining_rounds))
        initial_steps = math.ceil(self.steps * _INITIAL_STEP_FRACTION)
        if is_new_episode:
            noise = draws.sample_normal(public_state.key, NOISE_STREAM, embeddings.shape[-2:])
            embeddings = safe_normalize(embeddings) + _SYMMETRY_NOISE * noise
            self._plan = _create_initial_plan(rules, state, embeddings, depth, initial_steps)
            self._plan_age = 0
            return self._plan[0]

        # Drop the action that was taken, and repeat the last one to fill the depth.
        self._plan = self._plan[[min(index + 1, len(self._plan) - 1) for index in range(depth)]]
        self._plan_age += 1
        replan_interval = max(1, self.depth // _REPLANS_PER_PLAN)
        if self._plan_age % replan_interval == 0:
            step_count = self._get_replan_steps(initial_steps, replan_interval)
            config = _WARM_START if self.depth > 1 else _COLD_START
            self._plan = _improve_plan(rules, state, self._plan, step_count, config)
        return self._plan[0]

    def _get_replan_steps(self, initial_steps: int, replan_interval: int) -> int:
        """Return the Adam steps of each later optimization, so that the episode uses the whole budget."""
        horizon = self.rules.horizon
        replan_rounds = range(replan_interval, horizon, replan_interval)
        total_depth = sum(min(self.depth, horizon - round_index) for round_index in replan_rounds)
        initial_cost = initial_steps * (1.5 * self.depth if self.depth > 1 else 1)
        return max(1, round((self.steps * horizon - initial_cost) / max(1, total_depth)))


def _improve_plan(
    rules: Rules, state: State, plan: Tensor, step_count: int, config: OptimizerConfig = _COLD_START
) -> Tensor:
    """Return a plan whose exact return is at least that of `plan [depth, B, m, d]`."""

    def sample_model(step: int, relaxation: Relaxation) -> EnvModel:
        # A new key at each step keeps the plan from overfitting one sample of the random events.
        key = draws.sample_bits(state.key, MODEL_STREAM, (), step)
        return EnvModel(rules, state._replace(key=key), relaxation)

    return optimize_plan(sample_model, plan, step_count, config, exact_model=EnvModel(rules, state))


def _create_initial_plan(
    rules: Rules, state: State, embeddings: Tensor, depth: int, step_count: int
) -> Tensor:
    """Return the better of a joint optimization of `depth` rounds and a greedy one at half the cost.

    The greedy plan is better where creators move fast, so that the current round matters most.
    """
    joint_plan = _improve_plan(rules, state, embeddings.expand(depth, -1, -1, -1), step_count)
    if depth == 1:
        return joint_plan
    greedy_state = state
    greedy_actions = []
    action = embeddings[None]
    for _ in range(depth):
        action = _improve_plan(rules, greedy_state, action, math.ceil(step_count / 2))
        greedy_actions.append(action)
        greedy_state = compute_next_state(rules, greedy_state, action[0])
    greedy_plan = torch.cat(greedy_actions)
    model = EnvModel(rules, state)
    is_greedy_better = compute_return(model, greedy_plan) > compute_return(model, joint_plan)
    return torch.where(is_greedy_better[:, None, None], greedy_plan, joint_plan)
