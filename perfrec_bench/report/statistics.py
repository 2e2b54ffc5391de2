"""Statistics of a results table: leaderboards, paired differences and means across scenarios."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from perfrec_bench.evaluation.tables import BUILT_IN_METRICS
from perfrec_bench.report.bootstrap import BootstrapEstimate, FloatArray, Statistic, bootstrap_statistic
from perfrec_env import checks

PRIMARY_METRICS = ("reward", "ndcg", "diversity", "relevance")
"""The metrics that every leaderboard shows."""

_BOUND_TOLERANCE = 1e-4
_UNDECLARED_LOWER_IS_BETTER = (
    "nash_gap",
    "polarization",
    "degrees_from_real",
    "exposure_gini",
    "income_gini",
)
"""The directions for a table without declarations: one from a CSV file, or from a run before 0.3.0."""


def leaderboard(results: pd.DataFrame, metrics: Sequence[str] = PRIMARY_METRICS) -> pd.DataFrame:
    """Average each metric over rounds and seeds, with 95% intervals.

    Args:
        results: A table with the columns `env`, `agent`, `seed`, `round` and `metrics`, as `run` returns.
        metrics: The columns to average. Agents are ranked by the first, ascending if lower is better.

    Returns:
        A row for each env and agent, best first, with `METRIC`, `METRIC_low` and `METRIC_high`. The limits
        stay within the metric's range. They are NaN with fewer than three seeds or if the seeds all agree.

    Raises:
        ValueError: If a column is missing, or if an agent lacks a round of one of its seeds.
    """
    scenario_tables = []
    for env, means_by_agent in compute_episode_means(results, metrics).items():
        bounds = get_metric_bounds(results, metrics, env)
        rows = []
        for agent, means in means_by_agent.items():
            columns = _to_columns(metrics, bootstrap_statistic(means, agent), bounds)
            run_count, seed_count = means.shape[-2:]
            rows.append({"env": env, "agent": agent, **columns, "seeds": seed_count, "runs": run_count})
        scenario_tables.append(sort_best_first(pd.DataFrame(rows), metrics[0], results))
    label_columns = [name for name in ("ranker", "privileged", "world") if name in results]
    labels = results.drop_duplicates(["env", "agent"])[["env", "agent", *label_columns]]
    return pd.concat(scenario_tables, ignore_index=True).merge(labels)


def paired_differences(
    results: pd.DataFrame, metrics: Sequence[str] = PRIMARY_METRICS, baseline: str | None = None
) -> pd.DataFrame:
    """Compute the differences between agents on the same seeds, with 95% intervals.

    Args:
        results: A results table, as for `leaderboard`.
        metrics: The columns to compare.
        baseline: The agent to subtract from each other agent. The default compares all ordered pairs.

    Returns:
        A row for each `env`, `agent` and `other`, with `agent` minus `other` in `METRIC`, `METRIC_low` and
        `METRIC_high`.

    Raises:
        ValueError: If `baseline` is unknown, or if the agents of a scenario have different seeds.
    """
    means_by_env = compute_episode_means(results, metrics)
    if baseline is not None:
        checks.validate_choice("baseline", baseline, list(results["agent"].unique()))
    rows = []
    for env, means_by_agent in means_by_env.items():
        _validate_same_seeds(results[results["env"] == env], "agent")
        estimates = {agent: bootstrap_statistic(means, agent) for agent, means in means_by_agent.items()}
        for row in _compare_pairs(estimates, metrics, get_metric_bounds(results, metrics, env)):
            if baseline in (None, row["other"]):
                rows.append({"env": env, **row})
    return pd.DataFrame(rows, columns=["env", "agent", "other", *_get_column_names(metrics)])


def interquartile_means(results: pd.DataFrame, metrics: Sequence[str] = PRIMARY_METRICS) -> pd.DataFrame:
    """Average the middle half of each agent's episodes across all scenarios (Agarwal et al. 2021).

    Values are pooled as they are, so pass metrics that have the same scale in every scenario, such as
    `score`. The scenarios share their seeds, so each resample uses the same seeds in all of them.

    Args:
        results: A results table, as for `leaderboard`.
        metrics: The columns to average. Agents are ranked by the first, ascending if lower is better.

    Returns:
        A row for each agent that has results in every scenario, best first, with `METRIC`, `METRIC_low` and
        `METRIC_high`.

    Raises:
        ValueError: If the scenarios have different seeds.
    """
    return sort_best_first(
        _aggregate_episodes(results, metrics, _compute_interquartile_mean), metrics[0], results
    )


def compute_scenario_means(results: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    """Return the same table as `interquartile_means`, unsorted and with the plain mean of all episodes."""
    return _aggregate_episodes(results, metrics, lambda means: means.mean(axis=(1, -2, -1)))


def compute_interquartile_differences(results: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    """Return the `paired_differences` of the `interquartile_means`, without an `env` column."""
    estimates = _bootstrap_across_scenarios(results, metrics, _compute_interquartile_mean)
    rows = _compare_pairs(estimates, metrics, get_metric_bounds(results, metrics))
    return pd.DataFrame(rows, columns=["agent", "other", *_get_column_names(metrics)])


def compute_episode_means(results: pd.DataFrame, metrics: Sequence[str]) -> dict[str, dict[str, FloatArray]]:
    """Average each episode over its rounds.

    Args:
        results: A results table.
        metrics: The columns to average.

    Returns:
        An array `[metric, run, seed]` by env and agent.

    Raises:
        ValueError: If a column is missing.
    """
    missing_columns = [name for name in ("env", "agent", "seed", "round", *metrics) if name not in results]
    if missing_columns:
        raise ValueError(
            f"The results lack the columns {missing_columns}. "
            "Add them, as in table.assign(env=..., agent=...)."
        )
    means: dict[str, dict[str, FloatArray]] = {}
    for (env, agent), rows in drop_attrs(results).groupby(["env", "agent"], sort=False):
        means.setdefault(str(env), {})[str(agent)] = to_metric_array(rows, metrics).mean(axis=1)
    return means


def stack_scenarios(results: pd.DataFrame, metrics: Sequence[str]) -> dict[str, FloatArray]:
    """Return the episode means `[metric, scenario, run, seed]` of each agent that has every scenario."""
    scenarios = list(compute_episode_means(results, metrics).values())
    _validate_same_seeds(results, "env")
    return {
        agent: np.stack([means_by_agent[agent] for means_by_agent in scenarios], axis=1)
        for agent in scenarios[0]
        if all(agent in means_by_agent for means_by_agent in scenarios)
    }


def to_metric_array(rows: pd.DataFrame, metrics: Sequence[str]) -> FloatArray:
    """Reshape one agent's `rows` of one scenario to `[metric, round, run, seed]`, or raise `ValueError`."""
    keys = ["round", "run", "seed"]
    runs = rows["run"].fillna("") if "run" in rows else ""
    rows = drop_attrs(rows).assign(run=runs).sort_values(keys)
    shape = [rows[key].nunique() for key in keys]
    if len(rows) != np.prod(shape) or rows.duplicated(keys).any():
        raise ValueError(
            "An agent's rows must hold every round of every seed once. Pass a run's whole table."
        )
    return rows[list(metrics)].to_numpy(np.float64).T.reshape(len(metrics), *shape)


