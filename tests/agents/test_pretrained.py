import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from typer.testing import CliRunner

import perfrec_agents
from perfrec_agents.pretrained.weights import DEFAULT_WEIGHTS_PATH
from perfrec_bench import evaluate
from perfrec_bench.cli import app
from perfrec_env import PerformativeRecEnv, PerformativeRecVectorEnv

SMALL = {
    "preset": "SyntheticTopK",
    "n_users": 50,
    "n_items": 50,
    "n_candidates": 20,
    "k": 5,
    "labels_per_user": 15,
}


def collect_observations(rounds=3, seed=0, **options):
    """Return an env, and the observations of the agent's first rounds in it."""
    env = PerformativeRecEnv(**SMALL | options)
    agent = perfrec_agents.make("pretrained", env)
    observations = [env.reset(seed=seed)[0]]
    for _ in range(rounds - 1):
        observations.append(env.step(agent.act(observations[-1]))[0])
    return env, observations


def get_last_action(env, observations, **options):
    agent = perfrec_agents.make("pretrained", env, **options)
    return [agent.act(observation) for observation in observations][-1]


def compute_mean_metrics(name, **options):
    envs = PerformativeRecVectorEnv(3, **SMALL | options)
    return evaluate(perfrec_agents.make(name, envs), envs, seeds=range(3)).mean()


@pytest.mark.parametrize(
    "options",
    [
        {"n_users": 1, "n_items": 1, "n_candidates": 1, "n_features": 1},
        {"n_users": 7, "n_items": 900, "n_features": 300},
        {"n_users": 1500, "n_items": 20, "n_features": 2, "k": 50},
        {"preference_spread": 0, "item_spread": 0, "label_noise": 0},
        {"alpha": 0, "diversity_weight": 0},
        {"alpha": np.inf, "diversity_weight": 1e6},
        {"feedback": "shown", "labels_per_user": 30, "exit_threshold": 1, "exit_rate": 1},
        {"creators": "menu", "action": "scores"},
    ],
    ids=str,
)
def test_acts_at_any_size_and_under_extreme_rules(options):
    env, observations = collect_observations(**options)
    assert get_last_action(env, observations) in env.action_space


SYNTHETIC_IDS = [
    name
    for name in gym.registry
    if name.startswith("perfrec/")
    and not any(part in name for part in ("Movie", "Yelp", "World", "Knobs", "Platform"))
]


@pytest.mark.parametrize("name", SYNTHETIC_IDS)
def test_acts_on_every_id(name):
    env = gym.make(name)
    agent = perfrec_agents.make("pretrained", env)
    observation, _ = env.reset(seed=0)
    for _ in range(2):
        action = agent.act(observation)
        assert action in env.action_space
        observation = env.step(action)[0]


@pytest.mark.parametrize("feedback", [{}, {"feedback": "clicks", "labels_per_user": 30, "label_noise": 0}])
def test_action_is_equivariant_to_rotations_and_permutations(feedback):
    env, observations = collect_observations(2, **feedback)
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.normal(size=(8, 8)))[0].astype(np.float32)
    users, items, candidate_order = map(rng.permutation, (50, 50, 20))

    def transform_observation(observation):
        lists = {
            name: each[users][:, candidate_order]
            for name, each in observation.items()
            if each.shape == (50, 20)
        }
        lists["candidates"] = items.argsort()[lists["candidates"]]
        return observation | lists | {"item_features": observation["item_features"][items] @ rotation}

    np.testing.assert_allclose(
        get_last_action(env, map(transform_observation, observations)),
        get_last_action(env, observations)[users] @ rotation,
        atol=2e-3,
    )


def test_memory_raises_the_reward_when_labels_are_few():
    class MemorylessAgent:
        def __init__(self, envs):
            self.agent = perfrec_agents.make("pretrained", envs)
            self.reset = self.agent.reset

        def act(self, observation):
            self.reset()
            return self.agent.act(observation)

    envs = PerformativeRecVectorEnv(3, **SMALL | {"labels_per_user": 3})
    memoryless = evaluate(MemorylessAgent(envs), envs, seeds=range(3)).mean()
    assert compute_mean_metrics("pretrained", labels_per_user=3).reward > memoryless.reward + 0.05


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_an_autoreset_clears_the_memory(mode):
    envs = PerformativeRecVectorEnv(2, horizon=2, autoreset_mode=mode, **SMALL)
    agent = perfrec_agents.make("pretrained", envs)
    observation, _ = envs.reset(seed=0)
    for _ in range(2 + (mode == "NextStep")):
        observation = envs.step(agent.act(observation))[0]
    assert not observation["progress"].any()
    np.testing.assert_array_equal(agent.act(observation), get_last_action(envs, [observation]))


