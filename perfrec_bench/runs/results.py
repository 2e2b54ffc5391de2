"""Reads the results of a run as one table."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from perfrec_bench.csv_files import deduplicate_names
from perfrec_bench.evaluation.tables import LABEL_COLUMNS, build_score_table, to_column_names
from perfrec_bench.plans.descriptions import restore_value
from perfrec_bench.plans.records import Json, RunSettings, ScenarioRecord
from perfrec_bench.runs.jobs import JobFailure
from perfrec_bench.runs.records import CaseName, CaseRecord, EvaluationResult
from perfrec_bench.runs.scores import compute_normalized_scores
from perfrec_bench.runs.store import RunStore


@dataclass(frozen=True)
class AgentResult:
    """What is stored of one agent in one scenario, other than its scores.

    Args:
        case: The case that it is a variant of.
        option_values: Its swept and batched options.
        seeds: The seed of each episode.
        episodes: The impact statistics of each episode. Format 1 has `exposure` only.
        seconds: The mean CPU time of an episode.
    """

    case: CaseRecord
    option_values: Json
    seeds: Sequence[int]
    episodes: Sequence[Json]
    seconds: float


@dataclass(frozen=True)
class MissingCase:
    """A case that lacks some results. If it is merely unfinished, the last three fields are empty.

    Args:
        env: The scenario's name.
        agent: The entry's name.
        error: The message of its first failed job.
        traceback: The traceback of that job.
        corrupt_path: The first of its result files that is corrupt.
    """

    env: str
    agent: str
    error: str
    traceback: str
    corrupt_path: str


@dataclass(frozen=True)
class RunResults:
    """The results of the complete cases. An incomplete case is left out, since its mean could be biased.

    Args:
        settings: The run's settings.
        machines: As in `Manifest`.
        table: The rows that `run` returns. `attrs["metrics"]` describes each scenario's metrics.
        agent_results: By scenario name and agent label.
        missing: The incomplete cases.
    """

    settings: RunSettings
    machines: list[dict[str, str]]
    table: pd.DataFrame
    agent_results: dict[tuple[str, str], AgentResult]
    missing: list[MissingCase]


def load_results(out: str | os.PathLike[str]) -> pd.DataFrame:
    """Read every complete result of a run.

    Args:
        out: The run's directory.

    Returns:
        The table that `run` describes.

    Raises:
        FileNotFoundError: If the directory holds no run.
        ValueError: If one of its files is corrupt.
    """
    results = read_results(RunStore(Path(out)))
    for case in results.missing:
        if case.corrupt_path:
            raise ValueError(f"{case.corrupt_path} is corrupt. Run the benchmark again to recompute it.")
    return results.table


def read_results(
    store: RunStore, case_names: Sequence[CaseName] | None = None, seeds: Collection[int] = ()
) -> RunResults:
    """Read the results of a run.

    Args:
        store: The run's store.
        case_names: The cases to read, in order. The default is all.
        seeds: The seeds to read, in order. The default is all.

    Returns:
        The results.
    """
    manifest = store.read_manifest()
    settings = manifest.settings
    cases_by_name = {case.name: case for case in manifest.cases}
    cases = [cases_by_name[name] for name in case_names or cases_by_name]
    seed_indices = {seed: index for index, seed in enumerate(seeds or settings.seeds)}
    scenario_names = {case.env for case in cases}
    env_columns = _get_swept_env_options(
        [record for record in settings.scenarios if record.name in scenario_names]
    )
    used_columns = set(LABEL_COLUMNS).union(*env_columns.values(), *(case.columns for case in cases))
    tables = []
    agent_results = {}
    missing = []
    for case in cases:
        job_results = _read_job_results(store, case, manifest.is_format_1)
        if len(job_results) < len(case.jobs):
            missing.append(_describe_missing_case(store, case, job_results))
            continue
        for table, result in _split_variants(case, job_results, seed_indices):
            column_names = deduplicate_names(used_columns, result.option_values, "agent_")
            agent_columns = dict(zip(column_names, result.option_values.values(), strict=True))
            tables.append(table.assign(**agent_columns, **env_columns[case.env]))
            agent_results[case.env, table["agent"][0]] = result
    table = _concatenate_tables(tables, cases, settings) if tables else pd.DataFrame()
    return RunResults(settings, manifest.machines, table, agent_results, missing)


def _read_job_results(store: RunStore, case: CaseRecord, is_format_1: bool) -> dict[str, EvaluationResult]:
    """Return the valid results of `case`, by key."""
    job_results = {}
    for job in case.jobs:
        if is_format_1:
            result = store.read_format_1_result(job.key, len(case.variants) * len(job.seeds))
        else:
            result = store.read_result(job.key, EvaluationResult)
        if result is not None:
            job_results[job.key] = result
    return job_results


def _describe_missing_case(store: RunStore, case: CaseRecord, valid_keys: Collection[str]) -> MissingCase:
    failure = store.find_failure(case) or JobFailure("")
    paths = (store.get_result_path(job.key) for job in case.jobs if job.key not in valid_keys)
    corrupt_path = next((str(path) for path in paths if path.exists()), "")
    return MissingCase(case.env, case.entry, failure.error, failure.traceback, corrupt_path)


def _split_variants(
    case: CaseRecord, job_results: Mapping[str, EvaluationResult], seed_indices: Mapping[int, int]
) -> Iterator[tuple[pd.DataFrame, AgentResult]]:
    """Yield the table and the `AgentResult` of each variant. Of duplicate episodes, the first is used."""
    results = list(job_results.values())
    privileged = case.privileged or any(result.privileged for result in results)
    seconds = sum(result.seconds for result in results) / sum(len(result.episodes) for result in results)
    for variant_index, variant in enumerate(case.variants):
        locations: dict[tuple[str, int], tuple[EvaluationResult, int]] = {}
        for job in case.jobs:
            for env_index, seed in enumerate(job.seeds, start=variant_index * len(job.seeds)):
                if seed in seed_indices:
                    locations.setdefault((job.run, seed), (job_results[job.key], env_index))
        order = sorted(locations, key=lambda episode: (episode[0], seed_indices[episode[1]]))
        run_names, seeds = zip(*order, strict=True)
        ordered_locations = [locations[episode] for episode in order]
        scores = {
            name: [result.scores[name][env_index] for result, env_index in ordered_locations]
            for name in results[0].scores
        }
        table = build_score_table(seeds, scores)
        table.insert(0, "env", case.env)
        table.insert(1, "agent", variant.agent)
        table["run"] = np.repeat(run_names, len(table) // len(run_names))
        table = table.assign(ranker=case.ranker, privileged=privileged, world=case.world, entry=case.entry)
        option_values = {name: _to_table_value(value) for name, value in variant.values.items()}
        episodes = [result.episodes[env_index] for result, env_index in ordered_locations]
        yield table, AgentResult(case, option_values, seeds, episodes, seconds)


def _concatenate_tables(
    tables: list[pd.DataFrame], cases: list[CaseRecord], settings: RunSettings
) -> pd.DataFrame:
    """Concatenate the tables, with all metrics before `run`. A metric is NaN in scenarios that lack it."""
    leading_columns: dict[str, None] = {}
    for table in tables:
        column_names = list(table.columns)
        leading_columns |= dict.fromkeys(column_names[: column_names.index("run")])
    combined = pd.concat(tables, ignore_index=True)
    combined = combined[list(leading_columns | dict.fromkeys(combined.columns))]
    scores = compute_normalized_scores(combined, settings)
    if scores.notna().any():
        combined.insert(len(leading_columns), "score", scores)
    combined.attrs["metrics"] = {}
    for case in cases:
        combined.attrs["metrics"].setdefault(case.env, {}).update(to_column_names(case.columns))
    return combined


def _get_swept_env_options(scenarios: list[ScenarioRecord]) -> dict[str, Json]:
    """Return, by scenario, a column value for each scalar option that all scenarios set but not equally."""
    columns: dict[str, Json] = {scenario.name: {} for scenario in scenarios}
    for option in scenarios[0].options if scenarios else ():
        values = [scenario.options.get(option) for scenario in scenarios]
        if all(isinstance(value, str | int | float) for value in values) and len(set(values)) > 1:
            for scenario, value in zip(scenarios, values, strict=True):
                columns[scenario.name][f"env_{option}"] = _to_table_value(value)
    return columns


def _to_table_value(description: Any) -> Any:
    return str(description) if isinstance(description, list | dict) else restore_value(description)
