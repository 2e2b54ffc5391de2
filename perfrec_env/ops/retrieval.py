"""Top-k search over all items, in chunks of users, so that no users × items array is allocated."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from perfrec_env.ops import masks, selection

_GROUP_SIZE = 16
"""The items that share one entry of the coarse search in `select_top_items`."""
_CPU_CHUNK_ELEMENTS = 2**20
_GPU_CHUNK_ELEMENTS = 2**27
_MIN_CHUNK_USERS = 64
EXCLUDED_SCORE = -1e30
"""The score of an item that must not be selected."""


def iterate_score_chunks(
    user_vectors: Tensor, item_vectors: Tensor, item_mask: Tensor
) -> Iterator[tuple[slice, Tensor]]:
    """Compute the dot product of every user with every item.

    Args:
        user_vectors: `[B, m, f]`.
        item_vectors: `[B, n, f]`.
        item_mask: `[B, n]`. The other items get `EXCLUDED_SCORE`.

    Yields:
        A range of users, and their scores `[B, users, N]`, which the caller may modify. `N` is `n` rounded
        up for `select_top_items`, and the extra items get `EXCLUDED_SCORE`.
    """
    batch_size, user_count, _ = user_vectors.shape
    padding = -item_vectors.shape[-2] % _GROUP_SIZE
    # One more column applies the mask within the matrix product.
    penalties = functional.pad(torch.where(item_mask, 0, EXCLUDED_SCORE), (0, padding), value=EXCLUDED_SCORE)
    item_vectors = functional.pad(item_vectors, (0, 0, 0, padding))
    item_columns = torch.cat([item_vectors.mT, penalties[:, None].to(item_vectors.dtype)], dim=-2)
    user_rows = functional.pad(user_vectors, (0, 1), value=1)
    chunk_elements = _CPU_CHUNK_ELEMENTS if user_vectors.is_cpu else _GPU_CHUNK_ELEMENTS
    chunk_users = max(math.ceil(_MIN_CHUNK_USERS / batch_size), chunk_elements // penalties.numel())
    for start in range(0, user_count, chunk_users):
        users = slice(start, min(start + chunk_users, user_count))
        yield users, torch.bmm(user_rows[:, users], item_columns)


def select_top_items(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Select the highest scores of each row of a chunk from `iterate_score_chunks`.

    The best `k` items lie in the `k` groups with the highest maxima, and a maximum is much cheaper than a
    partial sort.

    Args:
        scores: `[..., N]`.
        k: The number of items to select, at most `N`.

    Returns:
        The scores `[..., k]`, descending, and their item indices.
    """
    group_count = scores.shape[-1] // _GROUP_SIZE
    if group_count <= 2 * k:
        item_indices = _find_top_indices(scores, k)
        return scores.gather(-1, item_indices), item_indices
    grouped_scores = scores.unflatten(-1, (_GROUP_SIZE, group_count))
    best_groups = _find_top_indices(grouped_scores.amax(-2), k)
    offsets = torch.arange(0, scores.shape[-1], group_count, device=scores.device)
    item_indices = (best_groups[..., None] + offsets).flatten(-2)
    positions = _find_top_indices(scores.gather(-1, item_indices), k)
    item_indices = item_indices.gather(-1, positions)
    return scores.gather(-1, item_indices), item_indices


def _find_top_indices(scores: Tensor, k: int) -> Tensor:
    """Return the indices of each row's `k` highest scores, best first."""
    if scores.is_cpu and scores.dtype == torch.float32:  # There, `topk` is several times as slow.
        return selection.top_k_indices(scores, masks.create_full_mask((1, 1), scores.device), k)
    return scores.topk(k).indices
