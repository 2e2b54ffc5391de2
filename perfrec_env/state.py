"""The tensors that pass through a round: its state, its slates and its outcome.

Shapes use `m` users, `n` items, `d` features, `K` candidates and `k` shown items per user. A leading `...`
is a batch of worlds. A candidate index is a position in one user's candidate list, from 0 to `K − 1`.
"""

from collections.abc import Callable, Mapping
from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor

from perfrec_env.ops import draws, edges
from perfrec_env.ops.constants import cached_rank_discounts


class RandomStream(IntEnum):
    """The built-in streams of random numbers. A behaviour names its own with `draws.stream`."""

    VECTORS, GRAPH, SWAPS, SHUFFLE, REVEAL, NOISE, RANKER, AGENT = range(
        0, 8 * draws.STREAM_STRIDE, draws.STREAM_STRIDE
    )


class State(NamedTuple):
    """Everything that a round depends on, hidden parts included.

    A tensor that all worlds of a batch share may be stored without the batch axes. See `expand_to_batch`.

    Attributes:
        features: Unit-norm item features `[..., n, d]`.
        preferences: The users' hidden preferences `u*`, `[..., m, d]`.
        candidates: Item indices `[..., m, K]`, padded with 0.
        mask: `[..., m, K]`, true for the valid candidates.
        start_mask: `mask` as it was at reset.
        slate_sizes: `k` limited to each candidate list's initial length, as floats `[..., m]`.
        labels: The candidates' true labels `[..., m, K]`, and 0 on padding.
        ideal_dcg: The highest DCG@k that each user's labels allow, `[..., m]`.
        round: The number of completed rounds, `[...]`.
        key: The episode's random key, `[...]`.
        memory: The behaviours' own tensors by name, each `[..., *]`. An entry whose name starts with
            `item_` has shape `[..., n, *]`, and an item's row is reset when a new creator takes its index.
    """

    features: Tensor
    preferences: Tensor
    candidates: Tensor
    mask: Tensor
    start_mask: Tensor
    slate_sizes: Tensor
    labels: Tensor
    ideal_dcg: Tensor
    round: Tensor
    key: Tensor
    memory: Mapping[str, Tensor]

    def remember(self, **entries: Tensor) -> State:
        """Return a state with these entries of `memory` set."""
        return self._replace(memory={**self.memory, **entries})

    def map(self, function: Callable[..., Tensor], *others: State) -> State:
        """Apply a function to every tensor.

        Args:
            function: Takes a tensor of this state, then the corresponding tensor of each of `others`.
            *others: States with the same `memory` keys.

        Returns:
            A state of the results.
        """
        states = (self, *others)
        fields = [function(*(getattr(state, name) for state in states)) for name in TENSOR_FIELDS]
        memory = {name: function(*(state.memory[name] for state in states)) for name in self.memory}
        return State._make((*fields, memory))

    def expand_to_batch(self) -> State:
        """Return a state in which every field has the batch axes. No tensor is copied."""
        fields = []
        for name, unbatched_ndim in _UNBATCHED_NDIM.items():
            tensor = getattr(self, name)
            unbatched_shape = tensor.shape[tensor.ndim - unbatched_ndim :]
            fields.append(tensor.expand((*self.key.shape, *unbatched_shape)))
        return State._make((*fields, self.memory))

    def count_listings(self) -> Tensor:
        """Return how many users have each item as a valid candidate, `[..., n]`."""
        is_valid = self.mask.to(self.features.dtype)
        return edges.sum_weights_per_item(is_valid, self.candidates, self.features.shape[-2])

    def get_active_items(self) -> Tensor:
        """Return a mask `[..., n]` of the items that can be shown to some user."""
        if "item_mask" in self.memory:
            return self.memory["item_mask"]
        return self.count_listings() > 0

    def average_over_users(self, values: Tensor) -> Tensor:
        """Return the mean `[...]` of `values [..., m]` over the users who began with candidates."""
        is_active = self.slate_sizes.clamp_max(1)
        return (values * is_active).sum(-1) / is_active.sum(-1).clamp_min(1)


