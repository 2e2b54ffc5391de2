"""Probes that output embeddings without reading a label. The best of them is a scenario's floor."""

from collections.abc import Callable
from dataclasses import replace
from typing import override

import torch
from torch import Tensor

from perfrec_agents.base import BaseAgent, Seed
from perfrec_agents.observation import MODEL_STREAM, NOISE_STREAM, Observation
from perfrec_agents.reference.planning_agent import PlanningAgent, PlanningProblem
from perfrec_env import Rules, State, checks
from perfrec_env.dynamics.step import refresh_labels
from perfrec_env.ops import draws, edges
from perfrec_env.ops.vectors import safe_normalize
from perfrec_env.relevance.labels import DotLabels

_DENSITY_CONCENTRATION = 8.0
_RIDGE_PENALTY = 3.0
_REMAINDER_NORM = 1e-5
"""The norm of an item's mean embedding under `Cancelling`. Creators ignore a norm below 1e-6."""
_TIE_BREAK_NORM = 0.05
"""The relative norm of the noise in that mean, which puts both ends of the axis on each slate."""
_MIN_USER_COUNT = 8
"""`Cancelling` ignores an item with fewer users, since so few unit embeddings rarely cancel."""
_PROJECTION_COUNT = 300
_MAX_PAIR_COUNT = 10**7


