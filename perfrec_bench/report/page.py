"""Collects the contents of a benchmark's `report.html`."""

from dataclasses import dataclass
from typing import Any

from perfrec_bench.evaluation.episodes import ProgressCallback
from perfrec_bench.plans.records import ScenarioRecord
from perfrec_bench.report import definitions, narrative, summary_tables
from perfrec_bench.report.figures import Chart, FigureExporter
from perfrec_bench.report.html_pages import render_template
from perfrec_bench.report.impact_plots import IMPACT_CHARTS, find_impact_charts, plot_impact
from perfrec_bench.report.plots import (
    find_swept_options,
    plot_performance_profiles,
    plot_sweep,
    plot_trade_off,
)
from perfrec_bench.report.round_plots import plot_metrics_by_round
from perfrec_bench.report.summary import RunSummary
from perfrec_bench.report.tables import Cell, ReportTable, Row

_JUDGE_METRICS = ("relevance_judged", "relevance", "ndcg_judged", "ndcg", "degrees_from_real")


@dataclass(frozen=True)
class ScenarioSection:
    """The part of the page about one scenario. A table or list is None or empty if it does not apply.

    Attributes:
        record: The scenario's description.
        leader: The best agent that reads no hidden state.
        ranking: The headline, followed by a sentence on each of the user's agents.
        impact_sentences: What the leader does to the catalog.
        reward_formula: The definition of the reward.
        creator_signal: A sentence on the assumed creator signal.
        leaderboard: The main table.
        differences: The paired differences from the baseline.
        other_metrics: The metrics that are not in `leaderboard`.
        judged_metrics: The judge's metrics beside those that agents optimize.
        impact_tables: The change from round 0 to the last round, and the metrics with frozen creators.
        largest_changes: The ids of the users and items that change most under the leader.
        timings: Each agent's CPU time.
        comparison_charts: The trade-offs and sweeps.
        impact_charts: The charts of `plot_impact`.
        main_round_charts: The metrics of `leaderboard` by round.
        other_round_charts: The other metrics by round.
    """

    record: ScenarioRecord
    leader: str
    ranking: list[str]
    impact_sentences: list[str]
    reward_formula: str
    creator_signal: str
    leaderboard: ReportTable
    differences: ReportTable
    other_metrics: ReportTable
    judged_metrics: ReportTable | None
    impact_tables: tuple[ReportTable, ReportTable] | None
    largest_changes: dict[str, Any] | None
    timings: ReportTable
    comparison_charts: list[Chart]
    impact_charts: list[Chart]
    main_round_charts: list[Chart]
    other_round_charts: list[Chart]


def render_page(
    summary: RunSummary, exporter: FigureExporter, progress: ProgressCallback | None = None
) -> str:
    """Return the HTML of the page about `summary`, and write each of its figures through `exporter`."""
    aggregate = summary.aggregate
    profile_charts = []
    if aggregate is not None and aggregate.is_averaged:
        profile_charts.append(
            exporter.export_figure(plot_performance_profiles(summary), "Performance profiles")
        )
    records = {record.name: record for record in summary.results.settings.scenarios}
    sections = []
    for completed, scenario in enumerate(summary.scenarios):
        if progress:
            progress(completed, len(summary.scenarios), scenario)
        sections.append(_create_section(summary, records[scenario], exporter))
    return render_template(
        "benchmark.html",
        title=summary.results.settings.title,
        summary=summary,
        settings=summary.results.settings,
        aggregate_ranking=aggregate and narrative.describe_aggregate_ranking(summary, aggregate),
        aggregate_table=aggregate and summary_tables.create_aggregate_table(summary, aggregate),
        scenario_table=summary_tables.create_scenario_table(summary),
        profile_charts=profile_charts,
        reward_notes=narrative.describe_rewards(summary),
        creator_signal_notes=narrative.describe_creator_signals(summary),
        statistics_notes=narrative.describe_statistics(summary),
        metric_definitions=definitions.METRIC_DEFINITIONS,
        sections=sections,
    )


def _create_section(summary: RunSummary, record: ScenarioRecord, exporter: FigureExporter) -> ScenarioSection:
    scenario = record.name
    leader = summary.get_leader(scenario)
    options = summary.get_scenario_options(scenario)
    rows = summary.get_scenario_leaderboard(scenario)
    main_metrics = summary.get_table_metrics(scenario)
    other_metrics = [name for name in summary.get_metrics(scenario) if name not in main_metrics]
    judged_table = None
    if "relevance_judged" in main_metrics:
        judged_table = summary_tables.create_metric_table(summary, "Under the judge", rows, _JUDGE_METRICS)

    round_charts = {}
    for metric, figure in plot_metrics_by_round(summary, scenario, main_metrics + other_metrics).items():
        chart = exporter.export_figure(figure, f"{summary.metric_titles[metric]} by round", scenario)
        round_charts[metric] = chart._replace(description=definitions.METRIC_DEFINITIONS.get(metric, ""))
    impact_charts = [
        exporter.export_figure(plot_impact(summary, chart, scenario), IMPACT_CHARTS[chart].title, scenario)
        for chart in find_impact_charts(summary, scenario)
    ]
    return ScenarioSection(
        record=record,
        leader=leader,
        ranking=narrative.describe_scenario_ranking(summary, scenario),
        impact_sentences=narrative.describe_impact(summary, scenario, leader),
        reward_formula=definitions.format_reward_formula(options),
        creator_signal=definitions.describe_creator_signal(options, scenario),
        leaderboard=summary_tables.create_leaderboard_table(summary, scenario),
        differences=summary_tables.create_difference_table(summary, scenario),
        other_metrics=summary_tables.create_metric_table(summary, "Other metrics", rows, other_metrics),
        judged_metrics=judged_table,
        impact_tables=summary_tables.create_impact_tables(summary, scenario),
        largest_changes=next(iter(summary.get_impact_values(scenario, leader, "named")), None),
        timings=_create_timing_table(summary, scenario),
        comparison_charts=_export_comparison_charts(summary, scenario, exporter),
        impact_charts=impact_charts,
        main_round_charts=[round_charts[metric] for metric in main_metrics],
        other_round_charts=[round_charts[metric] for metric in other_metrics],
    )


def _export_comparison_charts(summary: RunSummary, scenario: str, exporter: FigureExporter) -> list[Chart]:
    titles = summary.metric_titles
    charts = []
    for metric in "relevance", "ndcg":
        figure = plot_trade_off(summary, "diversity", metric, scenario)
        charts.append(exporter.export_figure(figure, f"{titles[metric]} against diversity", scenario))
    swept_metrics = dict.fromkeys([summary.get_ranking_metric(scenario), "reward", "relevance"])
    for option in find_swept_options(summary, scenario):
        for metric in swept_metrics:
            figure = plot_sweep(summary, option, metric, scenario)
            charts.append(exporter.export_figure(figure, f"{titles[metric]} by {option}", scenario))
    return charts


def _create_timing_table(summary: RunSummary, scenario: str) -> ReportTable:
    rows = []
    for row in summary.get_scenario_leaderboard(scenario).to_dict("records"):
        agent = row["agent"]
        seconds = summary.results.agent_results[scenario, agent].seconds
        cells = [Cell(str(row["ranker"])), Cell(f"{seconds:.3f}")]
        rows.append(Row(agent, cells, row["privileged"], agent in summary.custom_agents))
    return ReportTable("Time per agent", ["Ranker", "CPU seconds"], rows)
