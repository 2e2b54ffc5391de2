"""Samples one negative for each like, to train the paper's network (Appendix D.2)."""

import numpy as np
from scipy.spatial import KDTree

from perfrec_env.data.dataset import FloatArray, IndexArray, get_row_indices
from perfrec_env.relevance.fitting.history import History

_INITIAL_NEIGHBOR_COUNT = 8


def sample_negatives(
    history: History, users: IndexArray, coordinates: FloatArray | None, rng: np.random.Generator
) -> list[IndexArray]:
    """Sample as many negative items for each user as they have likes.

    The user's dislikes come first, then the unseen items nearest to their likes, then unseen items sampled by
    popularity. A user who has seen every item may get fewer.

    Args:
        history: The likes and dislikes.
        users: User indices.
        coordinates: Each item's latitude and longitude in degrees, `(n, 2)`, with NaN where unknown.
        rng: The source of randomness.

    Returns:
        An array of item indices for each of `users`.
    """
    popularity = history.popularity.astype(np.int64)
    cumulative_popularity = np.cumsum(popularity)
    spatial_index = None if coordinates is None else _SpatialIndex(coordinates)
    negatives_by_user = []
    for user in users.tolist():
        liked = get_row_indices(history.likes, user)
        disliked = get_row_indices(history.dislikes, user)
        interacted = np.union1d(liked, disliked)
        negatives = rng.permutation(disliked)[: len(liked)]
        if spatial_index is not None:
            unmatched_likes = rng.permutation(liked)[len(negatives) :]
            negatives = np.concatenate(
                [negatives, spatial_index.find_nearest_unseen(unmatched_likes, interacted)]
            )
        missing_count = len(liked) - len(negatives)
        sampled = _sample_unseen_items(popularity, cumulative_popularity, interacted, missing_count, rng)
        negatives_by_user.append(np.concatenate([negatives, sampled]))
    return negatives_by_user


class _SpatialIndex:
    """Finds nearest neighbors by great-circle distance, among the items that have coordinates."""

    def __init__(self, coordinates: FloatArray) -> None:
        latitude, longitude = np.radians(coordinates).T
        radius = np.cos(latitude)
        axes = [radius * np.cos(longitude), radius * np.sin(longitude), np.sin(latitude)]
        self._points = np.column_stack(axes)
        self._has_coordinates = ~np.isnan(latitude + longitude)
        self._indexed_items = np.flatnonzero(self._has_coordinates)
        self._tree = KDTree(self._points[self._indexed_items])

    def find_nearest_unseen(self, items: IndexArray, interacted: IndexArray) -> IndexArray:
        """Return the nearest item outside `interacted`, if any, for each of `items` with coordinates."""
        results = [items[:0]]
        has_unseen_items = self._has_coordinates[interacted].sum() < len(self._indexed_items)
        pending_items = items[self._has_coordinates[items]]
        neighbor_count = _INITIAL_NEIGHBOR_COUNT
        while pending_items.size and has_unseen_items:
            neighbor_count = min(neighbor_count, len(self._indexed_items))
            _, tree_indices = self._tree.query(self._points[pending_items], k=neighbor_count)
            neighbors = self._indexed_items[np.reshape(tree_indices, (len(pending_items), -1))]
            is_unseen = ~np.isin(neighbors, interacted)
            is_resolved = is_unseen.any(axis=1)
            results.append(neighbors[is_resolved, is_unseen.argmax(axis=1)[is_resolved]])
            pending_items = pending_items[~is_resolved]
            neighbor_count *= 4
        return np.concatenate(results)


def _sample_unseen_items(
    weights: IndexArray,
    cumulative_weights: IndexArray,
    interacted: IndexArray,
    size: int,
    rng: np.random.Generator,
) -> IndexArray:
    """Sample `size` items by `weights`, excluding the sorted `interacted`, by inverse-CDF sampling."""
    cumulative_interacted_weights = np.concatenate([[0], np.cumsum(weights[interacted])])
    unseen_weight = cumulative_weights[-1] - cumulative_interacted_weights[-1]
    if not unseen_weight:
        return interacted[:0]
    offsets = rng.integers(unseen_weight, size=size)
    # Map offsets in the CDF of the unseen items to offsets in the CDF of all items.
    interacted_offsets = cumulative_weights[interacted] - cumulative_interacted_weights[1:]
    skipped_weights = cumulative_interacted_weights[
        np.searchsorted(interacted_offsets, offsets, side="right")
    ]
    return np.asarray(np.searchsorted(cumulative_weights, offsets + skipped_weights, side="right"))
