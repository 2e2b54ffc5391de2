"""How a report ranks agents: the metric, the baseline, and the comparison across scenarios."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from perfrec_bench import Entry, Plan, Scenario, plot_performance_profiles, plot_rounds, run, write_report
from perfrec_bench.report import narrative, summary_tables
from perfrec_bench.report.definitions import format_reward_formula
from perfrec_bench.report.markup import render_latex
from perfrec_bench.report.summary import load_summary

TINY = "perfrec/Tiny-v0"
BENCHMARK = ("benchmark", "--workers=1", "--out=out", "--seeds=3", "--set=n_users=8", "--set=horizon=2")


def create_results(metric, values_by_agent, privileged=()):
    """Create a table in which each agent has a constant value of `metric` in each scenario."""
    return pd.DataFrame(
        {"env": f"s{index}", "agent": agent, "seed": 0, "round": 1, "privileged": agent in privileged}
        | dict.fromkeys(["reward", "ndcg", "diversity", "relevance"], 0.5)
        | {metric: float(value)}
        for agent, values in values_by_agent.items()
        for index, value in enumerate(values)
    )


def test_metric_and_baseline_flags(perfrec, no_figure_files):
    agents = "--agents=random,centered,contrarian"
    finished = perfrec(*BENCHMARK, agents, "--metric=polarization", "--baseline=centered")
    means = pd.read_csv("out/results.csv").groupby("agent")[["polarization", "coverage"]].mean()
    assert pd.read_csv("out/leaderboard.csv")["agent"].tolist() == list(
        means.sort_values("polarization").index
    )
    assert "Paired differences from centered" in finished.out
    page = Path("out/report.html").read_text("utf-8")
    assert f"{means['polarization'].idxmin()} has the lowest polarization" in page
    assert "Paired differences from centered" in page
    assert "polarization" in pd.read_csv("out/differences.csv")

    finished = perfrec("report", "out", "--metric=coverage", "--baseline=random")
    assert re.search(r"Agent +Coverage +Reward", finished.out)
    assert pd.read_csv("out/leaderboard.csv")["coverage"].is_monotonic_decreasing
    assert "Unknown baseline 'other'" in perfrec("report", "out", "--baseline=other").err
    # A stored agent can be the baseline of a command that does not name it.
    assert perfrec(*BENCHMARK, "--agents=centered", "--baseline=random").status == 0


@pytest.mark.parametrize(
    ("flag", "message"), [("--metric=covrage", "'coverage'"), ("--baseline=x", "baseline")]
)
def test_unknown_metric_or_baseline_fails_before_the_run(perfrec, flag, message):
    finished = perfrec(*BENCHMARK, "--agents=random", flag)
    assert finished.status == 1
    assert message in finished.err
    assert not Path("out").exists()


def test_mean_and_worst_scenario_accompany_the_interquartile_mean():
    summary = load_summary(create_results("score", {"erratic": [0.3, 0.3, 0.4, -0.6], "steady": [0.2] * 4}))
    row = summary.aggregate.table.iloc[0]
    assert row[["agent", "worst_scenario"]].tolist() == ["erratic", "s3"]
    assert row[["score", "score_mean", "score_worst"]].tolist() == pytest.approx([0.3, 0.1, -0.6])
    headline, qualification = narrative.describe_aggregate_ranking(summary, summary.aggregate)
    assert headline.startswith("erratic has the highest score across 4 scenarios: 0.300.")
    assert (
        "is 0.100, and its worst scenario is s3, with -0.600. By the plain mean, steady leads"
        in qualification
    )


def test_worst_scenario_is_the_highest_where_lower_is_better():
    results = create_results("polarization", {"a": [0.3, 0.9], "b": [0.1, 0.2]})
    table = load_summary(results, "polarization").aggregate.table
    assert table[["agent", "polarization_worst", "mean_rank"]].to_numpy().tolist() == [
        ["b", 0.2, 1],
        ["a", 0.9, 2],
    ]


@pytest.mark.parametrize(
    ("options", "is_averaged"),
    [({"alpha": 2}, True), ({"diversity_weight": 50}, False), ({"reward": "useful"}, False)],
)
def test_rewards_are_averaged_only_on_one_scale(tmp_path, no_pictures, options, is_averaged):
    scenarios = [Scenario("default", TINY), Scenario("changed", TINY, options)]
    entries = [Entry(name, name) for name in ("random", "centered")]
    means = run(Plan(scenarios, entries, [0]), tmp_path, workers=1).groupby(["env", "agent"])["reward"].mean()
    summary = write_report(tmp_path)
    headline = pd.read_csv(tmp_path / "headline.csv").set_index("agent")
    assert ("reward" in headline) == is_averaged
    expected_ranks = means.unstack().rank(axis=1, ascending=False, method="min").mean()
    assert headline["mean_rank"].to_dict() == expected_ranks.to_dict()
    assert ("Ranks by reward" in (tmp_path / "leaderboard.md").read_text("utf-8")) != is_averaged
    if not is_averaged:
        with pytest.raises(ValueError, match="same scale"):
            plot_performance_profiles(summary)


def test_latex_table_marks_the_best_unprivileged_agents():
    values = {"a": [0.1, 0.5], "b": [0.2, 0.5], "oracle": [0.9, 0.9]}
    summary = load_summary(create_results("reward", values, privileged=["oracle"]))
    latex = render_latex([summary_tables.create_scenario_table(summary)], [])
    assert r"Agent & s0 & s1 \\" in latex
    assert r"oracle $\dagger$ & $0.900$ & $0.900$ \\" in latex
    assert r"b & \textbf{\boldmath$0.200$} & \textbf{\boldmath$0.500$} \\" in latex
    assert r"a & $0.100$ & \textbf{\boldmath$0.500$} \\" in latex


def test_leaderboard_of_a_data_world_includes_judged_relevance():
    summary = load_summary(create_results("relevance_judged", {"a": [0.25]}))
    table = summary_tables.create_leaderboard_table(summary, "s0")
    assert table.columns[-1] == "Relevance judged"
    assert table.rows[0].cells[-1].value == "0.250"


def test_custom_agent_is_highlighted_and_compared_with_the_baseline(tmp_path):
    action = np.tile([-1.0, 0.0], (3, 1))
    entries = [
        Entry("centered", "centered"),
        Entry("b", "random"),
        Entry("mine", lambda env: lambda _: action),
    ]
    run(Plan([Scenario("tiny", TINY)], entries, [0]), tmp_path, workers=1)
    summary = load_summary(tmp_path, "ndcg", baseline="b")
    widths = {line.get_label(): line.get_linewidth() for line in plot_rounds(summary).axes[0].lines}
    assert widths["mine"] > widths["b"] > widths["centered"]
    sentences = narrative.describe_scenario_ranking(summary, "tiny")
    assert re.match(r"mine (ranks|has).* (ahead of|behind|ties with) b\b", sentences[-1])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"diversity_weight": 0.5, "relevance_weight": 2.0}, "NDCG + 0.5 × diversity + 2 × relevance"),
        ({"diversity_weight": 0, "reward_ndcg": "before"}, "NDCG before the creators respond"),
        ({"reward": "useful"}, "DCG relative to a slate of maximal labels + 1 × useful diversity"),
        ({"reward": "clicks", "diversity_weight": 1}, "clicks"),
        ({"reward": "nash_gap", "reward_sign": -1}, "minus nash_gap"),
    ],
)
def test_reward_formula(options, expected):
    assert format_reward_formula(options) == expected
