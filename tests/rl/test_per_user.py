import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode

from perfrec_agents.rl import PerUserVectorEnv, make_per_user_vec_env
from perfrec_env.relevance.ridge import OnlineRidge

ENV_ID = "perfrec/SyntheticTopK-v0"
SMALL = {"n_users": 5, "n_items": 9, "n_features": 3, "n_candidates": 4, "k": 2, "horizon": 2}
ACTIONS = np.random.default_rng(0).uniform(-1, 1, (5, 10, 3)).astype(np.float32)


def make_view(mean_reward_weight=0.5, **options):
    return PerUserVectorEnv(gym.make_vec(ENV_ID, 2, **SMALL | options), mean_reward_weight)


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_rewards_and_flags_match_single_envs_across_episodes(mode):
    view = make_view(0.25, autoreset_mode=mode)
    reference = gym.make_vec(ENV_ID, 2, "sync", {"autoreset_mode": mode}, **SMALL)
    view.reset(seed=3)
    reference.reset(seed=3)
    for action in ACTIONS:
        observation, rewards, terminated, _, _ = view.step(action)
        _, world_rewards, world_terminated, _, info = reference.step(action.reshape(2, 5, 3))
        expected = 0.75 * info.get("final_info", info)["user_rewards"] + 0.25 * world_rewards[:, None]
        np.testing.assert_allclose(rewards, expected.ravel(), atol=1e-5)
        np.testing.assert_array_equal(terminated, world_terminated.repeat(5))
        assert observation in view.observation_space


def test_observation_holds_the_ridge_estimate_of_all_rounds():
    view = make_view()
    env = gym.make(ENV_ID, **SMALL)
    view.reset(seed=0)
    observations = [env.reset(seed=1)[0], env.step(ACTIONS[0, 5:])[0]]
    ridge = None
    for observation in observations:
        names = "item_features", "candidates", "labels", "label_mask"
        features, candidates, labels, label_mask = (torch.tensor(observation[name]) for name in names)
        ridge = ridge or OnlineRidge.create_empty(features, candidates)
        ridge = ridge.add_labels(features, candidates.long(), labels, label_mask)
    second_world = view.step(ACTIONS[0])[0][5:]
    expected = torch.nn.functional.normalize(ridge.estimate_preferences())
    np.testing.assert_allclose(second_world[:, :3], expected, atol=1e-4)
    np.testing.assert_allclose(second_world[:, 6:9], features[candidates].mean(1), atol=1e-5)
    assert second_world[:, -1].tolist() == [0] * 5  # Half of the episode has passed.


def test_autoreset_modes_give_the_same_final_and_first_observations():
    next_step = make_view()
    same_step = make_view(autoreset_mode=AutoresetMode.SAME_STEP)
    for view in next_step, same_step:
        view.reset(seed=0)
        view.step(ACTIONS[0])
    first_observation, *_, info = same_step.step(ACTIONS[1])
    np.testing.assert_allclose(np.stack(info["final_obs"]), next_step.step(ACTIONS[1])[0], atol=1e-6)
    np.testing.assert_allclose(first_observation, next_step.step(ACTIONS[2])[0], atol=1e-6)


def test_partial_reset_keeps_the_other_worlds_estimates():
    view = make_view()
    view.reset(seed=0)
    before = view.step(ACTIONS[0])[0]
    after, _ = view.reset(seed=0, options={"reset_mask": np.arange(10) < 5})
    np.testing.assert_array_equal(after[5:], before[5:])
    np.testing.assert_allclose(after[:5], make_view().reset(seed=0)[0][:5], atol=1e-6)
    with pytest.raises(ValueError, match="all 5 users"):
        view.reset(options={"reset_mask": np.arange(10) < 4})


def test_sb3_helper_uses_training_seeds_and_reports_terminal_observations():
    envs = make_per_user_vec_env(ENV_ID, 2, seed=0, **SMALL)
    np.testing.assert_array_equal(envs.reset(), make_view().reset(seed=[2**62] * 5 + [2**62 + 5] * 5)[0])
    envs.step(ACTIONS[0])
    observation, _, is_done, infos = envs.step(ACTIONS[1])
    assert is_done.all()
    assert [info["terminal_observation"][-1] for info in infos] == [1] * 10
    assert observation[:, -1].tolist() == [-1] * 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"action": "scores"}, "action='scores'"),
        ({"device": "cpu"}, "Drop device="),
        ({"mean_reward_weight": 2}, "mean_reward_weight=2"),
    ],
)
def test_invalid_options_raise_descriptive_errors(options, message):
    with pytest.raises(ValueError, match=message):
        make_view(**options)
