"""Formats a suite's shipped results, and a run's paired differences from one of them."""

from dataclasses import replace

import pandas as pd

from perfrec_bench.report import statistics, summary_tables
from perfrec_bench.report.summary import RunSummary, load_summary, select_leader
from perfrec_bench.report.tables import Cell, ReportTable, Row, format_metric
from perfrec_env import checks


def create_comparison_tables(
    results: pd.DataFrame, suite_name: str, headline_count: int, baseline: str | None = None
) -> tuple[list[ReportTable], list[str]]:
    """Format the result of `load_shipped_results`.

    Args:
        results: The shipped results, with or without a run's.
        suite_name: Their suite.
        headline_count: The number of scenarios in the suite's aggregate score.
        baseline: The agent to subtract from each of the run's agents. The default, also for a scenario that
            lacks it, is the best shipped agent that reads no hidden state.

    Returns:
        The tables, and a sentence for each agent or seed that they leave out. The aggregate score covers
        only agents that have all of its scenarios.

    Raises:
        ValueError: If `baseline` is not in `results`.
    """
    if baseline is not None:
        checks.validate_choice("baseline", baseline, list(results["agent"].unique()))
    tables = []
    notes = []
    difference_rows = []
    for scenario, rows in results.groupby("env", sort=False):
        summary = load_summary(rows)
        tables.append(summary_tables.create_leaderboard_table(summary, str(scenario)))
        notes += summary.describe_omissions()
        differences = statistics.paired_differences(summary.compared_results, ["score"])
        difference_rows += _select_differences(
            summary, summary.leaderboard, differences, str(scenario), baseline
        )

    headline_rows = results[results["headline"]]
    scenario_count = headline_rows["env"].nunique()
    if scenario_count == headline_count:
        summary = load_summary(headline_rows)
        aggregate = summary.aggregate
        if aggregate is not None:
            table = summary_tables.create_aggregate_table(
                summary, replace(aggregate, suite=suite_name, averaged_metrics=["score"])
            )
            tables.append(table)
            notes += summary.describe_omissions()
            differences = statistics.compute_interquartile_differences(aggregate.results, ["score"])
            difference_rows += _select_differences(
                summary, aggregate.table, differences, "interquartile mean", baseline
            )
    elif scenario_count:
        notes.append(f"No aggregate score: the run has {scenario_count} of its {headline_count} scenarios.")
    if difference_rows:
        columns = ["Scenario", "Baseline", "Score difference"]
        tables.append(ReportTable("Paired differences from the shipped results", columns, difference_rows))
    return tables, list(dict.fromkeys(notes))


def _select_differences(
    summary: RunSummary, ranking: pd.DataFrame, differences: pd.DataFrame, label: str, baseline: str | None
) -> list[Row]:
    """Return a row for each of the run's agents in `ranking`, with its difference from the baseline."""
    results = summary.compared_results
    is_shipped = ranking["agent"].isin(results.loc[results["shipped"], "agent"])
    if baseline not in set(ranking["agent"]):
        baseline = select_leader(ranking[is_shipped], "score")
    is_selected = differences["agent"].isin(ranking.loc[~is_shipped, "agent"]) & (
        differences["other"] == baseline
    )
    rows = []
    for row in differences[is_selected].to_dict("records"):
        cells = [Cell(label), Cell(row["other"]), format_metric(row, "score", signed=True)]
        rows.append(Row(row["agent"], cells, row["agent"] in summary.privileged_agents))
    return rows
