"""Encode an item table as a matrix: flags and tags as ±1, numbers in [-1, 1], embeddings by direction."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy import sparse

from perfrec_env.data.dataset import Catalog, FloatArray
from perfrec_env.data.feature_kinds import group_items_by_tag
from perfrec_env.data.item_rows import ItemRows
from perfrec_env.data.log import BuildLog, format_count, format_examples
from perfrec_env.data.settings import format_option
from perfrec_env.data.tables import Column, names
from perfrec_env.data.tables.cells import LIST_TYPES, get_id_sort_key, normalize_text

LEARNED_SPACE_ADVICE = "learn the features with --space learned (space='learned' in Python)"
_KIND_OPTION = "--kind COLUMN=KIND (kinds={COLUMN: KIND} in Python)"
_COLUMN_ADVICE = f"leave the column out with {format_option('ignore')}, or set its kind with {_KIND_OPTION}"
_RARE_TAG_FRACTION = 0.1  # If every tag is rarer than this, nearly all items point in the same direction.
_TOPIC_COUNT = 16


class _Feature(NamedTuple):
    """A feature of the items at `item_indices`. `values` is empty for a flag or a tag."""

    item_indices: list[int]
    values: list[float]
    name: str


def encode_items(
    rows: ItemRows,
    kinds: Mapping[Column, str],
    max_features: int,
    coordinates: FloatArray | None,
    log: BuildLog,
) -> Catalog:
    """Encode item columns as features.

    Args:
        rows: The rows of the item table.
        kinds: The kind of each column to encode.
        max_features: How many of the commonest features to keep. Embeddings do not count.
        coordinates: The items' latitudes and longitudes, `(item_count, 2)`, if they are needed.
        log: Receives the dropped features and items.

    Returns:
        The items that have features.

    Raises:
        ValueError: If a cell does not fit its column's kind, or there are too few features.
    """
    source = rows.table.name
    item_count = len(rows.ids)
    embedding, feature_names = _encode_embeddings(
        rows, [column for column in kinds if kinds[column] == "embedding"]
    )
    is_described = np.array(embedding.any(axis=1))
    features: list[_Feature] = []
    for column, kind in kinds.items():
        if kind != "embedding":
            column_features, described_indices = _encode_column(rows, column, kind, log)
            features += column_features
            is_described[described_indices] = True

    sizes = [len(feature.item_indices) for feature in features]
    if (
        len(sizes) > max_features
        and max(sizes) < _RARE_TAG_FRACTION * item_count
        and sum(sizes) > 2 * item_count
    ):
        topics = _compute_topics(features, item_count, min(_TOPIC_COUNT, max_features))
        embedding = np.hstack([embedding, topics])
        feature_names += [f"topic {index + 1} of {len(sizes):,} tags" for index in range(topics.shape[1])]
        features = []

    features, is_truncated = _select_commonest(features, int(is_described.sum()), max_features, log)
    coverage = len(set().union(*(feature.item_indices for feature in features))) / item_count
    if is_truncated and coverage < 0.5 and not feature_names:
        raise log.create_error(
            f"The {max_features} commonest features of {source} cover few items ({coverage:.0%}). "
            f"Raise {format_option('max_features')}, or {LEARNED_SPACE_ADVICE}."
        )
    feature_names += [feature.name for feature in features]
    if len(feature_names) < 2:
        raise log.create_error(
            f"{source} gives {format_count(len(feature_names), 'feature')}, and a world needs two or more. "
            f"Add columns, set the kind of one with {_KIND_OPTION}, or {LEARNED_SPACE_ADVICE}."
        )

    matrix = np.empty((item_count, len(features)))
    for index, feature in enumerate(features):
        matrix[:, index] = np.mean(feature.values or -1)
        matrix[feature.item_indices, index] = feature.values or 1
    matrix = np.hstack([embedding, matrix])
    is_kept = is_described & matrix.any(axis=1)
    ids = np.array(rows.ids, dtype=object)
    log.record_dropped(
        (~is_kept).sum(), "item", f"without features: {format_examples(ids[~is_kept].tolist())}"
    )
    kept_coordinates = None if coordinates is None else coordinates[is_kept]
    description = f"the items with features in {source}"
    return Catalog(description, ids[is_kept].tolist(), matrix[is_kept], feature_names, kept_coordinates)


def read_vectors(column: Column) -> FloatArray:
    """Return a column of lists of numbers as a matrix, with a row of NaN for each empty cell."""
    lists = column.split_lists()
    lengths = np.array(list(map(len, lists)))
    width = int(np.bincount(lengths[lengths > 0], minlength=1).argmax())
    column.reject_cells((lengths > 0) & (lengths != width), f"does not have {width} numbers like the others.")
    matrix = np.full((len(lists), width), np.nan)
    for row_index, cell in enumerate(lists):
        with suppress(ValueError, TypeError):
            matrix[row_index] = np.ma.filled(cell, np.nan)
    column.reject_cells((lengths > 0) & ~np.isfinite(matrix).all(axis=1), "is not a list of finite numbers.")
    return matrix


def _select_commonest(
    features: Sequence[_Feature], item_count: int, max_features: int, log: BuildLog
) -> tuple[list[_Feature], bool]:
    """Return the commonest features that vary, and whether there were more than `max_features`."""
    constant_names = {
        feature.name
        for feature in features
        if not feature.values and len(feature.item_indices) in (0, item_count)
    }
    reason = f"with the same value for every item: {format_examples(sorted(constant_names))}"
    log.record_dropped(len(constant_names), "feature", reason)
    varying = [feature for feature in features if feature.name not in constant_names]
    # Ties are broken by content, so that the names and order of the columns cannot change the world.
    varying.sort(key=lambda feature: (-len(feature.item_indices), feature))
    rare_names = [feature.name for feature in varying[max_features:]]
    reason = f"beyond the {max_features} commonest (max_features): {format_examples(rare_names)}"
    log.record_dropped(len(rare_names), "feature", reason)
    return varying[:max_features], bool(rare_names)


def _encode_column(
    rows: ItemRows, column: Column, kind: str, log: BuildLog
) -> tuple[list[_Feature], list[int]]:
    """Return a column's features, and the indices of the items for which it has a value."""
    name = names.RECBOLE_TYPE.sub("", column.name)
    if kind in ("category", "tags"):
        items_by_tag = group_items_by_tag(rows, column, kind)
        features = [_Feature(sorted(items), [], f"{name}={tag}") for tag, items in items_by_tag.items()]
        return features, list(set().union(*items_by_tag.values()))

    is_placeholder = np.isinf(column.numbers) & column.tokens.match_cells(r"(?!.?inf)\D*")  # Such as Unknown.
    column.reject_cells(
        np.isinf(column.numbers) & ~is_placeholder, f"is not a finite number. Correct it, {_COLUMN_ADVICE}."
    )
    location = column.format_location(is_placeholder.argmax())
    log.record_dropped(is_placeholder.sum(), "word", f"among the numbers in {name!r}, first at {location}")
    values = rows.merge_rows(column, np.where(is_placeholder, np.nan, column.numbers), f", {_COLUMN_ADVICE}")
    item_indices = np.flatnonzero(~np.isnan(values)).tolist()
    if kind == "flag":
        column.reject_cells(
            ~np.isin(np.nan_to_num(column.numbers), (-1, 0, 1)), "is not a flag. Use 0/1 or yes/no."
        )
        return [_Feature(np.flatnonzero(values > 0).tolist(), [], name)], item_indices
    if not item_indices or not np.ptp(values[item_indices]):
        return [_Feature([], [], name)], item_indices
    clipped = _clip_outliers(values[item_indices], name, log)
    scaled = 2 * (clipped - clipped.min()) / np.ptp(clipped) - 1
    return [_Feature(item_indices, scaled.tolist(), name)], item_indices


