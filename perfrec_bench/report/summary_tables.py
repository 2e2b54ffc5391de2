"""The formatted tables of a run, which the terminal, the page and the exports share."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from perfrec_bench.report import statistics
from perfrec_bench.report.aggregate import Aggregate
from perfrec_bench.report.summary import RunSummary
from perfrec_bench.report.tables import Cell, ReportTable, Row, format_estimate, format_metric
from perfrec_bench.runs.impact import FROZEN_METRICS

_IMPACT_SCALARS = ("users_gain", "users_lose", "items_gain", "items_lose", "degrees")


class ImpactMeans(NamedTuple):
    """An agent's impact on a scenario, averaged over episodes.

    Attributes:
        initial: Each of `FROZEN_METRICS` in round 0.
        final: The same in the last round.
        frozen: The same with frozen creators, averaged over rounds. Empty on a full catalog.
        scalars: The fractions of users and items that gain and lose, and the items' movement in degrees.
    """

    initial: dict[str, float]
    final: dict[str, float]
    frozen: dict[str, float]
    scalars: dict[str, float]


def compute_impact_means(summary: RunSummary, scenario: str, agent: str) -> ImpactMeans | None:
    """Average the impact statistics of `agent` in `scenario`. Returns None if the run has none."""
    if not summary.get_impact_values(scenario, agent, "degrees"):
        return None
    rows = statistics.drop_attrs(summary.get_scenario_results(scenario))
    rows = rows[rows["agent"] == agent]
    final_rows = rows[rows["round"] == rows["round"].max()]
    initial = {name: rows.loc[rows["round"] == 1, name].mean() for name in FROZEN_METRICS}
    frozen = {}
    if frozen_episodes := summary.get_impact_values(scenario, agent, "frozen"):
        frozen_by_round = np.mean(frozen_episodes, axis=0)
        initial = dict(zip(FROZEN_METRICS, frozen_by_round[:, 0], strict=True))
        frozen = dict(zip(FROZEN_METRICS, frozen_by_round.mean(axis=1), strict=True))
    return ImpactMeans(
        initial=initial,
        final={name: final_rows[name].mean() for name in FROZEN_METRICS},
        frozen=frozen,
        scalars={
            name: float(np.mean(summary.get_impact_values(scenario, agent, name))) for name in _IMPACT_SCALARS
        },
    )


def create_metric_table(
    summary: RunSummary, title: str, rows: pd.DataFrame, metrics: Sequence[str], signed: bool = False
) -> ReportTable:
    """Format a table of statistics.

    Args:
        summary: The run.
        title: The table's title.
        rows: A row for each agent, with `agent`, `privileged`, and each metric with its interval.
        metrics: The columns. One without any value is omitted.
        signed: Whether the values are differences.

    Returns:
        The table, in the order of `rows`.
    """
    metrics = [name for name in metrics if name in rows and rows[name].notna().any()]
    body = [
        _create_row(summary, row, [format_metric(row, name, signed) for name in metrics])
        for row in rows.to_dict("records")
    ]
    return ReportTable(title, [_format_header(summary, name) for name in metrics], body)


def create_leaderboard_table(summary: RunSummary, scenario: str) -> ReportTable:
    """Format the leaderboard of `scenario`."""
    rows = summary.get_scenario_leaderboard(scenario)
    return create_metric_table(summary, scenario, rows, summary.get_table_metrics(scenario))


def create_leaderboard_tables(summary: RunSummary) -> list[ReportTable]:
    """Format the comparison across scenarios, if there is one, followed by each scenario's leaderboard."""
    tables = [create_leaderboard_table(summary, scenario) for scenario in summary.scenarios]
    if summary.aggregate is not None:
        tables.insert(0, create_aggregate_table(summary, summary.aggregate))
    return tables


def create_difference_table(summary: RunSummary, scenario: str) -> ReportTable:
    """Format each agent's paired difference from the baseline of `scenario`."""
    baseline = summary.get_baseline(scenario)
    differences = summary.differences
    differences = differences[(differences["env"] == scenario) & (differences["other"] == baseline)]
    rows = summary.get_scenario_leaderboard(scenario)[["agent", "privileged"]].merge(differences)
    title = f"Paired differences from {baseline}"
    return create_metric_table(summary, title, rows, summary.get_table_metrics(scenario), signed=True)


