"""Likes and dislikes as sparse matrices, and their residuals relative to a popularity model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, diags_array

from perfrec_env.data.dataset import FloatArray, IndexArray

MIN_TRAINING_LIKES = 10
"""The fewest likes that relevance is learned from, counting only users who also have a negative."""

_DISLIKE_WEIGHT = 0.5


@dataclass(frozen=True)
class History:
    """The interactions of `m` users with `n` items.

    The residual matrix `E` is `likes` minus an equal weight of negatives in each row. Dislikes are the first
    negatives, and the remaining weight is distributed over the user's unseen items by popularity.

    Attributes:
        likes: `(m, n)`, with ones.
        dislikes: `(m, n)`, with ones.
    """

    likes: csr_array[np.float64]
    dislikes: csr_array[np.float64]

    @cached_property
    def like_counts(self) -> FloatArray:
        """The number of likes of each user, `(m,)`."""
        return np.diff(self.likes.indptr).astype(np.float64)

    @cached_property
    def popularity(self) -> FloatArray:
        """The number of likes of each item, `(n,)`."""
        return np.bincount(self.likes.indices, minlength=self.likes.shape[1]).astype(np.float64)

    def split(self, fraction: float, rng: np.random.Generator) -> tuple[History, History]:
        """Hold out each pair with probability `fraction`, and return the remaining and the held-out pairs."""
        held_out_likes = _sample_entries(self.likes, fraction, rng)
        held_out_dislikes = _sample_entries(self.dislikes, fraction, rng)
        remaining = History(self.likes - held_out_likes, self.dislikes - held_out_dislikes)
        return remaining, History(held_out_likes, held_out_dislikes)

    def sum_residuals_by_user(self, item_values: FloatArray) -> FloatArray:
        """Return `E @ item_values`, `(m, c)`, for `item_values (n, c)`."""
        sparse_part, unseen_weights = self._residual_parts
        dense_term = np.outer(unseen_weights, self.popularity @ item_values)
        return np.asarray(sparse_part @ item_values - dense_term)

    def sum_residuals_by_item(self, users: IndexArray, user_values: FloatArray) -> FloatArray:
        """Return `E[users].T @ user_values`, `(n, c)`, for `user_values (len(users), c)`."""
        sparse_part, unseen_weights = self._residual_parts
        dense_term = np.outer(self.popularity, unseen_weights[users] @ user_values)
        return np.asarray(sparse_part[users].T @ user_values - dense_term)

    @cached_property
    def _residual_parts(self) -> tuple[csr_array[np.float64], FloatArray]:
        """`E` is dense, so it is stored as `sparse_part − outer(unseen_weights, popularity)`."""
        interacted = self.likes + self.dislikes
        unseen_popularity = self.popularity.sum() - interacted @ self.popularity
        has_unseen = unseen_popularity > 0
        dislike_counts = np.diff(self.dislikes.indptr)
        usual_dislike_totals = _DISLIKE_WEIGHT * np.minimum(dislike_counts, self.like_counts)
        dislike_totals = np.where(has_unseen, usual_dislike_totals, self.like_counts)
        unseen_weights = (self.like_counts - dislike_totals) / np.maximum(unseen_popularity, 1)
        has_negatives = has_unseen | (dislike_counts > 0)
        sparse_part = (
            diags_array(has_negatives.astype(np.float64)) @ self.likes
            - diags_array(dislike_totals / np.maximum(dislike_counts, 1)) @ self.dislikes
            + diags_array(unseen_weights) @ interacted @ diags_array(self.popularity)
        )
        return csr_array(sparse_part), unseen_weights


def _sample_entries(
    matrix: csr_array[np.float64], fraction: float, rng: np.random.Generator
) -> csr_array[np.float64]:
    sample = matrix.copy()
    sample.data *= rng.random(matrix.nnz) < fraction
    sample.eliminate_zeros()
    return sample
