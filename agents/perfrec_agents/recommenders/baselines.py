"""Recommenders that are not personalized."""

from dataclasses import dataclass
from typing import override

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from perfrec_agents.recommenders.protocol import ChunkedRecommender
from perfrec_env import checks


@dataclass(eq=False)
class PopularRecommender(ChunkedRecommender):
    """Scores an item by its number of likes, plus a fraction that breaks ties by the lower index."""

    @override
    def fit_likes(self, likes: csr_array[np.float32]) -> None:
        n_items = likes.shape[1]
        like_counts = np.bincount(likes.indices, minlength=n_items)
        self._item_scores = like_counts + np.linspace(1e-3, 0, n_items)

    @override
    def compute_scores(self, users: slice) -> NDArray[np.float64]:
        return np.tile(self._item_scores, (users.stop - users.start, 1))


@dataclass(eq=False)
class RandomRecommender(ChunkedRecommender):
    """Recommends items uniformly at random, with new slates at each call.

    Attributes:
        seed: A non-negative integer that determines the sequence of slates.
    """

    seed: int = 0

    def __post_init__(self) -> None:
        self._rng = np.random.default_rng(checks.validate_integer("seed", self.seed, 0))

    @override
    def fit_likes(self, likes: csr_array[np.float32]) -> None:
        self._n_items = likes.shape[1]

    @override
    def compute_scores(self, users: slice) -> NDArray[np.float32]:
        return self._rng.random((users.stop - users.start, self._n_items), dtype=np.float32)
