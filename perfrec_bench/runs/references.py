"""Recomputes a suite's shipped tables, and joins its shipped results with those of a run."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from perfrec_bench.csv_files import write_csv
from perfrec_bench.evaluation.episodes import ProgressCallback
from perfrec_bench.plans.plan import FIRST_EVALUATION_SEED, Entry
from perfrec_bench.plans.records import ScenarioRecord
from perfrec_bench.plans.suites import SUITES, suite
from perfrec_bench.runs import scores
from perfrec_bench.runs.results import load_results
from perfrec_bench.runs.runner import run
from perfrec_bench.runs.store import RunStore
from perfrec_env import checks

RUN_SUFFIX = " (run)"
"""Appended to the name of a run's agent if a shipped agent has that name."""
_EPISODE_LABELS = ["env", "key", "agent", "run", "seed", "privileged"]
_EPISODE_METRICS = ["reward", "ndcg", "diversity", "relevance", "ndcg_judged", "relevance_judged"]
_DECIMALS = 6


def make_references(
    name: str,
    out: str | os.PathLike[str],
    seed_count: int,
    data: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    progress: ProgressCallback | None = None,
    *,
    first_seed: int = FIRST_EVALUATION_SEED,
    device: str | None = None,
) -> pd.DataFrame:
    """Run the reference agents on a suite, and write their mean rewards to `out/NAME.csv`.

    It also writes `out/results/NAME.csv`, with the episode means of all agents in `out` but the probes.

    Args:
        name: The suite's name.
        out: As in `run`.
        seed_count: The number of seeds.
        data: As in `suite`.
        workers: As in `run`.
        cluster: As in `run`.
        progress: As in `run`.
        first_seed: The first seed.
        device: As in `run`.

    Returns:
        The table, with a row for each scenario and seed.
    """
    definition = SUITES[checks.validate_choice("suite", name, SUITES)]
    floor_entries = [Entry(agent, agent) for agent in scores.FLOOR_AGENTS]
    entries = [*floor_entries, *definition.probes, Entry(scores.CEILING_AGENT, scores.CEILING_AGENT)]
    plan = replace(suite(name, data), entries=entries, seeds=range(first_seed, first_seed + seed_count))
    results = run(plan, out, workers, cluster, progress, device=device)
    records = RunStore(Path(out)).read_manifest().settings.scenarios

    rewards = results.pivot_table("reward", ["env", "seed"], "agent", sort=False)
    rewards = rewards[[entry.name for entry in entries]].round(_DECIMALS)
    table = rewards.reset_index().rename(columns={"env": "scenario"}).rename_axis(columns=None)
    table.insert(1, "key", table["scenario"].map({record.name: record.reference_key for record in records}))
    table.insert(2, "headline", table["scenario"].isin([scenario.name for scenario in definition.scenarios]))
    write_csv(table, Path(out, f"{name}.csv"))

    episodes = _average_episodes(load_results(out), records)
    is_probe = episodes["agent"].isin([entry.name for entry in definition.probes])
    results_path = Path(out, "results", f"{name}.csv")
    results_path.parent.mkdir(exist_ok=True)
    write_csv(episodes[~is_probe & episodes["key"].isin(table["key"])].round(_DECIMALS), results_path)
    return table


def get_results_path(suite_name: str) -> Path:
    """Return the path of a suite's shipped results. Not every suite has them."""
    return scores.REFERENCE_DIRECTORY / "results" / f"{suite_name}.csv"


def load_shipped_results(
    out: str | os.PathLike[str] | None = None, suite_name: str = "standard-v3"
) -> pd.DataFrame:
    """Read the shipped results of the built-in agents on a suite, optionally with those of a run.

    Args:
        out: A run's directory. The table then has the scenarios and seeds that the run shares with the
            shipped results, whatever their names. A run's agent with a shipped agent's name gets " (run)".
        suite_name: A suite with shipped results.

    Returns:
        A row for each `env`, `agent`, training `run` and `seed`, with the episode's mean `reward`, `score`
        and main metrics. `round` is 1, so `leaderboard` and `paired_differences` accept the table.
        `headline` marks the scenarios of the aggregate score, and `shipped` the shipped rows.

    Raises:
        ValueError: If the suite has no shipped results, or the run shares no scenario or seed with them.
    """
    checks.validate_choice("suite", suite_name, [name for name in SUITES if get_results_path(name).exists()])
    table = pd.read_csv(get_results_path(suite_name), dtype={"key": str, "run": str})
    table = table.fillna({"run": ""}).assign(shipped=True)
    if out is not None:
        table = _add_run(table, Path(out), suite_name)
    for key, references in scores.read_reference_table(suite_name).items():
        is_scenario = table["key"] == key
        table.loc[is_scenario, "score"] = scores.normalize_rewards(table[is_scenario], references)
        table.loc[is_scenario, "headline"] = key in references.headline
    return table.drop(columns="key").astype({"headline": bool}).assign(round=1)


def _add_run(shipped: pd.DataFrame, directory: Path, suite_name: str) -> pd.DataFrame:
    """Concatenate the shipped episodes and the run's, for the scenarios and seeds that both have."""
    results = load_results(directory)
    # An entry that changes the rules has no score, and its reward is not comparable.
    scored_results = results.dropna(subset="score") if "score" in results else results.iloc[:0]
    shipped_names = dict(zip(shipped["key"], shipped["env"], strict=True))
    records: dict[str, ScenarioRecord] = {}
    for record in RunStore(directory).read_manifest().settings.scenarios:
        if record.reference_key in shipped_names:
            records.setdefault(record.reference_key, record)
    if scored_results.empty or not records:
        raise ValueError(
            f"{directory} has no scored result on a scenario of {suite_name}. "
            f"Run `perfrec benchmark --suite {suite_name}`, without --set."
        )
    episodes = _average_episodes(scored_results, list(records.values()))
    episodes = episodes.merge(shipped[["key", "seed"]].drop_duplicates())
    if episodes.empty:
        raise ValueError(
            f"{directory} shares no seed with the shipped results, which have the seeds "
            f"{shipped['seed'].min()} to {shipped['seed'].max()}. Run the benchmark without --first-seed."
        )
    has_shipped_name = episodes["agent"].isin(shipped["agent"])
    episodes.loc[has_shipped_name, "agent"] += RUN_SUFFIX
    episodes = episodes.assign(env=episodes["key"].map(shipped_names), shipped=False)
    shared_rows = shipped.merge(episodes[["key", "seed"]].drop_duplicates())
    return pd.concat([shared_rows, episodes], ignore_index=True)


def _average_episodes(results: pd.DataFrame, records: Sequence[ScenarioRecord]) -> pd.DataFrame:
    """Return the mean metrics of each episode in the scenarios of `records`, with the scenario's key."""
    keys = results["env"].map({record.name: record.reference_key for record in records})
    rows = results.assign(key=keys).reindex(columns=_EPISODE_LABELS + _EPISODE_METRICS)
    return pd.DataFrame(rows).groupby(_EPISODE_LABELS, sort=False).mean().reset_index()
