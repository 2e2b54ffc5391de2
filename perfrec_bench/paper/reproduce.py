"""Runs an experiment with the benchmark runner, and writes its table and plot."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from perfrec_bench.csv_files import write_csv
from perfrec_bench.evaluation.episodes import ProgressCallback
from perfrec_bench.evaluation.tables import BUILT_IN_METRICS
from perfrec_bench.paper import charts, dispersal
from perfrec_bench.paper.creators import check_table, comparison
from perfrec_bench.paper.experiments import EXPERIMENTS, Study
from perfrec_bench.plans.plan import Plan, Scenario, expand_grid, format_label
from perfrec_bench.report.statistics import leaderboard
from perfrec_bench.runs.runner import run
from perfrec_env import World, checks
from perfrec_env.files import lock_output_file

PAPER_EXPERIMENT_NAMES = [*list(EXPERIMENTS)[:3], "dispersal", *list(EXPERIMENTS)[3:]]
"""The experiments of Eilat & Rosenfeld, in the paper's order."""
CREATOR_EXPERIMENT_NAMES = ["creator-checks", "creator-paths", "creator-agents"]
"""The experiments on other papers' creator models."""
_QUICK_SEEDS = 1
_QUICK_ROUNDS = 3
_QUICK_EPOCHS = 10


def needs_world(name: str) -> bool:
    """Return whether the experiment `name` runs on a world built from data."""
    checks.validate_choice("experiment", name, [*PAPER_EXPERIMENT_NAMES, *CREATOR_EXPERIMENT_NAMES])
    return name in EXPERIMENTS and EXPERIMENTS[name].study.needs_world


def reproduce(
    name: str,
    out: str | os.PathLike[str],
    *,
    world: World | str | os.PathLike[str] | None = None,
    seeds: int | None = None,
    quick: bool = False,
    compile: bool = False,
    workers: int | None = None,
    cluster: str | None = None,
    progress: ProgressCallback | None = None,
) -> pd.DataFrame:
    """Run an experiment, and write `NAME.csv` and `NAME.png`.

    Finished jobs are stored under `out/runs`, so repeating the call resumes it. No file is overwritten.

    Args:
        name: The experiment, such as `"overlap"` or `"creator-checks"`.
        out: The output directory.
        world: A world or its path, for the experiments that run on data.
        seeds: The number of seeds, which count from 0. None is the experiment's default.
        quick: Whether to run a smoke test of one seed, three rounds and ten epochs, written as `NAME-quick`.
        compile: Whether to compile the paper's learner, which needs a C++ compiler.
        workers: The number of worker processes. None is the benchmark's default.
        cluster: The address of a Dask scheduler that runs the jobs.
        progress: A callback that receives the run's progress.

    Returns:
        The table in `NAME.csv`. For a benchmark, it has means over seeds with 95% intervals.

    Raises:
        ValueError: If `name` is unknown, `seeds` is not a positive integer, or a required `world` is missing.
        FileExistsError: If `out` has a table or plot of that name from a different run.
    """
    if needs_world(name) and world is None:
        raise ValueError(
            f"{name!r} runs on data. Pass a world from `perfrec world build --ground-truth paper`."
        )
    if seeds is not None:
        seeds = checks.validate_integer("seeds", seeds)
    output_directory = Path(out)
    suffix = "-quick" if quick else ""
    csv_path = output_directory / f"{name}{suffix}.csv"
    plot_path = csv_path.with_suffix(".png")
    conflict_error = FileExistsError(
        f"{output_directory} has a different {csv_path.name} or {plot_path.name}. Choose another --out."
    )

    def run_plan(plan: Plan) -> pd.DataFrame:
        run_directory = output_directory / "runs" / f"{plan.title}{suffix}"
        if csv_path.exists() and not run_directory.exists():
            raise conflict_error
        # No experiment runs code of the user's, so every stored result can be reused.
        return run(plan, run_directory, workers, cluster, progress, resume=True)

    with lock_output_file(csv_path, overwrite=True):
        if plot_path.exists() and not csv_path.exists():
            raise conflict_error
        plot: Callable[[pd.DataFrame, Path], None]
        if name == "dispersal":
            table = dispersal.simulate_dispersal(_QUICK_EPOCHS if quick else None)
            plot = dispersal.plot_dispersal
        elif name == "creator-checks":
            table = check_table.run_all_checks(quick)
            plot = check_table.plot_checks
        elif name == "creator-paths":
            table = comparison.simulate_item_paths(quick)
            plot = comparison.plot_item_paths
        elif name == "creator-agents":
            table = comparison.summarize_agent_gains(run_plan(comparison.create_agent_plan(seeds, quick)))
            plot = comparison.plot_agent_gains
        else:
            experiment = EXPERIMENTS[name]
            plan, scenario_options = _create_plan(experiment.study, world, seeds, quick, compile)
            table = _summarize_by_round(run_plan(plan), scenario_options)
            for column, values in experiment.filters.items():
                table = table[table[column].isin(values)]
            plot = partial(charts.plot_experiment, experiment)

        if not csv_path.exists():
            write_csv(table, csv_path)
        elif not _matches_file(table, csv_path):
            raise conflict_error
        if not plot_path.exists():
            plot(table, plot_path)
    return table


def _matches_file(table: pd.DataFrame, csv_path: Path) -> bool:
    """Return whether writing `table` would give the bytes of `csv_path`."""
    with tempfile.TemporaryDirectory() as directory:
        temporary_path = Path(directory, csv_path.name)
        write_csv(table, temporary_path)
        return temporary_path.read_bytes() == csv_path.read_bytes()


def _create_plan(
    study: Study, world: Any, seed_count: int | None, quick: bool, compile: bool
) -> tuple[Plan, pd.DataFrame]:
    """Return the study's plan, and a table of each scenario's name (`env`) and grid options."""
    options = dict(study.options)
    if study.needs_world:
        options["world"] = world
    if quick:
        options["horizon"] = min(options.get("horizon", _QUICK_ROUNDS), _QUICK_ROUNDS)
    env_id = None if "world" in options else "perfrec/Synthetic-v0"
    grid_points = expand_grid(study.grid)
    scenarios = [Scenario(format_label(study.name, point), env_id, options | point) for point in grid_points]

    entries = []
    for entry in study.entries:
        agent_options = dict(entry.options)
        if quick and entry.options:  # Only the learners have options.
            agent_options["epochs"] = _QUICK_EPOCHS
        if compile and entry.options.get("preset") == "paper":
            agent_options["compile"] = True
        entries.append(replace(entry, options=agent_options))

    default_seed_count = _QUICK_SEEDS if quick else study.seed_count
    plan = Plan(scenarios, entries, range(seed_count or default_seed_count), study.seeds_per_job, study.name)
    return plan, pd.DataFrame(grid_points).assign(env=[scenario.name for scenario in scenarios])


def _summarize_by_round(results: pd.DataFrame, scenario_options: pd.DataFrame) -> pd.DataFrame:
    """Return each metric's mean and interval over seeds, for every grid point, agent and round."""
    means_by_round = [
        leaderboard(rows, list(BUILT_IN_METRICS)).assign(round=round_number)
        for round_number, rows in results.groupby("round")
    ]
    cases = results.drop_duplicates(["env", "agent"]).filter(["env", "agent", "diversity_weight"])
    key_columns = scenario_options.merge(cases, on="env")
    table = key_columns.merge(pd.concat(means_by_round), on=["env", "agent"])
    table = table.drop(columns=["env", "runs", "privileged"])
    table.insert(len(key_columns.columns) - 1, "round", table.pop("round"))
    return table
