"""The code blocks of the README and the tutorial run, and the manual's links and lists are complete."""

import re
import shlex
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import typer

import perfrec_bench
from bench.conftest import no_figure_files, perfrec  # noqa: F401 (fixtures)
from perfrec_bench.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    ROOT / "examples" / "README.md",
    *sorted((ROOT / "docs").glob("*.md")),
]
NUMBER = r"-?\d+\.\d+"
SMALL_RUN_FLAGS = {
    "benchmark": "--seeds 1 --set horizon=2 --workers 1",
    "experiment": "--seeds 1 --set horizon=8 --workers 1",
    "train": "--steps 1 --n-envs 2 --set horizon=2",
}
"""Appended to the documented commands, so that they finish in seconds."""


def read_page(name):
    return (ROOT / name).read_text("utf-8")


def assert_output_matches(actual, expected):
    """The text must be equal, and the numbers close, since learning amplifies rounding errors."""
    assert re.sub(NUMBER, "#", actual) == re.sub(NUMBER, "#", expected)
    actual_numbers = np.array(re.findall(NUMBER, actual), dtype=float)
    expected_numbers = np.array(re.findall(NUMBER, expected), dtype=float)
    np.testing.assert_allclose(actual_numbers, expected_numbers, atol=0.05)


@pytest.fixture
def run_page(perfrec, no_figure_files, tmp_path, monkeypatch, capsys):  # noqa: F811
    """Runs a page's code blocks in order, in an empty directory, and returns the Python variables.

    A Python block that starts with `# NAME.py` is saved under that name. A text block holds the output of the
    Python block before it. Of a shell block, the `perfrec` commands run.
    """
    monkeypatch.syspath_prepend(tmp_path)

    def run_commands(code):
        for line in code.replace("\\\n", "").splitlines():
            if line.startswith("perfrec "):
                command = re.sub(r"--seeds \d+", "", line)  # SMALL_RUN_FLAGS sets it.
                arguments = shlex.split(command, comments=True)[1:]
                result = perfrec(*arguments, *SMALL_RUN_FLAGS[arguments[0]].split())
                assert result.status == 0, result.err

    def run_blocks(name):
        namespace = {}
        for language, code in re.findall(r"```(\w+)\n(.*?)```", read_page(name), re.DOTALL):
            if language == "sh":
                run_commands(code)
            elif language == "text":
                assert_output_matches(capsys.readouterr().out, code)
            elif file_name := re.match(r"# (\w+\.py)\n", code):
                Path(file_name[1]).write_text(code, "utf-8")
            else:
                exec(code, namespace)
        return namespace

    yield run_blocks
    sys.modules.pop("my_agent", None)
    plt.close("all")


def test_tutorial_prints_its_outputs_and_reports_on_the_readers_agent(run_page):
    run_page("docs/tutorial.md")
    agents = perfrec_bench.load_results("tutorial-run")["agent"]
    assert set(agents) == {"random", "accuracy", "strategic", "mine"}
    assert "mine ranks" in Path("tutorial-run/report.html").read_text("utf-8")
    assert sorted(path.name for path in Path().glob("*.png")) == [
        "tutorial-diversity.png",
        "tutorial-items.png",
    ]


def test_readme_runs_an_episode_and_each_command_writes_its_report(run_page):
    rng = np.random.default_rng(0)
    rows = [(user, item) for user in range(60) for item in rng.choice(80, 20, replace=False)]
    pd.DataFrame(rows, columns=["user_id", "item_id"]).to_csv("ratings.csv", index=False)
    assert run_page("README.md")["terminated"]
    reporting_commands = re.findall(
        r"^perfrec (?:benchmark|experiment) ", read_page("README.md"), re.MULTILINE
    )
    assert len(list(Path().rglob("*.html"))) == len(reporting_commands) > 1


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.relative_to(ROOT).as_posix())
def test_links_lead_to_files(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).is_file()] == []


def test_every_command_is_listed():
    listed_commands = re.findall(r"^\| `perfrec (\w+)`", read_page("docs/commands.md"), re.MULTILINE)
    assert sorted(listed_commands) == sorted(typer.main.get_command(app).commands)


def test_every_example_is_listed():
    listed_examples = re.findall(r"^\| \[(.+?)\]", read_page("examples/README.md"), re.MULTILINE)
    examples = [path.name for path in (ROOT / "examples").iterdir() if path.suffix in (".py", ".toml")]
    assert sorted(listed_examples) == sorted(examples)


def test_glossary_defines_each_term_once():
    first_cells = re.findall(r"^\| ([A-Z].*?) \|", read_page("docs/glossary.md"), re.MULTILINE)
    terms = [cell for cell in first_cells if cell != "Term"]
    assert len(terms) == len(set(terms)) > 50