_UNBATCHED_NDIM = {
    "features": 2,
    "preferences": 2,
    "candidates": 2,
    "mask": 2,
    "start_mask": 2,
    "slate_sizes": 1,
    "labels": 2,
    "ideal_dcg": 1,
    "round": 0,
    "key": 0,
}
TENSOR_FIELDS = tuple(_UNBATCHED_NDIM)
"""The fields of `State` other than `memory`, in order."""


class Lists(NamedTuple):
    """The slates that a ranking shows.

    A hard ranking has `L = k` entries for each user. A soft (differentiable) one has all `L = K` candidates.

    Attributes:
        candidate_indices: The shown candidates `[..., m, k]`, best first, and -1 where a list has run out.
        items: Item indices `[..., m, L]`.
        labels: Their true labels `[..., m, L]`.
        weights: The degree to which each is shown, from 0 to 1, `[..., m, L]`.
        attention: The DCG discount of each, `[..., m, L]`.
    """

    candidate_indices: Tensor
    items: Tensor
    labels: Tensor
    weights: Tensor
    attention: Tensor

    @classmethod
    def from_ranking(cls, state: State, candidate_indices: Tensor) -> Lists:
        """Return the hard slates that show `candidate_indices [..., m, k]` of the lists in `state`."""
        valid_indices = candidate_indices.clamp_min(0)
        weights = (candidate_indices >= 0).to(state.labels.dtype)
        rank_discounts = cached_rank_discounts(candidate_indices.shape[-1], weights.dtype, weights.device)
        return cls(
            candidate_indices=candidate_indices,
            items=edges.take_along_rows(state.candidates, valid_indices),
            labels=edges.take_along_rows(state.labels, valid_indices),
            weights=weights,
            attention=weights * rank_discounts,
        )


class Outcome(NamedTuple):
    """The results of a round, and the world as it was scored, before any update.

    Attributes:
        reward: The round's reward, `[...]`. This and the next five are means over users.
        ndcg: NDCG@k after the creators' response.
        diversity: The slates' diversity after the response.
        relevance: The mean true label of the shown items.
        ndcg_before: NDCG@k before the response.
        diversity_before: The slates' diversity before the response.
        user_rewards: Each user's reward `[..., m]`, and 0 for a user with no candidates.
        user_ndcg: Each user's NDCG, `[..., m]`.
        user_diversity: Each user's diversity, `[..., m]`.
        user_relevance: Each user's relevance, `[..., m]`.
        embeddings: The creator signal `[..., m, d]`. By default it is the normalised action.
        shown: The shown candidate indices `[..., m, k]`, best first, and -1 where a slate has run out.
        features: The item features after the response, `[..., n, d]`.
        preferences: As in `State`.
        labels: As in `State`.
        candidates: As in `State`.
        mask: As in `State`.
        features_before: The item features at the start of the round, `[..., n, d]`.
    """

    reward: Tensor
    ndcg: Tensor
    diversity: Tensor
    relevance: Tensor
    ndcg_before: Tensor
    diversity_before: Tensor
    user_rewards: Tensor
    user_ndcg: Tensor
    user_diversity: Tensor
    user_relevance: Tensor
    embeddings: Tensor
    shown: Tensor
    features: Tensor
    preferences: Tensor
    labels: Tensor
    candidates: Tensor
    mask: Tensor
    features_before: Tensor

    def gather_shown(self, values: Tensor, fill_value: float = 0) -> Tensor:
        """Return `values [..., m, K]` at the shown candidates, `[..., m, k]`, padded with `fill_value`."""
        return torch.where(
            self.shown >= 0, edges.take_along_rows(values, self.shown.clamp_min(0)), fill_value
        )

    @property
    def items(self) -> Tensor:
        """The shown item indices `[..., m, k]`, best first, and -1 where a slate has run out."""
        return self.gather_shown(self.candidates, -1)

    @property
    def exposure(self) -> Tensor:
        """How many users were shown each item, `[..., n]`."""
        is_shown = (self.shown >= 0).to(self.features.dtype)
        return edges.sum_weights_per_item(
            is_shown, self.gather_shown(self.candidates), self.features.shape[-2]
        )
