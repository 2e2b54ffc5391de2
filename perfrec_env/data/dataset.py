"""The records that the readers pass to the build pipeline."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from perfrec_env.data.log import BuildLog
from perfrec_env.data.settings import BuildSettings

IndexArray = NDArray[np.int64]
FloatArray = NDArray[np.float64]
BoolArray = NDArray[np.bool_]


@dataclass(frozen=True)
class Catalog:
    """Items in id order, with their features.

    Attributes:
        source: A description of the items for messages.
        ids: The item ids, as text.
        features: Features before normalization, `(item_count, feature_count)`. Without an item table,
            `feature_count` is 0.
        feature_names: The name of each feature.
        coordinates: Latitude and longitude in degrees, `(item_count, 2)`, with NaN where unknown.
    """

    source: str
    ids: list[str]
    features: FloatArray
    feature_names: list[str]
    coordinates: FloatArray | None = None


@dataclass(frozen=True)
class Pairs:
    """Distinct user-item pairs, as matrices of users in id order by the catalog's items.

    Attributes:
        source: The name of the table.
        user_ids: The user ids, as text.
        positive: The likes, `(user_count, item_count)`, with sorted indices in each row.
        negative: The dislikes, in the same form.
        user_hashes: Hashes of up to 64 users, each with all their rows. No setting changes them, so two
            data sets that share a hash share a user.
    """

    source: str
    user_ids: list[str]
    positive: csr_array[np.bool_]
    negative: csr_array[np.bool_]
    user_hashes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Dataset:
    """The result of reading a data set.

    Attributes:
        source: The name of the data set.
        catalog: The items.
        pairs: The likes and dislikes.
        log: What the reader chose and dropped.
        lists: The candidate lists that the caller supplied, if any.
    """

    source: str
    catalog: Catalog
    pairs: Pairs
    log: BuildLog
    lists: Pairs | None = None


class DatasetSpec(NamedTuple):
    """A data set that has not been read yet, so that loading a cached world reads no table.

    Attributes:
        content: JSON values that identify what `read` returns.
        read: Reads the data set.
        settings: The settings of the build.
    """

    content: Sequence[object]
    read: Callable[[], Dataset]
    settings: BuildSettings


def get_row_indices(matrix: csr_array[np.bool_] | csr_array[np.float64], row_index: int) -> IndexArray:
    """Return the column indices of the stored entries in one row of `matrix`."""
    return matrix.indices[matrix.indptr[row_index] : matrix.indptr[row_index + 1]].astype(np.int64)
