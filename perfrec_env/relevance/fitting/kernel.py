"""Closed-form fits of the default ground truth and of the judge, before calibration."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from perfrec_env.data.dataset import FloatArray, IndexArray
from perfrec_env.relevance.fitting.calibration import Scorer, ScoreTerm
from perfrec_env.relevance.fitting.embedding import Embedding
from perfrec_env.relevance.fitting.history import History
from perfrec_env.relevance.fitting.preferences import add_ridge, compute_moments

_MAX_CENTERS = 256
_MAX_ITEMS = 20_000
_GROUND_TRUTH_SHARPNESS = 8.0
_GROUND_TRUTH_RIDGE = 0.1
_JUDGE_SHARPNESS = 3.0
_JUDGE_RIDGE = 0.5
_PREFERENCE_RIDGE = 0.3
_LINEAR_RIDGE = 0.01


class _TrainingItems(NamedTuple):
    """The most liked items, with their fractions of likes as weights."""

    indices: IndexArray
    features: FloatArray
    weights: FloatArray

    def select_centers(self, sharpness: float) -> tuple[FloatArray, FloatArray]:
        """Return `A` and `b` with `A @ x + b = sharpness·(cos − 1)/variance` for the most liked vectors."""
        distinct_features, inverse_indices = np.unique(self.features.round(6), axis=0, return_inverse=True)
        distinct_weights = np.bincount(inverse_indices.ravel(), self.weights)
        centers = distinct_features[np.argsort(-distinct_weights, kind="stable")[:_MAX_CENTERS]]
        variance = max(1 - np.square(self.weights @ self.features).sum(), 1e-3)
        return np.asarray(centers * sharpness / variance), np.full(len(centers), -sharpness / variance)

    def fit_ridge(
        self, inputs: FloatArray, weighted_targets: FloatArray, ridge: float
    ) -> tuple[FloatArray, FloatArray]:
        """Return the mean of `inputs`, and the coefficients of a ridge regression on the centered inputs."""
        mean, covariance = compute_moments(inputs, self.weights)
        coefficients = np.linalg.solve(add_ridge(covariance, ridge), (inputs - mean).T @ weighted_targets)
        return mean, coefficients.astype(np.float64)


def fit_column_scorer(embedding: Embedding, training_users: IndexArray) -> Scorer:
    """Fit `u*·(x − mean)` plus a kernel correction near real items, for features from an item table."""
    items = _select_training_items(embedding)
    n_features = items.features.shape[1]
    targets = _regress_residuals(embedding.preferences, embedding.history, training_users)[items.indices]
    mean, linear_coefficients = items.fit_ridge(items.features, targets, _LINEAR_RIDGE)
    targets -= items.weights[:, None] * ((items.features - mean) @ linear_coefficients)

    item_centers, item_center_biases = items.select_centers(_GROUND_TRUTH_SHARPNESS)
    # An extra center at the origin takes the kernel's weight where no real item is near.
    centers = np.pad(item_centers, ((0, 1), (0, 0)))
    center_biases = np.pad(item_center_biases, (0, 1))
    kernel_values = softmax(items.features @ centers.T + center_biases, axis=1)[:, :-1]
    kernel_mean, kernel_coefficients = items.fit_ridge(kernel_values, targets, _GROUND_TRUTH_RIDGE)
    correction = np.pad(kernel_coefficients, ((0, 1), (0, 0))) - kernel_mean @ kernel_coefficients

    identity = np.eye(n_features, n_features + 1)
    linear_term = ScoreTerm(identity, np.tile(-mean @ identity, (len(centers), 1)))
    kernel_term = ScoreTerm(np.zeros_like(identity), correction)
    return Scorer(centers, center_biases, [linear_term, kernel_term], items.features, items.weights)


def fit_factor_scorer(embedding: Embedding) -> Scorer:
    """Fit `u*·(x − mean)` plus a preference for popularity that all users share, for learned features."""
    items = _select_training_items(embedding)
    n_features = items.features.shape[1]
    identity = np.eye(n_features, n_features + 1)
    popularity_weights = np.zeros_like(identity)
    popularity_weights[0, -1] = 1
    negated_mean = -items.weights[None] @ items.features
    # With one center the kernel is constant, so its weights act as an intercept.
    terms = [ScoreTerm(weights, negated_mean @ weights) for weights in (identity, popularity_weights)]
    return Scorer(np.zeros((1, n_features)), np.zeros(1), terms, items.features, items.weights)


def fit_judge_scorer(
    embedding: Embedding,
    fit_preferences: Callable[[FloatArray, History], FloatArray],
    training_users: IndexArray,
    rng: np.random.Generator,
) -> Scorer:
    """Fit how users with similar preferences rated the real items nearest to `x`, with no linear term.

    It is cross-fitted: preferences from each half of the pairs predict the other half. So it doesn't inherit
    the ground truth's errors by using the same likes twice.

    Args:
        embedding: The item features and the interactions.
        fit_preferences: Returns preferences `(m, d)` from item features and interactions.
        training_users: The indices of the users to learn from.
        rng: Splits the pairs.

    Returns:
        The uncalibrated judge.
    """
    items = _select_training_items(embedding)
    n_features = items.features.shape[1]
    first_half, second_half = embedding.history.split(0.5, rng)
    targets = np.zeros((len(embedding.features), n_features + 1))
    for input_half, target_half in [(first_half, second_half), (second_half, first_half)]:
        preferences = fit_preferences(embedding.features, input_half)
        targets += _regress_residuals(preferences, target_half, training_users) / 2
    centers, center_biases = items.select_centers(_JUDGE_SHARPNESS)
    kernel_values = softmax(items.features @ centers.T + center_biases, axis=1)
    kernel_mean, coefficients = items.fit_ridge(kernel_values, targets[items.indices], _JUDGE_RIDGE)
    term = ScoreTerm(np.zeros((n_features, n_features + 1)), coefficients - kernel_mean @ coefficients)
    return Scorer(centers, center_biases, [term], items.features, items.weights)


def _select_training_items(embedding: Embedding) -> _TrainingItems:
    popularity = embedding.history.popularity
    indices = np.argsort(-popularity, kind="stable")[:_MAX_ITEMS]
    indices = indices[popularity[indices] > 0]
    weights = popularity[indices] / popularity[indices].sum()
    return _TrainingItems(indices, embedding.features[indices], weights)


def _regress_residuals(preferences: FloatArray, history: History, training_users: IndexArray) -> FloatArray:
    """Return each item's ridge regression of its residuals on `[u*, 1]`, times its fraction of all likes."""
    like_counts = history.like_counts[training_users]
    training_preferences = preferences[training_users]
    mean, covariance = compute_moments(training_preferences, like_counts)
    whitened = np.linalg.solve(add_ridge(covariance, _PREFERENCE_RIDGE), (training_preferences - mean).T).T
    inputs = np.column_stack([whitened, np.ones(len(training_users))])
    coefficients = history.sum_residuals_by_item(training_users, inputs)
    coefficients[:, -1] -= coefficients[:, :-1] @ mean
    return np.asarray(coefficients / max(like_counts.sum(), 1))
