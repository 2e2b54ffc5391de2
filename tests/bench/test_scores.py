"""The normalized score, on a mock suite whose `blind` and `oracle` are replaced by fast agents."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from perfrec_agents import AGENTS
from perfrec_bench import (
    Entry,
    Plan,
    Scenario,
    load_results,
    load_shipped_results,
    paired_differences,
    run,
    suite,
)
from perfrec_bench.plans.suites import SUITES, Suite
from perfrec_bench.runs import scores
from perfrec_bench.runs.references import make_references

ENV_ID = "perfrec/SyntheticTopK-v0"
SMALL = {"n_users": 6, "n_items": 12, "n_candidates": 8, "k": 2, "horizon": 2, "diversity_weight": 0}
SCENARIOS = [Scenario("cheap", ENV_ID, SMALL), Scenario("expensive", ENV_ID, SMALL | {"alpha": 9})]
TRACK = [Scenario("movies", "perfrec/MovieLens-v1", {"data_path": "ml-100k"})]
COMMAND = "benchmark", "--workers=1", "--out=out", "--seeds=4", "--first-seed=0"


@pytest.fixture
def reference_table(tmp_path, monkeypatch):
    monkeypatch.setitem(SUITES, "mock", Suite(SCENARIOS, ["centered"], TRACK))
    monkeypatch.setitem(AGENTS, "blind", AGENTS["random"])
    monkeypatch.setitem(AGENTS, "oracle", AGENTS["true_preferences"])
    monkeypatch.setattr(scores, "REFERENCE_DIRECTORY", tmp_path / "shipped")
    table = make_references("mock", tmp_path / "references", 4, workers=1, first_seed=0)
    shutil.copytree(tmp_path / "references/results", scores.REFERENCE_DIRECTORY / "results")
    shutil.copy(tmp_path / "references/mock.csv", scores.REFERENCE_DIRECTORY)
    return table.set_index(["scenario", "seed"])


def compute_seed_means(tmp_path, entries, seeds=range(4), scenarios=SCENARIOS):
    results = run(Plan(scenarios, entries, seeds), tmp_path / "out", workers=1)
    return results.groupby(["agent", "env", "seed"])[["reward", "score"]].mean()


def test_the_references_score_0_and_1_on_every_seed(reference_table, tmp_path):
    means = compute_seed_means(tmp_path, [Entry("floor", "random"), Entry("top", "true_preferences")])[
        "score"
    ]
    np.testing.assert_allclose(means["floor"], 0, atol=1e-4)
    np.testing.assert_allclose(means["top"], 1, atol=1e-4)


def test_the_floor_is_the_better_agent_and_other_seeds_use_the_means(reference_table, tmp_path):
    modified = reference_table.assign(
        random=[0.0, 0.0, 0.0, 0.9] * 2, blind=[0.5, 0.3, 0.4, 0.4] * 2, oracle=[1, 2, 0.2, 2.4] * 2
    )
    modified.to_csv(scores.REFERENCE_DIRECTORY / "mock.csv")
    means = compute_seed_means(tmp_path, [Entry("a", "centered")], [0, 2, 3, 50]).loc["a", "cheap"]
    # On seed 2 the oracle doesn't lead, and the table lacks seed 50. The means are 0.4 and 1.4.
    expected = (means["reward"] - [0.5, 0.4, 0.4, 0.4]) / [0.5, 1, 2, 1]
    np.testing.assert_allclose(means["score"], expected)


def test_rows_for_default_seeds_do_not_change_the_scores_of_small_seeds(reference_table, tmp_path):
    small = reference_table.assign(random=0.1, blind=0.2, oracle=1.2).reset_index()
    large = small.assign(seed=small["seed"] + 10**9, random=0.5, blind=0.0, oracle=2.5)
    pd.concat([small, large]).to_csv(scores.REFERENCE_DIRECTORY / "mock.csv", index=False)
    seeds = [0, 50, 10**9, 10**9 + 50]
    means = compute_seed_means(tmp_path, [Entry("a", "centered")], seeds).loc["a", "cheap"]
    np.testing.assert_allclose(means["score"], (means["reward"] - [0.2, 0.2, 0.5, 0.5]) / [1, 1, 2, 2])


@pytest.mark.usefixtures("no_figure_files")
def test_the_headline_is_in_the_terminal_the_exports_and_the_page(reference_table, perfrec):
    out = perfrec(*COMMAND, "--suite=mock").out
    episodes = np.sort(load_results("out").groupby(["env", "seed"])["score"].mean())
    headline = f"{episodes[2:6].mean():.3f}"
    title = "mock: interquartile mean across its 2 scenarios"
    files = [
        Path("out", name).read_text("utf-8") for name in ("leaderboard.md", "leaderboard.tex", "report.html")
    ]
    for text in out, *files:
        assert title in text
        assert headline in text
    assert f"| centered | {headline} [" in files[0]
    assert "score_low" in pd.read_csv("out/leaderboard.csv")
    assert pd.read_csv("out/headline.csv")["score"].item() == pytest.approx(episodes[2:6].mean())
    # A run keeps its references, and other scenarios stay out of its headline.
    more = perfrec(*COMMAND, "--env=perfrec/Tiny-v0")
    shutil.rmtree(scores.REFERENCE_DIRECTORY)
    for text in more.out, perfrec("report", "out").out:
        assert headline in text.partition(title)[2]


@pytest.mark.usefixtures("no_pictures")
def test_part_of_a_suite_is_scored_but_is_no_headline(reference_table, perfrec):
    settings = [f"--set={name}={value}" for name, value in SMALL.items()]
    out = perfrec(*COMMAND[:-1], "--agents=centered", "--first-seed=2", *settings).out
    assert "Score" in out
    assert "scored against its means" in out
    assert "mock" not in out


@pytest.mark.usefixtures("no_pictures")
def test_changed_rules_have_a_score_only_beside_their_own_references(reference_table, perfrec):
    changed = *COMMAND, "--suite=mock", "--set=label_noise=0.5"
    assert "Score" not in perfrec(*changed).out
    out = perfrec(*changed, "--agents=random,blind,oracle").out
    assert "Score" in out
    assert "mock:" not in out
    assert load_results("out").query("agent == 'oracle'")["score"].mean() == pytest.approx(1)


def test_an_entry_with_rules_of_its_own_has_no_score(reference_table, tmp_path):
    entries = [Entry("easy", "centered", env_options={"diversity_weight": 5}), Entry("mmr", "mmr")]
    means = compute_seed_means(tmp_path, entries, [0])["score"]
    assert means["easy"].isna().all()
    assert means["mmr"].notna().all()


def test_the_real_data_track_runs_where_its_data_is(reference_table, tmp_path):
    with pytest.raises(ValueError, match="ml-100k"):
        suite("mock", tmp_path)
    (tmp_path / "ml-100k").mkdir()
    assert suite("mock").scenarios == SCENARIOS
    assert suite("mock", tmp_path).scenarios[2].options == {"data_path": tmp_path / "ml-100k"}


def test_the_command_recomputes_the_table(reference_table, perfrec):
    assert (
        perfrec("references", "mock", "--seeds=4", "--first-seed=0", "--out=again", "--workers=1").status == 0
    )
    assert Path("again/mock.csv").read_bytes() == (scores.REFERENCE_DIRECTORY / "mock.csv").read_bytes()


def test_the_floor_is_the_best_probe(reference_table, tmp_path):
    modified = reference_table.assign(random=0.1, blind=0.2, oracle=1.3, weak=np.nan, strong=0.3)
    modified.to_csv(scores.REFERENCE_DIRECTORY / "mock.csv")
    means = compute_seed_means(tmp_path, [Entry("a", "centered")], [0])
    np.testing.assert_allclose(means["score"], means["reward"] - 0.3)


@pytest.mark.parametrize(
    ("scenario_count", "seed", "floor"),
    [(2, 1, 0.1), (1, 1, 0.2), (1, 0, 0.2)],
    ids=["both complete", "only the later complete", "only the later complete, without the seed"],
)
def test_the_largest_complete_suite_scores_a_shared_scenario(
    reference_table, tmp_path, scenario_count, seed, floor
):
    table = reference_table.assign(random=0.1, blind=0.0, oracle=1.1).reset_index()
    table.to_csv(scores.REFERENCE_DIRECTORY / "mock.csv", index=False)
    later_table = table.query("scenario == 'cheap' and seed > 0").assign(random=0.2, oracle=1.2)
    later_table.to_csv(scores.REFERENCE_DIRECTORY / "mock2.csv", index=False)
    means = compute_seed_means(tmp_path, [Entry("a", "centered")], [seed], SCENARIOS[:scenario_count])
    np.testing.assert_allclose(means["score"], means["reward"] - floor)


def create_slate_policy(env):
    return lambda observation: np.broadcast_to(np.arange(env.action_space.shape[-1]), env.action_space.shape)


create_slate_policy.action_types = ["slates"]


def test_an_entry_is_skipped_only_where_it_lacks_the_action_type(tmp_path, capsys):
    platform = Scenario("platform", "perfrec/Platform-v0", {"n_users": 8, "n_items": 40, "horizon": 2})
    entries = [Entry(name, name) for name in ("random", "centered", "popular")]
    entries.append(Entry("custom", create_slate_policy))
    results = run(Plan([SCENARIOS[0], platform], entries, [0]), tmp_path / "mixed", workers=1)
    assert results.groupby("env")["agent"].agg(set).to_dict() == {
        "cheap": {"random", "centered"},
        "platform": {"random", "popular", "custom"},
    }
    messages = capsys.readouterr().err
    assert "Skipped on cheap, for lack of the action type 'embeddings': popular, custom." in messages
    assert "Skipped on platform, for lack of the action type 'slates': centered." in messages
    with pytest.raises(ValueError, match="centered on platform: Centered outputs embeddings"):
        run(Plan([platform], entries, [0]), tmp_path / "unsupported", workers=1)


def test_a_run_is_paired_with_the_shipped_results(reference_table, tmp_path, perfrec):
    scenarios = [replace(scenario, name=f"my {scenario.name}") for scenario in SCENARIOS]
    entries = [Entry("mine", "true_preferences"), Entry("oracle", "random")]
    entries.append(Entry("easy", "centered", env_options={"diversity_weight": 5}))
    compute_seed_means(tmp_path, entries, [1, 2, 3, 50], scenarios)
    results = load_shipped_results(tmp_path / "out", "mock")
    assert set(results["seed"]) == {1, 2, 3}
    differences = paired_differences(results, ["score"], baseline="oracle").groupby("agent")["score"].mean()
    expected = {"blind": -1, "random": -1, "mine": 0, "oracle (run)": -1}
    assert differences.to_dict() == pytest.approx(expected, abs=1e-4)

    out = perfrec("leaderboard", "out", "--suite=mock", "--baseline=random").out
    assert "mock: interquartile mean across its 2 scenarios" in out
    assert re.search(r"mine †\W+interquartile mean\W+random\W+\+1\.000", out)


def test_part_of_a_suite_gets_no_aggregate_score_beside_the_shipped_results(
    reference_table, tmp_path, perfrec
):
    compute_seed_means(tmp_path, [Entry("mine", "centered")], scenarios=SCENARIOS[:1])
    result = perfrec("leaderboard", "out", "--suite=mock")
    assert "interquartile" not in result.out
    assert "the run has 1 of its 2 scenarios" in result.err


@pytest.mark.parametrize(
    ("scenarios", "seed", "message"),
    [(SCENARIOS, 50, "shares no seed"), ([Scenario("tiny", "perfrec/Tiny-v0")], 0, "no scored result")],
)
def test_a_run_that_cannot_be_paired_is_rejected(reference_table, tmp_path, scenarios, seed, message):
    run(Plan(scenarios, [Entry("mine", "centered")], [seed]), tmp_path / "out", workers=1)
    with pytest.raises(ValueError, match=message):
        load_shipped_results(tmp_path / "out", "mock")
