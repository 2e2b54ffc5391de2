"""Choose the delimiter, the quoting and the header of a delimited file from its first lines."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice, zip_longest
from statistics import median_low, mode
from typing import Any, NamedTuple

from perfrec_env.data.tables import names
from perfrec_env.data.tables.cells import is_number, normalize_text, normalize_token

Row = list[str]

_DELIMITERS = ("\t", "::", ";", ",", "|")  # On a tie, the one that is rarer inside cells comes first.
_QUOTED_CELL = re.compile(r'(?<![^\n\t;,| ])"[^"]*+(?:(?:""|(?<=\\)")[^"]*+)*+"(?![^\n\t;,| ])')
_COMMENT_PREFIXES = ("#", "%", "@")
_SAMPLE_ROW_COUNT = 256


class Dialect(NamedTuple):
    """The formatting parameters that `csv.reader` and `pandas.read_csv` share."""

    delimiter: str
    quoting: Any = csv.QUOTE_MINIMAL
    escapechar: str | None = None
    skipinitialspace: bool = True

    def parse_rows(self, lines: Iterable[str]) -> Iterator[Row]:
        """Return a `csv.reader` of `lines`."""
        return csv.reader(lines, **self._asdict())


def choose_delimiter(sample: str) -> str | None:
    """Return the delimiter that has the same count on the most lines, or `None` if most lines have none."""
    unquoted_sample = _QUOTED_CELL.sub("0", sample)
    lines = [line for line in unquoted_sample.split("\n")[:_SAMPLE_ROW_COUNT] if line.strip()]
    lines = [line for line in lines if not line.startswith(_COMMENT_PREFIXES)] or lines
    delimiters = [mark for mark in _DELIMITERS if sum(mark in line for line in lines) >= len(lines) / 2]
    if delimiters[:2] == [",", "|"]:  # Both are common inside cells, so more columns win their tie.
        delimiters.sort(key=unquoted_sample.count, reverse=True)
    if delimiters:
        return max(delimiters, key=lambda mark: _count_regular_lines(lines, mark))
    # Any text has spaces, so they delimit only lines that start with an id such as `7` or `u7`.
    return " " if sum(bool(re.match(r"\s*\S*\d", line)) for line in lines) > len(lines) / 2 else None


def choose_quoting(sample: str, delimiter: str) -> Dialect:
    """Return the dialect under which the most rows have the same length. In a TSV, quotes may be text."""
    dialects = [Dialect(delimiter), Dialect(delimiter, escapechar="\\")]
    if delimiter not in ",;":
        dialects.append(Dialect(delimiter, csv.QUOTE_NONE))
    if not re.search(f'(?m)(^|{re.escape(delimiter)}) *"', sample):
        return dialects[0] if delimiter in ",;" else dialects[-1]
    widths = {dialect: list(map(len, dialect.parse_rows(io.StringIO(sample)))) for dialect in dialects}
    # Ignoring the quotes around line breaks would give more rows, but shorter ones.
    min_width = mode([width for width in widths[dialects[0]] if width > 1] or [2])
    return max(
        dialects, key=lambda dialect: _count_mode(width for width in widths[dialect] if width >= min_width)
    )


def parse_sample(sample: str, dialect: Dialect) -> list[Row]:
    """Return the first rows of a file, with normalized cells."""
    rows = islice(dialect.parse_rows(io.StringIO(sample)), _SAMPLE_ROW_COUNT)
    return [[normalize_text(cell) for cell in row] for row in rows]


def find_header(rows: Sequence[Row], requested_names: Sequence[str]) -> tuple[Row, int]:
    """Find the header: the fullest row above the first data row, preferably with a conventional name.

    Above the columns that have digits, a header has mostly words, or one word and a conventional name.

    Args:
        rows: The first rows of the file.
        requested_names: Column names from options, which count as conventional.

    Returns:
        The header, which is empty if there is none, and the index of the first row below it.
    """
    body = [row for row in rows if any(row[1:])]
    body = body[len(body) // 2 :][:20]
    columns = list(zip_longest(*body, fillvalue=""))
    usual_classes = [
        median_low([*map(_classify_cell, filter(normalize_token, cells))] or [0]) for cells in columns
    ]
    requested_keys = [names.normalize_name(name) for name in requested_names if not name.isdecimal()]
    patterns = [*names.HEADER, *requested_keys]
    ranked_headers = []
    data_indices = []
    for index, cells in enumerate(rows):
        row = cells[1:] if cells[:1] == ["#"] and len(cells) > len(columns) else cells  # From numpy.savetxt.
        values = {cell for other in body if other != row for cell in other}
        has_name = any(names.matches_name(cell, *patterns) for cell in set(row) - values if cell)
        is_comment = "".join(cells).startswith(_COMMENT_PREFIXES)
        filled_count = sum(map(bool, row))
        if filled_count < 2 or (is_comment and not (has_name and len(row) == len(columns))):
            continue
        word_flags = [
            _classify_cell(cell) < usual_class
            for cell, usual_class in zip(row, usual_classes, strict=False)
            if usual_class and normalize_token(cell)
        ]
        is_numbered = row == ["", *map(str, range(len(row) - 1))]  # From pandas.
        min_word_count = min(1, len(word_flags)) if has_name else len(word_flags) // 2 + 1
        if (sum(word_flags) >= min_word_count or is_numbered) and not is_number(row[0]):
            ranked_headers.append((has_name, filled_count, -index, row))
        elif is_number(row[0]) or len(row) >= min(map(len, body)):
            data_indices.append(index)
            if not any(word_flags):
                break
    if not ranked_headers:
        return [], min(data_indices, default=0)
    _, _, negated_index, header = max(ranked_headers)
    return header, 1 - negated_index


def _classify_cell(cell: str) -> int:
    """Return 2 for a number, 1 for other text with a digit, and 0 for text without digits."""
    return 2 if is_number(cell) else int(any(map(str.isdigit, cell)))


def _count_regular_lines(lines: Iterable[str], delimiter: str) -> int:
    """Return how many lines have `delimiter` equally often, within one run of lines that have it."""
    counts = (line.count(delimiter) for line in lines)
    return max(_count_mode(run) for has_delimiter, run in groupby(counts, bool) if has_delimiter)


def _count_mode(values: Iterable[int]) -> int:
    """Return how often the commonest value occurs."""
    return max(Counter(values).values(), default=0)
