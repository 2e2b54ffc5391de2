"""With score actions, every result depends on the shown slates alone."""

import math

import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

from env_helpers import create_reset_env
from perfrec_env import PerformativeRecEnv, World

SMALL = {
    "preset": "SyntheticTopK",
    "n_users": 12,
    "n_items": 15,
    "n_candidates": 8,
    "k": 3,
    "action": "scores",
}


def create_equivalent_scores(scores, k):
    """Return score arrays that give the same top `k` as `scores`, on very different scales."""
    ranks = scores.argsort(-1).argsort(-1)
    is_shown = ranks >= scores.shape[-1] - k
    return [
        ranks,
        ranks + 1e12,
        np.exp(20 * scores),
        np.where(is_shown, scores, -1e9),
        np.where(is_shown, scores, -1e300),
        np.where(is_shown, 1e-6 * scores, -3e38).astype(np.float32),
    ]


@pytest.mark.parametrize("signal", ["preferences", "slate"])
@pytest.mark.parametrize(
    "options",
    [
        {"audience": "shown", "welfare_weight": 1},
        {"exposure_temperature": 0.3, "welfare_kind": "ranked"},
        {"creators": "gradient", "payment": "engagement"},
        {"creators": "follow_audience"},
    ],
)
def test_results_depend_on_the_slates_alone(signal, options):
    def run_episode(scores):
        env = create_reset_env(**SMALL, **options, creator_signal=signal)
        return [(env.step(scores), env.extra_metrics(), env.creator_utilities()) for _ in range(3)]

    scores = np.random.default_rng(0).normal(size=(12, 8))
    expected = run_episode(scores)
    for equivalent_scores in create_equivalent_scores(scores, SMALL["k"]):
        assert data_equivalence(run_episode(equivalent_scores), expected, exact=True)


def test_signals_match_hand_computed_values():
    world = World.from_arrays([[1, 0], [0, 1], [-1, 0]], [range(3)], [[3, -4]])
    scores = np.array([5, 9, 1])[world.candidates]
    slate_mean = np.array([1 / math.log2(3), 1])
    for signal, expected in {None: [0.6, -0.8], "slate": slate_mean / np.linalg.norm(slate_mean)}.items():
        env = create_reset_env(world, action="scores", k=2, alpha=0, audience="shown", creator_signal=signal)
        features = env.step(scores)[0]["item_features"]
        assert env.shown_items().tolist() == [[1, 0]]
        np.testing.assert_allclose(features, [expected, expected, [-1, 0]], atol=1e-6)


def test_fixed_perfect_ranking_never_loses_relevance():
    env = create_reset_env(preset="SyntheticTopK", action="scores", audience="shown", horizon=12)
    scores = env.state.labels.numpy()
    relevance = [env.step(scores)[4]["relevance"] for _ in range(12)]
    assert (np.diff(relevance) > -1e-6).all()


def test_embedding_signal_needs_embedding_actions():
    with pytest.raises(ValueError, match="needs embedding actions"):
        PerformativeRecEnv(action="scores", creator_signal="embeddings")
