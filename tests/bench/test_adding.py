"""Adding agents and seeds to a run, merging runs, and sweeping an agent's option."""

import sys
from pathlib import Path

import pandas as pd
import pytest

from perfrec_bench import Entry, Plan, Scenario, load_results, merge, run
from perfrec_env import World

OPTIONS = {"n_users": 5, "horizon": 2}
SMALL_ENV_FLAGS = ["--env=perfrec/Synthetic-v0", "--set=n_users=5", "--set=horizon=2"]
COMMAND = ["benchmark", "--workers=1"]


def run_agents(out, agents, seeds, **options):
    scenario = Scenario("small", "perfrec/Synthetic-v0", OPTIONS | options)
    run(Plan([scenario], [Entry(name, name) for name in agents.split()], seeds, block=2), out, workers=1)
    return out


def get_result_mtimes(directory):
    return {path.name: path.stat().st_mtime_ns for path in Path(directory, "pieces").iterdir()}


@pytest.mark.usefixtures("no_pictures")
def test_a_command_names_only_what_it_adds(perfrec):
    World.synthetic(0, n_users=5).save("shop.world")
    scenario_flags = ["--world=shop.world", "--set=alpha=inf", "--set=horizon=2", "--block=2"]
    perfrec(*COMMAND, *scenario_flags, "--agents=random", "--seeds=2", "--out=out")
    mtimes = get_result_mtimes("out")
    assert "random" in perfrec(*COMMAND, "--agents=centered", "--out=out").out
    assert perfrec(*COMMAND, "--seeds=4", "--out=out").err.splitlines()[1] == "Evaluating 2/4"
    assert get_result_mtimes("out").items() >= mtimes.items()
    perfrec(*COMMAND, *scenario_flags, "--agents=random,centered", "--seeds=4", "--out=expected")
    for name in ("results.csv", "leaderboard.md"):
        assert Path("out", name).read_bytes() == Path("expected", name).read_bytes()


@pytest.mark.usefixtures("no_pictures")
def test_set_applies_to_the_stored_scenarios(perfrec):
    World.synthetic(0, n_users=5).save("shop.world")
    perfrec(*COMMAND, "--world=shop.world", "--set=horizon=2", "--set=k=3", "--agents=random", "--out=out")
    assert perfrec(*COMMAND, "--set=horizon=2", "--agents=centered", "--out=out").status == 0
    assert "shop: options horizon was 2 and is now 3" in perfrec(*COMMAND, "--set=horizon=3", "--out=out").err
    cases = load_results("out")[["env", "agent"]].drop_duplicates()
    assert cases.to_numpy().tolist() == [["shop", "random"], ["shop", "centered"]]


@pytest.mark.usefixtures("no_pictures", "own_policies")
def test_agent_set_applies_to_the_stored_agents(perfrec):
    agents = "--agents=random,custom=own_policies:StatefulPolicy"
    perfrec(*COMMAND, *SMALL_ENV_FLAGS, agents, "--agent-set=custom.weight=1,2", "--seeds=1", "--out=out")
    assert perfrec(*COMMAND, "--agent-set=custom.weight=2,3", "--out=out").status == 0
    assert perfrec(*COMMAND, "--agent-set=custom.weight=4", "--out=out").status == 0
    assert set(load_results("out")["agent"]) == {
        "random",
        *(f"custom weight={value}" for value in range(1, 5)),
    }
    assert "Unknown agent in --agent-set 'mmr'" in perfrec(*COMMAND, "--agent-set=mmr.x=1", "--out=out").err


def test_a_partial_block_is_kept(tmp_path):
    mtimes = get_result_mtimes(run_agents(tmp_path / "out", "random", range(3)))
    run_agents(tmp_path / "out", "random", range(6))
    assert get_result_mtimes(tmp_path / "out").items() >= mtimes.items()
    expected = load_results(run_agents(tmp_path / "expected", "random", range(6)))
    pd.testing.assert_frame_equal(load_results(tmp_path / "out"), expected, atol=1e-5)


