"""Runs the checks of every paper, and plots each paper's main result."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from perfrec_bench.paper.creators import dynamics, equilibria
from perfrec_bench.paper.creators.harness import Records
from perfrec_bench.report.style import assign_line_styles, plot_style, save_figure


class _Paper(NamedTuple):
    """A paper's check function, and the axes of its plot."""

    run_checks: Callable[[bool], Records]
    x_label: str
    y_label: str
    x_scale: str = "linear"


_PAPERS = {
    "Hron et al. 2023": _Paper(equilibria.check_hron, "τ", "Final angle, degrees"),
    "Acharya et al. 2024": _Paper(equilibria.check_acharya, "τ", "At equilibrium", "log"),
    "Yao et al. 2023, top-K": _Paper(equilibria.check_yao_top_k, "K", "Price of anarchy, 4 creators"),
    "Yao et al. 2023, rewards": _Paper(equilibria.check_yao_backward, "Creators", "Ranked welfare"),
    "Yao et al. 2024": _Paper(
        equilibria.check_yao_steering, "Payment weight of a minority user", "Welfare", "log"
    ),
    "Lin et al. 2024": _Paper(dynamics.check_lin, "Items offered, k", "After 1,000 rounds"),
    "Mladenov et al. 2020": _Paper(dynamics.check_mladenov, "Round", "Total value"),
    "Deffayet et al. 2024": _Paper(dynamics.check_sardine, "Round", "Clicks"),
}


def run_all_checks(quick: bool) -> pd.DataFrame:
    """Return one row per check, whose column `holds` says whether it passed, and one row per plot point."""
    rows = [
        {"paper": name, **record._asdict()}
        for name, paper in _PAPERS.items()
        for record in paper.run_checks(quick)
    ]
    table = pd.DataFrame(rows).rename(columns={"description": "what"})  # The CSV file's column name.
    is_within_tolerance = (table["value"] - table["expected"]).abs() <= table["tolerance"]
    return table.assign(holds=is_within_tolerance.where(table["check"].notna()))


def plot_checks(table: pd.DataFrame, path: Path) -> None:
    """Plot the table of `run_all_checks` to `path`, with one panel per paper."""
    with plot_style():
        figure = Figure((13, 6.2), layout="constrained")
        for axes, (name, paper) in zip(figure.subplots(2, 4).flat, _PAPERS.items(), strict=True):
            points = table[(table["paper"] == name) & table["line"].notna()]
            styles = assign_line_styles(points["line"])
            for line, style in styles.items():
                series = points[points["line"] == line].sort_values("x")
                axes.plot(series["x"], series["value"], label=line.replace("_", " "), **style)
            axes.set(title=name, xlabel=paper.x_label, ylabel=paper.y_label, xscale=paper.x_scale)
            if paper.x_scale == "linear":
                axes.locator_params("x", integer=True, nbins=5)
            else:
                ticks = sorted(set(points["x"]))
                axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
                axes.minorticks_off()
            if len(styles) > 1:
                axes.legend(fontsize=8)
        save_figure(figure, path, dpi=90)
