"""`record` and `perfrec run`."""

import csv
import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import perfrec_agents
from perfrec_agents.rl.graph_policy import GraphPolicy
from perfrec_agents.rl.saved import TrainedPolicy
from perfrec_bench import evaluate, record
from perfrec_env import PerformativeRecEnv, World

ID_DTYPES = {"user_id": str, "item_id": str}


@pytest.fixture
def world():
    features = [[1, 0], [0, 1], [-1, 0]]
    preferences = [[1, 1], [1, 0]]
    ids = {"user_ids": ["007", "-a_b"], "item_ids": ["east", "=1+1", "unlisted"]}
    return World.from_arrays(features, [[0, 1], [0]], preferences, **ids)


def test_files_hold_hand_computed_rounds_under_the_original_ids(world, tmp_path):
    # At α = 1/2 an item covers half of the angle to its users, who here point north.
    rounds = record(world, lambda _: [[0, 1e30], [0, 2]], tmp_path, alpha=0.5, horizon=2, k=2)
    items = pd.read_csv(tmp_path / "items.csv", dtype=ID_DTYPES)
    shown = pd.read_csv(tmp_path / "shown.csv", dtype=ID_DTYPES)
    embeddings = pd.read_csv(tmp_path / "embeddings.csv", dtype=ID_DTYPES)
    east = items[items["item_id"] == "east"]
    expected = [[0, 0, 0, 0], [1, 45, 45, np.sqrt(0.5)], [2, 22.5, 67.5, np.sin(np.radians(67.5))]]
    np.testing.assert_allclose(
        east[["round", "degrees_moved", "degrees_from_start", "x1"]], expected, atol=1e-4
    )
    assert rounds["degrees_moved"].tolist() == pytest.approx([45 / 2, 22.5 / 2])
    assert shown.to_numpy().tolist()[3:] == [
        [2, "007", 1, "'=1+1"],
        [2, "007", 2, "east"],
        [2, "-a_b", 1, "east"],
    ]
    assert embeddings.to_numpy().tolist()[:2] == [[1, "007", 0, 1], [1, "-a_b", 0, 1]]
    assert json.loads((tmp_path / "settings.json").read_text())["world"] == world.fingerprint


def test_failed_episode_leaves_the_directory_empty(world, tmp_path):
    with pytest.raises(ValueError, match="shape"):
        record(world, lambda _: [1], tmp_path)
    assert not list(tmp_path.iterdir())


def test_colliding_and_multiline_names_round_trip(tmp_path):
    names = ["round", "feature_round", "item_id", "a\rb"]
    ids = {"user_ids": ["one\rtwo"], "item_ids": ["x\r", "y"], "provenance": {"feature_names": names}}
    record(World.from_arrays(np.eye(4)[:2], [[0, 1]], [[1, 1, 1, 1]], **ids), "random", tmp_path, horizon=1)
    with (tmp_path / "embeddings.csv").open(newline="") as file:
        header, row = csv.reader(file)
    assert header == ["round", "user_id", "feature_feature_round", "feature_round", "feature_item_id", "a\rb"]
    assert row[:2] == ["1", "one\rtwo"]
    assert pd.read_csv(tmp_path / "items.csv")["item_id"].tolist() == ["x\r", "y"] * 2


def test_agent_object_runs_with_its_ranker(tmp_path):
    world = World.synthetic(0, n_users=8)
    rules = {"k": 3, "horizon": 1}
    env = PerformativeRecEnv(world, ranker="mmr", **rules)
    recorded = record(world, perfrec_agents.make("mmr", env), tmp_path, seed=0, **rules)
    expected = evaluate(perfrec_agents.make("mmr", env), env, [0])
    assert recorded["diversity"].item() == pytest.approx(expected["diversity"].item(), abs=1e-4)
    assert json.loads((tmp_path / "settings.json").read_text())["ranker"] == "mmr"


def test_policy_object_rejects_its_training_seeds(world, tmp_path):
    with pytest.raises(ValueError, match="trained on seed 7"):
        record(world, TrainedPolicy(GraphPolicy(), range(5, 10)), tmp_path, seed=7)


def test_partial_files_are_visible_and_do_not_block_a_rerun(world, tmp_path):
    def copy_partial_output(*_):
        shutil.copytree(tmp_path / "out", tmp_path / "killed")

    record(world, "random", tmp_path / "out", progress=copy_partial_output, horizon=1)
    assert {path.name[0] == "." for path in (tmp_path / "killed").iterdir()} == {False}
    record(world, "random", tmp_path / "killed", horizon=1)
    assert len([*(tmp_path / "killed").iterdir()]) == 5


def test_run_command(world, perfrec):
    world.save("my.world")
    arguments = "run", "--world", "my.world", "--agent", "mmr", "--out", "home", "--set", "horizon=1"
    finished = perfrec(*arguments)
    degrees = pd.read_csv("home/rounds.csv")["degrees_moved"].item()
    assert f"items moved {degrees:.1f} degrees" in finished.out
    assert json.loads(Path("home/settings.json").read_text())["ranker"] == "mmr"
    assert json.loads(Path("home/settings.json").read_text())["seed"] == 10**9
    repeated = perfrec(*arguments)
    assert repeated.status == 1
    assert "already in use" in repeated.err


def test_status_quo_example():
    namespace = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "status_quo.py"))
    evaluated = namespace["results"].query("agent == 'status quo' and seed == 0")
    assert namespace["rounds"]["reward"].tolist() == pytest.approx(evaluated["reward"].tolist(), abs=1e-5)
    assert evaluated["diversity"].is_monotonic_decreasing
