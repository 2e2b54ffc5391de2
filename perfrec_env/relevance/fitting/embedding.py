"""Places items and users in one feature space, by the method that the build settings select."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from perfrec_env.data.dataset import Catalog, FloatArray, IndexArray
from perfrec_env.data.log import BuildLog
from perfrec_env.data.settings import BuildSettings, format_option
from perfrec_env.ops.threads import limit_threads
from perfrec_env.relevance.fitting.history import History
from perfrec_env.relevance.fitting.preferences import (
    compute_discriminant_preferences,
    compute_mean_preferences,
)
from perfrec_env.relevance.fitting.space import MAX_LEARNED_FEATURES, learn_item_features

_COLUMNS_RIDGE = 0.05
_LEARNED_RIDGE = 3.0  # Learned factors are scaled by their strength, which whitening would undo.
_MIN_PREFERENCE_NORM = 1e-6
_thread_limit_lock = threading.Lock()


class Embedding(NamedTuple):
    """Items and users as vectors.

    Attributes:
        features: `(n, d)`, with unit-norm rows.
        preferences: `(m, d)`.
        history: The interactions that both were fitted to.
        training_preferences: The rows of `preferences` of the training users.
    """

    features: FloatArray
    preferences: FloatArray
    history: History
    training_preferences: FloatArray


@dataclass(frozen=True)
class Embedder:
    """Fits an `Embedding`, using no interactions but those passed to it.

    Attributes:
        catalog: The items, with their features if there is an item table.
        training_users: The indices of the users that relevance is learned from.
        settings: The build settings.

    Raises:
        ValueError: If `settings.space` is "columns" and `catalog` has no features.
    """

    catalog: Catalog
    training_users: IndexArray
    settings: BuildSettings

    def __post_init__(self) -> None:
        if self.settings.space == "columns" and not self.catalog.feature_names:
            raise ValueError(
                f"The space 'columns' needs an item table. Pass {format_option('items')}, or drop the space."
            )

    @property
    def learns_features(self) -> bool:
        """Whether features come from the interactions, rather than from the item table."""
        return self.settings.space == "learned" or not self.catalog.feature_names

    def fit_embedding(self, history: History) -> Embedding:
        """Fit item features and preferences to `history`."""
        if self.learns_features:
            features = learn_item_features(history, min(MAX_LEARNED_FEATURES, self.settings.max_features))
        else:
            columns = self.catalog.features
            features = columns / np.linalg.norm(columns, axis=1, keepdims=True)
        preferences = self.fit_preferences(features, history)
        return Embedding(features, preferences, history, preferences[self.training_users])

    def fit_preferences(self, features: FloatArray, history: History) -> FloatArray:
        """Fit preferences `(m, d)` to `history`, given item `features (n, d)`."""
        if self.settings.ground_truth == "paper":
            preferences = compute_mean_preferences(features, history)
        else:
            ridge = _LEARNED_RIDGE if self.learns_features else _COLUMNS_RIDGE
            preferences = compute_discriminant_preferences(features, history, self.training_users, ridge)
        # Drift and agents need a direction, so a user whose likes cancel takes that of their first like.
        is_degenerate = np.linalg.norm(preferences, axis=1) < _MIN_PREFERENCE_NORM
        degenerate_users = np.flatnonzero(is_degenerate & (history.like_counts > 0))
        first_likes = history.likes.indices[history.likes.indptr[degenerate_users]]
        preferences[degenerate_users] = _MIN_PREFERENCE_NORM * features[first_likes]
        return preferences

    def name_features(self, embedding: Embedding, log: BuildLog) -> list[str]:
        """Return the names of `embedding`'s features, and note in `log` if they were learned."""
        if not self.learns_features:
            return self.catalog.feature_names
        n_features = embedding.features.shape[1]
        log.chosen.append(f"{n_features} features are learned from the interactions (space)")
        return ["popularity", *(f"factor {axis}" for axis in range(1, n_features))]


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Limit PyTorch and BLAS to one thread, so that a fit's last digits don't depend on the thread count."""
    # The limits are process-wide, so concurrent fits are serialized.
    with _thread_limit_lock, limit_threads(0), threadpool_limits(1, user_api="blas"):
        yield
