import gymnasium as gym
import numpy as np
import pytest
import torch

import perfrec_agents
from perfrec_agents.rl import RecurrentPolicy, TrainedPolicy, make_task, train_policy
from perfrec_bench import evaluate
from perfrec_env import PerformativeRecEnv, PerformativeRecVectorEnv, World

ENV_ID = "perfrec/SyntheticTopK-v0"
SMALL = {"n_users": 12, "n_items": 20, "n_features": 3, "n_candidates": 8, "k": 3, "labels_per_user": 2}


@pytest.fixture
def policy():
    """A policy with random gates, so that every message affects the action."""
    network = RecurrentPolicy(slate_size=3, top_label=2.0)
    generator = torch.Generator().manual_seed(0)
    for parameter in network.gate_biases, network.gate_weights:
        torch.nn.init.normal_(parameter, std=0.1, generator=generator)
    return TrainedPolicy(network)


@pytest.fixture
def observations():
    env = gym.make(ENV_ID, **SMALL)
    env.action_space.seed(0)
    return [env.reset(seed=0)[0], env.step(env.action_space.sample())[0]]


def get_last_action(policy, observations):
    policy.reset()
    return [policy.act(observation) for observation in observations][-1]


def map_user_rows(observation, function):
    return {name: function(value) if len(value) == 12 else value for name, value in observation.items()}


def test_action_is_equivariant_to_rotations_and_permutations(policy, observations):
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.normal(size=(3, 3)))[0].astype(np.float32)
    users = rng.permutation(12)
    items = rng.permutation(20)

    def transform_observation(observation):
        permuted = map_user_rows(observation, lambda value: value[users])
        permuted["item_features"] = permuted["item_features"][items] @ rotation
        permuted["candidates"] = items.argsort()[permuted["candidates"]]
        return permuted

    expected = get_last_action(policy, observations)[users] @ rotation
    np.testing.assert_allclose(
        get_last_action(policy, map(transform_observation, observations)), expected, atol=2e-3
    )


def test_padded_candidates_do_not_change_the_action(policy, observations):
    padded = [map_user_rows(each, lambda value: np.pad(value, [(0, 0), (0, 2)])) for each in observations]
    np.testing.assert_allclose(
        get_last_action(policy, padded), get_last_action(policy, observations), atol=2e-3
    )


def test_each_env_has_its_own_memory_which_a_reset_clears(policy):
    envs = gym.make_vec(ENV_ID, 2, autoreset_mode="Disabled", **SMALL)
    first, _ = envs.reset(seed=0)
    envs.step(policy.act(first))
    second, _ = envs.reset(options={"reset_mask": np.array([True, False])})
    restarted, continued = policy.act(second)

    def get_single_env_action(index, *batches):
        return get_last_action(
            policy, [{name: value[index] for name, value in each.items()} for each in batches]
        )

    np.testing.assert_allclose(restarted, get_single_env_action(0, second), atol=2e-3)
    np.testing.assert_allclose(continued, get_single_env_action(1, first, second), atol=2e-3)
    assert np.abs(continued - get_single_env_action(1, second)).max() > 0.1


@pytest.mark.parametrize(
    "options", [{}, {"labels_per_user": 0}, {"alpha": 0.0}, {"exit_threshold": 1.0, "k": 1}], ids=str
)
@pytest.mark.parametrize("lists", [[[0]], [[0, 1, 2], [], [1]]], ids=str)
def test_degenerate_worlds_get_valid_actions(policy, lists, options):
    world = World.from_arrays(np.eye(4), lists, np.ones((len(lists), 4)))
    env = PerformativeRecEnv(world, horizon=3, **options)
    observation, _ = env.reset(seed=0)
    for _ in range(3):
        action = policy.act(observation)
        assert action in env.action_space
        observation = env.step(action)[0]


def test_training_reads_no_hidden_state(monkeypatch):
    def reject_access(env):
        pytest.fail("Training read hidden state.")

    for name in "state", "outcome", "get_state":
        monkeypatch.setattr(PerformativeRecVectorEnv, name, property(reject_access))
    policy = train_policy(make_task("perfrec/Clicks-v0", horizon=2), 8, method="recurrent", n_envs=4)
    assert policy.network.has_binary_labels
    assert not policy.privileged


def test_training_learns_to_keep_items_apart_also_with_twice_the_users():
    options = {"n_users": 24, "n_items": 24, "n_candidates": 10, "k": 3, "labels_per_user": 4, "horizon": 4}
    task = make_task(ENV_ID, **options)
    trained = train_policy(task, 2400, method="recurrent")
    for user_count in 24, 48:
        envs = gym.make_vec(ENV_ID, 16, **options | {"n_users": user_count})
        baselines = train_policy(task, 0, method="recurrent"), perfrec_agents.make("centered", envs)
        reward, *baseline_rewards = (
            evaluate(policy, envs, range(16))["reward"].mean() for policy in (trained, *baselines)
        )
        assert reward > max(baseline_rewards) + 0.03
