"""Writes an experiment's tables, figures and page."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from perfrec_bench.csv_files import write_csv
from perfrec_bench.experiments import narrative
from perfrec_bench.experiments.effects import ScenarioEffects
from perfrec_bench.experiments.options import DesignOptions
from perfrec_bench.experiments.plots import plot_estimates, plot_launches
from perfrec_bench.experiments.schedule import ExperimentSchedule
from perfrec_bench.plans.records import ScenarioRecord
from perfrec_bench.report import definitions
from perfrec_bench.report.figures import Chart, FigureExporter
from perfrec_bench.report.html_pages import render_template, write_text_file
from perfrec_bench.report.tables import ReportTable


@dataclass(frozen=True)
class MetricSection:
    """The part of the page about one per-user metric."""

    title: str
    definition: str
    table: ReportTable
    estimate_chart: Chart
    launch_chart: Chart


@dataclass(frozen=True)
class ExperimentSection:
    """The part of the page about one scenario. The first of `metrics` is that of the conclusion."""

    record: ScenarioRecord
    options: DesignOptions
    env_options: str
    conclusion: str
    creator_signal: str
    notes: list[str]
    unit_counts: dict[str, float]
    is_privileged: bool
    metrics: list[MetricSection]
    launch_table: ReportTable


def write_experiment_report(
    schedule: ExperimentSchedule, results: Sequence[ScenarioEffects], directory: Path
) -> None:
    """Write the CSV files, `figures/` and `report.html` of the scenarios' `results` into `directory`."""
    write_csv(pd.concat([result.effects for result in results]), directory / "effects.csv")
    write_csv(pd.concat([result.tests for result in results]), directory / "tests.csv")
    write_csv(pd.concat([result.launch for result in results]), directory / "launch.csv")
    exporter = FigureExporter(directory)
    page = render_template(
        "experiment.html",
        title="A/B test against launch",
        settings=schedule.settings,
        labels=schedule.labels,
        sections=[_create_section(schedule, result, exporter) for result in results],
    )
    write_text_file(directory / "report.html", page)
    exporter.write_index()


def _create_section(
    schedule: ExperimentSchedule, results: ScenarioEffects, exporter: FigureExporter
) -> ExperimentSection:
    record = results.jobs.case.scenario.record
    env_options = definitions.get_applied_options(record)
    labels = narrative.format_arm_labels(schedule, results)
    metric_definitions = definitions.METRIC_DEFINITIONS | {
        "reward": f"Reward = {definitions.format_reward_formula(env_options)}."
    }
    metric_sections = []
    for metric in dict.fromkeys([schedule.metric, *results.jobs.user_metrics]):
        title = narrative.get_metric_title(results, metric)
        estimate_figure = plot_estimates(results, metric)
        launch_figure = plot_launches(results, metric, labels)
        section = MetricSection(
            title=title,
            definition=metric_definitions.get(metric, ""),
            table=narrative.create_design_table(results, metric),
            estimate_chart=exporter.export_figure(estimate_figure, f"{title}: tests and launch", record.name),
            launch_chart=exporter.export_figure(launch_figure, f"{title} after each launch", record.name),
        )
        metric_sections.append(section)
    effect_rows = narrative.get_effect_rows(results, schedule.metric)
    return ExperimentSection(
        record=record,
        options=results.jobs.options,
        env_options=definitions.format_applied_options(env_options),
        conclusion=narrative.describe_conclusion(schedule, results),
        creator_signal=definitions.describe_creator_signal(env_options, record.name),
        notes=narrative.describe_notes(results, schedule.metric),
        unit_counts={row["design"]: row["units"] for row in effect_rows if row["units"]},
        is_privileged=any(results.privileged),
        metrics=metric_sections,
        launch_table=narrative.create_launch_table(results),
    )
