"""Evaluates a label function on every edge of the graph between users and their candidates."""

from torch import Tensor

from perfrec_env.ops import edges
from perfrec_env.types import RelevanceFn


def label_edges(
    relevance_fn: RelevanceFn, features: Tensor, preferences: Tensor, candidates: Tensor
) -> Tensor:
    """Compute the true label of each user's candidates.

    Args:
        relevance_fn: The label function. If it has a method `on_edges(features, preferences, candidates)`,
            that is called, which avoids gathering a `[..., m, K, d]` tensor of item features.
        features: Item features `[..., n, d]`.
        preferences: User preferences `[..., m, d]`.
        candidates: Item indices `[..., m, K]`.

    Returns:
        Labels `[..., m, K]`, clamped to `relevance_fn.label_range`.
    """
    if hasattr(relevance_fn, "on_edges"):
        labels: Tensor = relevance_fn.on_edges(features, preferences, candidates)
    else:
        labels = edges.map_item_lists(relevance_fn, features, candidates, preferences)
    return labels.clamp(*relevance_fn.label_range)
