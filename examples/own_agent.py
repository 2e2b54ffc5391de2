"""Writing an agent: anything with `reset()` and `act(observation)`.

From this directory, `perfrec benchmark --agents own_agent:Smoothed,centered` puts it on the leaderboard.
"""

import gymnasium as gym
import numpy as np

import perfrec_agents
import perfrec_bench


class Smoothed:
    """A decaying sum of each user's label-weighted items, minus its mean over users."""

    def __init__(self, env, memory=0.5):
        self.action_shape = env.action_space.shape
        self.memory = memory  # The weight of the previous round's estimates.

    def reset(self):
        self.estimates = np.zeros(self.action_shape)

    def act(self, observation):
        features = observation["item_features"][observation["candidates"]]
        labels = observation["labels"]
        label_mask = observation["label_mask"]
        mean_labels = labels.sum(1, keepdims=True) / label_mask.sum(1, keepdims=True).clip(1)
        weights = (labels - mean_labels) * label_mask
        self.estimates = self.memory * self.estimates + np.einsum("mk,mkd->md", weights, features)
        return self.estimates - self.estimates.mean(0)


if __name__ == "__main__":
    env = gym.make("perfrec/SyntheticTopK-v0")
    for name, agent in {"smoothed": Smoothed(env), "random": perfrec_agents.make("random", env)}.items():
        results = perfrec_bench.evaluate(agent, env, seeds=range(5))
        print(name, results[["reward", "ndcg", "diversity", "relevance"]].mean().round(3).to_dict())
