"""Building full-catalog worlds from invented ratings whose true like probabilities are known."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.sparse import csr_array

from perfrec_env import World
from perfrec_env.data.summary import describe
from perfrec_env.relevance.fitting import autoencoder

N_USERS = 200
N_ITEMS = 90
SAME_GENRE = np.equal.outer(np.arange(N_USERS) % 3, np.arange(N_ITEMS) % 3)
LIKE_PROBABILITIES = np.where(SAME_GENRE, 0.4, 0.05) * np.linspace(0.5, 1.5, N_ITEMS)
LIKES = np.random.default_rng(0).random(SAME_GENRE.shape) < LIKE_PROBABILITIES
ITEMS = pd.DataFrame({"item_id": range(N_ITEMS), "genre": ["jazz", "rock", "folk"] * 30})


def convert_to_ratings(likes):
    return pd.DataFrame(np.argwhere(likes), columns=["user_id", "item_id"])


def compute_logits(world, features=None, preferences=None):
    model = world.click_model
    features = torch.tensor(world.item_features if features is None else features)
    preferences = torch.tensor(world.preferences if preferences is None else preferences)
    item_factors = model.compute_item_factors(features, model.item_attributes)
    return (model.compute_user_factors(preferences) @ item_factors.T).numpy()


@pytest.fixture(scope="module", params=["columns", "learned"])
def world(request):
    ratings = convert_to_ratings(LIKES)
    return World.from_ratings(ratings, ITEMS, full_catalog=True, min_interactions=1, space=request.param)


def test_click_model_recovers_the_like_probabilities(world):
    np.testing.assert_array_equal(world.interactions.toarray(), LIKES)
    odds = np.exp(compute_logits(world))
    assert np.corrcoef(odds[~LIKES], LIKE_PROBABILITIES[~LIKES])[0, 1] > 0.75
    np.testing.assert_allclose((odds * ~LIKES).sum(axis=1), 0.25 * LIKES.sum(axis=1), rtol=0.01)
    assert len(world.click_model.entrant_attributes) <= 64


def test_logits_follow_moved_items_and_drifted_preferences(world):
    assert world.provenance["feature_variance_fraction"] > 0.5
    logits = compute_logits(world)
    # Each item takes the features of the next, and each user the preferences of the next.
    moved_logits = compute_logits(world, features=np.roll(world.item_features, -1, axis=0))
    drifted_logits = compute_logits(world, preferences=np.roll(world.preferences, -1, axis=0))
    for new_logits, axis in [(moved_logits, 1), (drifted_logits, 0)]:
        assert (new_logits - logits)[np.roll(SAME_GENRE, -1, axis)].mean() > 1
        assert (new_logits - logits)[SAME_GENRE].mean() < -1


def test_world_keeps_the_5_core_and_reports_its_size():
    likes = np.zeros((9, 9), dtype=bool)
    likes[:6, :6] = True
    # Item 8 has one like. Without it user 6 has four, and without that user so has item 6.
    likes[6, [0, 1, 2, 6, 8]] = True
    likes[:4, 6] = True
    world = World.from_ratings(convert_to_ratings(likes), full_catalog=True)
    assert world.user_ids == world.item_ids == tuple(range(6))
    assert "6 of 7 users (86%), 6 of 8 items (75%), 36 of 45 interactions (80%)" in describe(world)
    with pytest.raises(ValueError, match=r"0 users and 0 items have at least 7 .*--min-interactions"):
        World.from_ratings(convert_to_ratings(likes), full_catalog=True, min_interactions=7)


def test_build_is_seeded_and_ignores_inference_mode(tmp_path, monkeypatch):
    ratings = convert_to_ratings(LIKES[:20, :20])
    options = {"full_catalog": True, "min_interactions": 1}
    expected = World.from_ratings(ratings, **options).fingerprint
    monkeypatch.setenv("PERFREC_CACHE", str(tmp_path / "other"))
    with torch.inference_mode():
        assert World.from_ratings(ratings, **options).fingerprint == expected
    assert World.from_ratings(ratings, **options, build_seed=1).fingerprint != expected


@pytest.mark.parametrize(
    "options",
    [
        {"n_candidates": 10},
        {"ground_truth": "paper"},
        {"min_training_interactions": 3},
        {"candidates": convert_to_ratings(LIKES)},
    ],
)
def test_options_of_candidate_lists_are_rejected(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))}= in Python\\) has no effect"):
        World.from_ratings(convert_to_ratings(LIKES), full_catalog=True, **options)


def test_autoencoder_gradients_match_autograd():
    rng = np.random.default_rng(0)
    interactions = rng.choice(np.float32([0, 0.5, 1]), (6, 9))
    arrays = [rng.standard_normal(shape, dtype=np.float32) for shape in [(9, 4), (9, 4), (9,)]]
    gradients = autoencoder._compute_gradients(
        autoencoder._Weights(*arrays), csr_array(interactions), np.random.default_rng(1)
    )

    visible = interactions.copy()
    visible[interactions > 0] *= np.random.default_rng(1).random(np.count_nonzero(interactions)) < 0.6
    is_target = torch.tensor(interactions - visible == 1)
    inputs = torch.tensor(visible)
    encoder, decoder, biases = (torch.tensor(array, requires_grad=True) for array in arrays)
    logits = inputs / inputs.sum(1, keepdim=True).clamp_min(1).sqrt() @ encoder @ decoder.T + biases
    loss = -logits.masked_fill(inputs == 1, -30).log_softmax(1)[is_target].mean()
    for actual, expected in zip(
        gradients, torch.autograd.grad(loss, [encoder, decoder, biases]), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-5)
