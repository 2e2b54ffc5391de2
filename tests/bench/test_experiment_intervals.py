"""The intervals that an analyst computes, and the clusters of the cluster split."""

import itertools

import numpy as np
import pytest
from scipy import stats
from scipy.sparse import csr_array

from perfrec_bench.experiments.clustering import find_components, partition_users
from perfrec_bench.experiments.intervals import (
    Interval,
    compute_randomization_interval,
    compute_t_interval,
    widen_to_null_spread,
)


def test_equal_arms_get_welchs_interval():
    means = np.random.default_rng(0).normal(size=12)
    is_treated = np.arange(12) % 2 == 1
    expected = stats.ttest_ind(means[is_treated], means[~is_treated], equal_var=False).confidence_interval()
    interval = compute_t_interval(means, np.full(12, 3.0), is_treated)
    assert (interval.low, interval.high) == pytest.approx(tuple(expected))


def test_unequal_clusters_match_the_matrix_form_of_bell_and_mccaffrey():
    means = np.array([0.3, 1.1, -0.4, 2.0, 0.9, 1.7, 0.2])
    sizes = np.array([5.0, 1, 9, 2, 2, 7, 4])
    is_treated = np.arange(7) >= 3
    variances = []
    eigenvalues = []
    for mask in is_treated, ~is_treated:
        weights = sizes[mask] / sizes[mask].sum()
        residual_maker = np.eye(len(weights)) - weights
        coefficients = np.diag(weights**2 / np.diag(residual_maker @ residual_maker.T))
        quadratic_form = residual_maker.T @ coefficients @ residual_maker
        variances.append(means[mask] @ quadratic_form @ means[mask])
        eigenvalues.append(np.linalg.eigvalsh(quadratic_form))
    variance = sum(variances)
    equal_variance_weights = np.concatenate(eigenvalues)
    welch_weights = np.concatenate(
        [
            values * arm_variance / values.sum()
            for values, arm_variance in zip(eigenvalues, variances, strict=True)
        ]
    )
    degrees_of_freedom = min(
        each.sum() ** 2 / (each @ each) for each in (equal_variance_weights, welch_weights)
    )
    estimate = 18.5 / 15 - -1.0 / 15
    expected = stats.t.interval(0.95, degrees_of_freedom, estimate, np.sqrt(variance))
    assert compute_t_interval(means, sizes, is_treated)[:3] == pytest.approx((estimate, *expected))


@pytest.mark.parametrize(("treated_count", "control_count"), [(2, 3), (3, 3), (3, 7), (5, 5)])
def test_few_clusters_keep_their_coverage_when_one_arm_varies_far_more(treated_count, control_count):
    is_treated = np.repeat([True, False], [treated_count, control_count])
    samples = np.random.default_rng(7).normal(size=(600, len(is_treated))) * np.where(is_treated, 10, 1)
    intervals = [compute_t_interval(means, np.ones(len(means)), is_treated) for means in samples]
    assert 0.925 < np.mean([interval.low <= 0 <= interval.high for interval in intervals]) < 0.99


def test_one_unit_in_an_arm_gives_an_estimate_without_an_interval():
    interval = compute_t_interval(np.array([5.0, 1, 3]), np.ones(3), np.array([True, False, False]))
    assert interval.estimate == 3
    assert np.isnan([interval.low, interval.high]).all()
    assert "one unit" in interval.note


@pytest.mark.parametrize(("treated_count", "expected_misses"), [(5, 12), (3, 6)])
def test_randomization_interval_is_exact_under_a_steep_trend(treated_count, expected_misses):
    """Of 252 assignments, 6 in each tail must miss. Of 120, 3 must."""
    trend = np.exp(np.random.default_rng(0).normal(0, 2, 10).cumsum() / 3)
    miss_count = 0
    for treated_periods in itertools.combinations(range(10), treated_count):
        is_treated = np.isin(np.arange(10), treated_periods)
        interval = compute_randomization_interval(trend + 0.7 * is_treated, is_treated)
        miss_count += not interval.low <= 0.7 <= interval.high
    assert miss_count == expected_misses


def test_many_periods_use_sampled_assignments_and_agree_with_welchs_interval():
    means = np.random.default_rng(1).normal(size=60)
    is_treated = np.arange(60) % 2 == 1
    expected = compute_t_interval(means, np.ones(60), is_treated)
    assert compute_randomization_interval(means, is_treated)[:3] == pytest.approx(expected[:3], abs=0.04)


def test_seven_periods_are_too_few_for_an_interval():
    interval = compute_randomization_interval(np.arange(7.0), np.arange(7) < 3)
    assert interval.estimate == -3.5
    assert np.isnan(interval.low)
    assert "only 35 ways" in interval.note


def test_null_spread_only_widens_an_interval():
    null_estimates = np.array([1.0, -1, 1, -1])
    assert widen_to_null_spread(Interval(10, 9, 11), null_estimates)[:3] == pytest.approx(
        (10, 10 - 2.776445, 10 + 2.776445)
    )
    assert widen_to_null_spread(Interval(10, 5, 15), null_estimates)[:3] == (10, 5, 15)
    assert np.isnan(widen_to_null_spread(Interval(10), null_estimates).low)


def test_clusters_recover_planted_blocks():
    rng = np.random.default_rng(0)
    user_blocks = rng.permutation(np.arange(100) % 4)
    is_same_block = user_blocks[:, None] == np.arange(80) % 4
    noisy_graph = rng.random((100, 80)) < np.where(is_same_block, 0.7, 0.01)
    for clusters in (
        find_components(csr_array(is_same_block.astype(float))),
        partition_users(csr_array(noisy_graph.astype(float)), 4),
    ):
        assert np.bincount(clusters).tolist() == [25] * 4
        assert len(set(zip(clusters, user_blocks, strict=True))) == 4
