"""Interventions that change any recommender's slates."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array

from perfrec_agents.recommenders.click_log import IndexArray
from perfrec_agents.recommenders.protocol import ScoredSlates
from perfrec_env import Rules
from perfrec_env.dynamics.step import create_initial_state
from perfrec_env.ops.threads import limit_threads
from perfrec_env.ranking import MMR


def normalize_scores(pool: ScoredSlates) -> ScoredSlates:
    """Scale each user's scores to [0, 1], so that a weight means the same for every recommender."""
    is_valid = pool.items >= 0
    scores = np.where(is_valid, pool.scores, 0)
    if not np.isfinite(scores).all():
        raise ValueError("The recommender returned a score that is not finite. Return -1 for such an item.")
    lowest = np.min(scores, axis=1, keepdims=True, where=is_valid, initial=scores.max())
    score_range = np.max(scores - lowest, axis=1, keepdims=True, where=is_valid, initial=0)
    normalized = (scores - lowest) / np.where(score_range > 0, score_range, 1)
    return ScoredSlates(pool.items, np.where(is_valid, normalized, -np.inf))


def penalize_popularity(pool: ScoredSlates, like_counts: NDArray[Any], weight: float) -> ScoredSlates:
    """Re-rank by `(1 − weight)·score + weight·(1 − popularity)`.

    Args:
        pool: Each user's best items `(m, L)`, with normalised scores.
        like_counts: Each item's likes in the training data, `(n,)`. An item's popularity is its
            `log(1 + count)`, normalised within each user's pool as the scores are.
        weight: From 0 to 1.

    Returns:
        The pool in its new order, with the new scores.
    """
    is_valid = pool.items >= 0
    rarity = normalize_scores(ScoredSlates(pool.items, -np.log1p(like_counts, dtype=np.float64)[pool.items]))
    scores = np.full(pool.scores.shape, -np.inf)
    scores[is_valid] = (1 - weight) * pool.scores[is_valid] + weight * rarity.scores[is_valid]
    order = np.argsort(-scores, axis=1, kind="stable")
    return ScoredSlates(
        np.take_along_axis(pool.items, order, axis=1), np.take_along_axis(scores, order, axis=1)
    )


def select_by_mmr(
    pool: ScoredSlates, features: NDArray[np.float32], weight: float, rules: Rules
) -> IndexArray:
    """Select slates from a pool with the env's `MMR` ranker.

    Args:
        pool: Each user's best items `(m, L)`, with normalised scores.
        features: The item features `(n, d)`.
        weight: The weight of diversity, from 0 to 1.
        rules: The env's public rules.

    Returns:
        Slates `(m, k)`, padded with -1.
    """
    mask = torch.from_numpy(pool.items >= 0)
    scores = torch.from_numpy(pool.scores).float().where(mask, 0)
    candidates = torch.from_numpy(pool.items).clamp_min(0)
    with limit_threads(pool.items.size * features.shape[-1]):
        unused = torch.zeros(())
        state = create_initial_state(rules, torch.tensor(features), unused, candidates, mask, unused, scores)
        positions = MMR(weight)(scores, state, rules).numpy()
    return np.where(positions >= 0, np.take_along_axis(pool.items, positions, axis=1), -1)


def insert_new_items(
    slates: IndexArray,
    item_weights: NDArray[np.float64],
    slot_count: int,
    exclude: csr_array[Any],
    rng: np.random.Generator,
) -> None:
    """Fill the last positions of every slate with randomly sampled new items, in place.

    Args:
        slates: `(m, k)`.
        item_weights: Each item's sampling weight `(n,)`, and 0 unless it is new.
        slot_count: The number of positions to fill.
        exclude: `(m, n)`, non-zero where an item must not be shown to a user.
        rng: The random number generator.
    """
    if not item_weights.any():
        return
    user_count, slate_size = slates.shape
    for position in range(slate_size - slot_count, slate_size):
        items = rng.choice(len(item_weights), size=(user_count,), p=item_weights / item_weights.sum())
        _replace_items(slates, position, np.arange(user_count), items, exclude)


class ExposureFloor:
    """Guarantees every active item a minimum number of impressions, on average over the rounds.

    An item that falls short is inserted at the lowest positions of randomly chosen users' slates.

    Args:
        fraction: The minimum, as a fraction of an equal share of all impressions.
        item_count: `n`.
    """

    def __init__(self, fraction: float, item_count: int) -> None:
        self._fraction = fraction
        self._deficits = np.zeros(item_count)

    def insert_owed_items(
        self,
        slates: IndexArray,
        is_active: NDArray[np.bool_],
        exclude: csr_array[Any],
        rng: np.random.Generator,
    ) -> None:
        """Modify `slates (m, k)` in place, and carry any remaining deficit over to the next round."""
        user_count, slate_size = slates.shape
        minimum = self._fraction * slates.size / max(1, int(is_active.sum()))
        owed = (self._deficits + minimum) * is_active
        for position in reversed(range(slate_size)):
            shortfalls = np.floor(owed - self._count_impressions(slates)).clip(0).astype(np.int64)
            items = rng.permutation(np.repeat(np.arange(len(owed)), shortfalls))[:user_count]
            if not len(items):
                break
            # Positions whose own item is at or below its minimum are replaced last.
            surplus = self._count_impressions(slates) - owed
            is_needed = (slates[:, position] >= 0) & (surplus[slates[:, position]] < 1)
            users = np.argsort(is_needed + rng.random(user_count))[: len(items)]
            is_free = ~is_needed[users]
            _replace_items(slates, position, users[is_free], items[is_free], exclude)
        self._deficits = (owed - self._count_impressions(slates)).clip(0)

    def _count_impressions(self, slates: IndexArray) -> IndexArray:
        return np.bincount(slates[slates >= 0], minlength=len(self._deficits))


def _replace_items(
    slates: IndexArray, position: int, users: IndexArray, items: IndexArray, exclude: csr_array[Any]
) -> None:
    """Show `items[i]` to `users[i]` at `position`, unless it is excluded or already in that slate."""
    if len(users):
        is_allowed = (exclude[users, items] == 0) & (slates[users] != items[:, None]).all(axis=1)
        slates[users[is_allowed], position] = items[is_allowed]
