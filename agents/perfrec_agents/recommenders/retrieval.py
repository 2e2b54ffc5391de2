"""Gets validated slates of available items from any recommender."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from perfrec_agents.recommenders.protocol import Recommender, ScoredSlates, ScoringRecommender

_DEPTH_GROWTH = 3


def retrieve_available_items(
    recommender: Recommender, size: int, exclude: csr_array[Any], is_available: NDArray[np.bool_]
) -> ScoredSlates:
    """Get each user's best items among those that are available.

    Listing an unavailable item in `exclude` would take an entry for every user. So this asks for longer
    slates until enough available items remain.

    Args:
        recommender: A fitted recommender.
        size: The number of items for each user.
        exclude: `(m, n)`, non-zero where an item must not be recommended to a user.
        is_available: A mask `(n,)` of the items that may be recommended.

    Returns:
        Slates `(m, size)`. A recommender without scores gets scores that fall linearly with the rank.
    """
    max_depth = size + int(np.count_nonzero(~is_available))
    depth = size
    while True:
        slates = _request_slates(recommender, depth, exclude)
        is_valid = (slates.items >= 0) & is_available[slates.items]
        is_complete = (is_valid.sum(axis=1) >= size) | (slates.items[:, -1] < 0)
        if is_complete.all() or depth == max_depth:
            break
        depth = min(_DEPTH_GROWTH * depth, max_depth)
    order = np.argsort(~is_valid, axis=1, kind="stable")[:, :size]
    return ScoredSlates(
        items=np.take_along_axis(np.where(is_valid, slates.items, -1), order, axis=1),
        scores=np.take_along_axis(np.where(is_valid, slates.scores, -np.inf), order, axis=1),
    )


def _request_slates(recommender: Recommender, size: int, exclude: csr_array[Any]) -> ScoredSlates:
    user_count, item_count = exclude.shape
    shape = (user_count, min(size, item_count))
    if isinstance(recommender, ScoringRecommender):
        items, scores = map(np.asarray, recommender.recommend_with_scores(shape[1], exclude))
    else:
        items = np.asarray(recommender.recommend(shape[1], exclude))
        scores = np.broadcast_to(-np.arange(shape[1], dtype=np.float64), shape)
    name = type(recommender).__name__
    if items.shape != shape or scores.shape != shape or items.dtype.kind not in "iu":
        raise ValueError(
            f"{name}.recommend returned {items.dtype} values of shape {items.shape}. "
            f"Return item indices of shape {shape}, padded with -1."
        )
    if items.min() < -1 or items.max() >= item_count:
        raise ValueError(
            f"{name}.recommend returned indices from {items.min()} to {items.max()}. Return column indices "
            f"of the interaction matrix, from 0 to {item_count - 1}, or -1."
        )
    slates = ScoredSlates.create_empty(user_count, size)
    slates.items[:, : shape[1]] = items
    slates.scores[:, : shape[1]] = scores
    return slates
