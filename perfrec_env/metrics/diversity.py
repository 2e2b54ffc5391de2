"""Diversity within a list of items."""

import torch
from torch import Tensor

from perfrec_env import checks
from perfrec_env.metrics.arrays import accepts_arrays
from perfrec_env.ops import edges
from perfrec_env.ops.vectors import safe_normalize, sum_last_dim
from perfrec_env.types import DiversityFn


def _resolve_weights(items: Tensor, weights: Tensor | None) -> Tensor:
    return items.new_ones(items.shape[:-1]) if weights is None else weights.to(items.dtype)


def _compute_mean_distance(weights: Tensor, distance_weights: Tensor, weighted_sum: Tensor) -> Tensor:
    """Return `Σ c_j·c_l·(1 − cos)/2 / Σ w_j·w_l` over distinct pairs, given `w`, `c` and `Σ c·x`."""
    # For unit vectors the numerator is ((Σc)² − ‖Σc·x‖²)/2, so the cost is linear in the list's length.
    squared_total = sum_last_dim(weights).square()
    pair_weight = squared_total - sum_last_dim(weights.square())
    if distance_weights is not weights:
        squared_total = sum_last_dim(distance_weights).square()
    distance_sum = squared_total - sum_last_dim(weighted_sum.square())
    return (distance_sum / torch.where(pair_weight > 1e-4, pair_weight + pair_weight, torch.inf)).clamp(0, 1)


@accepts_arrays
def cosine_diversity(items: Tensor, weights: Tensor | None = None) -> Tensor:
    """Compute the mean of `(1 − cos)/2` over distinct pairs, each weighted by `w_j·w_l`.

    Args:
        items: The features of each list's items, `[..., K, d]`, which are normalized.
        weights: `w`, from 0 to 1, `[..., K]`. None is 1 for every item.

    Returns:
        A value from 0 to 1 for each list, `[...]`. It is 0 for fewer than two items.
    """
    items = safe_normalize(items * 1.0)
    weights = _resolve_weights(items, weights)
    return _compute_mean_distance(weights, weights, (weights[..., None] * items).sum(-2))


@accepts_arrays
def useful_diversity(
    items: Tensor, labels: Tensor, top_label: float, weights: Tensor | None = None
) -> Tensor:
    """Compute `cosine_diversity` with each pair's distance multiplied by `y_j·y_l / top_label²`.

    Args:
        items: The features of each list's items, `[..., K, d]`, which are normalized.
        labels: Their true labels `y`, `[..., K]`.
        top_label: The highest possible label.
        weights: Each item's weight, from 0 to 1, `[..., K]`. None is 1 for every item.

    Returns:
        A value from 0 to 1 for each list, `[...]`.
    """
    items = safe_normalize(items * 1.0)
    weights = _resolve_weights(items, weights)
    distance_weights = weights * labels / top_label
    return _compute_mean_distance(weights, distance_weights, (distance_weights[..., None] * items).sum(-2))


@accepts_arrays
def beta_entropy(items: Tensor, weights: Tensor | None = None) -> Tensor:
    """Compute the mean over features of the entropy of a Beta distribution fitted to `(x + 1)/2`.

    The fit is by moments, with the population variance clamped between 1e-6 and `0.99·mean·(1 − mean)`.

    Args:
        items: The features `x` of each list's items, from −1 to 1, `[..., K, d]`.
        weights: Each item's weight, `[..., K]`. None is 1 for every item.

    Returns:
        A value of at most 0 for each list, `[...]`.
    """
    items = items * 1.0
    weights = _resolve_weights(items, weights)
    fractions = (weights / weights.sum(-1, keepdim=True).clamp_min(1e-6))[..., None]
    feature_mean = (fractions * items).sum(-2)
    feature_variance = (fractions * (items - feature_mean[..., None, :]).square()).sum(-2)
    # The terms below reach 1e6 and nearly cancel, so they need float64.
    mean = ((feature_mean.double() + 1) / 2).clamp(1e-5, 1 - 1e-5)
    max_variance = mean * (1 - mean)
    variance = torch.minimum((feature_variance.double() / 4).clamp_min(1e-6), 0.99 * max_variance)
    concentration = max_variance / variance - 1
    a = mean * concentration
    b = (1 - mean) * concentration
    log_beta = a.lgamma() + b.lgamma() - concentration.lgamma()
    entropy = log_beta - (a - 1) * a.digamma() - (b - 1) * b.digamma()
    entropy = entropy + (concentration - 2) * concentration.digamma()
    return entropy.mean(-1).to(items.dtype)


def compute_slate_diversity(
    diversity_fn: DiversityFn, features: Tensor, items: Tensor, weights: Tensor
) -> Tensor:
    """Apply `diversity_fn` to every user's slate.

    Args:
        diversity_fn: The diversity of one list.
        features: The unit-norm features of all items, `[..., n, d]`.
        items: Item indices, `[..., m, L]`.
        weights: The extent to which each item is shown, from 0 to 1, `[..., m, L]`.

    Returns:
        Each user's diversity, `[..., m]`.
    """
    if diversity_fn is cosine_diversity:  # It needs only the sum of a slate, which saves gathering the items.
        return _compute_mean_distance(weights, weights, edges.sum_over_items(weights, features, items))
    return edges.map_item_lists(diversity_fn, features, items, weights)


def compute_useful_slate_diversity(
    features: Tensor, items: Tensor, weights: Tensor, relative_labels: Tensor
) -> Tensor:
    """Compute `useful_diversity` of every user's slate.

    Args:
        features: The unit-norm features of all items, `[..., n, d]`.
        items: Item indices, `[..., m, L]`.
        weights: The extent to which each item is shown, from 0 to 1, `[..., m, L]`.
        relative_labels: The items' labels divided by the highest possible label, `[..., m, L]`.

    Returns:
        Each user's useful diversity, `[..., m]`.
    """
    distance_weights = weights * relative_labels
    weighted_sum = edges.sum_over_items(distance_weights, features, items)
    return _compute_mean_distance(weights, distance_weights, weighted_sum)


DIVERSITY_FUNCTIONS: dict[str, DiversityFn] = {"cosine": cosine_diversity, "beta_entropy": beta_entropy}


def resolve_diversity_fn(diversity_fn: str | DiversityFn) -> DiversityFn:
    """Return a function unchanged, or the built-in diversity function of that name."""
    if callable(diversity_fn):
        return diversity_fn
    return DIVERSITY_FUNCTIONS[checks.validate_choice("diversity_fn", diversity_fn, DIVERSITY_FUNCTIONS)]
