"""The dynamics model that the planner optimizes its plan under."""

from typing import NamedTuple, override

import torch
from torch import Tensor

from perfrec_agents.optimization import DynamicsModel, Relaxation, Transition
from perfrec_agents.planner.dynamics_posterior import SampledDynamics
from perfrec_env import Lists, Rules, State
from perfrec_env.dynamics.rewards import UserMetrics, compute_user_rewards
from perfrec_env.dynamics.step import refresh_labels
from perfrec_env.ops import edges

_NDCG_WEIGHT = 0.7
"""Discounts predicted NDCG: diversity is exact, but the optimizer exploits the relevance model's errors."""
_MOVEMENT_PENALTY = 0.03
"""Keeps items near the features at which their labels were observed."""


class LearnedProblem(NamedTuple):
    """What the planner has learned in one round.

    Attributes:
        rules: The rules, with the learned relevance function.
        state: The public state, with the estimated preferences and labels.
        dynamics: A sample of the dynamics for each optimizer step.
        durations: `[depth, B]`, the number of rounds for which each action is repeated.
        listing_counts: `[B, n]`, the number of users who have each item as a candidate.
        relevance_bonus: The weight of relevance that is added to the paper's reward.
    """

    rules: Rules
    state: State
    dynamics: SampledDynamics
    durations: Tensor
    listing_counts: Tensor
    relevance_bonus: float


class LearnedModel(DynamicsModel):
    """Simulates one sample of the learned dynamics, in which each action lasts several rounds.

    Args:
        problem: The learned relevance and dynamics.
        step: The optimizer step, which selects the sample.
        relaxation: The smoothing at that step.
    """

    def __init__(self, problem: LearnedProblem, step: int, relaxation: Relaxation) -> None:
        super().__init__(problem.rules, problem.state, relaxation)
        self._problem = problem
        self._step = step
        self._durations = problem.durations.clamp_min(1)
        if problem.dynamics.exits is not None:
            self._exposure = problem.dynamics.exits.exposures[step]

    @override
    def simulate_response(self, action_index: int, state: State, embeddings: Tensor) -> State:
        dynamics = self._problem.dynamics
        if dynamics.is_static:
            return state
        durations = self._durations[action_index]
        features = dynamics.predict_features(self._step, self.rules, state, embeddings, durations)
        return refresh_labels(self.rules, state._replace(features=features))

    @override
    def discount_labels(self, transition: Transition) -> Lists:
        exits = self._problem.dynamics.exits
        if exits is None:
            return transition.slates
        listing_counts = self._problem.listing_counts
        weights = self.compute_exposure_weights(transition)
        impressions = edges.sum_weights_per_item(weights, transition.slates.items, listing_counts.shape[-1])
        decay = (1 - exits.rates[self._step]) ** self._durations[transition.action_index, :, None]
        self._exposure = torch.lerp(impressions / listing_counts.clamp_min(1), self._exposure, decay)
        self.exit_relaxation.add_exposure(self._exposure, exits.thresholds[self._step])
        # The first action lasts one round. A later one lasts long enough to lose items to its own shortfall.
        return super().discount_labels(transition) if transition.action_index else transition.slates

    @override
    def compute_reward(self, transition: Transition, before: UserMetrics, after: UserMetrics) -> Tensor:
        state = transition.state
        is_paper_reward = self.rules.reward == "paper"
        if is_paper_reward:
            before = before._replace(ndcg=_NDCG_WEIGHT * before.ndcg)
            after = after._replace(ndcg=_NDCG_WEIGHT * after.ndcg)
        user_rewards = compute_user_rewards(self.rules, state, transition.embeddings, before, after)
        reward = state.average_over_users(user_rewards)
        if is_paper_reward:
            listing_counts = self._problem.listing_counts
            item_weights = listing_counts / listing_counts.sum(-1, keepdim=True).clamp_min(1)
            squared_distances = (state.features - transition.previous_state.features).square().sum(-1)
            movement = (item_weights * squared_distances).sum(-1)
            relevance = state.average_over_users(after.relevance) / self.rules.relevance_fn.label_range[1]
            penalty = _MOVEMENT_PENALTY * movement / self._durations[transition.action_index] ** 2
            reward = reward + self._problem.relevance_bonus * relevance - penalty
        return self._problem.durations[transition.action_index] * reward
