"""Converts the arguments of a world to arrays, and validates them. Each error names the cause and the fix."""

import numbers
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import numpy.typing as npt
from torch import Tensor

from perfrec_env.relevance.click_model import ClickModel
from perfrec_env.relevance.fitted import FittedRelevance
from perfrec_env.relevance.labels import validate_relevance_fn

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Id = str | int

_MAX_PREFERENCE_MAGNITUDE = 1e15  # Its square, and its reciprocal's, fit in float32.


def convert_to_matrix(name: str, values: Any) -> npt.NDArray[np.float64]:
    """Copy `values` into a 2-D array of finite numbers.

    Args:
        name: The argument's name, for error messages.
        values: An array, a tensor or nested lists.

    Returns:
        A new float64 array.

    Raises:
        ValueError: If `values` is not a non-empty table of finite numbers.
    """
    if isinstance(values, Tensor):
        values = values.numpy(force=True)
    try:
        matrix = np.array(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a table of numbers with rows of equal length: {error}") from None
    _validate_matrix(name, matrix)
    return matrix


def _validate_matrix(name: str, matrix: npt.NDArray[Any]) -> None:
    if matrix.ndim != 2 or matrix.size == 0:
        raise ValueError(
            f"{name} has shape {matrix.shape}. Pass a 2-D array with a row each and a column per feature."
        )
    if not np.isfinite(matrix).all():
        row, column = np.argwhere(~np.isfinite(matrix))[0]
        raise ValueError(f"{name}[{row}, {column}] is {matrix[row, column]}. Fill it in or drop the row.")


def validate_item_norms(features: npt.NDArray[np.float64]) -> None:
    """Raise `ValueError` if a row of `features` is zero, and so can't be normalized."""
    zero_rows = np.flatnonzero(~features.any(axis=1))
    if zero_rows.size:
        raise ValueError(
            f"item_features[{zero_rows[0]}] is all zeros, so it has no direction. "
            "Give it a feature or drop it."
        )


def validate_preference_norms(
    preferences: npt.NDArray[np.float64], needs_direction: npt.NDArray[np.bool_]
) -> None:
    """Check that preferences can be normalized in float32.

    Args:
        preferences: `(m, d)`.
        needs_direction: `(m,)`, true for the users whose preferences must not be zero.

    Raises:
        ValueError: If a row is extremely large or small, or is zero where `needs_direction` is true.
    """
    magnitudes = np.abs(preferences).max(axis=1)
    is_tiny = (magnitudes > 0) & (magnitudes < 1 / _MAX_PREFERENCE_MAGNITUDE)
    extreme_rows = np.flatnonzero(is_tiny | (magnitudes > _MAX_PREFERENCE_MAGNITUDE))
    if extreme_rows.size:
        row = extreme_rows[0]
        raise ValueError(f"preferences[{row}] has size {magnitudes[row]:g}. Scale it nearer to 1.")
    if len(magnitudes) != len(needs_direction):
        return  # `validate_arrays` reports the shapes.
    zero_rows = np.flatnonzero((magnitudes == 0) & needs_direction)
    if zero_rows.size:
        raise ValueError(
            f"preferences[{zero_rows[0]}] is all zeros, so it has no direction and every ranking would be "
            "perfect. Give the user a preference, such as one of their items, or drop them."
        )


def pad_candidates(candidates: Any) -> tuple[npt.NDArray[np.int64], npt.NDArray[np.bool_]]:
    """Convert lists of item indices to a padded array.

    Args:
        candidates: A list of item indices for each user.

    Returns:
        The `(m, K)` indices, padded with 0, and a mask that is false on the padding.

    Raises:
        ValueError: If the lists are all empty, or hold anything but integers.
    """
    if isinstance(candidates, np.ndarray) and candidates.ndim == 2:
        lengths = np.full(len(candidates), candidates.shape[1])
        item_indices = candidates.reshape(-1)
    else:
        try:
            rows = [np.asarray(list(row)) for row in candidates]
        except TypeError, ValueError:
            raise ValueError(
                "candidates must hold a list of item indices for each user, like [[0, 2], [1]]."
            ) from None
        lengths = np.array([len(row) for row in rows])
        item_indices = np.concatenate([row for row in rows if len(row)] or [np.zeros(0)])
    if item_indices.size == 0:
        raise ValueError("candidates is empty. Give at least one user a list of item indices.")
    if item_indices.dtype.kind not in "iu" or item_indices.ndim != 1:
        raise ValueError(
            f"candidates holds {item_indices[0].tolist()!r}, of type {item_indices.dtype}. Pass integer row "
            "numbers of item_features; original ids go in item_ids."
        )
    mask = np.arange(lengths.max()) < lengths[:, None]
    padded = np.zeros(mask.shape, dtype=np.int64)
    padded[mask] = item_indices
    return padded, mask


def validate_candidates(candidates: npt.NDArray[Any], mask: npt.NDArray[np.bool_], n_items: int) -> None:
    """Check padded candidate lists.

    Args:
        candidates: `(m, K)` item indices.
        mask: `(m, K)`, false on padding.
        n_items: The number of items.

    Raises:
        ValueError: If there is no candidate, an index is out of range, or a list holds an item twice.
    """
    if not mask.any():
        raise ValueError(
            "The world has no candidates. Give a user a list of item indices, or pass click_model and "
            "interactions for a full-catalog world."
        )
    is_out_of_range = (candidates < 0) | (candidates >= n_items)
    if is_out_of_range.any():
        user, position = np.argwhere(is_out_of_range)[0]
        raise ValueError(
            f"candidates[{user}] holds item {candidates[user, position]}, but there are {n_items} items. "
            f"Use indices from 0 to {n_items - 1}, and shorter lists in place of padding."
        )
    ordered = np.sort(np.where(mask, candidates, -1))
    is_duplicate = (ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] >= 0)
    if is_duplicate.any():
        user, position = np.argwhere(is_duplicate)[0]
        raise ValueError(
            f"candidates[{user}] holds item {ordered[user, position]} twice. List each item once."
        )


