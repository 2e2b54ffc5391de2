"""Infer the kind of each item column: number, flag, category, tags or embedding."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from perfrec_env.data.item_rows import ItemRows
from perfrec_env.data.log import BuildLog, format_examples
from perfrec_env.data.tables import Column, ReadOptions, names
from perfrec_env.data.tables.cells import DATE, LIST_TYPES, OBJECT, normalize_text, normalize_token
from perfrec_env.data.tables.options import FEATURE_KINDS

_RECBOLE_KINDS = {"token": "category", "token_seq": "tags", "float_seq": "embedding"}
_EXCLUDED_NAMES = {
    "free text": rf"{names.FREE_TEXT}|.*(title|url)|name",
    "dates or row numbers": f"{names.TIME}|{names.ROW_NUMBER}",
    "coordinates": "lat(itude)?|longitude|lon|lng",
    "other items": r"(also|similar|related|boughttogether|buyafter).*",
}
_CODE_NAME = re.compile(r"(?i)((^|[\W_])no|(?<!pa)id|code|zip|sku|isbn\d*)$")
_AMOUNT = re.compile(r"[$€£¥]? ?\d+(\.\d+)? ?[a-z]{0,3}")
_MAX_FEW_VALUES = 12


def choose_feature_kinds(
    rows: ItemRows, options: ReadOptions, is_ratings_table: bool, log: BuildLog
) -> dict[Column, str]:
    """Choose the item columns to encode, and the kind of each.

    Args:
        rows: The rows of the item table.
        options: `features`, `ignore` and `kinds`, which override the inference.
        is_ratings_table: Whether the item table is also the table of ratings.
        log: Receives the kinds, and the reason for each column that is left out.

    Returns:
        One of `FEATURE_KINDS` for each column to encode.
    """
    table = rows.table
    requested = set(table.get_columns([name for name in (*options.features, *options.kinds) if name != "*"]))
    # Each column maps to its kind, to "auto", or to the reason for leaving it out.
    decisions = dict.fromkeys(table.columns, "not asked for")
    decisions |= dict.fromkeys(table.get_columns(options.features) or table.columns, "auto")
    for column, reason in _find_excluded_columns(rows, is_ratings_table).items():
        if decisions[column] == "auto" and column not in requested:
            decisions[column] = reason
    for name, kind in options.kinds.items():
        decisions |= dict.fromkeys(table.get_columns([name]), kind)
    decisions |= dict.fromkeys(table.get_columns(options.ignore), "ignored")

    undecided = [column for column, decision in decisions.items() if decision == "auto"]
    decisions |= dict.fromkeys(_find_embedding_columns(undecided), "embedding")
    for column in undecided:
        if decisions[column] == "auto":
            decisions[column] = _infer_kind(column, rows, is_requested=column in requested)
    used = [column for column, decision in decisions.items() if decision in FEATURE_KINDS]
    if len(used) == 1 and decisions[used[0]] == "number" and used[0] in undecided and used[0].is_integer:
        decisions[used[0]] = "category"  # A single number gives no direction, so these integers are codes.

    for decision in dict.fromkeys(decisions.values()):
        column_names = [column.name for column in decisions if decisions[column] == decision]
        listed = format_examples(column_names, 8)
        if decision in FEATURE_KINDS:
            log.chosen.append(f"{table.name}: {listed} read as {decision}")
        else:
            log.record_dropped(len(column_names), "column", f"of {table.name} ({decision}): {listed}")
    return {column: decisions[column] for column in used}


def read_tags(column: Column, kind: str, separator: str | None = None) -> list[list[str]]:
    """Return each row's tags in lower case. A `"category"` has one tag. Among codes like EU, NA is a code."""
    if kind == "tags":
        lists = column.split_lists(" " if column.name.endswith(":token_seq") else separator)
    else:
        lists = [[column.text.values[code]] for code in column.text.codes]
    texts = {tag: normalize_text(tag) for tags in lists for tag in tags}
    are_codes = all(re.fullmatch("[A-Z]{0,5}", text) for text in texts.values())
    tokens = {
        tag: "na" if are_codes and text == "NA" else normalize_token(text) for tag, text in texts.items()
    }
    return [[token for tag in tags if (token := tokens.get(tag))] for tags in lists]


def group_items_by_tag(rows: ItemRows, column: Column, kind: str) -> dict[str, set[int]]:
    """Return the indices of the items that have each tag."""
    items_by_tag: dict[str, set[int]] = {}
    for item_index, tags in zip(rows.item_indices.tolist(), read_tags(column, kind), strict=True):
        for tag in tags:
            items_by_tag.setdefault(tag, set()).add(item_index)
    return items_by_tag


def _find_excluded_columns(rows: ItemRows, is_ratings_table: bool) -> dict[Column, str]:
    """Return the columns that are left out unless an option names them, each with the reason."""
    table = rows.table
    reasons = dict.fromkeys(rows.find_coordinate_columns(), "coordinates")
    for reason, pattern in _EXCLUDED_NAMES.items():
        reasons |= dict.fromkeys(table.find_named(pattern), reason)
    if table.has_header:
        reasons |= {column: "no name" for column in table.columns if not column.is_named}
    varying = rows.find_varying_columns()
    tag_columns = [column for column in varying if names.matches_name(column.name, r".*(genre|tag)s?(id)?")]
    other_columns = [column for column in varying if column not in tag_columns]
    if is_ratings_table or set(table.find_named(names.USER)) & set(varying):
        reasons |= dict.fromkeys(other_columns, "of ratings")
    elif any(names.matches_name(column.name, f".*{names.TAGS}") for column in varying):
        # With a row for each tag, a number that varies is a count or a weight of the tag.
        weights = [
            column for column in other_columns if not names.matches_name(column.name, f".*{names.TAGS}")
        ]
        reasons |= {column: "weights of tags" for column in weights if not np.isinf(column.numbers).any()}
    return reasons


