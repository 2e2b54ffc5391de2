import gymnasium as gym
import numpy as np
import pytest

import perfrec_agents
from perfrec_env import PerformativeRecEnv

SMALL = {"preset": "SyntheticTopK", "n_users": 20, "n_items": 30, "n_candidates": 12, "k": 4, "horizon": 4}


def run_episode(env, seed=0, name="planner", **options):
    agent = perfrec_agents.make(name, env, seed, **options)
    observation = env.reset(seed=seed)[0]
    rewards = []
    for _ in range(env.unwrapped.rules.horizon):
        observation, reward, *_ = env.step(agent.act(observation))
        rewards.append(reward)
    return np.array(rewards)


def test_planner_learns_that_creators_compete():
    env = PerformativeRecEnv(**SMALL, exposure_temperature=0.1)
    full, ablated = (run_episode(env, steps=25, without=component) for component in (None, "creators"))
    assert full[0] == ablated[0]
    assert full[1:].mean() > ablated[1:].mean() + 0.05


def test_one_round_corrects_a_wrong_alpha():
    env = PerformativeRecEnv(**SMALL, alpha=0.3)
    wrong_alpha_options = {"steps": 25, "assumed_alpha": 1000}
    full, ablated = (
        run_episode(env, **wrong_alpha_options, without=component)[-1] for component in (None, "creators")
    )
    assert full > ablated + 0.03


def test_planner_retains_creators_after_observing_exits():
    envs = gym.make_vec("perfrec/Niches-v0", 2, horizon=12)
    full, ablated = (
        run_episode(envs, steps=12, without=component)[-3:].mean() for component in (None, "exits")
    )
    assert full > ablated + 0.02


def test_planner_uses_earlier_clicks():
    envs = gym.make_vec("perfrec/Clicks-v0", 2, horizon=10)
    full, ablated = (
        run_episode(envs, steps=5, without=component)[-1].mean() for component in (None, "memory")
    )
    assert full > ablated + 0.1


@pytest.mark.parametrize(
    "options",
    [
        {"n_features": 100},
        {"n_users": 1},
        {"action": "scores", "creators": "gradient"},
        {"labels_per_user": 0},
        {"alpha": 0, "reward_ndcg": "before"},
        {"exit_threshold": 1.0, "exit_rate": 1.0},
        {"creators": "bandit", "feedback": "shown", "drift_rate": 0.5},
    ],
)
def test_planner_earns_finite_rewards_in_edge_cases(options):
    rewards = run_episode(PerformativeRecEnv(**SMALL | options), steps=2, depth=3)
    assert np.isfinite(rewards).all()
    assert rewards[0] > 0
