"""Runs: jobs, the executors that run them, and the store that holds their results."""

from perfrec_bench.runs.executors import Executor
from perfrec_bench.runs.jobs import Job, JobFailure
from perfrec_bench.runs.merging import merge
from perfrec_bench.runs.results import load_results
from perfrec_bench.runs.runner import RunFailed, run
from perfrec_bench.runs.store import JobStore

__all__ = ["Executor", "Job", "JobFailure", "JobStore", "RunFailed", "load_results", "merge", "run"]
