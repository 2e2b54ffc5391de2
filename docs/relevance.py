"""Scores worlds on interactions that were held out before the build, and compares them with `implicit`'s ALS.

    pip install implicit
    python docs/relevance.py RATINGS ITEMS [--feature COLUMN] [--seed N]

RATINGS is tab-separated, with integer user and item ids first. Every row counts, whatever its rating.
"""

import argparse

import numpy as np
import pandas as pd
import torch
from implicit.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from perfrec_env import World
from perfrec_env.users.relevance import label_edges

MIN_INTERACTIONS = 80
NEGATIVES_PER_USER = 500
ALS_OPTIONS = {"defaults": {}, "regularization=10, alpha=3": {"regularization": 10, "alpha": 3}}

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("ratings")
parser.add_argument("items")
parser.add_argument("--feature", action="append", default=[], help="Use only this column of ITEMS.")
parser.add_argument("--seed", type=int, default=0, help="Seeds the split and the negatives.")
arguments = parser.parse_args()

rng = np.random.default_rng(arguments.seed)
pairs = pd.read_csv(arguments.ratings, sep="\t", usecols=[0, 1], names=["user_id", "item_id"], dtype=str)
pairs = pairs[pairs.user_id.str.isdigit()].astype(int).drop_duplicates()  # Drops the header, if any.
n_users, n_items = pairs.max() + 1
is_held_out = rng.random(len(pairs)) < 0.2


def convert_to_matrix(table):
    return csr_matrix((np.ones(len(table), np.float32), table.to_numpy().T), (n_users, n_items))


interactions = convert_to_matrix(pairs)
training = convert_to_matrix(pairs[~is_held_out])
held_out = convert_to_matrix(pairs[is_held_out])
users = np.flatnonzero((interactions.getnnz(axis=1) >= MIN_INTERACTIONS) & (held_out.getnnz(axis=1) > 0))
negative_weights = interactions.getnnz(axis=0) * (interactions[users].toarray() == 0)
negatives = [rng.choice(n_items, NEGATIVES_PER_USER, p=row / row.sum()) for row in negative_weights]


def print_quality(name, scores, is_calibrated=False):
    """Print the mean AUC of `scores [users, items]` and, for probabilities, their calibration error."""
    aucs = []
    positive_scores = []
    negative_scores = []
    for user, user_scores, user_negatives in zip(users, scores, negatives, strict=True):
        positives = user_scores[held_out[user].indices]
        aucs.append(np.sign(positives[:, None] - user_scores[user_negatives]).mean() / 2 + 0.5)
        positive_scores.extend(positives)
        negative_scores.extend(user_scores[user_negatives[: len(positives)]])
    line = f"{name:<50}AUC {np.mean(aucs):.3f}"
    if is_calibrated:
        labels = pd.Series(positive_scores + negative_scores)
        errors = labels - np.repeat([1, 0], [len(positive_scores), len(negative_scores)])
        deciles = pd.qcut(labels.rank(method="first"), 10, labels=False)
        line += f"   calibration error {errors.groupby(deciles).mean().abs().mean():.3f}"
    print(line, flush=True)


print_quality("popularity", np.tile(training.getnnz(axis=0), (len(users), 1)))
with threadpool_limits(1):
    for factors in (16, 32, 64):
        for name, options in ALS_OPTIONS.items():
            als = AlternatingLeastSquares(factors, random_state=0, num_threads=1, use_gpu=False, **options)
            als.fit(training, show_progress=False)
            item_norms = np.maximum(np.linalg.norm(als.item_factors, axis=1), 1e-12)
            scores = als.user_factors[users] @ als.item_factors.T
            print_quality(f"ALS {factors}, {name}", scores)
            print_quality(f"ALS {factors}, {name}, unit items", scores / item_norms)

# A world keeps only the users and items in its candidate lists, so the first user's list holds every item.
one_item_per_user = pairs[~is_held_out & pairs.user_id.isin(users)].drop_duplicates("user_id")
all_items = pd.DataFrame({"user_id": users[0], "item_id": pairs.item_id.unique()})
candidates = pd.concat([one_item_per_user, all_items])
column_options = {"items": arguments.items, "features": arguments.feature}
world_options = {
    "learned": {},
    "columns": column_options,
    "columns, paper": column_options | {"ground_truth": "paper"},
}
for name, options in world_options.items():
    world = World.from_ratings(pairs[~is_held_out], candidates=candidates, print_notes=False, **options)
    features = torch.tensor(world.item_features)
    preferences = torch.tensor(world.preferences)
    item_indices = torch.arange(world.n_items).expand(world.n_users, -1)
    world_entries = np.ix_(np.searchsorted(users, world.user_ids), world.item_ids)
    for role, model in {"ground truth": world.relevance_fn, "judge": world.judge}.items():
        scores = np.full((len(users), n_items), 0.5)  # An item that the world lacks keeps the label 0.5.
        scores[world_entries] = label_edges(model, features, preferences, item_indices)
        print_quality(f"{name}: {role}", scores, is_calibrated=True)
