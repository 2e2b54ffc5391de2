"""The built-in recommenders, against plain formulas and against the library that they adapt."""

import numpy as np
import pytest
from implicit.cpu.als import AlternatingLeastSquares
from implicit.cpu.bpr import BayesianPersonalizedRanking
from scipy.sparse import csr_array, csr_matrix
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import cosine_similarity

from perfrec_agents.recommenders import (
    ALS,
    BPR,
    EASE,
    ItemKNN,
    PopularRecommender,
    PureSVD,
    RandomRecommender,
    ScoringRecommender,
    protocol,
)

LIKES = (np.random.default_rng(0).random((30, 12)) < np.linspace(0.15, 0.7, 12)).astype(np.float32)
RECOMMENDER_TYPES = [PopularRecommender, RandomRecommender, ItemKNN, EASE, PureSVD, ALS, BPR]


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(protocol, "_CHUNK_ELEMENTS", 60)


def compute_all_scores(recommender):
    recommender.fit(csr_array(LIKES))
    slates = recommender.recommend_with_scores(12, csr_array(LIKES.shape))
    return np.take_along_axis(slates.scores, slates.items.argsort(), axis=1)


@pytest.mark.parametrize("recommender_type", RECOMMENDER_TYPES)
@pytest.mark.parametrize("likes", [LIKES, 0 * LIKES], ids=["likes", "no likes"])
def test_slates_hold_each_remaining_item_once_and_then_padding(recommender_type, likes):
    recommender = recommender_type()
    assert isinstance(recommender, ScoringRecommender)
    interactions = csr_array(3 * likes)
    recommender.fit(interactions)
    slates = recommender.recommend_with_scores(14, csr_array(LIKES))
    for excluded, items, scores in zip(LIKES, *slates, strict=True):
        remaining = np.flatnonzero(excluded == 0).tolist()
        assert sorted(items[: len(remaining)]) == remaining
        assert (items[len(remaining) :] == -1).all()
        assert np.isfinite(scores).tolist() == (items >= 0).tolist()
        assert (scores[:-1] >= scores[1:]).all()
    np.testing.assert_array_equal(interactions.toarray(), 3 * likes)


@pytest.mark.parametrize("recommender_type", RECOMMENDER_TYPES)
def test_fit_does_not_depend_on_an_earlier_fit(recommender_type):
    refitted = recommender_type()
    refitted.fit(csr_array(LIKES[:20, :7]))
    np.testing.assert_array_equal(compute_all_scores(refitted), compute_all_scores(recommender_type()))


@pytest.mark.parametrize("recommender_type", [EASE, ALS])
def test_recommend_requires_a_fit_of_the_same_shape(recommender_type):
    recommender = recommender_type()
    with pytest.raises(ValueError, match="has not been fitted"):
        recommender.recommend(3, csr_array(LIKES))
    recommender.fit(csr_array(LIKES))
    with pytest.raises(ValueError, match=r"exclude has shape \(30, 5\)"):
        recommender.recommend(3, csr_array(LIKES[:, :5]))


def test_popular_ranks_by_likes_and_then_by_index():
    likes = csr_array([[0, 1, 1, 0], [0, 0, 1, 1], [0, 0, 1, 0]])
    recommender = PopularRecommender()
    recommender.fit(likes)
    assert recommender.recommend(2, likes).tolist() == [[3, 0], [1, 0], [1, 3]]


def test_item_knn_sums_the_cosines_of_each_likes_nearest_neighbors():
    similarities = cosine_similarity(LIKES.T) - np.eye(12)
    similarities *= similarities >= np.sort(similarities)[:, [-3]]
    np.testing.assert_allclose(compute_all_scores(ItemKNN(neighbors=3)), LIKES @ similarities, atol=1e-5)


@pytest.mark.parametrize("max_items", [12, 5])
def test_ease_regresses_each_item_on_the_others(max_items):
    items = np.argsort(-LIKES.sum(axis=0), kind="stable")[:max_items]
    expected = np.zeros_like(LIKES)
    for item in items:
        others = LIKES[:, items[items != item]]
        expected[:, item] = Ridge(4, fit_intercept=False).fit(others, LIKES[:, item]).predict(others)
    np.testing.assert_allclose(compute_all_scores(EASE(4, max_items)), expected, atol=1e-5)


def test_pure_svd_is_the_best_low_rank_approximation():
    left, values, right = np.linalg.svd(LIKES)
    expected = left[:, :3] * values[:3] @ right[:3]
    np.testing.assert_allclose(compute_all_scores(PureSVD(factors=3)), expected, atol=1e-4)


@pytest.mark.parametrize("recommender_type", [ItemKNN, EASE, PureSVD])
def test_user_without_likes_gets_the_popular_items(recommender_type):
    likes = csr_array([[0, 1, 1, 0], [0, 1, 1, 1], [0, 0, 1, 0], [0, 0, 0, 0]])
    recommender = recommender_type()
    recommender.fit(likes)
    assert recommender.recommend(3, likes)[3].tolist() == [2, 1, 3]


@pytest.mark.parametrize(
    ("recommender", "library_model"),
    [
        (ALS(4, 0.5, confidence=2, seed=7), AlternatingLeastSquares(4, 0.5, alpha=2, random_state=7)),
        (BPR(4, 0.1, 0.05, seed=7), BayesianPersonalizedRanking(4, 0.05, 0.1, num_threads=1, random_state=7)),
    ],
)
def test_implicit_slates_equal_the_librarys_own(recommender, library_model):
    library_model.fit(csr_matrix(LIKES), show_progress=False)
    expected, _ = library_model.recommend(np.arange(30), csr_matrix(LIKES), N=3)
    recommender.fit(csr_array(LIKES))
    np.testing.assert_array_equal(recommender.recommend(3, csr_array(LIKES)), expected)
