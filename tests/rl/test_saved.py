import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch

from perfrec_agents.rl.graph_policy import GraphPolicy
from perfrec_agents.rl.saved import TrainedPolicy, load_policy
from perfrec_agents.rl.training import make_task, train_policy
from perfrec_bench import evaluate
from perfrec_env import World

SYNTHETIC = "perfrec/Synthetic-v0"
REFERENCE_DIRECTORY = Path(__file__).parents[1] / "reference"
SMALL = {"n_users": 10, "n_items": 8, "n_candidates": 4}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "policy.safetensors"


def save_and_load(policy, path):
    policy.save(path)
    return load_policy(path)


@pytest.mark.parametrize(("method", "steps"), [("recurrent", 40), ("shared", 40), ("sb3-stock", 0)])
def test_a_saved_policy_acts_as_before(method, steps, path):
    policy = train_policy(make_task(SYNTHETIC, **SMALL), steps, method=method, n_envs=4)
    observation, _ = gym.make_vec("perfrec/Synthetic-v0", num_envs=2, **SMALL).reset(seed=0)
    loaded = save_and_load(policy, path)
    loaded.reset()
    np.testing.assert_array_equal(loaded.act(observation), policy.act(observation))
    assert loaded.settings == policy.settings
    assert not loaded.privileged


def test_privilege_is_kept(path):
    assert save_and_load(TrainedPolicy(GraphPolicy(), privileged=True), path).privileged


def test_a_stock_policy_rejects_another_size(path):
    policy = save_and_load(train_policy(make_task(SYNTHETIC, **SMALL), 0, method="sb3-stock"), path)
    with pytest.raises(ValueError, match=r"shape \(10, 4\), not \(200, 10\)"):
        policy.act(gym.make("perfrec/Synthetic-v0").reset()[0])


def test_training_seeds_are_rejected(path):
    policy = save_and_load(TrainedPolicy(GraphPolicy(), seeds=range(10, 20)), path)
    policy.check_evaluation([9, 20], None)
    with pytest.raises(ValueError, match="seed 19"):
        policy.check_evaluation(np.array([0, 19]), None)
    with pytest.raises(ValueError, match="world of seed 12"):
        policy.check_evaluation([0], World.synthetic(12))


def test_the_seed_that_samples_the_training_world_is_rejected(path):
    policy = save_and_load(train_policy(make_task(SYNTHETIC, world_seed=3, **SMALL), 0), path)
    policy.check_evaluation([0, 1, 2], None)
    with pytest.raises(ValueError, match="seed 3"):
        policy.check_evaluation(range(5), None)


def test_training_users_are_rejected(path):
    world = World.synthetic(0, **SMALL)
    task = make_task(world=world, test_share=0.3)
    policy = save_and_load(train_policy(task, 0), path)
    policy.check_evaluation([0], task.test_world)
    policy.check_evaluation([0], World.synthetic(1, **SMALL))  # Other users under the same ids.
    with pytest.raises(ValueError, match="7 of this world's 10 users"):
        policy.check_evaluation([0], world)


def test_training_users_are_rejected_in_a_world_rebuilt_with_fewer_features(path):
    items = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 4)), columns=list("abcd")).assign(
        item_id=range(30)
    )

    def build_world(seed, max_features):
        rng = np.random.default_rng(seed)
        rows = [(user, item) for user in range(20) for item in rng.permutation(30)[:12]]
        ratings = pd.DataFrame(rows, columns=["user_id", "item_id"])
        settings = {"min_interactions": 5, "n_candidates": 5, "space": "columns", "print_notes": False}
        return World.from_ratings(ratings, items, max_features=max_features, **settings)

    policy = save_and_load(train_policy(make_task(world=build_world(0, 4)), 0), path)
    with pytest.raises(ValueError, match="10 of this world's 20 users"):
        policy.check_evaluation([0], build_world(0, 3))
    policy.check_evaluation([0], build_world(1, 3))  # Other users under the same ids.


def test_user_hashes_ignore_build_settings(path):
    def build_world(seed, histories):
        sketch = [f"{history:016x}" for history in histories]
        return replace(World.synthetic(seed, **SMALL), provenance={"ratings_sketch": sketch})

    task = make_task(world=build_world(0, range(10)), test_share=0.3)
    policy = save_and_load(train_policy(task, 0), path)
    for histories in range(10), range(5, 15):  # The same ratings, and a later copy with more.
        with pytest.raises(ValueError, match="7 of this world's 10 users"):
            policy.check_evaluation([0], build_world(1, histories))
    policy.check_evaluation([0], build_world(1, range(10)).split_users(0.3)[1])
    policy.check_evaluation([0], build_world(1, range(9, 19)))  # Other users, one with an equal history.


@pytest.mark.parametrize(
    ("name", "action"),
    [
        ("shared", [[0.1361, -0.9907], [-0.2216, -0.9751], [0.9952, 0.0975]]),
        ("stock", [[-0.179, 0.9838], [-0.6192, -0.7852], [-0.2851, -0.9585]]),
    ],
)
def test_format_1_loads_with_its_metadata_and_actions(name, action, path):
    old = load_policy(REFERENCE_DIRECTORY / f"format-1-{name}.safetensors")
    for policy in old, save_and_load(old, path):
        observation, _ = gym.make("perfrec/Tiny-v0").reset(seed=0)
        np.testing.assert_allclose(policy.act(observation), action, atol=1e-3)
        assert policy.seeds.start == 2**62 + policy.settings["seed"] * 2**32
        if name == "stock":
            assert (policy.world_seed, policy.shapes["labels"]) == (5, [3, 4])
        else:
            with pytest.raises(ValueError, match="2 of this world's 4 users"):
                policy.check_evaluation([0], World.synthetic(3, n_users=4, n_items=4, n_candidates=3))