def convert_ids(name: str, values: Any, count: int) -> Sequence[Id]:
    """Convert ids to plain strings and integers.

    Args:
        name: The argument's name, for error messages.
        values: The ids, or None for the row indices.
        count: The expected number of ids.

    Returns:
        An immutable sequence of `count` distinct ids.

    Raises:
        ValueError: If an id has another type or is repeated, or the number of ids is not `count`.
    """
    if values is None or (isinstance(values, range) and values == range(count)):
        return range(count)
    ids: list[Id] = []
    for value in values.tolist() if hasattr(values, "tolist") else values:
        if not isinstance(value, str | numbers.Integral):
            raise ValueError(f"{name} holds {value!r}. Pass strings or integers.")
        ids.append(str(value) if isinstance(value, str) else int(value))
    if len(ids) != count:
        raise ValueError(f"{name} has {len(ids)} ids for {count} rows. Pass one id for each.")
    if len(set(ids)) != count:
        [(repeated_id, _)] = Counter(ids).most_common(1)
        raise ValueError(f"{name} holds {repeated_id!r} more than once. Make the ids distinct.")
    return tuple(ids)


def convert_to_history(interactions: Any, shape: tuple[int, int]) -> csr_array[np.float32]:
    """Copy interactions into a read-only CSR array of ones with sorted indices.

    Args:
        interactions: A sparse or dense array that is positive where a user liked an item.
        shape: The expected `(n_users, n_items)`.

    Returns:
        The new array.

    Raises:
        ValueError: If `interactions` is None, is malformed or has another shape.
    """
    # Imported here, since only full-catalog worlds need SciPy and it slows down `import perfrec_env`.
    from scipy.sparse import csr_array

    if interactions is None:
        raise ValueError("A world with a click_model needs interactions. Pass a users × items array.")
    matrix = csr_array(interactions, copy=True)
    if matrix.shape != shape:
        raise ValueError(f"interactions has shape {matrix.shape}. Pass {shape}: users × items.")
    matrix.check_format()
    likes = csr_array(matrix > 0)
    likes.sum_duplicates()
    ones = np.ones(likes.nnz, dtype=np.float32)
    history = csr_array((ones, likes.indices.astype(np.int32), likes.indptr.astype(np.int32)), shape=shape)
    for array in (history.data, history.indices, history.indptr):
        array.flags.writeable = False
    return cast("csr_array[np.float32]", history)


def validate_arrays(
    features: npt.NDArray[Any],
    preferences: npt.NDArray[Any],
    candidates: npt.NDArray[Any],
    mask: npt.NDArray[Any],
) -> None:
    """Check the dtypes, shapes and norms that the dynamics assume.

    Args:
        features: `(n, d)` float32, with unit-norm rows.
        preferences: `(m, d)` float32.
        candidates: `(m, K)` int32.
        mask: `(m, K)` bool.

    Raises:
        ValueError: If an array is not as described, or holds a value that is not finite.
    """
    dtypes = [array.dtype.name for array in (features, preferences, candidates, mask)]
    has_expected_dtypes = dtypes == ["float32", "float32", "int32", "bool"]
    if not has_expected_dtypes or candidates.ndim != 2 or mask.shape != candidates.shape:
        raise ValueError(
            f"The world's arrays don't fit together (types {dtypes}). Build it with World.from_arrays."
        )
    _validate_matrix("item_features", features)
    _validate_matrix("preferences", preferences)
    expected_shape = (len(candidates), features.shape[1])
    if preferences.shape != expected_shape:
        raise ValueError(
            f"preferences has shape {preferences.shape}. Pass {expected_shape}: a row for each list of "
            "candidates, and a column for each item feature."
        )
    if not np.allclose(np.linalg.norm(features, axis=1), 1, atol=1e-4):
        raise ValueError(
            "The rows of item_features must have norm 1. Build the world with World.from_arrays."
        )


def validate_relevance(relevance_fn: Any, n_features: int) -> None:
    """Raise `ValueError` unless `relevance_fn` can label items with `n_features` features."""
    validate_relevance_fn(relevance_fn)
    if not isinstance(relevance_fn, FittedRelevance):
        return
    is_finite = all(tensor.isfinite().all() for tensor in relevance_fn.to_tensors().values())
    if not is_finite or not relevance_fn.has_valid_shapes(n_features):
        raise ValueError(
            f"The relevance model is damaged or not for {n_features} features. Build the world again."
        )


def validate_click_model(click_model: Any, n_users: int, n_items: int, n_features: int) -> None:
    """Raise `ValueError` unless `click_model` is a finite `ClickModel` for a world of these sizes."""
    if type(click_model) is not ClickModel:
        raise ValueError(f"A full-catalog world needs a ClickModel as click_model; got {click_model!r}.")
    n_factors = click_model.entrant_attributes.numel()
    projection_rank = min(n_factors, click_model.projection.numel() // n_features)
    expected_shapes = {
        "projection": (n_features, projection_rank),
        "user_attributes": (n_users, n_factors),
        "item_attributes": (n_items, n_factors),
        "entrant_attributes": (n_factors,),
    }
    for name, tensor in click_model.to_tensors().items():
        if tensor.shape != expected_shapes[name] or not tensor.isfinite().all():
            raise ValueError(
                f"click_model.{name} must be finite and have shape {expected_shapes[name]}; "
                f"got shape {tuple(tensor.shape)}."
            )
