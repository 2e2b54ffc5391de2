import os
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from matplotlib.figure import Figure

from perfrec_bench.cli import main
from perfrec_bench.report import figures, page, writing


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def own_policies(monkeypatch):
    """Makes `own_policies:NAME` importable, here and in child processes."""
    directory = str(Path(__file__).parent)
    monkeypatch.syspath_prepend(directory)
    monkeypatch.setenv("PYTHONPATH", directory, prepend=os.pathsep)


@pytest.fixture
def no_figure_files(monkeypatch):
    """Reports get their tables and page, but figures are not rendered, which takes seconds per scenario."""
    monkeypatch.setattr(
        figures.FigureExporter, "export_figure", lambda _, __, title, *___: figures.Chart(title, "", "")
    )
    monkeypatch.setattr(page, "plot_metrics_by_round", lambda _, __, metrics: dict.fromkeys(metrics))
    monkeypatch.setattr(page, "plot_impact", lambda *_: None)
    monkeypatch.setattr(page, "plot_trade_off", lambda *_: None)
    monkeypatch.setattr(writing, "plot_overview", lambda summary: Figure((1, 1)))


@pytest.fixture
def no_pictures(monkeypatch, no_figure_files):
    """Reports get their tables, but no page and no figures."""
    monkeypatch.setattr(writing, "render_page", lambda *_: "")


@pytest.fixture
def perfrec(tmp_path, monkeypatch, capsys):
    """Runs the command in this process, in an empty directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["perfrec", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return CommandResult(exit_info.value.code, *capsys.readouterr())

    return run_command
