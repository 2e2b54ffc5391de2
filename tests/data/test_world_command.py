import re
import shlex
import sys
from dataclasses import fields
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

import perfrec_env.data
from perfrec_bench.cli.world import app
from perfrec_env import World
from perfrec_env.data.settings import BuildSettings
from perfrec_env.files import lock_output_file


def run_command(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False).stdout


@pytest.fixture
def command(ratings, items, write):
    return (
        "build",
        "--ratings",
        write("r.csv", ratings),
        "--items",
        write("i.csv", items),
        "--min-interactions",
        2,
    )


def test_build_passes_its_options_on_and_says_what_it_chose(command, ratings, items, build, tmp_path):
    options = "--kind", "genres=tags", "--feature", "price", "--positive-above", 2, "--n-candidates", 4
    printed = run_command(*command, *options, "--out", tmp_path / "a.world")
    expected = build(
        ratings, items, features=["genres", "price"], positive_above=2, n_candidates=4, min_interactions=2
    )
    assert World.load(tmp_path / "a.world").fingerprint == expected.fingerprint
    assert "r.csv: user = 'user_id', item = 'item_id', rating = 'rating'" in printed
    assert "3 columns of i.csv (not asked for)" in printed
    assert printed.startswith(run_command("show", tmp_path / "a.world"))
    assert "Dropped:" in run_command(*command, *options, "--out", tmp_path / "cached.world")


def test_build_overwrites_only_with_the_flag(command, write):
    existing = write("old.world", "precious")
    with pytest.raises(FileExistsError, match="--overwrite"):
        run_command(*command, "--out", existing)
    assert existing.read_text() == "precious"
    with pytest.raises(FileExistsError, match="one of the inputs"):
        run_command(*command, "--out", command[2], "--overwrite")
    run_command(*command, "--out", existing, "--overwrite")
    assert World.load(existing).n_users == 12


def test_output_is_locked_before_reading(write, tmp_path):
    invalid_command = "build", "--ratings", write("empty.csv", "")
    with lock_output_file(tmp_path / "a.world"), pytest.raises(FileExistsError, match="Another command"):
        run_command(*invalid_command, "--out", tmp_path / "a.world", "--overwrite")
    with pytest.raises(OSError, match=r"b\.world"):
        run_command(*invalid_command, "--out", write("file", "") / "b.world")


def test_ratings_alone_and_in_parts(ratings, build, write, tmp_path):
    parts = "--ratings", write("r/a.csv", ratings.head(55)), "--ratings", write("r/b.csv", ratings.tail(65))
    run_command("build", *parts, "--min-interactions", 1, "--out", tmp_path / "a.world")
    assert World.load(tmp_path / "a.world").fingerprint == build(ratings, None).fingerprint
    with pytest.raises(FileExistsError, match="among their parts"):
        run_command("build", "--ratings", tmp_path / "r", "--out", tmp_path / "r" / "a.world")


def test_every_flag_in_a_message_exists():
    flags = {flag for option in get_command(app).commands["build"].params for flag in option.opts}
    source = "".join(path.read_text("utf-8") for path in Path(perfrec_env.data.__file__).parent.rglob("*.py"))
    named = {f"--{name.replace('_', '-')}" for name in re.findall(r"""option\(['"](\w+)""", source)}
    named |= set(re.findall(r"(?<= )--[a-z-]+", source)) - {"--set"}  # That one is `perfrec benchmark`'s.
    assert len(named) > 10
    assert named <= flags


@pytest.mark.parametrize("sources", [(), ("--items", "i.csv"), ("--movielens", "a", "--yelp", "b")])
def test_build_needs_one_source(sources, tmp_path):
    with pytest.raises(ValueError, match="Name one source"):
        run_command("build", *sources, "--out", tmp_path / "a.world")


def test_help_shows_every_setting_with_its_true_default():
    displayed = {option.name: option.show_default for option in get_command(app).commands["build"].params}
    for setting in fields(BuildSettings):
        assert (
            displayed[setting.name] == str(setting.default)
            or setting.default is None
            or setting.default is False
        )


def test_show_matches_hand_computed_values(tmp_path):
    features, lists = [[1, 0], [0, 1], [-1, 0]], [[0, 1, 2], [0, 1], [2]]
    World.from_arrays(features, lists, [[1, 0]] * 3, provenance={"source": "[red]\x1b[2J"}).save(
        tmp_path / "w"
    )
    displayed = dict(re.split(r"  +", line) for line in run_command("show", tmp_path / "w").splitlines())
    assert displayed["Source"] == r"[red]\x1b[2J"
    assert (displayed["Users"], displayed["Items"], displayed["Features"]) == ("3", "3", "2")
    assert displayed["Items per user"] == "min 1, median 2, mean 2.0, max 3"
    assert displayed["Users per item"] == "min 2, median 2, mean 2.0, max 2"
    assert (
        displayed["Overlap"] == "two lists share 1.00 items on average (50.0% of a list)"
    )  # (2 + 1 + 0) / 3
    assert displayed["Starting diversity"].startswith("0.389")  # (2/3 + 1/2 + 0) / 3
    assert displayed["Ground-truth accuracy"].startswith("none")


def test_role_error_ends_with_a_command_that_works(ratings, build, write, tmp_path, monkeypatch):
    path = write("my ratings.csv", ratings.set_axis(["wer", "was denn", "rating"], axis=1))
    arguments = [
        "build",
        "--ratings",
        str(path),
        "--min-interactions",
        "1",
        "--out",
        str(tmp_path / "a.world"),
    ]
    monkeypatch.setattr(sys, "argv", ["perfrec", "world", *arguments])
    with pytest.raises(ValueError, match="cannot determine") as raised:
        run_command(*arguments)
    suggested = shlex.split(str(raised.value).splitlines()[-1])
    assert suggested == ["perfrec", "world", *arguments, "--user-column", "wer", "--item-column", "was denn"]
    run_command(*suggested[2:])
    assert World.load(tmp_path / "a.world").fingerprint == build(ratings, None).fingerprint
