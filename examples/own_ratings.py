"""Build a world from your own DataFrames, and run a round in it. The data here are synthetic."""

import numpy as np
import pandas as pd

import perfrec_env
from perfrec_env.data.summary import describe

rng = np.random.default_rng(0)
genres = np.array(["crime", "fantasy", "history", "poetry", "romance", "science"])
has_genre = rng.permuted(np.tile([True, True, False, False, False, False], (150, 1)), axis=1)

# A row for each item. Numbers, flags, categories and tag lists are recognized by their contents.
books = pd.DataFrame(
    {
        "book_id": [f"B{number:03}" for number in range(150)],
        "genres": ["|".join(genres[row]) for row in has_genre],
        "pages": rng.integers(80, 900, 150),
        "illustrated": rng.random(150) < 0.2,
    }
)

# A row for each rating. Every reader has a favorite genre.
rows = []
for reader in range(80):
    is_favorite = has_genre[:, reader % len(genres)]
    for book in rng.choice(150, 45, replace=False):
        stars = np.clip(rng.normal(4.5 if is_favorite[book] else 2.5), 1, 5).round()
        rows.append((f"reader-{reader}", books.book_id[book], stars))
ratings = pd.DataFrame(rows, columns=["user_id", "book_id", "rating"])

world = perfrec_env.World.from_ratings(
    ratings, books, positive_above=3, min_interactions=10, n_candidates=10, print_notes=False
)
print(describe(world))

env = perfrec_env.PerformativeRecEnv(world=world, k=5, alpha=1.0)
env.reset(seed=0)
env.action_space.seed(0)
_, reward, _, _, info = env.step(env.action_space.sample())
print(f"\nRandom embeddings earn {reward:.3f}: NDCG {info['ndcg']:.3f}, diversity {info['diversity']:.3f}")
