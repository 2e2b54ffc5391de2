"""The interactions that a recommender knows: the world's history, and the clicks of the episode."""

from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

type IndexArray = NDArray[np.int64]


class CatalogStatus(NamedTuple):
    """The observation's `item_ids`, `item_versions` and `item_mask`, each `(n,)`."""

    ids: IndexArray
    versions: NDArray[np.int32]
    is_active: NDArray[np.bool_]


class _Interactions(NamedTuple):
    """Pairs of user and item indices, with the id and the version that each item had at that time."""

    users: IndexArray
    items: IndexArray
    item_ids: IndexArray
    item_versions: NDArray[np.int32]

    def select_rows(self, mask: NDArray[np.bool_]) -> _Interactions:
        return _Interactions._make(column[mask] for column in self)


class ClickLog:
    """Records one episode's clicks.

    Args:
        history: The likes before the episode, `(m, n)`.
        window: The number of latest rounds whose clicks are used for training, or None for all.
    """

    def __init__(self, history: csr_array[Any], window: int | None) -> None:
        users, items = (indices.astype(np.int64) for indices in history.nonzero())
        self._shape = history.shape
        self._history = _Interactions(users, items, items, np.zeros(len(items), np.int32))
        self._rounds: deque[_Interactions] = deque(maxlen=window)
        self._consumed = self._history

    def add_round(
        self, users: IndexArray, items: IndexArray, catalog: CatalogStatus, is_logged: NDArray[np.bool_]
    ) -> None:
        """Record that `users[i]` clicked `items[i]`.

        Args:
            users: The user of each click.
            items: The item of each click.
            catalog: The catalog as it was when the items were shown.
            is_logged: Whether each click is training data. The others only mark their item as consumed.
        """
        clicks = _Interactions(users, items, catalog.ids[items], catalog.versions[items])
        self._rounds.append(clicks.select_rows(is_logged))
        self._consumed = _concatenate_interactions([self._consumed, clicks])

    def build_training_matrix(self, catalog: CatalogStatus) -> csr_array[np.float32]:
        """Return the history and the window's clicks, without those of creators who were replaced."""
        interactions = _concatenate_interactions([self._history, *self._rounds])
        is_current = interactions.item_ids == catalog.ids[interactions.items]
        return self._build_matrix(interactions.select_rows(is_current))

    def build_consumed_matrix(self, catalog: CatalogStatus) -> csr_array[np.float32]:
        """Return the items whose current version each user has consumed."""
        is_current = self._consumed.item_versions == catalog.versions[self._consumed.items]
        self._consumed = self._consumed.select_rows(is_current)
        return self._build_matrix(self._consumed)

    def _build_matrix(self, interactions: _Interactions) -> csr_array[np.float32]:
        """Return a one for each distinct pair."""
        ones = np.ones(len(interactions.users), np.float32)
        matrix = csr_array((ones, (interactions.users, interactions.items)), shape=self._shape)
        matrix.data[:] = 1
        return matrix


def _concatenate_interactions(parts: Iterable[_Interactions]) -> _Interactions:
    return _Interactions._make(np.concatenate(columns) for columns in zip(*parts, strict=True))
