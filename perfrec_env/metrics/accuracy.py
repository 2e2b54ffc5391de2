"""DCG and NDCG. The last axis of every tensor is a list of items."""

import math

import torch
from torch import Tensor

from perfrec_env import checks
from perfrec_env.metrics.arrays import accepts_arrays
from perfrec_env.ops import selection
from perfrec_env.ops.chunking import map_chunks
from perfrec_env.ops.constants import cached_rank_discounts
from perfrec_env.ops.inductor import expm1
from perfrec_env.ops.vectors import sum_last_dim


def compute_gains(labels: Tensor) -> Tensor:
    """Return the gain `2^y − 1` of each label, without underflow for a tiny `y`."""
    return expm1(labels * math.log(2))


def compute_dcg(ranked_labels: Tensor) -> Tensor:
    """Return `Σ (2^y − 1)/log2(1 + rank)` of `ranked_labels [..., k]`, `[...]`."""
    gains = compute_gains(ranked_labels)
    return sum_last_dim(gains * cached_rank_discounts(gains.shape[-1], gains.dtype, gains.device))


def compute_ideal_dcg(labels: Tensor, k: int) -> Tensor:
    """Compute the DCG@k of the best order.

    Args:
        labels: Non-negative labels with 0 as padding, `[..., K]`.
        k: The number of ranks, which is capped at `K`.

    Returns:
        The ideal DCG, `[...]`.
    """
    k = min(k, labels.shape[-1])

    def compute_chunk(chunk_labels: Tensor) -> Tensor:
        return compute_dcg(selection.select_largest(chunk_labels, k))

    return map_chunks(compute_chunk, selection.get_memory_factor(labels, k), labels)


def normalize_dcg(dcg: Tensor, ideal_dcg: Tensor) -> Tensor:
    """Return `dcg / ideal_dcg`. Where the ideal DCG is 0, every DCG is 0, and so is the result."""
    return dcg / torch.where(ideal_dcg.bool(), ideal_dcg, 1)


@accepts_arrays
def ndcg(scores: Tensor, labels: Tensor, k: int, mask: Tensor | None = None) -> Tensor:
    """Compute NDCG@k, with the gain `2^y − 1` and the discount `1/log2(1 + rank)`.

    Args:
        scores: The scores by which items are ranked, `[..., K]`. Of tied items, the earlier ranks first.
        labels: The true labels `y`, `[..., K]`.
        k: The number of ranks that count.
        mask: Which items are valid, `[..., K]`. None is all.

    Returns:
        A value from 0 to 1 for each list, `[...]`. It is 0 if the ideal DCG is 0.

    Raises:
        ValueError: If `k` is not a positive integer, the shapes differ, a score is NaN, or a valid label is
            negative or not finite.
    """
    k = checks.validate_integer("k", k)
    if scores.shape != labels.shape:
        raise ValueError(
            f"scores {tuple(scores.shape)} and labels {tuple(labels.shape)} need the same shape."
        )
    if scores.isnan().any():
        raise ValueError("scores contains NaN, which has no rank. Replace it with a number.")
    labels = labels * 1.0  # Converts integers to floats, and keeps the precision of floats.
    if mask is not None:
        scores = torch.where(mask.bool(), scores, -math.inf)
        labels = torch.where(mask.bool(), labels, 0)
    invalid_labels = labels[~((labels >= 0) & labels.isfinite())]
    if invalid_labels.numel():
        raise ValueError(
            f"NDCG needs finite labels of at least 0, and got {invalid_labels[0]:g}. Shift or clip them."
        )
    ranking = scores.argsort(dim=-1, descending=True, stable=True)[..., :k]
    # These are the gains divided by 2^(the largest label), a power that may itself overflow.
    gains = -compute_gains(-labels) * torch.exp2(labels - labels.amax(-1, keepdim=True))
    discounts = cached_rank_discounts(ranking.shape[-1], gains.dtype, gains.device)
    dcg = gains.gather(-1, ranking) @ discounts
    ideal_dcg = gains.topk(len(discounts)).values @ discounts
    return normalize_dcg(dcg, ideal_dcg).clamp_max(1)
