"""Read delimited text with `pandas.read_csv`."""

import csv
import io
import re
from collections.abc import Callable
from functools import partial
from itertools import islice
from statistics import mode
from typing import IO

import numpy as np
import pandas as pd

from perfrec_env.data.log import BuildLog, format_examples
from perfrec_env.data.settings import format_option
from perfrec_env.data.tables import dialects, limits
from perfrec_env.data.tables.dialects import Dialect, Row
from perfrec_env.data.tables.options import ReadOptions

ColumnFilter = Callable[[str], bool]

_TOTAL_LABEL = r"(?i)((grand )?totals?|sum):?\s*"
_ITEM_HEADING = r"\d+:\s*"


def read_delimited(
    source: str, sample: str, stream: IO[str], options: ReadOptions, should_load: ColumnFilter, log: BuildLog
) -> pd.DataFrame:
    """Read the table in a delimited text file.

    Args:
        source: The name of the file.
        sample: The first lines of the file, from which its dialect and header are chosen.
        stream: The whole file, which must be seekable.
        options: The delimiter, if it is given, and the column names that identify a header.
        should_load: Whether to load the column with a given name. Other columns repeat their first cell.
        log: Receives the lines that are not part of the table.

    Returns:
        The data rows as text, indexed by line number. A column without a name is named `""`.

    Raises:
        ValueError: If the file holds no table, a quote is left open, or a row has the wrong length.
    """
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_LINE_BYTES))
    known_delimiter = options.delimiter or dialects.choose_delimiter(sample)
    delimiter = known_delimiter or ","
    if len(delimiter.encode()) > 1:  # The C parser of pandas splits at one byte.
        text = stream.read().replace("\t", " ").replace(delimiter, "\t")
        stream = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8")
        sample = sample.replace("\t", " ").replace(delimiter, "\t")
        delimiter = "\t"
    dialect = dialects.choose_quoting(sample, delimiter)
    rows = dialects.parse_sample(sample, dialect)
    if known_delimiter is None or not any(any(row[1:]) for row in rows):
        raise ValueError(
            f"{source} is not a table with a known delimiter: it starts with {sample.strip()[:40]!r}. "
            f"Save it as CSV, or set {format_option('delimiter')}."
        )
    has_item_headings = re.match(rf"\s*{_ITEM_HEADING}\n", sample) is not None
    header, start = ([], 0) if has_item_headings else dialects.find_header(rows, options.role_columns)
    preamble = [" ".join(row).strip() for row in rows[: start - bool(header)] if any(row)]
    log.record_dropped(len(preamble), "line", f"of {source} above the table: {format_examples(preamble)}")
    header = header or re.findall(r"(?im)^@attribute\s+'?([^\s']+)", sample)  # ARFF

    body = [row for row in rows[start:] if any(row[1:])] or [header]
    widths = list(map(len, body))
    has_unique_ids = len({tuple(row[:1]) for row in body}) == len(body)
    if len(header) <= 2 < len(set(widths)) and widths.count(mode(widths)) < 0.7 * len(body):
        if not has_unique_ids:
            raise ValueError(f"{source}: the lines are lists with no id of their own. Give each pair a row.")
        return _read_item_lists(stream, dialect, start, header or ["", ""])
    # If the first cell never repeats, the column without a name may be the first one, as R writes it.
    if not (header and has_unique_ids):
        header += [""] * (mode(widths) - len(header))
    max_width = max(*widths, len(header))
    placeholders = {
        index: cell
        for index, (name, cell) in enumerate(zip(header, body[0], strict=False))
        if not should_load(name)
    }
    frame = _parse_table(source, stream, dialect, start, header, max_width, placeholders)
    if has_item_headings:
        is_heading = frame[0].str.fullmatch(_ITEM_HEADING)
        frame.insert(1, "item", frame[0].where(is_heading).str.strip(": ").ffill())
        frame = frame[~is_heading]
        header.append("")
    frame = _select_data_rows(source, frame.set_axis(header, axis=1), should_load, log)
    frame.attrs["delimiter"] = delimiter
    return frame


