"""Runs an experiment into a directory."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from perfrec_bench.evaluation.episodes import ProgressCallback
from perfrec_bench.experiments.effects import ScenarioEffects, read_effects
from perfrec_bench.experiments.jobs import DesignResult, LaunchResult
from perfrec_bench.experiments.options import DESIGNS, DesignOptions
from perfrec_bench.experiments.page import write_experiment_report
from perfrec_bench.experiments.schedule import (
    ARM_NAMES,
    DEFAULT_SEED_COUNT,
    ExperimentSchedule,
    create_experiment_schedule,
)
from perfrec_bench.experiments.store import lock_experiment_directory, prepare_job_store
from perfrec_bench.plans.descriptions import get_qualified_name
from perfrec_bench.plans.plan import AgentSource, Entry, Plan, Scenario, get_evaluation_seeds
from perfrec_bench.runs.executors import Executor
from perfrec_bench.runs.jobs import Job, JobFailure
from perfrec_bench.runs.runner import run_missing_jobs
from perfrec_env.envs.registry import DEFAULT_ENV

_DEFAULT_SEEDS = get_evaluation_seeds(DEFAULT_SEED_COUNT)


class JobFailedError(ValueError):
    """Raised when a job of an experiment fails. Its `__cause__` holds the job's traceback.

    Args:
        label: The job's label.
        failure: What went wrong.
        path: The file in which `failure` is stored.
    """

    def __init__(self, label: str, failure: JobFailure, path: Path) -> None:
        super().__init__(f"The {label} failed: {failure.error}")
        self.__cause__ = RuntimeError(failure.traceback)
        self.path = path


def run_experiment(
    control: AgentSource | Entry,
    treatment: AgentSource | Entry,
    scenario: str | Scenario | Sequence[Scenario] = DEFAULT_ENV,
    out: str | os.PathLike[str] | None = None,
    *,
    seeds: Iterable[int] = _DEFAULT_SEEDS,
    designs: Sequence[str] = DESIGNS,
    treated_fraction: float = 0.5,
    duration: int | None = None,
    logs: str = "shared",
    cluster_count: int | None = None,
    period: int | None = None,
    washout: int | None = None,
    metric: str = "reward",
    block: int = 5,
    workers: int | None = None,
    cluster: str | None = None,
    progress: ProgressCallback | None = None,
    resume: bool = False,
    timeout: float | None = None,
    device: str | None = None,
) -> pd.DataFrame:
    """Simulate A/B tests of two policies, and compare what they measure with the effect of a launch.

    Args:
        control: The current policy: an `Entry`, or anything that its `agent` may be.
        treatment: The policy that would replace it.
        scenario: An env id, a `Scenario`, or several scenarios.
        out: A directory for the results and the page. With None, nothing is kept.
        seeds: The episode seeds. Each has both launches, and one test of each design.
        designs: Some of "user", "cluster", "catalog" and "switchback".
        treated_fraction: The fraction of the users, clusters or periods that get the treatment.
        duration: The rounds of a test. The default is the horizon, which a launch always lasts.
        logs: "shared", or "separate" for arms that learn only from the feedback of their own users.
        cluster_count: The number of clusters. By default they are the graph's connected components if those
            are suitable, and otherwise there are 10.
        period: The rounds in a period of the switchback. The default is a tenth of `duration`, at least 1.
        washout: The rounds at the start of each period that are not measured. The default is `period // 2`.
        metric: The per-user metric that the page's conclusion is about.
        block: As in `Plan`.
        workers: As in `run`.
        cluster: As in `run`: the address of a Dask scheduler.
        progress: As in `run`.
        resume: As in `run`.
        timeout: As in `run`.
        device: As in `run`.

    Returns:
        The table of `effects.csv`: a row for each scenario, design and per-user metric, with `estimate`,
        `launch_effect`, `bias`, `spread`, `coverage`, `wrong_decision_rate` and more. Where a design can't
        be run or has no valid interval, those values are NaN and `note` says why.

    Raises:
        ValueError: If an argument is invalid, or a policy fails.
        FileExistsError: If `out` is in use, or holds anything but an experiment.
    """
    executor = Executor(workers, cluster, timeout)
    options = DesignOptions(designs, treated_fraction, duration, logs, cluster_count, period, washout)
    entries = [_create_entry(control), _create_entry(treatment)]
    arms = [replace(entry, name=name) for entry, name in zip(entries, ARM_NAMES, strict=True)]
    if isinstance(scenario, str):
        scenario = Scenario(scenario, scenario)
    scenarios = [scenario] if isinstance(scenario, Scenario) else scenario
    plan = Plan(scenarios, arms, seeds, block)  # type: ignore[arg-type]
    names = [entry.name for entry in entries]
    schedule = create_experiment_schedule(plan, names, options, metric, executor, device)
    if out is None:
        with TemporaryDirectory() as directory:
            results = run_experiment_jobs(schedule, Path(directory), executor, resume, progress)
    else:
        with lock_experiment_directory(Path(out)):
            results = run_experiment_jobs(schedule, Path(out), executor, resume, progress)
            write_experiment_report(schedule, results, Path(out))
    return pd.concat([result.effects for result in results], ignore_index=True)


def run_experiment_jobs(
    schedule: ExperimentSchedule,
    directory: Path,
    executor: Executor,
    resume: bool,
    progress: ProgressCallback | None,
) -> list[ScenarioEffects]:
    """Run the jobs that have no reusable result.

    Args:
        schedule: The experiment.
        directory: Its directory, which must be locked.
        executor: What runs the jobs.
        resume: Whether the results of custom code may be reused.
        progress: Called with the number of finished jobs, the total, and a label.

    Returns:
        The results of each scenario.

    Raises:
        JobFailedError: If a job fails. The tests are not started if a launch has failed.
    """
    store = prepare_job_store(directory, schedule, resume)
    launch_jobs = [job for scenario in schedule.scenarios for job in scenario.launch_jobs]
    design_jobs = [job for scenario in schedule.scenarios for job in scenario.design_jobs]
    phases: list[tuple[Sequence[Job], type, int]] = [
        (launch_jobs, LaunchResult, 0),
        (design_jobs, DesignResult, len(launch_jobs)),
    ]
    for jobs, result_type, offset in phases:
        phase_progress = progress and _offset_progress(progress, offset, len(schedule.jobs))
        run_missing_jobs(jobs, result_type, store, executor, phase_progress)
        for job in jobs:
            if failure := store.read_failure(job.key):
                raise JobFailedError(job.label, failure, store.get_failure_path(job.key))
    return [read_effects(scenario, store) for scenario in schedule.scenarios]


def _offset_progress(progress: ProgressCallback, offset: int, total: int) -> ProgressCallback:
    return lambda finished_count, _, label: progress(offset + finished_count, total, label)


def _create_entry(agent: AgentSource | Entry) -> Entry:
    if isinstance(agent, Entry):
        return agent
    if callable(agent):
        return Entry(get_qualified_name(agent), agent)
    if not isinstance(agent, str | os.PathLike):
        raise ValueError(
            f"An arm can't be a {type(agent).__name__}. Pass an agent's name, a factory that takes the env "
            "and returns the policy, a recommender's class, a saved policy's path, or an Entry."
        )
    return Entry(os.fspath(agent), agent)
