"""Tensor operations that the round is built from: kernels, random numbers, threads and the compiler.

The API is the modules, as in `from perfrec_env.ops import draws`. Only this package depends on whether code
is being compiled. `inductor` holds the compiler workarounds, and `sparse` and `compiled_selection` hold
kernels that `edges` and `selection` choose between.
"""

from perfrec_env.ops import (
    chunking,
    compilation,
    constants,
    devices,
    draws,
    edges,
    masks,
    memory,
    retrieval,
    selection,
    threads,
    vectors,
)

__all__ = [
    "chunking",
    "compilation",
    "constants",
    "devices",
    "draws",
    "edges",
    "masks",
    "memory",
    "retrieval",
    "selection",
    "threads",
    "vectors",
]
