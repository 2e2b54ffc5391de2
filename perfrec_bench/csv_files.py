"""CSV output in which user-supplied names cannot run as formulas, break a row, or collide with a column."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from perfrec_env.files import atomic_write

# Many real ids start with a dash. One with only letters, digits and dashes can call no function.
_FORMULA_PREFIX = re.compile(r"(?!-[\w-]*\Z)(\s*[=+\-@]|[\t\r])")


def deduplicate_names(reserved_names: Iterable[str], names: Iterable[str], prefix: str) -> list[str]:
    """Make column names distinct.

    Args:
        reserved_names: The names of the other columns.
        names: The requested names.
        prefix: Added to a name that is in use, repeatedly until the name is unique.

    Returns:
        A unique name for each of `names`, in order.
    """
    used_names = set(reserved_names)
    requested_names = list(names)
    unique_names = []
    for name in requested_names:
        if name in used_names:
            while name in used_names or name in requested_names:
                name = prefix + name
        used_names.add(name)
        unique_names.append(name)
    return unique_names


def write_csv(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write a table atomically, as UTF-8.

    Args:
        table: The rows. Text that a spreadsheet would run as a formula gets a leading apostrophe.
        path: The file, which is replaced if it exists.
    """
    with atomic_write(path) as temporary_path:
        append_csv(table, temporary_path)


def append_csv(table: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Append the rows of `table` to `path`, escaped as by `write_csv`. An empty file gets a header."""
    escaped = table.copy(deep=False)
    for column in table.select_dtypes(exclude=["number", "bool"]).columns:
        escaped[column] = table[column].map(escape_formula)
    escaped = escaped.rename(columns=escape_formula)
    with Path(path).open("a", encoding="utf-8", newline="") as file:
        # pandas quotes only the characters of the line terminator, so it must contain both CR and LF.
        escaped.to_csv(file, header=file.tell() == 0, index=False, lineterminator="\r\n")


def escape_formula(value: Any) -> Any:
    """Return `value`, with a leading apostrophe if a spreadsheet would run it as a formula."""
    return f"'{value}" if isinstance(value, str) and _FORMULA_PREFIX.match(value) else value
