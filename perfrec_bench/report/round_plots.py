"""Charts of metrics by round."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from perfrec_bench.report import statistics
from perfrec_bench.report.bootstrap import FloatArray, bootstrap_statistic
from perfrec_bench.report.figures import Legend, create_chart
from perfrec_bench.report.series import AgentSeries, create_agent_series, get_legend_entries, select_scenario
from perfrec_bench.report.style import LineStyle, plot_style
from perfrec_bench.report.summary import RunSource, RunSummary, load_summary
from perfrec_bench.runs.impact import FROZEN_METRICS
from perfrec_env import checks

_MAX_MARKERS_PER_LINE = 12
_FROZEN_STYLE: LineStyle = {"linestyle": ":", "linewidth": 2}

# Sizes of `plot_overview`, in inches.
_OVERVIEW_WIDTH = 13
_OVERVIEW_ROW_HEIGHT = 3.2
_OVERVIEW_TITLE_HEIGHT = 0.35
_OVERVIEW_X_LABEL_HEIGHT = 0.6


class _Curve(NamedTuple):
    """One agent's metric by round: the mean, any 95% limits, and any mean with frozen creators."""

    series: AgentSeries
    mean: FloatArray
    limits: tuple[FloatArray, FloatArray] | None
    frozen: FloatArray | None


def plot_rounds(
    run: RunSource,
    metric: str = "reward",
    scenario: str | None = None,
    highlight: str | Sequence[str] | None = None,
) -> Figure:
    """Plot each agent's mean of a metric by round.

    Highlighted agents and the baseline get a 95% band. For reward, NDCG, diversity and relevance, the curves
    of a stored run start at round 0, and a dotted line shows the leader with frozen creators.

    Args:
        run: A run's directory, a results table, or the summary that `write_report` returns.
        metric: Any metric of the scenario.
        scenario: A scenario's name. It may be omitted if the run has only one.
        highlight: The agents to draw in bold. The default is the user's own agents, or else the leader.

    Returns:
        A Matplotlib figure with one axes.

    Raises:
        ValueError: If `metric`, `scenario` or `highlight` is not in the run.
    """
    summary = load_summary(run)
    scenario = select_scenario(summary, scenario)
    checks.validate_choice("metric", metric, summary.get_metrics(scenario))
    return plot_metrics_by_round(summary, scenario, [metric], highlight)[metric]


def plot_metrics_by_round(
    summary: RunSummary, scenario: str, metrics: Sequence[str], highlight: str | Sequence[str] | None = None
) -> dict[str, Figure]:
    """Return the figure of `plot_rounds` for each of `metrics`, computing their statistics together."""
    series = create_agent_series(summary, scenario, highlight)
    leader = summary.get_leader(scenario)
    figures = {}
    for metric, curves in _compute_curves(summary, scenario, metrics, series).items():
        legend_entries = get_legend_entries(series)
        for curve in curves:
            if curve.series.agent == leader and curve.frozen is not None:
                legend_entries["frozen creators"] = {"color": curve.series.style["color"], **_FROZEN_STYLE}
        with create_chart(legend_entries) as (figure, axes):
            _draw_curves(axes, curves, leader, summary.metric_titles[metric])
        figures[metric] = figure
    return figures


def plot_overview(summary: RunSummary) -> Figure:
    """Plot the primary metrics by round, with a row of panels for each scenario. This is `rounds.png`."""
    metrics = statistics.PRIMARY_METRICS
    legend_entries = {
        each.label: each.style | {"linewidth": 1.6} for each in create_agent_series(summary, scenario=None)
    }
    if any("frozen" in result.episodes[0] for result in summary.results.agent_results.values()):
        legend_entries["leader, frozen creators"] = {"color": "#222222", **_FROZEN_STYLE}
    legend = Legend(legend_entries, _OVERVIEW_WIDTH)
    height = legend.height + _OVERVIEW_ROW_HEIGHT * len(summary.scenarios)
    layout = {
        "left": 0.06,
        "right": 0.99,
        "top": 1 - _OVERVIEW_TITLE_HEIGHT / height,
        "bottom": (legend.height + _OVERVIEW_X_LABEL_HEIGHT) / height,
        "wspace": 0.3,
        "hspace": 0.4,
    }
    with plot_style():
        figure = Figure((_OVERVIEW_WIDTH, height))
        grid = figure.subplots(len(summary.scenarios), len(metrics), squeeze=False, gridspec_kw=layout)
        for scenario, row in zip(summary.scenarios, grid, strict=True):
            curves = _compute_curves(summary, scenario, metrics, create_agent_series(summary, scenario))
            for metric, axes in zip(metrics, row, strict=True):
                _draw_curves(
                    axes, curves[metric], summary.get_leader(scenario), summary.metric_titles[metric]
                )
            row[0].set_title(scenario, loc="left", fontweight="bold")
        legend.add_to(figure)
    return figure


def _compute_curves(
    summary: RunSummary, scenario: str, metrics: Sequence[str], series: Sequence[AgentSeries]
) -> dict[str, list[_Curve]]:
    results = summary.get_scenario_results(scenario)
    bounds = statistics.get_metric_bounds(results, metrics, scenario)
    rows_by_agent = statistics.drop_attrs(results).groupby("agent")
    curves: dict[str, list[_Curve]] = {metric: [] for metric in metrics}
    for each in series:
        values = statistics.to_metric_array(rows_by_agent.get_group(each.agent), metrics)
        frozen_means = {}
        if frozen_episodes := summary.get_impact_values(scenario, each.agent, "frozen"):
            frozen_means = dict(zip(FROZEN_METRICS, np.mean(frozen_episodes, axis=0), strict=True))
        for index, metric in enumerate(metrics):
            limits = None
            if each.is_emphasized:
                limits = bootstrap_statistic(values[index], each.agent).compute_interval(*bounds[:, index])[
                    1:
                ]
            mean = values[index].mean(axis=(-2, -1))
            curves[metric].append(_Curve(each, mean, limits, frozen_means.get(metric)))
    return curves


def _draw_curves(axes: Axes, curves: Sequence[_Curve], leader: str, metric_title: str) -> None:
    for curve in curves:
        color = curve.series.style["color"]
        mean = curve.mean
        rounds = np.arange(1, len(mean) + 1)
        if curve.limits is not None:
            axes.fill_between(rounds, *curve.limits, color=color, alpha=0.15, linewidth=0)
        if curve.frozen is not None:
            if curve.series.agent == leader:
                axes.plot(rounds, curve.frozen, color=color, **_FROZEN_STYLE)
            # The first action in the frozen world is round 0.
            rounds = np.append(0, rounds)
            mean = np.append(curve.frozen[0], mean)
        marker_interval = math.ceil(len(mean) / _MAX_MARKERS_PER_LINE)
        axes.plot(rounds, mean, markevery=marker_interval, label=curve.series.label, **curve.series.style)
    axes.set(xlabel="Round", ylabel=metric_title)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
