"""The command `perfrec report`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from perfrec_bench.cli import options
from perfrec_bench.cli.terminal import create_console, print_error, print_message, print_table


def report(
    directory: Annotated[Path, typer.Argument(help="A directory that `perfrec benchmark` wrote.")],
    metric: options.RankingMetric = None,
    baseline: options.Baseline = None,
) -> None:
    """Rebuild a run's page, tables and figures."""
    print_report(directory, metric, baseline)


def print_report(directory: Path, metric: str | None = None, baseline: str | None = None) -> None:
    """Write the report of the run in `directory`, as `write_report` does, and print its leaderboards."""
    from perfrec_bench.report import narrative, summary_tables
    from perfrec_bench.report.writing import write_report
    from perfrec_env.progress import show_progress

    # In a log, standard error has only the omissions.
    is_terminal = create_console(stderr=True).is_terminal
    with show_progress("Writing the report") if is_terminal else nullcontext() as progress:
        summary = write_report(directory, metric, baseline, progress)
    for scenario in summary.scenarios:
        print_table(summary_tables.create_leaderboard_table(summary, scenario))
        if summary.baseline in summary.get_agents(scenario) and len(summary.agents) > 1:
            print_table(summary_tables.create_difference_table(summary, scenario))
    if summary.aggregate is not None:  # Printed last, so that it stays in view.
        print_table(summary_tables.create_aggregate_table(summary, summary.aggregate))
    print_message("\n" + " ".join(narrative.describe_tables(summary)))
    for record in summary.results.settings.scenarios:
        for title, paragraph in record.platform_notes.items():
            print_message(f"{title} ({record.name}): {paragraph}")
    print_message(f"Open {directory / 'report.html'}. Beside it are results.csv, LaTeX tables and figures/.")
    for omission in summary.describe_omissions():
        print_error(omission)
