"""A GIF of agents side by side on one world. Frames are stored on disk, so memory use is constant."""

import io
import math
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from PIL import GifImagePlugin, Image, ImageChops

from perfrec_bench.evaluation.episode_setup import open_episode
from perfrec_bench.evaluation.episodes import EpisodeRunner, ProgressCallback
from perfrec_bench.evaluation.scenarios import open_scenario
from perfrec_bench.plans.plan import FIRST_EVALUATION_SEED, Entry, Scenario
from perfrec_bench.report.fonts import apply_font_fallback
from perfrec_bench.report.style import plot_style
from perfrec_env.files import atomic_write, lock_output_file

_MAX_COLUMNS = 2
_TITLE_HEIGHT = 36
_TITLE_INSET = 6
_TITLE_DPI = 72
_FRAME_MILLISECONDS = 600
_LAST_FRAME_MILLISECONDS = 2500
_GIF_TRAILER = b";"


class _Panel(NamedTuple):
    """One agent's part of the animation."""

    title: str
    frame_paths: list[Path]


def animate(
    scenario: Scenario,
    entries: Sequence[Entry],
    out: str | os.PathLike[str],
    seed: int = FIRST_EVALUATION_SEED,
    progress: ProgressCallback | None = None,
    overwrite: bool = True,
) -> None:
    """Write a GIF with a frame for the initial state and for each round, and a panel for each entry.

    Args:
        scenario: The env and its options.
        entries: The agents.
        out: The file, whose name must end in `.gif`.
        seed: The episode's seed, which is the same for all agents.
        progress: Called before each agent's episode.
        overwrite: Whether an existing file is replaced.

    Raises:
        ValueError: If `out` is not a GIF, `entries` is empty, or an agent is incompatible with the env.
        FileExistsError: If `out` exists and `overwrite` is false.
    """
    if Path(out).suffix.lower() != ".gif":
        raise ValueError(f"The animation is a GIF, but the output file is {out}. End its name with .gif.")
    if not entries:
        raise ValueError("There is no agent to animate. Pass at least one.")
    with lock_output_file(out, overwrite, flag="--force"), tempfile.TemporaryDirectory() as frame_directory:
        env_options, _ = open_scenario(scenario)
        env_options["render_mode"] = "rgb_array"
        panels = []
        for index, entry in enumerate(entries):
            if progress:
                progress(index, len(entries), entry.name)
            with open_episode(env_options, entry, seed) as runner:
                frame_paths = _render_episode(runner, Path(frame_directory, str(index)))
            title = f"{entry.name} (privileged)" if runner.privileged else entry.name
            panels.append(_Panel(title, frame_paths))
        frame_count = max(len(panel.frame_paths) for panel in panels)
        durations = [_FRAME_MILLISECONDS] * (frame_count - 1) + [_LAST_FRAME_MILLISECONDS]
        with atomic_write(out) as temporary_path, temporary_path.open("wb") as file:
            file.writelines(_encode_gif(_compose_frames(panels, frame_count), durations))


def _render_episode(runner: EpisodeRunner, directory: Path) -> list[Path]:
    """Run an episode, and save the env's image after the reset and after each round."""
    directory.mkdir()
    frame_paths: list[Path] = []

    def save_frame() -> None:
        frame_paths.append(directory / f"{len(frame_paths)}.png")
        Image.fromarray(np.squeeze(runner.env.render())).save(frame_paths[-1], compress_level=1)

    observation = runner.reset()
    save_frame()
    for _ in runner.iter_rounds(observation):
        save_frame()
    return frame_paths


def _compose_frames(panels: Sequence[_Panel], frame_count: int) -> Iterator[Image.Image]:
    """Arrange the panels in a grid, one frame at a time. A shorter episode repeats its last image."""
    with Image.open(panels[0].frame_paths[0]) as first_image:
        panel_width = first_image.width
        panel_height = first_image.height + _TITLE_HEIGHT
    titles = [_render_title(panel.title, panel_width) for panel in panels]
    column_count = min(_MAX_COLUMNS, len(panels))
    row_count = math.ceil(len(panels) / column_count)
    for frame_index in range(frame_count):
        frame = Image.new("RGB", (panel_width * column_count, panel_height * row_count), "white")
        for panel_index, (panel, title) in enumerate(zip(panels, titles, strict=True)):
            row, column = divmod(panel_index, column_count)
            left = column * panel_width
            top = row * panel_height
            frame.paste(title, (left + _TITLE_INSET, top + 4))
            with Image.open(panel.frame_paths[min(frame_index, len(panel.frame_paths) - 1)]) as image:
                frame.paste(image, (left, top + _TITLE_HEIGHT))
        yield frame


def _render_title(text: str, width: int) -> Image.Image:
    png = io.BytesIO()
    with plot_style():
        figure = Figure((width / _TITLE_DPI, _TITLE_HEIGHT / _TITLE_DPI), facecolor="#eef1f4")
        figure.text(16 / width, 0.45, " ".join(text.split()), size=18, color="#222222", va="center")
        apply_font_fallback(figure)
        figure.savefig(png, format="png", dpi=_TITLE_DPI)
    return Image.open(png).crop((_TITLE_INSET, 2, width - _TITLE_INSET, _TITLE_HEIGHT - 2))


def _encode_gif(frames: Iterable[Image.Image], durations: Iterable[int]) -> Iterator[bytes]:
    """Encode one frame at a time, which `Image.save` cannot do. Each holds only the region that changed."""
    previous_frame = None
    for frame, duration in zip(frames, durations, strict=True):
        changed_box = (
            None if previous_frame is None else ImageChops.difference(frame, previous_frame).getbbox()
        )
        box = changed_box or (0, 0, *frame.size)
        region = frame.crop(box).quantize()
        if previous_frame is None:
            header, _ = GifImagePlugin.getheader(region.copy(), info={"loop": 0})
            yield from header
        yield from GifImagePlugin.getdata(region, box[:2], duration=duration, include_color_table=True)
        previous_frame = frame
    yield _GIF_TRAILER
