"""Parse untrusted JSON and TOML within fixed limits on size and nesting."""

import json
import os
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

MAX_JSON_BYTES = 100_000_000
MAX_JSON_VALUES = 10_000_000
MAX_TOML_BYTES = 1_000_000
MAX_NESTING_DEPTH = 64


def parse_json(document: str | bytes, source: str) -> Any:
    """Parse a JSON document.

    Args:
        document: The document, as text or as UTF-8 bytes.
        source: The name of the document in error messages.

    Returns:
        The parsed value.

    Raises:
        ValueError: If the document is invalid, or exceeds `MAX_JSON_BYTES`, `MAX_JSON_VALUES` or
            `MAX_NESTING_DEPTH`. The message is one line that starts with `source`.
    """
    encoded = document.encode(errors="replace") if isinstance(document, str) else document
    _validate_size(encoded, MAX_JSON_BYTES, source)
    if sum(map(encoded.count, b",[{")) > MAX_JSON_VALUES:
        raise ValueError(f"{source} exceeds the limit of {MAX_JSON_VALUES:,} JSON values.")
    return _parse_document(json.loads, encoded, source, "JSON")


def read_json(path: str | os.PathLike[str]) -> Any:
    """Read a JSON file with `parse_json`, without loading more than `MAX_JSON_BYTES` of it."""
    with Path(path).open("rb") as file:
        return parse_json(file.read(MAX_JSON_BYTES + 1), str(path))


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a TOML file, with or without a byte order mark.

    Args:
        path: The file.

    Returns:
        The top-level table.

    Raises:
        ValueError: If the file is invalid, or exceeds `MAX_TOML_BYTES` or `MAX_NESTING_DEPTH`. The message is
            one line that starts with `path`.
    """
    with Path(path).open("rb") as file:
        document = file.read(MAX_TOML_BYTES + 1)
    _validate_size(document, MAX_TOML_BYTES, str(path))
    return dict(_parse_document(tomllib.loads, document, str(path), "TOML"))


def validate_nesting(value: object, source: str) -> None:
    """Raise `ValueError` if the lists and dicts in `value` nest deeper than `MAX_NESTING_DEPTH`."""
    level = [value]
    for _ in range(MAX_NESTING_DEPTH + 1):
        containers = [node for node in level if isinstance(node, dict | list | tuple)]
        if not containers:
            return
        level = []
        for container in containers:
            level.extend(container.values() if isinstance(container, dict) else container)
    raise create_nesting_error(source)


def create_nesting_error(source: str) -> ValueError:
    """Return the error for input in `source` that nests deeper than `MAX_NESTING_DEPTH`."""
    return ValueError(f"{source} exceeds the limit of {MAX_NESTING_DEPTH} levels of nesting.")


def _validate_size(document: bytes, max_bytes: int, source: str) -> None:
    if len(document) > max_bytes:
        raise ValueError(f"{source} exceeds the size limit of {max_bytes:,} bytes.")


def _parse_document(parse: Callable[[str], Any], document: bytes, source: str, format_name: str) -> Any:
    try:
        value = parse(document.decode("utf-8-sig"))
    except RecursionError:
        raise create_nesting_error(source) from None
    except ValueError as error:
        raise ValueError(f"{source} is not valid UTF-8 {format_name}: {error}.") from None
    validate_nesting(value, source)
    return value
