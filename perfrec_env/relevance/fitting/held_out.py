"""Held-out likes with sampled negatives, which models are calibrated and evaluated on."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.sparse import csr_array
from torch import Tensor

from perfrec_env.data.dataset import FloatArray, IndexArray
from perfrec_env.relevance.fitting.history import History

_MAX_SAMPLES = 10_000
_NEGATIVES_PER_LIKE = 8
_CHUNK_SIZE = 1024


class EvaluationSamples(NamedTuple):
    """One row for each of `s` held-out likes. Column 0 is the like, and the other columns are its negatives.

    Attributes:
        users: User indices `(s,)`.
        items: Item indices `(s, c)`.
        weights: `(s, c)`. The like has weight 1 and its negatives sum to 1, so random guessing scores 0.5.
    """

    users: IndexArray
    items: IndexArray
    weights: FloatArray

    @property
    def is_like(self) -> FloatArray:
        """`(s, c)`, 1 in column 0 and 0 in the others."""
        return np.broadcast_to(np.eye(1, self.items.shape[1]), self.items.shape)

    def predict(
        self, model: Callable[[Tensor, Tensor], Tensor], features: FloatArray, preferences: FloatArray
    ) -> FloatArray:
        """Return the `(s, c)` outputs of a label function, given all `features` and `preferences`."""
        feature_tensor = torch.from_numpy(features).float()
        preference_tensor = torch.from_numpy(preferences).float()
        chunks = np.array_split(np.arange(len(self.users)), len(self.users) // _CHUNK_SIZE + 1)
        outputs = [
            model(feature_tensor[self.items[rows]], preference_tensor[self.users[rows]]).numpy()
            for rows in chunks
        ]
        return np.concatenate(outputs)

    def compute_auc(self, scores: FloatArray) -> float:
        """Return the probability that a like outscores a negative, averaged over users. Ties count half."""
        win_rates = (np.sign(scores[:, :1] - scores) * self.weights).sum(axis=1) / 2 + 0.5
        return float(pd.Series(win_rates).groupby(self.users).mean().mean())

    def compute_accuracy(self, labels: FloatArray) -> float:
        """Return the weighted fraction of likes labelled above 0.5 and of negatives labelled below."""
        return float(np.average((labels > 0.5) == self.is_like, weights=self.weights))


def sample_evaluation_set(
    held_out: History, known_pairs: csr_array[np.float64], users: IndexArray, rng: np.random.Generator
) -> EvaluationSamples:
    """Pair held-out likes with negatives that are sampled from other users' held-out likes.

    Negatives are thus sampled by popularity, and are exchangeable with the likes if preferences are noise.
    Sampling by the popularity that a model was fitted to would not have that property.

    Args:
        held_out: The held-out interactions.
        known_pairs: `(m, n)`, non-zero for the other pairs that must not be negatives.
        users: The indices of the users whose likes are sampled.
        rng: The source of randomness.

    Returns:
        At most 10,000 likes with their negatives.
    """
    rows, columns = held_out.likes[users].nonzero()
    selected = rng.permutation(len(rows))[:_MAX_SAMPLES]
    sample_users = users[rows[selected]]
    liked_items = columns[selected]
    if not len(selected):
        return EvaluationSamples(sample_users, np.zeros((0, 1), dtype=np.int64), np.zeros((0, 1)))
    negatives = rng.choice(held_out.likes.indices, (len(selected), _NEGATIVES_PER_LIKE))
    excluded_pairs = known_pairs + held_out.likes
    is_valid = excluded_pairs[sample_users.repeat(_NEGATIVES_PER_LIKE), negatives.ravel()] == 0
    is_valid = is_valid.reshape(negatives.shape)
    negative_weights = is_valid / np.maximum(is_valid.sum(axis=1, keepdims=True), 1)
    weights = np.column_stack([np.ones(len(selected)), negative_weights])
    items = np.column_stack([liked_items, negatives]).astype(np.int64)
    has_negative = is_valid.any(axis=1)
    return EvaluationSamples(sample_users[has_negative], items[has_negative], weights[has_negative])
