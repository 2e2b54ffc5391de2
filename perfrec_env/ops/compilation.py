"""`torch.compile` with the settings that the envs and learners need."""

import types
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor

from perfrec_env.checks import InsufficientResourcesError


def is_compiling() -> bool:
    """Return whether the caller is being traced by `torch.compile`, so that it can't read tensor values."""
    return torch.compiler.is_compiling()


def require_compiler(device: torch.device) -> None:
    """Check that code can be compiled for `device`.

    Raises:
        InsufficientResourcesError: If `device` is the CPU and no C++ compiler is installed.
    """
    from torch._inductor import cpp_builder

    if device.type != "cpu":
        return
    try:
        cpp_builder.get_cpp_compiler()
    except RuntimeError:
        raise InsufficientResourcesError(
            "compile=True needs a C++ compiler, and none was found. Install g++ or clang++ "
            "(or point the CXX variable at one), or pass compile=False."
        ) from None


def require_all(condition: Tensor, message: str) -> None:
    """Check that every element of `condition` is true, in eager or compiled code.

    Args:
        condition: A boolean tensor of any shape.
        message: The error message.

    Raises:
        ValueError: If an element is false. Compiled code raises `RuntimeError` instead.
    """
    if torch.compiler.is_compiling():
        torch._assert_async(condition.all(), message)
    elif not condition.all():
        raise ValueError(message)


def compile_function[Function: Callable[..., Any]](
    function: Function, skip_checks: bool = False, single_threaded: bool = False
) -> Function:
    """Compile `function` as one graph with static shapes.

    Args:
        function: A plain Python function.
        skip_checks: Omit the guards on Python values and the bounds checks on indices. Only the tensor
            arguments may then differ between calls, and all indices must be in range.
        single_threaded: Generate no parallel loops, for work that is too small to gain from them.

    Returns:
        A function with the same arguments and results, which compiles on its first call.
    """
    # Both settings make Inductor assume several threads, so it calls ATen's scatter, which is the faster one.
    options: dict[str, Any] = {"cpp.dynamic_threads": True}
    if single_threaded:
        options = {"cpp.threads": 2, "cpp.min_chunk_size": 2**40}
    if skip_checks:
        options |= {
            "guard_filter_fn": _select_tensor_guards,
            "assert_indirect_indexing": False,
            "size_asserts": False,
        }
    # Dynamo limits the number of graphs for each code object, so every caller compiles a separate copy.
    function_copy = types.FunctionType(
        function.__code__.replace(),
        function.__globals__,
        argdefs=function.__defaults__,
        closure=function.__closure__,
    )
    return cast(Function, torch.compile(function_copy, fullgraph=True, dynamic=False, options=options))


def _select_tensor_guards(guards: Sequence[Any]) -> list[bool]:
    """Return, for each of Dynamo's guards, whether it checks a tensor."""
    return [guard.guard_type == "TENSOR_MATCH" for guard in guards]
