"""Synthetic worlds with candidate lists: their graphs, vectors, clusters and options."""

import itertools

import numpy as np
import pytest
from scipy import stats

from perfrec_env import World

NO_SPREAD = {"n_users": 64, "n_items": 27, "n_features": 12, "preference_spread": 0, "item_spread": 0}


@pytest.mark.parametrize(("n_items", "n_candidates"), [(12, 5), (40, 38)])
def test_uniform_candidates_are_distinct_and_uniform_at_every_position(n_items, n_candidates):
    candidates = World.synthetic(n_users=6000, n_items=n_items, n_candidates=n_candidates).candidates
    assert (np.diff(np.sort(candidates)) > 0).all()
    for items in candidates.T:
        assert stats.chisquare(np.bincount(items, minlength=n_items)).pvalue > 1e-4


def test_blocks_are_disjoint_until_swapped():
    unswapped = World.synthetic(graph="blocks").candidates
    swapped_once = World.synthetic(graph="blocks", swaps=1).candidates
    swapped_often = World.synthetic(graph="blocks", swaps=2000).candidates
    np.testing.assert_array_equal(np.unique(np.sort(unswapped), axis=0), np.arange(50).reshape(5, 10))
    assert (unswapped != swapped_once).sum() == 2
    assert (np.bincount(swapped_often.ravel()) == 40).all()


def test_vectors_follow_the_papers_distribution():
    world = World.synthetic(n_users=5000, item_center=-1, item_spread=0.01)
    angles = np.arctan2(world.preferences[:, 1], world.preferences[:, 0])
    assert (angles.mean(), angles.std()) == pytest.approx((np.pi / 4, 0.1), abs=0.005)
    np.testing.assert_allclose(world.item_features, -(0.5**0.5), atol=0.05)


@pytest.mark.parametrize(("main_share", "expected_sizes"), [(0.375, [5] * 8 + [24]), (0, [7] * 8 + [8])])
def test_users_and_items_are_divided_among_the_same_centers(main_share, expected_sizes):
    world = World.synthetic(0, **NO_SPREAD, n_clusters=9, main_share=main_share)
    centers, sizes = np.unique(world.preferences, axis=0, return_counts=True)
    assert sorted(sizes) == expected_sizes
    assert (world.item_features @ centers.T > 0.9999).sum(0).tolist() == [3] * 9


def test_clusters_are_independent_of_direction_and_index():
    worlds = [World.synthetic(seed, **NO_SPREAD, n_clusters=9, main_share=0.375) for seed in range(60)]
    preferences = np.stack([world.preferences for world in worlds])
    features = np.stack([world.item_features for world in worlds])
    assert np.linalg.norm(preferences.mean((0, 1))) < 0.12
    is_in_main_cluster = (preferences @ preferences.mT > 0.9999).sum(-1) == 24
    assert is_in_main_cluster.mean(0) == pytest.approx(0.375, abs=0.25)
    assert (preferences @ features.mT > 0.9999).mean(0).max() < 0.35


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"main_share": 0.5}, "main_share has no effect.*n_clusters"),
        ({"main_share": 1e-9, "n_clusters": 3}, "main_share=1e-09"),
        ({"swaps": 3}, "swaps=3 has no effect"),
        ({"n_clusters": 201}, "n_clusters"),
        ({"n_users": 10**400}, "n_users"),
        ({"n_features": 2**31 - 1}, "GB of memory"),
        ({"item_spread": 1e31}, "item_spread"),
        ({"item_spread": 0, "item_center": 0}, "item_spread=0.0 and item_center=0.0"),
        ({"item_spread": 1e-60, "item_center": 1e-50}, "zero vector"),
    ],
)
def test_invalid_or_ineffective_option_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        World.synthetic(0, **options)


@pytest.mark.parametrize("n_features", [1, 2, 40])
def test_extreme_scales_give_unit_vectors(n_features):
    for spread, center in itertools.product([0, 1e-30, 1e30], [-1e30, 1e-30]):
        world = World.synthetic(
            n_features=n_features, item_spread=spread, preference_spread=spread, item_center=center
        )
        for vectors in (world.item_features, world.preferences):
            np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-5)
