import math

import pytest

from env_helpers import create_reset_env
from perfrec_env import World


def test_unshown_item_exits_permanently_and_still_counts_in_ideal_dcg():
    world = World.from_arrays([[1, 0], [0, 1]], [[0, 1]], [[0, 1]])
    env = create_reset_env(world, k=1, alpha=math.inf, exit_threshold=0.3)
    assert [env.step([[1, 0]])[0]["candidate_mask"].sum() for _ in range(2)] == [2, 1]  # Exposure ½, then ¼.
    observation, _, _, _, info = env.step([[0, 1]])
    assert info["ndcg"] == pytest.approx(1 / 3)
    assert observation["label_mask"].sum() == 1


def test_exits_that_shorten_a_slate_lower_the_reward():
    # User 1 is never shown item 2, so it exits, and user 0 keeps one of three pairs.
    world = World.from_arrays(
        [[1, 0], [-1, 0], [0, 1], [0.1, -1], [-0.1, -1]], [[0, 1, 2], [0, 2, 3, 4]], [[1, 0]] * 2
    )
    env = create_reset_env(world, k=3, alpha=math.inf, exit_threshold=0.8)
    first, second = (env.step([[1, 0], [0, -1]])[4] for _ in range(2))
    assert second["diversity"] - first["diversity"] == pytest.approx((1 / 3 - 2 / 3) / 2, abs=1e-6)
    assert second["user_rewards"][0] < first["user_rewards"][0]


def test_entrant_replaces_exited_item_with_reset_memory():
    world = World.from_arrays([[1, 0], [0, 1], [-1, 0]], [[0, 1]], [[1, 0]])
    env = create_reset_env(world, k=1, alpha=[math.inf, 2, 2], exit_threshold=0.3, entry_rate=1)
    candidate_counts = [env.step([[1, 0]])[0]["candidate_mask"].sum() for _ in range(3)]
    assert candidate_counts == [2, 1, 2]  # Exposure ½, then ¼, then one round without the item.
    assert env.state.memory["item_exposure"][1] == 1
    assert env.state.features[1].tolist() in world.item_features.tolist()
    assert env.step([[1, 0]])[0]["candidate_mask"].all()


def test_entrants_arrive_at_entry_rate_with_features_from_initial_catalog():
    world = World.from_arrays([[1, 0]] * 1000 + [[0, 1]] * 3001, [range(4001)], [[1, 0]])
    env = create_reset_env(world, k=1, alpha=math.inf, exit_threshold=0.9, entry_rate=0.3)
    assert env.step([[1, 0]])[0]["candidate_mask"].sum() == 1
    observation = env.step([[1, 0]])[0]
    entrants = observation["item_features"][observation["candidates"][observation["candidate_mask"]]]
    assert len(entrants) / 4000 == pytest.approx(0.3, abs=0.03)
    assert entrants[:, 0].mean() == pytest.approx(0.25, abs=0.03)
