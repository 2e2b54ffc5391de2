import math

import numpy as np
import pytest

from env_helpers import create_reset_env, sample_action
from perfrec_env import World


def compute_response(**options):
    env = create_reset_env(**options)
    observation, *_ = env.step(sample_action(env))
    return observation["item_features"]


def test_creators_with_higher_cost_move_less():
    env = create_reset_env(World.from_arrays([[0, 1]] * 3, [[0, 1, 2]], [[1, 0]]), alpha=[0, 0.5, math.inf])
    np.testing.assert_allclose(
        env.step([[1, 0]])[0]["item_features"], [[1, 0], [0.5**0.5] * 2, [0, 1]], atol=1e-6
    )


def test_exposure_competition_at_high_temperature_equals_best_response():
    expected = compute_response()
    np.testing.assert_allclose(compute_response(exposure_temperature=1e5), expected, atol=1e-3)
    assert np.abs(compute_response(exposure_temperature=0.1) - expected).max() > 0.1


def test_competing_creators_move_towards_indifferent_user():
    world = World.from_arrays([[1, 0], [0, 1]], [[0, 1]] * 2, [[1, 0]] * 2)
    features = create_reset_env(world, alpha=0, exposure_temperature=0.05).step([[1, 1], [1, -1]])[0][
        "item_features"
    ]
    np.testing.assert_allclose(features, np.full((2, 2), 0.5**0.5), atol=1e-5)


@pytest.mark.parametrize("temperature", [None, 1e5])
def test_shown_audience_has_only_users_who_were_shown_the_item(temperature):
    world = World.from_arrays([[1, 0], [0, 1], [-1, 0]], [range(3)] * 2, [[1, 0]] * 2)
    env = create_reset_env(world, k=1, alpha=0, audience="shown", exposure_temperature=temperature)
    features = env.step([[4, 3], [3, 4]])[0]["item_features"]
    np.testing.assert_allclose(features, [[0.8, 0.6], [0.6, 0.8], [-1, 0]], atol=1e-6)


def test_clicked_audience_has_only_users_who_clicked():
    # Both users are shown item 0. Their click probabilities are 1 and 0.
    world = World.from_arrays([[1, 0], [-1, 0]], [[0, 1]] * 2, [[1, 0], [-1, 0]])
    features = create_reset_env(world, k=1, alpha=0, audience="clicked").step([[4, 3], [3, -4]])[0][
        "item_features"
    ]
    np.testing.assert_allclose(features, [[0.8, 0.6], [-1, 0]], atol=1e-6)


@pytest.mark.parametrize("ranker", ["mmr", "max_flow"])
@pytest.mark.parametrize(("audience", "expected_to_differ"), [("candidates", False), ("shown", True)])
def test_ranker_changes_best_response_only_through_audience(ranker, audience, expected_to_differ):
    options = {"preset": "SyntheticTopK", "n_users": 10, "audience": audience}
    differs = compute_response(ranker=ranker, **options) != compute_response(ranker="top_k", **options)
    assert differs.any() == expected_to_differ
