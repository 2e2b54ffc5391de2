"""Transfers between the host and a GPU that don't synchronize with the GPU."""

from typing import Any

import numpy.typing as npt
import torch
from torch import Tensor


def copy_to_device(values: Tensor | npt.NDArray[Any], device: torch.device) -> Tensor:
    """Copy `values` to `device` without blocking.

    Args:
        values: A tensor or array. The caller may modify it as soon as this function returns.
        device: The destination.

    Returns:
        A new tensor with the shape and dtype of `values`.
    """
    tensor = torch.as_tensor(values)
    if device.type == "cuda" and tensor.is_cpu:
        tensor = tensor.pin_memory()
    # MPS has no pinned staging buffer, so an asynchronous copy could read `values` after it has changed.
    return tensor.to(device, non_blocking=device.type != "mps", copy=True)


class DeferredErrorFlags:
    """Error flags that a GPU sets and that the host polls without waiting for the GPU.

    Args:
        flag_count: The number of flags.
        device: The GPU.
    """

    def __init__(self, flag_count: int, device: torch.device) -> None:
        self._device_flags = torch.zeros(flag_count, dtype=torch.bool, device=device)
        self._host_flags = torch.zeros(flag_count, dtype=torch.bool, pin_memory=device.type == "cuda")

    def set(self, flags: Tensor) -> None:
        """Set the flags where `flags [flag_count]`, a boolean tensor on the GPU, is true."""
        self._device_flags.logical_or_(flags)
        self._host_flags.copy_(self._device_flags, non_blocking=True)

    def pop_indices(self) -> list[int]:
        """Clear the flags and return the indices that were set. It blocks only if there are any."""
        if not self._host_flags.any():
            return []
        indices = self._device_flags.nonzero()[:, 0].tolist()
        self._device_flags.zero_()
        self._host_flags.zero_()
        return indices
