"""The interface between a unit of work and the executors and the store."""

import traceback
from dataclasses import dataclass
from typing import Any, Protocol, Self

from threadpoolctl import threadpool_limits


class Job(Protocol):
    """A unit of work that cloudpickle can send to another process."""

    @property
    def key(self) -> str:
        """A hash of the settings that the result depends on. It names the result's file."""

    @property
    def label(self) -> str:
        """Text for the progress bar. Jobs with the same label are useful only if all of them succeed."""

    @property
    def uses_custom_code(self) -> bool:
        """Whether it runs code that is not perfrec's. Such a job gets a new process."""

    def run(self) -> Any:
        """Do the work, and return a dataclass whose fields are JSON values."""


@dataclass(frozen=True)
class JobFailure:
    """The outcome of a job that did not return.

    Args:
        error: A one-line message.
        traceback: The traceback of the exception, or "" if the job's process crashed or timed out.
    """

    error: str
    traceback: str = ""

    @classmethod
    def from_exception(cls, error: BaseException) -> Self:
        """Describe an exception."""
        message = "".join(traceback.format_exception_only(error))
        return cls(" ".join(message.split()), "".join(traceback.format_exception(error)))


def run_job(job: Job) -> Any:
    """Run `job` in this process with one BLAS thread, and return its result or a `JobFailure`."""
    try:
        with threadpool_limits(limits=1, user_api="blas"):
            return job.run()
    except (Exception, SystemExit) as error:
        return JobFailure.from_exception(error)
