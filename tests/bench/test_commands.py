"""The commands `benchmark` and `animate`, their arguments, and sweep files."""

import gc
import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from perfrec_bench import Entry, Scenario, animate, read_sweep, run, suite
from perfrec_bench.cli.options import parse_settings
from perfrec_env import World
from perfrec_env.files import lock_output_directory

BENCHMARK_TINY = ("benchmark", "--workers=1", "--env=perfrec/Tiny-v0")


@pytest.mark.usefixtures("no_pictures")
def test_default_output_directories_do_not_collide(perfrec):
    first = perfrec(*BENCHMARK_TINY, "--agents=random")
    repeated = perfrec(*BENCHMARK_TINY, "--agents=random")
    other = perfrec(*BENCHMARK_TINY, "--agents=random", "--seeds=2", "--first-seed=7")
    assert (first.status, repeated.status, other.status) == (0, 0, 0)
    assert first.out == repeated.out
    assert "95%" in first.out
    assert "too few seeds" in other.out
    tables = [pd.read_csv(path) for path in Path("perfrec-results").glob("*/results.csv")]
    assert sorted(table["seed"].unique().tolist() for table in tables) == [
        [7, 8],
        list(range(10**9, 10**9 + 5)),
    ]
    assert list(tables[0])[:6] == ["env", "agent", "seed", "round", "reward", "ndcg"]


def test_failing_custom_policy_is_reported_and_the_others_finish(perfrec, no_figure_files):
    World.synthetic(0, n_users=5).save("shop.world")
    Path("local_module.py").write_text("def make(env, y=None):\n    return lambda _: [[1, y + 0]] * 5\n")
    agents = "--agents=good=local_module:make, bad=local_module:make", "--agent-set=good.y=0.5"
    finished = perfrec(
        "benchmark",
        "--workers=1",
        "--world=shop.world",
        *agents,
        "--set=horizon=2",
        "--out=out",
        "--baseline=bad",
    )
    assert finished.status == 1
    assert "bad failed on shop: TypeError" in finished.err
    assert pd.read_csv("out/results.csv").value_counts(["env", "agent"]).to_dict() == {("shop", "good"): 10}
    assert "bad failed on shop" in Path("out/report.html").read_text("utf-8")
    assert "local_module.py" in json.loads(next(Path("out/failures").iterdir()).read_text())["traceback"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("benchmark --env perfrec/Synthetic", "Did you mean 'perfrec/Synthetic-v0'"),
        ("benchmark --env CartPole-v1", "Unknown env"),
        ("benchmark --set alpha", "KEY=VALUE"),
        ("benchmark --set alpha=-1", "alpha=-1"),
        ("benchmark --set alfa=1", "Did you mean 'alpha'"),
        ("benchmark --set diversity_weight=[1,2,3,4,5]", "shape"),
        ("benchmark --agents random,random", "appears 2 times"),
        ("benchmark --agents ,", "no agent"),
        ("benchmark --agents [/red]", "[/red]"),
        ("benchmark --agents random --agent-set other.x=1", "Unknown agent in --agent-set 'other'"),
        ("benchmark --world absent.world", "no world file"),
        ("benchmark --suite standard1", "Did you mean 'standard-v1'"),
        ("benchmark --suite standard-v1 --set alpha=1", "sets alpha itself"),
        ("benchmark --suite standard-v1 --env perfrec/Tiny-v0", "Choose one"),
        ("benchmark --sweep absent.toml", "no sweep file"),
        ("benchmark --seeds 1000000000", "more than 100,000 seeds"),
        ("benchmark --first-seed 4611686018427387904", "training seed"),
        ("benchmark --env perfrec/Knobs-v0", "the id that the knobs wrap"),
        ("benchmark --data .", "real-data track"),
        ("report .", "holds no run"),
        ("run --world a --agent random --out b --set seed=1", "Unknown option 'seed'"),
        ("animate --out a.png", ".gif"),
    ],
)
def test_invalid_input_gets_a_message_and_writes_nothing(perfrec, arguments, message):
    finished = perfrec(*arguments.split())
    assert finished.status == 1
    assert message in finished.err
    assert not list(Path().iterdir())


def test_parse_settings_converts_values():
    texts = ["a=1", "b=.5", "c=inf", "d=None", "e=False", "f=[1, 2]", "g=x=y", "data_path=2024"]
    expected = [1, 0.5, math.inf, None, False, [1, 2], "x=y", "2024"]
    assert list(parse_settings(texts).values()) == expected


