"""Compares agents on MovieLens by the useful reward, under the ground truth and under the judge.

python docs/judged_reward.py DIR/ml-100k
"""

import sys

import gymnasium as gym
import pandas as pd

import perfrec_agents
from perfrec_bench import evaluate, leaderboard, paired_differences

SEEDS = range(10**9, 10**9 + 5)
METRICS = ["reward", "reward_judged", "relevance", "relevance_judged"]
# Of 0.1, 0.3, 1 and 3, this diversity_weight gives strategic the highest judged reward on tuning seeds.
AGENTS = {
    "planner": {},
    "pretrained": {},
    "strategic": {"diversity_weight": 0.1},
    "ridge": {},
    "random": {},
}


def evaluate_with_judge(data_path, agent_name, seeds=SEEDS, **agent_options):
    """Evaluate an agent, then replay its actions in an env whose labels are the judge's.

    Creators respond to the actions and not to the labels, so both envs show the same slates.
    """
    env = gym.make_vec("perfrec/MovieLens-v1", len(seeds), data_path=data_path, reward="useful")
    world = env.unwrapped.world
    judged_env = gym.make_vec(
        "perfrec/World-v0", len(seeds), world=world, reward="useful", relevance_fn=world.judge
    )
    agent = perfrec_agents.make(agent_name, env, list(seeds), **agent_options)
    actions = []

    def record_action(observation):
        actions.append(agent.act(observation))
        return actions[-1]

    results = evaluate(record_action, env, seeds)
    judged_results = evaluate(lambda observation: actions.pop(0), judged_env, seeds)
    pd.testing.assert_series_equal(results["diversity"], judged_results["diversity"])
    return results.assign(env="", agent=agent_name, reward_judged=judged_results["reward"])


if __name__ == "__main__":
    tables = [evaluate_with_judge(sys.argv[1], name, **options) for name, options in AGENTS.items()]
    results = pd.concat(tables, ignore_index=True)
    print(leaderboard(results, METRICS).round(3).to_string(index=False))
    print(paired_differences(results, METRICS, baseline="strategic").round(3).to_string(index=False))
