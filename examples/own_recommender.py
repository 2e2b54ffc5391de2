"""Your own recommender on the platform: a class with `fit` and `recommend`.

From this directory, this compares it with EASE on your ratings, with and without MMR re-ranking:
    perfrec benchmark --ratings ratings.csv --agents ease,mine=own_recommender:CoOccurrence \\
        --agent-set mine.mmr_weight=0,0.5
"""

import gymnasium as gym
import numpy as np

import perfrec_bench
from perfrec_agents.recommenders import RecommenderAgent


class CoOccurrence:
    """Scores an item by how often it was liked together with the user's items."""

    def __init__(self, popularity_exponent=0.5):
        self.popularity_exponent = popularity_exponent

    def fit(self, interactions):
        like_counts = interactions.sum(axis=0).clip(1)
        co_occurrences = (interactions.T @ interactions).toarray()
        np.fill_diagonal(co_occurrences, 0)
        self.scores = interactions @ co_occurrences / like_counts**self.popularity_exponent

    def recommend(self, k, exclude):
        scores = np.where(exclude.toarray(), -np.inf, self.scores)
        return np.argsort(-scores, axis=1)[:, :k]


if __name__ == "__main__":
    env = gym.make("perfrec/Platform-v0", horizon=10)
    for exposure_floor in (0, 0.2):
        agent = RecommenderAgent(env, CoOccurrence(), exposure_floor=exposure_floor)
        means = perfrec_bench.evaluate(agent, env, seeds=[0]).mean(numeric_only=True)
        print(f"Exposure floor {exposure_floor}: clicks {means.clicks:.2f}, coverage {means.coverage:.2f}")
