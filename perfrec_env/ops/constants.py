"""Small constant tensors, cached because creating one costs as much as using it. Don't modify them."""

from collections.abc import Callable
from functools import cache, wraps

import torch
from torch import Tensor

ConstantFactory = Callable[[int, torch.dtype, torch.device], Tensor]


def cache_constant(factory: ConstantFactory) -> ConstantFactory:
    """Cache the results of `factory(size, dtype, device)`. Compiled code calls `factory` itself."""
    # Entries are never evicted, because a captured CUDA graph keeps reading their memory.
    # Inference mode is off, so that autograd accepts a constant that an env's step created.
    cached_factory = cache(torch.inference_mode(False)(factory))

    @wraps(factory)
    def get_constant(size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
        if torch.compiler.is_compiling():
            return factory(size, dtype, device)
        return cached_factory(size, dtype, device)

    return get_constant


@cache_constant
def cached_arange(size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return `(0, 1, …, size − 1)`."""
    return torch.arange(size, dtype=dtype, device=device)


@cache_constant
def cached_ones(size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return `(1, …, 1)`, of length `size`."""
    return torch.ones(size, dtype=dtype, device=device)


@cache_constant
def cached_basis_vector(size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return `(1, 0, …, 0)`, of length `size`."""
    return torch.eye(1, size, dtype=dtype, device=device)[0]


@cache_constant
def cached_rank_discounts(size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return the DCG discounts `1/log2(1 + rank)` for the ranks 1 to `size`."""
    return torch.arange(2, size + 2, dtype=dtype, device=device).log2().reciprocal()
