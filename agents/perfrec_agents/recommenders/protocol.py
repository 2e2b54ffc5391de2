"""The recommender protocol, and a base class that selects slates from scores in chunks of users."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array

from perfrec_env import checks
from perfrec_env.ops.threads import limit_threads

_CHUNK_ELEMENTS = 2**20


@runtime_checkable
class Recommender(Protocol):
    """A recommender for `m` users and `n` items."""

    def fit(self, interactions: csr_array[Any], /) -> None:
        """Train from scratch on `interactions (m, n)`, which is positive where a user liked an item."""

    def recommend(self, k: int, exclude: csr_array[Any], /) -> NDArray[np.int64]:
        """Recommend items to all users.

        Args:
            k: The slate size.
            exclude: `(m, n)`, non-zero where an item must not be recommended to a user.

        Returns:
            Item indices `(m, k)`, best first, and -1 where a user has fewer than `k` items left.
        """


class ScoredSlates(NamedTuple):
    """Slates with the scores that ordered them.

    Attributes:
        items: Item indices `(m, k)`, best first, and -1 where a user has no item left.
        scores: `(m, k)`, non-increasing in each row, and -inf where `items` is -1.
    """

    items: NDArray[np.int64]
    scores: NDArray[np.float64]

    @classmethod
    def create_empty(cls, n_users: int, k: int) -> ScoredSlates:
        """Return `n_users` slates of size `k` that hold no item."""
        return cls(np.full((n_users, k), -1, dtype=np.int64), np.full((n_users, k), -np.inf))


@runtime_checkable
class ScoringRecommender(Recommender, Protocol):
    """A recommender that can also return its scores, which interventions use."""

    def recommend_with_scores(self, k: int, exclude: csr_array[Any], /) -> ScoredSlates:
        """Return the slates of `recommend(k, exclude)` with their scores."""


class ChunkedRecommender(ABC):
    """A `ScoringRecommender` that never holds an `m × n` array. Implement the two abstract methods."""

    _fitted_shape: tuple[int, int] | None = None

    def fit(self, interactions: csr_array[Any]) -> None:
        """Train from scratch on `interactions (m, n)`, which is positive where a user liked an item."""
        self.fit_likes(binarize_interactions(interactions))
        self._fitted_shape = interactions.shape

    @abstractmethod
    def fit_likes(self, likes: csr_array[np.float32]) -> None:
        """Train from scratch on `likes (m, n)`, a new array of ones."""

    @abstractmethod
    def compute_scores(self, users: slice) -> NDArray[np.floating[Any]]:
        """Return a new array `(users.stop - users.start, n)` of these users' scores for all items."""

    def recommend(self, k: int, exclude: csr_array[Any]) -> NDArray[np.int64]:
        """Return the `(m, k)` highest-scoring items outside `exclude`. See `Recommender.recommend`."""
        return self.recommend_with_scores(k, exclude).items

    def recommend_with_scores(self, k: int, exclude: csr_array[Any]) -> ScoredSlates:
        """Return the slates of `recommend(k, exclude)` with their scores."""
        k = checks.validate_integer("k", k)
        validate_exclude_shape(exclude.shape, self._fitted_shape)
        n_users, n_items = exclude.shape
        slates = ScoredSlates.create_empty(n_users, k)
        filled_size = min(k, n_items)
        for users in iterate_chunks(n_users, n_items):
            scores = self.compute_scores(users)
            scores[exclude[users].nonzero()] = -np.inf
            with limit_threads(scores.size):
                top_scores, top_items = torch.from_numpy(scores).topk(filled_size)
            slates.items[users, :filled_size] = top_items.numpy()
            slates.scores[users, :filled_size] = top_scores.numpy()
        slates.items[np.isneginf(slates.scores)] = -1
        return slates


def iterate_chunks(row_count: int, column_count: int) -> Iterator[slice]:
    """Yield slices of `row_count` rows, each with about a million elements of `column_count` columns."""
    chunk_size = max(1, _CHUNK_ELEMENTS // max(1, column_count))
    for start in range(0, row_count, chunk_size):
        yield slice(start, min(start + chunk_size, row_count))


def binarize_interactions(interactions: csr_array[Any]) -> csr_array[np.float32]:
    """Return a new float32 CSR array with a one wherever `interactions` is positive."""
    return csr_array(csr_array(interactions, copy=True) > 0).astype(np.float32)


def validate_exclude_shape(shape: tuple[int, int], fitted_shape: tuple[int, int] | None) -> None:
    """Raise `ValueError` unless the `shape` of `exclude` is `fitted_shape`, which is None before `fit`."""
    if fitted_shape is None:
        raise ValueError("The recommender has not been fitted. Call fit(interactions) before recommend.")
    if shape != fitted_shape:
        raise ValueError(
            f"exclude has shape {shape}, but the recommender was fitted on shape {fitted_shape}. "
            "Call fit again when users or items are added."
        )
