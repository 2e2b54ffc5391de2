import math

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import ndcg_score

from perfrec_env import PerformativeRecEnv, World, metrics

ITEMS = [[1, 0], [0, 1], [-1, 0]]  # Their (1 − cos)/2 are ½, 1 and ½.


@pytest.mark.parametrize("k", [1, 4, 20])
def test_ndcg_agrees_with_scikit_learn(k):
    rng = np.random.default_rng(k)
    scores = rng.normal(size=(30, 12))
    labels = rng.uniform(0, 3, size=(30, 12))
    assert metrics.ndcg(scores, labels, k).mean() == pytest.approx(ndcg_score(2**labels - 1, scores, k=k))


def test_the_envs_ndcg_agrees_with_scikit_learn():
    env = PerformativeRecEnv(preset="SyntheticTopK", labels_per_user=None, label_noise=0)
    env.reset(seed=0)
    action = np.random.default_rng(0).normal(size=env.action_space.shape)
    observation, _, _, _, info = env.step(action)
    scores = np.einsum("ud,ukd->uk", action, observation["item_features"][observation["candidates"]])
    assert info["ndcg"] == pytest.approx(ndcg_score(2 ** observation["labels"] - 1, scores, k=10), abs=1e-5)


def test_ndcg_by_hand():
    expected = (1 + 3 / math.log2(3)) / (3 + 1 / math.log2(3))
    assert metrics.ndcg([2, 1, 9], [1, 2, 5], k=2, mask=[True, True, False]) == pytest.approx(expected)
    assert metrics.ndcg([2, 1], [0, 0], k=2) == 0
    with pytest.raises(ValueError, match="at least 0, and got -1"):
        metrics.ndcg([2, 1], [1, -1], k=2)


def test_cosine_diversity_by_hand():
    assert metrics.cosine_diversity([[3, 0], [0, 4]]) == 0.5
    assert metrics.cosine_diversity(ITEMS) == pytest.approx(2 / 3)
    assert metrics.cosine_diversity(ITEMS, [1, 0.5, 1]) == pytest.approx((0.25 + 1 + 0.25) / (0.5 + 1 + 0.5))
    assert metrics.cosine_diversity(ITEMS, [0, 1, 0]) == metrics.cosine_diversity(ITEMS, [0, 0, 0]) == 0
    assert metrics.cosine_diversity([[1, 0], [-1, 0]] * 5) == pytest.approx(10 / 18)


def test_useful_diversity_by_hand():
    assert metrics.useful_diversity(ITEMS, [2, 1, 1], 2) == pytest.approx(
        (0.5 * 0.5 + 1 * 0.5 + 0.5 * 0.25) / 3
    )


def test_beta_entropy_by_hand():
    # Mean ½ and variance 1/12 fit the uniform; the second feature has mean 0.6 and variance 0.04: Beta(3, 2).
    items = [[-(3**-0.5), -0.2], [3**-0.5, 0.6], [1, 1]]
    assert metrics.beta_entropy(items, [1, 1, 0]) == pytest.approx((0 + stats.beta(3, 2).entropy()) / 2)


def test_beta_entropy_clamps_variance():
    assert metrics.beta_entropy([[0.0], [0.0]]) == pytest.approx(
        0.5 * math.log(2 * math.pi * math.e * 1e-6), abs=1e-4
    )
    assert metrics.beta_entropy([[1.0, 1.0], [-1.0, 1.0]]).isfinite()


def test_catalog_metrics_by_hand():
    counts = [3, 0, 1, 0]
    assert metrics.coverage(counts) == 0.5
    assert metrics.exposure_entropy(counts) == pytest.approx(-0.75 * math.log(0.75) - 0.25 * math.log(0.25))
    assert metrics.gini_diversity(counts) == pytest.approx(2 * (0.25 * 2 + 0.75 * 1) / 5)
    assert metrics.gini_diversity([2, 2, 2]) == pytest.approx(1)
    assert metrics.gini_diversity([0, 0]) == metrics.exposure_entropy([0, 0]) == 0


def test_env_reports_extra_metrics_on_request():
    world = World.from_arrays([*ITEMS, [0, -1]], [[0, 1, 2], [0], []], [[1, 0]] * 3)
    env = PerformativeRecEnv(world, k=2, alpha=math.inf)
    env.reset()
    env.step([[1, 0.1]] * 3)
    assert env.shown_items().tolist() == [[0, 1], [0, -1], [-1, -1]]
    entropy = (metrics.beta_entropy(ITEMS[:2]) + metrics.beta_entropy(ITEMS[:1])) / 2
    assert env.extra_metrics() == pytest.approx(
        {
            "useful_diversity": (0.5 * 2 * 1 / 4 + 0) / 2,
            "beta_entropy": float(entropy),
            "coverage": 0.5,
            "creator_diversity": (2 + 2 * math.sqrt(2)) / 3,
            "polarization": 0.5,
            "welfare": 2 - 1 / (1 + math.exp(9 / math.sqrt(1.01))) / 2,
            "exposure_entropy": math.log(3) - 2 / 3 * math.log(2),
            "gini_diversity": 2 * (1 / 3 * 2 + 2 / 3 * 1) / 5,
        }
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("label", [200, 5000])
def test_ndcg_does_not_overflow_at_large_labels(label, dtype):
    # The ratio of the gains is 1 to 2.
    expected = (1 + 2 / math.log2(3)) / (2 + 1 / math.log2(3))
    assert metrics.ndcg([2, 1], np.array([label, label + 1], dtype), k=2) == pytest.approx(expected)


def test_creator_diversity_and_polarization_by_hand():
    assert metrics.creator_diversity(ITEMS) == pytest.approx((2 + 2 * math.sqrt(2)) / 3)
    assert metrics.polarization(ITEMS) == pytest.approx(5 / 9)
    assert metrics.creator_diversity(ITEMS, [1, 0, 1]) == pytest.approx(2)
    assert metrics.polarization(ITEMS, [1, 0, 1]) == pytest.approx(1)
