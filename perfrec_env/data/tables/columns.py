"""Tables, and columns that can be viewed as text, ids, numbers or lists. Each view covers every cell."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from perfrec_env.data.dataset import BoolArray, FloatArray, IndexArray
from perfrec_env.data.log import format_examples
from perfrec_env.data.settings import format_option
from perfrec_env.data.tables.cells import (
    LIST_TYPES,
    MISSING_MARKERS,
    OBJECT,
    find_list_separator,
    flatten_cell,
    get_id_sort_key,
    normalize_text,
    normalize_token,
    parse_numbers,
    split_cell,
)
from perfrec_env.data.tables.names import matches_name, normalize_name

INDEX_COLUMN_NAME = "(index)"


class Factorized(NamedTuple):
    """Cells as indices (`codes`) into their distinct `values`."""

    codes: IndexArray
    values: list[str]

    def replace_values(self, values: Sequence[str]) -> Factorized:
        """Replace each distinct value, and merge those that become equal."""
        codes, distinct_values = pd.factorize(np.array(values, dtype=object))
        is_unmerged = len(distinct_values) == len(self.values)
        return Factorized(self.codes if is_unmerged else codes[self.codes], distinct_values.tolist())

    def get_indices(self, ids: Sequence[str]) -> IndexArray:
        """Return each cell's index in `ids`, or -1."""
        return pd.Index(list(ids)).get_indexer(pd.Index(self.values))[self.codes]

    def get_distinct(self, row_mask: BoolArray) -> list[str]:
        """Return the distinct values in the selected rows, in id order."""
        codes = np.flatnonzero(np.bincount(self.codes[row_mask]))
        return sorted((self.values[code] for code in codes), key=get_id_sort_key)

    def match_cells(self, pattern: str) -> BoolArray:
        """Return a mask of the cells that match `pattern` in full."""
        value_mask: BoolArray = np.array(list(map(re.compile(pattern).fullmatch, self.values)), dtype=bool)
        return value_mask[self.codes] if value_mask.any() else np.zeros(len(self.codes), dtype=bool)


