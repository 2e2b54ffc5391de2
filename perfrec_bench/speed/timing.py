"""Measurement of a workload's rate, alone or alternating with a peer."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from threadpoolctl import threadpool_limits

Workload = Callable[[], float]
"""Runs once, and returns the number of units that it processed."""
Row = dict[str, Any]
"""One row of a result table, by column name."""

_WINDOW_COUNT = 5


@dataclass(frozen=True)
class Case:
    """A workload to time.

    Attributes:
        name: The row's label, which `--only` matches.
        unit: What the workload counts, in the plural.
        create_workload: Does the setup, which is not timed, and returns the workload.
        peer: The name of the peer to compare with, from `peers`.
        target_ratio: The ratio of this case's rate to the peer's that counts as fast enough.
        thread_count: The number of threads, if the comparison needs a fixed one.
        is_slow: Whether `--quick` omits the case.
    """

    name: str
    unit: str
    create_workload: Callable[[], Workload]
    peer: str | None = None
    target_ratio: float | None = None
    thread_count: int | None = None
    is_slow: bool = False


def create_workload(function: Callable[[], object], unit_count: float = 1) -> Workload:
    """Return a workload that calls `function` and counts `unit_count` units."""

    def run_function() -> float:
        function()
        return unit_count

    return run_function


def measure_rate(workload: Workload, seconds: float) -> float:
    """Return the units per second of calling `workload` for at least `seconds`, and at least once."""
    unit_count = 0.0
    start_time = time.perf_counter()
    while True:
        unit_count += workload()
        elapsed_seconds = time.perf_counter() - start_time
        if elapsed_seconds >= seconds:
            return unit_count / elapsed_seconds


def measure_case(case: Case, seconds: float, peer: Workload | float | None = None) -> Row:
    """Measure the median rate of up to five windows, after one warm-up call.

    Args:
        case: The case to time.
        seconds: The total length of the case's windows.
        peer: A workload whose windows alternate with the case's, or a rate measured elsewhere.

    Returns:
        The rate and the warm-up time. With a peer, also its rate and the ratios of the windows.
    """
    rates: list[float] = []
    peer_rates: list[float] = []
    with _set_thread_count(case.thread_count):
        start_time = time.perf_counter()
        workload = case.create_workload()
        workload()
        warm_up_seconds = time.perf_counter() - start_time
        deadline = time.perf_counter() + 2 * seconds
        for _ in range(_WINDOW_COUNT):
            rates.append(measure_rate(workload, seconds / _WINDOW_COUNT))
            if peer is not None:
                peer_rates.append(measure_rate(peer, seconds / _WINDOW_COUNT) if callable(peer) else peer)
            if not callable(peer) and time.perf_counter() >= deadline:
                break  # One call of a slow workload is already a long window.
    row = {"rate": statistics.median(rates), "unit": f"{case.unit}/s", "warm-up s": warm_up_seconds}
    if not peer_rates:
        return row
    ratios = [rate / peer_rate for rate, peer_rate in zip(rates, peer_rates, strict=True)]
    return row | {
        "peer": case.peer,
        "peer rate": statistics.median(peer_rates),
        "ratio": statistics.median(ratios),
        "lowest": min(ratios),
        "highest": max(ratios),
        "target": case.target_ratio,
    }


@contextmanager
def _set_thread_count(thread_count: int | None) -> Iterator[None]:
    """Limit PyTorch, BLAS and OpenMP to `thread_count` threads in the block. None changes nothing."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(thread_count or previous_count)
    try:
        with threadpool_limits(thread_count):
            yield
    finally:
        torch.set_num_threads(previous_count)
