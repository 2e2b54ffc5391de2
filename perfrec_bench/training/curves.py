"""Writes learning curves as a table, a figure and TensorBoard logs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from math import isnan
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from perfrec_agents.rl.extra import require_extra
from perfrec_agents.rl.training import CurvePoint
from perfrec_bench.report.style import plot_style, save_figure
from perfrec_env.files import atomic_write

_SMOOTHING_WINDOW_COUNT = 20
"""A training curve is smoothed over a window of 1/20 of its points."""


def save_curve(output_directory: Path, run: int, curve: Sequence[CurvePoint], title: str) -> None:
    """Add a run's curve to `curve.csv`, replacing any earlier one of that run, and redraw `curve.png`.

    Args:
        output_directory: The directory of both files.
        run: The run's seed.
        curve: The run's points.
        title: The figure's title.
    """
    csv_path = output_directory / "curve.csv"
    table = pd.DataFrame([(run, *point) for point in curve], columns=["run", *CurvePoint._fields])
    if csv_path.exists():
        earlier_rows = pd.read_csv(csv_path, float_precision="round_trip")
        table = pd.concat([earlier_rows[earlier_rows["run"] != run], table])
    with atomic_write(csv_path) as temporary_path:
        table.to_csv(temporary_path, index=False)
    _plot_curves(table, title, output_directory / "curve.png")


@contextmanager
def open_tensorboard_log(directory: Path | None) -> Iterator[Callable[[CurvePoint], None]]:
    """Yield a function that logs a point in `directory`, or that does nothing if `directory` is None."""
    if directory is None:
        yield lambda point: None
        return
    with require_extra("tensorboard"):
        from torch.utils.tensorboard import SummaryWriter

    def log_point(point: CurvePoint) -> None:
        scalars = {
            "train/reward": point.reward,
            "eval/reward": point.evaluation_reward,
            "time/cpu_seconds": point.cpu_seconds,
        }
        for tag, value in scalars.items():
            if not isnan(value):
                writer.add_scalar(tag, value, point.steps)

    # A resumed run reports its whole curve again, so the earlier events are purged.
    with SummaryWriter(str(directory), purge_step=0) as writer:
        yield log_point


def _plot_curves(table: pd.DataFrame, title: str, path: Path) -> None:
    with plot_style():
        figure = Figure(figsize=(7, 4), layout="constrained")
        axes = figure.subplots()
        for run, rows in table.groupby("run"):
            training = rows.dropna(subset="reward")
            window = max(1, len(training) // _SMOOTHING_WINDOW_COUNT)
            smoothed = training["reward"].rolling(window, min_periods=1, center=True).mean()
            marker = "." if len(training) < _SMOOTHING_WINDOW_COUNT else ""
            (line,) = axes.plot(training["steps"], smoothed, label=f"run {run}, training", marker=marker)
            color = line.get_color()
            axes.plot(training["steps"], training["reward"], color=color, alpha=0.2, linewidth=0.8)
            held_out = rows.dropna(subset="evaluation_reward")
            if len(held_out):
                label = f"run {run}, held out"
                axes.plot(held_out["steps"], held_out["evaluation_reward"], "o--", color=color, label=label)
        axes.set(title=title, xlabel="Env steps", ylabel="Reward per round")
        axes.legend()
        save_figure(figure, path)
