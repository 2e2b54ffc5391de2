"""The style of every plot. Figures are created without pyplot, so no global state changes."""

import itertools
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import matplotlib.style
from matplotlib.figure import Figure

from perfrec_bench.evaluation.tables import BUILT_IN_METRICS
from perfrec_bench.report.fonts import BUNDLED_FAMILY, apply_font_fallback
from perfrec_env.files import atomic_write

LineStyle = dict[str, Any]
"""Keyword arguments of `Axes.plot`."""

COLORS = [
    "#7f7f7f",
    "#56b4e9",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#0072b2",
    "#8c6d31",
    "#6a3d9a",
    "#d55e00",
    "#222222",
]
GUIDE_COLOR = "#aaaaaa"
"""The color of reference lines, such as zero."""

_HIGHLIGHT_COLOR_INDICES = (8, 9, 7)
_MARKERS = "osD^vP*"
_DASH_PATTERNS = ("-", "--", ":", "-.")
_PLOT_PARAMETERS = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#888888",
    "axes.formatter.limits": (-3, 5),
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.prop_cycle": f"cycler(color={COLORS[5:] + COLORS[:5]})",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.family": [BUNDLED_FAMILY, "sans-serif"],  # The second is for SVG viewers that lack the first.
    "font.sans-serif": [BUNDLED_FAMILY],
    "font.size": 10,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "lines.markersize": 4,
    "text.parse_math": False,  # Names may contain $.
}
_FILE_PARAMETERS: dict[Any, Any] = {
    "pdf.fonttype": 42,  # Many publishers reject the default, Type 3.
    "svg.fonttype": "none",  # Text is stored as text.
    "svg.hashsalt": "perfrec",
}
_METADATA_WITHOUT_DATE: dict[str, dict[str, Any]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


@contextmanager
def plot_style() -> Iterator[None]:
    """Apply the project's Matplotlib settings to the figures that are created in this context."""
    with matplotlib.style.context(["default", _PLOT_PARAMETERS]):
        yield


def assign_line_styles(names: Iterable[str], highlighted: Iterable[str] = ()) -> dict[str, LineStyle]:
    """Assign a distinct color, marker and dash pattern to each name.

    Args:
        names: The series, in order.
        highlighted: The series that get the strongest colors.

    Returns:
        The style of each name, in the order of `names`.
    """
    reserved_indices = dict(zip(highlighted, _HIGHLIGHT_COLOR_INDICES, strict=False))
    free_indices = (index for index in itertools.count() if index not in reserved_indices.values())
    styles = {}
    for name in dict.fromkeys(names):
        index = reserved_indices[name] if name in reserved_indices else next(free_indices)
        styles[name] = {
            "color": COLORS[index % len(COLORS)],
            "marker": _MARKERS[index % len(_MARKERS)],
            "linestyle": _DASH_PATTERNS[index // len(COLORS) % len(_DASH_PATTERNS)],
        }
    return styles


def get_metric_title(metric: str) -> str:
    """Return a built-in metric's title, or any other name capitalized and without underscores."""
    if metric in BUILT_IN_METRICS:
        return str(BUILT_IN_METRICS[metric]["title"])
    return metric.replace("_", " ").capitalize()


def save_figure(figure: Figure, path: str | os.PathLike[str], dpi: float = 120) -> None:
    """Write a figure atomically, with font fallback, TrueType fonts in PDF and no timestamp.

    Args:
        figure: Any Matplotlib figure.
        path: The file. Its suffix selects the format, such as `.pdf`, `.svg` or `.png`.
        dpi: The resolution of a raster format.
    """
    file_format = Path(path).suffix.removeprefix(".")
    apply_font_fallback(figure)
    with atomic_write(path) as temporary_path, matplotlib.rc_context(_FILE_PARAMETERS):
        metadata = _METADATA_WITHOUT_DATE.get(file_format)
        figure.savefig(temporary_path, format=file_format, dpi=dpi, metadata=metadata)
