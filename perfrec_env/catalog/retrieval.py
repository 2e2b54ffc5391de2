"""Turns an action into the round's candidates, and labels them with the world's click model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from perfrec_env.metrics.accuracy import compute_dcg
from perfrec_env.ops import edges
from perfrec_env.ops.retrieval import EXCLUDED_SCORE, iterate_score_chunks, select_top_items
from perfrec_env.options import FrozenOptions
from perfrec_env.relevance.click_model import ClickModel
from perfrec_env.state import State
from perfrec_env.types import Rules

if TYPE_CHECKING:
    from scipy.sparse import csr_array

HEAD_FRACTION = 0.2
"""The fraction of items, by likes in the history, that are not in the long tail."""
OBSERVED_ENTRIES = ("item_ids", "item_mask", "item_versions")


def attach_catalog(rules: Rules, click_model: ClickModel, history: csr_array, device: torch.device) -> Rules:
    """Complete the rules of a full-catalog world with that world's data.

    Args:
        rules: Rules that were built with `full_catalog=True`.
        click_model: The world's hidden click model.
        history: The likes before the episode, users × items.
        device: Where the env computes.

    Returns:
        The rules with the stages that retrieve and observe.
    """
    catalog = CatalogStages(click_model.on_device(device), history, device)
    stages = rules.stages._replace(
        start=(catalog.initialize_memory, *rules.stages.start),
        retrieve=(catalog.retrieve_slates,),
        observe=(catalog.observe_items,),
    )
    relevance_fn = _ClickProbability()
    return replace(
        rules,
        stages=stages,
        relevance_fn=relevance_fn,
        metrics={**rules.metrics, "relevance": replace(rules.metrics["relevance"], high=1.0)},
        options=FrozenOptions(rules.options, relevance_fn=relevance_fn),
    )


@dataclass(frozen=True)
class _ClickProbability:
    """Gives the range of the labels. `CatalogStages` computes them, from more than the features."""

    label_range: tuple[float, float] = (0.0, 1.0)

    def __call__(self, items: Tensor, preferences: Tensor, /) -> Tensor:
        raise ValueError("A full-catalog world has no relevance_fn. Use world.click_model, or state.labels.")


class CatalogStages:
    """The click model and the history of a full-catalog world, as stages of the round."""

    def __init__(self, click_model: ClickModel, history: csr_array, device: torch.device) -> None:
        self._click_model = click_model
        self._history_offsets = history.indptr
        history_users = np.repeat(np.arange(history.shape[0]), np.diff(history.indptr))
        self._history_users = torch.tensor(history_users, dtype=torch.int64, device=device)
        self._history_items = torch.tensor(history.indices, dtype=torch.int64, device=device)
        item_count = history.shape[1]
        like_counts = np.bincount(history.indices, minlength=item_count)
        popularity_ranks = np.argsort(np.argsort(-like_counts, kind="stable"))
        self._is_head = torch.tensor(popularity_ranks < HEAD_FRACTION * item_count, device=device)

    def initialize_memory(self, state: State, rules: Rules) -> State:
        """Return the state at reset, in which nothing has been shown."""
        batch_shape = state.key.shape
        item_count = state.features.shape[-2]
        item_ids = torch.arange(item_count, device=state.key.device).expand(*batch_shape, -1)
        return state._replace(mask=torch.zeros_like(state.expand_to_batch().mask)).remember(
            item_ids=item_ids,
            item_versions=torch.zeros_like(item_ids, dtype=torch.int32),
            item_mask=torch.ones_like(item_ids, dtype=torch.bool),
            round_item_mask=torch.ones_like(item_ids, dtype=torch.bool),
            item_is_head=self._is_head.expand(*batch_shape, -1),
            item_attributes=self._click_model.item_attributes.expand(*batch_shape, -1, -1),
            entrant_attributes=self._click_model.entrant_attributes.expand(*batch_shape, -1),
        )

    def observe_items(self, state: State) -> dict[str, Tensor]:
        """Return the observation's entries that describe the catalog."""
        plain = torch.contiguous_format
        return {name: state.memory[name].clone(memory_format=plain) for name in OBSERVED_ENTRIES}

    def retrieve_slates(self, state: State, action: Tensor, rules: Rules) -> State:
        """Make the round's slates its candidate lists.

        Args:
            state: The state at the start of the round.
            action: Item indices `[..., m, k]`, or unit embeddings `[..., m, d]`.
            rules: The env's rules.

        Returns:
            The state with the slates as `candidates`, their click probabilities as `labels`, and the
            `ideal_dcg` over all the items that each user could have been shown.
        """
        slates = action if rules.action == "slates" else self._search_items(state, action, rules.k)
        candidates, mask = _remove_invalid_items(slates, state.memory["item_mask"])
        user_factors = self._click_model.compute_user_factors(state.preferences)
        item_factors = self._click_model.compute_item_factors(state.features, state.memory["item_attributes"])
        flat_candidates = candidates.reshape(-1, *candidates.shape[-2:])
        # Small results that are kept between the large chunks would fragment the heap.
        slate_logits = user_factors.new_empty(flat_candidates.shape)
        best_logits = torch.empty_like(slate_logits)
        for users, logits in self.iterate_available_scores(state, user_factors, item_factors):
            slate_logits[:, users] = logits.gather(-1, flat_candidates[:, users])
            best_logits[:, users] = select_top_items(logits, rules.k)[0]
        labels = self._compute_labels(slate_logits).reshape(candidates.shape)
        best_labels = self._compute_labels(best_logits).reshape(candidates.shape)
        state = state.remember(round_item_mask=state.memory["item_mask"])
        return state._replace(
            candidates=candidates, mask=mask, labels=labels * mask, ideal_dcg=compute_dcg(best_labels)
        )

    def _compute_labels(self, logits: Tensor) -> Tensor:
        return torch.where(_is_available(logits), self._click_model.compute_probabilities(logits), 0)

    def _search_items(self, state: State, embeddings: Tensor, k: int) -> Tensor:
        """Return the `k` available items with the highest dot product, `[..., m, k]`, padded with -1."""
        slates = state.key.new_empty(state.key.numel(), embeddings.shape[-2], k)
        for users, scores in self.iterate_available_scores(
            state, embeddings.detach(), state.features.detach()
        ):
            best_scores, items = select_top_items(scores, k)
            slates[:, users] = torch.where(_is_available(best_scores), items, -1)
        return slates.reshape(*state.key.shape, -1, k)

    def iterate_available_scores(
        self, state: State, user_vectors: Tensor, item_vectors: Tensor
    ) -> Iterator[tuple[slice, Tensor]]:
        """Yield chunks of scores on one batch axis, with consumed and inactive items excluded."""

        def flatten_batch(tensor: Tensor, ndim: int) -> Tensor:
            shape = tensor.shape[-ndim:]
            return tensor.expand(*state.key.shape, *shape).reshape(-1, *shape)

        consumed_items = flatten_batch(state.memory["consumed_items"], 2)
        is_original = flatten_batch(state.memory["item_versions"], 1) == 0
        history_penalties = is_original.to(user_vectors.dtype) * EXCLUDED_SCORE
        item_mask = flatten_batch(state.memory["item_mask"], 1)
        chunks = iterate_score_chunks(
            flatten_batch(user_vectors, 2), flatten_batch(item_vectors, 2), item_mask
        )
        for users, scores in chunks:
            entries = slice(self._history_offsets[users.start], self._history_offsets[users.stop])
            liked_items = self._history_items[entries]
            positions = (self._history_users[entries] - users.start) * scores.shape[-1] + liked_items
            penalties = history_penalties.index_select(-1, liked_items)
            scores.flatten(1).scatter_add_(-1, positions.expand_as(penalties), penalties)

            consumed = consumed_items[:, users].long()
            penalties = (consumed > 0).to(scores.dtype) * EXCLUDED_SCORE
            scores.scatter_add_(-1, (consumed - 1).clamp_min(0), penalties)
            yield users, scores


def _is_available(scores: Tensor) -> Tensor:
    return scores > EXCLUDED_SCORE / 2


def _remove_invalid_items(slates: Tensor, item_mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return the slates without -1, repeats and inactive items, padded with 0, and the mask of the rest."""
    sorted_items, order = slates.sort(stable=True)
    is_repeat = sorted_items.diff(prepend=sorted_items[..., :1] - 1) == 0
    is_valid = (slates >= 0) & ~is_repeat.scatter(-1, order, is_repeat)
    is_valid &= edges.take_along_rows(item_mask, slates.clamp_min(0).flatten(-2)).reshape(slates.shape)
    # Valid items move up to fill the gaps. The others go to a spare column, which is then dropped.
    slate_size = slates.shape[-1]
    positions = torch.where(is_valid, is_valid.cumsum(-1) - 1, slate_size)
    candidates = slates.new_zeros(*slates.shape[:-1], slate_size + 1).scatter_(-1, positions, slates)
    mask = torch.arange(slate_size, device=slates.device) < is_valid.sum(-1, keepdim=True)
    return candidates[..., :slate_size].contiguous(), mask
