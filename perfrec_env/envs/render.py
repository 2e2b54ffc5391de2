"""Renders a frame: items and embeddings on the unit circle, beside a chart of the metrics so far."""

import math
from functools import cache
from typing import Any

import numpy as np
import numpy.typing as npt
from PIL import Image, ImageDraw, ImageFont

from perfrec_env.state import State
from perfrec_env.types import Rules

WIDTH = 720
HEIGHT = 368
_SUPERSAMPLING = 2
"""Frames are drawn at this scale and then reduced, which antialiases them."""
_MAX_POINTS = 2000
_CIRCLE_CENTER = (176, 186)
_ITEM_RADIUS = 134
_USER_RADIUS = 0.78 * _ITEM_RADIUS
_CHART_BOUNDS = (396, 52, 700, 316)
"""Left, top, right and bottom, in pixels."""
_FOOTER_Y = 348
_TEXT_COLOR = "#222222"
_GRID_COLOR = "#d5d8dc"
_ITEM_COLOR = "#d55e00"
_INACTIVE_ITEM_COLOR = "#aaaaaa"
_USER_COLOR = "#0072b2"
_CHART_SERIES = (("NDCG", "#009e73", 372), ("diversity", "#cc79a7", 468), ("relevance / max", "#e69f00", 578))
"""Each line's name, its color and the x coordinate of its legend entry."""

Array = npt.NDArray[Any]


@cache
def _load_font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size * _SUPERSAMPLING)


@cache
def _get_projection(feature_count: int) -> Array:
    """Return a fixed projection `(d, 2)`. For d > 2 its first axis is the diagonal, the worlds' center."""
    if feature_count <= 2:
        return np.eye(feature_count, 2)
    alternating_signs = (-1.0) ** np.arange(feature_count)
    axes = np.stack([np.ones(feature_count), alternating_signs - alternating_signs.mean()], axis=1)
    return np.asarray(axes / np.linalg.norm(axes, axis=0))


def _project_to_circle(vectors: Array, radius: float) -> Array:
    """Return the pixel coordinates of up to `_MAX_POINTS` evenly spaced rows of `vectors`."""
    stride = len(vectors) // _MAX_POINTS + 1
    points = vectors[::stride] @ _get_projection(vectors.shape[-1])
    points = points / np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-9)
    return np.asarray(_CIRCLE_CENTER + points * (radius, -radius))


class _Canvas:
    """A supersampled image whose methods take the final frame's coordinates."""

    def __init__(self) -> None:
        self.image = Image.new("RGB", (WIDTH * _SUPERSAMPLING, HEIGHT * _SUPERSAMPLING), "white")
        self._draw = ImageDraw.Draw(self.image)

    def draw_text(
        self, x: float, y: float, text: str, color: str = _TEXT_COLOR, size: int = 12, anchor: str = "lm"
    ) -> None:
        self._draw.text((x * _SUPERSAMPLING, y * _SUPERSAMPLING), text, color, _load_font(size), anchor)

    def draw_line(self, points: Any, color: str, width: int = 1) -> None:
        coordinates = (np.asarray(points) * _SUPERSAMPLING).ravel().tolist()
        self._draw.line(coordinates, color, width * _SUPERSAMPLING)

    def draw_circles(self, centers: Any, fill: str | None, radius: float, outline: str = "white") -> None:
        centers = np.asarray(centers)
        boxes = np.hstack([centers - radius, centers + radius]) * _SUPERSAMPLING
        for box in boxes.tolist():
            self._draw.ellipse(box, fill, outline, 1 if fill else _SUPERSAMPLING)


def render_frame(
    state: State, embeddings: Array | None, metric_history: Array, rules: Rules
) -> npt.NDArray[np.uint8]:
    """Render one env.

    Args:
        state: Its state, without batch axes.
        embeddings: The last round's creator signal `(m, d)`, or None at reset.
        metric_history: A row for each completed round, starting with NDCG, diversity and relevance.
        rules: Its rules.

    Returns:
        An RGB image `(HEIGHT, WIDTH, 3)`.
    """
    canvas = _Canvas()
    canvas.draw_text(16, 20, f"Round {len(metric_history)} of {rules.horizon}", size=15)
    _draw_vectors(canvas, state, embeddings)
    _draw_chart(canvas, metric_history, rules)
    return np.array(canvas.image.reduce(_SUPERSAMPLING))


def _draw_vectors(canvas: _Canvas, state: State, embeddings: Array | None) -> None:
    features = state.features.numpy()
    is_active = state.get_active_items().numpy()
    for radius in (_ITEM_RADIUS, _USER_RADIUS):
        canvas.draw_circles([_CIRCLE_CENTER], None, radius, _GRID_COLOR)
    canvas.draw_circles(_project_to_circle(features[~is_active], _ITEM_RADIUS), _INACTIVE_ITEM_COLOR, 3)
    canvas.draw_circles(_project_to_circle(features[is_active], _ITEM_RADIUS), _ITEM_COLOR, 4.5)
    if embeddings is not None:
        canvas.draw_circles(_project_to_circle(embeddings, _USER_RADIUS), _USER_COLOR, 3.5)
    feature_count = features.shape[-1]
    if feature_count > 2:
        canvas.draw_text(*_CIRCLE_CENTER, f"{feature_count} features, projected", "#777777", anchor="mm")
    legend = [(24, _ITEM_COLOR, "items"), (90, _USER_COLOR, "user embeddings")]
    if not is_active.all():
        legend.append((220, _INACTIVE_ITEM_COLOR, "on no list"))
    for x, color, name in legend:
        canvas.draw_circles([(x, _FOOTER_Y)], color, 4.5)
        canvas.draw_text(x + 10, _FOOTER_Y, name)


def _draw_chart(canvas: _Canvas, metric_history: Array, rules: Rules) -> None:
    left, top, right, bottom = _CHART_BOUNDS
    values = metric_history[:, :3] if len(metric_history) else np.zeros((0, 3))
    values = values / (1, 1, rules.relevance_fn.label_range[1])
    min_value = np.floor(values.min(initial=0))
    value_range = np.ceil(values.max(initial=1)) - min_value
    for fraction in np.linspace(0, 1, 5):
        y = bottom + fraction * (top - bottom)
        canvas.draw_line([(left, y), (right, y)], _GRID_COLOR)
        canvas.draw_text(left - 6, y, f"{min_value + fraction * value_range:g}", anchor="rm")

    def compute_x(round_number: Any) -> Any:
        return left + (round_number - 0.5) / rules.horizon * (right - left)

    for tick in range(1, rules.horizon + 1, math.ceil(rules.horizon / 10)):
        canvas.draw_text(compute_x(tick), bottom + 12, str(tick), anchor="mm")
    canvas.draw_text((left + right) / 2, _FOOTER_Y, "round", anchor="mm")
    x_coordinates = compute_x(np.arange(1, len(values) + 1))
    for (name, color, legend_x), series in zip(_CHART_SERIES, values.T, strict=True):
        canvas.draw_circles([(legend_x, 22)], color, 4.5)
        canvas.draw_text(legend_x + 9, 22, f"{name} {series[-1]:.2f}" if len(series) else name)
        y_coordinates = bottom + (series - min_value) / value_range * (top - bottom)
        points = np.stack([x_coordinates, y_coordinates], axis=1)
        if len(points) > 1:
            canvas.draw_line(points, color, 2)
        canvas.draw_circles(points[-1:], color, 4)