def drop_attrs(table: pd.DataFrame) -> pd.DataFrame:
    """Return a view of `table` without `attrs`, which pandas deep-copies in every operation."""
    return pd.DataFrame(table)


def get_metric_declarations(
    results: pd.DataFrame, metric: str, env: str | None = None
) -> list[Mapping[str, Any]]:
    """Look up a metric's `title`, `low`, `high` and `higher_is_better`.

    Args:
        results: A results table. One from `run` or `evaluate` declares its metrics in `attrs`.
        metric: The name of a column.
        env: A scenario. The default is all of them.

    Returns:
        The declaration of each scenario that has the metric. If none has, that of the built-in metric of
        this name, or an empty one.
    """
    metrics_by_env = results.attrs.get("metrics", {})
    scenario_metrics = [metrics_by_env[env]] if env in metrics_by_env else metrics_by_env.values()
    declarations = [metrics[metric] for metrics in scenario_metrics if metric in metrics]
    return declarations or [BUILT_IN_METRICS.get(metric, {})]


def get_metric_bounds(results: pd.DataFrame, metrics: Sequence[str], env: str | None = None) -> FloatArray:
    """Look up the lowest and highest possible value of each metric.

    Args:
        results: A results table.
        metrics: Its columns.
        env: A scenario. The default is the widest range over all of them.

    Returns:
        An array `[2, metric]`. A declared bound is returned as infinite if a value in `results` exceeds it by
        more than 1e-4.
    """
    rows = drop_attrs(results)
    if env is not None:
        rows = rows[rows["env"].astype(str) == env]
    bounds = np.empty((2, len(metrics)))
    for index, metric in enumerate(metrics):
        declarations = get_metric_declarations(results, metric, env)
        low = min(-np.inf if each.get("low") is None else each["low"] for each in declarations)
        high = max(np.inf if each.get("high") is None else each["high"] for each in declarations)
        bounds[0, index] = -np.inf if rows[metric].min() < low - _BOUND_TOLERANCE else low
        bounds[1, index] = np.inf if rows[metric].max() > high + _BOUND_TOLERANCE else high
    return bounds


