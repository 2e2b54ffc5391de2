"""Read a source into a table, with the parser for its format."""

import gzip
import lzma
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import PurePath
from urllib.parse import unquote

import pandas as pd

from perfrec_env import parsing
from perfrec_env.data.log import BuildLog
from perfrec_env.data.settings import format_option
from perfrec_env.data.tables import limits, structured
from perfrec_env.data.tables.cells import normalize_text
from perfrec_env.data.tables.columns import INDEX_COLUMN_NAME, Column, Table
from perfrec_env.data.tables.delimited import ColumnFilter, read_delimited
from perfrec_env.data.tables.options import ReadOptions
from perfrec_env.data.tables.sources import File, Source
from perfrec_env.progress import show_progress

_SAMPLE_CHARACTERS = 1 << 18
_PARQUET_SUFFIXES = (".parquet", ".pq")
_JSON_NAME = re.compile(r"(?i).*\.(json|jsonl|ndjson)(\.(gz|bz2|xz))?")
_UNSUPPORTED_NAME = re.compile(r"(?i).*\.(xlsx?|ods|zip|tar(\.\w+)?|npy|npz|mat|pkl|pickle|feather|db)")


def read_table(
    source: Source,
    table_name: str,
    options: ReadOptions,
    log: BuildLog,
    should_load: ColumnFilter = lambda name: True,
) -> Table:
    """Read one table, which may be split over several files.

    Args:
        source: A result of `resolve_source`.
        table_name: What the table holds, such as `"ratings"`. A DataFrame of `"items"` gets its index as a
            last column.
        options: The encoding, delimiter and decimal mark.
        log: Receives the lines that are not part of the table.
        should_load: Whether the cells of the column with a given name are needed. The other columns of a
            file keep their name and position, but hold a placeholder, so that long text takes no memory.

    Returns:
        The table.

    Raises:
        ValueError: If the source is not a valid table, or exceeds a limit.
    """
    if isinstance(source, pd.DataFrame):
        name = f"the {table_name} DataFrame"
        location_unit = "row"
        levels = [level for level in source.index.names if level is not None and level not in source.columns]
        frame = source.reset_index(levels) if levels else source
        frame = frame.set_axis(range(1, len(frame) + 1))
        if pd.api.types.is_integer_dtype(frame.columns):
            frame = frame.set_axis([""] * frame.shape[1], axis=1)
    else:
        name = source[0].name + (f" and {len(source) - 1} more" if len(source) > 1 else "")
        location_unit = "row" if source[0].suffix.lower() in _PARQUET_SUFFIXES else "line"
        frames = [_read_file(file, table_name, options, cache(should_load), log) for file in source]
        frame = _concatenate_parts(source, frames)
    if frame.empty:
        raise ValueError(f"{name} has no data rows. Check how it was made.")

    column_names = [normalize_text(label) or f"column {number}" for number, label in enumerate(frame, 1)]
    for column_name, count in Counter(map(str.casefold, column_names)).items():
        if count > 1:
            raise ValueError(f"{name} has two columns named {column_name!r}. Rename or remove one.")
    # Files with semicolons come from locales in which 1.234 may be an integer.
    decimal = options.decimal or (None if frame.attrs.get("delimiter") == ";" else "default")
    columns = [
        Column(name, column_name, frame.iloc[:, index], location_unit, decimal)
        for index, column_name in enumerate(column_names)
    ]
    if isinstance(source, pd.DataFrame) and table_name == "items" and source.index.names == [None]:
        columns.append(Column(name, INDEX_COLUMN_NAME, pd.Series(source.index, frame.index), location_unit))
    return Table(name, columns)


def _read_file(
    file: File, table_name: str, options: ReadOptions, should_load: ColumnFilter, log: BuildLog
) -> pd.DataFrame:
    if _UNSUPPORTED_NAME.fullmatch(file.name):
        raise ValueError(f"{file.name} is not a CSV, TSV, Parquet or JSON file. Save the table as one.")
    try:
        with show_progress(f"Reading {file.name}"):
            if file.suffix.lower() in _PARQUET_SUFFIXES:
                return structured.read_parquet(file, should_load)
            return _read_text_file(file, table_name, options, should_load, log)
    except UnicodeError as error:
        advice = f"Save it as UTF-8, or set {format_option('encoding')}."
        raise ValueError(f"{file.name} is not {options.encoding} text ({error}). {advice}") from None
    except (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, lzma.LZMAError) as error:
        raise ValueError(f"{file.name} is corrupt ({error}). Get a fresh copy.") from None
    except MemoryError:
        raise ValueError(f"{file.name} does not fit in memory. Remove rows or columns from it.") from None


def _read_text_file(
    file: File, table_name: str, options: ReadOptions, should_load: ColumnFilter, log: BuildLog
) -> pd.DataFrame:
    with limits.open_text(file, options.encoding) as stream:
        sample = stream.read(_SAMPLE_CHARACTERS) + stream.readline(_SAMPLE_CHARACTERS)
    if not sample.strip():
        raise ValueError(f"{file.name} is empty. Export it again.")
    is_json = _JSON_NAME.fullmatch(file.name) or re.match(r"""\s*\[?\s*\{\s*u?["']""", sample)
    with limits.open_text(file, options.encoding) as stream:
        if is_json and sample.lstrip().startswith("["):
            records = parsing.parse_json(stream.read(parsing.MAX_JSON_BYTES + 1), file.name)
            return structured.collect_records(file.name, enumerate(records, 1), should_load)
        limits.validate_text_size(file)
        if is_json:
            records = structured.parse_json_lines(file.name, sample, stream)
            return structured.collect_records(file.name, records, should_load)
        if sample.startswith("%%MatrixMarket"):
            return structured.read_matrix_market(file.name, stream.read().encode(), table_name)
        return read_delimited(file.name, sample, stream, options, should_load, log)


def _concatenate_parts(files: Sequence[File], frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Join the parts of a table. A part without a header takes that of the others."""
    parts = [(file, frame) for file, frame in zip(files, frames, strict=True) if not frame.empty]
    if len(parts) < 2:
        return parts[0][1] if parts else frames[0]
    header = max((list(frame.columns) for _, frame in parts), key=any)
    partitions = pd.DataFrame([_parse_partition_keys(file) for file, _ in parts]).dropna(axis=1)
    partition_names = [name for name in partitions if name not in header and partitions[name].nunique() > 1]
    named_frames = []
    for index, (file, frame) in enumerate(parts):
        if len(header) != frame.shape[1] or (any(frame.columns) and set(header) != set(frame.columns)):
            raise ValueError(
                f"{file.name} and the other parts differ in their columns. Name one table's files."
            )
        named_frame = frame if any(frame.columns) else frame.set_axis(header, axis=1)
        named_frames.append(
            named_frame.assign(**{str(name): partitions[name][index] for name in partition_names})
        )
    return pd.concat(named_frames, keys=[file.name for file, _ in parts])


def _parse_partition_keys(file: File) -> dict[str, str]:
    """Return the columns that Hive partitioning stores in directory names, such as `rating=4`."""
    assignments = [directory.partition("=") for directory in PurePath(str(file)).parent.parts]
    return {
        name: unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "")
        for name, equals, value in assignments
        if equals
    }
