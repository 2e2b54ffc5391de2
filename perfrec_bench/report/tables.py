"""Formatted tables, independent of the output format: the terminal, Markdown, LaTeX and HTML render them."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

PRIVILEGED_MARK = "†"
MISSING_VALUE = "–"


class Cell(NamedTuple):
    """A formatted value.

    Attributes:
        value: The main text, usually a number.
        detail: Text in smaller type, such as an interval.
        is_best: Whether this is the best value of its column, which is shown in bold.
    """

    value: str
    detail: str = ""
    is_best: bool = False

    def __str__(self) -> str:
        return f"{self.value} {self.detail}".strip()


class Row(NamedTuple):
    """A table row.

    Attributes:
        name: The row's header, usually an agent's name.
        cells: One cell per column.
        privileged: Whether the agent reads hidden state.
        highlighted: Whether to emphasize the row, as for the user's own agent.
    """

    name: str
    cells: list[Cell]
    privileged: bool = False
    highlighted: bool = False

    @property
    def label(self) -> str:
        """The name, with the mark of a privileged agent."""
        return format_agent(self.name, self.privileged)


class ReportTable(NamedTuple):
    """A table whose texts are all plain: each renderer escapes them.

    Attributes:
        title: The heading or caption.
        columns: The column headers, without that of the row names.
        rows: The body.
        row_header: The header of the row names.
    """

    title: str
    columns: list[str]
    rows: list[Row]
    row_header: str = "Agent"


def format_agent(name: str, privileged: bool) -> str:
    """Return an agent's name, followed by † if it is privileged."""
    return f"{name} {PRIVILEGED_MARK}" if privileged else name


def format_estimate(
    value: float, low: float = math.nan, high: float = math.nan, signed: bool = False
) -> Cell:
    """Format a number and its interval with three decimals.

    Args:
        value: The estimate. NaN gives a dash.
        low: The lower limit. The interval is omitted if the limits are NaN or round to the same number.
        high: The upper limit.
        signed: Whether positive numbers get a plus sign, as differences do.

    Returns:
        A cell with the interval as its `detail`.
    """
    if math.isnan(value):
        return Cell(MISSING_VALUE)
    number_format = "+z.3f" if signed else "z.3f"
    low_text = format(low, number_format)
    high_text = format(high, number_format)
    interval = "" if low_text == high_text else f"[{low_text}, {high_text}]"
    return Cell(format(value, number_format), interval)


def format_metric(row: Mapping[Any, Any], metric: str, signed: bool = False) -> Cell:
    """Apply `format_estimate` to the columns `METRIC`, `METRIC_low` and `METRIC_high` of `row`."""
    return format_estimate(row[metric], row[f"{metric}_low"], row[f"{metric}_high"], signed)
