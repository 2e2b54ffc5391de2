"""Plots an experiment's table, with one row of panels per metric."""

from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from perfrec_bench.paper.experiments import Experiment
from perfrec_bench.report.style import assign_line_styles, get_metric_title, plot_style, save_figure

_COLUMN_LABELS = {"alpha": "α", "diversity_weight": "λ", "preference_spread": "preference spread"}
_ABBREVIATIONS = {
    "assumed_alpha=": "assuming α=",
    "diversity_weight=": "λ=",
    "diversity_fn=": "",
    "beta_": "",
}


def plot_experiment(experiment: Experiment, table: pd.DataFrame, path: Path) -> None:
    """Write the plot of an experiment.

    Args:
        experiment: The plot's axes, lines and panels.
        table: The experiment's table from `reproduce`.
        path: The image file to write.
    """
    if _has_option_axis(experiment):
        table = table[table["round"] == table["round"].max()]
    styles = assign_line_styles(
        _format_value(experiment.line_column, value) for value in table[experiment.line_column]
    )
    metric_count = len(experiment.metrics)
    if column := experiment.panel_column:
        panels = {_format_value(column, value): rows for value, rows in table.groupby(column)}
        row_count = metric_count
        column_count = len(panels)
    else:
        panels = {"": table}
        row_count = 1
        column_count = metric_count

    with plot_style():
        figure = Figure((max(7.0, 3.4 * column_count + 1.5), 2.9 * row_count + 1.4), layout="constrained")
        grid = figure.subplots(row_count, column_count, sharey="row" if column else False, squeeze=False)
        for metric, metric_axes in zip(experiment.metrics, grid.reshape(metric_count, -1), strict=True):
            metric_axes[0].set_ylabel(get_metric_title(metric))
            for (title, rows), axes in zip(panels.items(), metric_axes, strict=True):
                axes.set_title(title)
                _plot_panel(axes, experiment, rows, metric, styles)
            # The means set the limits, because an interval over few seeds can exceed the metric's range.
            low = table[metric].min()
            high = table[metric].max()
            margin = 0.1 * (high - low) + 1e-3
            metric_axes[0].set_ylim(low - margin, high + margin)
        figure.suptitle(experiment.title)
        handles, labels = grid[0, 0].get_legend_handles_labels()
        legend_entry_inches = 0.7 + 0.085 * max(map(len, labels))
        legend_columns = int(figure.get_figwidth() / legend_entry_inches)
        figure.legend(handles, labels, loc="outside lower center", ncols=legend_columns)
        save_figure(figure, path, dpi=90)


def _has_option_axis(experiment: Experiment) -> bool:
    return experiment.x_column not in ("round", "ndcg_before")


def _format_value(column: str, value: Any) -> str:
    """Return the legend or panel label for one value of `column`."""
    if column != "agent":
        return f"{_COLUMN_LABELS.get(column, column)}={value:g}"
    label = str(value)
    for text, abbreviation in _ABBREVIATIONS.items():
        label = label.replace(text, abbreviation)
    return label


def _plot_panel(
    axes: Axes, experiment: Experiment, table: pd.DataFrame, metric: str, styles: dict[str, Any]
) -> None:
    x_column = experiment.x_column
    distinct_x = sorted(set(table[x_column]))
    for value, rows in table.groupby(experiment.line_column, sort=False):
        label = _format_value(experiment.line_column, value)
        # Option values span orders of magnitude and include 0, so they are spaced evenly.
        x_values = rows[x_column].map(distinct_x.index) if _has_option_axis(experiment) else rows[x_column]
        axes.plot(x_values, rows[metric], label=label, **styles[label])
        if x_column != "ndcg_before":
            color = styles[label]["color"]
            axes.fill_between(
                x_values, rows[f"{metric}_low"], rows[f"{metric}_high"], color=color, alpha=0.15, lw=0
            )
    if _has_option_axis(experiment):
        axes.set_xticks(range(len(distinct_x)), [f"{value:g}" for value in distinct_x])
    elif x_column == "round":
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    else:
        _plot_pareto_fronts(axes, table, metric)
    axes.set_xlabel(_COLUMN_LABELS.get(x_column) or get_metric_title(x_column))


def _plot_pareto_fronts(axes: Axes, table: pd.DataFrame, metric: str) -> None:
    """Connect the `strategic` agents' points in the first round, and in the last round."""
    strategic = table[table["agent"].str.startswith("strategic")]
    for round_number, line_style in (strategic["round"].min(), ":"), (strategic["round"].max(), "--"):
        front = strategic[strategic["round"] == round_number].sort_values("ndcg_before")
        axes.plot(
            front["ndcg_before"],
            front[metric],
            line_style,
            color="black",
            lw=1,
            label=f"round {round_number}",
        )
