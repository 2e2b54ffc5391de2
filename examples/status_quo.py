"""Evaluate the embeddings that you already have, and see how creators respond to them.

The "existing" embeddings here are synthetic. Yours might come from
`pd.read_csv("embeddings.csv", index_col="user_id", dtype={"user_id": str})`, and the world from
`perfrec world build`. Their columns must be the world's item features, in the same order.
"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import perfrec_agents
import perfrec_bench
from perfrec_env import PerformativeRecEnv, World

rng = np.random.default_rng(0)
users = [f"user-{index:03}" for index in range(60)]
preferences = rng.normal(0.5, 0.5, (len(users), 6))
world = World.from_arrays(
    item_features=rng.normal(size=(80, 6)),
    candidates=[rng.choice(80, 25, replace=False) for _ in users],
    preferences=preferences,
    user_ids=users,
    item_ids=[f"item-{index:03}" for index in range(80)],
)
noisy_preferences = preferences + rng.normal(0, 0.3, preferences.shape)
existing_embeddings = pd.DataFrame(noisy_preferences, index=users).sample(frac=1, random_state=0)

# Rows must follow the world's order of users. A missing user raises a KeyError here.
embeddings = existing_embeddings.loc[list(world.user_ids)].to_numpy()


def get_existing_embeddings(observation):
    return embeddings


env = PerformativeRecEnv(world, k=5, alpha=1.0, horizon=5)
policies = {"status quo": get_existing_embeddings, "strategic": perfrec_agents.make("strategic", env)}
results = pd.concat(
    perfrec_bench.evaluate(policy, env, seeds=range(3)).assign(env="my world", agent=name)
    for name, policy in policies.items()
)
print(perfrec_bench.leaderboard(results)[["agent", "reward", "ndcg", "diversity", "relevance"]].round(3))

with tempfile.TemporaryDirectory() as output_directory:
    rounds = perfrec_bench.record(world, get_existing_embeddings, output_directory, k=5, alpha=1.0, horizon=5)
    print(rounds[["round", "diversity", "degrees_moved", "degrees_from_start"]].round(2))
    print(pd.read_csv(Path(output_directory, "shown.csv")).head())
