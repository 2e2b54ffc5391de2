"""A run's files: corruption is detected, and runs of formats 1 and 2 open."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from perfrec_bench import load_results, merge
from perfrec_bench.runs import Executor, JobStore
from perfrec_bench.runs.runner import run_missing_jobs

REFERENCE_DIRECTORY = Path(__file__).parents[1] / "reference"
COMMAND = ["benchmark", "--env=perfrec/Tiny-v0", "--agents=random,centered", "--workers=1", "--out=out"]
CORRUPTIONS = {
    "empty": lambda text: "{}",
    "renamed key": lambda text: text.replace('"scores"', '"score"').replace('"cells"', '"cell"'),
    "one digit": lambda text: text.replace("0.", "1.", 1),
    "truncated": lambda text: text[:-9],
    "older version": lambda text: text.replace('"perfrec_run": 2', '"perfrec_run": 1').replace("key", "kex"),
    "deep nesting": lambda text: "[" * 200_000 + "]" * 200_000,
}


@pytest.fixture
def intact_results(perfrec, no_pictures):
    assert perfrec(*COMMAND).status == 0
    return load_results("out")


def corrupt_file(path, corruption):
    path.write_text(CORRUPTIONS[corruption](path.read_text()))


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_a_corrupt_result_is_named_and_recomputed(perfrec, intact_results, corruption):
    path = min(Path("out/pieces").iterdir())
    corrupt_file(path, corruption)
    with pytest.raises(ValueError, match=f"{path.name} is corrupt"):
        load_results("out")
    assert f"{path} is corrupt" in perfrec("report", "out").err
    assert "Evaluating 1/2" in perfrec(*COMMAND).err
    pd.testing.assert_frame_equal(load_results("out"), intact_results, check_exact=True)


def test_a_result_under_another_key_is_detected(intact_results):
    source, target = Path("out/pieces").iterdir()
    shutil.copy(source, target)
    with pytest.raises(ValueError, match=f"{target.name} is corrupt"):
        load_results("out")


def test_a_corrupt_manifest_is_named_and_its_results_are_reused(perfrec, intact_results):
    manifest_path = Path("out/run.json")
    text = manifest_path.read_text()
    for corrupt_text in CORRUPTIONS.values():
        manifest_path.write_text(corrupt_text(text))
        assert "run.json is corrupt" in perfrec("report", "out").err
    assert "run.json is corrupt" in perfrec(*COMMAND).err
    manifest_path.unlink()
    assert perfrec(*COMMAND).err.splitlines()[1] == "Evaluating 2/2"
    pd.testing.assert_frame_equal(load_results("out"), intact_results, check_exact=True)


def test_stored_scores_have_names(intact_results):
    scores = [json.loads(path.read_text())["scores"] for path in Path("out/pieces").iterdir()]
    coverage = np.concatenate([np.ravel(job_scores["coverage"]) for job_scores in scores])
    assert sorted(coverage) == sorted(intact_results["coverage"])


@pytest.mark.parametrize(("version", "scenario"), [(1, "drawn"), (2, "generated")])
@pytest.mark.usefixtures("no_figure_files")
def test_a_run_of_an_earlier_release_gives_its_table_and_report(perfrec, no_figure_files, version, scenario):
    source = REFERENCE_DIRECTORY / f"format-{version}-run"
    shutil.copytree(source, "old", ignore=shutil.ignore_patterns("results.csv"))
    result = perfrec("report", "old")
    assert result.status == 0
    assert all(line.startswith("Writing the report") for line in result.err.splitlines())
    expected = pd.read_csv(source / "results.csv")
    pd.testing.assert_frame_equal(pd.read_csv("old/results.csv"), expected)
    mean_reward = expected.groupby(["env", "agent"])["reward"].mean()[scenario, "random"]
    assert f"{mean_reward:.3f}" in Path("old/report.html").read_text("utf-8")
    assert "other settings: versions" in perfrec(*COMMAND[:-1], "--out=old").err
    assert Path("old/run.json").read_bytes() == (source / "run.json").read_bytes()


@pytest.mark.parametrize("corruption", ["empty", "renamed key"])
def test_a_corrupt_result_of_format_1_is_named(tmp_path, corruption):
    shutil.copytree(REFERENCE_DIRECTORY / "format-1-run", tmp_path / "old")
    path = min((tmp_path / "old/pieces").iterdir())
    corrupt_file(path, corruption)
    with pytest.raises(ValueError, match=f"{path.name} is corrupt"):
        load_results(tmp_path / "old")


def test_a_format_2_run_can_be_merged(tmp_path):
    source = REFERENCE_DIRECTORY / "format-2-run"
    merge([source], tmp_path)
    pd.testing.assert_frame_equal(load_results(tmp_path), load_results(source))


@dataclass(frozen=True)
class Quotient:
    value: float


@dataclass(frozen=True)
class DivisionJob:
    key: str
    divisor: int
    label: str = "division"
    uses_custom_code: bool = False

    def run(self):
        return Quotient(6 / self.divisor)


def test_the_store_and_the_executor_take_other_job_types(tmp_path):
    store = JobStore(tmp_path)
    run_missing_jobs([DivisionJob("a", 3)], Quotient, store, Executor(workers=1))
    run_missing_jobs([DivisionJob("a", 1), DivisionJob("b", 0)], Quotient, store, Executor(workers=1))
    assert store.read_result("a", Quotient) == Quotient(2.0)
    assert store.read_failure("b").error.startswith("ZeroDivisionError")
