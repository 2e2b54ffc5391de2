"""The slowdown of a case when every core runs a copy of it, under default thread settings."""

import multiprocessing
import statistics
from concurrent.futures import ProcessPoolExecutor
from threading import Barrier

from perfrec_bench.runs.executors import count_usable_cores
from perfrec_bench.speed.timing import Case, Row, measure_rate

_TARGET_SLOWDOWN = 2
_BARRIER_TIMEOUT_SECONDS = 600


def measure_contention(case: Case, seconds: float) -> Row:
    """Return the rate of `case` in one process, and its mean rate with one process for each core."""
    rate_alone = _measure_mean_rate(case, seconds, 1)
    rate_shared = _measure_mean_rate(case, seconds, count_usable_cores())
    return {
        "alone": rate_alone,
        "one per core": rate_shared,
        "unit": f"{case.unit}/s",
        "slowdown": rate_alone / rate_shared,
        "target": _TARGET_SLOWDOWN,
    }


def _measure_mean_rate(case: Case, seconds: float, process_count: int) -> float:
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(process_count, context) as pool:
        barrier = manager.Barrier(process_count)
        futures = [pool.submit(_measure_after_barrier, case, seconds, barrier) for _ in range(process_count)]
        return statistics.mean(future.result() for future in futures)


def _measure_after_barrier(case: Case, seconds: float, barrier: Barrier) -> float:
    workload = case.create_workload()
    workload()
    barrier.wait(_BARRIER_TIMEOUT_SECONDS)
    return measure_rate(workload, seconds)
