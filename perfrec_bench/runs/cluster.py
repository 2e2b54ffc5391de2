"""Runs jobs on a Dask cluster."""

import multiprocessing
from collections.abc import Generator, Iterable
from typing import Any

import torch

from perfrec_bench.plans.versions import get_versions
from perfrec_bench.runs.jobs import Job, JobFailure, run_job
from perfrec_bench.runs.process_pool import run_in_processes


def run_on_cluster[JobType: Job](
    jobs: Iterable[JobType], address: str, timeout: float | None
) -> Generator[tuple[JobType, Any]]:
    """Run jobs on the workers of a Dask scheduler.

    Args:
        jobs: The jobs.
        address: The scheduler's address.
        timeout: The maximum wall-clock seconds of a job, or None for no limit.

    Yields:
        Each job with its result or a `JobFailure`, in the order in which they finish.

    Raises:
        ValueError: If Dask is not installed.
        ConnectionError: If there is no scheduler at `address`.
    """
    try:
        from distributed import Client, as_completed
    except ImportError:
        raise ValueError("A cluster needs Dask. Install it with: pip install 'perfrec[cluster]'") from None
    try:
        client = Client(address, set_as_default=False)
    except OSError as error:
        raise ConnectionError(
            f"No Dask scheduler answers at {address} ({error}). Check the address."
        ) from None
    with client:
        futures = {
            client.submit(_run_on_worker, job, get_versions(), timeout, pure=False): job for job in jobs
        }
        for future in as_completed(futures, loop=client.loop):
            try:
                outcome = future.result()
            except Exception as error:  # A lost worker, or a job that could not be sent.
                outcome = JobFailure.from_exception(error)
            yield futures[future], outcome


def _run_on_worker(job: Job, expected_versions: dict[str, str], timeout: float | None) -> Any:
    if get_versions() != expected_versions:
        raise ValueError(
            f"A worker has {get_versions()}, not {expected_versions}. Install the same versions on all "
            "workers, and restart them."
        )
    if timeout is None and not job.uses_custom_code:
        torch.set_num_threads(1)
        return run_job(job)
    # multiprocessing forbids a daemon to have children. The pool's watchdog ends this child with its parent.
    multiprocessing.current_process().daemon = False
    ((_, outcome),) = run_in_processes([job], 1, timeout)
    return outcome
