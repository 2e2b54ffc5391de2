import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.vector import AutoresetMode

import perfrec_agents
from perfrec_bench import evaluate
from perfrec_env import EXTRA_METRICS, METRICS, PerformativeRecEnv

ENV_ID = "perfrec/SyntheticTopK-v0"
SMALL = {"n_users": 6, "n_items": 12, "n_candidates": 5, "n_features": 3, "k": 2, "horizon": 3}


def act_on_labels(observation):
    return observation["labels"][..., :3] - 1


def test_rows_are_those_of_a_plain_loop():
    env = gym.make(ENV_ID, **SMALL)
    rows = []
    for seed in (7, 2):
        observation, _ = env.reset(seed=seed)
        for round_number in (1, 2, 3):
            observation, reward, _, _, info = env.step(act_on_labels(observation))
            extra = env.unwrapped.extra_metrics()
            rows.append([seed, round_number, reward, *map(info.get, METRICS), *map(extra.get, EXTRA_METRICS)])
    expected = pd.DataFrame(rows, columns=["seed", "round", "reward", *METRICS, *EXTRA_METRICS])
    pd.testing.assert_frame_equal(evaluate(act_on_labels, env, seeds=[7, 2]), expected)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("device", [None, "cpu"])
def test_a_vector_env_gives_the_same_for_any_number_of_seeds(mode, device):
    envs = gym.make_vec(ENV_ID, 2, autoreset_mode=mode, device=device, **SMALL)
    expected = evaluate(act_on_labels, gym.make(ENV_ID, **SMALL), [4, 0, 9])
    pd.testing.assert_frame_equal(evaluate(act_on_labels, envs, [4, 0, 9]), expected, atol=1e-3)


def test_env_wrappers_are_applied():
    plain = evaluate(lambda _: np.ones((6, 3)), gym.make(ENV_ID, **SMALL), [0])
    env = gym.wrappers.FlattenObservation(gym.make(ENV_ID, max_episode_steps=2, **SMALL))
    env = gym.wrappers.TransformReward(env, lambda reward: 10 * reward)
    wrapped = evaluate(lambda flat: np.full((6, 3), flat.ndim == 1), env, [0])
    assert wrapped["reward"].tolist() == pytest.approx(10 * plain["reward"][:2])
    assert wrapped["ndcg"].tolist() == plain["ndcg"][:2].tolist()


def test_an_agent_is_reset_before_each_episode():
    calls = []

    class LoggingAgent:
        def reset(self):
            calls.append("reset")

        def act(self, observation):
            calls.append("act")
            return act_on_labels(observation)

    evaluate(LoggingAgent(), gym.make(ENV_ID, **SMALL), range(2))
    assert calls == ["reset", "act", "act", "act"] * 2


def test_an_sb3_model_uses_its_deterministic_action():
    sb3 = pytest.importorskip("stable_baselines3")
    env = gym.wrappers.FlattenObservation(gym.make(ENV_ID, **SMALL))
    model = sb3.PPO("MlpPolicy", env, seed=0, device="cpu")
    expected = evaluate(lambda flat: model.predict(flat, deterministic=True)[0], env, range(2))
    pd.testing.assert_frame_equal(evaluate(model, env, range(2)), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"seeds": 5}, "range"),
        ({"seeds": range(10**9)}, "more than 100,000 seeds"),
        ({"policy": perfrec_agents.make("mmr", gym.make(ENV_ID, ranker="mmr", **SMALL))}, "ranker='mmr'"),
        ({"seeds": []}, "no seed"),
        ({"seeds": [1, 1]}, "appears 2 times"),
        ({"seeds": [-1]}, "seed=-1"),
        ({"policy": "random"}, "not a policy"),
        ({"policy": perfrec_agents.AGENTS["random"]}, "instance"),
        ({"env": PerformativeRecEnv(vector_reward=True)}, "vector_reward"),
        ({"env": ENV_ID}, "not a perfrec env"),
    ],
)
def test_invalid_arguments_are_rejected(change, message):
    with pytest.raises(ValueError, match=message):
        evaluate(**{"policy": act_on_labels, "env": gym.make(ENV_ID, **SMALL), **change})