def test_each_env_of_a_batch_has_its_own_memory():
    envs = PerformativeRecVectorEnv(2, autoreset_mode="Disabled", **SMALL)
    agent = perfrec_agents.make("pretrained", envs)
    first, _ = envs.reset(seed=0)
    envs.step(agent.act(first))
    second = envs.reset(options={"reset_mask": np.array([True, False])})[0]
    restarted, continued = agent.act(second)

    def get_single_env_action(index, *observations):
        rows = [{name: each[index] for name, each in observation.items()} for observation in observations]
        return get_last_action(PerformativeRecEnv(**SMALL), rows)

    np.testing.assert_allclose(restarted, get_single_env_action(0, second), atol=2e-3)
    np.testing.assert_allclose(continued, get_single_env_action(1, first, second), atol=2e-3)
    assert np.abs(continued - get_single_env_action(1, second)).max() > 0.1


@pytest.mark.parametrize("options", [{}, {"exposure_temperature": 0.1}], ids=str)
def test_beats_centered_and_strategic_on_unseen_worlds(options):
    pretrained, *others = (
        compute_mean_metrics(name, horizon=5, **options) for name in ("pretrained", "centered", "strategic")
    )
    assert pretrained.reward > max(other.reward for other in others) + 0.02
    assert pretrained.relevance > others[1].relevance - 0.05


@pytest.mark.parametrize("n_users", [1, 2, 5])
def test_a_few_users_earn_about_what_their_true_preferences_would(n_users):
    reward, true_reward = (
        compute_mean_metrics(name, n_users=n_users).reward for name in ("pretrained", "true_preferences")
    )
    assert reward > true_reward - 0.03


def test_the_command_trains_reproducible_weights(tmp_path):
    files = {name: tmp_path / name for name in ("0", "2", "again")}
    random_state = torch.get_rng_state()
    for name, updates in zip(files, "022", strict=True):
        result = CliRunner().invoke(app, ["pretrain", "--out", str(files[name]), "--updates", updates])
        assert result.exit_code == 0, result.exception
    assert files["2"].read_bytes() == files["again"].read_bytes()
    env, observations = collect_observations(1)
    untrained, trained = (get_last_action(env, observations, weights=files[name]) for name in "02")
    assert 0 < np.abs(trained - untrained).mean() < 0.1
    assert torch.equal(torch.get_rng_state(), random_state)
    rejected = CliRunner().invoke(app, ["pretrain", "--out", str(files["2"])])
    assert "--overwrite" in str(rejected.exception)


def test_the_shipped_file_is_small_and_corruption_is_rejected(tmp_path):
    contents = DEFAULT_WEIGHTS_PATH.read_bytes()
    env = PerformativeRecEnv()
    path = tmp_path / "weights"
    assert len(contents) < 10**6
    with pytest.raises(FileNotFoundError, match="perfrec pretrain"):
        perfrec_agents.make("pretrained", env, weights=path)
    for corrupted in b"", contents[:-4], contents[:-4] + bytes([contents[-4] ^ 1]) + contents[-3:]:
        path.write_bytes(corrupted)
        with pytest.raises(ValueError, match="damaged"):
            perfrec_agents.make("pretrained", env, weights=path)


def test_format_2_weights_give_their_original_actions():
    directory = Path(__file__).parents[1] / "reference"
    env = gym.make("perfrec/Tiny-v0")
    agent = perfrec_agents.make("pretrained", env, weights=directory / "format-2-weights.safetensors")
    observation, _ = env.reset(seed=0)
    action = agent.act(env.step(agent.act(observation))[0])
    expected = json.loads((directory / "format-2-actions.json").read_text())["weights"]
    np.testing.assert_allclose(action, expected, atol=1e-3)


def test_actions_stay_finite_when_items_enter_and_never_move():
    envs = gym.make_vec("perfrec/Clicks-v0", 2, exit_threshold=0.3, entry_rate=1.0, exit_rate=1.0)
    results = evaluate(perfrec_agents.make("pretrained", envs), envs, seeds=range(2))
    assert np.isfinite(results["reward"]).all()
