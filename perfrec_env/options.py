"""Options, declared once: a `TypedDict` gives each one's name and type, and its `Option` the rest."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from types import NoneType
from typing import Any, Literal, NoReturn, Union, get_args, get_origin, get_type_hints

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor

from perfrec_env import checks

Array = Sequence[Any] | npt.NDArray[Any] | Tensor


@dataclass(frozen=True)
class Option:
    """The default, description and limits of an option, as in `rate: Annotated[float, Option(0.0, "…")]`.

    The annotated type determines how a value is validated. An `Array` value becomes a float32 tensor.

    Args:
        default: The value when the option is not passed.
        help: A one-line description.
        minimum: The lowest allowed number.
        maximum: The highest allowed finite number.
        above: Whether `minimum` itself is excluded.
        infinite: Whether `inf` is allowed, for a type that includes `Array`.
        per: The axis along which an `Array` value has one number.
        types: The members of the annotated union. `get_declared_options` fills this in.
    """

    default: Any
    help: str
    minimum: float = 0
    maximum: float = math.inf
    above: bool = False
    infinite: bool = False
    per: Literal["item", "user", "env", "feature"] | None = None
    types: tuple[Any, ...] = ()

    def differs_from_default(self, value: Any) -> bool:
        """Return whether a validated `value` differs from the default."""
        return type(value) is not type(self.default) or value != self.default

    def validate_value(self, name: str, value: Any) -> Any:
        """Validate a value against the option's type and limits.

        Args:
            name: The option's name, for the error message.
            value: The user's value.

        Returns:
            The value as a plain Python value, a tuple or a tensor.

        Raises:
            ValueError: If the value is not allowed.
        """
        types = self.types
        literals = [text for member in types if get_origin(member) is Literal for text in get_args(member)]
        accepts_function = any(getattr(member, "_is_protocol", False) for member in types)
        accepts_sequence = any(get_origin(member) is Sequence for member in types)
        if value is None and NoneType in types:
            return None
        if accepts_function and callable(value):
            return value
        if isinstance(value, str) and str in types:
            return value
        if isinstance(value, str) and literals:
            return checks.validate_choice(name, value, literals)
        if Tensor in types and (isinstance(value, list | tuple) or np.ndim(value) or types[0] is not int):
            return self._validate_array(name, value)
        if bool in types:
            return checks.validate_flag(name, value)
        if int in types:
            return checks.validate_integer(name, value, int(self.minimum), self.maximum)
        if float in types:
            return checks.validate_number(name, value, self.minimum, self.maximum, above=self.above)
        if literals:
            return checks.validate_choice(name, value, literals)
        if accepts_sequence and isinstance(value, list | tuple):
            return tuple(value)
        expected = "a list" if accepts_sequence else "a name or a function"
        raise ValueError(f"{name}={value!r} is not allowed. Pass {expected}.")

    def _validate_array(self, name: str, value: Any) -> float | Tensor:
        try:
            array = value.numpy(force=True) if isinstance(value, Tensor) else np.asarray(value)
        except ValueError:
            raise ValueError(f"The rows of {name} differ in length. Make them equal.") from None
        if array.dtype.kind not in "iuf" or array.size == 0:
            raise ValueError(f"{name}={value!r} is not allowed. Pass a number, or an array of them.")
        numbers = array[array != math.inf] if self.infinite else array
        for extreme in (numbers.min(), numbers.max()) if numbers.size else ():
            checks.validate_number(name, extreme.item(), self.minimum, self.maximum, above=self.above)
        if self.types[0] is int and (array % 1).any():
            raise ValueError(f"{name} holds a fraction. Pass whole numbers.")
        if array.ndim == 0:
            return float(array)
        device = value.device if isinstance(value, Tensor) else None
        return torch.tensor(array.copy(), dtype=torch.float32, device=device)


class FrozenOptions(dict[str, Any]):
    """Option values that can't be changed, since compiled code and derived settings would not follow."""

    def _raise_read_only(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("An env's options are read-only. Make a new env with the option that you need.")

    __setitem__ = __delitem__ = __ior__ = _raise_read_only
    clear = pop = popitem = setdefault = update = _raise_read_only

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


@cache
def get_declared_options(declaration: Any) -> dict[str, Option]:
    """Return the options of a `TypedDict` by name, or raise `ValueError` if one lacks its `Option`."""
    options: dict[str, Option] = {}
    for name, hint in get_type_hints(declaration, include_extras=True).items():
        arguments = get_args(hint)
        if len(arguments) < 2 or not isinstance(arguments[1], Option):
            raise ValueError(f"Declare the option {name} as Annotated[TYPE, Option(default, help)].")
        annotated_type, option = arguments[:2]
        types = get_args(annotated_type) if get_origin(annotated_type) is Union else (annotated_type,)
        options[name] = replace(option, types=types)
    return options


def resolve_options(table: Mapping[str, Option], user_options: Mapping[str, Any]) -> dict[str, Any]:
    """Validate the user's values, and add the defaults.

    Args:
        table: The declared options by name.
        user_options: The values that were passed.

    Returns:
        A value for every option in `table`.
    """
    checks.validate_option_names(user_options, table)
    return {
        name: option.validate_value(name, user_options[name]) if name in user_options else option.default
        for name, option in table.items()
    }


def format_options(table: Mapping[str, Option]) -> str:
    """Return the options in `table` as a Markdown list, for a docstring."""
    entries = [f"- `{name}={option.default!r}`: {option.help}" for name, option in table.items()]
    return "\n".join(textwrap.fill(entry, 100, subsequent_indent="  ") for entry in entries)
