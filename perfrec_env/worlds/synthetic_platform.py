"""Synthetic full-catalog worlds: clustered preferences, long-tailed popularity and a sampled history."""

import math
from typing import Annotated, Any, TypedDict, Unpack, cast

import numpy as np
import torch
from torch import Tensor

from perfrec_env.ops.threads import limit_threads
from perfrec_env.ops.vectors import safe_normalize
from perfrec_env.options import Option, get_declared_options, resolve_options
from perfrec_env.relevance.click_model import ClickModel, create_click_model
from perfrec_env.worlds.memory_limits import validate_memory
from perfrec_env.worlds.synthetic import MAX_SIZE
from perfrec_env.worlds.world_data import WorldData

_PREFERENCE_WEIGHT = 5.0  # The logit's increase from an orthogonal item to one that equals the preferences.
_ACTIVITY_SPREAD = 0.5  # The standard deviation of the user biases.
_CALIBRATION_PAIRS = 50_000
_BISECTION_STEPS = 30
_CHUNK_ELEMENTS = 2**21


class SyntheticPlatformOptions(TypedDict, total=False):
    """The options of a synthetic full-catalog world."""

    n_users: Annotated[int, Option(300, "m, the number of users.", 1, MAX_SIZE)]
    n_items: Annotated[int, Option(400, "n, the number of items.", 2, MAX_SIZE)]
    n_features: Annotated[int, Option(8, "d, the number of features.", 1, MAX_SIZE)]
    n_clusters: Annotated[int, Option(6, "The number of clusters of users and items.", 1, MAX_SIZE)]
    preference_spread: Annotated[
        float, Option(0.6, "The norm of the noise added to a user's cluster center.", maximum=1e30)
    ]
    item_spread: Annotated[
        float, Option(0.8, "The norm of the noise added to an item's cluster center.", maximum=1e30)
    ]
    popularity_spread: Annotated[
        float, Option(1.0, "The standard deviation of the items' biases, in log odds.", maximum=10)
    ]
    click_rate: Annotated[
        float, Option(0.05, "The mean click probability over all users and items.", 0.001, 0.9)
    ]
    history_length: Annotated[
        int, Option(20, "The expected number of clicks per user before the episode.", 0, 10_000)
    ]


def sample_platform[WorldType: WorldData](
    world_type: type[WorldType], seed: int, **user_options: Unpack[SyntheticPlatformOptions]
) -> WorldType:
    """Sample a full-catalog world.

    Args:
        world_type: The class to create.
        seed: A non-negative integer that determines the world.
        **user_options: The fields of `SyntheticPlatformOptions`.

    Returns:
        The world.
    """
    declared_options = get_declared_options(SyntheticPlatformOptions)
    options = cast(SyntheticPlatformOptions, resolve_options(declared_options, user_options))
    n_users = options["n_users"]
    n_items = options["n_items"]
    n_features = options["n_features"]
    n_clusters = min(options["n_clusters"], max(n_users, n_items))
    validate_memory(n_users, n_items, n_features, min(options["history_length"], n_items))

    rng = np.random.default_rng(seed)
    with limit_threads(0):
        centers = safe_normalize(_sample_normal(rng, n_clusters, n_features))
        preferences = _sample_cluster_members(rng, centers, n_users, options["preference_spread"])
        features = _sample_cluster_members(rng, centers, n_items, options["item_spread"])
        projection = math.sqrt(_PREFERENCE_WEIGHT) * torch.eye(n_features)
        user_biases = _ACTIVITY_SPREAD * _sample_normal(rng, n_users)
        item_biases = options["popularity_spread"] * _sample_normal(rng, n_items)

        users = torch.from_numpy(rng.integers(n_users, size=_CALIBRATION_PAIRS))
        items = torch.from_numpy(rng.integers(n_items, size=_CALIBRATION_PAIRS))
        logits = _PREFERENCE_WEIGHT * (preferences[users] * features[items]).sum(-1)
        logits += user_biases[users] + item_biases[items]
        user_biases += _solve_intercept(logits, options["click_rate"])

        click_model = create_click_model(projection, user_biases, item_biases)
        examination_count = round(options["history_length"] / options["click_rate"])
        interactions = _sample_history(rng, click_model, preferences, features, examination_count)
    return world_type.from_arrays(
        features.numpy(),
        None,
        preferences.numpy(),
        click_model=click_model,
        interactions=interactions,
        provenance={"source": "synthetic platform", "seed": seed, **options},
    )


def _sample_normal(rng: np.random.Generator, *shape: int) -> Tensor:
    return torch.from_numpy(rng.standard_normal(shape, dtype=np.float32))


def _sample_cluster_members(rng: np.random.Generator, centers: Tensor, count: int, spread: float) -> Tensor:
    """Return `count` unit vectors, divided evenly among `centers` in random order."""
    n_clusters, n_features = centers.shape
    clusters = torch.from_numpy(rng.permutation(count) % n_clusters)
    noise = _sample_normal(rng, count, n_features) / math.sqrt(n_features)
    return safe_normalize(centers[clusters] + spread * noise)


def _sample_history(
    rng: np.random.Generator,
    click_model: ClickModel,
    preferences: Tensor,
    features: Tensor,
    examination_count: int,
) -> Any:
    """Show each user `examination_count` items, sampled uniformly with replacement, and return the clicks."""
    from scipy.sparse import coo_array, vstack

    item_factors = click_model.compute_item_factors(features, click_model.item_attributes)
    n_items, n_factors = item_factors.shape
    chunk_size = max(1, _CHUNK_ELEMENTS // (n_factors * max(1, examination_count)))
    chunks = []
    for user_factors in click_model.compute_user_factors(preferences).split(chunk_size):
        items = rng.integers(n_items, size=(len(user_factors), examination_count))
        examined_factors = torch.embedding(item_factors, torch.from_numpy(items))
        logits = (user_factors[:, None] @ examined_factors.mT)[:, 0]
        is_clicked = rng.random(items.shape) < click_model.compute_probabilities(logits).numpy()
        coordinates = (is_clicked.nonzero()[0], items[is_clicked])
        ones = np.ones(len(coordinates[0]), dtype=np.float32)
        chunks.append(coo_array((ones, coordinates), shape=(len(user_factors), n_items)).tocsr())
    return vstack(chunks)


def _solve_intercept(logits: Tensor, mean_probability: float) -> float:
    """Return the constant to add to `logits` so that their sigmoid has `mean_probability`, by bisection."""
    target_logit = math.log(mean_probability / (1 - mean_probability))
    lower = target_logit - float(logits.max())
    upper = target_logit - float(logits.min())
    for _ in range(_BISECTION_STEPS):
        middle = (lower + upper) / 2
        if (logits + middle).sigmoid().mean() < mean_probability:
            lower = middle
        else:
            upper = middle
    return (lower + upper) / 2
