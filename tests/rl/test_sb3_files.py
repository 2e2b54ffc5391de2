"""SB3 models as agents, from a file or in memory."""

import gymnasium as gym
import numpy as np
import pytest
from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.vec_env import VecNormalize
from torch import nn

from perfrec_agents.rl import KnobPolicy, PerUserVectorEnv, SB3VecEnv, load_policy, make_per_user_vec_env
from perfrec_bench import evaluate
from perfrec_env.envs.wrappers import FlatAction, FlatObservation, VectorFlatAction, VectorFlatObservation

ENV_ID = "perfrec/SyntheticTopK-v0"
KNOBS_ID = "perfrec/Knobs-v0"
SMALL = {"n_users": 5, "n_items": 9, "n_features": 3, "n_candidates": 4, "k": 2, "horizon": 3}
QUICK_PPO = {"n_steps": 8, "batch_size": 16, "n_epochs": 1}
VIEWS = {
    "dict": lambda: gym.make_vec(ENV_ID, 2, **SMALL),
    "flat": lambda: VectorFlatAction(VectorFlatObservation(gym.make_vec(ENV_ID, 2, **SMALL))),
    "knobs": lambda: gym.make_vec(KNOBS_ID, 2, **SMALL),
    "per_user": lambda: PerUserVectorEnv(gym.make_vec(ENV_ID, 2, **SMALL)),
}


def randomize_weights(model):
    for weight in model.policy.parameters():
        nn.init.normal_(weight, std=0.3)
    return model


def run_episode(model, envs, normalize=lambda observation: observation):
    """Return the mean reward on seeds 0 and 1, from a plain loop over the view that the model trained on."""
    observation, _ = envs.reset(seed=0)
    state = None
    rewards = []
    for _ in range(SMALL["horizon"]):
        action, state = model.predict(normalize(observation), state, deterministic=True)
        observation, reward, *_ = envs.step(action)
        rewards.append(reward)
    return np.mean(rewards)


def compute_mean_reward(policy, **options):
    return evaluate(policy, gym.make_vec(ENV_ID, 2, **SMALL | options), range(2))["reward"].mean()


@pytest.mark.parametrize("is_flat", [False, True])
def test_file_loads_only_with_the_sb3_prefix(is_flat, tmp_path):
    env = gym.make(ENV_ID, **SMALL)
    path = tmp_path / "model.zip"
    training_env = FlatAction(FlatObservation(env)) if is_flat else env
    model = PPO("MlpPolicy" if is_flat else "MultiInputPolicy", training_env, n_steps=64)
    model.save(path)
    with pytest.raises(ValueError, match=r"pickles.*sb3:"):
        load_policy(path)
    agent = load_policy(f"sb3:{path}")
    expected = model.predict(training_env.reset(seed=1)[0], deterministic=True)[0].reshape(5, 3)
    np.testing.assert_array_equal(agent.act(env.reset(seed=1)[0]), expected)
    batch = agent.act(gym.make_vec(ENV_ID, 2, **SMALL).reset(seed=0)[0])
    np.testing.assert_allclose(batch[1], expected, atol=1e-6)
    with pytest.raises(ValueError, match=r"takes \(5, 4\) under action='scores'"):
        compute_mean_reward(agent, action="scores")
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(ValueError, match="damaged"):
        load_policy(f"sb3:{path}")


@pytest.mark.parametrize("view", VIEWS)
def test_normalized_model_is_scored_with_its_statistics_or_rejected(view, tmp_path):
    envs = VecNormalize(SB3VecEnv(VIEWS[view]()), norm_obs_keys=["labels"] if view == "dict" else None)
    policy_name = "MultiInputPolicy" if view == "dict" else "MlpPolicy"
    model = randomize_weights(PPO(policy_name, envs, seed=0, **QUICK_PPO).learn(16))
    path = tmp_path / "model.zip"
    model.save(path)
    expected = run_episode(model, VIEWS[view](), envs.normalize_obs)
    assert abs(run_episode(model, VIEWS[view]()) - expected) > 1e-3

    assert compute_mean_reward(model) == pytest.approx(expected, abs=1e-4)
    for policy in load_policy(f"sb3:{path}"), PPO.load(path), PPO.load(path, envs.venv):
        with pytest.raises(ValueError, match="VecNormalize"):
            compute_mean_reward(policy)
    with pytest.raises(ValueError, match="VecNormalize"):
        KnobPolicy.from_sb3(model)
    envs.save(tmp_path / "model.vecnormalize.pkl")
    assert compute_mean_reward(load_policy(f"sb3:{path}")) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("view", VIEWS)
def test_model_with_only_normalized_rewards_needs_no_statistics(view, tmp_path):
    envs = VecNormalize(SB3VecEnv(VIEWS[view]()), norm_obs=False)
    model = PPO("MultiInputPolicy" if view == "dict" else "MlpPolicy", envs, seed=0, **QUICK_PPO).learn(16)
    model.save(tmp_path / "model.zip")
    reward = compute_mean_reward(load_policy(f"sb3:{tmp_path / 'model.zip'}"))
    assert reward == pytest.approx(run_episode(model, VIEWS[view]()), abs=1e-4)


def test_off_policy_model_is_rejected_only_if_it_was_normalized(tmp_path):
    def train_and_load(envs):
        SAC("MlpPolicy", envs, buffer_size=50, seed=0).learn(10).save(tmp_path / "model.zip")
        return load_policy(f"sb3:{tmp_path / 'model.zip'}")

    assert compute_mean_reward(train_and_load(SB3VecEnv(VIEWS["knobs"]()))) > 0
    with pytest.raises(ValueError, match="VecNormalize"):
        compute_mean_reward(train_and_load(VecNormalize(SB3VecEnv(VIEWS["knobs"]()))))


@pytest.mark.parametrize("view", ["dict", "knobs", "per_user"])
def test_recurrent_model_keeps_its_state_through_an_episode(view, tmp_path):
    policy_name = "MultiInputLstmPolicy" if view == "dict" else "MlpLstmPolicy"
    model = RecurrentPPO(policy_name, SB3VecEnv(VIEWS[view]()), seed=0, policy_kwargs={"lstm_hidden_size": 8})
    randomize_weights(model).save(tmp_path / "model.zip")
    expected = run_episode(model, VIEWS[view]())
    agent = load_policy(f"sb3:{tmp_path / 'model.zip'}")
    for policy in model, agent, agent:  # The second evaluation of `agent` needs its state cleared.
        assert compute_mean_reward(policy) == pytest.approx(expected, abs=1e-4)


def test_per_user_model_serves_other_sizes_but_not_other_action_types():
    model = PPO("MlpPolicy", make_per_user_vec_env(ENV_ID, **SMALL), seed=0)
    assert compute_mean_reward(model, n_users=11, n_items=20) > 0
    with pytest.raises(ValueError, match="action='scores'"):
        compute_mean_reward(model, action="scores", n_candidates=3)
