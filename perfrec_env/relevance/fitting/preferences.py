"""Estimates each user's preferences `u*` from the features of the items that they liked."""

import numpy as np

from perfrec_env.data.dataset import FloatArray, IndexArray
from perfrec_env.relevance.fitting.history import History

_MIN_SIGNAL_TO_NOISE = 1e-3


def compute_moments(rows: FloatArray, weights: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the mean `(d,)` and covariance `(d, d)` of `rows (n, d)` under `weights (n,)`."""
    normalized_weights = weights / max(weights.sum(), 1e-9)
    mean = normalized_weights @ rows
    centered = rows - mean
    return mean, centered.T @ (centered * normalized_weights[:, None])


def add_ridge(covariance: FloatArray, ridge: float) -> FloatArray:
    """Return `covariance` with `ridge` times its mean variance added to the diagonal."""
    return np.asarray(covariance + (ridge * covariance.diagonal().mean() + 1e-9) * np.eye(len(covariance)))


def compute_mean_preferences(features: FloatArray, history: History) -> FloatArray:
    """Return the paper's `u*`, `(m, d)`: the mean `features (n, d)` of each user's likes."""
    return np.asarray(history.likes @ features / np.maximum(history.like_counts, 1)[:, None])


def compute_discriminant_preferences(
    features: FloatArray, history: History, training_users: IndexArray, ridge: float
) -> FloatArray:
    """Compute the direction that best separates each user's likes from their negatives.

    It is Fisher's discriminant `(Σ + ridge)⁻¹·(mean like − mean negative)`, shrunk towards the training
    users' mean by empirical Bayes. Shrinkage is stronger for short histories, and along axes on which users
    differ only by sampling noise.

    Args:
        features: `(n, d)`.
        history: The likes and dislikes.
        training_users: The indices of the users who define the prior.
        ridge: The regularization of `Σ`, relative to its mean variance.

    Returns:
        Preferences `(m, d)`.
    """
    _, covariance = compute_moments(features, history.popularity)
    variances, feature_axes = np.linalg.eigh(add_ridge(covariance, ridge))
    whitening = feature_axes / np.sqrt(variances)
    like_counts = history.like_counts[:, None]
    mean_differences = history.sum_residuals_by_user(features) @ whitening / np.maximum(like_counts, 1)

    noise_covariance = whitening.T @ covariance @ whitening  # Of a mean difference from a single like.
    training_counts = history.like_counts[training_users]
    prior_mean, total_covariance = compute_moments(mean_differences[training_users], training_counts)
    signal_covariance = total_covariance - noise_covariance / max(training_counts.mean(), 1)
    signal_variances, axes = np.linalg.eigh(signal_covariance)
    noise_variances = np.maximum(((noise_covariance @ axes) * axes).sum(axis=0), 1e-12)
    signals = like_counts * np.maximum(signal_variances, _MIN_SIGNAL_TO_NOISE * noise_variances)
    shrunk_deviations = (mean_differences - prior_mean) @ axes * signals / (signals + noise_variances)
    return np.asarray((prior_mean + shrunk_deviations @ axes.T) @ whitening.T)
