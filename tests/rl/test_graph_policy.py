import gymnasium as gym
import numpy as np
import pytest
import torch

from perfrec_agents.rl.graph_policy import GraphPolicy
from perfrec_agents.rl.saved import TrainedPolicy
from perfrec_env import PerformativeRecEnv, World
from perfrec_env.relevance.ridge import fit_ridge_preferences

ENV_ID = "perfrec/SyntheticTopK-v0"
SMALL = {"n_users": 12, "n_items": 20, "n_features": 3, "n_candidates": 8, "k": 3, "labels_per_user": 6}


@pytest.fixture
def policy():
    """Random weights in the last layer, so that every vector and message counts."""
    network = GraphPolicy()
    torch.nn.init.normal_(network.head.weight, std=0.3, generator=torch.Generator().manual_seed(0))
    return TrainedPolicy(network)


@pytest.fixture
def observation():
    return gym.make(ENV_ID, **SMALL).reset(seed=0)[0]


def map_user_rows(observation, change):
    return {name: change(value) if value.shape[0] == 12 else value for name, value in observation.items()}


def test_untrained_policy_outputs_least_squares_preferences(observation):
    tensors = {name: torch.tensor(value) for name, value in observation.items()}
    slopes = fit_ridge_preferences(
        tensors["item_features"], tensors["candidates"].long(), tensors["labels"], tensors["label_mask"]
    )
    expected = slopes / slopes.norm(dim=-1, keepdim=True)
    np.testing.assert_allclose(TrainedPolicy(GraphPolicy()).act(observation), expected, atol=1e-5)


def test_action_is_equivariant_to_permutations(policy, observation):
    rng = np.random.default_rng(0)
    users = rng.permutation(12)
    items = rng.permutation(20)
    permuted = map_user_rows(observation, lambda value: value[users])
    permuted |= {
        "item_features": permuted["item_features"][items],
        "candidates": items.argsort()[permuted["candidates"]],
    }
    np.testing.assert_allclose(policy.act(permuted), policy.act(observation)[users], atol=1e-3)


def test_action_is_equivariant_to_rotations(policy, observation):
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0].astype(np.float32)
    rotated = observation | {"item_features": observation["item_features"] @ rotation}
    np.testing.assert_allclose(policy.act(rotated), policy.act(observation) @ rotation, atol=1e-3)


def test_doubling_every_user_changes_nothing(policy, observation):
    doubled = map_user_rows(observation, lambda value: np.concatenate([value, value]))
    np.testing.assert_allclose(policy.act(doubled), np.tile(policy.act(observation), (2, 1)), atol=1e-3)


def test_padding_and_users_without_candidates_change_nothing(policy, observation):
    padded = map_user_rows(observation, lambda value: np.pad(value, [(0, 3), (0, 2)]))
    np.testing.assert_allclose(policy.act(padded)[:12], policy.act(observation), atol=1e-3)


def test_learned_messages_reach_the_action(policy, observation):
    before = policy.act(observation)
    torch.nn.init.zeros_(policy.network.item_encoder.weight)
    assert np.abs(policy.act(observation) - before).max() > 0.01


def test_a_batch_matches_single_observations(policy):
    actions = policy.act(gym.make_vec(ENV_ID, num_envs=3, **SMALL).reset(seed=4)[0])
    tensors = policy.act(gym.make_vec(ENV_ID, num_envs=3, device="cpu", **SMALL).reset(seed=4)[0])
    assert torch.equal(tensors, torch.tensor(actions))
    for index in range(3):
        single = policy.act(gym.make(ENV_ID, **SMALL).reset(seed=4 + index)[0])
        np.testing.assert_allclose(actions[index], single, atol=1e-3)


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


def test_a_flat_observation_is_rejected(policy):
    with pytest.raises(ValueError, match="Dict observation"):
        policy.act(np.zeros(10))
