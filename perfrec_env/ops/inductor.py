"""Workarounds for Inductor, the code generator of `torch.compile`.

Each function has the value of the plain expression that it replaces, and changes only the generated code.
To check whether one is still needed, replace it with that expression and run `perfrec speed`.
"""

import torch
from torch import Tensor

_MAX_SHORT_ROW_LENGTH = 64


def has_short_rows(values: Tensor) -> bool:
    """Return whether CPU code should vectorize across the rows of `values [..., m, K]`, not along them."""
    return values.ndim > 1 and values.shape[-1] <= _MAX_SHORT_ROW_LENGTH


def force_materialize(values: Tensor) -> Tensor:
    """Return `values` in a contiguous buffer. Inductor would ignore a plain `contiguous()`."""
    values = values.contiguous()
    return values.as_strided(values.shape, values.stride())


def fusion_barrier(values: Tensor) -> Tensor:
    """Materialize `values` in a separate loop, so that a scalar loop doesn't make later operations scalar."""
    values = values.clone(memory_format=torch.contiguous_format)
    if values.is_cpu:
        _mark_as_mutated(values)
    return force_materialize(values)


@torch.library.custom_op("perfrec::mark_as_mutated", mutates_args=["values"])
def _mark_as_mutated(values: Tensor) -> None:
    """Do nothing. Inductor can't fuse loops across a custom operator that may write to `values`."""


def disable_vectorization(indices: Tensor) -> Tensor:
    """Return `indices` (from 0 to 2³² − 1) in a form that makes the CPU loop that reads them scalar.

    Inductor has no vector type for uint32. Its int64 vectors are slower than scalar code for gathers.
    """
    return indices.to(torch.uint32).long() if indices.is_cpu else indices


def disable_index_folding(counters: Tensor, operand: Tensor) -> Tensor:
    """Return the `arange` result `counters`, broadcast with `operand`, as data and not as a loop index.

    Inductor folds arithmetic on an `arange` into index expressions, which must not overflow as hashes do.
    """
    return counters | (operand & 0)


def transpose_contiguous(values: Tensor) -> Tensor:
    """Return `values.mT.contiguous()`. Compiled code makes the copy in a loop of its own."""
    if not torch.compiler.is_compiling():
        return values.mT.contiguous()
    if values.is_contiguous():
        # Otherwise Inductor would fuse a slow strided store into the loop that computes `values`.
        values = force_materialize(values)
    return force_materialize(values.mT)


def store_rows_innermost(values: Tensor) -> Tensor:
    """Return `values [..., m, d]`, stored column-major in compiled CPU code so that short rows vectorize."""
    if torch.compiler.is_compiling() and values.is_cpu:
        return transpose_contiguous(values).mT
    return values


def make_contiguous(values: Tensor) -> Tensor:
    """Return `values.contiguous()`. Compiled CPU code stores a mask as uint8, 30 times as fast."""
    if values.dtype == torch.bool and values.is_cpu and torch.compiler.is_compiling():
        return force_materialize(torch.where(values, 1.0, 0.0).to(torch.uint8)).view(torch.bool)
    return values.contiguous()


def erfinv(values: Tensor) -> Tensor:
    """Return `torch.erfinv(values)`. Inductor's CPU version is scalar, and 20 times as slow as ATen's."""
    if torch.compiler.is_compiling() and values.is_cpu:
        result: Tensor = _call_aten_erfinv(values)
        return result
    return values.erfinv()


@torch.library.custom_op("perfrec::erfinv", mutates_args=())
def _call_aten_erfinv(values: Tensor) -> Tensor:
    return values.erfinv()


_call_aten_erfinv.register_fake(torch.empty_like)


def expm1(values: Tensor) -> Tensor:
    """Return `torch.expm1(values)`. Compiled code uses `exp` and a Taylor series, 10 times as fast."""
    if not torch.compiler.is_compiling():
        return torch.expm1(values)
    series = values * (1 + values * (1 / 2 + values * (1 / 6 + values * (1 / 24 + values / 120))))
    return torch.where(values.abs() < 0.125, series, values.exp() - 1)
