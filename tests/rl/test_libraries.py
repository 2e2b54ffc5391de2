"""Each RL library's entry point. The examples' tests also train with them."""

import copy
import pickle

import gymnasium as gym
import mo_gymnasium as mo_gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import vector as wrappers

import perfrec_agents.rl

ENV_ID = "perfrec/SyntheticTopK-v0"
KNOBS_ID = "perfrec/Knobs-v0"
SMALL = {"n_users": 5, "n_items": 9, "n_features": 3, "n_candidates": 4, "k": 2, "horizon": 3}
ACTIONS = np.random.default_rng(0).uniform(-1, 1, (7, 2, 5, 3)).astype(np.float32)


@pytest.mark.parametrize("limit", [2, 3, 4])
@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_max_episode_steps_truncates_as_gymnasiums_time_limit_does(mode, limit):
    native = gym.make_vec(ENV_ID, 2, autoreset_mode=mode, max_episode_steps=limit, **SMALL)
    reference = gym.make_vec(ENV_ID, 2, "sync", {"autoreset_mode": mode}, max_episode_steps=limit, **SMALL)
    native.reset(seed=0)
    reference.reset(seed=0)
    for action in ACTIONS:
        np.testing.assert_allclose(native.step(action)[1:4], reference.step(action)[1:4], atol=1e-5)


@pytest.mark.parametrize("wrapper", [wrappers.NormalizeReward, lambda envs: wrappers.ClipReward(envs, 0, 1)])
def test_gymnasiums_vector_wrappers_take_tensors(wrapper):
    plain, tensors = (
        wrapper(wrappers.RecordEpisodeStatistics(gym.make_vec(ENV_ID, 2, device=device, **SMALL)))
        for device in (None, "cpu")
    )
    plain.reset(seed=0)
    tensors.reset(seed=0)
    for action in ACTIONS:
        actual = tensors.step(torch.tensor(action))
        expected = plain.step(action)
        np.testing.assert_allclose(actual[1], expected[1], rtol=1e-5)
    np.testing.assert_allclose(actual[4]["episode"]["r"], expected[4]["episode"]["r"])


def test_values_derived_from_a_tensor_reward_are_plain_tensors():
    envs = gym.make_vec(ENV_ID, 2, device="cpu", **SMALL)
    envs.reset(seed=0)
    reward = envs.step(ACTIONS[0])[1]
    for derived in (
        reward * 1,
        torch.stack([reward])[0],
        copy.deepcopy(reward),
        pickle.loads(pickle.dumps(reward)),
    ):
        assert type(derived) is torch.Tensor
        assert torch.equal(derived, reward)


@pytest.mark.parametrize("timing", ["before", "after"])
def test_weighting_the_vector_reward_gives_the_reward(timing):
    options = SMALL | {"diversity_weight": 0.5, "relevance_weight": 0.25, "reward_ndcg": timing}
    weights = np.array([1, 0.5, 0.25])
    single = mo_gym.wrappers.LinearReward(mo_gym.make(ENV_ID, vector_reward=True, **options), weights)
    scalar = gym.make_vec(ENV_ID, 2, **options)
    batch = gym.make_vec(ENV_ID, 2, vector_reward=True, **options)
    batch = mo_gym.wrappers.vector.MORecordEpisodeStatistics(batch)
    for env in single, scalar, batch:
        env.reset(seed=0)
    for round_index, action in enumerate(ACTIONS):
        expected = scalar.step(action)[1]
        np.testing.assert_allclose(batch.step(action)[1] @ weights, expected, atol=1e-5)
        if round_index < 3:
            _, reward, _, _, info = single.step(action[0])
            assert reward == pytest.approx(expected[0], abs=1e-5)
            assert info["vector_reward"] in single.unwrapped.reward_space


@pytest.mark.parametrize("env_id", [ENV_ID, KNOBS_ID])
def test_torchrl_makes_an_env_by_id_and_reads_its_info(env_id):
    pytest.importorskip("torchrl", reason="needs PyTorch 2.11")
    from torchrl.envs import GymEnv, check_env_specs

    env = GymEnv(env_id, **SMALL).auto_register_info_dict()
    check_env_specs(env)
    steps = env.rollout(10)["next"]
    assert len(steps) == 3
    np.testing.assert_allclose(
        (steps["ndcg"] + steps["diversity"]).flatten(), steps["reward"][:, 0], atol=1e-5
    )


@pytest.mark.parametrize("env_id", [ENV_ID, KNOBS_ID])
def test_torchrl_steps_a_batch_of_training_worlds_across_episodes(env_id):
    pytest.importorskip("torchrl", reason="needs PyTorch 2.11")
    from perfrec_agents.rl.torchrl_env import make_torchrl_env

    steps = make_torchrl_env(env_id, 2, seed=0, **SMALL).rollout(7, break_when_any_done=False)
    reference = gym.make_vec(env_id, 2, autoreset_mode="SameStep", **SMALL)
    reference.reset(seed=2**62)
    reference.reset()
    for step in steps.unbind(1):
        _, reward, terminated, _, _ = reference.step(step["action"])
        np.testing.assert_allclose(step["next", "reward"][:, 0], reward, atol=1e-5)
        np.testing.assert_array_equal(step["next", "done"][:, 0], terminated)


@pytest.mark.parametrize("uses_set_seed", [False, True])
def test_torchrl_reset_seeds_are_mapped_to_training_seeds(uses_set_seed):
    pytest.importorskip("torchrl", reason="needs PyTorch 2.11")
    from perfrec_agents.rl import make_torchrl_env

    env = make_torchrl_env(ENV_ID, 2, seed=5, **SMALL)
    reference = gym.make_vec(ENV_ID, 2, **SMALL)
    expected = reference.reset(seed=2**62)[0]
    if uses_set_seed:
        env.set_seed(0)  # It resets the env once with the seed.
        expected = reference.reset()[0]
    observation = env.reset() if uses_set_seed else env.reset(seed=0)
    np.testing.assert_array_equal(observation["item_features"], expected["item_features"])


def test_package_exports_resolve_lazily():
    for name in perfrec_agents.rl.__all__:
        assert getattr(perfrec_agents.rl, name) is not None
    with pytest.raises(AttributeError, match="no attribute 'missing'"):
        _ = perfrec_agents.rl.missing
