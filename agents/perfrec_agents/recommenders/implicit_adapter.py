"""Recommenders from the `implicit` library, which is an optional extra."""

import copy
import importlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, csr_matrix
from threadpoolctl import threadpool_limits

from perfrec_agents.recommenders.protocol import (
    ScoredSlates,
    binarize_interactions,
    iterate_chunks,
    validate_exclude_shape,
)
from perfrec_env import checks


class ImplicitRecommender:
    """Adapts a matrix factorization model of `implicit`. Slates come from the library's own `recommend`.

    Args:
        model: An unfitted model. Each `fit` trains a copy of it, so nothing carries over between fits.

    Attributes:
        fitted_model: The copy that the last `fit` trained.
    """

    def __init__(self, model: Any) -> None:
        self._unfitted_model = model
        self._fitted_shape: tuple[int, int] | None = None
        self.fitted_model: Any = None

    def fit(self, interactions: csr_array[Any]) -> None:
        """Train from scratch on `interactions (m, n)`, which is positive where a user liked an item."""
        self.fitted_model = copy.deepcopy(self._unfitted_model)
        with threadpool_limits(1, user_api="blas"):
            self.fitted_model.fit(_convert_matrix(interactions), show_progress=False)
        self._fitted_shape = interactions.shape

    def recommend(self, k: int, exclude: csr_array[Any]) -> NDArray[np.int64]:
        """Return the `(m, k)` highest-scoring items outside `exclude`. See `Recommender.recommend`."""
        return self.recommend_with_scores(k, exclude).items

    def recommend_with_scores(self, k: int, exclude: csr_array[Any]) -> ScoredSlates:
        """Return the slates of `recommend(k, exclude)` with their scores."""
        k = checks.validate_integer("k", k)
        validate_exclude_shape(exclude.shape, self._fitted_shape)
        n_users, n_items = exclude.shape
        excluded = _convert_matrix(exclude != 0)
        slates = ScoredSlates.create_empty(n_users, k)
        filled_size = min(k, n_items)
        for users in iterate_chunks(n_users, filled_size):
            user_indices = np.arange(users.start, users.stop)
            items, scores = self.fitted_model.recommend(user_indices, excluded[users], N=filled_size)
            slates.items[users, :filled_size] = items
            slates.scores[users, :filled_size] = scores
        # The library fills a slate with excluded items when no others are left.
        remaining_counts = n_items - np.diff(excluded.indptr)
        is_padding = np.arange(k) >= remaining_counts[:, None]
        slates.items[is_padding] = -1
        slates.scores[is_padding] = -np.inf
        return slates


@dataclass(eq=False)
class ALS(ImplicitRecommender):
    """`implicit`'s alternating least squares (Hu et al., ICDM 2008), on one CPU thread.

    Attributes:
        factors: The number of latent factors.
        regularization: The L2 penalty on the factors.
        confidence: The weight of a like relative to an unseen item. The library calls it `alpha`.
        iterations: The number of alternations.
        seed: Seeds the initial factors.
    """

    factors: int = 32
    regularization: float = 20.0
    confidence: float = 3.0
    iterations: int = 15
    seed: int = 0

    def __post_init__(self) -> None:
        confidence = checks.validate_number("confidence", self.confidence, maximum=1e6, above=True)
        super().__init__(_create_model("als", "AlternatingLeastSquares", self, alpha=confidence))


@dataclass(eq=False)
class BPR(ImplicitRecommender):
    """`implicit`'s Bayesian personalized ranking (Rendle et al., UAI 2009), on one CPU thread.

    Attributes:
        factors: The number of latent factors.
        regularization: The L2 penalty on the factors.
        learning_rate: The step size of stochastic gradient descent.
        iterations: The number of epochs.
        seed: Seeds the initial factors and the sampling.
    """

    factors: int = 32
    regularization: float = 0.002
    learning_rate: float = 0.005
    iterations: int = 100
    seed: int = 0

    def __post_init__(self) -> None:
        learning_rate = checks.validate_number("learning_rate", self.learning_rate, maximum=1, above=True)
        model = _create_model("bpr", "BayesianPersonalizedRanking", self, learning_rate=learning_rate)
        super().__init__(model)


def _create_model(module_name: str, class_name: str, options: ALS | BPR, **arguments: float) -> Any:
    try:
        module = importlib.import_module(f"implicit.cpu.{module_name}")
    except ModuleNotFoundError as error:
        error.add_note("Install perfrec's implicit extra, or: pip install implicit")
        raise
    with threadpool_limits(1, user_api="blas"):  # The library warns if BLAS has more threads.
        return getattr(module, class_name)(
            factors=checks.validate_integer("factors", options.factors),
            regularization=checks.validate_number("regularization", options.regularization, maximum=1e12),
            iterations=checks.validate_integer("iterations", options.iterations),
            random_state=checks.validate_integer("seed", options.seed, 0),
            num_threads=1,  # With more, BPR's updates race and its results vary.
            **arguments,
        )


def _convert_matrix(interactions: csr_array[Any]) -> csr_matrix[np.float32]:
    """Return the positive entries as the library requires them: a `csr_matrix` with int32 indices."""
    likes = binarize_interactions(interactions)
    indices = likes.indices.astype(np.int32)
    return csr_matrix((likes.data, indices, likes.indptr.astype(np.int32)), shape=likes.shape)
