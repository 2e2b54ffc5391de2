"""Find the user and item columns of a table of interactions.

A role comes from an option, from a conventional name, or from being the only possible assignment. In a table
without a header, the conventional order (user, item, rating) takes the place of names. Anything else raises
`ColumnRoleError`.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple, NoReturn

import numpy as np
import pandas as pd

from perfrec_env.data.log import format_examples
from perfrec_env.data.settings import format_option
from perfrec_env.data.tables import Column, ReadOptions, Table, names
from perfrec_env.data.tables.cells import DATE, LIST_TYPES, OBJECT, normalize_text
from perfrec_env.progress import escape_unprintable

_MAX_POSITIONAL_COLUMNS = 8
_MAX_LISTED_COLUMNS = 60
_MAX_STARS = 5
_MIN_ROWS_FOR_CARDINALITY = 100
_TIME_RANGES = ((1e9, 2.2e9), (1e12, 2.2e12), (19_900_101, 20_400_101))  # Seconds, milliseconds, YYYYMMDD.
_AMAZON_ITEM_ID = r"b0[0-9a-z]{8}|\d{9}[\dx]"
_AMAZON_USER_ID = r"a[0-9a-z]{9,27}"
_NON_ID_NAMES = (
    names.RATING,
    names.OUTCOME,
    names.COUNT,
    names.CONTEXT,
    names.TIME,
    names.FREE_TEXT,
    names.ROW_NUMBER,
)
_LAYOUT_ADVICE = "A matrix of users by items, or a list spread over columns, needs a row for each rating."


class ColumnRoleError(ValueError):
    """The role of a column cannot be determined. The message lists the columns with sample values.

    Attributes:
        proposed_options: The most plausible values of the `ReadOptions` that would settle the roles.
    """

    proposed_options: Mapping[str, str] = {}


class IdColumns(NamedTuple):
    """A `table` with a row for each user-item pair, and its `user` and `item` columns."""

    table: Table
    user: Column
    item: Column


def raise_role_error(problem: str, table: Table, **proposed_columns: Column | str | None) -> NoReturn:
    """Report a role that cannot be determined.

    Args:
        problem: One line that names the cause and the option that settles it.
        table: The table whose columns to list.
        **proposed_columns: For each option, the most plausible column or value, if there is one.

    Raises:
        ColumnRoleError: Always.
    """
    lines = [f"{table.name}: {problem}", "Columns:"]
    for number, column in enumerate(table.columns[:_MAX_LISTED_COLUMNS], 1):
        values = dict.fromkeys(map(normalize_text, column.cells.head(100).dropna()))
        lines.append(f"  {number}. {column.name}: {format_examples(list(values))}")
    if len(table.columns) > _MAX_LISTED_COLUMNS:
        lines.append(f"  and {len(table.columns) - _MAX_LISTED_COLUMNS:,} more")
    options = {
        name: value if isinstance(value, str) else value.name.removeprefix("column ")
        for name, value in proposed_columns.items()
        if value is not None
    }
    if options:
        lines.append("Proposed: " + ", ".join(f"{name}={value!r}" for name, value in options.items()))
    error = ColumnRoleError("\n".join(map(escape_unprintable, lines)))
    error.proposed_options = options
    raise error


def find_id_columns(table: Table, options: ReadOptions, known_item_ids: Collection[str] = ()) -> IdColumns:
    """Find the user and item columns, and expand a column of item lists into rows.

    Args:
        table: The ratings, or candidate lists.
        options: `user_column` and `item_column`, if they are given.
        known_item_ids: Item ids from another table. They rule out candidates for the item column.

    Returns:
        The table with a row for each pair, and its two id columns.

    Raises:
        ColumnRoleError: If there is no possible assignment, or more than one.
        ValueError: If an option names no column, or both name the same one.
    """
    table = _expand_item_lists(table, options, known_item_ids)
    users = [] if options.user_column is None else [table.get_column(options.user_column)]
    items = [] if options.item_column is None else [table.get_column(options.item_column)]
    if users and users == items:
        raise ValueError(f"{format_option('user_column')} and {format_option('item_column')} must differ.")
    unassigned = table.drop_columns(*users, *items, get_requested_outcome(table, options))
    users = (
        users
        or find_conventional_ids(unassigned, names.USER)
        or find_conventional_ids(unassigned, names.SESSION)
    )
    items = items or find_conventional_ids(unassigned, names.ITEM, known_item_ids)

    if not (users and items):
        reserved = unassigned.find_named(names.USER, names.SESSION, names.ITEM, *_NON_ID_NAMES)
        unreserved = unassigned.drop_columns(*reserved).columns
        if len(unreserved) <= _MAX_POSITIONAL_COLUMNS or table.has_header:
            candidates = [column for column in unreserved if can_hold_ids(column)]
            users, items = _assign_by_elimination(table, candidates, users, items, known_item_ids)
    if len(users) == len(items) == 1 and users != items:
        return IdColumns(table, users[0], items[0])

    open_roles = [role for role, columns in (("user", users), ("item", items)) if len(columns) != 1]
    open_roles = open_roles or ["item"]
    flags = " and ".join(format_option(f"{role}_column") for role in open_roles)
    problem = f"cannot determine the {' and '.join(open_roles)} column. Set {flags} to a name or number."
    proposed_user = next(iter(users), None)
    proposed_item = next((column for column in items if column is not proposed_user), None)
    if proposed_user is None or proposed_item is None or len(table.columns) > _MAX_POSITIONAL_COLUMNS:
        problem += f" {_LAYOUT_ADVICE}"
    raise_role_error(problem, table, user_column=proposed_user, item_column=proposed_item)


def get_requested_outcome(table: Table, options: ReadOptions) -> Column | None:
    """Return the column that `options.rating_column` names, if it names one."""
    if options.rating_column is None or str(options.rating_column).lower() == "none":
        return None
    return table.get_column(options.rating_column)


def find_conventional_ids(table: Table, pattern: str, known_ids: Collection[str] = ()) -> list[Column]:
    """Find the id columns with conventional names.

    Args:
        table: The table to search.
        pattern: `names.USER`, `names.SESSION` or `names.ITEM`.
        known_ids: If some of the columns hold mostly these ids, the others are left out.

    Returns:
        The best-named non-empty column of each noun. `user` and `item` take precedence over other nouns.
    """
    columns = [column for column in table.find_named(pattern) if any(column.ids.values)]
    if len(columns) > 1:
        columns = [column for column in columns if compute_coverage(column, known_ids) >= 0.5] or columns
    columns_by_noun: dict[str, Column] = {}
    # The longer name wins a tie, so `parent_asin` is preferred to `asin`.
    columns.sort(key=lambda column: (-len(column.key), column.name))
    for suffix, column in product(names.ID_SUFFIXES, columns):
        match = re.fullmatch(pattern, column.key)
        if match and re.fullmatch(suffix, match["suffix"]):
            columns_by_noun.setdefault(match["noun"], column)
    generic = [column for noun, column in columns_by_noun.items() if noun in ("user", "item")]
    return generic or list(columns_by_noun.values())


def compute_coverage(column: Column, ids: Collection[str]) -> float:
    """Return the fraction of the distinct ids in `column` that are in `ids`."""
    column_ids = set(column.ids.values) - {""}
    return len(column_ids.intersection(ids)) / max(len(column_ids), 1)


def can_hold_ids(column: Column) -> bool:
    """Return whether the values could be ids: fractions, times, stars, flags and lists cannot."""
    if column.contains_type(dict, *LIST_TYPES):
        return False
    is_long = len(column) >= _MIN_ROWS_FOR_CARDINALITY
    try:
        numbers = column.finite_numbers
    except ValueError:  # Amounts with an ambiguous decimal mark.
        return False
    if len(numbers) > np.isinf(column.numbers).sum():
        is_time = any(start <= numbers.min() and numbers.max() < end for start, end in _TIME_RANGES)
        return bool(column.is_integer and not is_time and numbers.max() > (_MAX_STARS if is_long else 1))
    is_structured = column.compute_match_fraction(rf"{DATE}|[\[{{].*") > 0.5
    return not is_structured and len(column.text.values) >= (_MAX_STARS if is_long else 2)


def _assign_by_elimination(
    table: Table,
    candidates: Sequence[Column],
    users: list[Column],
    items: list[Column],
    known_item_ids: Collection[str],
) -> tuple[list[Column], list[Column]]:
    """Return the possible user and item columns, given those that options and names have assigned."""
    missing_role_count = (not users) + (not items)
    if not table.has_header:
        columns = table.drop_columns(*users, *items).columns
        if len(candidates) > missing_role_count and candidates[0].is_unique:  # Row numbers.
            columns.remove(candidates[0])
            candidates = candidates[1:]
        if candidates[:missing_role_count] == columns[:missing_role_count]:  # The conventional order.
            candidates = candidates[:missing_role_count]
        if len(candidates) == missing_role_count == 2:
            return _order_positional_ids(candidates[0], candidates[1], known_item_ids)
    # Each user has several items and each item several users, so neither column determines the other.
    for assigned in (*users, *items):
        candidates = [column for column in candidates if not column.is_determined_by(assigned.ids.codes)]
    if not items:
        items = [column for column in candidates if compute_coverage(column, known_item_ids) >= 0.5]
        items = items or list(candidates)
    if not users:
        repeating = [column for column in candidates if len(column.text.values) < len(column)]
        users = [column for column in repeating if [column] != items]
    return users, items


def _order_positional_ids(
    first: Column, second: Column, known_item_ids: Collection[str]
) -> tuple[list[Column], list[Column]]:
    """Return the possible users and items. Users come first, except in Amazon's files or by the item ids."""
    if not known_item_ids:
        is_item_first = (
            first.compute_match_fraction(_AMAZON_ITEM_ID) > 0.5
            and second.compute_match_fraction(_AMAZON_USER_ID) > 0.5
        )
        return ([second], [first]) if is_item_first else ([first], [second])
    first_overlap, second_overlap = (compute_overlap(column, known_item_ids) for column in (first, second))
    if first_overlap <= second_overlap or compute_coverage(first, known_item_ids) < 0.5:
        return [first], [second]
    if compute_coverage(second, known_item_ids) < 0.9 <= first_overlap or second_overlap < 0.1:
        return [second], [first]
    if first_overlap < 1.1 * second_overlap:
        return [first], [second]
    return [first, second], [second, first]


