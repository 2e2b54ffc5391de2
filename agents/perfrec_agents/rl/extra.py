"""The error for an optional library that is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Add the install command of perfrec's `extra` to a `ModuleNotFoundError` raised inside the block."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This needs perfrec's {extra} extra ({error}). In its source directory, run: "
            f"pip install '.[{extra}]'",
            name=error.name,
        ) from None
