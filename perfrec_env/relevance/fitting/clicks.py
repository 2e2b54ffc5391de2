"""Fits the click model of a full-catalog world.

An autoencoder predicts likes from interactions alone. Its logits are then rewritten as `slope·u*·x` plus
attributes of users and items, so that they follow when items move or preferences drift.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from perfrec_env.data.dataset import Dataset, FloatArray, IndexArray
from perfrec_env.data.settings import BuildSettings
from perfrec_env.relevance.click_model import ClickModel, create_click_model
from perfrec_env.relevance.fitting.autoencoder import LatentFactors, fit_autoencoder
from perfrec_env.relevance.fitting.embedding import Embedder, Embedding, use_single_thread
from perfrec_env.relevance.fitting.history import History
from perfrec_env.relevance.fitting.preferences import add_ridge

_MAX_FACTORS = 62  # With two more for the biases.
_MAX_PROJECTION_RANK = 32
_PREFERENCE_RIDGE = 0.01
_MIN_SLOPE = 1e-3
# Odds are scaled as if each user's history grew by this fraction. A larger one saturates active users.
_HISTORY_GROWTH = 0.25
_CONSUMED_LOG_WEIGHT = -7.0  # Finite, so that a user who liked every item has a normalizer.
_CHUNK_ELEMENTS = 2**21


class ClickFit(NamedTuple):
    """The result of `fit_clicks`, with a row for each selected item and user.

    Attributes:
        features: `(n, d)`.
        feature_names: `d` names.
        preferences: `(m, d)`.
        click_model: The click probabilities.
        feature_variance_fraction: The fraction of the variance of the logits, apart from user and item
            biases, that `slope·u*·x` explains.
        learned_features: Whether `features` were learned from the interactions.
    """

    features: FloatArray
    feature_names: list[str]
    preferences: FloatArray
    click_model: ClickModel
    feature_variance_fraction: float
    learned_features: bool


def fit_clicks(dataset: Dataset, users: IndexArray, items: IndexArray, settings: BuildSettings) -> ClickFit:
    """Fit features, preferences and a click model to the interactions among some users and items.

    Args:
        dataset: The items and interactions. Notes are appended to `dataset.log`.
        users: The indices of the selected users. Each must like a selected item.
        items: The indices of the selected items. A selected user must like each.
        settings: The build settings.

    Returns:
        The fit.
    """
    catalog = replace(dataset.catalog, features=dataset.catalog.features[items])
    embedder = Embedder(catalog, np.arange(len(users)), settings)
    history = History(
        likes=dataset.pairs.positive[users][:, items].astype(np.float64),
        dislikes=dataset.pairs.negative[users][:, items].astype(np.float64),
    )
    with use_single_thread():
        embedding = embedder.fit_embedding(history)
        latent_factors = fit_autoencoder(history, np.random.default_rng([settings.build_seed, 2]))
        click_model, variance_fraction = _express_in_features(latent_factors, embedding)
        click_model = _calibrate_user_biases(click_model, embedding)
    feature_names = embedder.name_features(embedding, dataset.log)
    return ClickFit(
        embedding.features,
        feature_names,
        embedding.preferences,
        click_model,
        variance_fraction,
        embedder.learns_features,
    )


def _express_in_features(latent_factors: LatentFactors, embedding: Embedding) -> tuple[ClickModel, float]:
    """Return a click model with the autoencoder's logits, and its `feature_variance_fraction`."""
    _, preference_axes = np.linalg.eigh(embedding.preferences.T @ embedding.preferences)
    axes = preference_axes[:, -_MAX_PROJECTION_RANK:]
    preferences = embedding.preferences @ axes
    features = embedding.features @ axes
    centered_preferences = _center_columns(preferences)
    centered_features = _center_columns(features)
    item_factors = _center_columns(latent_factors.item_factors)

    # Regress user factors on preferences, so that the logit is `u*·item_vectors + residuals·item_factors`.
    preference_gram = centered_preferences.T @ centered_preferences
    coefficients = np.linalg.solve(
        add_ridge(preference_gram, _PREFERENCE_RIDGE), centered_preferences.T @ latent_factors.user_factors
    )
    item_vectors = item_factors @ coefficients.T
    residuals = latent_factors.user_factors - preferences @ coefficients
    item_biases = latent_factors.item_biases + item_factors @ residuals.mean(axis=0)
    user_id_factors, item_id_factors = _truncate_product(
        _center_columns(residuals), item_factors, rank=_MAX_FACTORS - axes.shape[1]
    )

    # Regress the logits of all pairs on `u*·x`.
    feature_term = (centered_preferences, centered_features)
    latent_term = (_center_columns(latent_factors.user_factors), item_factors)
    feature_variance = _compute_inner_product(feature_term, feature_term)
    covariance = _compute_inner_product(feature_term, latent_term)
    slope = max(covariance / max(feature_variance, 1e-9), _MIN_SLOPE)
    total_variance = _compute_inner_product(latent_term, latent_term)
    variance_fraction = max(slope * covariance, 0) / max(total_variance, 1e-9)

    scale = math.sqrt(slope)
    click_model = create_click_model(
        projection=torch.from_numpy(scale * axes),
        user_biases=torch.zeros(len(preferences)),
        item_biases=torch.from_numpy(item_biases),
        user_id_factors=torch.from_numpy(user_id_factors),
        item_id_factors=torch.from_numpy(item_id_factors),
        item_offsets=torch.from_numpy(item_vectors / scale - scale * features),
    )
    return click_model, variance_fraction


def _calibrate_user_biases(click_model: ClickModel, embedding: Embedding) -> ClickModel:
    """Make each user's odds on unconsumed items sum to `_HISTORY_GROWTH` times their number of likes."""
    history = embedding.history
    user_factors = click_model.compute_user_factors(torch.from_numpy(embedding.preferences).float())
    features = torch.from_numpy(embedding.features).float()
    item_factors = click_model.compute_item_factors(features, click_model.item_attributes)
    user_biases = torch.from_numpy(_HISTORY_GROWTH * history.like_counts).float().log()
    chunk_size = max(1, _CHUNK_ELEMENTS // len(item_factors))
    for start in range(0, len(user_factors), chunk_size):
        users = slice(start, start + chunk_size)
        logits = user_factors[users] @ item_factors.T
        logits.numpy()[history.likes[users].nonzero()] += _CONSUMED_LOG_WEIGHT
        user_biases[users] -= logits.logsumexp(-1)
    return click_model.with_user_biases(user_biases)


def _center_columns(matrix: FloatArray) -> FloatArray:
    return np.asarray(matrix - matrix.mean(axis=0))


def _compute_inner_product(
    first: tuple[FloatArray, FloatArray], second: tuple[FloatArray, FloatArray]
) -> float:
    """Return the Frobenius inner product of two matrices `users @ items.T`, each given as its factors."""
    first_users, first_items = first
    second_users, second_items = second
    return float(((first_users.T @ second_users) * (first_items.T @ second_items)).sum())


def _truncate_product(users: FloatArray, items: FloatArray, rank: int) -> tuple[FloatArray, FloatArray]:
    """Return the factors of the best approximation of `users @ items.T` with at most `rank` columns."""
    user_basis, triangular = np.linalg.qr(users)
    item_basis, singular_values, rotation = np.linalg.svd(items @ triangular.T, full_matrices=False)
    return (user_basis @ rotation.T)[:, :rank], (item_basis * singular_values)[:, :rank]