@pytest.mark.usefixtures("no_pictures")
def test_agents_are_compared_on_their_common_seeds(perfrec):
    run_agents("out", "random", range(6))
    run_agents("out", "centered", range(2, 5))
    assert "3 seeds of random are left out" in perfrec("report", "out").err
    results = pd.read_csv("out/results.csv")
    assert results["agent"].value_counts().to_dict() == {"random": 12, "centered": 6}
    expected = results[results["seed"].between(2, 4)].groupby("agent")["reward"].mean()
    rewards = pd.read_csv("out/leaderboard.csv", index_col="agent")["reward"]
    assert rewards.to_dict() == pytest.approx(expected.to_dict())
    run_agents("out", "true_preferences", [9])
    assert "true_preferences" in perfrec("report", "out").err
    assert set(pd.read_csv("out/leaderboard.csv")["agent"]) == {"random", "centered"}


@pytest.mark.usefixtures("no_pictures")
def test_merged_runs_equal_one_run(perfrec):
    directories = [
        run_agents("a", "random centered", range(2)),
        run_agents("b", "random", range(1, 4)),
        run_agents("c", "centered", [2, 3]),
    ]
    mtimes = list(map(get_result_mtimes, directories))
    assert "4 seeds" in perfrec("merge", *directories, "--out=all").out
    merge(["c", "a"], "all")
    expected = load_results(run_agents("expected", "random centered", range(4)))
    pd.testing.assert_frame_equal(load_results("all"), expected, atol=1e-5)
    assert list(map(get_result_mtimes, directories)) == mtimes
    assert perfrec("benchmark", "--out=all").err.splitlines()[1] == "Evaluating 5/5"


def test_conflicting_runs_are_not_merged(tmp_path, perfrec, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for seed in range(2):
        Path("edited.py").write_text(f"make = lambda env: lambda _: [[1, {seed}]] * 5\n")
        run_agents(f"version {seed}", "edited:make", [seed])
        del sys.modules["edited"]
    corrupt_path = min(Path(run_agents("corrupt", "random", [1]), "pieces").iterdir())
    corrupt_path.write_text("{}")
    for other_directory, message in [
        ("version 1", "edited:make has another source file"),
        (run_agents("high cost", "random", [1], alpha=3), "alpha was"),
        ("corrupt", f"{corrupt_path} is corrupt"),
        ("absent", "holds no run"),
    ]:
        assert message in perfrec("merge", "version 0", other_directory, "--out=all").err
        assert not Path("all").exists()


@pytest.mark.usefixtures("no_figure_files")
def test_a_swept_option_gets_a_column_and_a_chart(perfrec, own_policies):
    agents = ["--agents=random,custom=own_policies:StatefulPolicy", "--agent-set=custom.weight=0, 1e3"]
    assert perfrec(*COMMAND, "--seeds=3", "--out=out", *SMALL_ENV_FLAGS, *agents).status == 0
    assert perfrec(*COMMAND, "--seeds=4", "--out=out").status == 0
    means = pd.read_csv("out/results.csv").groupby("agent")[["weight", "ndcg_before"]].mean()
    assert means["weight"].dropna().to_dict() == {"custom weight=0": 0, "custom weight=1000": 1000}
    assert means["ndcg_before"]["custom weight=1000"] > means["ndcg_before"]["custom weight=0"]
    assert "Reward by weight" in Path("out/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[1, 2]", ["[1, 2]"]),
        ("a,b", ["'a,b'"]),
        ('"1,2"', ["'1,2'"]),
        ('"a","b"', ["'a'", "'b'"]),
        ("none,2", ["None", "2"]),
    ],
)
def test_agent_set_distinguishes_a_sweep_from_one_value(perfrec, text, expected):
    Path("echo.py").write_text("def make(env, round):\n    raise ValueError(f'<{round!r}>')\n")
    stderr = perfrec(*COMMAND, "--agents=echo:make", f"--agent-set=round={text}", *SMALL_ENV_FLAGS).err
    del sys.modules["echo"]
    assert [part.partition(">")[0] for part in stderr.split("<")[1:]] == expected


def test_a_swept_option_never_replaces_a_column(tmp_path):
    entry = Entry("custom", lambda env, round: lambda _: [[1, round]] * 5)
    plan = Plan([Scenario("small", "perfrec/Synthetic-v0", OPTIONS)], entry.sweep({"round": [7, 8]}), [0])
    results = run(plan, tmp_path, workers=1)
    assert results[["round", "agent_round"]].to_numpy().tolist() == [[1, 7], [2, 7], [1, 8], [2, 8]]
