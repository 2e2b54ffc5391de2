"""Selecting users, candidates and negatives when a world is built from data."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.sparse import csr_array

from perfrec_env import PerformativeRecEnv
from perfrec_env.relevance.fitting.history import History
from perfrec_env.relevance.fitting.negatives import sample_negatives
from perfrec_env.worlds.popular_candidates import select_popular_candidates


def select_greedily(interactions, length):
    lists = [[] for _ in interactions]
    remaining_items = list(range(interactions.shape[1]))
    while remaining_items:
        unfilled = [user for user, items in enumerate(lists) if len(items) < length]
        item = max(remaining_items, key=lambda item: sum(interactions[user, item] for user in unfilled))
        remaining_items.remove(item)
        for user in unfilled:
            if interactions[user, item]:
                lists[user].append(item)
    return lists


@pytest.mark.parametrize("seed", range(20))
def test_popular_candidates_match_a_plain_loop(seed):
    rng = np.random.default_rng(seed)
    interactions = rng.random((rng.integers(1, 15), rng.integers(1, 25))) < rng.random()
    length = rng.integers(1, 8)
    assert select_popular_candidates(csr_array(interactions), length) == select_greedily(interactions, length)


def test_active_users_get_popular_items_and_the_mean_of_all_their_items(ratings, items, build, lists_of):
    unfiltered_world = build(ratings, items)
    ratings = ratings.iloc[1:]  # User 1 now has nine.
    world = build(ratings, items, min_interactions=10, n_candidates=3, ground_truth="paper")
    interactions = pd.crosstab(ratings.user_id, ratings.item_id).to_numpy()[1:]
    expected = {
        user + 2: {item + 1 for item in row} for user, row in enumerate(select_greedily(interactions, 3))
    }
    assert lists_of(world) == expected
    assert list(world.item_ids) == sorted(set().union(*expected.values()))
    np.testing.assert_allclose(
        world.preferences, interactions @ unfiltered_world.item_features / 10, atol=1e-6
    )


def test_ratings_at_or_below_the_threshold_are_no_interactions(ratings, items, build, lists_of):
    liked = ratings[ratings.rating > 3].groupby("user_id").item_id.agg(set).to_dict()
    with_dislikes = pd.concat([ratings, ratings.assign(rating=1)])
    assert lists_of(build(with_dislikes, items, positive_above=3)) == liked


@pytest.mark.parametrize("values", [(0, 1), (False, True), ("no", "yes"), (-1, 1)])
def test_a_binary_outcome_needs_no_threshold(values, ratings, items, build):
    clicks = ratings[["user_id", "item_id"]].assign(clicked=[values[rating > 3] for rating in ratings.rating])
    assert build(clicks, items).fingerprint == build(ratings, items, positive_above=3).fingerprint


def test_unknown_outcome_value_is_an_error(ratings, items, build):
    with pytest.raises(ValueError, match="row 120, column 'rating': 'maybe'"):
        build(ratings.assign(rating=[0, 1] * 59 + [0, "maybe"]), items)


def test_ratings_are_optional(ratings, items, build):
    assert build(ratings[["user_id", "item_id"]], items).fingerprint == build(ratings, items).fingerprint


@pytest.mark.parametrize(
    "lists",
    [
        "user_id,item_id\n1,3\n1,4\n1,4\n2,5\n2,99\n77,1\n",
        "user,candidates\n2,5|99\n1,4|3\n77,1\n",
        '{"user": 1, "items": [3, 4]}\n{"user": 2, "items": [5, 99]}\n{"user": 77, "items": [1]}\n',
    ],
)
def test_custom_candidates_are_not_truncated(lists, ratings, items, build, write, lists_of, notes):
    world = build(ratings, items, candidates=write("lists.txt", lists), n_candidates=1)
    assert lists_of(world) == {1: {3, 4}, 2: {5}}
    assert "1 user of lists.txt without interactions: '77'" in notes(world)
    assert "1 row of lists.txt for 1 item not among" in notes(world)


def test_too_few_active_users_names_the_counts_and_the_option(ratings, items, build):
    with pytest.raises(ValueError, match=r"0 of 12 have at least 100 .*--min-interactions.*10 keeps 12"):
        build(ratings, items, min_interactions=100)
    with pytest.raises(ValueError, match=r"0 of 12 have at least 11 .*--min-training-interactions"):
        build(ratings, items, min_training_interactions=11)


def test_users_without_unseen_items_are_insufficient(items, build):
    complete = pd.DataFrame([(user, item) for user in range(3) for item in items.item_id])
    with pytest.raises(ValueError, match="too small to learn relevance"):
        build(complete, items)


@pytest.mark.parametrize(
    "options",
    [
        {"n_candidates": 0},
        {"max_features": 2.5},
        {"positive_above": np.nan},
        {"decimal": ";"},
        {"n_candidate": 3},
    ],
)
def test_a_bad_option_is_named(options, ratings, items, build):
    with pytest.raises(ValueError, match=next(iter(options))):
        build(ratings, items, **options)


def sample_all_negatives(positive, negative=None, coordinates=None):
    positive = np.array(positive, dtype=bool)
    negative = np.zeros_like(positive) if negative is None else np.array(negative, dtype=bool)
    history = History(csr_array(positive * 1.0), csr_array(negative * 1.0))
    return sample_negatives(history, np.arange(len(positive)), coordinates, np.random.default_rng(0))


def test_negatives_are_unseen_items_in_proportion_to_popularity():
    positive = [[0, 1, 0, 0, 1, 0]] * 3000 + [[1, 0, 0, 1, 0, 0], [0, 0, 0, 1, 0, 1]]
    fractions = np.bincount(np.concatenate(sample_all_negatives(positive)[:3000]), minlength=6) / 6000
    np.testing.assert_allclose(fractions, [0.25, 0, 0, 0.5, 0, 0.25], atol=0.02)
    assert not fractions[[1, 2, 4]].any()


def test_dislikes_are_the_first_negatives():
    negatives = sample_all_negatives([[1, 1, 0, 0], [0, 0, 0, 1]], negative=[[0, 0, 1, 0], [1, 0, 0, 0]])
    assert [items.tolist() for items in negatives] == [[2, 3], [0]]


def test_negatives_are_the_nearest_unseen_items_by_great_circle_distance():
    rng = np.random.default_rng(0)
    degrees = np.column_stack([rng.uniform(50, 85, 60), rng.uniform(-180, 180, 60)])
    visited = rng.random((10, 60)) < np.linspace(0.1, 0.9, 10)[:, None]
    lat, lon = np.radians(degrees).T
    haversine = np.sin((lat[:, None] - lat) / 2) ** 2
    haversine += np.outer(np.cos(lat), np.cos(lat)) * np.sin((lon[:, None] - lon) / 2) ** 2
    for interactions, negatives in zip(
        visited, sample_all_negatives(visited, coordinates=degrees), strict=True
    ):
        assert sorted(negatives) == sorted(
            np.where(interactions, np.inf, haversine[interactions]).argmin(axis=1)
        )


def test_coordinates_choose_negatives_and_are_no_features(ratings, items, build, notes):
    world = build(ratings, items.assign(Latitude=[None, *range(19)], lng=range(20)), ground_truth="paper")
    np.testing.assert_array_equal(world.item_features, build(ratings, items).item_features)
    assert "nearest unvisited places" in notes(world)


def create_two_cluster_tables():
    """Return ratings and items in which even users like even items, and odd users like odd items."""
    rng = np.random.default_rng(0)
    users = np.repeat(np.arange(200), 15)
    ratings = pd.DataFrame({"user": users, "item": 2 * rng.integers(200, size=len(users)) + users % 2})
    return ratings, pd.DataFrame({"id": range(400), "genre": ["jazz", "rock"] * 200})


@pytest.mark.parametrize("ground_truth", ["calibrated", "paper"])
def test_ground_truth_learns_preferences_and_labels_an_env(ground_truth, build, full_training):
    world = build(*create_two_cluster_tables(), ground_truth=ground_truth)
    assert world.provenance["held_out_accuracy"] > 0.7  # Half the negatives are of the user's own cluster.
    assert world.provenance["held_out_examples"] == pytest.approx(
        0.2 * world.provenance["interactions"], rel=0.1
    )
    labels = world.relevance_fn(
        torch.tensor(world.item_features[None, :2]), torch.tensor(world.preferences[:2])
    )
    is_same_cluster = np.equal.outer([0, 1], np.array(world.item_ids[:2]) % 2)
    np.testing.assert_allclose(labels, np.where(is_same_cluster, 2 / 3, 0), atol=0.1)
    env = PerformativeRecEnv(world=world, k=3)
    env.reset(seed=0)
    assert env.step(world.preferences)[4]["relevance"] == pytest.approx(2 / 3, abs=0.1)


def test_building_neither_reads_nor_changes_global_state(ratings, items, build, tmp_path, monkeypatch):
    expected = build(ratings, items).fingerprint
    monkeypatch.setenv("PERFREC_CACHE", str(tmp_path / "other"))
    with torch.random.fork_rng(), torch.inference_mode():
        state = torch.manual_seed(123).get_state()
        assert build(ratings, items).fingerprint == expected
        assert torch.equal(torch.get_rng_state(), state)
    assert build(ratings, items, build_seed=1).fingerprint != expected