@dataclass(frozen=True, eq=False)
class Column:
    """One column of a table.

    Attributes:
        source: The name of the table.
        name: The column's name, or `column 1`, `column 2` and so on if it has none.
        cells: The cells, indexed by their line or row number in the source.
        location_unit: What the index of `cells` counts: `"line"` or `"row"`.
        decimal: The decimal mark, for a column whose cells leave it open. With `"default"`, `1.234` is a
            fraction and `1,234` an error. With `None`, both are errors.
    """

    source: str
    name: str
    cells: pd.Series[Any] = field(repr=False)
    location_unit: str = "line"
    decimal: str | None = "default"

    @cached_property
    def key(self) -> str:
        """The normalized name."""
        return normalize_name(self.name)

    @property
    def is_named(self) -> bool:
        """Whether the source gave the column a name."""
        return self.name != INDEX_COLUMN_NAME and not re.fullmatch(r"column \d+", self.name)

    @property
    def is_unique(self) -> bool:
        """Whether each line of the source has a different value."""
        return len(self.text.values) == self.cells.index.nunique()

    @property
    def is_row_number(self) -> bool:
        """Whether the cells count up from 0 or 1."""
        first_value = self.text.values[0]
        if first_value not in ("0", "1"):
            return False
        return self.text.values == [str(int(first_value) + index) for index in range(len(self))]

    @property
    def is_integer(self) -> bool:
        """Whether no number in the column has a fractional part."""
        return not (self.finite_numbers % 1).any()

    @cached_property
    def text(self) -> Factorized:
        """The cells after `normalize_text`. An empty cell is `""`."""
        is_hashable = not self.contains_type(dict, bytearray, *LIST_TYPES)
        hashable_cells = self.cells if is_hashable else self.cells.map(normalize_text, na_action="ignore")
        codes, distinct_values = pd.factorize(hashable_cells)
        values = [normalize_text(value) for value in distinct_values.tolist()]
        if (codes < 0).any():
            values.append("")  # pandas gives missing cells the code -1.
            codes[codes < 0] = len(values) - 1
        return Factorized(codes, values).replace_values(values)

    @cached_property
    def tokens(self) -> Factorized:
        """The cells after `normalize_token`."""
        return self.text.replace_values([normalize_token(value) for value in self.text.values])

    @cached_property
    def ids(self) -> Factorized:
        """The cells as ids. They stay text, so `007` differs from `7`. A missing id is `""`."""
        text = self.text
        self.reject_cells(
            text.match_cells(r"\d(\.\d+)?[eE]\+\d+"), "is an id rounded like a number. Export ids as text."
        )
        self.reject_cells(text.match_cells(OBJECT), "should be a single id. Give each field its own column.")
        if all(re.fullmatch(r"\d+(\.0+)?", id_) or id_.casefold() in MISSING_MARKERS for id_ in text.values):
            # pandas saves integers as 12.0 once their column has a missing value.
            return text.replace_values(
                [id_.split(".")[0] if id_[:1].isdigit() else "" for id_ in text.values]
            )
        markers = MISSING_MARKERS - {"na", "none"}  # These two are plausible codes and names.
        return text.replace_values(["" if id_.casefold() in markers else id_ for id_ in text.values])

    @cached_property
    def numbers(self) -> FloatArray:
        """The cells as numbers, with NaN for a missing cell and inf for one that is not a number."""
        dtype = self.cells.dtype
        if pd.api.types.is_numeric_dtype(dtype):
            return self.cells.to_numpy(dtype=np.float64, na_value=np.nan)
        if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
            return np.where(self.cells.isna(), np.nan, self.cells.cat.codes)
        if self.decimal in ("default", "."):
            with suppress(ValueError):  # The common case of plain numbers needs no patterns.
                return np.array([float(value or "nan") for value in self.text.values])[self.text.codes]
        return self._parse_tokens()[self.tokens.codes]

    @cached_property
    def finite_numbers(self) -> FloatArray:
        """The cells that are numbers."""
        return self.numbers[np.isfinite(self.numbers)]

    @cached_property
    def list_separator(self) -> str | None:
        """The character between the list elements in a cell, if any."""
        return find_list_separator(self.text.values)

    @cached_property
    def _cell_types(self) -> set[type]:
        return set(map(type, self.cells.to_numpy())) if self.cells.dtype == object else set()

    def __len__(self) -> int:
        return len(self.cells)

    def contains_type(self, *types: type) -> bool:
        """Return whether any cell is an instance of one of `types`."""
        return any(issubclass(cell_type, types) for cell_type in self._cell_types)

    def select_rows(self, rows: BoolArray | IndexArray) -> Self:
        """Return a column of the selected rows."""
        return replace(self, cells=self.cells.iloc[rows])

    def format_location(self, row_index: int | np.integer[Any]) -> str:
        """Return the position of a row in its source, such as `line 7`."""
        label = self.cells.index[int(row_index)]
        if isinstance(label, tuple):
            file_name, number = label
            return f"{self.location_unit} {number} of {file_name}"
        return f"{self.location_unit} {label}"

    def reject_cells(self, invalid_mask: BoolArray, problem: str) -> None:
        """Raise a `ValueError` that quotes the first cell in `invalid_mask`, if there is one."""
        if invalid_mask.any():
            row_index = int(invalid_mask.argmax())
            value = normalize_text(self.cells.iloc[row_index])
            location = self.format_location(row_index)
            raise ValueError(f"{self.source}, {location}, column {self.name!r}: {value!r:.80} {problem}")

    def require_numbers(self, advice: str = "Correct the cell or leave it empty.") -> FloatArray:
        """Return `numbers`, or raise `ValueError` for a cell that is neither a number nor missing."""
        self.reject_cells(np.isinf(self.numbers), f"is not a finite number. {advice}")
        return self.numbers

    def compute_match_fraction(self, pattern: str) -> float:
        """Return the fraction of the non-missing `tokens` that match `pattern`."""
        is_filled = ~self.tokens.match_cells("")
        return float((self.tokens.match_cells(pattern) & is_filled).sum() / max(int(is_filled.sum()), 1))

    def is_determined_by(self, group_codes: IndexArray) -> bool:
        """Return whether the non-missing cells are equal within each group."""
        is_filled = ~self.tokens.match_cells("")
        pair_codes = group_codes[is_filled] * len(self.tokens.values) + self.tokens.codes[is_filled]
        return len(pd.unique(pair_codes)) == len(pd.unique(group_codes[is_filled]))

    def split_lists(self, separator: str | None = None) -> list[Any]:
        """Return each cell as a flat list, whether it is stored as one or written like `a|b` or `["a"]`."""
        if self.contains_type(dict, *LIST_TYPES):
            return [flatten_cell(cell) for cell in self.cells]
        lists = [split_cell(value, separator or self.list_separator) for value in self.text.values]
        return [lists[code] for code in self.text.codes]

    def _parse_tokens(self) -> FloatArray:
        """Parse the distinct tokens with the decimal mark under which more of them are numbers."""
        with_point = parse_numbers(self.tokens.values, ".")
        with_comma = parse_numbers(self.tokens.values, ",")
        comma_advantage = np.isinf(with_point).sum() - np.isinf(with_comma).sum()
        if comma_advantage:
            return with_comma if comma_advantage > 0 else with_point
        differs = np.isfinite(with_point) & np.isfinite(with_comma) & (with_point != with_comma)
        if self.decimal is None or (
            self.decimal == "default" and "," in self.tokens.values[differs.argmax()]
        ):
            problem = f"could hold a decimal mark or a thousands mark. Set {format_option('decimal')}."
            self.reject_cells(differs[self.tokens.codes], problem)
        return with_comma if self.decimal == "," else with_point


class Table(NamedTuple):
    """The contents of one input table.

    Attributes:
        name: The table's name in messages.
        columns: Its columns, of equal length.
    """

    name: str
    columns: list[Column]

    @property
    def has_header(self) -> bool:
        """Whether any column has a name."""
        return any(column.is_named for column in self.columns)

    def find_named(self, *patterns: str) -> list[Column]:
        """Return the columns whose normalized names match one of the regular expressions `patterns`."""
        return [column for column in self.columns if matches_name(column.name, *patterns)]

    def get_column(self, name: str | int) -> Column:
        """Return the column with this name, or with this number counted from 1."""
        key = normalize_name(str(name))
        named = [column for column in self.columns if column.key == key]
        exact = [column for column in named if column.name == name]
        numbered = [column for number, column in enumerate(self.columns, 1) if str(number) == key]
        return (exact or named or numbered or self.get_columns([str(name)]))[0]

    def get_columns(self, wildcard_names: Sequence[str]) -> list[Column]:
        """Return the columns with these names, and raise `ValueError` for a name that matches none."""
        columns: list[Column] = []
        for name in map(str, wildcard_names):
            matches = [column for column in self.columns if fnmatchcase(column.name.lower(), name.lower())]
            matches = matches or self.find_named(f"(column)?{normalize_name(name)}")
            if not matches:
                available = format_examples([column.name for column in self.columns], 30)
                raise ValueError(f"{self.name}: found no column {name!r}. Choose from {available}.")
            columns += matches
        return columns

    def drop_columns(self, *columns: Column | None) -> Table:
        """Return a table of the other columns."""
        dropped = set(columns)
        return Table(self.name, [column for column in self.columns if column not in dropped])
