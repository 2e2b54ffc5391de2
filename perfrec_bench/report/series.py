"""The appearance of each agent in a run's charts."""

from collections.abc import Sequence
from typing import NamedTuple

from perfrec_bench.report.style import LineStyle, assign_line_styles
from perfrec_bench.report.summary import RunSummary
from perfrec_bench.report.tables import format_agent
from perfrec_env import checks

_HIGHLIGHTED_STYLE = {"linewidth": 2.6, "markersize": 5, "zorder": 4}
_BASELINE_STYLE = {"linewidth": 1.6, "zorder": 3}
_BACKGROUND_STYLE = {"linewidth": 1, "markersize": 3, "alpha": 0.65}


class AgentSeries(NamedTuple):
    """An agent in a chart.

    Attributes:
        agent: Its name.
        label: Its legend label.
        style: Keyword arguments of `Axes.plot`.
        is_emphasized: Whether it is highlighted or the baseline. Only these get an interval band.
    """

    agent: str
    label: str
    style: LineStyle
    is_emphasized: bool


def create_agent_series(
    summary: RunSummary, scenario: str | None, highlight: str | Sequence[str] | None = None
) -> list[AgentSeries]:
    """Choose the style of each agent. An agent has the same color in all charts of a run.

    Args:
        summary: The run.
        scenario: The chart's scenario, or None for a chart across scenarios.
        highlight: The agents to draw in bold. The default is the user's own agents, or else the leader.

    Returns:
        A series for each agent of the scenario, in the plan's order.

    Raises:
        ValueError: If `highlight` names an unknown agent.
    """
    agents = summary.agents if scenario is None else summary.get_agents(scenario)
    baseline = summary.baseline if scenario is None else summary.get_baseline(scenario)
    if highlight is None:
        highlighted = summary.custom_agents or (
            agents if scenario is None else [summary.get_leader(scenario)]
        )
    else:
        names = [highlight] if isinstance(highlight, str) else highlight
        highlighted = [checks.validate_choice("highlight", name, summary.agents) for name in names]
    styles = assign_line_styles(summary.agents, summary.custom_agents)
    series = []
    for agent in agents:
        if agent in highlighted:
            emphasis = _HIGHLIGHTED_STYLE
        elif agent == baseline:
            emphasis = _BASELINE_STYLE
        else:
            emphasis = _BACKGROUND_STYLE
        label = format_agent(agent, agent in summary.privileged_agents)
        series.append(AgentSeries(agent, label, styles[agent] | emphasis, emphasis is not _BACKGROUND_STYLE))
    return series


def get_legend_entries(series: Sequence[AgentSeries]) -> dict[str, LineStyle]:
    """Return the argument of `create_chart` for `series`."""
    return {each.label: each.style for each in series}


def select_scenario(summary: RunSummary, scenario: str | None) -> str:
    """Return `scenario`, or the only one if it is None. Raises `ValueError` if it is unknown or ambiguous."""
    if scenario is not None:
        return checks.validate_choice("scenario", scenario, summary.scenarios)
    if len(summary.scenarios) > 1:
        raise ValueError(f"The run has several scenarios. Pass one of {summary.scenarios} as scenario.")
    return summary.scenarios[0]