def compute_overlap(column: Column, ids: Collection[str]) -> float:
    """Return the Jaccard index of the distinct ids in `column` and `ids`."""
    column_ids = set(column.ids.values) - {""}
    return len(column_ids.intersection(ids)) / max(len(column_ids.union(ids)), 1)


def _holds_item_lists(column: Column, known_item_ids: Collection[str]) -> bool:
    """Return whether the cells are lists: in brackets, of known ids, or long, distinct and of codes."""
    if column.contains_type(*LIST_TYPES):
        return True
    if not np.isinf(column.numbers).any():
        return False
    if column.compute_match_fraction(r"\[.*\]") == 1:
        return True
    if column.list_separator is None or column.compute_match_fraction(f"{DATE}|{OBJECT}"):
        return False
    lists = [cell for cell in column.split_lists() if len(cell) > 1]
    elements = [str(element) for cell in lists for element in cell]
    known_count = sum(element in known_item_ids for element in elements)
    are_codes = all(re.fullmatch(r"\S*\d\S*", element) for element in elements)
    is_distinct = len(column.text.values) > len(column) / 2 or len(set(map(len, lists))) > 2
    return known_count > len(elements) / 2 or (are_codes and is_distinct and len(elements) > 2 * len(lists))


def _expand_item_lists(table: Table, options: ReadOptions, known_item_ids: Collection[str]) -> Table:
    """Give each element of a column of item lists a row. `12:4` and `N12-1` add a column of ratings."""
    named = (
        table.find_named(names.ITEM)
        if options.item_column is None
        else [table.get_column(options.item_column)]
    )
    candidates = named or table.drop_columns(*table.find_named(names.USER, *_NON_ID_NAMES)).columns
    list_columns = [column for column in candidates if _holds_item_lists(column, known_item_ids)]
    if not list_columns or (named and len(list_columns) < len(named)):
        return table
    if not named:
        other_ids = [column for column in table.drop_columns(*list_columns).columns if can_hold_ids(column)]
        if sum(not column.is_unique for column in other_ids) > 1:
            return table
    if len(list_columns) > 1:
        problem = f"several columns hold lists. Set {format_option('item_column')} to one of them."
        raise_role_error(problem, table, item_column=list_columns[-1])

    (list_column,) = list_columns
    list_column.reject_cells(
        list_column.text.match_cells(r"\[\s*\{.*"), "is a list of objects. Give each its own row."
    )
    lists = [cell if len(cell) else [""] for cell in list_column.split_lists()]
    row_indices = np.repeat(np.arange(len(lists)), list(map(len, lists)))
    elements = pd.Series(
        [element for cell in lists for element in cell], list_column.cells.index[row_indices], object
    )
    item = replace(list_column, name=list_column.name if named else "item", cells=elements)
    rating_columns = []
    if item.compute_match_fraction(r"\w+(:-?[\d.]+|-[01])") == 1:
        parts = elements.str.extract(r"(\w+)[:-](.*)")
        item = replace(item, cells=parts[0])
        rating_columns.append(replace(item, name="rating", cells=parts[1]))
    columns = [item if column is list_column else column.select_rows(row_indices) for column in table.columns]
    return Table(table.name, columns + rating_columns)
