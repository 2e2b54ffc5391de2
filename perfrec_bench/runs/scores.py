"""The normalized score: 0 for the best label-free policy, and 1 for `oracle`.

A scenario's reference rewards come from a table shipped with a suite, or else from the run's own agents.
Seeds below 10**9 and seeds from 10**9 form two groups, so that rows of one never change the other's scores.
"""

from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from perfrec_bench.plans.plan import FIRST_EVALUATION_SEED
from perfrec_bench.plans.records import ReferenceRewards, RunSettings, ScenarioRecord

FLOOR_AGENTS = ("random", "blind")
"""The label-free agents of every reference table. A suite may add probes."""
CEILING_AGENT = "oracle"
REFERENCE_DIRECTORY = Path(__file__).parents[1] / "plans" / "references"
"""Holds `SUITE.csv`, with `REFERENCE_LABELS` and the mean rewards of `oracle` and each label-free policy."""
REFERENCE_LABELS = ["scenario", "key", "headline", "seed"]


def read_reference_table(suite: str) -> dict[str, ReferenceRewards]:
    """Return the shipped reference rewards of `suite`, by `reference_key`."""
    table = pd.read_csv(REFERENCE_DIRECTORY / f"{suite}.csv", dtype={"key": str})
    headline = sorted(set(table.loc[table["headline"], "key"]))
    return {
        str(key): _create_references(
            rows.set_index("seed", drop=False).drop(columns=REFERENCE_LABELS), headline
        )
        for key, rows in table.groupby("key")
    }


def find_shipped_references(scenario: ScenarioRecord) -> dict[str, ReferenceRewards]:
    """Return the reference rewards of `scenario` in each suite that has it."""
    tables = {
        path.stem: read_reference_table(path.stem) for path in sorted(REFERENCE_DIRECTORY.glob("*.csv"))
    }
    key = scenario.reference_key
    return {suite: table[key] for suite, table in tables.items() if key in table}


def select_references(
    scenarios: Sequence[ScenarioRecord], seeds: Collection[int]
) -> dict[str, tuple[str, ReferenceRewards]]:
    """Select the suite that scores each scenario, since suites may share a scenario but not its floor.

    The largest suite whose headline scenarios are all in the run is preferred, then the one whose table has
    the most of `seeds`, and then the latest.

    Args:
        scenarios: All the scenarios of a run.
        seeds: Its seeds.

    Returns:
        By scenario name, the suite's name and its reference rewards. A scenario of no suite is omitted.
    """
    keys = {scenario.reference_key for scenario in scenarios}

    def get_priority(item: tuple[str, ReferenceRewards]) -> tuple[int, int, str]:
        suite, references = item
        complete_size = len(references.headline) if keys >= set(references.headline) else 0
        return complete_size, len(set(seeds) & set(references.seeds)), suite

    return {
        scenario.name: max(scenario.references.items(), key=get_priority)
        for scenario in scenarios
        if scenario.references
    }


def compute_normalized_scores(table: pd.DataFrame, settings: RunSettings) -> pd.Series[float]:
    """Compute the score of each row of a results table, with `normalize_rewards`.

    Args:
        table: The results.
        settings: The run's settings.

    Returns:
        The scores. They are NaN without references, and for an entry that changes any rule but the ranker.
    """
    scores = pd.Series(np.nan, table.index)
    comparable_entries = [entry.name for entry in settings.agents if entry.env_options.keys() <= {"ranker"}]
    comparable_rows = table[table["entry"].isin(comparable_entries)]
    shipped = select_references(settings.scenarios, settings.seeds)
    for scenario in settings.scenarios:
        rows = comparable_rows[comparable_rows["env"] == scenario.name]
        is_shipped = scenario.name in shipped
        references = shipped[scenario.name][1] if is_shipped else _find_run_references(rows, settings)
        if references is not None:
            scores[rows.index] = normalize_rewards(rows, references)
    return scores


def normalize_rewards(rows: pd.DataFrame, references: ReferenceRewards) -> pd.Series[float]:
    """Compute `(reward - floor) / (ceiling - floor)` for rows of one scenario.

    The floor and the ceiling are those of the row's seed. If the references lack that seed, or the ceiling
    does not exceed the floor on it, they are the means over the seed's group, or over all seeds.

    Args:
        rows: A table with the columns `seed` and `reward`.
        references: The scenario's reference rewards.

    Returns:
        The scores. They are NaN if the mean ceiling does not exceed the mean floor.
    """
    scores = pd.Series(np.nan, rows.index)
    all_bounds = pd.DataFrame({"floor": references.floor, "ceiling": references.ceiling}, references.seeds)
    is_default_group = all_bounds.index >= FIRST_EVALUATION_SEED
    for group, group_rows in rows.groupby(rows["seed"] >= FIRST_EVALUATION_SEED):
        bounds = all_bounds[is_default_group == group]
        if bounds.empty:
            bounds = all_bounds
        means = bounds.mean()
        if means["ceiling"] > means["floor"]:
            valid_bounds = bounds[bounds["ceiling"] > bounds["floor"]]
            floor, ceiling = valid_bounds.reindex(group_rows["seed"]).fillna(means).to_numpy().T
            scores[group_rows.index] = (group_rows["reward"] - floor) / (ceiling - floor)
    return scores


def _find_run_references(rows: pd.DataFrame, settings: RunSettings) -> ReferenceRewards | None:
    """Return the rewards of the reference agents in `rows`, if all three ran with default options."""
    default_agents = {
        entry.name: entry.agent
        for entry in settings.agents
        if not (entry.options or entry.env_options or entry.batched)
    }
    rewards = rows["reward"].groupby([rows["seed"], rows["entry"].map(default_agents)]).mean().unstack()
    rewards = rewards.reindex(columns=[*FLOOR_AGENTS, CEILING_AGENT]).dropna()
    return _create_references(rewards, []) if len(rewards) else None


def _create_references(rewards: pd.DataFrame, headline: list[str]) -> ReferenceRewards:
    """Convert a table with a row for each seed. Each group's floor is its best agent but `oracle`."""
    floor = pd.Series(np.nan, rewards.index)
    for _, group in rewards.groupby(rewards.index >= FIRST_EVALUATION_SEED):
        floor.loc[group.index] = group[group.drop(columns=CEILING_AGENT).mean().idxmax()]
    return ReferenceRewards(
        seeds=rewards.index.tolist(),
        floor=floor.tolist(),
        ceiling=rewards[CEILING_AGENT].tolist(),
        headline=headline,
    )