def test_example_sweep(tmp_path):
    plan = read_sweep(Path(__file__).parents[2] / "examples" / "sweep.toml")
    assert plan.scenarios[1].name == "small alpha=0.1 diversity_weight=1"
    assert plan.entries[3] == Entry("mistaken assumed_alpha=10", "strategic", {"assumed_alpha": 10})
    results = run(replace(plan, entries=plan.entries[:1], seeds=[0]), tmp_path, workers=1)
    grid = results[["env_alpha", "env_diversity_weight"]].drop_duplicates().to_numpy().tolist()
    assert grid == [[0.1, 0.3], [0.1, 1], [2, 0.3], [2, 1]]
    expected = results["ndcg"] + results["env_diversity_weight"] * results["diversity"]
    np.testing.assert_allclose(results["reward"], expected, atol=1e-6)


@pytest.mark.usefixtures("no_pictures")
def test_sweep_file_with_bom_crlf_and_relative_paths(perfrec):
    World.synthetic(0, n_users=5).save("study/shop.world")
    lines = ['agents = ["random"]', "seeds = [3]", "[[scenarios]]", 'world = "shop.world"']
    lines.append('options = { labels_per_user = "none", alpha = inf }')
    Path("study/plan.toml").write_text("\r\n".join(lines), "utf-8-sig")
    assert perfrec("benchmark", "--sweep=study/plan.toml", "--out=out").status == 0
    results = pd.read_csv("out/results.csv")
    assert set(zip(results["env"], results["seed"], strict=True)) == {("shop", 3)}
    assert results["ndcg"].equals(results["ndcg_before"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seeds = ", "line 1|end of document"),
        ("seeds = 1e9", "more than 100,000 seeds"),
        ("seed = 3", "Did you mean 'seeds'"),
        ("[scenarios]\nenv = 'x'", r"\[\[scenarios\]\]"),
        ("[[scenarios]]\nalpha = 1", "'alpha'"),
        ("[[scenarios]]\nsweep = { alpha = 1 }", "can't be swept"),
        ("[[scenarios]]\nsweep = { alpha = [1, 1.0] }", "appears 2 times"),
        ("[[scenarios]]\nsweep = { k = [1] }\noptions = { k = 2 }", "both"),
        ("[[agents]]\nname = 'a'", "what to run"),
        ("agents = [1]", "can't describe an agent"),
    ],
)
def test_invalid_sweep_error_names_the_file_and_the_cause(tmp_path, text, message):
    (tmp_path / "plan.toml").write_text(text)
    with pytest.raises(ValueError, match=rf"plan\.toml.*({message})"):
        read_sweep(tmp_path / "plan.toml")


def test_standard_suite_scenarios_give_distinct_results(tmp_path):
    plan = replace(suite("standard-v1"), entries=[Entry("oracle", "true_preferences")], seeds=[0])
    means = run(plan, tmp_path, workers=1).groupby("env")[["reward", "relevance", "coverage"]].mean()
    distances = np.abs(means.to_numpy()[:, None] - means.to_numpy()).max(axis=-1)
    assert distances[np.triu_indices(9, 1)].min() > 0.01


def test_animation_keeps_no_frames_in_memory(tmp_path):
    def count_retained_images(horizon):
        counts = []

        def act(observation):
            counts.append(sum(type(each) is Image.Image for each in gc.get_objects()))
            return np.ones((3, 2))

        scenario = Scenario("tiny", "perfrec/Tiny-v0", {"horizon": horizon})
        animate(scenario, [Entry("mine", lambda env: act)], tmp_path / "a.gif")
        return max(counts) - counts[0]

    assert count_retained_images(6) <= 1


def test_animate_command(perfrec):
    arguments = (
        "animate",
        "--env=perfrec/Tiny-v0",
        "--set=horizon=3",
        "--agents=random,centered,true_preferences",
    )
    assert perfrec(*arguments).status == 0
    with Image.open("perfrec.gif") as gif:
        assert gif.n_frames == 4
        gif.seek(3)
        left, right = np.split(np.array(gif.convert("L"))[40 : gif.height // 2], 2, axis=1)
    assert (left != right).any()
    assert "--force" in perfrec(*arguments).err


@pytest.mark.parametrize("command", ["benchmark --agents=random --workers=1", "run --world=w --agent=random"])
def test_locked_output_directory_is_rejected(perfrec, command):
    World.synthetic(0, n_users=5).save("w")
    with lock_output_directory("out"):
        assert "Another command is writing out" in perfrec(*command.split(), "--out=out").err
    assert not Path("out").exists()
