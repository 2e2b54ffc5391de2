"""Select the rows of an item table that describe the items of a world."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from perfrec_env.data.dataset import FloatArray, IndexArray
from perfrec_env.data.log import BuildLog, format_examples
from perfrec_env.data.settings import format_option
from perfrec_env.data.tables import Column, Table, names
from perfrec_env.data.tables.cells import get_id_sort_key, normalize_token
from perfrec_env.data.tables.columns import INDEX_COLUMN_NAME

_FORMATTED_INTEGER = re.compile(r"\d+([,. ]\d{3})*(\.0{1,2})?")
_COORDINATE_LIMITS = {"lat(itude)?": 90, "longitude|lon|lng|long": 180}
_MAX_PROPERTIES = 50


class ItemRows(NamedTuple):
    """The rows of an item table. An item may have several.

    Attributes:
        table: The columns other than the id column.
        ids: The distinct item ids, in id order.
        item_indices: Each row's index in `ids`.
    """

    table: Table
    ids: list[str]
    item_indices: IndexArray

    def merge_rows(self, column: Column, values: FloatArray, advice: str = "") -> FloatArray:
        """Return one value or vector for each item, and raise `ValueError` if an item's rows disagree."""
        has_value = ~np.isnan(values.reshape(len(values), -1)).all(axis=1)
        merged = np.full((len(self.ids), *values.shape[1:]), np.nan)
        merged[self.item_indices[has_value]] = values[has_value]
        is_equal = np.isclose(merged[self.item_indices], values, rtol=0, atol=0, equal_nan=True)
        is_conflict = has_value & ~is_equal.reshape(len(values), -1).all(axis=1)
        item_id = self.ids[self.item_indices[is_conflict.argmax()]]
        column.reject_cells(
            is_conflict, f"disagrees with another row for item {item_id!r}. Remove one of them{advice}."
        )
        return merged

    def find_coordinate_columns(self) -> list[Column]:
        """Return the latitude and longitude columns, or no columns if the table lacks either."""
        columns = [column for name in _COORDINATE_LIMITS for column in self.table.find_named(name)[:1]]
        return columns if len(columns) == 2 else []

    def read_coordinates(self, ignored_names: Sequence[str] = ()) -> FloatArray | None:
        """Return the latitude and longitude of each item, unless the table lacks or ignores either."""
        columns = self.find_coordinate_columns()
        if not columns or set(columns) & set(self.table.get_columns(ignored_names)):
            return None
        advice = f"Correct it, or leave the column out with {format_option('ignore')}."
        for column, limit in zip(columns, _COORDINATE_LIMITS.values(), strict=True):
            column.reject_cells(
                np.abs(column.require_numbers(advice)) > limit, f"is not within ±{limit} degrees. {advice}"
            )
        return np.column_stack([self.merge_rows(column, column.numbers) for column in columns])

    def find_varying_columns(self) -> list[Column]:
        """Return the columns that differ between the rows of one item."""
        if len(self.item_indices) == len(self.ids):
            return []
        return [column for column in self.table.columns if not column.is_determined_by(self.item_indices)]


def select_item_rows(
    table: Table,
    id_column: Column,
    requested_ids: Collection[str],
    log: BuildLog,
    reason: str = "that nobody rated",
) -> ItemRows:
    """Select the rows of some items, in id order, so that other rows and their order have no effect.

    Args:
        table: The item table.
        id_column: Its column of ids.
        requested_ids: The ids to keep.
        log: Receives the dropped rows and items.
        reason: Why the other items are dropped.

    Returns:
        The selected rows.

    Raises:
        ValueError: If no id is requested, or a requested id is spelled differently in `table`.
    """
    ids = id_column.ids
    validate_id_spelling(id_column, requested_ids)
    sorted_ids = sorted(filter(None, ids.values), key=get_id_sort_key)
    kept_ids = [id_ for id_ in sorted_ids if id_ in requested_ids]
    if not kept_ids:
        raise log.create_error(
            f"No item of {table.name} ({format_examples(sorted_ids)}) is in the ratings "
            f"({format_examples(sorted(requested_ids))}). If they belong together, set "
            f"{format_option('item_id_column')} and {format_option('item_column')}."
        )
    lacks_id = ids.match_cells("")
    location = id_column.format_location(lacks_id.argmax())
    log.record_dropped(lacks_id.sum(), "row", f"of {table.name} without an id, first at {location}")
    other_ids = [id_ for id_ in sorted_ids if id_ not in requested_ids]
    log.record_dropped(len(other_ids), "item", f"of {table.name} {reason}: {format_examples(other_ids)}")

    item_indices = ids.get_indices(kept_ids)
    row_indices = np.argsort(item_indices, kind="stable")
    row_indices = row_indices[item_indices[row_indices] >= 0]
    log.chosen.append(
        f"{table.name}: id = {id_column.name!r}, {len(kept_ids):,} items in {len(row_indices):,} rows"
    )
    columns = [column for column in table.drop_columns(id_column).columns if column.name != INDEX_COLUMN_NAME]
    selected_columns = [column.select_rows(row_indices) for column in columns]
    return ItemRows(Table(table.name, selected_columns), kept_ids, item_indices[row_indices])


def pivot_properties(rows: ItemRows, log: BuildLog) -> ItemRows:
    """Give each property a column, if `rows` consists of item, property and value."""
    varying = [
        column for column in rows.find_varying_columns() if not names.matches_name(column.name, names.TIME)
    ]
    if len(varying) != 2 or rows.table.find_named(names.USER):
        return rows
    property_column, value_column = sorted(
        varying, key=lambda column: (column.key == "value", len(column.text.values))
    )
    codes, properties = property_column.text
    pair_count = len(np.unique(rows.item_indices * len(properties) + codes))
    is_dense = pair_count > 0.7 * max(len(codes), len(rows.ids) * len(properties))
    if value_column.key != "value" and (not is_dense or names.matches_name(value_column.name, names.COUNT)):
        return rows
    kept_codes = np.argsort(-np.bincount(codes), kind="stable")[:_MAX_PROPERTIES]
    reason = f"of {property_column.name!r} in {rows.table.name} beyond the {_MAX_PROPERTIES} commonest"
    log.record_dropped(len(properties) - len(kept_codes), "value", reason)
    pivoted = [
        replace(value_column, name=properties[code], cells=value_column.cells.where(codes == code))
        for code in kept_codes
    ]
    return rows._replace(table=Table(rows.table.name, rows.table.drop_columns(*varying).columns + pivoted))


def validate_id_spelling(column: Column, other_ids: Collection[str]) -> None:
    """Raise `ValueError` for an id that is in `other_ids` only with other zeros, marks or letter case."""

    def canonicalize_id(id_: str) -> str:
        token = normalize_token(id_) or id_
        return (
            re.sub(r"\.0{1,2}$|\D", "", token).lstrip("0") if _FORMATTED_INTEGER.fullmatch(token) else token
        )

    codes, ids = column.ids
    unmatched = {canonicalize_id(id_): id_ for id_ in sorted(set(other_ids).difference(ids, [""]))}
    is_respelled = np.array(
        [bool(id_) and id_ not in other_ids and canonicalize_id(id_) in unmatched for id_ in ids]
    )
    other_spelling = unmatched.get(canonicalize_id(ids[codes[is_respelled[codes].argmax()]]))
    problem = f"is written {other_spelling!r} in another table. Use the same zeros and letter case."
    column.reject_cells(is_respelled[codes], problem)
