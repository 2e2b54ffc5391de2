"""JSON descriptions of option values, by which a run identifies its scenarios and entries."""

import hashlib
import inspect
import json
import math
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import is_dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from perfrec_env import World
from perfrec_env.files import compute_file_hash

_HASH_LENGTH = 16
_MAX_DEPTH = 12
_TRUSTED_PACKAGES = ("perfrec_env", "perfrec_agents", "perfrec_bench", "torch")
_PLAIN_TYPES = (str, int, float, range, os.PathLike, np.ndarray, np.generic, Tensor, type(None))


def compute_short_hash(value: Any) -> str:
    """Return the first 16 hexadecimal digits of the SHA-256 of bytes or of a JSON value."""
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(data).hexdigest()[:_HASH_LENGTH]


def compute_short_file_hash(path: str | os.PathLike[str]) -> str:
    """Return the first 16 digits of a file's hash, or "" if `path` is not a file."""
    # Unlike Path, os.path accepts any text, such as an option value that is too long for a path.
    is_file = os.path.isfile(path)  # noqa: PTH113
    return compute_file_hash(Path(path))[:_HASH_LENGTH] if is_file else ""


def describe_value(value: Any, max_depth: int = _MAX_DEPTH) -> Any:
    """Describe an option value as JSON.

    Args:
        value: Any option value.
        max_depth: How many levels of nested objects contribute to a hash.

    Returns:
        Plain data as it is, with arrays as lists and non-finite floats as text. Any other object as
        `"module:name #hash"`, where the hash covers its source file and, for a dataclass, a
        `functools.partial` or a perfrec object, its fields.
    """
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(name): describe_value(item, max_depth) for name, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [describe_value(item, max_depth) for item in value]
    if hasattr(value, "tolist"):
        return describe_value(value.tolist(), max_depth)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, str | int | float):
        return value
    fields = describe_value(_get_fields(value), max_depth - 1) if max_depth else None
    return f"{get_qualified_name(value)} #{compute_short_hash([_hash_source_file(value), fields])}"


def restore_value(description: Any) -> Any:
    """Invert `describe_value` for plain data, in which infinity is stored as "inf"."""
    if isinstance(description, dict):
        return {name: restore_value(item) for name, item in description.items()}
    if isinstance(description, list):
        return [restore_value(item) for item in description]
    return math.inf if description == "inf" else description


def strip_hashes(description: Any) -> Any:
    """Remove the hashes from a description, which leaves what an edit to the code does not change."""
    return json.loads(re.sub(r' #[0-9a-f]{16}"', '"', json.dumps(description)))


def get_qualified_name(value: Any) -> str:
    """Return `module:name` of a function or class, or of an instance's class."""
    definition = _get_definition(value)
    return f"{definition.__module__}:{definition.__qualname__}"


def contains_custom_code(value: Any) -> bool:
    """Return whether `value` holds anything other than plain data and perfrec's own objects."""
    if isinstance(value, _PLAIN_TYPES):
        return False
    if isinstance(value, World):
        return contains_custom_code(value.relevance_fn)
    if isinstance(value, Mapping):
        return any(map(contains_custom_code, value.values()))
    if isinstance(value, list | tuple | set):
        return any(map(contains_custom_code, value))
    if not (isinstance(value, partial) or _is_trusted(value)):
        return True
    return contains_custom_code(_get_fields(value))


def to_portable_path(path: str | os.PathLike[str]) -> str:
    """Make `path` relative to the working directory if it lies inside, so that a project can be moved."""
    absolute_path = Path(path).absolute()
    if absolute_path.is_relative_to(Path.cwd()):
        return absolute_path.relative_to(Path.cwd()).as_posix()
    return absolute_path.as_posix()


def _get_definition(value: Any) -> Any:
    return value if hasattr(value, "__qualname__") else type(value)


def _get_module_name(value: Any) -> str:
    return getattr(_get_definition(value), "__module__", None) or ""


def _is_trusted(value: Any) -> bool:
    """Return whether `value` is defined in a package whose version is recorded with the results."""
    return _get_module_name(value).partition(".")[0] in _TRUSTED_PACKAGES


def _get_fields(value: Any) -> Any:
    """Return the values that configure an object, where its type shows which those are."""
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if inspect.ismethod(value):
        return [value.__self__]
    if isinstance(value, type):
        return None
    if inspect.isfunction(value) and _is_trusted(value):
        return list(inspect.getclosurevars(value).nonlocals.values())
    if is_dataclass(value) or _is_trusted(value):
        return getattr(value, "__dict__", None)
    return None


def _hash_source_file(value: Any) -> str:
    """Hash the file that defines `value`. It is "" for perfrec's objects, and in an interactive session."""
    if _is_trusted(value):
        return ""
    module = sys.modules.get(_get_module_name(value))
    return compute_short_file_hash(getattr(module, "__file__", None) or "")
