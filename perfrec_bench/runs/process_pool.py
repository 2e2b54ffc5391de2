"""A pool of local worker processes, in which a crash or a timeout fails one job only.

A job of custom code gets a new process, so it imports the current source files and shares no module state
with other jobs. Where possible, workers are forked from a server that has already imported PyTorch.
"""

import math
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any

import cloudpickle

from perfrec_bench.runs import watchdog
from perfrec_bench.runs.jobs import Job, JobFailure, run_job

_JOB_STARTED = "started"
_EXIT_TIMEOUT_SECONDS = 1.0
_POLL_INTERVAL_SECONDS = 0.2
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def run_in_processes[JobType: Job](
    jobs: Iterable[JobType], worker_count: int, timeout: float | None
) -> Generator[tuple[JobType, Any]]:
    """Run jobs in worker processes, which are killed when the generator is closed or this process ends.

    Args:
        jobs: The jobs. The next is taken when a worker is free.
        worker_count: The maximum number of jobs that run at once.
        timeout: The maximum wall-clock seconds of a job, or None for no limit.

    Yields:
        Each job with its result or a `JobFailure`, in the order in which they finish.
    """
    command = [sys.executable, "-P", watchdog.__file__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, text=True, start_new_session=True) as process:
        pool = _Pool(timeout, lambda pids: print(*pids, file=process.stdin, flush=True))
        try:
            for job in jobs:
                try:
                    payload = cloudpickle.dumps(job)
                except Exception as error:  # Pickling runs the user's code.
                    error.add_note(
                        "The job can't be sent to a worker. Name it as module:factory, or use 1 worker."
                    )
                    yield job, JobFailure.from_exception(error)
                    continue
                pool.submit_job(job, payload, worker_count)
                while pool.count_busy_workers() >= worker_count:
                    yield from pool.collect_outcomes()
            while pool.count_busy_workers():
                yield from pool.collect_outcomes()
        finally:
            pool.close()


class _Worker:
    """A worker process, with the job that it is running."""

    def __init__(self) -> None:
        context: Any
        if "forkserver" in multiprocessing.get_all_start_methods():
            context = multiprocessing.get_context("forkserver")
            context.set_forkserver_preload([__name__])
        else:
            context = multiprocessing.get_context("spawn")
        environment = dict(os.environ) | dict.fromkeys(_THREAD_VARIABLES, "1")
        self.connection, worker_connection = context.Pipe()
        self.process = context.Process(
            target=_serve_jobs, args=(worker_connection, environment), daemon=False
        )
        with worker_connection:
            self.process.start()
        self.job: Any = None
        self.deadline = math.inf

    def stop_process(self) -> None:
        """End the process and its descendants. An idle worker gets time to exit normally."""
        process_tree = watchdog.list_process_tree(self.process.pid) if self.process.is_alive() else []
        self.connection.close()
        if self.job is None:
            self.process.join(_EXIT_TIMEOUT_SECONDS)
        watchdog.kill_worker(self.process.pid, process_tree)
        self.process.join()


class _Pool:
    """The current workers. `report_pids` is called with their process ids after each change."""

    def __init__(self, timeout: float | None, report_pids: Callable[[list[int]], None]) -> None:
        self._timeout = math.inf if timeout is None else timeout
        self._report_pids = report_pids
        self._workers: list[_Worker] = []

    def count_busy_workers(self) -> int:
        return sum(worker.job is not None for worker in self._workers)

    def submit_job(self, job: Job, payload: bytes, max_worker_count: int) -> None:
        worker = next((worker for worker in self._workers if worker.job is None), None)
        if worker is None or job.uses_custom_code:
            if worker is not None and len(self._workers) >= max_worker_count:
                self._remove_worker(worker)
            worker = _Worker()
            self._workers.append(worker)
            self._update_watchdog()
        worker.job = job
        worker.deadline = math.inf
        with suppress(OSError):  # collect_outcomes reports a worker that has died.
            worker.connection.send_bytes(payload)

    def collect_outcomes(self) -> Iterator[tuple[Any, Any]]:
        """Wait briefly, and yield each job that has finished, crashed or timed out, with its outcome."""
        busy_workers = [worker for worker in self._workers if worker.job is not None]
        wait([worker.connection for worker in busy_workers], _POLL_INTERVAL_SECONDS)
        for worker in busy_workers:
            job = worker.job
            outcome = self._poll_outcome(worker)
            if outcome is not None:
                if job.uses_custom_code or isinstance(outcome, JobFailure):
                    self._remove_worker(worker)
                yield job, outcome

    def close(self) -> None:
        for worker in list(self._workers):
            self._remove_worker(worker)

    def _poll_outcome(self, worker: _Worker) -> Any:
        """Return the outcome of the worker's job, or None if it is still running."""
        is_alive = worker.process.is_alive()  # Read first, so that a result sent before an exit is seen.
        try:
            while worker.connection.poll():
                message = worker.connection.recv()
                if message != _JOB_STARTED:
                    worker.job = None
                    return message
                worker.deadline = time.monotonic() + self._timeout
        except EOFError, OSError:
            worker.process.join(_EXIT_TIMEOUT_SECONDS)
            is_alive = False
        if not is_alive:
            return JobFailure(
                f"Its worker process died with exit code {worker.process.exitcode}. The policy crashed it, "
                "memory ran out (use fewer workers), or the script lacks `if __name__ == '__main__':`."
            )
        if time.monotonic() > worker.deadline:
            return JobFailure(
                f"It timed out after {self._timeout:g} seconds. Raise --timeout if it needs longer."
            )
        return None

    def _remove_worker(self, worker: _Worker) -> None:
        worker.stop_process()
        self._workers.remove(worker)
        self._update_watchdog()

    def _update_watchdog(self) -> None:
        self._report_pids([worker.process.pid for worker in self._workers])


def _serve_jobs(connection: Connection, environment: dict[str, str]) -> None:
    """The main function of a worker: run jobs until the parent closes `connection`."""
    if hasattr(os, "setsid"):
        os.setsid()  # A new process group, which `kill_worker` ends as a unit and Ctrl-C does not reach.
    # A forked worker has the variables of the fork server, which may have started in an earlier run.
    os.environ.clear()
    os.environ.update(environment)
    sys.dont_write_bytecode = True  # As in isolate_process_state: unpickling imports the user's modules.
    with suppress(EOFError, OSError):
        while True:
            payload = connection.recv_bytes()
            connection.send(_JOB_STARTED)
            try:
                outcome = run_job(cloudpickle.loads(payload))
            except Exception as error:
                outcome = JobFailure.from_exception(error)
            connection.send(outcome)