def _parse_table(
    source: str,
    stream: IO[str],
    dialect: Dialect,
    start: int,
    header: Row,
    max_width: int,
    placeholders: dict[int, str],
) -> pd.DataFrame:
    """Parse the rows from index `start`. The non-empty cells of some columns become their `placeholders`."""
    limits.validate_column_count(source, max_width)
    stream.seek(0)
    line_count = limits.count_lines(source, stream, max_width)
    stream.seek(0)
    for _ in islice(dialect.parse_rows(stream), start):
        pass
    try:
        frame = pd.read_csv(
            stream,
            names=range(max_width + 1),  # The extra column receives the first cell of any excess.
            dtype={index: object for index in range(max_width + 1) if index not in placeholders},
            converters={index: partial(_replace_cell, cell) for index, cell in placeholders.items()},
            na_filter=False,
            skip_blank_lines=False,
            iterator=False,
            chunksize=None,
            **dialect._asdict(),
        )
    except pd.errors.ParserError as error:
        last_line = _locate_rows(source, stream, dialect, start, header)[-1]
        if "Expected" in str(error):  # The excess cells are empty, since `_locate_rows` accepted them.
            return _parse_table(source, stream, dialect, start, header, 2 * max_width, placeholders)
        raise ValueError(f"{source}, line {last_line}: a quote is left open ({error}). Close it.") from None
    frame = pd.DataFrame({index: pd.Categorical.from_codes(*pd.factorize(frame[index])) for index in frame})
    is_filled = frame.ne("").to_numpy()
    # pandas pads short rows, and does not count the lines inside quotes.
    may_be_short = is_filled[:, 1:].any(axis=1) & ~is_filled[:, len(header) - 1]
    if may_be_short.any() or is_filled[:, len(header) :].any() or start + len(frame) != line_count:
        frame.index = pd.Index(_locate_rows(source, stream, dialect, start, header))
    else:
        frame.index += start + 1
    return frame.iloc[:, : len(header)]


def _replace_cell(placeholder: str, cell: str) -> str:
    return cell and placeholder


def _locate_rows(source: str, stream: IO[str], dialect: Dialect, start: int, header: Row) -> list[int]:
    """Return each row's line number, and raise `ValueError` for a wrong length or an open quote."""
    min_width = max((number for number, name in enumerate(header, 1) if name), default=len(header))
    mark = re.escape(dialect.delimiter)
    has_row_of_cells = rf"(?=(?:[^{mark}]*{mark}){{{len(header) - 1}}})"
    table_rows = re.compile(rf"{has_row_of_cells}.*(\n[^\s{mark}]+{mark}\S.*)+\n?")
    stream.seek(0)
    reader = csv.reader(stream, **dialect._asdict())
    line_numbers = [1]
    try:
        for index, row in enumerate(reader):
            is_ragged = (len(row) < min_width and any(row[1:])) or any(row[len(header) :])
            spans_lines = reader.line_num > line_numbers[-1] or (is_ragged and row[-1].endswith("\n"))
            if spans_lines and (is_ragged or any(map(table_rows.fullmatch, row))):
                raise csv.Error
            if is_ragged and index >= start:
                raise ValueError(
                    f"{source}, line {reader.line_num}: {len(row)} cells, but the table has {len(header)} "
                    "columns. Complete the row or the header, put quotes around cells that hold the "
                    f"delimiter, or set {format_option('delimiter')}."
                )
            line_numbers.append(reader.line_num + 1)
    except csv.Error:
        raise ValueError(f"{source}, line {line_numbers[-1]}: a quote is left open. Close it.") from None
    return line_numbers[start:-1]


def _select_data_rows(
    source: str, frame: pd.DataFrame, should_load: ColumnFilter, log: BuildLog
) -> pd.DataFrame:
    """Drop blank rows, repeated headers, rows with nothing but a first cell, and a last row of totals."""
    labels = frame.iloc[:, 0]
    is_data = frame.iloc[:, 1:].ne("").any(axis=1).to_numpy(copy=True)
    if is_data.any():
        last_index = is_data.nonzero()[0][-1]
        is_data[last_index] = not re.fullmatch(_TOTAL_LABEL, labels.iloc[last_index])
    stray_lines = list(filter(str.strip, labels[~is_data]))
    log.record_dropped(len(stray_lines), "line", f"of {source} without data: {format_examples(stray_lines)}")
    name_masks = [
        frame.iloc[:, index].isin([name, f"\N{BYTE ORDER MARK}{name}"])
        for index, name in enumerate(frame.columns)
        if name and should_load(name)
    ]
    return frame[is_data & ~np.all(name_masks, axis=0) if name_masks else is_data]


def _read_item_lists(stream: IO[str], dialect: Dialect, start: int, header: Row) -> pd.DataFrame:
    """Read lines of an id and any number of items as rows of an id and one list."""
    rows = islice(enumerate(dialect.parse_rows(stream), 1), start, None)
    lists = {number: (row[0], f"[{' '.join(row[1:])}]") for number, row in rows if any(row)}
    return pd.DataFrame(list(lists.values()), index=list(lists), columns=header, dtype=object)
