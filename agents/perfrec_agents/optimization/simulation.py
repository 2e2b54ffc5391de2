"""Simulates a plan under a model of the env's dynamics, through the env's own stages."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from torch import Tensor

from perfrec_agents.optimization.relaxation import ExitRelaxation, Relaxation
from perfrec_env import Lists, Rules, State
from perfrec_env.dynamics.rewards import UserMetrics, measure
from perfrec_env.dynamics.rollout import SoftRank, compute_straight_through_weights
from perfrec_env.dynamics.step import rank, score
from perfrec_env.ops.vectors import safe_normalize


class Transition(NamedTuple):
    """One simulated action, up to the slates that users see.

    Attributes:
        action_index: The index of the action in the plan.
        embeddings: `[..., m, d]`, the normalized action.
        previous_state: The state before the creators' response.
        state: The state after the response.
        scores: `[..., m, K]`, the candidates' scores in `state`.
        slates: The slates for `scores`, which are soft under a relaxation.
    """

    action_index: int
    embeddings: Tensor
    previous_state: State
    state: State
    scores: Tensor
    slates: Lists


class DynamicsModel(ABC):
    """A model of the env for one simulated trajectory.

    Args:
        rules: The rules by which slates are ranked and rewarded.
        initial_state: The state in which the plan starts.
        relaxation: The smoothing, or None for the exact reward.
    """

    def __init__(self, rules: Rules, initial_state: State, relaxation: Relaxation | None = None) -> None:
        self.rules = rules
        self.initial_state = initial_state
        self.relaxation = relaxation
        self.exit_relaxation = ExitRelaxation(relaxation.hazard if relaxation else 0.0)

    @abstractmethod
    def simulate_response(self, action_index: int, state: State, embeddings: Tensor) -> State:
        """Return `state` after creators have responded to `embeddings [..., m, d]`."""

    @abstractmethod
    def compute_reward(self, transition: Transition, before: UserMetrics, after: UserMetrics) -> Tensor:
        """Return the action's reward `[...]`, given the users' metrics before and after the response."""

    def discount_labels(self, transition: Transition) -> Lists:
        """Return the transition's slates, with their labels discounted for creator exit."""
        return self.exit_relaxation.discount_labels(transition.slates)

    def simulate_update(self, transition: Transition, before: UserMetrics, after: UserMetrics) -> State:
        """Return the state in which the next action is taken."""
        return transition.state

    def rank_candidates(self, state: State, scores: Tensor) -> Lists:
        """Return the slates for `scores [..., m, K]`. Under a relaxation they lack `candidate_indices`."""
        if self.relaxation is None:
            return rank(self.rules, state, scores)
        return SoftRank(self.relaxation.temperature, compute_hard_ranking=False)(self.rules, state, scores)

    def add_hard_ranking(self, transition: Transition) -> Lists:
        """Return the transition's soft slates with the `candidate_indices` of the exact ranking."""
        indices = self.rules.ranker(transition.scores.detach(), transition.state, self.rules)
        return transition.slates._replace(candidate_indices=indices)

    def compute_exposure_weights(self, transition: Transition) -> Tensor:
        """Return the differentiable weight `[..., m, K]` of each candidate in its item's exposure."""
        if self.relaxation and self.relaxation.has_hard_exits:
            return compute_straight_through_weights(self.add_hard_ranking(transition))
        return transition.slates.weights


def compute_return(model: DynamicsModel, plan: Tensor) -> Tensor:
    """Simulate a plan and sum its rewards.

    Args:
        model: A model that has not simulated another plan.
        plan: `[depth, ..., m, d]`, the user embeddings of each action, of any scale.

    Returns:
        The return of each world, `[...]`.
    """
    rules = model.rules
    state = model.initial_state
    total_reward = plan.new_zeros(())
    for action_index, embeddings in enumerate(safe_normalize(plan)):
        previous_state = state
        state = model.simulate_response(action_index, previous_state, embeddings)
        scores = score(state, embeddings)
        slates = model.rank_candidates(state, scores)
        transition = Transition(action_index, embeddings, previous_state, state, scores, slates)
        transition = transition._replace(slates=model.discount_labels(transition))

        after = measure(rules, state, transition.slates)
        before = after
        if rules.reward_ndcg == "before":
            previous_slates = model.rank_candidates(previous_state, score(previous_state, embeddings))
            before = measure(rules, previous_state, previous_slates)
        total_reward = total_reward + model.compute_reward(transition, before, after)
        if action_index < len(plan) - 1:
            state = model.simulate_update(transition, before, after)
    return total_reward