def _clip_outliers(values: FloatArray, name: str, log: BuildLog) -> FloatArray:
    """Clip values such as 999999, which would compress the others into a narrow range."""
    low, high = np.quantile(values, [0.1, 0.9])
    is_inlier = np.abs(values - (low + high) / 2) <= (5 * (high - low) or np.inf)
    if is_inlier.all():
        return values
    clipped = values.clip(values[is_inlier].min(), values[is_inlier].max())
    outliers = format_examples([normalize_text(value) for value in np.unique(values[~is_inlier])])
    log.chosen.append(
        f"{name!r} is clipped to [{clipped.min():g}, {clipped.max():g}], which changes {outliers}"
    )
    return clipped


def _compute_topics(tags: Sequence[_Feature], item_count: int, topic_count: int) -> FloatArray:
    """Return the leading singular vectors of the matrix of items by tags (latent semantic analysis)."""
    entries = [(item, tag_index) for tag_index, tag in enumerate(sorted(tags)) for item in tag.item_indices]
    item_indices, tag_indices = np.array(entries).T
    matrix = sparse.csc_array((np.ones(len(entries)), (item_indices, tag_indices)), (item_count, len(tags)))
    vectors, singular_values, _ = sparse.linalg.svds(matrix, min(topic_count, min(matrix.shape) - 1), rng=0)
    topics = vectors * np.copysign(singular_values, vectors.sum(axis=0))
    return _scale_to_flag_norm(topics[:, np.argsort(-singular_values)])


def _scale_to_flag_norm(matrix: FloatArray) -> FloatArray:
    """Scale each non-zero row to the norm of a row of ±1."""
    norms = np.linalg.norm(matrix, axis=1, keepdims=True)
    return np.asarray(matrix * np.sqrt(matrix.shape[1]) / np.where(norms > 0, norms, 1))


def _encode_embeddings(rows: ItemRows, columns: Sequence[Column]) -> tuple[FloatArray, list[str]]:
    """Return the embedding columns, concatenated in natural name order, and the feature names."""
    blocks = [np.empty((len(rows.ids), 0))]
    feature_names = []
    for column in sorted(
        columns, key=lambda column: list(map(get_id_sort_key, re.split(r"(\d+)", column.key)))
    ):
        if not column.contains_type(*LIST_TYPES) and len(column.finite_numbers):
            blocks.append(rows.merge_rows(column, column.require_numbers()[:, None]))
            feature_names.append(column.name)
        else:
            blocks.append(rows.merge_rows(column, read_vectors(column)))
            feature_names += [f"{column.name}[{index}]" for index in range(blocks[-1].shape[1])]
    matrix = np.hstack(blocks)
    is_missing = np.isnan(matrix)
    gaps = np.argwhere(is_missing & ~is_missing.all(axis=1, keepdims=True))
    if len(gaps):
        item_index, feature_index = gaps[0]
        raise ValueError(
            f"{rows.table.name}: item {rows.ids[item_index]!r} lacks {feature_names[feature_index]!r}. "
            "Fill it in."
        )
    return _scale_to_flag_norm(np.nan_to_num(matrix)), feature_names
