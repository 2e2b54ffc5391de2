"""A Cornac model on the platform. It needs `pip install cornac`.

From this directory: `perfrec benchmark --ratings ratings.csv --agents ease,cornac_recommender:CornacBPR`.
"""

import cornac
import gymnasium as gym
import numpy as np

import perfrec_agents
import perfrec_bench
from perfrec_agents.recommenders import ChunkedRecommender, RecommenderAgent


class CornacBPR(ChunkedRecommender):
    """The base class turns scores into slates, a chunk of users at a time."""

    def __init__(self, factors=16, epochs=100, seed=0):
        self.settings = {"k": factors, "max_iter": epochs, "learning_rate": 0.05, "seed": seed}

    def fit_likes(self, likes):
        user_count, item_count = likes.shape
        users, items = likes.nonzero()
        # Identity maps keep Cornac's indices equal to the matrix's, also for items without a like.
        user_map = {index: index for index in range(user_count)}
        item_map = {index: index for index in range(item_count)}
        triples = (users, items, np.ones(len(users)))
        dataset = cornac.data.Dataset(user_count, item_count, user_map, item_map, triples)
        self.model = cornac.models.BPR(**self.settings).fit(dataset)

    def compute_scores(self, users):
        return np.stack([self.model.score(user) for user in range(users.start, users.stop)])


if __name__ == "__main__":
    env = gym.make("perfrec/Platform-v0", horizon=5)
    agents = {"Cornac BPR": RecommenderAgent(env, CornacBPR), "random": perfrec_agents.make("random", env)}
    for name, agent in agents.items():
        print(f"{name}: clicks {perfrec_bench.evaluate(agent, env, seeds=[0]).clicks.mean():.2f}")
