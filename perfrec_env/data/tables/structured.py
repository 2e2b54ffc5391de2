"""Read the formats that describe their own structure: JSON, Parquet and Matrix Market."""

import ast
import io
import json
import re
import sys
from collections.abc import Iterable, Iterator
from itertools import batched
from typing import Any

import pandas as pd

from perfrec_env import parsing
from perfrec_env.data.tables import limits
from perfrec_env.data.tables.delimited import ColumnFilter
from perfrec_env.data.tables.sources import File, convert_matrix

_RECORDS_PER_BATCH = 2000
_BYTES_PER_VALUE = 4


def parse_json_lines(source: str, sample: str, lines: Iterable[str]) -> Iterator[tuple[int, Any]]:
    """Yield each line's number and value. A `sample` with single quotes marks Python literals."""
    parse = ast.literal_eval if re.match(r"\s*\{\s*u?'", sample) else json.loads
    for line_number, line in enumerate(lines, 1):
        if line.isspace():
            continue
        try:
            record = parse(line.strip())
        except RecursionError:
            raise parsing.create_nesting_error(f"{source}, line {line_number}") from None
        except ValueError, SyntaxError, TypeError:
            record = None  # collect_records reports it.
        if line.count("[") + line.count("{") > parsing.MAX_NESTING_DEPTH:
            parsing.validate_nesting(record, f"{source}, line {line_number}")
        yield line_number, record


def collect_records(
    source: str, records: Iterable[tuple[int, Any]], should_load: ColumnFilter
) -> pd.DataFrame:
    """Gather numbered JSON objects into a table. Fields that fail `should_load` repeat their first value."""
    first_values: dict[str, Any] = {}

    def extract_fields(number: int, record: Any) -> tuple[int, dict[str, Any]]:
        if not isinstance(record, dict):
            raise ValueError(
                f"{source}, line {number}: not a complete JSON object. The file must hold one on each line, "
                "or be one array of them; if it was cut short, get a fresh copy."
            )
        for name, value in record.items():
            first_value = first_values.setdefault(name, value)
            if not should_load(name):
                record[name] = first_value
            elif isinstance(value, str):
                record[name] = sys.intern(value)
        limits.validate_column_count(source, len(first_values))
        return number, record

    batches = map(
        dict, batched((extract_fields(*entry) for entry in records), _RECORDS_PER_BATCH, strict=False)
    )
    frames = [pd.DataFrame(list(batch.values()), index=list(batch), dtype=object) for batch in batches]
    return pd.concat(frames) if frames else pd.DataFrame()


def read_parquet(file: File, should_load: ColumnFilter) -> pd.DataFrame:
    """Read a Parquet file. Columns that fail `should_load` are empty."""
    import duckdb

    # DuckDB expands glob patterns in paths, and a name such as "ratings [1].parquet" is one.
    path = re.sub(r"[\[*?]", r"[\g<0>]", str(file))
    size_query = (
        f"SELECT coalesce(sum(greatest(total_uncompressed_size, {_BYTES_PER_VALUE} * num_values)), 0) "
        "FROM parquet_metadata(?)"
    )
    try:
        with duckdb.connect() as connection:
            limits.validate_expanded_size(file, connection.execute(size_query, [path]).fetchall()[0][0])
            relation = connection.read_parquet(path, hive_partitioning=False)
            limits.validate_column_count(file.name, len(relation.columns))
            expressions = []
            for number, (name, column_type) in enumerate(
                zip(relation.columns, relation.types, strict=True), 1
            ):
                # A DECIMAL would arrive as a float, and a long id would lose digits.
                cast = "::VARCHAR" if column_type.id == "decimal" else ""
                expressions.append(f"#{number}{cast}" if should_load(name) else "NULL")
            frame: pd.DataFrame = relation.project(", ".join(expressions)).df()
            return frame.set_axis(relation.columns, axis=1).set_axis(frame.index + 1)
    except duckdb.Error as error:
        cause = str(error).splitlines()[0]
        raise ValueError(f"{file.name} is not a readable Parquet file ({cause}). Export it again.") from None


def read_matrix_market(source: str, content: bytes, table_name: str) -> pd.DataFrame:
    """Read a Matrix Market file of users by items, whose ids count from 1."""
    import scipy.io

    try:
        _, _, entry_count, *_ = scipy.io.mminfo(io.BytesIO(content))
        if entry_count > len(content):
            raise ValueError(f"it declares {entry_count:,} entries in {len(content):,} bytes")
        matrix = scipy.io.mmread(io.BytesIO(content), spmatrix=False)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{source} is not a valid Matrix Market file: {error}.") from None
    return convert_matrix(matrix, table_name, first_id=1)
