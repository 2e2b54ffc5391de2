"""Splitting of large operations into chunks that fit a cache."""

from collections.abc import Callable

import torch
from torch import Tensor

_CPU_CHUNK_SIZE = 2**18
_GPU_CHUNK_SIZE = 2**26


def get_chunk_size(tensor: Tensor) -> int:
    """Return how many elements to process at once on `tensor`'s device. On a CPU they fit the L2 cache."""
    return _CPU_CHUNK_SIZE if tensor.is_cpu else _GPU_CHUNK_SIZE


def map_chunks(function: Callable[..., Tensor], memory_factor: float, *tensors: Tensor) -> Tensor:
    """Apply a row-wise function to chunks of rows that fit the cache. Compiled code is not chunked.

    Args:
        function: Maps tensors `[..., K]` to `[..., *]`, treating each row independently.
        memory_factor: The temporary elements that `function` needs for each input element.
        *tensors: The arguments, which broadcast to `[..., K]`.

    Returns:
        `function(*tensors)`.
    """
    chunk_size = get_chunk_size(tensors[0])
    if torch.compiler.is_compiling() or tensors[0].numel() * memory_factor <= chunk_size:
        return function(*tensors)
    tensors = torch.broadcast_tensors(*tensors)
    *batch_shape, row_length = tensors[0].shape
    rows_per_chunk = max(1, int(chunk_size / (row_length * memory_factor)))
    split_tensors = [tensor.reshape(-1, row_length).split(rows_per_chunk) for tensor in tensors]
    result = torch.cat([function(*chunks) for chunks in zip(*split_tensors, strict=True)])
    return result.reshape(*batch_shape, *result.shape[1:])
