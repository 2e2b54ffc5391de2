"""Charts of what each agent does to the catalog and its users, from the stored impact statistics."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from perfrec_bench.report.figures import create_chart
from perfrec_bench.report.series import create_agent_series, get_legend_entries, select_scenario
from perfrec_bench.report.style import GUIDE_COLOR
from perfrec_bench.report.summary import RunSource, RunSummary, load_summary
from perfrec_bench.runs.impact import EXPOSURE_POINTS, QUANTILES
from perfrec_env import checks

_QUINTILES = range(5)
_MARKERS_PER_LINE = 10


class ImpactChart(NamedTuple):
    """The specification of a chart.

    Attributes:
        title: Its caption.
        stored_key: The statistic of `ImpactTracker` that it shows.
        x_values: The statistic's horizontal positions.
        x_label: The label of the horizontal axis.
        y_label: The label of the vertical axis.
        guide_line: The values of a reference line at the first and the last position.
        x_tick_labels: A label for each position. Without them, positions are shown as percentages.
        y_is_fraction: Whether values are shown as percentages.
    """

    title: str
    stored_key: str
    x_values: Any
    x_label: str
    y_label: str
    guide_line: tuple[float, float] = (0, 0)
    x_tick_labels: Sequence[str] = ()
    y_is_fraction: bool = False


IMPACT_CHARTS = {
    "users": ImpactChart(
        "Which users gain",
        "user_fifths",
        _QUINTILES,
        "Quintiles of users, by preference",
        "Change in relevance",
        x_tick_labels=("typical", "", "", "", "unusual"),
    ),
    "items": ImpactChart(
        "Which items gain",
        "item_fifths",
        _QUINTILES,
        "Quintiles of items, by initial exposure",
        "Change in fraction of exposure",
        x_tick_labels=("highest", "", "", "", "lowest"),
        y_is_fraction=True,
    ),
    "movement": ImpactChart(
        "How far items move",
        "degree_quantiles",
        QUANTILES,
        "Items, least moved first",
        "Degrees from the start",
    ),
    "exposure": ImpactChart(
        "Exposure in the last round",
        "exposure",
        EXPOSURE_POINTS,
        "Items, most shown first",
        "Cumulative fraction of exposure",
        guide_line=(0, 1),
        y_is_fraction=True,
    ),
}


def plot_impact(
    run: RunSource,
    chart: str = "exposure",
    scenario: str | None = None,
    highlight: str | Sequence[str] | None = None,
) -> Figure:
    """Plot what each agent does to the catalog or its users between round 0 and the last round.

    Args:
        run: A run's directory, or the summary that `write_report` returns.
        chart: `"users"` for the change in relevance by how unusual a user is, `"items"` for the change in
            exposure by an item's initial exposure, `"movement"` for the quantiles of the items' movement, or
            `"exposure"` for the concentration of exposure in the last round.
        scenario: A scenario's name. It may be omitted if the run has only one.
        highlight: The agents to draw in bold. The default is the user's own agents, or else the leader.

    Returns:
        A Matplotlib figure with one axes.

    Raises:
        ValueError: If `chart` is unknown or the run did not store its statistic.
    """
    summary = load_summary(run)
    scenario = select_scenario(summary, scenario)
    spec = IMPACT_CHARTS[checks.validate_choice("chart", chart, IMPACT_CHARTS)]
    if chart not in find_impact_charts(summary, scenario):
        raise ValueError(
            f"The run has no statistics for chart={chart!r}. Pass the directory of a current run."
        )
    series = create_agent_series(summary, scenario, highlight)
    marker_interval = max(1, len(spec.x_values) // _MARKERS_PER_LINE)
    with create_chart(get_legend_entries(series)) as (figure, axes):
        axes.plot([spec.x_values[0], spec.x_values[-1]], spec.guide_line, ":", color=GUIDE_COLOR)
        for each in series:
            mean = np.mean(summary.get_impact_values(scenario, each.agent, spec.stored_key), axis=0)
            axes.plot(spec.x_values, mean, markevery=marker_interval, label=each.label, **each.style)
        axes.set(xlabel=spec.x_label, ylabel=spec.y_label)
        if spec.x_tick_labels:
            axes.set_xticks(spec.x_values, spec.x_tick_labels)
        else:
            axes.xaxis.set_major_formatter(PercentFormatter(1))
        if spec.y_is_fraction:
            axes.yaxis.set_major_formatter(lambda fraction, _: f"{round(100 * fraction, 2):zg}%")
    return figure


def find_impact_charts(summary: RunSummary, scenario: str) -> list[str]:
    """Return the keys of `IMPACT_CHARTS` whose statistic was stored for every agent of `scenario`."""
    agents = summary.get_agents(scenario)
    return [
        chart
        for chart, spec in IMPACT_CHARTS.items()
        if all(summary.get_impact_values(scenario, agent, spec.stored_key) for agent in agents)
    ]
