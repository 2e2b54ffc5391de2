"""`perfrec experiment`: its files, its page, and the reuse of its results."""

import json
from pathlib import Path

import pandas as pd
import pytest

from perfrec_bench.experiments import page
from perfrec_bench.experiments.jobs import LaunchJob

SIZES = {"n_users": 20, "n_items": 20, "n_candidates": 8, "k": 2, "horizon": 2}
QUICK = [argument for name, value in SIZES.items() for argument in ("--set", f"{name}={value}")]
QUICK += ["--designs", "user", "--workers", "1", "--out", "out"]


@pytest.fixture
def no_plots(monkeypatch, no_figure_files):
    monkeypatch.setattr(page, "plot_estimates", lambda *_: None)
    monkeypatch.setattr(page, "plot_launches", lambda *_: None)


def test_page_leads_with_the_conclusion_and_keeps_names_as_text(perfrec):
    treatment = "<b>$x$ & y</b>=centered"
    arguments = ("--control", "true_preferences", "--treatment", treatment, "--seeds", 3, "--workers", 1)
    result = perfrec("experiment", *arguments, "--period", 2, "--out", "out")
    assert result.status == 0, result.err
    assert "but launching <b>$x$ & y</b> in place of true_preferences † changes reward by +0.1" in result.out
    assert "The switchback has no interval. 5 periods" in result.out

    effects = pd.read_csv("out/effects.csv")
    assert effects["design"].unique().tolist() == ["user", "cluster", "catalog", "switchback"]
    assert effects["metric"].unique().tolist() == ["reward", "ndcg", "diversity", "relevance"]
    tests = pd.read_csv("out/tests.csv")
    assert tests["seed"].unique().tolist() == [10**9, 10**9 + 1, 10**9 + 2]
    estimates = tests.groupby(["design", "metric"], sort=False)["estimate"]
    assert estimates.mean().tolist() == pytest.approx(effects["estimate"].tolist())
    assert estimates.std().tolist() == pytest.approx(effects["spread"].tolist())
    assert "coverage" in pd.read_csv("out/launch.csv")["metric"].tolist()

    html = Path("out/report.html").read_text("utf-8")
    assert "<b>$x$" not in html
    conclusion = html.partition('class="headline">')[2].partition("</p>")[0]
    assert conclusion.startswith("A user split would have measured -0.01")
    assert "&lt;b&gt;$x$ &amp; y&lt;/b&gt;" in conclusion
    best = effects.query("metric == 'reward' and wrong_decision_rate == 0").nsmallest(1, "rmse").iloc[0]
    assert f"use the {best['design']}" in conclusion
    assert "the better policy in 3 of 3 tests" in conclusion
    assert len(list(Path("out/figures").glob("*.pdf"))) == html.count("<img") == 8


def test_one_agent_with_two_settings(perfrec, no_plots):
    settings = ("--agent-set", "ridge.penalty=2", "--agent-set", "treatment.smoothing=0")
    result = perfrec("experiment", "--control", "ridge", "--treatment", "ridge", *settings, *QUICK)
    assert result.status == 0, result.err
    assert "ridge penalty=2 smoothing=0 in place of ridge penalty=2" in result.out
    assert pd.read_csv("out/effects.csv")["seeds"].unique().tolist() == [20]


def test_built_in_results_are_reused_and_other_settings_are_archived(perfrec, no_plots, monkeypatch):
    arguments = ("experiment", "--control", "random", "--treatment", "ridge", "--seeds", 2, *QUICK)
    assert perfrec(*arguments).status == 0
    first_effects = Path("out/effects.csv").read_text()
    monkeypatch.setattr(LaunchJob, "run", lambda _: 1 / 0)

    assert perfrec(*arguments).status == 0
    assert not Path("out/replaced").exists()

    result = perfrec(*arguments, "--duration", 1)
    assert result.status == 0, result.err
    assert Path("out/replaced/1/effects.csv").read_text() == first_effects
    assert (
        json.loads(Path("out/replaced/1/experiment.json").read_text())["design_options"]["duration"] is None
    )
    assert Path("out/effects.csv").read_text() != first_effects


def test_custom_code_runs_again_without_resume(perfrec, no_plots, own_policies):
    arms = ("--control", "own_policies:StatefulPolicy", "--treatment", "own_policies:make_batched_constant")
    arguments = ("experiment", *arms, "--seeds", 1, *QUICK)
    assert perfrec(*arguments).status == 0
    assert perfrec(*arguments, "--resume").status == 0
    assert not Path("out/replaced").exists()
    assert "--resume was not given" in perfrec(*arguments).err
    assert Path("out/replaced/1/effects.csv").read_text() == Path("out/effects.csv").read_text()


def test_failing_policy_is_named_and_no_report_is_written(perfrec, own_policies):
    result = perfrec("experiment", "--control", "ridge", "--treatment", "own_policies:make_raising", *QUICK)
    assert result.status == 1
    assert "launch of the treatment" in result.err
    assert "ZeroDivisionError" in Path(result.err.rpartition("is in ")[2].strip().rstrip(".")).read_text()
    assert not Path("out/effects.csv").exists()


def test_directory_with_other_files_is_left_alone(perfrec):
    Path("out").mkdir()
    Path("out/report.html").write_text("mine")
    result = perfrec("experiment", "--control", "ridge", "--treatment", "random", *QUICK)
    assert "already in use" in result.err
    assert Path("out/report.html").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--treatment", "ridge,random"), "--treatment takes one agent"),
        (("--treatment", "ridge", "--agent-set", "ridge.penalty=1,2"), "can't be swept"),
        (("--treatment", "ridge", "--agent-set", "other.penalty=1"), "agent in --agent-set"),
    ],
)
def test_each_arm_is_one_policy(perfrec, arguments, message):
    result = perfrec("experiment", "--control", "random", *arguments, *QUICK)
    assert result.status == 1
    assert message in result.err