def compute_item_densities(features: Tensor, concentration: float) -> Tensor:
    """Return each item's log kernel density `[..., n]` among `features [..., n, d]`, up to a constant."""
    chunks = features.split(max(1, 2**22 // features[..., 0].numel()), dim=-2)
    return torch.cat([(concentration * chunk @ features.mT).logsumexp(-1) for chunk in chunks], dim=-1)


def _select_items(state: State, item_indices: Tensor) -> Tensor:
    """Return one item's features for each user, `[B, m, d]`. `item_indices` broadcasts to `[B, m]`."""
    return edges.select_rows(state.features, item_indices.expand(state.slate_sizes.shape))


def _select_densest_item(state: State) -> Tensor:
    densities = compute_item_densities(state.features, _DENSITY_CONCENTRATION)
    return _select_items(state, densities.argmax(-1, keepdim=True))


def _select_item_by_user_index(state: State) -> Tensor:
    user_indices = torch.arange(state.mask.shape[-2], device=state.mask.device)
    return _select_items(state, user_indices % state.features.shape[-2])


def _select_item_by_user_quantile(state: State) -> Tensor:
    user_count = state.mask.shape[-2]
    user_indices = torch.arange(user_count, device=state.mask.device)
    return _select_items(state, user_indices * state.features.shape[-2] // user_count)


def _sample_directions(state: State) -> Tensor:
    return draws.sample_normal(state.key, NOISE_STREAM, state.preferences.shape[-2:])


def _sum_candidates(state: State) -> Tensor:
    return edges.sum_over_items(state.mask.float(), state.features, state.candidates)


def _center_candidate_sums(state: State) -> Tensor:
    directions = safe_normalize(_sum_candidates(state))
    return directions - directions.mean(-2, keepdim=True)


def _regress_list_membership(state: State) -> Tensor:
    """Fit each user's candidate list on the item features by ridge regression, and center the directions."""
    features = state.features - state.features.mean(-2, keepdim=True)
    feature_count = features.shape[-1]
    list_sums = edges.sum_over_items(state.mask.float(), features, state.candidates)
    gram = features.mT @ features + _RIDGE_PENALTY * torch.eye(feature_count, device=features.device)
    slopes = torch.linalg.solve(gram, list_sums - list_sums.mean(-2, keepdim=True), left=False)
    directions = safe_normalize(slopes)
    return directions - directions.mean(-2, keepdim=True)


GUESSES: dict[str, Callable[[State], Tensor]] = {
    "prior_mean": lambda state: torch.ones_like(state.preferences),
    "scattered": _sample_directions,
    "item_mean": lambda state: state.features.mean(-2, keepdim=True).expand_as(state.preferences),
    "list_mean": _sum_candidates,
    "centered_list_mean": _center_candidate_sums,
    "list_regression": _regress_list_membership,
    "first_slot": lambda state: _select_items(state, state.candidates[..., 0]),
    "densest": _select_densest_item,
    "most_listed": lambda state: _select_items(state, state.count_listings().argmax(-1, keepdim=True)),
    "same_index": _select_item_by_user_index,
    "same_order": _select_item_by_user_quantile,
}
"""Label-free estimates of the users' preferences, from the prior, the items, the graph or the user order."""


class ConstantActionProbe(BaseAgent):
    """Computes an action from an episode's first observation, and repeats it in every round."""

    _action: Tensor

    def compute_action(self, state: State) -> Tensor:
        """Return the embeddings `[B, m, d]` for the public `state`."""
        raise NotImplementedError

    @override
    def decide(self, observation: Observation) -> Tensor:
        if self.new_episode_mask.all():
            self._action = self.compute_action(observation.graph)
        elif self.new_episode_mask.any():
            new_action = self.compute_action(observation.graph)
            self._action = torch.where(self.new_episode_mask[:, None, None], new_action, self._action)
        return self._action


class Guess(ConstantActionProbe):
    """Repeats one of `GUESSES`.

    Args:
        rules: The public rules of the env.
        seed: The seed, or one for each env.
        guess: A key of `GUESSES`.
    """

    used_settings = ()

    def __init__(self, rules: Rules, seed: Seed = 0, *, guess: str = "prior_mean") -> None:
        super().__init__(rules, seed)
        self.guess = checks.validate_choice("guess", guess, GUESSES)

    @override
    def compute_action(self, state: State) -> Tensor:
        return GUESSES[self.guess](state)


class ListPlanner(PlanningAgent):
    """Plans one round ahead, for preferences that it estimates from the candidate lists.

    In a world from data, a user's list holds items that they have rated. The probe assumes the paper's
    creators, and labels that are linear in the cosine with the estimate.

    Args:
        rules: The public rules of the env.
        seed: The seed, or one for each env.
        steps: The number of gradient steps for each round.
    """

    def __init__(self, rules: Rules, seed: Seed = 0, *, steps: int = 20) -> None:
        super().__init__(rules, seed, 1, steps)
        self._preferences: Tensor
        self._assumed_rules = replace(rules, relevance_fn=DotLabels(0.5, -1.0))

    @override
    def get_problem(self, observation: Observation, is_new_episode: bool) -> PlanningProblem:
        if is_new_episode:
            self._preferences = safe_normalize(_regress_list_membership(observation.graph))
        state = refresh_labels(self._assumed_rules, observation.graph._replace(preferences=self._preferences))
        return PlanningProblem(self._assumed_rules, state, self._preferences)


class Cancelling(ConstantActionProbe):
    """Repeats embeddings that send the items to both ends of the axis that they use least.

    An item moves towards the normalized mean of its users' embeddings (Eq. 11). These embeddings cancel in
    that mean, but for a small remainder along the axis. The paper's reward is then high, since slates are
    diverse and all candidates are about equally irrelevant. Exact cancellation needs more users than items.

    Args:
        rules: The public rules of the env.
        seed: The seed, or one for each env.
    """

    used_settings = ()

    @override
    def compute_action(self, state: State) -> Tensor:
        features = state.features.double()
        item_count, feature_count = features.shape[-2:]
        pair_count = item_count * state.mask.shape[-2]
        if pair_count > _MAX_PAIR_COUNT:
            raise ValueError(
                f"Cancelling inverts a matrix of users × items, which has {pair_count:,} entries here. "
                f"The limit is {_MAX_PAIR_COUNT:,}. Use a smaller world."
            )
        axis = torch.linalg.eigh(features.mT @ features).eigenvectors[..., None, :, 0]
        noise = draws.sample_normal(state.key, MODEL_STREAM, (item_count, feature_count)).double()
        signs = (noise * axis).sum(-1, keepdim=True).sign()
        targets = _REMAINDER_NORM * (signs * axis + _TIE_BREAK_NORM * safe_normalize(noise))

        listings = edges.scatter_add(state.mask.double(), state.candidates, item_count).mT
        user_counts = listings.sum(-1, keepdim=True)
        averaging = torch.where(user_counts >= _MIN_USER_COUNT, listings / user_counts, 0)
        inverse = torch.linalg.pinv(averaging)
        embeddings = _sample_directions(state).double()
        embeddings -= (embeddings * axis).sum(-1, keepdim=True) * axis
        # Alternate the projections onto `averaging @ embeddings == targets` and onto unit rows.
        for _ in range(_PROJECTION_COUNT):
            embeddings = safe_normalize(embeddings + inverse @ (targets - averaging @ embeddings))
        return embeddings.float()
