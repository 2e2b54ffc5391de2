"""Runs a plan into a directory: reuses valid results, archives stale ones, and runs the remaining jobs."""

import os
import platform
import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pandas as pd

from perfrec_bench.evaluation.episodes import ProgressCallback
from perfrec_bench.plans.descriptions import compute_short_hash
from perfrec_bench.plans.plan import Plan
from perfrec_bench.runs.executors import Executor
from perfrec_bench.runs.jobs import Job
from perfrec_bench.runs.manifest import find_changed_names, find_conflict, merge_manifests, replace_cases
from perfrec_bench.runs.records import CaseRecord, EvaluationResult, Manifest
from perfrec_bench.runs.results import read_results
from perfrec_bench.runs.schedule import Case, Schedule, create_schedule
from perfrec_bench.runs.staleness import add_stale_cases, find_stale_cases
from perfrec_bench.runs.store import JobStore, RunStore


class RunFailed(ValueError):
    """Raised when some entries failed, after all the others have finished.

    Args:
        failures: A dict with `env`, `agent`, `error` and `traceback` for each failed entry and scenario.
        results: The table that `run` returns, for the others.
    """

    def __init__(self, failures: list[dict[str, str]], results: pd.DataFrame) -> None:
        lines = [f"{failure['agent']} failed on {failure['env']}: {failure['error']}" for failure in failures]
        super().__init__("\n".join(lines))
        self.failures = failures
        self.results = results


def run(
    plan: Plan,
    out: str | os.PathLike[str],
    workers: int | None = None,
    cluster: str | None = None,
    progress: ProgressCallback | None = None,
    *,
    resume: bool = False,
    timeout: float | None = None,
    device: str | None = None,
) -> pd.DataFrame:
    """Run a plan, and store its results.

    Stored results of built-in agents and saved policies are reused. Custom code is run again, and its
    earlier results are moved to `out/replaced/`.

    Args:
        plan: What to run.
        out: The run's directory: new, empty, or holding a run to add to.
        workers: The number of worker processes, by default one for each core. With 1 and no `timeout`,
            everything runs in this process.
        cluster: The address of a Dask scheduler, in place of local workers.
        progress: Called with the number of finished jobs, the total, and a label.
        resume: Reuse the stored results of custom code too. Pass it only if that code and everything that
            it reads are unchanged.
        timeout: The maximum wall-clock seconds of a job, or None for no limit.
        device: The PyTorch device of the envs and of batched policies. The default is the CPU.

    Returns:
        A row for each scenario, agent, seed and round of the plan, with `env`, `agent`, `seed`, `round`,
        `reward`, the metrics, any normalised `score`, `run` (a saved policy's training run), `ranker`,
        `privileged`, `world` (a fixed world's fingerprint), `entry`, and each swept option.

    Raises:
        RunFailed: If a policy fails, once the others have finished.
        ValueError: If the plan or an argument is invalid.
        FileExistsError: If `out` is in use, or holds other files or a run with conflicting settings.
    """
    executor = Executor(workers, cluster, timeout)
    schedule = create_schedule(plan, executor, device)
    store = RunStore(Path(out))
    with store.lock():
        return run_schedule(schedule, store, executor, resume, progress)


def get_default_directory(schedule: Schedule) -> Path:
    """Return a directory named after the settings, so that the same command finds the same run."""
    settings = schedule.settings
    identities = {
        "scenarios": [record.identity for record in settings.scenarios],
        "agents": [record.identity for record in settings.agents],
    }
    return Path("perfrec-results", compute_short_hash(settings.to_json() | identities)[:8])


def run_schedule(
    schedule: Schedule, store: RunStore, executor: Executor, resume: bool, progress: ProgressCallback | None
) -> pd.DataFrame:
    """Do the work of `run`, whose docstring describes the arguments, in a `store` that is locked."""
    stored = _load_manifest(store, schedule)
    for sentence in schedule.describe_skipped_cases():
        print(sentence, file=sys.stderr)
    stored, cases = _archive_stale_cases(store, stored, schedule, executor, resume)
    stored_jobs = {record.name: record.jobs for record in stored.cases}
    records = []
    jobs = []
    for case in cases:
        job_records = case.plan_jobs(store.filter_finished(stored_jobs.get(case.record.name, [])))
        records.append(replace(case.record, jobs=job_records))
        jobs += [case.create_job(job_record, schedule.device) for job_record in job_records]
    store.write_manifest(merge_manifests(stored, _create_manifest(schedule, cases, records)))

    # Plans tend to list their slowest agents last, and starting those first keeps every core busy.
    run_missing_jobs(jobs[::-1], EvaluationResult, store, executor, progress)
    results = read_results(store, [case.record.name for case in schedule.cases], schedule.settings.seeds)
    added_names = [record.name for record in records[len(schedule.cases) :]]
    missing = results.missing + (read_results(store, added_names).missing if added_names else [])
    if missing:
        raise RunFailed([asdict(case) for case in missing], results.table)
    return results.table


