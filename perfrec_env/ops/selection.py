"""Top-k selection within each row. These functions choose the kernel for the size, device and mode."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from perfrec_env.ops import compiled_selection
from perfrec_env.ops.chunking import map_chunks
from perfrec_env.ops.constants import cached_arange
from perfrec_env.ops.masks import apply_mask

MAX_SORT_KEY = 2**63 - 1
"""The int64 key that sorts last."""

_MIN_LONG_ROW_LENGTH = 128
_MAX_ARGMAX_SCANS = 12
_MIN_SCORE = -3e38
"""Scores are clamped to this, so that -inf can mark an invalid candidate."""


def select_smallest(values: Tensor, k: int) -> Tensor:
    """Select the smallest values of each row.

    Args:
        values: `[..., K]`. Its rows may be reordered in place.
        k: The number of values to select, at most `K`.

    Returns:
        `[..., k]`, in ascending order.
    """
    row_length = values.shape[-1]
    if values.is_cpu and not values.requires_grad and not torch.compiler.is_compiling():
        # NumPy's SIMD sorts are two to three times as fast as PyTorch's.
        array = values.numpy()
        if row_length >= max(_MIN_LONG_ROW_LENGTH, 2 * k):
            array.partition(k - 1)
            array = array[..., :k]
        array.sort()
        return torch.from_numpy(np.ascontiguousarray(array[..., :k]))
    if k == row_length:
        return values.sort().values
    return values.topk(k, largest=False).values


def select_largest(values: Tensor, k: int) -> Tensor:
    """Select the largest values of each row. It is differentiable.

    Args:
        values: Finite `[..., K]`.
        k: The number of values to select, at most `K`.

    Returns:
        `[..., k]`, in descending order.
    """
    if _should_scan(values, k):
        return values.gather(-1, _top_k_by_scanning(values.detach().clone(), k))
    if values.dtype == torch.float32 and compiled_selection.should_use_passes(k, values.shape[-1]):
        return compiled_selection.select_largest(values, k)
    if values.dtype == torch.float32 and values.requires_grad:
        return values.gather(-1, _top_k_in_chunk(values, values.new_ones((), dtype=torch.bool), k))
    return -select_smallest(-values, k)


def top_k_indices(scores: Tensor, mask: Tensor, k: int) -> Tensor:
    """Find the valid candidates with the highest scores in each row. Ties go to the lower index.

    Args:
        scores: `[..., m, K]`, compared as float32.
        mask: Boolean `[..., m, K]`, true for valid candidates.
        k: The number of indices to return.

    Returns:
        int64 `[..., m, min(k, K)]`, best first, padded with -1 if a row has fewer valid candidates.
    """
    return map_chunks(partial(_top_k_in_chunk, k=k), get_memory_factor(scores, k), scores, mask)


def sample_subset_mask(random_words: Tensor, mask: Tensor, size: int) -> Tensor:
    """Choose a uniformly random subset of each row's valid candidates: those with the smallest words.

    Args:
        random_words: int64 `[..., m, K]`, from `draws.sample_bits`.
        mask: Boolean `[..., m, K]`, true for valid candidates.
        size: The number of candidates to choose. A row with fewer keeps them all.

    Returns:
        Boolean `[..., m, K]`, true for the chosen candidates.
    """
    row_length = random_words.shape[-1]
    size = min(size, row_length)
    if size == 0:
        return torch.zeros_like(random_words, dtype=torch.bool)
    pass_count = min(size, row_length - size + 1)
    if compiled_selection.should_use_passes(pass_count, row_length):
        return compiled_selection.mask_smallest(random_words, mask, size)

    def sample_chunk(random_words: Tensor, mask: Tensor) -> Tensor:
        keys = apply_mask(random_words, mask, MAX_SORT_KEY)
        largest_chosen_key = select_smallest(keys.clone(), size)[..., -1:]
        return mask & (keys <= largest_chosen_key)

    return map_chunks(sample_chunk, 1, random_words, mask)


def get_memory_factor(values: Tensor, k: int) -> float:
    """Return the `memory_factor` for `map_chunks` of a top-`k` selection. Scans need less than sorts."""
    return 1 / 4 if _should_scan(values, k) else 1


def _should_scan(values: Tensor, k: int) -> bool:
    """Return whether `k` calls of NumPy's argmax are faster than a partial sort."""
    is_eager_on_cpu = values.is_cpu and not torch.compiler.is_compiling()
    return is_eager_on_cpu and values.shape[-1] >= _MIN_LONG_ROW_LENGTH and k <= _MAX_ARGMAX_SCANS


def _top_k_in_chunk(scores: Tensor, mask: Tensor, k: int) -> Tensor:
    """Compute `top_k_indices` without chunking."""
    scores = scores.detach().float()
    k = min(k, scores.shape[-1])
    if _should_scan(scores, k):
        return _top_k_by_scanning(_mask_scores(scores, mask), k)
    if compiled_selection.should_use_passes(k, scores.shape[-1]):
        return compiled_selection.top_k_indices(_mask_scores(scores, mask), k).long()
    return _top_k_by_sorting(scores, mask, k)


def _mask_scores(scores: Tensor, mask: Tensor) -> Tensor:
    """Return a copy of `scores` that is -inf exactly where `mask` is false."""
    return apply_mask(scores.clamp_min(_MIN_SCORE), mask, -torch.inf)


def _top_k_by_scanning(scores: Tensor, k: int) -> Tensor:
    """Find the top `k` by repeated argmax, with index -1 for a score of -inf. It overwrites `scores`."""
    rows = scores.reshape(-1, scores.shape[-1]).contiguous().numpy()
    flat_scores = rows.reshape(-1)
    row_offsets = np.arange(0, rows.size, rows.shape[-1])
    indices = np.empty((k, len(rows)), np.int64)
    top_scores = np.empty((k, len(rows)), rows.dtype)
    for rank in range(k):
        flat_indices = rows.argmax(-1, out=indices[rank]) + row_offsets
        top_scores[rank] = flat_scores[flat_indices]
        flat_scores[flat_indices] = -np.inf
    indices[top_scores == -np.inf] = -1
    return torch.from_numpy(indices.T.copy()).reshape(*scores.shape[:-1], k)


def _top_k_by_sorting(scores: Tensor, mask: Tensor, k: int) -> Tensor:
    """Sort int64 keys whose high 32 bits order the scores and whose low 32 bits are the column index."""
    # Subtracting from 0, unlike negating, never gives -0.0, which would sort before 0.0.
    score_bits = torch.rsub(scores, 0).view(torch.int32)
    # A float's bit pattern sorts as the float does, once a negative one's magnitude bits are inverted.
    bits = score_bits.numpy() if scores.is_cpu and not torch.compiler.is_compiling() else score_bits
    bits ^= (bits >> 31) & (2**31 - 1)  # NumPy's shift is vectorized, and PyTorch's is not.
    columns = cached_arange(scores.shape[-1], torch.int64, scores.device)
    keys = torch.add(columns, score_bits, alpha=2**32)
    # As an int32, the low half of MAX_SORT_KEY is -1.
    return select_smallest(apply_mask(keys, mask, MAX_SORT_KEY), k).int().long()
