"""Writes the files of a run's report."""

import os
from pathlib import Path

from perfrec_bench.csv_files import write_csv
from perfrec_bench.evaluation.episodes import ProgressCallback
from perfrec_bench.report import narrative, summary_tables
from perfrec_bench.report.figures import FigureExporter
from perfrec_bench.report.html_pages import write_text_file
from perfrec_bench.report.markup import render_latex, render_markdown
from perfrec_bench.report.page import render_page
from perfrec_bench.report.round_plots import plot_overview
from perfrec_bench.report.style import plot_style, save_figure
from perfrec_bench.report.summary import RunSummary, load_summary

_OVERVIEW_DPI = 120
_MAX_OVERVIEW_PIXELS = 16000
"""The largest height of `rounds.png`. With many scenarios, its resolution is reduced to fit."""


def write_report(
    directory: str | os.PathLike[str],
    metric: str | None = None,
    baseline: str | None = None,
    progress: ProgressCallback | None = None,
) -> RunSummary:
    """Write a run's page, tables and figures into its directory. docs/report.md lists the files.

    They cover the agents that have finished a scenario, and name those that have not.

    Args:
        directory: The run's directory.
        metric: The metric to rank agents by. The default is the score if there is one, and else the reward.
        baseline: The agent that the others are compared with. The default is each scenario's leader.
        progress: Called before each scenario's figures are written.

    Returns:
        The run's statistics, which the plotting functions accept in place of the directory.

    Raises:
        ValueError: If no agent has finished a scenario, or if `metric` or `baseline` is not in the run.
    """
    directory = Path(directory)
    summary = load_summary(directory, metric, baseline)
    _write_csv_files(summary, directory)
    _write_markup_files(summary, directory)
    overview = plot_overview(summary)
    with plot_style():
        dpi = min(_OVERVIEW_DPI, _MAX_OVERVIEW_PIXELS / overview.get_figheight())
        save_figure(overview, directory / "rounds.png", dpi)
    exporter = FigureExporter(directory)
    write_text_file(directory / "report.html", render_page(summary, exporter, progress))
    exporter.write_index()
    return summary


def _write_csv_files(summary: RunSummary, directory: Path) -> None:
    write_csv(summary.results.table, directory / "results.csv")
    write_csv(summary.leaderboard, directory / "leaderboard.csv")
    write_csv(summary.differences, directory / "differences.csv")
    if summary.aggregate is None:
        (directory / "headline.csv").unlink(missing_ok=True)
    else:
        write_csv(summary.aggregate.table, directory / "headline.csv")


def _write_markup_files(summary: RunSummary, directory: Path) -> None:
    notes = [*narrative.describe_tables(summary), *summary.describe_omissions()]
    leaderboards = summary_tables.create_leaderboard_tables(summary)
    write_text_file(directory / "leaderboard.md", render_markdown(leaderboards, notes))
    write_text_file(directory / "leaderboard.tex", render_latex(leaderboards, notes))
    scenario_table = summary_tables.create_scenario_table(summary)
    scenario_notes = ["The best agent that reads no hidden state is in bold.", *notes]
    write_text_file(directory / "scenarios.tex", render_latex([scenario_table], scenario_notes))