def run_missing_jobs(
    jobs: Sequence[Job],
    result_type: type[Any],
    store: JobStore,
    executor: Executor,
    progress: ProgressCallback | None = None,
) -> None:
    """Run each job that has no valid result in `store`, and store its outcome.

    Args:
        jobs: Jobs of any type, in the order in which to start them.
        result_type: The dataclass that they return.
        store: Where their outcomes are stored.
        executor: What runs them.
        progress: Called at the start and after each job.
    """
    pending_jobs = [job for job in jobs if store.read_result(job.key, result_type) is None]
    for job in pending_jobs:
        store.get_failure_path(job.key).unlink(missing_ok=True)
        if store.get_result_path(job.key).exists():
            print(f"{store.get_result_path(job.key)} is corrupt, so its job runs again.", file=sys.stderr)
    finished_count = len(jobs) - len(pending_jobs)
    if progress:
        progress(finished_count, len(jobs), "")
    with closing(executor.run_jobs(pending_jobs)) as outcomes:
        for job, outcome in outcomes:
            store.write_outcome(job.key, outcome)
            finished_count += 1
            if progress:
                progress(finished_count, len(jobs), job.label)


def _create_manifest(schedule: Schedule, cases: Sequence[Case], records: list[CaseRecord]) -> Manifest:
    """Return the manifest of `records`, with the scenarios, entries and seeds of `cases`."""
    machine = {"python": platform.python_version(), "platform": platform.platform()}
    if schedule.device is not None:
        machine["device"] = schedule.device
    seeds = dict.fromkeys(seed for case in cases for seed in case.seeds)
    scenarios = {case.record.env: case.scenario.record for case in cases}
    agents = {case.record.entry: case.agent.record for case in cases}
    settings = replace(
        schedule.settings, scenarios=list(scenarios.values()), agents=list(agents.values()), seeds=list(seeds)
    )
    return Manifest(settings, [machine], records)


def _load_manifest(store: RunStore, schedule: Schedule) -> Manifest:
    """Return the stored manifest, or raise FileExistsError if it conflicts with `schedule`."""
    stored = store.read_manifest() if store.has_manifest() else _create_manifest(schedule, [], [])
    scheduled_names = {case.record.name for case in schedule.cases}

    def is_retained(record: CaseRecord) -> bool:
        # A case with no result does not reserve its name if it failed or is being redefined.
        has_result = any(store.get_result_path(job.key).exists() for job in record.jobs)
        return has_result or not (record.name in scheduled_names or store.find_failure(record))

    stored = replace_cases(stored, filter(is_retained, stored.cases))
    conflict = find_conflict(stored.settings, schedule.settings) if stored.cases else None
    if conflict:
        is_name_conflict = ": " in conflict.partition(" was ")[0]
        alternative = ", or another name for it" if is_name_conflict else ""
        raise FileExistsError(
            f"{store.directory} holds a run with other settings: {conflict}. "
            f"Choose another directory{alternative}."
        )
    return _adopt_unlisted_results(store, stored, schedule)


def _adopt_unlisted_results(store: RunStore, stored: Manifest, schedule: Schedule) -> Manifest:
    """List the result files that the manifest lacks, so that they are checked for staleness too."""
    changed_scenarios = find_changed_names(stored.settings.scenarios, schedule.settings.scenarios)
    changed_entries = find_changed_names(stored.settings.agents, schedule.settings.agents)
    stored_jobs = {record.name: record.jobs for record in stored.cases}
    adopted = []
    for case in schedule.cases:
        if case.record.env in changed_scenarios or case.record.entry in changed_entries:
            continue
        listed_jobs = store.filter_finished(stored_jobs.get(case.record.name, []))
        unlisted_jobs = store.filter_finished(case.plan_jobs(listed_jobs)[len(listed_jobs) :])
        if unlisted_jobs:
            adopted.append(replace(case.record, jobs=listed_jobs + unlisted_jobs))
    if not adopted:
        return stored
    return merge_manifests(stored, replace_cases(_create_manifest(schedule, schedule.cases, []), adopted))


def _archive_stale_cases(
    store: RunStore, stored: Manifest, schedule: Schedule, executor: Executor, resume: bool
) -> tuple[Manifest, list[Case]]:
    """Archive the stale results. Return the manifest without them, and the cases to run."""
    reasons = find_stale_cases(stored, schedule, resume)
    stale_cases = [record for record in stored.cases if record.name in reasons]
    if not stale_cases:
        return stored, schedule.cases
    cases = add_stale_cases(schedule, stored, stale_cases, executor)
    archived_cases = [record for record in stale_cases if store.filter_finished(record.jobs)]
    if archived_cases:
        archive_directory = store.archive_cases(stored, {record.name for record in archived_cases})
        scheduled_names = {case.record.name for case in cases}
        for record in archived_cases:
            action = "runs again" if record.name in scheduled_names else "is removed from this run"
            print(f"{record.entry} on {record.env} {action}: {reasons[record.name]}.", file=sys.stderr)
        print(f"The earlier results are in {archive_directory}.", file=sys.stderr)
    return replace_cases(stored, (record for record in stored.cases if record.name not in reasons)), cases
