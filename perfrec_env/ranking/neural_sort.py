"""The soft ranking of Eilat & Rosenfeld: NeuralSort (Grover et al. 2019), then Sinkhorn scaling.

The public functions take `[..., m, K]` tensors. Internally the users are on the last axis, and the soft
permutation is kept in the factored form `P = diag(row_scales)·kernel·diag(column_scales)`. Its rows are ranks
and its columns are candidates. Ranks beyond a list's length, and masked candidates, have a scale of 0.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from perfrec_env.ops.chunking import map_chunks
from perfrec_env.ops.inductor import transpose_contiguous

_SINKHORN_ITERATIONS = 5


def soft_sort_values(scores: Tensor, mask: Tensor, temperature: float, values: Tensor) -> Tensor:
    """Sort `values` softly by descending score.

    Args:
        scores: `[..., m, K]`.
        mask: Which candidates are valid, `[..., m, K]`.
        temperature: The result approaches the exact sort as this approaches 0.
        values: `[..., m, K]`.

    Returns:
        `P·values`, the expected value at each rank, `[..., m, K]`.
    """

    def compute_chunk(scores: Tensor, valid: Tensor, values: Tensor) -> Tensor:
        row_scales, kernel, column_scales = _factor_permutation(scores, valid)
        return row_scales * _sum_over_columns(kernel, column_scales * values)

    return _map_transposed(compute_chunk, scores / temperature, mask.to(scores.dtype), values)


def compute_soft_ranks(scores: Tensor, mask: Tensor, temperature: float) -> Tensor:
    """Compute each candidate's expected rank under the soft permutation.

    Args:
        scores: `[..., m, K]`.
        mask: Which candidates are valid, `[..., m, K]`.
        temperature: The result approaches the exact ranks as this approaches 0.

    Returns:
        Ranks that count from 1, and 0 for masked candidates, `[..., m, K]`.
    """

    def compute_chunk(scores: Tensor, valid: Tensor) -> Tensor:
        row_scales, kernel, column_scales = _factor_permutation(scores, valid)
        return column_scales * _sum_over_rows(kernel, row_scales * _create_ranks(row_scales))

    return _map_transposed(compute_chunk, scores / temperature, mask.to(scores.dtype))


def _map_transposed(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """Apply `function` to chunks of `tensors [..., m, K]`, with the users moved to the last axis."""

    def compute_chunk(*chunks: Tensor) -> Tensor:
        return transpose_contiguous(function(*map(transpose_contiguous, chunks)))

    return map_chunks(compute_chunk, 2 * tensors[0].shape[-1], *torch.broadcast_tensors(*tensors))


def _factor_permutation(scores: Tensor, valid: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return `row_scales [..., K, m]`, `kernel [..., K, K, m]` and `column_scales [..., K, m]`."""
    list_lengths = valid.sum(-2, keepdim=True)
    ranks = _create_ranks(valid)
    score_distances = (scores[..., :, None, :] - scores[..., None, :, :]).abs()
    distance_sums = _sum_over_rows(score_distances, valid) + 1e9 * (1 - valid)
    rank_coefficients = list_lengths + 1 - 2 * ranks
    logits = rank_coefficients[..., :, None, :] * scores[..., None, :, :] - distance_sums[..., None, :, :]
    # The clamp keeps exp away from denormal numbers, which are slow.
    kernel = (logits - logits.detach().amax(-2, keepdim=True)).clamp_min(-30).exp()
    valid_ranks = (ranks <= list_lengths).to(scores.dtype)
    row_scales = valid_ranks / kernel.sum(-2)
    for _ in range(_SINKHORN_ITERATIONS):
        column_scales = valid / _sum_over_rows(kernel, row_scales).clamp_min(1e-10)
        row_scales = valid_ranks / _sum_over_columns(kernel, column_scales).clamp_min(1e-10)
    return row_scales, kernel, column_scales


def _create_ranks(reference: Tensor) -> Tensor:
    """Return 1 to `K` as `[K, 1]`, with the dtype and device of `reference [..., K, m]`."""
    return torch.arange(1, reference.shape[-2] + 1, dtype=reference.dtype, device=reference.device)[:, None]


def _sum_over_columns(matrix: Tensor, column_weights: Tensor) -> Tensor:
    return (matrix * column_weights[..., None, :, :]).sum(-2)


def _sum_over_rows(matrix: Tensor, row_weights: Tensor) -> Tensor:
    return (matrix * row_weights[..., :, None, :]).sum(-3)
