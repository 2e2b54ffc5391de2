"""Sums, norms and normalization over the last dimension."""

import torch
from torch import Tensor

from perfrec_env.ops.constants import cached_basis_vector, cached_ones

_MIN_NORM = 1e-18
_MIN_RELATIVE_SCORE = -1e30


def sum_last_dim(values: Tensor) -> Tensor:
    """Return `values.sum(-1)` for floats. On a CPU, a matrix product is faster for short rows."""
    if torch.compiler.is_compiling() or not values.is_cpu or values.requires_grad:
        return values.sum(-1)
    return values @ cached_ones(values.shape[-1], values.dtype, values.device)


def l2_norm(vectors: Tensor) -> Tensor:
    """Return the Euclidean norms `[..., 1]` of `vectors [..., d]`."""
    norms: Tensor = torch.linalg.vector_norm(vectors, dim=-1, keepdim=True)
    return norms


def normalize(vectors: Tensor, norms: Tensor | None = None) -> Tensor:
    """Scale vectors to unit norm, the paper's `N(v)`. Use `safe_normalize` if their scale is unknown.

    Args:
        vectors: `[..., d]`, whose squared norms neither overflow nor underflow.
        norms: `l2_norm(vectors)`, if the caller has already computed it.

    Returns:
        `[..., d]`. A zero vector stays zero.
    """
    if norms is None:
        norms = l2_norm(vectors)
    return vectors / norms.clamp_min(_MIN_NORM)


def rescale_by_max(vectors: Tensor, max_magnitudes: Tensor | None = None) -> Tensor:
    """Divide each vector by its largest absolute element. The divisor carries no gradient.

    Args:
        vectors: `[..., d]`, of any finite scale.
        max_magnitudes: The divisors `[..., 1]`, if the caller has already computed them.

    Returns:
        `[..., d]`, within ±1. A zero vector stays zero.
    """
    if max_magnitudes is None:
        max_magnitudes = _compute_max_magnitudes(vectors)
    return vectors / max_magnitudes.clamp_min(torch.finfo(vectors.dtype).tiny)


def rescale_scores(scores: Tensor, mask: Tensor | None = None) -> Tensor:
    """Divide each row by the magnitude of its best score, so that very low scores don't flatten the others.

    Args:
        scores: `[..., K]`, of any finite scale. A row whose best score is 0 is divided by its lowest.
        mask: The valid entries `[..., K]`. By default all are valid.

    Returns:
        `[..., K]`, from -1e30 to 1, with 0 for invalid entries.
    """
    valid_scores = scores
    if mask is not None:
        valid_scores = torch.where(mask, scores, scores.detach().amin(-1, keepdim=True))
        scores = scores * mask
    best_magnitudes = valid_scores.detach().amax(-1, keepdim=True).abs()
    divisors = torch.where(best_magnitudes > 0, best_magnitudes, _compute_max_magnitudes(scores))
    return rescale_by_max(scores, divisors).clamp_min(_MIN_RELATIVE_SCORE)


def safe_normalize(vectors: Tensor) -> Tensor:
    """Scale `vectors [..., d]` of any finite scale to unit norm. A zero vector becomes `(1, 0, …, 0)`."""
    basis_vector = cached_basis_vector(vectors.shape[-1], vectors.dtype, vectors.device)
    max_magnitudes = _compute_max_magnitudes(vectors)
    rescaled = torch.where(max_magnitudes.bool(), rescale_by_max(vectors, max_magnitudes), basis_vector)
    return rescaled / l2_norm(rescaled)


def _compute_max_magnitudes(vectors: Tensor) -> Tensor:
    return vectors.detach().abs().amax(-1, keepdim=True)
