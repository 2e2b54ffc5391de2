"""Rejects worlds that would not fit in memory, before anything is allocated."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

from perfrec_env.checks import InsufficientResourcesError

# Peak bytes during resets and steps, including spaces and observations, rounded up from measurements.
_BYTES_PER_EDGE = 150
_BYTES_PER_COORDINATE = 64
_MAX_BUFFER_BYTES = 64e6
_FILESYSTEM_ROOT = Path("/")


class _CgroupLayout(NamedTuple):
    """The names under which one cgroup version reports memory."""

    controller: str
    limit_file: str
    usage_file: str
    reclaimable_key: str


_CGROUP_LAYOUTS = (
    _CgroupLayout("", "memory.max", "memory.current", "inactive_file"),
    _CgroupLayout("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
)


def estimate_memory(
    n_users: int, n_items: int, n_features: int, n_candidates: int, n_worlds: int = 1
) -> float:
    """Return the peak bytes that an env of these sizes uses. `validate_memory` describes the arguments."""
    edge_count = int(n_users) * int(n_candidates)
    coordinate_count = (int(n_users) + int(n_items)) * int(n_features)
    state_bytes = n_worlds * (_BYTES_PER_EDGE * edge_count + _BYTES_PER_COORDINATE * coordinate_count)
    return state_bytes + min(state_bytes, _MAX_BUFFER_BYTES)


def validate_memory(
    n_users: int,
    n_items: int,
    n_features: int,
    n_candidates: int,
    n_worlds: int = 1,
    device: torch.device | None = None,
) -> None:
    """Check that an env fits in the memory that is available.

    Args:
        n_users: `m`.
        n_items: `n`.
        n_features: `d`.
        n_candidates: The number of items that are stored for each user.
        n_worlds: The batch size of a vector env.
        device: Where the env runs. None is the CPU, where a container's limit also applies.

    Raises:
        InsufficientResourcesError: If `estimate_memory` exceeds the available memory.
    """
    required_bytes = estimate_memory(n_users, n_items, n_features, n_candidates, n_worlds)
    if device is not None and device.type == "cuda":
        available_bytes = torch.cuda.mem_get_info(device)[0]
    else:
        available_bytes = min([psutil.virtual_memory().available, *_read_cgroup_available_bytes()])
    if required_bytes > available_bytes:
        subject = f"{n_worlds:,} worlds" if n_worlds > 1 else "A world"
        raise InsufficientResourcesError(
            f"{subject} of {n_users:,} users, {n_items:,} items, {n_candidates:,} items per user and "
            f"{n_features:,} features would need about {required_bytes / 1e9:,.1f} GB of memory, "
            f"and {available_bytes / 1e9:,.1f} GB is available. Lower n_users, another size, or num_envs."
        )


def _read_cgroup_available_bytes() -> Iterator[int]:
    """Yield the bytes that remain under the limit of this process's cgroup, and of each of its ancestors."""
    try:
        lines = (_FILESYSTEM_ROOT / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    groups_by_controller = dict(line.split(":", 2)[1:] for line in lines)
    for layout in _CGROUP_LAYOUTS:
        process_group = Path(groups_by_controller.get(layout.controller, "").lstrip("/"))
        for group in (process_group, *process_group.parents):
            directory = _FILESYSTEM_ROOT / "sys/fs/cgroup" / layout.controller / group
            with suppress(OSError, ValueError):  # The group is not mounted, or its limit is "max".
                limit = int((directory / layout.limit_file).read_text())
                usage = int((directory / layout.usage_file).read_text())
                statistics = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
                yield limit - usage + int(statistics.get(layout.reclaimable_key, 0))
