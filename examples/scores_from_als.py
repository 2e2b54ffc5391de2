"""A recommender that knows no item features, as a policy: `implicit`'s ALS, retrained each round.

It needs `pip install implicit`. From this directory, this puts it on the leaderboard:
`perfrec benchmark --set action=scores --agents scores_from_als:ALS,random,accuracy`.
"""

import gymnasium as gym
import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

import perfrec_agents
import perfrec_bench


class ALS:
    """An item that a user labels above their mean is an interaction, weighted by how far above."""

    def __init__(self, env, seed=0, factors=4):
        self.settings = {"factors": factors, "regularization": 1.0, "alpha": 20.0, "random_state": seed}

    def reset(self):
        pass

    def act(self, observation):
        candidates = observation["candidates"]
        labels = observation["labels"]
        label_mask = observation["label_mask"]
        mean_labels = labels.sum(1, keepdims=True) / label_mask.sum(1, keepdims=True).clip(1)
        weights = label_mask * (labels - mean_labels)
        users, candidate_indices = np.nonzero(weights > 0)
        items = candidates[users, candidate_indices]
        shape = (len(candidates), len(observation["item_features"]))
        interactions = csr_matrix((weights[users, candidate_indices], (users, items)), shape, np.float32)
        with threadpool_limits(1, "blas"):
            model = AlternatingLeastSquares(num_threads=1, **self.settings)
            model.fit(interactions, show_progress=False)
        return np.einsum("mf,mkf->mk", model.user_factors, model.item_factors[candidates])


if __name__ == "__main__":
    env = gym.make("perfrec/SyntheticTopK-v0", action="scores")
    for name, agent in {"ALS": ALS(env), "random": perfrec_agents.make("random", env)}.items():
        results = perfrec_bench.evaluate(agent, env, seeds=range(3))
        print(name, results[["reward", "ndcg", "diversity", "relevance"]].mean().round(3).to_dict())
