import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode

from perfrec_env.envs.wrappers import FlatAction, FlatObservation, VectorFlatAction, VectorFlatObservation

ENV_ID = "perfrec/SyntheticTopK-v0"
SMALL = {"n_users": 5, "n_items": 9, "n_features": 3, "n_candidates": 4, "k": 2, "horizon": 2}


def test_flat_env_follows_gymnasiums_layout():
    plain = gym.make(ENV_ID, **SMALL)
    flat = FlatAction(FlatObservation(gym.make(ENV_ID, **SMALL)))
    plain.reset(seed=3)
    flat.reset(seed=3)
    action = np.random.default_rng(0).uniform(-1, 1, (5, 3))
    observation, reward, *_ = plain.step(action)
    vector, flat_reward, *_ = flat.step(action.ravel())

    assert flat_reward == reward
    assert flat.action_space.shape == (15,)
    assert vector.dtype == np.float32
    assert vector in flat.observation_space
    np.testing.assert_array_equal(vector, gym.spaces.flatten(plain.observation_space, observation))
    restored = gym.spaces.unflatten(plain.observation_space, vector)
    np.testing.assert_array_equal(restored["candidates"], observation["candidates"])


def test_flat_env_is_remade_from_its_spec_and_pickles():
    env = FlatAction(FlatObservation(gym.make(ENV_ID, **SMALL)))
    for copy in gym.make(env.spec), pickle.loads(pickle.dumps(env)):
        np.testing.assert_array_equal(copy.reset(seed=1)[0], env.reset(seed=1)[0])


@pytest.mark.parametrize("device", [None, "cpu"])
@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_vector_wrappers_match_flat_single_envs_across_episodes(mode, device):
    native = gym.make_vec(ENV_ID, num_envs=2, autoreset_mode=mode, device=device, **SMALL)
    wrapped = VectorFlatAction(VectorFlatObservation(native))
    reference = gym.vector.SyncVectorEnv(
        [lambda: FlatAction(FlatObservation(gym.make(ENV_ID, **SMALL)))] * 2, autoreset_mode=mode
    )
    assert wrapped.observation_space == reference.observation_space
    assert wrapped.action_space == reference.action_space
    np.testing.assert_allclose(wrapped.reset(seed=5)[0], reference.reset(seed=5)[0], atol=1e-5)
    final_count = 0
    for action in np.random.default_rng(0).uniform(-1, 1, (5, 2, 15)).astype(np.float32):
        actual = wrapped.step(torch.tensor(action) if device else action)
        expected = reference.step(action)
        assert isinstance(actual[0], torch.Tensor if device else np.ndarray)
        for part in range(3):
            np.testing.assert_allclose(actual[part], expected[part], atol=1e-5)
        for index, final in enumerate(expected[4].get("final_obs", ())):
            np.testing.assert_allclose(actual[4]["final_obs"][index], final, atol=1e-5)
            final_count += 1
    assert final_count == (4 if mode == AutoresetMode.SAME_STEP else 0)


def test_matrix_is_rejected_as_a_flat_action():
    env = FlatAction(gym.make(ENV_ID, **SMALL))
    envs = VectorFlatAction(gym.make_vec(ENV_ID, num_envs=2, **SMALL))
    env.reset()
    envs.reset()
    with pytest.raises(ValueError, match=r"shape \(3, 5\), not \(15,\)"):
        env.step(np.ones((3, 5)))
    with pytest.raises(ValueError, match=r"shape \(15, 2\), not \(2, 15\)"):
        envs.step(np.ones((15, 2)))


def test_flattening_twice_is_rejected():
    with pytest.raises(ValueError, match="not a Dict"):
        FlatObservation(FlatObservation(gym.make(ENV_ID, **SMALL)))
