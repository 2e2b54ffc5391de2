"""Converts a kernel model's scores to probabilities, with a few parameters fitted to held-out likes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import expit, logit, softmax

from perfrec_env.data.dataset import FloatArray
from perfrec_env.relevance.fitted import KernelRelevance
from perfrec_env.relevance.fitting.embedding import Embedding
from perfrec_env.relevance.fitting.held_out import EvaluationSamples

_NORM_QUANTILE = 0.95
_TAIL_FRACTION = 0.025
_BOUND_MARGIN = 0.4  # In log odds. A bound is an asymptote, so it must lie beyond the tail's mean.
_MIN_SLOPE = 0.05
_PRIOR_PRECISION = 0.5  # About one sample's worth. It determines the slopes when there are few samples.


class ScoreTerm(NamedTuple):
    """One additive term of a `KernelRelevance`'s score.

    Attributes:
        linear_weights: `(d, d + 1)`.
        kernel_weights: `(c, d + 1)`.
    """

    linear_weights: FloatArray
    kernel_weights: FloatArray


class Scorer(NamedTuple):
    """An uncalibrated `KernelRelevance`, whose terms are not yet weighted.

    Attributes:
        centers: The kernel centers `(c, d)`.
        center_biases: `(c,)`.
        terms: The terms of the score.
        item_features: `(n, d)`, of the real items that it was fitted to.
        item_weights: `(n,)`, those items' fractions of all likes.
    """

    centers: FloatArray
    center_biases: FloatArray
    terms: Sequence[ScoreTerm]
    item_features: FloatArray
    item_weights: FloatArray

    def compute_item_factors(self, features: FloatArray, term: ScoreTerm) -> FloatArray:
        """Return the unbounded factors `(n, d + 1)` of `features (n, d)` under one term."""
        kernel_values = softmax(features @ self.centers.T + self.center_biases, axis=1)
        return np.asarray(features @ term.linear_weights + kernel_values @ term.kernel_weights)


class Calibration(NamedTuple):
    """The weights of a `Scorer`'s terms, and the link function. It applies to a fit in any feature space."""

    term_weights: FloatArray
    slope: float = 1.0
    intercept: float = 0.0
    floor: float = 0.0
    ceiling: float = 1.0


def fit_calibration(scorer: Scorer, embedding: Embedding, samples: EvaluationSamples) -> Calibration:
    """Fit a calibration by maximum likelihood, between bounds set by the like rates of the extreme scores.

    Args:
        scorer: The model to calibrate.
        embedding: The embedding that `scorer` was fitted in.
        samples: Likes that neither has seen.

    Returns:
        The calibration.
    """
    items, inverse_indices = np.unique(samples.items, return_inverse=True)
    sample_columns = inverse_indices.reshape(samples.items.shape).T
    user_factors = _append_ones(embedding.preferences[samples.users])
    term_scores = []
    for term in scorer.terms:
        item_factors = scorer.compute_item_factors(embedding.features[items], term)
        scores = [(item_factors[column] * user_factors).sum(axis=1) for column in sample_columns]
        term_scores.append(np.column_stack(scores))
    term_weights = _fit_logistic(np.stack(term_scores, axis=-1), samples, floor=0, ceiling=1)[:-1]

    unlinked_model = apply_calibration(scorer, Calibration(term_weights), embedding.training_preferences)
    bounded_scores = samples.predict(unlinked_model.compute_logits, embedding.features, embedding.preferences)
    floor, ceiling = _estimate_bounds(bounded_scores, samples)
    slope, intercept = _fit_logistic(bounded_scores[..., None], samples, floor, ceiling)
    return Calibration(term_weights, slope, intercept, floor, ceiling)


