"""The estimate and the 95% interval that an analyst computes from one test's data."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy import special

from perfrec_env.data.dataset import BoolArray, FloatArray

_TAIL_PROBABILITY = 0.025
_MIN_ASSIGNMENTS = 40
"""With fewer possible assignments, no one-sided p-value can be as low as 0.025."""
_MAX_ASSIGNMENTS = 2000


class Interval(NamedTuple):
    """A difference of treatment minus control.

    Attributes:
        estimate: The difference of the arms' means.
        low: The lower limit, or NaN if the data allow no valid interval.
        high: The upper limit, or NaN.
        note: Why there is no interval, or "".
    """

    estimate: float
    low: float = math.nan
    high: float = math.nan
    note: str = ""


def compute_t_interval(means: FloatArray, sizes: FloatArray, is_treated: BoolArray) -> Interval:
    """Compare arms of independent units, which are users or clusters of users.

    It uses the cluster-robust variance of Bell & McCaffrey (2002), with the smaller of their degrees of
    freedom, which assume equal variances, and Welch's, which are too high if a small arm's variance is
    underestimated. For equally many units of equal size in both arms, that is Welch's interval.

    Args:
        means: Each unit's mean of the metric, `(G,)`.
        sizes: Each unit's number of observations, `(G,)`, by which it is weighted.
        is_treated: Each unit's arm, `(G,)`.

    Returns:
        The interval. It needs two units in each arm.
    """
    arm_masks = (~is_treated, is_treated)
    control_mean, treatment_mean = (np.average(means[mask], weights=sizes[mask]) for mask in arm_masks)
    estimate = float(treatment_mean - control_mean)
    smaller_count = min(map(np.count_nonzero, arm_masks))
    if smaller_count < 2:
        return Interval(
            estimate, note="An arm has one unit, so its variance is unknown. An interval needs two."
        )
    terms = [_estimate_variance(means[mask], sizes[mask] / sizes[mask].sum()) for mask in arm_masks]
    variances, model_variances, arm_degrees = np.transpose(terms)
    if not variances.any():
        return Interval(estimate, estimate, estimate)
    degrees_of_freedom = min(
        _combine_degrees_of_freedom(variances, arm_degrees),
        _combine_degrees_of_freedom(model_variances, arm_degrees),
    )
    if smaller_count == 2:  # Both approximations then cover too rarely. 1 is valid for any variances.
        degrees_of_freedom = 1
    margin = float(special.stdtrit(degrees_of_freedom, 1 - _TAIL_PROBABILITY) * np.sqrt(variances.sum()))
    return Interval(estimate, estimate - margin, estimate + margin)


def _combine_degrees_of_freedom(variances: FloatArray, degrees: FloatArray) -> float:
    """Return Satterthwaite's degrees of freedom for the sum of `variances`, which have these `degrees`."""
    fractions = variances / variances.sum()
    return float(1 / np.sum(fractions**2 / degrees))


def _estimate_variance(means: FloatArray, weights: FloatArray) -> tuple[float, float, float]:
    """Estimate the variance of one arm's weighted mean.

    Args:
        means: The units' means.
        weights: Their weights, which sum to 1.

    Returns:
        The estimate, then its expectation and its degrees of freedom if `means` were standard normal.
    """
    squared_weight_sum = np.sum(weights**2)
    # The residuals of standard normal means have the covariance I[g, h] + offsets[g] + offsets[h].
    offsets = squared_weight_sum / 2 - weights
    coefficients = weights**2 / (1 + 2 * offsets)
    variance = coefficients @ (means - weights @ means) ** 2
    diagonal_term = coefficients**2 @ (1 + 4 * offsets)
    offset_term = 2 * coefficients.sum() * (coefficients @ offsets**2) + 2 * (coefficients @ offsets) ** 2
    degrees_of_freedom = squared_weight_sum**2 / (diagonal_term + offset_term)
    return float(variance), float(squared_weight_sum), float(degrees_of_freedom)


def compute_randomization_interval(means: FloatArray, is_treated: BoolArray) -> Interval:
    """Compare arms of periods, which are not independent, by inverting Fisher's randomization test.

    The interval holds each constant effect that the test does not reject. It is valid under any trend.

    Args:
        means: Each period's mean of the metric, `(P,)`.
        is_treated: Each period's arm, `(P,)`.

    Returns:
        The interval. It needs 40 possible assignments, as 8 periods in equal arms have.
    """
    estimate = float(means[is_treated].mean() - means[~is_treated].mean())
    assignment_count = math.comb(len(means), int(is_treated.sum()))
    if assignment_count < _MIN_ASSIGNMENTS:
        return Interval(
            estimate,
            note=f"{len(means)} periods can be assigned in only {assignment_count} ways, and a 95% interval "
            f"needs {_MIN_ASSIGNMENTS}. Use a shorter period or a longer test.",
        )
    # Another assignment ties with the observed one at the effect that equals this difference of means.
    changes = is_treated.astype(np.float64) - _list_assignments(is_treated, assignment_count)
    changes = changes[changes.any(axis=1)]
    tying_effects = np.sort(changes @ means / np.count_nonzero(changes > 0, axis=1))
    rank = math.floor(_TAIL_PROBABILITY * (len(tying_effects) + 1))
    return Interval(estimate, float(tying_effects[rank - 1]), float(tying_effects[-rank]))


def _list_assignments(is_treated: BoolArray, assignment_count: int) -> BoolArray:
    """Return every permutation of `is_treated` as a row, or a random sample if there are too many."""
    if assignment_count > _MAX_ASSIGNMENTS:
        return np.random.default_rng(0).permuted(np.tile(is_treated, (_MAX_ASSIGNMENTS - 1, 1)), axis=1)
    treated_indices = np.array(list(itertools.combinations(range(len(is_treated)), int(is_treated.sum()))))
    assignments = np.zeros((assignment_count, len(is_treated)), bool)
    np.put_along_axis(assignments, treated_indices, True, axis=1)
    return assignments


def widen_to_null_spread(interval: Interval, null_estimates: FloatArray) -> Interval:
    """Widen an interval to include the 95% range of A/A tests.

    The variance between an arm's units omits any random effect that all of them share.

    Args:
        interval: The interval from the units' variance.
        null_estimates: The estimates of independent A/A tests with the same design.

    Returns:
        The wider of `interval` and the prediction interval of the A/A estimates, around the estimate.
    """
    quantile = special.stdtrit(len(null_estimates), 1 - _TAIL_PROBABILITY)
    margin = quantile * np.sqrt(np.mean(null_estimates**2))
    return interval._replace(
        low=float(np.minimum(interval.low, interval.estimate - margin)),
        high=float(np.maximum(interval.high, interval.estimate + margin)),
    )
