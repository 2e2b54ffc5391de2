"""Learns item features from interactions alone."""

import numpy as np
from scipy.sparse import csr_array, dia_array, diags_array

from perfrec_env.data.dataset import FloatArray
from perfrec_env.relevance.fitting.history import History

MAX_LEARNED_FEATURES = 32

_DEGREE_SMOOTHING = 0.5  # Relative to the mean degree. Without it, small cliques take the leading factors.
_OVERSAMPLING = 16
_POWER_ITERATIONS = 10
_POPULARITY_SCALE = 0.4
_DISLIKE_WEIGHT = 0.5  # Choosing an item is evidence of similarity, even if the user then dislikes it.


def learn_item_features(history: History, n_features: int) -> FloatArray:
    """Learn item features: log popularity, then spectral factors in order of strength.

    Unlike ALS factors, they have a unique solution, so `build_seed` doesn't rotate the space.

    Args:
        history: The likes and dislikes.
        n_features: The maximum number of features.

    Returns:
        Features `(n, d)` with unit-norm rows. `d` is below `n_features` if the data has a lower rank.
    """
    matrix = history.likes + _DISLIKE_WEIGHT * history.dislikes
    factors = compute_spectral_factors(matrix, rank=min(n_features, *matrix.shape) - 1)
    factors[:, 0] += 1e-5  # An item that no factor describes gets the direction of the first.
    factors /= np.linalg.norm(factors, axis=1, keepdims=True)

    log_popularity = np.log1p(history.popularity)
    log_popularity -= np.average(log_popularity, weights=history.popularity)
    log_popularity /= max(np.sqrt(np.average(log_popularity**2, weights=history.popularity)), 0.5)
    features = np.column_stack([_POPULARITY_SCALE * log_popularity, factors])
    return np.asarray(features / np.linalg.norm(features, axis=1, keepdims=True))


def compute_spectral_factors(interactions: csr_array[np.float64], rank: int) -> FloatArray:
    """Compute the leading right singular vectors of degree-normalized interactions, times their values.

    It uses subspace iteration from a fixed start. ARPACK would spend most of its time on the weakest factors.

    Args:
        interactions: `(m, n)`. Each entry is divided by the square root of its user's and its item's degree.
        rank: The number of factors, at most `min(m, n)`.

    Returns:
        Item factors `(n, rank)`. The largest entry of each column is positive.
    """
    user_scales = _compute_degree_scales(interactions.sum(axis=1))
    item_scales = _compute_degree_scales(interactions.sum(axis=0))
    matrix = csr_array(user_scales @ interactions @ item_scales).astype(np.float32)
    subspace_size = min(rank + _OVERSAMPLING, *matrix.shape)
    basis = np.random.default_rng(0).standard_normal((matrix.shape[1], subspace_size), dtype=np.float32)
    for _ in range(_POWER_ITERATIONS):
        basis = np.linalg.qr(matrix.T @ (matrix @ basis)).Q
    projected_users = (matrix @ basis).astype(np.float64)
    eigenvalues, rotation = np.linalg.eigh(projected_users.T @ projected_users)
    ascending_factors = basis @ rotation * np.sqrt(np.maximum(eigenvalues, 0))
    factors = np.asarray(ascending_factors[:, ::-1][:, :rank])
    largest_entries = factors[np.abs(factors).argmax(axis=0), range(rank)]
    factors *= np.where(largest_entries < 0, -1, 1)
    return factors


def _compute_degree_scales(degrees: FloatArray) -> dia_array[np.float64]:
    return diags_array(1 / np.sqrt(degrees + _DEGREE_SMOOTHING * degrees.mean()))
