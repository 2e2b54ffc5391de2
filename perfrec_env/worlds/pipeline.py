"""Builds a world from a data set: selects users and items, and fits the ground truth."""

import re
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from perfrec_env.data.dataset import Dataset, IndexArray, Pairs, get_row_indices
from perfrec_env.data.log import format_count, format_examples
from perfrec_env.data.settings import BuildSettings, format_option, resolve_min_interactions
from perfrec_env.relevance.fitting.clicks import fit_clicks
from perfrec_env.relevance.fitting.fitting import fit_relevance
from perfrec_env.worlds.popular_candidates import select_popular_candidates
from perfrec_env.worlds.world_data import WorldData

_PLAIN_INTEGER = re.compile(r"0|[1-9][0-9]{0,17}")
_SUGGESTED_THRESHOLDS = (50, 20, 10, 5, 2)


def build_world[WorldType: WorldData](
    world_type: type[WorldType], dataset: Dataset, settings: BuildSettings
) -> WorldType:
    """Build a world from a data set.

    Args:
        world_type: The class to create.
        dataset: The items, likes and dislikes. The build appends its notes to `dataset.log`.
        settings: The build settings.

    Returns:
        A full-catalog world if `settings.full_catalog` is set, and otherwise one with candidate lists.
    """
    like_counts = np.diff(dataset.pairs.positive.indptr).astype(np.int64)
    settings = resolve_min_interactions(settings, like_counts)
    if settings.full_catalog:
        return _build_full_catalog_world(world_type, dataset, settings)
    return _build_candidate_world(world_type, dataset, settings, like_counts)


def _build_candidate_world[WorldType: WorldData](
    world_type: type[WorldType], dataset: Dataset, settings: BuildSettings, like_counts: IndexArray
) -> WorldType:
    if dataset.lists is None:
        threshold = settings.interaction_threshold
        users = _select_active_users(dataset, like_counts, threshold, "min_interactions")
        candidates = select_popular_candidates(dataset.pairs.positive[users], settings.n_candidates)
        drop_reason = _format_threshold_reason(threshold)
    else:
        users, candidates = _select_custom_candidates(dataset, dataset.lists, like_counts)
        drop_reason = f"without a list in {dataset.lists.source}"
    items = np.unique(np.concatenate(candidates))
    dataset.log.record_dropped(len(like_counts) - len(users), "user", drop_reason)
    dataset.log.record_dropped(len(dataset.catalog.ids) - len(items), "item", "on no list")

    training_users = _select_active_users(
        dataset, like_counts, settings.training_threshold, "min_training_interactions"
    )
    fit = fit_relevance(dataset, training_users, settings)
    return world_type.from_arrays(
        fit.features[items],
        [np.searchsorted(items, user_candidates).tolist() for user_candidates in candidates],
        fit.preferences[users],
        user_ids=_select_ids(dataset.pairs.user_ids, users),
        item_ids=_select_ids(dataset.catalog.ids, items),
        relevance_fn=fit.relevance_fn,
        judge=fit.judge,
        provenance=_create_provenance(dataset, settings, fit.feature_names, fit.quality),
    )


def _build_full_catalog_world[WorldType: WorldData](
    world_type: type[WorldType], dataset: Dataset, settings: BuildSettings
) -> WorldType:
    if dataset.lists is not None:
        raise ValueError(
            f"{format_option('candidates')} has no effect with {format_option('full_catalog')}, "
            "where any item can be shown to any user. Remove one of them."
        )
    likes = dataset.pairs.positive
    threshold = settings.interaction_threshold
    users, items = _select_core(likes, threshold)
    if min(len(users), len(items)) < 2:
        raise dataset.log.create_error(
            f"Too few interactions in {dataset.pairs.source} for a full-catalog world: {len(users)} users "
            f"and {len(items)} items have at least {threshold} among each other, and it needs two of each. "
            f"Lower {format_option('min_interactions')}, or add ratings."
        )
    kept_likes = likes[users][:, items]
    drop_reason = _format_threshold_reason(threshold)
    dataset.log.record_dropped(likes.shape[0] - len(users), "user", drop_reason)
    dataset.log.record_dropped(likes.shape[1] - len(items), "item", drop_reason)
    dataset.log.record_dropped(likes.nnz - kept_likes.nnz, "interaction", "of dropped users and items")

    fit = fit_clicks(dataset, users, items, settings)
    statistics = {
        "kept": {"users": len(users), "items": len(items), "interactions": int(kept_likes.nnz)},
        "total": {"users": likes.shape[0], "items": likes.shape[1], "interactions": int(likes.nnz)},
        "feature_variance_fraction": fit.feature_variance_fraction,
        "learned_features": fit.learned_features,
    }
    return world_type.from_arrays(
        fit.features,
        None,
        fit.preferences,
        user_ids=_select_ids(dataset.pairs.user_ids, users),
        item_ids=_select_ids(dataset.catalog.ids, items),
        click_model=fit.click_model,
        interactions=kept_likes,
        provenance=_create_provenance(dataset, settings, fit.feature_names, statistics),
    )


