"""Creates charts of a common size, and exports them for the page and as files."""

import base64
import math
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from anyascii import anyascii
from matplotlib import patheffects
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.text import Text

from perfrec_bench.report.fonts import apply_font_fallback
from perfrec_bench.report.style import LineStyle, plot_style, save_figure
from perfrec_env.files import atomic_write

FIGURE_DIRECTORY = "figures"
_FILE_FORMATS = ("svg", "pdf")
_INDEX_FILE = "index.txt"
_MAX_SLUG_LENGTH = 60

# Sizes in inches. Margins are fixed because a layout engine would double the rendering time.
_CHART_WIDTH = 5.0
_AXES_HEIGHT = 2.5
_LEFT_MARGIN = 0.95
_RIGHT_MARGIN = 0.2
_TOP_MARGIN = 0.2
_X_LABEL_HEIGHT = 0.55
_LEGEND_FONT_SIZE = 9
_LEGEND_LINE_HEIGHT = 0.18
_LEGEND_HANDLE_WIDTH = 0.47
_LEGEND_CHARACTER_WIDTH = 0.072
_MAX_LABEL_WIDTH = 52
"""Longer legend labels are wrapped, to at most three lines of this many characters."""


class Chart(NamedTuple):
    """An exported figure, as the page shows it.

    Attributes:
        title: The caption.
        name: The name of its files, without a suffix.
        data_uri: The SVG file as a `data:` URI.
        description: A sentence below the caption.
    """

    title: str
    name: str
    data_uri: str
    description: str = ""


class Legend:
    """A legend below a figure's axes, whose height is known before it is rendered.

    Args:
        entries: A label and a line style for each series.
        figure_width: The available width, in inches.
    """

    def __init__(self, entries: Mapping[str, LineStyle], figure_width: float) -> None:
        wrapped_labels = [textwrap.wrap(label, _MAX_LABEL_WIDTH, max_lines=3) or [""] for label in entries]
        character_counts = [max(map(len, lines)) for lines in wrapped_labels]
        self._column_count = _count_legend_columns(character_counts, figure_width)
        self._labels = ["\n".join(lines) for lines in wrapped_labels]
        self._styles = list(entries.values())
        row_count = math.ceil(len(entries) / self._column_count)
        continuation_line_count = sum(len(lines) - 1 for lines in wrapped_labels)
        self.height = _LEGEND_LINE_HEIGHT * (row_count + continuation_line_count)

    def add_to(self, figure: Figure) -> None:
        """Add the legend at the bottom of `figure`, if it has any entries."""
        if self._labels:
            figure.legend(
                [Line2D([], [], **style) for style in self._styles],
                self._labels,
                loc="lower center",
                ncols=self._column_count,
                fontsize=_LEGEND_FONT_SIZE,
                borderaxespad=0,
                borderpad=0.2,
                columnspacing=1,
                handletextpad=0.5,
                labelspacing=0.35,
            )


def _count_legend_columns(character_counts: Sequence[int], figure_width: float) -> int:
    """Return the most columns that fit in `figure_width`, given the length of each label."""
    for column_count in range(len(character_counts), 1, -1):
        columns = np.array_split(character_counts, column_count)  # As Matplotlib distributes them.
        width = sum(_LEGEND_HANDLE_WIDTH + _LEGEND_CHARACTER_WIDTH * column.max() for column in columns)
        if width <= figure_width:
            return column_count
    return 1


@contextmanager
def create_chart(legend_entries: Mapping[str, LineStyle]) -> Iterator[tuple[Figure, Axes]]:
    """Create a figure that is five inches wide, with one axes and a legend below it.

    The block runs under `plot_style`, and font fallback is applied to the texts that it adds.

    Args:
        legend_entries: A label and a line style for each series. If empty, there is no legend.

    Yields:
        The figure and its axes.
    """
    legend = Legend(legend_entries, _CHART_WIDTH)
    bottom_margin = legend.height + _X_LABEL_HEIGHT
    height = bottom_margin + _AXES_HEIGHT + _TOP_MARGIN
    axes_width = _CHART_WIDTH - _LEFT_MARGIN - _RIGHT_MARGIN
    with plot_style():
        figure = Figure((_CHART_WIDTH, height))
        axes = figure.add_axes(
            (
                _LEFT_MARGIN / _CHART_WIDTH,
                bottom_margin / height,
                axes_width / _CHART_WIDTH,
                _AXES_HEIGHT / height,
            )
        )
        axes.locator_params(nbins=5)
        legend.add_to(figure)
        yield figure, axes
        apply_font_fallback(figure)


class FigureExporter:
    """Writes each figure of a report as SVG and PDF. Call `write_index` after the last one.

    Args:
        report_directory: The directory of the page. The files go into its subdirectory `figures`.
    """

    def __init__(self, report_directory: Path) -> None:
        self._directory = report_directory / FIGURE_DIRECTORY
        self._names: list[str] = []

    def export_figure(self, figure: Figure, title: str, prefix: str = "") -> Chart:
        """Write a figure's files.

        Args:
            figure: The figure, whose texts are modified.
            title: Its caption on the page, from which the file name is derived.
            prefix: The start of the file name, such as a scenario's name.

        Returns:
            The chart for the page's `charts` macro.
        """
        name = self._reserve_name("_".join(_create_slug(part) for part in (prefix, title) if part))
        with plot_style():
            save_figure(figure, self._directory / f"{name}.svg")
            # A path effect draws text as outlines. Embedding a font would double the time of a PDF.
            for text in figure.findobj(Text):
                text.set_path_effects([patheffects.Normal()])
            save_figure(figure, self._directory / f"{name}.pdf")
        encoded_svg = base64.b64encode((self._directory / f"{name}.svg").read_bytes()).decode()
        return Chart(title, name, f"data:image/svg+xml;base64,{encoded_svg}")

    def write_index(self) -> None:
        """List the exported names in `index.txt`, and delete those that only the previous index lists."""
        index_path = self._directory / _INDEX_FILE
        previous_names = index_path.read_text("utf-8").splitlines() if index_path.is_file() else []
        stale_names = set(previous_names) - set(self._names)
        for file_format in _FILE_FORMATS:
            for path in self._directory.glob(f"*.{file_format}"):
                if path.stem in stale_names:
                    path.unlink()
        with atomic_write(index_path) as temporary_path:
            temporary_path.write_text("".join(f"{name}\n" for name in self._names), "utf-8")

    def _reserve_name(self, base_name: str) -> str:
        """Return `base_name`, with a numeric suffix if an earlier figure has it."""
        name = base_name
        number = 1
        while name in self._names:
            number += 1
            name = f"{base_name}_{number}"
        self._names.append(name)
        return name


def _create_slug(text: str) -> str:
    """Reduce `text` to lowercase ASCII letters, digits, dashes and decimal points."""
    words = re.findall(r"(?:[a-z0-9]|(?<=\d)\.(?=\d))+", anyascii(text).lower())
    return "-".join(words)[:_MAX_SLUG_LENGTH] or "unnamed"
