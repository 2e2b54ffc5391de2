"""Full-catalog worlds: their click model, history and synthetic generator."""

import math

import numpy as np
import pytest
import torch

from perfrec_env import World
from perfrec_env.relevance import create_click_model

CLICK_MODEL = create_click_model(
    projection=2 * torch.eye(2),
    user_biases=torch.tensor([-1.0, -2.0]),
    item_biases=torch.tensor([0.0, 0.3, 0.6]),
    user_id_factors=torch.tensor([[1.0], [-1.0]]),
    item_id_factors=torch.tensor([[0.5], [0.0], [1.0]]),
)
ARGUMENTS = {
    "item_features": [[1, 0], [0, 1], [3, 4]],
    "candidates": None,
    "preferences": [[1, 0], [0, 0.5]],
    "click_model": CLICK_MODEL,
    "interactions": [[3, 0, -1], [0, 1, 1]],
}


def compute_probabilities(world, features=None, item_attributes=None):
    model = world.click_model
    features = torch.tensor(world.item_features) if features is None else features
    item_attributes = model.item_attributes if item_attributes is None else item_attributes
    user_factors = model.compute_user_factors(torch.tensor(world.preferences))
    item_factors = model.compute_item_factors(features, item_attributes)
    return model.compute_probabilities(user_factors @ item_factors.mT)


def test_logit_is_the_sum_of_feature_term_id_factors_and_biases():
    world = World.from_arrays(**ARGUMENTS)
    expected_logits = torch.tensor([[3.5, -0.7, 3.0], [-2.5, 0.3, -0.8]])
    torch.testing.assert_close(compute_probabilities(world), expected_logits.sigmoid())
    # An entrant has the mean id factor, 0.5, and the mean bias, 0.3.
    entrant = compute_probabilities(world, torch.tensor([[0.0, 1.0]]), CLICK_MODEL.entrant_attributes[None])
    torch.testing.assert_close(entrant, torch.tensor([[-0.2], [-0.2]]).sigmoid())


def test_click_model_accepts_batch_axes():
    world = World.from_arrays(**ARGUMENTS)
    features = torch.tensor(world.item_features)
    batched = compute_probabilities(world, torch.stack([features, -features]))
    torch.testing.assert_close(batched[1], compute_probabilities(world, -features))


def test_interactions_are_a_copy_with_ones_at_the_positive_entries():
    world = World.from_arrays(**ARGUMENTS)
    world.interactions.data[:] = 7
    assert world.interactions.format == "csr"
    assert world.interactions.toarray().tolist() == [[1, 0, 0], [0, 1, 1]]
    assert world.candidates.shape == (2, 0)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"interactions": None}, "needs interactions"),
        ({"interactions": [[1, 0]]}, r"shape \(1, 2\). Pass \(2, 3\)"),
        ({"click_model": None}, "needs a ClickModel"),
        ({"click_model": CLICK_MODEL.select_users(torch.tensor([0]))}, r"user_attributes .* shape \(2, 5\)"),
        ({"click_model": CLICK_MODEL.with_user_biases(torch.tensor([0, math.nan]))}, "must be finite"),
        ({"candidates": [[0], [1]]}, "candidates=None"),
    ],
)
def test_malformed_argument_is_named(overrides, message):
    with pytest.raises(ValueError, match=message):
        World.from_arrays(**ARGUMENTS | overrides)


def test_fingerprint_covers_history_and_click_model_and_survives_saving(tmp_path):
    world = World.from_arrays(**ARGUMENTS)
    world.save(tmp_path / "a.world")
    assert World.load(tmp_path / "a.world").fingerprint == world.fingerprint
    for overrides in ({"interactions": np.eye(2, 3)}, {"click_model": CLICK_MODEL.with_user_biases(0)}):
        assert World.from_arrays(**ARGUMENTS | overrides).fingerprint != world.fingerprint


def test_split_keeps_each_users_history_and_click_probabilities():
    world = World.synthetic_platform(n_users=20, n_items=30)
    for subset in world.split_users(0.25):
        users = list(subset.user_ids)
        np.testing.assert_array_equal(subset.interactions.toarray(), world.interactions.toarray()[users])
        torch.testing.assert_close(compute_probabilities(subset), compute_probabilities(world)[users])


def test_synthetic_history_follows_the_click_model():
    world = World.synthetic_platform(seed=4, click_rate=0.1, history_length=10)
    probabilities = compute_probabilities(world).numpy().ravel()
    assert probabilities.mean() == pytest.approx(0.1, rel=0.03)
    # Each user examines 100 of the 400 items, with replacement.
    expected_likes = 1 - (1 - probabilities / 400) ** 100
    likes = world.interactions.toarray().ravel()
    for pairs in np.array_split(probabilities.argsort(), 4):
        expected_count = float(expected_likes[pairs].sum())
        assert likes[pairs].sum() == pytest.approx(expected_count, abs=4 * expected_count**0.5)


def test_synthetic_platform_is_seeded_and_has_a_long_tail():
    world = World.synthetic_platform(seed=1)
    assert world.fingerprint == World.synthetic_platform(seed=1).fingerprint
    assert world.fingerprint != World.synthetic_platform(seed=2).fingerprint
    popularity = np.sort(world.interactions.sum(axis=0))
    assert popularity[-80:].sum() > popularity[:200].sum() * 1.5


@pytest.mark.parametrize(
    "options",
    [
        {"n_users": 1, "n_items": 2, "n_features": 1},
        {"history_length": 0},
        {"preference_spread": 1e30, "item_spread": 0, "popularity_spread": 10, "click_rate": 0.9},
        {"n_users": 3, "n_clusters": 10**9, "click_rate": 0.001},
    ],
)
def test_extreme_options_give_a_valid_platform(options):
    world = World.synthetic_platform(**options)
    assert compute_probabilities(world).isfinite().all()


@pytest.mark.parametrize("options", [{"n_candidates": 10}, {"n_users": 2**31 - 1}, {"click_rate": 0}])
def test_invalid_platform_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        World.synthetic_platform(**options)