@pytest.mark.parametrize("name", ["shared", "knobs"])
def test_format_2_loads_with_its_metadata_and_actions(name, path):
    expected = json.loads((REFERENCE_DIRECTORY / "format-2-actions.json").read_text())[name]
    old = load_policy(REFERENCE_DIRECTORY / f"format-2-{name}.safetensors")
    for policy in old, save_and_load(old, path):
        observation, _ = gym.make("perfrec/Tiny-v0").reset(seed=0)
        np.testing.assert_allclose(policy.act(observation), expected, atol=1e-4)
        assert policy.seeds == range(2**62, 2**62 + 2**32)
        assert policy.world_seed == 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"action": "scores", "n_features": 4}, "action='embeddings'.*action='scores'"),  # Here K equals d.
        ({"ranker": "mmr"}, "ranker='top_k'.*ranker='mmr'"),
    ],
    ids=str,
)
def test_env_with_another_action_type_or_ranker_is_rejected(options, message, path):
    policy = save_and_load(train_policy(make_task(SYNTHETIC, **SMALL), 0), path)
    with pytest.raises(ValueError, match=message):
        evaluate(policy, gym.make(SYNTHETIC, **SMALL | options))


def test_policy_is_accepted_under_its_training_ranker(path):
    policy = save_and_load(train_policy(make_task(SYNTHETIC, ranker="mmr", k=2, **SMALL), 0), path)
    assert len(evaluate(policy, gym.make(SYNTHETIC, ranker="mmr", k=2, **SMALL), [0])) == 10
    with pytest.raises(ValueError, match=r"ranker='mmr'.*ranker='top_k'"):
        evaluate(policy, gym.make(SYNTHETIC, **SMALL))


def test_training_horizon_does_not_affect_the_score_under_another():
    env = gym.make(SYNTHETIC, horizon=6, labels_per_user=1, **SMALL)
    short, long = (train_policy(make_task(SYNTHETIC, horizon=horizon, **SMALL), 0) for horizon in (2, 6))
    pd.testing.assert_frame_equal(evaluate(short, env, [0]), evaluate(long, env, [0]))


def test_no_flipped_bit_loads(path):
    TrainedPolicy(GraphPolicy(), seeds=range(10, 20)).save(path)
    contents = path.read_bytes()
    header_size = 8 + int.from_bytes(contents[:8], "little")
    version = contents.index(b"format_version")
    rng = np.random.default_rng(0)
    bits = [*range(8 * version, 8 * version + 320), *rng.integers(8 * header_size, size=400)]
    for bit in [*bits, *rng.integers(8 * header_size, 8 * len(contents), 100)]:
        corrupted = bytearray(contents)
        corrupted[bit // 8] ^= 1 << bit % 8
        path.write_bytes(corrupted)
        with pytest.raises(ValueError, match=path.name):
            load_policy(path)


def test_acting_on_another_device_does_not_move_the_network():
    network = train_policy(make_task(SYNTHETIC, **SMALL), 0, method="sb3-stock").network
    observation, _ = gym.make("perfrec/Synthetic-v0", **SMALL).reset(seed=0)
    meta_observation = {name: torch.tensor(value, device="meta") for name, value in observation.items()}
    assert TrainedPolicy(network).act(meta_observation).is_meta
    assert all(weight.is_cpu for weight in network.parameters())


def test_invalid_files_raise_descriptive_errors(path):
    with pytest.raises(FileNotFoundError, match="perfrec train"):
        load_policy(path)
    World.synthetic(0).save(path)
    with pytest.raises(ValueError, match="not a perfrec policy"):
        load_policy(path)
    TrainedPolicy(GraphPolicy()).save(path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ValueError, match="truncated"):
        load_policy(path)
    safetensors.torch.save_file(
        {"a": torch.ones(1)}, path, {"perfrec_policy": json.dumps({"format_version": 99})}
    )
    with pytest.raises(ValueError, match="format version 99"):
        load_policy(path)
    broken = GraphPolicy()
    torch.nn.init.constant_(broken.head.bias, float("nan"))
    with pytest.raises(ValueError, match="not finite"):
        save_and_load(TrainedPolicy(broken), path)


def test_without_sb3_policies_train_and_load_and_sb3_methods_name_the_extra(path, tmp_path):
    train_policy(make_task("perfrec/Tiny-v0"), 0, method="sb3-stock").save(path)
    script = f"""
import sys
sys.modules["stable_baselines3"] = None
import gymnasium as gym
from perfrec_agents.rl.saved import load_policy
from perfrec_agents.rl.training import make_task, train_policy
from perfrec_bench.cli import main
for policy in load_policy({str(path)!r}), train_policy(make_task("perfrec/Tiny-v0"), 1):
    print(policy.act(gym.make("perfrec/Tiny-v0").reset()[0]).shape)
sys.argv = ["perfrec", "train", "--out", {str(tmp_path / "out")!r}, "--method", "sb3-stock"]
main()
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.count("(3, 2)") == 2
    assert result.returncode == 1
    assert "sb3 extra" in result.stderr
    assert "Traceback" not in result.stderr
