"""Diversity across the catalog, from the items' features or from how often each item was shown."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from perfrec_env.metrics.arrays import accepts_arrays
from perfrec_env.ops.chunking import get_chunk_size
from perfrec_env.ops.vectors import safe_normalize

_MAX_PAIRWISE_ITEMS = 2048


def _normalize_counts(counts: Tensor) -> Tensor:
    total = counts.sum(-1, keepdim=True)
    return counts / torch.where(total > 0, total, 1)


@accepts_arrays
def coverage(counts: Tensor) -> Tensor:
    """Compute the fraction of items that were shown at least once.

    Args:
        counts: How often each item was shown, `[..., n]`.

    Returns:
        A value from 0 to 1, `[...]`.
    """
    return (counts > 0).float().mean(-1)


@accepts_arrays
def exposure_entropy(counts: Tensor) -> Tensor:
    """Compute `−Σ p·ln p`, with `p` each item's fraction of all impressions.

    Args:
        counts: How often each item was shown, `[..., n]`.

    Returns:
        The entropy in nats, `[...]`. It is 0 if nothing was shown.
    """
    entropy: Tensor = torch.special.entr(_normalize_counts(counts)).sum(-1)
    return entropy


@accepts_arrays
def gini_diversity(counts: Tensor) -> Tensor:
    """Compute `2·Σ_j p_(j)·(n + 1 − j)/(n + 1)`, with the items' fractions `p` in ascending order.

    Args:
        counts: How often each item was shown, `[..., n]`.

    Returns:
        A value from 0 to 1, `[...]`. It is 1 for uniform exposure, and 0 if nothing was shown.
    """
    item_count = counts.shape[-1]
    sorted_fractions = _normalize_counts(counts).sort().values
    reverse_ranks = torch.arange(item_count, 0, -1, device=counts.device)
    return (2 * (sorted_fractions * reverse_ranks).sum(-1) / (item_count + 1)).clamp_max(1)


@accepts_arrays
def gini_coefficient(counts: Tensor) -> Tensor:
    """Compute the usual Gini coefficient, `Σ_j Σ_l |p_j − p_l| / 2n`, of the items' fractions `p`.

    Args:
        counts: How often each item was shown or clicked, `[..., n]`.

    Returns:
        A value `[...]` from 0, for equal counts, to `1 − 1/n`, when one item has them all.
    """
    item_count = counts.shape[-1]
    inequality = (1 - gini_diversity(counts)) * (item_count + 1) / item_count
    return inequality * (counts.sum(-1) > 0)


def _sum_over_pairs(
    function: Callable[[Tensor], Tensor], features: Tensor, present: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Return the sum of `function(x_j·x_l)` over all ordered pairs of present items, and the item count."""
    stride = math.ceil(features.shape[-2] / _MAX_PAIRWISE_ITEMS)
    items = safe_normalize(features[..., ::stride, :].double())
    weights = torch.ones_like(items[..., 0]) if present is None else present[..., ::stride].double()
    chunk_size = max(1, get_chunk_size(items) // items[..., 0].numel())
    chunk_sums = []
    for start in range(0, items.shape[-2], chunk_size):
        end = start + chunk_size
        # By symmetry, a chunk is paired only with itself and, counted twice, with the later items.
        values = function(items[..., start:end, :] @ items[..., start:, :].mT)
        column_weights = torch.cat([weights[..., start:end], 2 * weights[..., end:]], dim=-1)
        chunk_sums.append(weights[..., None, start:end] @ values @ column_weights[..., None])
    return torch.stack(chunk_sums).sum(0)[..., 0, 0], weights.sum(-1)


def _convert_cosines_to_distances(cosines: Tensor) -> Tensor:
    return torch.rsub(cosines, 2, alpha=2).clamp_min_(0).sqrt_()


@accepts_arrays
def creator_diversity(features: Tensor, present: Tensor | None = None) -> Tensor:
    """Compute the mean of `‖x_j − x_l‖` over pairs `j ≠ l` (Lin et al. 2024).

    Args:
        features: The items, `[..., n, d]`, which are normalized. At most 2,048 evenly spaced ones are used.
        present: Which items count, `[..., n]`. None is all.

    Returns:
        A value from 0 to 2, `[...]`.
    """
    total, item_count = _sum_over_pairs(_convert_cosines_to_distances, features, present)
    return (total / (item_count * (item_count - 1)).clamp_min(1)).float().clamp_max(2)


@accepts_arrays
def polarization(features: Tensor, present: Tensor | None = None) -> Tensor:
    """Compute the mean of `|x_j·x_l|` over all `n²` pairs (Lin et al. 2024).

    Args:
        features: The items, `[..., n, d]`, which are normalized. At most 2,048 evenly spaced ones are used.
        present: Which items count, `[..., n]`. None is all.

    Returns:
        A value from 0 to 1, `[...]`.
    """
    total, item_count = _sum_over_pairs(Tensor.abs_, features, present)
    return (total / item_count.square().clamp_min(1)).float().clamp_max(1)
