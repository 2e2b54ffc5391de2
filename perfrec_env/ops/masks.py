"""Boolean masks of valid candidates. An all-true mask is one broadcast value, which saves a pass over it."""

import numpy as np
import torch
from torch import Tensor


def create_full_mask(shape: tuple[int, ...], device: torch.device) -> Tensor:
    """Return an all-true mask of `shape` on `device`, stored as one value."""
    return torch.ones((), dtype=torch.bool, device=device).expand(shape)


def is_broadcast(values: Tensor) -> bool:
    """Return whether one stored value fills the last two dimensions of `values`."""
    return values.stride()[-2:] == (0, 0)


def cast_mask(mask: Tensor, dtype: torch.dtype) -> Tensor:
    """Return `mask.to(dtype)`. A broadcast `mask` gives a broadcast result."""
    if is_broadcast(mask):
        return mask[..., :1, :1].to(dtype).expand_as(mask)
    return mask.to(dtype)


def count_valid(mask: Tensor) -> Tensor:
    """Return the number of true values in each row of `mask [..., K]`, as int64 `[...]`."""
    if is_broadcast(mask):
        return mask[..., 0] * mask.shape[-1]
    return mask.sum(-1)


def apply_mask(values: Tensor, mask: Tensor, fill_value: float | Tensor = 0) -> Tensor:
    """Replace the elements of `values` where `mask` is false.

    Args:
        values: A tensor `[..., K]`.
        mask: A boolean tensor that broadcasts with `values`.
        fill_value: The replacement.

    Returns:
        `torch.where(mask, values, fill_value)`. It may be `values` itself if `mask` is all true.
    """
    if mask.is_cpu and not torch.compiler.is_compiling() and mask.ndim <= values.ndim:
        mask_array = mask.numpy()
        stored_values = mask_array[..., :1, :1] if is_broadcast(mask) else mask_array
        if np.count_nonzero(stored_values) == stored_values.size:
            return values
        fills_with_zero = isinstance(fill_value, int) and fill_value == 0
        if fills_with_zero and values.dtype == torch.float32 and not values.requires_grad:
            # Multiplying the bit patterns has no branch to mispredict, and never gives -0.0 or NaN.
            masked_bits = values.numpy().view(np.int32) * mask_array
            return torch.from_numpy(masked_bits.view(np.float32))
    return torch.where(mask, values, fill_value)