def is_higher_better(results: pd.DataFrame, metric: str) -> bool:
    """Return whether a higher value of `metric` is better, which is the default for an undeclared column."""
    direction = get_metric_declarations(results, metric)[0].get("higher_is_better")
    return metric not in _UNDECLARED_LOWER_IS_BETTER if direction is None else bool(direction)


def sort_best_first(table: pd.DataFrame, metric: str, results: pd.DataFrame) -> pd.DataFrame:
    """Sort `table` by its column `metric`, in the direction that `results` declares, with NaN last."""
    ascending = not is_higher_better(results, metric)
    return table.sort_values(metric, ascending=ascending, kind="stable", ignore_index=True)


def _bootstrap_across_scenarios(
    results: pd.DataFrame, metrics: Sequence[str], statistic: Statistic
) -> dict[str, BootstrapEstimate]:
    means_by_agent = stack_scenarios(results, metrics)
    return {agent: bootstrap_statistic(means, agent, statistic) for agent, means in means_by_agent.items()}


def _aggregate_episodes(results: pd.DataFrame, metrics: Sequence[str], statistic: Statistic) -> pd.DataFrame:
    estimates = _bootstrap_across_scenarios(results, metrics, statistic)
    bounds = get_metric_bounds(results, metrics)
    rows = [{"agent": agent, **_to_columns(metrics, each, bounds)} for agent, each in estimates.items()]
    return pd.DataFrame(rows, columns=["agent", *_get_column_names(metrics)])


def _compare_pairs(
    estimates: Mapping[str, BootstrapEstimate], metrics: Sequence[str], bounds: FloatArray
) -> list[dict[str, Any]]:
    """Return a row with the difference for each ordered pair of agents."""
    max_difference = bounds[1] - bounds[0]
    difference_bounds = np.stack([-max_difference, max_difference])
    rows = []
    for agent, other in itertools.permutations(estimates, 2):
        difference = estimates[agent].subtract(estimates[other])
        rows.append({"agent": agent, "other": other, **_to_columns(metrics, difference, difference_bounds)})
    return rows


def _compute_interquartile_mean(means: FloatArray) -> FloatArray:
    """Reduce `[metric, scenario, ..., run, seed]` to `[metric, ...]`. NaN if a scenario lacks the metric."""
    scenario_last = np.moveaxis(means, 1, -1)
    episodes = np.sort(scenario_last.reshape(*scenario_last.shape[:-3], -1))
    episode_count = episodes.shape[-1]
    trim_count = episode_count // 4
    trimmed_mean = episodes[..., trim_count : episode_count - trim_count].mean(-1)
    has_nan = np.isnan(episodes[..., -1])  # Sorting puts NaN last.
    return np.where(has_nan, np.nan, trimmed_mean)


def _validate_same_seeds(rows: pd.DataFrame, group_column: str) -> None:
    seed_sets = {frozenset(seeds) for _, seeds in rows.groupby(group_column)["seed"]}
    if len(seed_sets) > 1:
        raise ValueError(
            f"The seeds differ from one {group_column} to another, so they can't be paired. "
            "Use the same seeds."
        )


def _get_column_names(metrics: Sequence[str]) -> list[str]:
    return [metric + suffix for metric in metrics for suffix in ("", "_low", "_high")]


def _to_columns(metrics: Sequence[str], estimate: BootstrapEstimate, bounds: FloatArray) -> dict[str, float]:
    values = np.column_stack(estimate.compute_interval(*bounds))
    return dict(zip(_get_column_names(metrics), values.ravel().tolist(), strict=True))
