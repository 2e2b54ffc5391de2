"""Imports a package's public names on first use, so that `perfrec --help` and workers start quickly."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any


def create_lazy_getattr(package: str, names_by_module: Mapping[str, Sequence[str]]) -> Callable[[str], Any]:
    """Create the module-level `__getattr__` of a package.

    Args:
        package: The package's `__name__`.
        names_by_module: The public names that each submodule defines, by its name relative to `package`.

    Returns:
        A function that imports and returns a public name, and raises `AttributeError` for any other.
    """
    modules_by_name = {name: module for module, names in names_by_module.items() for name in names}

    def get_attribute(name: str) -> Any:
        if name not in modules_by_name:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{package}.{modules_by_name[name]}"), name)

    return get_attribute
