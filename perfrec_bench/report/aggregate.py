"""Compares agents across scenarios. A metric is averaged only if it has the same scale in all of them."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from perfrec_bench.plans.records import ScenarioRecord
from perfrec_bench.report import statistics
from perfrec_bench.report.definitions import format_reward_formula, get_applied_options
from perfrec_bench.runs.scores import select_references

_RANK_DECIMALS = 6
"""Means that agree to this many decimals share a rank."""


@dataclass(frozen=True, repr=False)
class Aggregate:
    """The comparison of agents across several scenarios.

    Attributes:
        suite: The name of the suite, if `scenarios` are exactly its scenarios, and otherwise "".
        scenarios: The scenarios that it covers.
        results: Their results, for the seeds and agents that they all have.
        metric: The metric that ranks the agents.
        is_averaged: Whether `metric` has one scale. If not, agents are ordered by their mean rank.
        averaged_metrics: The metrics that have one scale.
        table: A row for each agent, best first, with `privileged`, `mean_rank`, `worst_rank`,
            `first_rank_count` and the interquartile means of `averaged_metrics`. If `is_averaged`, it also
            has `METRIC_mean` with its interval, `METRIC_worst` and `worst_scenario`.
    """

    suite: str
    scenarios: list[str]
    results: pd.DataFrame
    metric: str
    is_averaged: bool
    averaged_metrics: list[str]
    table: pd.DataFrame


def aggregate_scenarios(
    results: pd.DataFrame, records: Mapping[str, ScenarioRecord], metric: str | None = None
) -> Aggregate | None:
    """Compare the agents on a suite's scenarios if `results` has them all, and otherwise on all scenarios.

    Args:
        results: A results table.
        records: The description of each scenario, by name, where one is available.
        metric: The metric to rank by. Scenarios that lack it are left out. The default is `score` if every
            scenario has it, and otherwise `reward`.

    Returns:
        The comparison, or None if there are fewer than two scenarios or no agent has finished them all.
    """
    suite, scenarios = _select_suite(results, records)
    if metric is None:
        metric = "score" if set(scenarios) <= set(_find_scenarios_with(results, "score")) else "reward"
    scenarios_with_metric = _find_scenarios_with(results, metric)
    if not set(scenarios) <= set(scenarios_with_metric):
        suite = ""
        scenarios = scenarios_with_metric
    if len(scenarios) < 2:
        return None
    rows = select_shared_seeds(results[results["env"].isin(scenarios)], "env")
    rows = rows[rows.groupby("agent")["env"].transform("nunique") == len(scenarios)]
    if rows.empty:
        return None

    candidates = dict.fromkeys([metric, *statistics.PRIMARY_METRICS])
    averaged_metrics = [name for name in candidates if _has_one_scale(rows, name, scenarios, records)]
    is_averaged = metric in averaged_metrics
    means = rows.groupby(["agent", "env"], sort=False)[metric].mean().unstack(sort=False)
    higher_is_better = statistics.is_higher_better(rows, metric)
    table = _compute_ranks(means, higher_is_better)
    table.insert(0, "privileged", rows.groupby("agent")["privileged"].any())
    if is_averaged:
        table = _compute_mean_and_worst(rows, means, metric, higher_is_better).join(table)
    if averaged_metrics:
        table = statistics.interquartile_means(rows, averaged_metrics).join(table, on="agent")
    else:
        table = table.reset_index()
    if not is_averaged:
        table = table.sort_values("mean_rank", kind="stable", ignore_index=True)
    return Aggregate(suite, scenarios, rows, metric, is_averaged, averaged_metrics, table)


def select_shared_seeds(rows: pd.DataFrame, group_column: str) -> pd.DataFrame:
    """Keep the seeds that all groups have. If there are none, keep the most groups that share a seed set."""
    seeds_by_group = {
        name: frozenset(seeds) for name, seeds in rows.groupby(group_column, sort=False)["seed"]
    }

    def find_groups_with(seeds: frozenset[int]) -> list[Hashable]:
        return [name for name, group_seeds in seeds_by_group.items() if seeds <= group_seeds]

    seed_sets = [frozenset.intersection(*seeds_by_group.values()), *seeds_by_group.values()]
    shared_seeds = max(filter(None, seed_sets), key=lambda seeds: (len(find_groups_with(seeds)), len(seeds)))
    return rows[rows["seed"].isin(shared_seeds) & rows[group_column].isin(find_groups_with(shared_seeds))]


def _select_suite(results: pd.DataFrame, records: Mapping[str, ScenarioRecord]) -> tuple[str, list[str]]:
    """Return a suite whose scenarios all have scores, and their names; or else "" and all scenarios."""
    names_by_key: dict[str, str] = {}
    for name in _find_scenarios_with(results, "score"):
        if name in records:
            names_by_key.setdefault(records[name].reference_key, name)
    for suite, references in select_references(list(records.values()), set(results["seed"])).values():
        if references.headline and names_by_key.keys() >= set(references.headline):
            return suite, [name for key, name in names_by_key.items() if key in references.headline]
    return "", list(results["env"].unique())


def _find_scenarios_with(results: pd.DataFrame, metric: str) -> list[str]:
    if metric not in results:
        return []
    return list(results.loc[results[metric].notna(), "env"].unique())


def _has_one_scale(
    results: pd.DataFrame, metric: str, scenarios: Sequence[str], records: Mapping[str, ScenarioRecord]
) -> bool:
    return len({_get_scale(results, metric, name, records.get(name)) for name in scenarios}) == 1


def _get_scale(results: pd.DataFrame, metric: str, scenario: str, record: ScenarioRecord | None) -> Hashable:
    """Return a key that is equal for two scenarios only if `metric` has the same scale in both."""
    if metric == "score":
        return metric
    bounds = statistics.get_metric_bounds(results, [metric, "relevance"], scenario)
    if np.isfinite(bounds[:, 0]).all():
        return tuple(bounds[:, 0])
    if record is None:
        return scenario
    # The scale of an unbounded metric follows from the options.
    options = get_applied_options(record)
    definition = format_reward_formula(options) if metric == "reward" else options.get("items")
    return definition, options.get("k"), options.get("diversity_fn"), tuple(bounds[:, 1])


def _compute_ranks(means: pd.DataFrame, higher_is_better: bool) -> pd.DataFrame:
    """Summarize each agent's ranks, given its mean in each scenario as `[agent, scenario]`."""
    ranks = means.round(_RANK_DECIMALS).rank(ascending=not higher_is_better, method="min")
    return pd.DataFrame(
        {
            "mean_rank": ranks.mean(axis=1),
            "worst_rank": ranks.max(axis=1),
            "first_rank_count": (ranks == 1).sum(axis=1),
        }
    )


def _compute_mean_and_worst(
    results: pd.DataFrame, means: pd.DataFrame, metric: str, higher_is_better: bool
) -> pd.DataFrame:
    """Return each agent's mean across scenarios, with its interval, and its worst scenario."""
    table = statistics.compute_scenario_means(results, [metric]).set_index("agent")
    table.columns = [f"{metric}_mean{suffix}" for suffix in ("", "_low", "_high")]
    complete_means = means.dropna()
    if higher_is_better:
        table[f"{metric}_worst"] = complete_means.min(axis=1)
        table["worst_scenario"] = complete_means.idxmin(axis=1)
    else:
        table[f"{metric}_worst"] = complete_means.max(axis=1)
        table["worst_scenario"] = complete_means.idxmax(axis=1)
    return table.fillna({"worst_scenario": ""})
