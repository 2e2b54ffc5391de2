import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers.vector import RecordEpisodeStatistics
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

from perfrec_agents.rl.vec_env import SB3VecEnv, make_vec_env
from perfrec_env import METRICS
from perfrec_env.envs.wrappers import VectorFlatAction, VectorFlatObservation

ENV_ID = "perfrec/SyntheticTopK-v0"
SMALL = {"n_users": 5, "n_items": 9, "n_features": 3, "n_candidates": 4, "k": 2, "horizon": 2}
ACTIONS = np.random.default_rng(0).uniform(-1, 1, (5, 3, 5, 3)).astype(np.float32)


def assert_dicts_close(actual, expected):
    assert actual.keys() == expected.keys()
    for name in actual:
        np.testing.assert_allclose(actual[name], expected[name], atol=1e-5)


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_adapter_matches_sb3s_own_vec_env_across_episodes(mode):
    adapter = make_vec_env(ENV_ID, 3, seed=7, autoreset_mode=mode, **SMALL)
    reference = DummyVecEnv([lambda: gym.make(ENV_ID, **SMALL)] * 3)
    reference.seed(2**62 + 7 * 2**32)
    assert_dicts_close(adapter.reset(), reference.reset())
    for action in ACTIONS:
        actual = adapter.step(action)
        expected = reference.step(action)
        assert_dicts_close(actual[0], expected[0])
        np.testing.assert_allclose(actual[1], expected[1], atol=1e-5)
        np.testing.assert_array_equal(actual[2], expected[2])
        for info, expected_info in zip(actual[3], expected[3], strict=True):
            assert_dicts_close(
                info.pop("terminal_observation", {}), expected_info.pop("terminal_observation", {})
            )
            assert_dicts_close(info, expected_info)
    assert_dicts_close(adapter.reset(), reference.reset())  # A seed is used once.


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_envs_that_end_at_different_steps_keep_their_own_info(mode):
    adapter = make_vec_env(ENV_ID, 3, seed=0, autoreset_mode=mode, **SMALL)
    adapter.reset()
    adapter.step(ACTIONS[0])
    adapter.envs.reset(options={"reset_mask": np.array([False, True, False])})
    observation, rewards, is_done, infos = adapter.step(ACTIONS[1])
    assert is_done.tolist() == ["terminal_observation" in info for info in infos] == [True, False, True]
    assert observation["progress"][:, 0].tolist() == [0, 0.5, 0]
    np.testing.assert_allclose([info["ndcg"] + info["diversity"] for info in infos], rewards, atol=1e-5)


def test_adapter_takes_flat_wrappers_and_a_monitor():
    envs = VectorFlatAction(VectorFlatObservation(gym.make_vec(ENV_ID, num_envs=3, **SMALL)))
    adapter = VecMonitor(SB3VecEnv(envs))
    adapter.reset()
    first, last = (adapter.step(action.reshape(3, 15)) for action in ACTIONS[:2])
    info = last[3][1]
    assert info["episode"]["r"] == pytest.approx(first[1][1] + last[1][1])
    assert info["terminal_observation"][-1] == 1  # The last entry is the progress.
    assert last[0][1, -1] == 0
    assert set(METRICS) < info.keys()


def test_methods_and_attributes_are_returned_for_each_env():
    adapter = make_vec_env(ENV_ID, 3, render_mode="rgb_array", **SMALL)
    adapter.reset()
    adapter.step(ACTIONS[0])
    np.testing.assert_array_equal(
        adapter.env_method("shown_items", indices=2), adapter.envs.shown_items()[2:]
    )
    assert adapter.env_method("extra_metrics")[1]["coverage"] == adapter.envs.extra_metrics()["coverage"][1]
    assert [rules.k for rules in adapter.get_attr("rules", [0, 1])] == [2, 2]
    assert adapter.render().shape[-1] == 3
    with pytest.raises(ValueError, match="frozen"):
        adapter.set_attr("alpha", 2.0)


def test_small_seeds_train_in_the_training_range():
    seeded_directly = make_vec_env(ENV_ID, 2, seed=0, **SMALL)
    seeded_by_ppo = make_vec_env(ENV_ID, 2, **SMALL)
    PPO("MultiInputPolicy", seeded_by_ppo, seed=0)
    for adapter in seeded_directly, seeded_by_ppo:
        assert_dicts_close(adapter.reset(), gym.make_vec(ENV_ID, num_envs=2, **SMALL).reset(seed=2**62)[0])


class TruncateFirstEnv(gym.vector.VectorWrapper):
    def step(self, actions):
        observation, reward, terminated, _, info = self.env.step(actions)
        return observation, reward, terminated, np.array([True, False, False]), info


def test_a_truncation_ends_the_episode_and_is_flagged():
    adapter = SB3VecEnv(TruncateFirstEnv(gym.make_vec(ENV_ID, num_envs=3, **SMALL)))
    adapter.reset()
    observation, _, is_done, infos = adapter.step(ACTIONS[0])
    assert is_done.tolist() == [info["TimeLimit.truncated"] for info in infos] == [True, False, False]
    assert (infos[0]["terminal_observation"]["progress"], observation["progress"][0]) == (0.5, 0)


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_what_a_wrapper_adds_to_info_is_kept(mode):
    adapter = SB3VecEnv(
        RecordEpisodeStatistics(gym.make_vec(ENV_ID, num_envs=3, autoreset_mode=mode, **SMALL))
    )
    adapter.reset()
    first, last = (adapter.step(action) for action in ACTIONS[:2])
    assert "episode" not in first[3][1]
    assert last[3][1]["episode"]["r"] == pytest.approx(first[1][1] + last[1][1])


def test_wrong_envs_are_rejected():
    with pytest.raises(ValueError, match="make_vec"):
        SB3VecEnv(gym.make(ENV_ID))
    with pytest.raises(ValueError, match="without device="):
        make_vec_env(ENV_ID, device="cpu")
