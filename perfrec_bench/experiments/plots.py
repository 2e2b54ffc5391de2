"""The figures of an experiment."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from perfrec_bench.experiments.effects import ScenarioEffects
from perfrec_bench.experiments.narrative import DESIGN_TITLES, get_effect_rows, get_metric_title
from perfrec_bench.experiments.schedule import ARM_NAMES
from perfrec_bench.report.bootstrap import bootstrap_statistic
from perfrec_bench.report.figures import create_chart
from perfrec_bench.report.style import COLORS, LineStyle

_LAUNCH_COLOR = COLORS[8]
_TEST_COLOR = COLORS[5]
_SEED_STYLE: LineStyle = {"marker": "o", "linestyle": "", "markeredgewidth": 0, "alpha": 0.4}
_MEAN_STYLE: LineStyle = {"marker": "D", "linestyle": "", "color": COLORS[9], "markeredgecolor": "white"}
_LAUNCH_STYLE: LineStyle = {"color": _LAUNCH_COLOR, "linestyle": "--"}
_LABEL_MARGIN = 0.23
"""The fraction of the figure's width that holds the designs' names."""
_JITTER = 0.22


def plot_estimates(results: ScenarioEffects, metric: str) -> Figure:
    """Plot the launch effect on `metric` and each design's estimate of it, with a point for each seed."""
    rows = get_effect_rows(results, metric)
    tests = results.tests[results.tests["metric"] == metric]
    series = {"Launch": tests.drop_duplicates("seed")["launch_effect"].to_numpy()}
    for row in rows:
        if not math.isnan(row["estimate"]):
            series[DESIGN_TITLES[row["design"]]] = tests[tests["design"] == row["design"]][
                "estimate"
            ].to_numpy()
    legend = {
        "One seed": _SEED_STYLE | {"color": _TEST_COLOR},
        "Mean": _MEAN_STYLE | {"markersize": 8},
        "Launch effect": _LAUNCH_STYLE,
    }
    with create_chart(legend) as (figure, axes):
        box = axes.get_position()
        axes.set_position((_LABEL_MARGIN, box.y0, box.x1 - _LABEL_MARGIN, box.height))
        axes.axvline(0, color=COLORS[0], linewidth=1)
        axes.axvline(rows[0]["launch_effect"], **_LAUNCH_STYLE)
        for position, values in enumerate(series.values()):
            offsets = np.linspace(-_JITTER, _JITTER, len(values) + 2)[1:-1]
            color = _TEST_COLOR if position else _LAUNCH_COLOR
            axes.plot(values, position + offsets, color=color, **_SEED_STYLE)
            axes.plot(values.mean(), position, markersize=8, **_MEAN_STYLE)
        axes.set_yticks(range(len(series)), list(series))
        axes.set_ylim(len(series) - 0.5, -0.5)
        axes.set_xlabel(f"{get_metric_title(results, metric)}: treatment minus control")
    return figure


def plot_launches(results: ScenarioEffects, metric: str, labels: Sequence[str]) -> Figure:
    """Plot `metric` by round under the launch of each arm, whose names are `labels`, with 95% intervals."""
    styles: dict[str, LineStyle] = {
        f"{label} ({arm})": {"color": color}
        for label, arm, color in zip(labels, ARM_NAMES, (COLORS[0], _LAUNCH_COLOR), strict=True)
    }
    with create_chart(styles) as (figure, axes):
        for scores, style in zip(results.launch_scores, styles.values(), strict=True):
            means, low, high = bootstrap_statistic(scores[metric].T[:, None]).compute_interval()
            rounds = np.arange(1, len(means) + 1)
            axes.plot(rounds, means, marker="o" if len(rounds) == 1 else "", **style)
            axes.fill_between(rounds, low, high, alpha=0.2, linewidth=0, **style)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.set(xlabel="Round", ylabel=get_metric_title(results, metric))
    return figure