def apply_calibration(scorer: Scorer, calibration: Calibration, preferences: FloatArray) -> KernelRelevance:
    """Create the final model, with item factors bounded at the norm that 95% of real likes stay within.

    Args:
        scorer: The uncalibrated model.
        calibration: The result of `fit_calibration`.
        preferences: `(m, d)`, a sample of the preferences that the model is for.

    Returns:
        The label function.
    """
    combined_term = ScoreTerm(
        np.tensordot(calibration.term_weights, [term.linear_weights for term in scorer.terms], 1),
        np.tensordot(calibration.term_weights, [term.kernel_weights for term in scorer.terms], 1),
    )
    user_factors = _append_ones(preferences)
    variances, axes = np.linalg.eigh(user_factors.T @ user_factors / len(user_factors))
    scale_matrix = axes * np.sqrt(np.maximum(variances, 0))
    item_factors = scorer.compute_item_factors(scorer.item_features, combined_term)
    norms = np.linalg.norm(item_factors @ scale_matrix, axis=1)
    typical_norm = np.quantile(norms, _NORM_QUANTILE, weights=scorer.item_weights, method="inverted_cdf")
    parameters = (
        scorer.centers,
        scorer.center_biases,
        combined_term.linear_weights,
        combined_term.kernel_weights,
        scale_matrix / max(typical_norm, 1e-6),
        [calibration.slope, calibration.intercept, calibration.floor, calibration.ceiling],
    )
    tensors = [torch.tensor(np.array(parameter, dtype=np.float32, order="C")) for parameter in parameters]
    return KernelRelevance(*tensors)


def _append_ones(matrix: FloatArray) -> FloatArray:
    return np.column_stack([matrix, np.ones(len(matrix))])


def _estimate_bounds(scores: FloatArray, samples: EvaluationSamples) -> tuple[float, float]:
    """Return a floor and a ceiling just beyond the like rates of the lowest and the highest scores."""
    order = np.argsort(scores, axis=None, kind="stable")
    weights = samples.weights.ravel()[order]
    like_weights = weights * samples.is_like.ravel()[order]
    quantiles = np.cumsum(weights) / max(weights.sum(), 1)
    in_lower_tail = quantiles <= _TAIL_FRACTION
    in_upper_tail = quantiles > 1 - _TAIL_FRACTION
    # Each rate is smoothed by one pseudo-sample.
    lower_rate = (like_weights[in_lower_tail].sum() + 0.25) / (weights[in_lower_tail].sum() + 1)
    upper_rate = (like_weights[in_upper_tail].sum() + 0.75) / (weights[in_upper_tail].sum() + 1)
    floor = expit(min(logit(lower_rate), 0) - _BOUND_MARGIN)
    ceiling = expit(max(logit(upper_rate), 0) + _BOUND_MARGIN)
    return floor, ceiling


def _fit_logistic(scores: FloatArray, samples: EvaluationSamples, floor: float, ceiling: float) -> FloatArray:
    """Fit `floor + (ceiling − floor)·sigmoid(·)` to `scores (s, c, t)`: `t` slopes ≥ 0, then an intercept."""
    slope_count = scores.shape[-1]
    inputs = _append_ones(scores.reshape(-1, slope_count))
    weights = samples.weights.ravel()
    is_like = samples.is_like.ravel() > 0
    prior_mean = np.append(np.ones(slope_count), 0)

    def compute_loss_and_gradient(parameters: FloatArray) -> tuple[float, FloatArray]:
        sigmoids = expit(inputs @ parameters)
        probabilities = np.clip(floor + (ceiling - floor) * sigmoids, 1e-9, 1 - 1e-9)
        signed_likelihoods = np.where(is_like, probabilities, probabilities - 1)
        gradient = -(weights * (ceiling - floor) * sigmoids * (1 - sigmoids) / signed_likelihoods) @ inputs
        penalty = _PRIOR_PRECISION * np.square(parameters - prior_mean).sum() / 2
        loss = penalty - weights @ np.log(np.abs(signed_likelihoods))
        return loss, gradient + _PRIOR_PRECISION * (parameters - prior_mean)

    bounds = [(_MIN_SLOPE, np.inf), *[(0.0, np.inf)] * (slope_count - 1), (-np.inf, np.inf)]
    result = minimize(compute_loss_and_gradient, prior_mean, jac=True, method="L-BFGS-B", bounds=bounds)
    return np.asarray(result.x)
