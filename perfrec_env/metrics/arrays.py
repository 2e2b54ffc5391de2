"""Lets the public metrics accept NumPy arrays and lists as well as tensors."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor


def _convert_argument(value: Any) -> Any:
    """Return an array or list as a tensor, and any other value unchanged."""
    if isinstance(value, Tensor) or np.ndim(value) == 0:
        return value
    return torch.from_numpy(np.array(value, order="C"))


def accepts_arrays(metric: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Decorate `metric` so that arguments that are arrays or lists are converted to tensors."""

    @functools.wraps(metric)
    def wrapper(*args: Any, **kwargs: Any) -> Tensor:
        converted_kwargs = {name: _convert_argument(value) for name, value in kwargs.items()}
        return metric(*map(_convert_argument, args), **converted_kwargs)

    return wrapper
