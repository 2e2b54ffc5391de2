"""The command `perfrec leaderboard`."""

from pathlib import Path
from typing import Annotated

import typer

from perfrec_bench.cli.terminal import print_error, print_message, print_table

_BASELINE_HELP = "The agent to compare yours with. Default: the best shipped one that reads no hidden state."


def leaderboard(
    directory: Annotated[
        Path | None, typer.Argument(help="A directory that `perfrec benchmark` wrote, to compare.")
    ] = None,
    suite: Annotated[str, typer.Option(metavar="NAME", help="A suite with shipped results.")] = "standard-v3",
    baseline: Annotated[str | None, typer.Option(metavar="AGENT", help=_BASELINE_HELP)] = None,
) -> None:
    """Show the built-in agents' shipped results, and compare a run with them on the same seeds."""
    from perfrec_bench.plans.suites import SUITES
    from perfrec_bench.report.shipped_comparison import create_comparison_tables
    from perfrec_bench.runs.references import load_shipped_results

    results = load_shipped_results(directory, suite)
    tables, omissions = create_comparison_tables(results, suite, len(SUITES[suite].scenarios), baseline)
    for table in tables:
        print_table(table)
    print_message(
        f"\nMeans over rounds and {results['seed'].nunique()} seeds. Brackets hold 95% bootstrap intervals. "
        "† marks a privileged agent, which reads hidden state."
    )
    for omission in omissions:
        print_error(omission)
