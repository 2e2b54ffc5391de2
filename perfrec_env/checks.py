"""Validation of users' arguments. Each error names the argument, its value and the fix."""

import difflib
import math
import numbers
import sys
from collections.abc import Collection, Iterable
from typing import Any

_MAX_EXACT_FLOAT_INTEGER = 2**53


class InsufficientResourcesError(ValueError):
    """The options are valid, but this machine lacks the memory or the compiler that they need."""


def validate_integer(name: str, value: Any, minimum: int = 1, maximum: float = math.inf) -> int:
    """Validate an integer argument. A float such as `1e6` is accepted if it is exactly an integer.

    Args:
        name: The argument's name, for the error message.
        value: The user's value.
        minimum: The lowest allowed value.
        maximum: The highest allowed value.

    Returns:
        `value` as an `int`.

    Raises:
        ValueError: If `value` is not an integer within the limits.
    """
    is_integer = isinstance(value, numbers.Integral) or (
        isinstance(value, numbers.Real)
        and abs(float(value)) < _MAX_EXACT_FLOAT_INTEGER
        and float(value).is_integer()
    )
    if isinstance(value, bool) or not is_integer or not minimum <= int(value) <= maximum:
        upper_limit = "" if maximum == math.inf else f" and at most {maximum:,}"
        raise ValueError(
            f"{name}={value!r} is not allowed. Pass a whole number of at least {minimum}{upper_limit}."
        )
    return int(value)


def validate_number(
    name: str, value: Any, minimum: float = 0.0, maximum: float = math.inf, *, above: bool = False
) -> float:
    """Validate a finite real argument.

    Args:
        name: The argument's name, for the error message.
        value: The user's value.
        minimum: The lowest allowed value.
        maximum: The highest allowed value.
        above: Whether `minimum` itself is excluded.

    Returns:
        `value` as a `float`.

    Raises:
        ValueError: If `value` is not a finite number within the limits.
    """
    is_real = isinstance(value, numbers.Real) and not isinstance(value, bool)
    # math.isfinite overflows on a very large int.
    is_finite = is_real and (
        abs(value) <= sys.float_info.max if isinstance(value, int) else math.isfinite(value)
    )
    if not is_finite or not minimum <= value <= maximum or (above and value == minimum):
        comparison = "above" if above else "of at least"
        lower_limit = "" if minimum == -math.inf else f" {comparison} {minimum:g}"
        upper_limit = "" if maximum == math.inf else f" and at most {maximum:g}"
        raise ValueError(f"{name}={value!r} is not allowed. Pass a finite number{lower_limit}{upper_limit}.")
    return float(value)


def validate_flag(name: str, value: Any) -> bool:
    """Return the argument `name` as a `bool`, or raise `ValueError` if it is neither true nor false."""
    if value not in (True, False):
        raise ValueError(f"{name}={value!r} is not allowed. Pass True or False.")
    return bool(value)


def validate_choice(name: str, value: Any, choices: Collection[str]) -> str:
    """Validate an argument that is one of several strings.

    Args:
        name: What the value is, for the error message.
        value: The user's value.
        choices: The allowed values.

    Returns:
        `value`.

    Raises:
        ValueError: If `value` is not in `choices`. The message suggests the closest one.
    """
    if not isinstance(value, str) or value not in choices:
        matches = difflib.get_close_matches(str(value), choices, n=1)
        hint = f" Did you mean {matches[0]!r}?" if matches else ""
        raise ValueError(f"Unknown {name} {value!r}.{hint} Choose from: {', '.join(choices) or 'none'}.")
    return value


def validate_option_names(names: Iterable[str], known_names: Collection[str], noun: str = "option") -> None:
    """Raise `ValueError` for the first of `names` that is not in `known_names`, calling it a `noun`."""
    for name in names:
        if name not in known_names:
            validate_choice(noun, name, sorted(known_names))
