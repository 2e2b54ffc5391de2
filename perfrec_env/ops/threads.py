"""Choice of the number of PyTorch threads for a block of work.

PyTorch's threads spin while they wait for each other. If they have to share cores, each operation costs a
scheduler time slice, and small work runs a hundred times slower than on one thread.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

MIN_PARALLEL_ELEMENTS = 2**17
"""The smallest number of tensor elements for which several threads are faster than one."""

_MIN_SAMPLE_SECONDS = 0.1  # Some systems count CPU time in ticks of 16 ms.
_MAX_BACKOFF_UNIT_SECONDS = 0.5
_MIN_CPU_UTILIZATION = 0.75
_MAX_BACKOFF_FACTOR = 32


@dataclass
class _ContentionMonitor:
    """Detects that the process's threads get less than a core each, and then backs off exponentially."""

    expected_cpu_seconds: float = 0.0
    cpu_seconds: float = 0.0
    wall_seconds: float = 0.0
    backoff_factor: int = 1
    single_threaded_until: float = 0.0
    """A value of `time.perf_counter()`."""
    entry_count: int = 0
    """The number of `limit_threads` blocks entered so far."""

    def record_block(self, thread_count: int, wall_seconds: float, cpu_seconds: float) -> None:
        """Add a multithreaded block to the current sample, and evaluate the sample if it is long enough."""
        self.expected_cpu_seconds += thread_count * wall_seconds
        self.cpu_seconds += cpu_seconds
        self.wall_seconds += wall_seconds
        if self.wall_seconds < _MIN_SAMPLE_SECONDS:
            return
        if self.cpu_seconds < _MIN_CPU_UTILIZATION * self.expected_cpu_seconds:
            # The unit is capped, so that long serial work such as compilation causes only a short backoff.
            backoff_unit = min(self.wall_seconds, _MAX_BACKOFF_UNIT_SECONDS)
            self.single_threaded_until = time.perf_counter() + (self.backoff_factor - 1) * backoff_unit
            self.backoff_factor = min(4 * self.backoff_factor, _MAX_BACKOFF_FACTOR)
        else:
            self.backoff_factor = 1
        self.expected_cpu_seconds = 0.0
        self.cpu_seconds = 0.0
        self.wall_seconds = 0.0


_monitor = _ContentionMonitor()


@contextmanager
def limit_threads(element_count: int) -> Iterator[None]:
    """Run a block on one thread if it is small or the machine is busy, and restore the setting afterwards.

    In a long loop, enter it in each iteration, so that it can react when the machine becomes busy.

    Args:
        element_count: The size of the work, in tensor elements.

    Yields:
        None.
    """
    thread_count = torch.get_num_threads()
    start_time = time.perf_counter()
    _monitor.entry_count += 1
    entry_count = _monitor.entry_count
    if thread_count == 1:
        yield
    elif element_count < MIN_PARALLEL_ELEMENTS or start_time < _monitor.single_threaded_until:
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(thread_count)
    else:
        start_cpu_time = time.process_time()
        yield
        has_nested_blocks = _monitor.entry_count != entry_count  # They have already been recorded.
        if not has_nested_blocks:
            wall_seconds = time.perf_counter() - start_time
            _monitor.record_block(thread_count, wall_seconds, time.process_time() - start_cpu_time)
