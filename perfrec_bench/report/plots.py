"""Charts that compare agents by their means: trade-offs, sweeps and performance profiles."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from perfrec_bench.report import statistics
from perfrec_bench.report.bootstrap import bootstrap_statistic
from perfrec_bench.report.figures import create_chart
from perfrec_bench.report.series import AgentSeries, create_agent_series, get_legend_entries, select_scenario
from perfrec_bench.report.style import GUIDE_COLOR, LineStyle
from perfrec_bench.report.summary import RunSource, RunSummary, load_summary
from perfrec_env import checks

_PROFILE_THRESHOLD_COUNT = 61
_MAX_SWEEP_TICKS = 6


def plot_trade_off(
    run: RunSource,
    x: str = "diversity",
    y: str = "relevance",
    scenario: str | None = None,
    highlight: str | Sequence[str] | None = None,
) -> Figure:
    """Plot each agent's mean of one metric against its mean of another, with 95% intervals.

    Args:
        run: A run's directory, a results table, or the summary that `write_report` returns.
        x: The metric on the horizontal axis.
        y: The metric on the vertical axis.
        scenario: A scenario's name. It may be omitted if the run has only one.
        highlight: The agents to draw larger. The default is the user's own agents, or else the leader.

    Returns:
        A Matplotlib figure with one axes.

    Raises:
        ValueError: If a metric, `scenario` or `highlight` is not in the run.
    """
    summary = load_summary(run)
    scenario = select_scenario(summary, scenario)
    for metric in x, y:
        checks.validate_choice("metric", metric, summary.get_metrics(scenario))
    series = create_agent_series(summary, scenario, highlight)
    rows = summary.get_scenario_leaderboard(scenario).set_index("agent").to_dict("index")
    with create_chart({each.label: _get_point_style(each) for each in series}) as (figure, axes):
        for each in series:
            row = rows[each.agent]
            bar_style: LineStyle = {"color": each.style["color"], "linewidth": 1}
            axes.plot([row[f"{x}_low"], row[f"{x}_high"]], [row[y], row[y]], **bar_style)
            axes.plot([row[x], row[x]], [row[f"{y}_low"], row[f"{y}_high"]], **bar_style)
            axes.plot(row[x], row[y], label=each.label, **_get_point_style(each))
        axes.set(xlabel=summary.metric_titles[x], ylabel=summary.metric_titles[y])
    return figure


def plot_sweep(run: RunSource, option: str, metric: str = "reward", scenario: str | None = None) -> Figure:
    """Plot a metric at each value of a swept agent option. A line joins agents that differ only in it.

    Args:
        run: A run's directory, or the summary that `write_report` returns.
        option: The swept option.
        metric: Any metric of the scenario.
        scenario: A scenario's name. It may be omitted if the run has only one.

    Returns:
        A Matplotlib figure with one axes.

    Raises:
        ValueError: If `option` was not swept, or if `metric` or `scenario` is not in the run.
    """
    summary = load_summary(run)
    scenario = select_scenario(summary, scenario)
    checks.validate_choice("swept option", option, find_swept_options(summary, scenario))
    checks.validate_choice("metric", metric, summary.get_metrics(scenario))
    rows = summary.get_scenario_leaderboard(scenario).set_index("agent").to_dict("index")
    values_by_agent: dict[str, Any] = {}
    groups: dict[str, list[AgentSeries]] = {}
    for each in create_agent_series(summary, scenario):
        result = summary.results.agent_results[scenario, each.agent]
        other_values = dict(result.option_values)
        if option in other_values:
            values_by_agent[each.agent] = other_values.pop(option)
            groups.setdefault(f"{result.case.family} {other_values}", []).append(each)
    values = list(dict.fromkeys(values_by_agent.values()))
    if all(isinstance(value, int | float) for value in values):
        values.sort()
    positions = {agent: values.index(value) for agent, value in values_by_agent.items()}

    legend_entries = {each.label: _get_point_style(each) for group in groups.values() for each in group}
    with create_chart(legend_entries) as (figure, axes):
        for group in groups.values():
            points = sorted((positions[each.agent], rows[each.agent][metric]) for each in group)
            axes.plot(*zip(*points, strict=True), color=GUIDE_COLOR)
            for each in group:
                row = rows[each.agent]
                position = positions[each.agent]
                limits = [row[f"{metric}_low"], row[f"{metric}_high"]]
                axes.plot([position, position], limits, color=each.style["color"])
                axes.plot(position, row[metric], label=each.label, **_get_point_style(each))
        ticks = range(0, len(values), math.ceil(len(values) / _MAX_SWEEP_TICKS))
        axes.set_xticks(ticks, [f"{values[tick]!s:.10}" for tick in ticks])
        axes.set(xlabel=option, ylabel=summary.metric_titles[metric])
    return figure


def find_swept_options(summary: RunSummary, scenario: str) -> list[str]:
    """Return the agent options that take several values in `scenario`."""
    values_by_option: dict[str, set[str]] = {}
    for agent in summary.get_agents(scenario):
        if result := summary.results.agent_results.get((scenario, agent)):
            for option, value in result.option_values.items():
                values_by_option.setdefault(option, set()).add(str(value))
    return [option for option, values in values_by_option.items() if len(values) > 1]


def plot_performance_profiles(
    run: RunSource, metric: str | None = None, highlight: str | Sequence[str] | None = None
) -> Figure:
    """Plot the fraction of each agent's episodes that beat each threshold (Agarwal et al. 2021).

    Args:
        run: A run's directory, a results table, or the summary that `write_report` returns.
        metric: A metric with the same scale in all scenarios. The default is the ranking metric.
        highlight: The agents to draw in bold, with a 95% band. The default is the user's own agents, or all.

    Returns:
        A Matplotlib figure with one axes.

    Raises:
        ValueError: If the run has only one scenario, or if the scale of `metric` differs between scenarios.
    """
    summary = load_summary(run)
    if metric is not None:
        summary = RunSummary(summary.results, metric, summary.baseline)
    aggregate = summary.aggregate
    if aggregate is None or not aggregate.is_averaged:
        raise ValueError(
            "A performance profile needs several scenarios in which the metric has the same scale. "
            "Pass another metric, such as 'ndcg'."
        )
    stacked_means = statistics.stack_scenarios(aggregate.results, [aggregate.metric])
    means_by_agent = {agent: means[0] for agent, means in stacked_means.items() if not np.isnan(means).any()}
    minimum = min(means.min() for means in means_by_agent.values())
    maximum = max(means.max() for means in means_by_agent.values())
    margin = 0.03 * (maximum - minimum) + 1e-3
    thresholds = np.linspace(minimum - margin, maximum + margin, _PROFILE_THRESHOLD_COUNT)
    higher_is_better = statistics.is_higher_better(aggregate.results, aggregate.metric)
    is_better = np.greater if higher_is_better else np.less

    series = [each for each in create_agent_series(summary, None, highlight) if each.agent in means_by_agent]
    with create_chart(get_legend_entries(series)) as (figure, axes):
        for each in series:
            # From [threshold, scenario, run, seed] to [threshold, run, seed].
            fractions = is_better(means_by_agent[each.agent], thresholds[:, None, None, None]).mean(axis=1)
            mean, low, high = bootstrap_statistic(fractions, each.agent).compute_interval(0, 1)
            if each.is_emphasized:
                axes.fill_between(thresholds, low, high, color=each.style["color"], alpha=0.15, linewidth=0)
            axes.plot(thresholds, mean, markevery=6, label=each.label, **each.style)
        axes.set_xlabel(summary.metric_titles[aggregate.metric])
        axes.set_ylabel(f"Episodes {'above' if higher_is_better else 'below'} this value")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def _get_point_style(series: AgentSeries) -> LineStyle:
    return series.style | {
        "linestyle": "none",
        "alpha": 1,
        "markersize": 2 * series.style.get("markersize", 4),
    }
