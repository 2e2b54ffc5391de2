"""Top-k selection for compiled code, from branch-free reductions that Inductor vectorizes.

Indices are float32 here, because Inductor's CPU code is slow for loops that mix float and integer types.
"""

import torch
from torch import Tensor
from torch.nn import functional

from perfrec_env.ops import inductor
from perfrec_env.ops.constants import cached_arange
from perfrec_env.ops.masks import apply_mask

_MAX_PASSES = 24
_MAX_ROW_LENGTH = 2**24
"""float32 represents every integer up to this."""
_MAX_COUNTED_ROW_LENGTH = 16
_BLOCK_SIZE = 16


def should_use_passes(k: int, row_length: int) -> bool:
    """Return whether to select `k` of `row_length` values with this module's kernels, and not by sorting."""
    return torch.compiler.is_compiling() and k <= _MAX_PASSES and row_length < _MAX_ROW_LENGTH


def top_k_indices(scores: Tensor, k: int) -> Tensor:
    """Find the highest scores of each row. Ties go to the lower index.

    Args:
        scores: float32 `[..., m, K]`, with -inf for invalid candidates.
        k: The number of indices to return, at most `K`.

    Returns:
        Indices as float32 `[..., m, k]`, best first, and -1 in place of an invalid candidate.
    """
    row_length = scores.shape[-1]
    columns = cached_arange(row_length, torch.float32, scores.device)[None]
    if _should_count_ranks(scores, k):
        return _select_by_counting(scores, torch.where(scores > -torch.inf, columns, -1), k)
    if row_length >= 4 * k * _BLOCK_SIZE:
        scores, columns = _keep_best_blocks(scores, k)
    return _select_by_passes(scores, columns, k)[1]


def select_largest(values: Tensor, k: int) -> Tensor:
    """Return the `k` largest values `[..., m, k]` of finite float32 `values [..., m, K]`, descending."""
    if _should_count_ranks(values, k):
        return _select_by_counting(values, values, k)
    if values.requires_grad or not inductor.has_short_rows(values):
        return values.mT.gather(-2, top_k_indices(values.detach(), k).mT.long()).mT
    columns = cached_arange(values.shape[-1], torch.float32, values.device)[None]
    return _select_by_passes(values, columns, k)[0]


def mask_smallest(words: Tensor, mask: Tensor, size: int) -> Tensor:
    """Mark the smallest valid words of each row, comparing their top 53 bits.

    Args:
        words: Random int64 `[..., m, K]`.
        mask: Boolean `[..., m, K]`, true for valid candidates.
        size: The number of words to mark, from 1 to `K`.

    Returns:
        Boolean `[..., m, K]`.
    """
    row_length = words.shape[-1]
    # Invalid candidates get distinct keys that exceed all valid keys.
    invalid_keys = 2.0**53 + 2 * cached_arange(row_length, torch.float64, words.device)
    keys = apply_mask((words >> 11).double(), mask, invalid_keys)
    dim = -2 if keys.is_cpu and inductor.has_short_rows(keys) else -1
    keys = inductor.force_materialize(keys.movedim(-1, dim))
    rank_from_top = row_length - size + 1
    if rank_from_top < size:
        threshold = _find_kth_largest(keys, rank_from_top, dim)
    else:
        threshold = -_find_kth_largest(-keys, size, dim)
    # Inductor's CPU code stores floats much faster than booleans.
    is_chosen = inductor.force_materialize(torch.where(keys <= threshold, 1.0, 0.0))
    return mask & (is_chosen.movedim(dim, -1) > 0)


def _find_kth_largest(keys: Tensor, k: int, dim: int) -> Tensor:
    """Return the `k`-th largest of `keys`, which are distinct along `dim`, keeping that dimension."""
    threshold = keys.amax(dim, keepdim=True)
    for _ in range(k - 1):
        threshold = torch.where(keys < threshold, keys, -torch.inf).amax(dim, keepdim=True)
    return threshold


def _should_count_ranks(scores: Tensor, k: int) -> bool:
    """Return whether comparing all pairs of a row is faster than `k` passes over it."""
    # The all-pairs kernel is laid out for a CPU's SIMD registers.
    return scores.is_cpu and scores.shape[-1] <= min(_MAX_COUNTED_ROW_LENGTH, 3 * k)


def _select_by_counting(scores: Tensor, payload: Tensor, k: int) -> Tensor:
    """Return `payload` at the `k` highest `scores`. A score's rank is how many scores precede it."""
    scores = inductor.transpose_contiguous(scores)
    payload = inductor.transpose_contiguous(payload)
    columns = cached_arange(scores.shape[-2], torch.float32, scores.device)
    score = scores[..., :, None, :]
    other_score = scores[..., None, :, :]
    column = columns[:, None, None]
    other_column = columns[:, None]
    # A score is never compared with itself, because Inductor may round two copies of it differently.
    later_and_higher = (other_column > column) & (other_score > score)
    earlier_and_not_lower = (other_column < column) & (other_score >= score)
    ranks = torch.where(later_and_higher | earlier_and_not_lower, 1.0, 0.0).sum(-2)
    has_output_rank = ranks[..., None, :, :] == column[:k]
    selected = torch.where(has_output_rank, payload[..., None, :, :], 0).sum(-2)
    return inductor.force_materialize(selected).mT


def _select_by_passes(scores: Tensor, columns: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Remove each row's maximum `k` times, and return the maxima and their `columns` (-1 for -inf)."""
    if scores.is_cpu and inductor.has_short_rows(scores):
        dim = -2
        scores = inductor.transpose_contiguous(scores)
        columns = inductor.transpose_contiguous(columns)
    else:
        dim = -1
        scores = inductor.force_materialize(scores)
    top_scores = []
    top_columns = []
    for _ in range(k):
        top_score = scores.amax(dim, keepdim=True)
        top_column = torch.where(scores == top_score, columns, torch.inf).amin(dim, keepdim=True)
        top_scores.append(top_score)
        top_columns.append(torch.where(top_score > -torch.inf, top_column, -1))
        scores = inductor.force_materialize(torch.where(columns == top_column, -torch.inf, scores))
    return (
        inductor.force_materialize(torch.cat(top_scores, dim)).movedim(dim, -1),
        inductor.force_materialize(torch.cat(top_columns, dim)).movedim(dim, -1),
    )


def _keep_best_blocks(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Return the scores and columns of the `k` blocks with the highest maxima, which contain the top `k`."""
    padded_scores = functional.pad(scores, (0, -scores.shape[-1] % _BLOCK_SIZE), value=-torch.inf)
    blocks = padded_scores.unflatten(-1, (-1, _BLOCK_SIZE))
    block_indices = inductor.force_materialize(top_k_indices(blocks.amax(-1), k))[..., None]
    gather_indices = block_indices.clamp_min(0).long().expand(*block_indices.shape[:-1], _BLOCK_SIZE)
    kept_scores = torch.where(block_indices >= 0, blocks.gather(-2, gather_indices), -torch.inf)
    kept_columns = block_indices * _BLOCK_SIZE + cached_arange(_BLOCK_SIZE, torch.float32, scores.device)
    return (
        inductor.force_materialize(kept_scores).flatten(-2),
        inductor.force_materialize(kept_columns).flatten(-2),
    )