def _select_core(likes: csr_array[np.bool_], threshold: int) -> tuple[IndexArray, IndexArray]:
    """Return the k-core: the most users and items that all have `threshold` likes among each other."""
    users = np.arange(likes.shape[0])
    items = np.arange(likes.shape[1])
    while True:
        is_user_kept = np.diff(likes.indptr) >= threshold
        is_item_kept = np.bincount(likes.indices, minlength=len(items)) >= threshold
        if is_user_kept.all() and is_item_kept.all():
            return users, items
        users = users[is_user_kept]
        items = items[is_item_kept]
        likes = likes[is_user_kept][:, is_item_kept]


def _select_active_users(
    dataset: Dataset, like_counts: IndexArray, threshold: int, option_name: str
) -> IndexArray:
    """Return the users with `threshold` likes, or raise an error that suggests values for `option_name`."""
    users = np.flatnonzero(like_counts >= threshold)
    if len(users) >= 2:
        return users
    problem = (
        f"Too few active users in {dataset.pairs.source}: {len(users)} of {len(like_counts):,} have at least "
        f"{format_count(threshold, 'interaction')}, and a world needs two."
    )
    if np.count_nonzero(like_counts) < 2:
        raise dataset.log.create_error(f"{problem} Check the ratings and {format_option('positive_above')}.")
    max_threshold = int(np.sort(like_counts)[-2])
    thresholds = [max_threshold, *(value for value in _SUGGESTED_THRESHOLDS if value < max_threshold)]
    suggestions = [f"{value} keeps {np.count_nonzero(like_counts >= value):,}" for value in thresholds[:4]]
    raise dataset.log.create_error(f"{problem} Lower {format_option(option_name)}: {', '.join(suggestions)}.")


def _select_custom_candidates(
    dataset: Dataset, lists: Pairs, like_counts: IndexArray
) -> tuple[IndexArray, list[list[int]]]:
    """Return the users who have both a like and a list in `lists`, and their lists."""
    user_indices = {
        user_id: index for index, user_id in enumerate(dataset.pairs.user_ids) if like_counts[index]
    }
    unknown_ids = [user_id for user_id in lists.user_ids if user_id not in user_indices]
    dataset.log.record_dropped(
        len(unknown_ids), "user", f"of {lists.source} without interactions: {format_examples(unknown_ids)}"
    )
    candidates_by_user = {
        user_indices[user_id]: get_row_indices(lists.positive, row).tolist()
        for row, user_id in enumerate(lists.user_ids)
        if user_id in user_indices
    }
    if not candidates_by_user:
        raise dataset.log.create_error(
            f"No list in {lists.source} has a known user and item. Use the ids of {dataset.pairs.source}."
        )
    dataset.log.chosen.append(f"Lists are taken whole from {lists.source}, for any user with an interaction")
    return np.array(list(candidates_by_user)), list(candidates_by_user.values())


def _select_ids(all_ids: Sequence[str], indices: IndexArray) -> list[int] | list[str]:
    """Return the ids at `indices`, as integers if all of them convert without loss."""
    ids = [all_ids[index] for index in indices]
    if all(map(_PLAIN_INTEGER.fullmatch, ids)):
        return list(map(int, ids))
    return ids


def _format_threshold_reason(threshold: int) -> str:
    return f"with fewer than {format_count(threshold, 'interaction')} (min_interactions)"


def _create_provenance(
    dataset: Dataset, settings: BuildSettings, feature_names: list[str], statistics: dict[str, Any]
) -> dict[str, Any]:
    return {
        "source": dataset.source,
        "settings": asdict(settings),
        "feature_names": feature_names,
        "interactions": int(dataset.pairs.positive.nnz),
        "ratings_sketch": list(dataset.pairs.user_hashes),
        **statistics,
        "chosen": dataset.log.chosen,
        "dropped": dataset.log.dropped,
    }
