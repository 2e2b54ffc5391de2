"""Leaderboards, paired differences and interquartile means of hand-made results tables."""

import numpy as np
import pandas as pd
import pytest

from perfrec_bench import interquartile_means, leaderboard, paired_differences
from perfrec_bench.report.bootstrap import bootstrap_statistic

REWARD = ["reward"]


def create_results(agent, rewards, env="a", **labels):
    """Create a two-round episode for each element of `rewards`, which is the episode's mean."""
    return pd.DataFrame(
        {"env": env, "agent": agent, "seed": seed, "round": round_number, "reward": reward + offset, **labels}
        for seed, reward in enumerate(rewards)
        for round_number, offset in ((1, -5), (2, 5))
    )


def test_leaderboard_resamples_seeds_not_rounds():
    results = pd.concat([create_results("constant", [1, 1, 1]), create_results("best", [1, 2, 6])])
    table = leaderboard(results, REWARD)
    assert table["agent"].tolist() == ["best", "constant"]
    assert table.loc[1, ["reward_low", "reward_high"]].isna().all()
    # One resample in 27 is all 1s, and one all 6s, so those are the limits before widening.
    widening = np.sqrt(3 / 2) * 4.302653 / 1.959964
    expected = [3 - 2 * widening, 3, 3 + 3 * widening]
    assert table.loc[0, ["reward_low", "reward", "reward_high"]].tolist() == pytest.approx(expected)


def test_intervals_stay_within_metric_bounds():
    results = pd.concat([create_results("a", [1, 2, 3]), create_results("b", [1, 2, 3])])
    results["coverage"] = np.repeat([1, 1, 0.1, 0, 0, 0.9], 2)
    limits = ["coverage_low", "coverage_high"]
    assert leaderboard(results, ["coverage"])[limits].to_numpy().tolist() == [[0, 1], [0, 1]]
    assert interquartile_means(results, ["coverage"])[limits].to_numpy().tolist() == [[0, 1], [0, 1]]
    assert paired_differences(results, ["coverage"])[limits].to_numpy().tolist() == [[-1, 1], [-1, 1]]


@pytest.mark.parametrize("rank_agents", [leaderboard, interquartile_means])
def test_lower_is_better_metrics_sort_ascending(rank_agents):
    results = pd.concat([create_results("high", [7]), create_results("low", [6])])
    results = results.assign(nash_gap=results["reward"], cost=results["reward"])
    results.attrs["metrics"] = {"a": {"cost": {"higher_is_better": False}}}
    for metric, best in ("reward", "high"), ("nash_gap", "low"), ("cost", "low"):
        assert rank_agents(results, [metric])["agent"][0] == best


def test_two_seeds_give_no_interval():
    table = leaderboard(create_results("a", [1, 2]), REWARD)
    assert table["reward"].item() == 1.5
    assert table[["reward_low", "reward_high"]].isna().all(axis=None)


@pytest.mark.parametrize(("run_count", "seed_count"), [(1, 3), (1, 5), (1, 20), (3, 5)])
def test_intervals_cover_the_true_mean(run_count, seed_count):
    rng = np.random.default_rng(0)
    training_noise = rng.normal(size=(600, run_count, 1)) * (run_count > 1)
    seed_noise = rng.normal(size=(600, 1, seed_count))
    _, low, high = bootstrap_statistic(seed_noise + training_noise).compute_interval()
    assert 0.92 < np.mean((low < 0) & (high > 0)) < 0.995


def test_training_runs_widen_the_interval_when_seeds_agree():
    results = pd.concat(create_results("ppo", [reward] * 5, run=f"run{reward}") for reward in (1, 2, 3))
    row = leaderboard(results, REWARD).iloc[0]
    assert row["reward_low"] < 1 < row["reward"] == 2 < 3 < row["reward_high"]


def test_pairing_cancels_the_variance_between_seeds():
    seed_effects = np.array([0, 40, -30, 7])
    results = pd.concat([create_results("a", seed_effects + 1), create_results("b", seed_effects)])
    results = results.sample(frac=1, random_state=0)
    differences = paired_differences(results, REWARD).set_index(["agent", "other"])
    assert differences.loc["a", "b"][1:].tolist() == pytest.approx([1, 1, 1])
    assert differences.loc["b", "a"][1:].tolist() == pytest.approx([-1, -1, -1])


def test_baseline_selects_the_subtracted_agent():
    results = pd.concat(
        create_results(agent, [reward]) for agent, reward in zip("abc", [1, 2, 7], strict=True)
    )
    differences = paired_differences(results, REWARD, baseline="b")
    assert differences[["agent", "other", "reward"]].to_numpy().tolist() == [["a", "b", -1], ["c", "b", 5]]
    with pytest.raises(ValueError, match="Unknown baseline 'd'"):
        paired_differences(results, REWARD, baseline="d")


def test_interquartile_mean_trims_a_quarter_at_each_end():
    results = pd.concat(
        [
            create_results("a", [-90, 1, 2, 3]),
            create_results("a", [4, 7, 8, 500], "b"),
            create_results("partial", [1] * 4),
        ]
    )
    (row,) = interquartile_means(results, REWARD).to_dict("records")
    assert row["agent"] == "a"
    assert row["reward"] == (2 + 3 + 4 + 7) / 4
    assert row["reward_low"] < row["reward"] < row["reward_high"]


def test_incomplete_tables_are_rejected():
    results = create_results("a", [1, 2, 3])
    with pytest.raises(ValueError, match="can't be paired"):
        paired_differences(pd.concat([results, create_results("b", [1, 2])]), REWARD)
    with pytest.raises(ValueError, match="every round of every seed once"):
        leaderboard(results[1:], REWARD)
    with pytest.raises(ValueError, match="lack the columns"):
        leaderboard(results.drop(columns="agent"), REWARD)
