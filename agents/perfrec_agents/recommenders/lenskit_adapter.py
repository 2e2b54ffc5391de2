"""Recommenders from LensKit, which is an optional extra."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from perfrec_agents.recommenders.protocol import ScoredSlates, binarize_interactions, validate_exclude_shape
from perfrec_env import checks


class LensKitRecommender:
    """Adapts a LensKit scorer or top-N pipeline. Slates come from the library's own `recommend`.

    LensKit's user and item ids are the row and column indices of the interaction matrix, and each like has
    the rating 1.

    Args:
        model: A scorer, such as `ItemKNNScorer(feedback="implicit")`, or a `Pipeline` with a `recommender`.
        seed: Seeds the training.

    Attributes:
        pipeline: The pipeline, trained by the last `fit`.

    Raises:
        ModuleNotFoundError: If LensKit is not installed.
    """

    def __init__(self, model: Any, seed: int = 0) -> None:
        try:
            from lenskit.pipeline import Pipeline, topn_pipeline
        except ModuleNotFoundError as error:
            error.add_note("Install perfrec's lenskit extra, or: pip install lenskit")
            raise
        self.pipeline = model if isinstance(model, Pipeline) else topn_pipeline(model)
        self._seed = checks.validate_integer("seed", seed, 0)
        self._fitted_shape: tuple[int, int] | None = None

    def fit(self, interactions: csr_array[Any]) -> None:
        """Train from scratch on `interactions (m, n)`, which is positive where a user liked an item."""
        import pandas as pd
        from lenskit.data import from_interactions_df
        from lenskit.training import TrainingOptions

        user_count, item_count = interactions.shape
        users, items = (indices.astype(np.int64) for indices in binarize_interactions(interactions).nonzero())
        table = pd.DataFrame({"user_id": users, "item_id": items, "rating": 1.0})
        dataset = from_interactions_df(table, users=np.arange(user_count), items=np.arange(item_count))
        self.pipeline.train(dataset, TrainingOptions(retrain=True, rng=self._seed))
        self._fitted_shape = interactions.shape

    def recommend(self, k: int, exclude: csr_array[Any]) -> NDArray[np.int64]:
        """Return the `(m, k)` highest-scoring items outside `exclude`. See `Recommender.recommend`."""
        return self.recommend_with_scores(k, exclude).items

    def recommend_with_scores(self, k: int, exclude: csr_array[Any]) -> ScoredSlates:
        """Return the slates of `recommend(k, exclude)` with their scores."""
        from lenskit import recommend
        from lenskit.data import ItemList

        k = checks.validate_integer("k", k)
        validate_exclude_shape(exclude.shape, self._fitted_shape)
        user_count, item_count = exclude.shape
        excluded = csr_array(exclude != 0)
        slates = ScoredSlates.create_empty(user_count, k)
        for user in range(user_count):
            excluded_items = excluded.indices[excluded.indptr[user] : excluded.indptr[user + 1]]
            candidates = ItemList(item_ids=np.delete(np.arange(item_count), excluded_items))
            result = recommend(self.pipeline, user, k, candidates)
            scores = result.scores()
            slates.items[user, : len(result)] = result.ids()
            slates.scores[user, : len(result)] = -np.arange(len(result)) if scores is None else scores
        return slates
