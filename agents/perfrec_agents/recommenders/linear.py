"""Collaborative filters whose scores are linear in the user's likes.

Each adds a negligible multiple of popularity to its scores. So ties, such as those of a user without likes,
go to the more popular item and not to an arbitrary one.
"""

from dataclasses import dataclass
from typing import Any, override

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array, diags_array, vstack
from scipy.sparse.linalg import svds

from perfrec_agents.recommenders.protocol import ChunkedRecommender, iterate_chunks
from perfrec_env import checks

_TIE_BREAK_SCALE = 1e-6


@dataclass(eq=False)
class ItemKNN(ChunkedRecommender):
    """Scores an item by the sum of its cosine similarities to the user's likes.

    Attributes:
        neighbors: Each liked item contributes to only this many of its most similar items.
    """

    neighbors: int = 100

    def __post_init__(self) -> None:
        self.neighbors = checks.validate_integer("neighbors", self.neighbors)

    @override
    def fit_likes(self, likes: csr_array[np.float32]) -> None:
        n_items = likes.shape[1]
        inverse_norms = 1 / np.sqrt(np.maximum(likes.sum(axis=0), 1))
        normalized = csr_array(likes @ diags_array(inverse_norms))
        item_vectors = csr_array(normalized.T)
        neighbor_count = min(self.neighbors, n_items)
        chunks = []
        for items in iterate_chunks(n_items, n_items):
            similarities = (item_vectors[items] @ normalized).toarray()
            np.fill_diagonal(similarities[:, items], 0)
            neighbors = np.argpartition(-similarities, neighbor_count - 1)[:, :neighbor_count]
            values = np.take_along_axis(similarities, neighbors, axis=1)
            row_offsets = np.arange(len(values) + 1) * neighbor_count
            chunks.append(csr_array((values.ravel(), neighbors.ravel(), row_offsets), similarities.shape))
        self._similarities = vstack(chunks)
        self._likes = likes
        self._tie_breaks = _compute_tie_breaks(likes)

    @override
    def compute_scores(self, users: slice) -> NDArray[np.floating[Any]]:
        return np.asarray((self._likes[users] @ self._similarities).toarray() + self._tie_breaks)


@dataclass(eq=False)
class EASE(ChunkedRecommender):
    """Ridge regression of each item's likes on those of all other items (Steck, WWW 2019).

    Attributes:
        regularization: The L2 penalty on the item-item weights.
        max_items: Only this many of the most liked items get weights, and the others score about 0. Memory
            grows with its square and training time with its cube.
    """

    regularization: float = 500.0
    max_items: int = 10_000

    def __post_init__(self) -> None:
        self.regularization = checks.validate_number("regularization", self.regularization, 0.01, 1e12)
        self.max_items = checks.validate_integer("max_items", self.max_items)

    @override
    def fit_likes(self, likes: csr_array[np.float32]) -> None:
        self._tie_breaks = _compute_tie_breaks(likes)
        self._items = np.sort(np.argsort(-self._tie_breaks, kind="stable")[: self.max_items])
        self._likes = likes[:, self._items]
        item_vectors = csr_array(self._likes.T)
        n_items = len(self._items)
        gram = np.empty((n_items, n_items), dtype=np.float32)
        for items in iterate_chunks(n_items, n_items):
            gram[items] = (item_vectors[items] @ self._likes).toarray()
        gram[np.diag_indices(n_items)] += self.regularization
        # The matrix is symmetric, and LAPACK works on its column-major transpose in place.
        matrix = torch.from_numpy(gram).T
        torch.linalg.cholesky(matrix, out=matrix)
        torch.cholesky_inverse(matrix, out=matrix)
        self._weights = matrix.T.numpy()
        self._weights /= -self._weights.diagonal().copy()
        np.fill_diagonal(self._weights, 0)

    @override
    def compute_scores(self, users: slice) -> NDArray[np.float32]:
        scores = np.tile(self._tie_breaks, (users.stop - users.start, 1))
        scores[:, self._items] += self._likes[users] @ self._weights
        return scores


@dataclass(eq=False)
class PureSVD(ChunkedRecommender):
    """Projects each user's likes on the leading singular vectors of all likes (Cremonesi et al., 2010).

    Attributes:
        factors: The number of singular vectors, limited to one less than the number of users or items.
    """

    factors: int = 16

    def __post_init__(self) -> None:
        self.factors = checks.validate_integer("factors", self.factors)

    @override
    def fit_likes(self, likes: csr_array[np.float32]) -> None:
        rank = min(self.factors, min(likes.shape) - 1)
        self._item_factors = np.zeros((0, likes.shape[1]), dtype=np.float32)
        if rank and likes.nnz:
            self._item_factors = svds(likes, rank, rng=np.random.default_rng(0))[2]
        self._user_factors = likes @ self._item_factors.T
        self._tie_breaks = _compute_tie_breaks(likes)

    @override
    def compute_scores(self, users: slice) -> NDArray[np.floating[Any]]:
        return np.asarray(self._user_factors[users] @ self._item_factors + self._tie_breaks)


def _compute_tie_breaks(likes: csr_array[np.float32]) -> NDArray[np.float32]:
    like_counts = np.bincount(likes.indices, minlength=likes.shape[1])
    return (_TIE_BREAK_SCALE * like_counts / max(1, int(like_counts.max()))).astype(np.float32)
