"""Resolve the source of a table: a DataFrame, a sparse matrix, or files in a directory or a zip archive."""

import os
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from perfrec_env.data.log import format_examples

File = Path | zipfile.Path
Source = Sequence[File] | pd.DataFrame

_AUXILIARY_FILE = re.compile(r"(?i)(^|/)([._]|readme|licen[cs]e)")  # Such as Spark's _SUCCESS.


def resolve_source(value: Any, table_name: str = "ratings") -> Source:
    """Convert what a caller passed as a table to a DataFrame or a list of files.

    Args:
        value: A DataFrame, a list of rows, a sparse matrix of users by items, or one or more paths of files
            and directories.
        table_name: What the table holds, such as `"ratings"` or `"items"`.

    Returns:
        A DataFrame, or the files that together hold the table.

    Raises:
        ValueError: If `value` has another type, or names no file.
        FileNotFoundError: If a path does not exist.
    """
    if isinstance(value, pd.DataFrame):
        return value
    if hasattr(value, "tocoo"):
        return convert_matrix(value, table_name, first_id=0)
    elements = value if isinstance(value, list | tuple) else [value]
    if elements is value and elements and isinstance(elements[0], tuple | list | dict):
        return pd.DataFrame(list(elements))
    files: list[File] = []
    for path in map(_resolve_path, elements):
        files += _list_data_files(path) if path.is_dir() else [path]
    if not files:
        raise ValueError(f"Found no file in {value}. Name the files that hold the table.")
    return files


def convert_matrix(matrix: Any, table_name: str, first_id: int) -> pd.DataFrame:
    """Return a row for each stored entry of a sparse matrix of users by items, with ids from `first_id`."""
    if table_name == "items" or not hasattr(matrix, "tocoo"):
        raise ValueError(
            f"The {table_name} cannot be this matrix: only a sparse matrix of users by items is read. "
            "Pass a table with ids, such as pandas.DataFrame(matrix.toarray()).rename_axis('item')."
        )
    entries = matrix.tocoo()
    return pd.DataFrame({"user": entries.row + first_id, "item": entries.col + first_id, "": entries.data})


def find_files(
    path: str | os.PathLike[str], dataset_name: str, layouts: Sequence[Sequence[str]]
) -> list[File]:
    """Find the files of a known data set.

    Args:
        path: A directory or zip archive that holds the files, directly or in one subdirectory.
        dataset_name: The name of the data set in messages.
        layouts: Alternative lists of lower-case file names.

    Returns:
        The files of the first complete layout, in its order.

    Raises:
        ValueError: If the archive is corrupt, or several subdirectories hold the data set.
        FileNotFoundError: If no layout is complete.
    """
    resolved_path = _resolve_path(path)
    root: File = resolved_path if resolved_path.is_dir() else resolved_path.parent
    if resolved_path.is_file() and resolved_path.suffix.lower() == ".zip":
        if not zipfile.is_zipfile(resolved_path):
            raise ValueError(f"{resolved_path} is not a valid zip archive. Download it again.")
        root = zipfile.Path(resolved_path)
    if files := _match_layout(root, layouts):
        return files
    matches = {entry.name: files for entry in root.iterdir() if (files := _match_layout(entry, layouts))}
    if len(matches) > 1:
        directories = format_examples(sorted(matches), 8)
        raise ValueError(f"{root} holds several {dataset_name} directories: {directories}. Name one.")
    if not matches:
        expected = ", or ".join(" and ".join(layout) for layout in layouts)
        raise FileNotFoundError(
            f"{root} lacks {dataset_name}'s files. Name a directory or zip with {expected}."
        )
    return next(iter(matches.values()))


def _match_layout(directory: File, layouts: Sequence[Sequence[str]]) -> list[File]:
    if not directory.is_dir() or (isinstance(directory, Path) and not os.access(directory, os.R_OK)):
        return []
    files = {entry.name.lower(): entry for entry in directory.iterdir()}
    return next(([files[name] for name in layout] for layout in layouts if set(layout) <= set(files)), [])


def _list_data_files(directory: Path) -> list[Path]:
    files = [path for path in sorted(directory.rglob("*")) if path.is_file() and path.stat().st_size]
    return [file for file in files if not _AUXILIARY_FILE.search(file.relative_to(directory).as_posix())]


def _resolve_path(value: object) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise ValueError(f"Expected a path, a DataFrame or a sparse matrix, not {type(value).__name__}.")
    path = Path(value).expanduser()
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist. Check the path.")
    return path
