"""Chooses where jobs run: in this process, in local worker processes, or on a Dask cluster."""

import os
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from perfrec_bench.runs.cluster import run_on_cluster
from perfrec_bench.runs.jobs import Job, JobFailure, run_job
from perfrec_bench.runs.process_pool import run_in_processes
from perfrec_env import checks


def count_usable_cores() -> int:
    """Return the number of cores that this process may run on."""
    return os.process_cpu_count() or 1


@dataclass(frozen=True)
class Executor:
    """Runs jobs. Its settings do not change their results.

    Args:
        workers: The number of local worker processes, by default one for each core. With 1 and no
            `timeout`, jobs run in this process.
        cluster: The address of a Dask scheduler, in place of local workers.
        timeout: The maximum wall-clock seconds of a job, or None for no limit.

    Raises:
        ValueError: If a value is invalid, or both `workers` and `cluster` are given.
    """

    workers: int | None = None
    cluster: str | None = None
    timeout: float | None = None

    def __post_init__(self) -> None:
        if self.workers is not None:
            checks.validate_integer("workers", self.workers)
            if self.cluster is not None:
                raise ValueError(
                    f"workers={self.workers} counts local processes, so it can't go with a cluster. Drop one."
                )
        if self.timeout is not None:
            checks.validate_number("timeout", self.timeout, above=True)

    def run_jobs[JobType: Job](self, jobs: Sequence[JobType]) -> Generator[tuple[JobType, Any]]:
        """Run jobs in order. Close the generator to stop them.

        Once a job has failed, local jobs with the same `label` that have not started are skipped.

        Args:
            jobs: The jobs.

        Yields:
            Each job with its result or a `JobFailure`, in the order in which they finish.
        """
        failed_labels: set[str] = set()
        pending = (job for job in jobs if job.label not in failed_labels)
        if self._can_run_in_process(jobs):
            outcomes = ((job, run_job(job)) for job in pending)
        elif self.cluster is not None:
            outcomes = run_on_cluster(pending, self.cluster, self.timeout)
        else:
            outcomes = run_in_processes(pending, self.workers or count_usable_cores(), self.timeout)
        with closing(outcomes):
            for job, outcome in outcomes:
                if isinstance(outcome, JobFailure):
                    failed_labels.add(job.label)
                yield job, outcome

    def _can_run_in_process(self, jobs: Sequence[Job]) -> bool:
        if not jobs:
            return True
        if self.cluster is not None or self.timeout is not None:
            return False
        return self.workers == 1 or (len(jobs) == 1 and not jobs[0].uses_custom_code)
