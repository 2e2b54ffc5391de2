"""Behavior that all commands share: flags, the console, the progress bar, signals and the quick start."""

import io
import os
import runpy
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import typer

from perfrec_agents.rl import training
from perfrec_bench.cli import app, main
from perfrec_env.progress import show_progress


def find_single_valued_flags(command, arguments=()):
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from find_single_valued_flags(subcommand, (*arguments, name))
    for flag in command.params:
        if flag.opts[0].startswith("--") and not (flag.multiple or flag.is_flag):
            yield arguments, flag.opts[0], ["1"] * flag.nargs


def test_repeated_single_valued_flag_is_rejected(perfrec):
    flags = list(find_single_valued_flags(typer.main.get_command(app)))
    assert {("train",), ("benchmark",), ("world", "build")} < {arguments for arguments, _, _ in flags}
    for arguments, flag, values in flags:
        finished = perfrec(*arguments, flag, *values, flag, *values)
        assert finished.status == 1, (arguments, flag)
        assert f"{flag} is given 2 times" in finished.err, (arguments, flag)


def test_unencodable_output_is_escaped(tmp_path, monkeypatch):
    console = io.TextIOWrapper(io.BytesIO(), "cp1252")
    monkeypatch.setattr(sys, "stdout", console)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "argv", ["perfrec", "train", "--steps", "0", "--out", str(tmp_path / "é-α")])
    with pytest.raises(SystemExit, match=r"^0$"):
        main()
    console.flush()
    assert "é-\\u03b1" in console.buffer.getvalue().decode("cp1252")


def test_sigterm_leaves_no_output(perfrec, tmp_path, monkeypatch):
    monkeypatch.setattr(training.TrainingRun, "train", lambda *_, **__: signal.raise_signal(signal.SIGTERM))
    previous_handler = signal.getsignal(signal.SIGTERM)
    assert perfrec("train", "--out", "ppo").status == 130
    assert not any(tmp_path.iterdir())
    assert signal.getsignal(signal.SIGTERM) == previous_handler


def test_progress_log_is_throttled_and_estimates_the_remaining_time(capsys, monkeypatch):
    clock = {"seconds": 0}
    monkeypatch.setattr("rich.console.monotonic", lambda: clock["seconds"])
    with show_progress("[red]Jobs") as update:
        for completed in range(101):
            clock["seconds"] = 64 * completed
            update(completed, 100, "a\x1b")
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) == 22
    assert lines[11] == r"[red]Jobs 50/100 (about 0:53:20 left) a\x1b"


@pytest.mark.skipif(os.name == "nt", reason="Windows has a launcher in place of links")
def test_quick_start_links_to_the_interpreter(tmp_path, monkeypatch):
    script = shutil.copy(Path(__file__).parents[2] / "quickstart.py", tmp_path)
    commands = []
    monkeypatch.setattr(subprocess, "check_output", lambda *_, **__: b"")  # Installing pip takes seconds.
    monkeypatch.setattr(subprocess, "call", lambda arguments, **_: commands.append(arguments) or 0)
    assert runpy.run_path(script)["main"](["benchmark", "--seeds", "2"]) == 0
    assert (tmp_path / ".venv" / "bin" / "python").is_symlink()
    assert commands[-1] == [tmp_path / ".venv" / "bin" / "perfrec", "benchmark", "--seeds", "2"]
