"""Kills worker processes. Run as a script, it kills them when the command ends, even by SIGKILL.

A worker can't do this itself, since native code that hangs may hold the GIL. The script reads lines of
standard input, each of which lists the current workers' process ids. It imports nothing from perfrec.
"""

import os
import signal
import sys
from contextlib import suppress

import psutil


def list_process_tree(pid: int) -> list[psutil.Process]:
    """Return the process `pid` and its descendants, or nothing if it has exited."""
    try:
        process = psutil.Process(pid)
        return [process, *process.children(recursive=True)]
    except psutil.Error:
        return []


def kill_worker(pid: int, process_tree: list[psutil.Process]) -> None:
    """Kill `process_tree`, and the process group of the worker `pid`, which includes its orphans."""
    for process in process_tree:
        with suppress(psutil.Error):
            process.kill()
    if hasattr(os, "killpg"):
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)


def _kill_workers_at_end_of_input() -> None:
    pids: list[int] = []
    for line in sys.stdin:
        pids = [int(text) for text in line.split()]
    for pid in pids:
        kill_worker(pid, list_process_tree(pid))


if __name__ == "__main__":
    _kill_workers_at_end_of_input()
