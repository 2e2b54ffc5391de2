"""Reuse of freed memory between rounds, under glibc's allocator.

By default glibc returns large freed blocks to the system, so each round page-faults its temporaries in
again. That takes over a third of a large round's time.
"""

import ctypes
import platform
import weakref

import torch

_MAX_MMAP_THRESHOLD_BYTES = 2**25
"""glibc maps every larger block separately, and unmaps it when it is freed."""

# The parameters of mallopt(3).
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_MMAP_MAX = -4
_DEFAULT_MMAP_MAX = 65536

_owner_ids: set[int] = set()
"""The live objects for which all freed memory is being retained."""


def reserve_heap_memory(element_count: int) -> None:
    """Make the process keep up to 64 MB of freed memory, which serves tensors of up to 32 MB.

    Freeing a block raises glibc's mmap threshold to its size, and the trim threshold to twice that. The block
    is never written, so it costs no physical memory.

    Args:
        element_count: The size of the work, as the number of edges times the number of features.
    """
    block_bytes = min(32 * element_count, _MAX_MMAP_THRESHOLD_BYTES - 2**16)
    torch.empty(block_bytes, dtype=torch.uint8, device="cpu")


def retain_freed_memory(owner: object, tensor_bytes: int) -> None:
    """If tensors are too large for `reserve_heap_memory`, keep all freed memory while `owner` is alive.

    Args:
        owner: The object that runs the rounds. The memory is returned when it is garbage-collected.
        tensor_bytes: The size of a round's largest tensors.
    """
    if tensor_bytes < _MAX_MMAP_THRESHOLD_BYTES or platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    _owner_ids.add(id(owner))
    weakref.finalize(owner, _release_freed_memory, libc, id(owner))


def _release_freed_memory(libc: ctypes.CDLL, owner_id: int) -> None:
    """Once the last owner is gone, return the retained memory and restore glibc's largest own thresholds."""
    _owner_ids.discard(owner_id)
    if not _owner_ids:
        libc.mallopt(_M_MMAP_MAX, _DEFAULT_MMAP_MAX)
        libc.mallopt(_M_MMAP_THRESHOLD, _MAX_MMAP_THRESHOLD_BYTES)
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * _MAX_MMAP_THRESHOLD_BYTES)
        libc.malloc_trim(0)
