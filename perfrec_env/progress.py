"""The progress bar that every command and every build uses."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Protocol

from rich import progress
from rich.console import Console

_MAX_LOG_LINES = 20
"""When standard error is not a terminal, a line is printed each time that 1/20 of the total completes."""


class ProgressUpdate(Protocol):
    """The callback that `show_progress` yields."""

    def __call__(self, completed: float, total: float | None = None, label: str = "", /) -> None:
        """Report `completed` of `total` units (default: the last total), with `label` after the bar."""


def escape_unprintable(text: str) -> str:
    """Replace control characters with escape sequences, so that user text cannot control the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


@contextmanager
def show_progress(description: str, total: float | None = None) -> Iterator[ProgressUpdate]:
    """Show a progress bar with the elapsed and the estimated remaining time on standard error.

    When standard error is not a terminal, `description` is printed once, followed by up to 21 lines for the
    updates that pass a total.

    Args:
        description: The text before the bar. It is not parsed as markup.
        total: The number of units, if it is known in advance.

    Yields:
        A function `update(completed, total=None, label="")`.
    """
    console = Console(stderr=True, force_jupyter=False, markup=False, emoji=False, highlight=False)
    description = escape_unprintable(description)
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(20),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[status]}", markup=False),
        console=console,
        transient=True,
        disable=not console.is_terminal,
        speed_estimate_period=math.inf,  # Rich's default of 30 seconds gives no estimate for longer jobs.
    )
    task_id = bar.add_task(description, total=total, status="")
    last_logged_step = -1

    def update(completed: float, total: float | None = None, label: str = "", /) -> None:
        nonlocal last_logged_step
        bar.update(task_id, completed=completed, total=total)
        parts = [] if total is None else [f"{completed:,}/{total:,}"]
        if remaining_seconds := bar.tasks[0].time_remaining:
            parts.append(f"(about {timedelta(seconds=remaining_seconds)} left)")
        status = " ".join([*parts, escape_unprintable(label)]).strip()
        bar.update(task_id, status=status)
        if total and not console.is_terminal:
            step = int(_MAX_LOG_LINES * completed / total)
            if step != last_logged_step:
                console.print(f"{description} {status}", soft_wrap=True)
            last_logged_step = step

    if not console.is_terminal:
        console.print(f"{description} ...", soft_wrap=True)
    with bar:
        yield update
