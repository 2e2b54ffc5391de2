import itertools

import numpy as np
import pytest

import perfrec_agents
from perfrec_bench import evaluate
from perfrec_env import PerformativeRecEnv, PerformativeRecVectorEnv

SMALL = {"preset": "Platform", "n_users": 40, "n_items": 60, "horizon": 6, "k": 4}


def evaluate_mean(agent, env):
    return evaluate(perfrec_agents.make(agent, env), env, seeds=range(2))["reward"].mean()


@pytest.mark.parametrize("reward", ["useful", "paper", "clicks"])
def test_oracle_leads_ease_which_leads_the_label_free_agents(reward):
    envs = PerformativeRecVectorEnv(2, **SMALL, reward=reward)
    rewards = {agent: evaluate_mean(agent, envs) for agent in ("oracle", "ease", "blind", "random")}
    assert rewards["oracle"] > rewards["ease"] > max(rewards["blind"], rewards["random"])


def test_oracle_has_an_ndcg_of_1_without_diversity():
    env = PerformativeRecEnv(**SMALL, diversity_weight=0, exit_threshold=0.8, entry_rate=0.5)
    np.testing.assert_allclose(evaluate(perfrec_agents.make("oracle", env), env, [0])["ndcg"], 1, atol=1e-5)


def test_oracle_is_near_the_best_of_all_slates():
    options = {"n_users": 3, "n_items": 6, "k": 2, "click_rate": 0.5, "history_length": 1}
    env = PerformativeRecEnv(**SMALL | options, reward="useful", diversity_weight=4)
    observation, _ = env.reset(seed=0)
    snapshot = env.get_state()

    def compute_user_rewards(slates):
        env.set_state(snapshot)
        return env.step(slates)[-1]["user_rewards"]

    oracle_rewards = compute_user_rewards(perfrec_agents.make("oracle", env).act(observation))
    slates = itertools.permutations(range(6), 2)
    best_rewards = np.max([compute_user_rewards(np.tile(slate, (3, 1))) for slate in slates], axis=0)
    assert oracle_rewards.mean() >= 0.95 * best_rewards.mean()


def test_blind_reads_neither_clicks_nor_the_history():
    env = PerformativeRecEnv(**SMALL)
    agent = perfrec_agents.make("blind", env)
    other_agent = perfrec_agents.make("blind", PerformativeRecEnv(**SMALL, world_seed=1))
    observation, _ = env.reset(seed=0)
    for _ in range(4):
        slates = agent.act(observation)
        unlabeled_observation = observation | {"labels": np.zeros_like(observation["labels"])}
        np.testing.assert_array_equal(slates, other_agent.act(unlabeled_observation))
        observation = env.step(slates)[0]