def _infer_kind(column: Column, rows: ItemRows, is_requested: bool) -> str:
    """Return the column's kind, or else the reason for leaving it out."""
    is_requested = is_requested or names.matches_name(column.name, f".*{names.TAGS}")
    has_lists = column.contains_type(*LIST_TYPES)
    if column.contains_type(dict, bytes, bytearray) or (
        not has_lists and column.compute_match_fraction(OBJECT) > 0.5
    ):
        return "tags" if is_requested else "nested objects"
    kind = _RECBOLE_KINDS.get(column.name.partition(":")[2])
    kind = kind or (_infer_list_kind(column) if has_lists else _infer_scalar_kind(column))
    if is_requested:
        return kind
    if kind == "number" and column.is_integer:
        values = pd.Series(column.numbers).groupby(rows.item_indices).first().dropna()
        is_serial = values.is_monotonic_increasing or 1e8 <= values.max() / 10 < values.min()
        if len(values) > 2 * _MAX_FEW_VALUES and values.is_unique and is_serial:
            return "identifiers"
    if kind in ("category", "tags"):
        item_counts = [len(items) for items in group_items_by_tag(rows, column, kind).values()]
        is_mostly_unique = item_counts.count(1) >= min(sum(item_counts) / 2, 0.9 * len(item_counts))
        if is_mostly_unique and (len(item_counts) > _MAX_FEW_VALUES or set(item_counts) <= {1}):
            return "mostly unique values"
    return kind


def _infer_scalar_kind(column: Column) -> str:
    dtype = column.cells.dtype
    if isinstance(dtype, pd.CategoricalDtype) and not dtype.ordered and dtype.categories.dtype.kind in "if":
        return "category"
    if column.compute_match_fraction(DATE) > 0.5:
        return "dates or row numbers"
    if _holds_comma_separated_codes(column):
        return "tags"
    numbers = column.finite_numbers
    word_count = len(np.unique(column.tokens.codes[np.isinf(column.numbers)]))
    amount_count = sum(bool(_AMOUNT.fullmatch(token)) for token in column.tokens.values)
    has_mixed_units = amount_count > len(column.tokens.values) / 2 and word_count > _MAX_FEW_VALUES
    if len(np.unique(numbers)) <= word_count and not has_mixed_units:
        if column.list_separator or column.compute_match_fraction(r"\[.*"):
            return _infer_list_kind(column)
        return "category" if word_count else "empty"
    if numbers.size and (np.isin(numbers, (0, 1)).all() or np.isin(numbers, (-1, 1)).all()):
        if word_count:
            return "category"  # Such as yes, no and partly.
        return "flag" if numbers.size < len(column) or np.ptp(numbers) else "constant"
    if column.is_integer and (_CODE_NAME.search(column.name) or names.matches_name(column.name, names.TAGS)):
        return "category"
    return "number" if word_count or np.ptp(numbers) else "constant"


def _holds_comma_separated_codes(column: Column) -> bool:
    """`12,15` is two codes, not a decimal, if the values after commas also occur first and never twice."""
    if column.decimal == "," or column.compute_match_fraction(r"\d+(,\d+)*") < 1:
        return False
    lists = [token.split(",") for token in column.tokens.values]
    later_codes = {code for codes in lists for code in codes[1:]}
    first_codes = {codes[0] for codes in lists}
    if not later_codes or any(len(set(codes)) < len(codes) for codes in lists):
        return False
    is_shared = len(later_codes & first_codes) > max(len(later_codes) / 2, 2)
    return is_shared or names.matches_name(column.name, f".*{names.TAGS}")


def _infer_list_kind(column: Column) -> str:
    """Lists of numbers are vectors if they have fractions or repeats. Lists of tag codes have neither."""
    lists = [cell for cell in column.split_lists() if len(cell)]
    if not lists:
        return "empty"
    elements = pd.Series(np.concatenate([np.asarray(cell, dtype=object) for cell in lists]))
    numbers = pd.to_numeric(elements, errors="coerce").astype(np.float64)
    if ((numbers % 1 > 0) | (numbers < 0)).mean() > 0.25:
        return "embedding"
    has_repeats = sum(len(set(cell)) < len(cell) for cell in lists) > len(lists) / 2
    return "embedding" if has_repeats and numbers.notna().all() else "tags"


def _find_embedding_columns(columns: Sequence[Column]) -> list[Column]:
    """Return numbered columns of fractions, such as `emb_0` and `emb_1`, that are signed or all small."""
    groups: dict[str, list[Column]] = {}
    for column in columns:
        match = re.fullmatch(r"(\D*)\d+", column.key)
        if match and not column.contains_type(*LIST_TYPES) and len(column.finite_numbers) > len(column) / 2:
            groups.setdefault(match[1], []).append(column)
    embedding_columns = []
    for group in groups.values():
        fractional = [column for column in group if not column.is_integer]
        is_small = all(column.finite_numbers.max() <= 10 for column in fractional)
        is_signed = any(column.finite_numbers.min() < 0 for column in fractional)
        if len(fractional) > 1 and (is_small or is_signed):
            embedding_columns += fractional + [column for column in group if not column.finite_numbers.any()]
    return embedding_columns