def create_aggregate_table(summary: RunSummary, aggregate: Aggregate) -> ReportTable:
    """Format the comparison across scenarios: averages if the metric has one scale, and otherwise ranks."""
    metric = aggregate.metric
    scenario_count = len(aggregate.scenarios)
    name = format_metric_name(summary, metric)
    other_metrics = [each for each in aggregate.averaged_metrics if each != metric]
    if aggregate.is_averaged:
        title = f"interquartile mean across {'its ' if aggregate.suite else ''}{scenario_count} scenarios"
        columns = [_format_header(summary, metric), f"Mean {name}", "Worst scenario"]
    else:
        title = f"ranks by {name} across {scenario_count} scenarios"
        columns = ["Mean rank", "Worst rank", "Times first"]
        other_metrics = []
    rows = []
    for row in aggregate.table.to_dict("records"):
        if aggregate.is_averaged:
            worst = format_estimate(row[f"{metric}_worst"])._replace(detail=row["worst_scenario"])
            cells = [format_metric(row, metric), format_metric(row, f"{metric}_mean"), worst]
        else:
            cells = [Cell(f"{row['mean_rank']:.2f}"), Cell(f"{row['worst_rank']:.0f}")]
            cells.append(Cell(str(row["first_rank_count"])))
        cells += [format_metric(row, each) for each in other_metrics]
        rows.append(_create_row(summary, row, cells))
    columns += [_format_header(summary, each) for each in other_metrics]
    title = f"{aggregate.suite}: {title}" if aggregate.suite else title[0].upper() + title[1:]
    return ReportTable(title, columns, rows)


def create_scenario_table(summary: RunSummary) -> ReportTable:
    """Format the agents × scenarios table of the ranking metric, with the best of each column marked."""
    ranking_metrics = {summary.get_ranking_metric(scenario) for scenario in summary.scenarios}
    metric = summary.metric or ("score" if ranking_metrics == {"score"} else "reward")
    scenarios = [scenario for scenario in summary.scenarios if metric in summary.get_metrics(scenario)]
    columns = [_format_scenario_column(summary, scenario, metric) for scenario in scenarios]
    ranked = summary.aggregate.table if summary.aggregate else summary.get_scenario_leaderboard(scenarios[0])
    rows = []
    for agent in dict.fromkeys([*ranked["agent"], *summary.agents]):
        cells = [column.get(agent, format_estimate(math.nan)) for column in columns]
        rows.append(Row(agent, cells, agent in summary.privileged_agents, agent in summary.custom_agents))
    return ReportTable(f"{_format_header(summary, metric)} in each scenario", scenarios, rows)


def create_impact_tables(summary: RunSummary, scenario: str) -> tuple[ReportTable, ReportTable] | None:
    """Format the change from round 0 to the last round, and the metrics with frozen creators, if stored."""
    change_rows = []
    frozen_rows = []
    for row in summary.get_scenario_leaderboard(scenario).to_dict("records"):
        impact = compute_impact_means(summary, scenario, row["agent"])
        if impact is None:
            return None
        scalars = impact.scalars
        change_cells = [
            Cell(f"{impact.final['relevance']:.2f}", f"(from {impact.initial['relevance']:.2f})"),
            Cell(f"{impact.final['diversity']:.2f}", f"(from {impact.initial['diversity']:.2f})"),
            Cell(f"{scalars['users_gain']:.0%}", f"({scalars['users_lose']:.0%} lose)"),
            Cell(f"{scalars['items_gain']:.0%}", f"({scalars['items_lose']:.0%} lose)"),
            Cell(f"{scalars['degrees']:.1f}°"),
        ]
        frozen_cells = [
            Cell(f"{value:.3f}", f"({row[name] - value:+z.3f} live)") for name, value in impact.frozen.items()
        ]
        change_rows.append(_create_row(summary, row, change_cells))
        if frozen_cells:
            frozen_rows.append(_create_row(summary, row, frozen_cells))
    change_columns = ["Final relevance", "Final diversity", "Users who gain", "Items that gain", "Items move"]
    frozen_columns = [summary.metric_titles[name] for name in FROZEN_METRICS]
    return (
        ReportTable("From the start to the last round", change_columns, change_rows),
        ReportTable("With frozen creators", frozen_columns, frozen_rows),
    )


def format_metric_name(summary: RunSummary, metric: str) -> str:
    """Return a metric's title as it is written inside a sentence: `reward`, but `NDCG` and `Nash gap`."""
    title = summary.metric_titles[metric]
    has_default_title = title == metric.replace("_", " ").capitalize()
    return title.lower() if has_default_title and not title.startswith(("Nash", "Gini")) else title


def _format_header(summary: RunSummary, metric: str) -> str:
    title = summary.metric_titles[metric]
    return title if statistics.is_higher_better(summary.compared_results, metric) else f"{title} ↓"


def _format_scenario_column(summary: RunSummary, scenario: str, metric: str) -> dict[str, Cell]:
    """Return each agent's cell. Agents whose values print the same as the best are all marked."""
    rows = summary.get_scenario_leaderboard(scenario)
    rows = statistics.sort_best_first(rows, metric, summary.compared_results)
    cells = {row["agent"]: format_metric(row, metric) for row in rows.to_dict("records")}
    rows = rows.dropna(subset=metric)
    if not rows["privileged"].all():
        rows = rows[~rows["privileged"]]
    eligible_agents = list(rows["agent"])
    best_value = cells[eligible_agents[0]].value
    for agent in eligible_agents:
        cells[agent] = cells[agent]._replace(is_best=cells[agent].value == best_value)
    return cells


def _create_row(summary: RunSummary, row: Mapping[Any, Any], cells: list[Cell]) -> Row:
    return Row(row["agent"], cells, row["privileged"], row["agent"] in summary.custom_agents)
