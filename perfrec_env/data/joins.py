"""Find the column of an item table that holds the ids of the rated items."""

import numpy as np

from perfrec_env.data.features import LEARNED_SPACE_ADVICE
from perfrec_env.data.roles import can_hold_ids, compute_coverage, compute_overlap, raise_role_error
from perfrec_env.data.settings import format_option
from perfrec_env.data.tables import Column, ReadOptions, Table, names

_MIN_COVERAGE = 0.5
_MIN_ROW_NUMBER_COVERAGE = 0.95


def list_item_ids(items: Table, options: ReadOptions) -> set[str]:
    """Return the ids in `items` if an option or a convention identifies their column, or else no ids."""
    has_option = options.item_id_column is not None
    columns = [items.get_column(str(options.item_id_column))] if has_option else _list_conventional_ids(items)
    return {id_ for column in columns for id_ in column.ids.values if id_}


def find_item_id_column(items: Table, rated: Column, options: ReadOptions) -> Column:
    """Find the column of the item table to join to the ratings.

    A conventionally named column is used if it holds the items of most ratings and no other column matches
    better. A column with another name is used only if there is no conventional one, and it alone matches.

    Args:
        items: The item table.
        rated: The item column of the ratings.
        options: `item_id_column`, if it is given.

    Returns:
        The id column of `items`.

    Raises:
        ColumnRoleError: If the evidence for the join is insufficient.
    """
    if options.item_id_column is not None:
        return items.get_column(options.item_id_column)
    same_name = [column for column in items.columns if rated.is_named and column.key == rated.key]
    conventional = same_name or _list_conventional_ids(items)
    expected = max(conventional, key=lambda column: _compute_coverage(rated, column), default=None)
    has_item_name = expected is not None and expected.is_named and expected.key != "id"
    if expected is not None and has_item_name and _compute_coverage(rated, expected) == 1:
        return expected

    others = [column for column in _list_possible_ids(items) if column is not expected]
    matches = [column for column in others if _is_evident_join(rated, column)]
    # Row numbers match any small integers, so they give way to every other match.
    strong_matches = [column for column in matches if not column.is_row_number]
    matches = strong_matches or matches
    if expected is None:
        if len(matches) == 1:
            return matches[0]
        problem = f"{'several columns hold' if matches else 'no column holds'} the ids in {rated.name!r}."
    else:
        coverage = _compute_coverage(rated, expected)
        rivals = [
            column
            for column in strong_matches
            if _compute_coverage(rated, column) > coverage or (expected.is_row_number and not has_item_name)
        ]
        mismatch = _describe_mismatch(rated, expected, has_item_name)
        if mismatch is None and not rivals:
            return expected
        matches = rivals or matches
        problem = f"{_describe_coverage(rated, expected)}{mismatch or ''}"
        problem += f", but {_describe_coverage(rated, matches[0])}." if matches else "."
    advice = f"Choose or confirm the ids with {format_option('item_id_column')}, or {LEARNED_SPACE_ADVICE}."
    if not matches and (expected is None or _compute_coverage(rated, expected) < _MIN_COVERAGE):
        raise_role_error(f"{problem} {advice}", items, space="learned")
    raise_role_error(f"{problem} {advice}", items, item_id_column=matches[0] if matches else expected)


def _list_conventional_ids(items: Table) -> list[Column]:
    if not items.has_header:
        return [column for column in items.columns[:1] if can_hold_ids(column)]
    return items.find_named(names.ITEM) or items.find_named(names.QUALIFIED_ITEM_ID, "id")


def _list_possible_ids(items: Table) -> list[Column]:
    excluded = items.find_named(names.USER, names.FREE_TEXT, names.TIME, names.TAGS, names.COUNT)
    return [column for column in items.drop_columns(*excluded).columns if can_hold_ids(column)]


def _compute_coverage(rated: Column, id_column: Column) -> float:
    return compute_coverage(rated, id_column.ids.values)


def _describe_coverage(rated: Column, id_column: Column) -> str:
    return f"{_compute_coverage(rated, id_column):.0%} of the ids in {rated.name!r} are in {id_column.name!r}"


def _is_evident_join(rated: Column, column: Column) -> bool:
    """Return whether the values show that `column` holds the rated ids. Integers may match by chance."""
    if not set(rated.ids.values).intersection(column.text.values) - {""}:
        return False
    coverage = _compute_coverage(rated, column)
    if np.isinf(rated.numbers).any():
        return coverage >= _MIN_COVERAGE
    if column.is_row_number:
        return coverage == 1 and rated.finite_numbers.max() >= 0.9 * column.numbers[-1]
    overlap = compute_overlap(rated, set(column.ids.values) - {""})
    return coverage >= 0.9 and overlap >= (0.5 if column.is_unique else 0.95)


def _describe_mismatch(rated: Column, id_column: Column, has_item_name: bool) -> str | None:
    """Return why a conventional id column cannot be trusted, or `None` if it can."""
    is_found = rated.ids.get_indices(id_column.ids.values) >= 0
    if is_found[~rated.ids.match_cells("")].mean() < _MIN_COVERAGE:
        return ", so most ratings would be dropped"
    if not id_column.is_row_number:
        return None
    missing_ids = set(rated.ids.values) - set(id_column.ids.values) - {""}
    unrated_ids = set(id_column.ids.values) - set(rated.ids.values)
    if unrated_ids and missing_ids in ({"0"}, {str(len(id_column))}):
        return ", which looks like row numbers that are off by one"
    if not has_item_name and _compute_coverage(rated, id_column) < _MIN_ROW_NUMBER_COVERAGE:
        return ", which looks like row numbers"
    return None
