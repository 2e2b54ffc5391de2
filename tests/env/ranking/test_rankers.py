import itertools
import math

import numpy as np
import pytest
import torch

from env_helpers import create_reset_env, sample_action
from oracle import create_ragged_world
from perfrec_env import World, ranking


def test_mmr_skips_a_near_duplicate_that_bounded_greedy_must_take():
    world = World.from_arrays([[1, 0], [1, 0.01], [1, 0.02], [1, 0.03], [-0.2, 1]], [range(5)], [[1, 0]])
    shown = {}
    for ranker in "top_k", "mmr", "bounded_greedy":
        env = create_reset_env(world, k=2, alpha=math.inf, ranker=ranker)
        env.step([[1, 0.004]])
        shown[ranker] = env.shown_items()[0].tolist()
    assert shown == {"top_k": [0, 1], "mmr": [0, 4], "bounded_greedy": [0, 3]}


def test_random_ranker_ignores_scores_and_is_uniform():
    world = World.from_arrays(np.eye(4), [range(4)] * 2000, np.ones((2000, 4)))
    env = create_reset_env(world, k=2, ranker="random")
    env.step(np.tile([4, 3, 2, 1], (2000, 1)))
    np.testing.assert_allclose(env.exposure_counts(), 1000, atol=80)


@pytest.mark.parametrize("seed", range(15))
def test_max_flow_matches_brute_force(seed):
    rng = np.random.default_rng(seed)
    world = create_ragged_world(rng, n_users=6, n_items=9)
    k = 1 + seed % 2
    env = create_reset_env(world, k=k, alpha=math.inf, ranker="max_flow")
    action = rng.normal(size=3) + 0.2 * rng.normal(size=(6, 3))
    env.step(action)
    lists = zip(world.candidates, world.candidate_mask, action, strict=True)
    pools = [
        sorted(row[mask], key=lambda j, u=u: -u @ world.item_features[j])[: 2 * k] for row, mask, u in lists
    ]
    choices = itertools.product(*(itertools.combinations(pool, min(k, len(pool))) for pool in pools))
    shown = [row[row >= 0].tolist() for row in env.shown_items()]
    assert len(set().union(*shown)) == max(len(set().union(*choice)) for choice in choices)
    for items, pool in zip(shown, pools, strict=True):
        assert len(items) == min(k, len(pool))
        assert items == [item for item in pool if item in items]


@pytest.mark.parametrize("transform", [lambda s: s * 1e20, lambda s: s + 2, lambda s: s * 1e-20, torch.exp])
def test_top_k_is_invariant_to_monotonic_transforms(transform):
    default_env = create_reset_env(k=3)
    transformed_env = create_reset_env(
        k=3, ranker=lambda scores, state, rules: ranking.top_k(transform(scores), state, rules)
    )
    rewards = [env.step(sample_action(env))[1] for env in (default_env, transformed_env)]
    assert rewards[0] == pytest.approx(rewards[1], abs=1e-5)


@pytest.mark.parametrize("ranker", ["mmr", "bounded_greedy", "max_flow"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_value_that_masks_a_candidate_does_not_change_the_slates(ranker, dtype):
    slates = []
    for mask_value in -100, -1e9, np.finfo(dtype).min:
        env = create_reset_env(k=3, action="scores", ranker=ranker)
        scores = np.random.default_rng(0).random(env.action_space.shape).astype(dtype)
        scores[:, -1] = mask_value
        env.step(scores)
        slates.append(env.shown_items().tolist())
    assert slates[0] == slates[1] == slates[2]
