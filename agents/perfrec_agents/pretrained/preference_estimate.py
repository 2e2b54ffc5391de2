"""Estimates the users' preferences from the labels of all rounds so far."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from perfrec_agents.pretrained.inputs import PolicyInputs, smooth_norm
from perfrec_agents.pretrained.memory import Memory
from perfrec_env import Rules
from perfrec_env.ops import edges, selection
from perfrec_env.relevance.preference_filter import LabelModel
from perfrec_env.relevance.user_statistics import dot_rows, normalize_weights
from perfrec_env.users.clicks import compute_examination_probabilities

_CONJUGATE_GRADIENT_STEPS = 3

_MODEL_ERROR_STD = 0.07
"""The label noise that the filter assumes on top of the stated one, since its label model is approximate."""


class EstimatorSettings(NamedTuple):
    """Positive tensors `[B, 1, 1]` that a network sets. A name in `_odds` is the odds `f/(1 − f)` of `f`.

    Attributes:
        precision_retention_odds: The fraction of a preference's precision that is kept each round.
        count_retention_odds: The fraction of an intercept's label count that is kept each round.
        penalty: The ridge penalty on a change of a preference.
        shared_change_odds: The weight with which a user adopts the mean change of all users.
        minor_shrinkage_odds: How far offsets from the mean preference shrink off the principal directions.
        principal_shrinkage_odds: How far they shrink along the principal directions.
        bias_retention_odds: The fraction of an item's bias that is kept each round.
        bias_prior_count: The weight of the kept bias, in labels.
    """

    precision_retention_odds: Tensor
    count_retention_odds: Tensor
    penalty: Tensor
    shared_change_odds: Tensor
    minor_shrinkage_odds: Tensor
    principal_shrinkage_odds: Tensor
    bias_retention_odds: Tensor
    bias_prior_count: Tensor


def update_preference_estimate(
    inputs: PolicyInputs, memory: Memory, settings: EstimatorSettings
) -> tuple[Memory, Tensor]:
    """Add one round's labels to both estimates of the preferences.

    One is recursive least squares with forgetting, with item biases, and with one precision for each user in
    place of a matrix. The other is a Bayesian filter for labels that saturate.

    Args:
        inputs: The current round.
        memory: The earlier rounds.
        settings: How much the recursive estimate forgets, shrinks, and shares between users.

    Returns:
        The updated memory, and each user's mean squared residual, `[B, m, 1]`.
    """
    features = inputs.features
    propensities = _compute_propensities(inputs, memory)
    weights = propensities.square()
    predictions = memory.intercepts + inputs.compute_dots(memory.preferences, features)
    errors = propensities * inputs.labels - weights * predictions
    new_count = weights.sum(-1, keepdim=True)
    label_counts = new_count + memory.label_counts * _to_fraction(settings.count_retention_odds)
    intercept_gain = 1 / (label_counts + 1e-3)
    kept_precision = memory.precision * _to_fraction(settings.precision_retention_odds)
    prior_precision = kept_precision + settings.penalty
    system = _NormalEquations(inputs, weights, intercept_gain, prior_precision)
    change = system.solve_change(errors)

    label_centers = inputs.sum_over_items(normalize_weights(weights), features)
    feature_variance = (1 - dot_rows(label_centers, label_centers)).clamp_min(0) / features.shape[-1]
    new_precision = new_count * feature_variance
    prior_fraction = prior_precision / (prior_precision + new_precision)
    shared_weight = _to_fraction(settings.shared_change_odds) * prior_fraction / (1.1 - prior_fraction)
    preferences = memory.preferences + change + shared_weight * (inputs.user_weights @ change)
    precision = kept_precision + new_precision
    preferences = _shrink_preferences(preferences, precision, inputs.user_weights, settings)

    residuals = errors - weights * inputs.compute_dots(preferences - memory.preferences, features)
    centered_residuals = system.remove_intercept(residuals)
    kept_biases = _to_fraction(settings.bias_retention_odds) * memory.item_biases
    bias_sums = inputs.sum_weights_per_item(centered_residuals) + settings.bias_prior_count * kept_biases
    bias_counts = inputs.sum_weights_per_item(weights) + settings.bias_prior_count

    posterior, _ = memory.posterior.add_labels(inputs, _create_label_model(inputs.rules), propensities)
    memory = memory._replace(
        preferences=preferences,
        intercepts=memory.intercepts + residuals.sum(-1, keepdim=True) * intercept_gain,
        item_biases=bias_sums / bias_counts,
        precision=precision,
        label_counts=label_counts,
        posterior=posterior,
    )
    return memory, centered_residuals.square().sum(-1, keepdim=True) / (new_count + 1)


def _create_label_model(rules: Rules) -> LabelModel:
    """Return a generic steep sigmoid, since the true relevance function is hidden."""
    low, high = rules.relevance_fn.label_range
    noise_std = math.hypot(rules.label_noise / (high - low), _MODEL_ERROR_STD)
    has_clicks = rules.options["feedback"] == "clicks"
    return LabelModel(low=0, high=1, slope=10, offset=0.55, noise_std=None if has_clicks else noise_std)


def _to_fraction(odds: Tensor) -> Tensor:
    return odds / (1 + odds)


class _NormalEquations(NamedTuple):
    """Each user's system `(Xᵀ·W·X + prior_precision·I)·change = Xᵀ·errors`, without the intercept."""

    inputs: PolicyInputs
    weights: Tensor
    intercept_gain: Tensor
    prior_precision: Tensor

    def remove_intercept(self, weighted_values: Tensor) -> Tensor:
        """Subtract from `weighted_values [B, m, K]` the part that a change of the intercept explains."""
        intercept_change = weighted_values.sum(-1, keepdim=True) * self.intercept_gain
        return torch.addcmul(weighted_values, self.weights, intercept_change, value=-1)

    def multiply_matrix(self, vectors: Tensor) -> Tensor:
        """Multiply `vectors [B, m, d]` by the system's matrix."""
        features = self.inputs.features
        predictions = self.remove_intercept(self.weights * self.inputs.compute_dots(vectors, features))
        return self.inputs.sum_over_items(predictions, features) + self.prior_precision * vectors

    def solve_change(self, errors: Tensor) -> Tensor:
        """Approximate `change [B, m, d]` for weighted `errors [B, m, K]` by conjugate gradients."""
        residual = self.inputs.sum_over_items(self.remove_intercept(errors), self.inputs.features)
        direction = residual
        solution = torch.zeros_like(residual)
        squared_norm = dot_rows(residual, residual) + 1e-8
        for _ in range(_CONJUGATE_GRADIENT_STEPS):
            product = self.multiply_matrix(direction)
            step_size = squared_norm / (dot_rows(direction, product) + 1e-6)
            solution = solution + step_size * direction
            residual = residual - step_size * product
            previous_squared_norm = squared_norm
            squared_norm = dot_rows(residual, residual) + 1e-8
            direction = residual + squared_norm / previous_squared_norm * direction
        return solution


def _shrink_preferences(
    preferences: Tensor, precision: Tensor, user_weights: Tensor, settings: EstimatorSettings
) -> Tensor:
    """Shrink uncertain preferences towards the mean, least in the directions in which users differ most."""
    offsets = preferences - user_weights @ preferences
    principal_part = _multiply_by_covariance(offsets, user_weights)
    minor_shrinkage = _to_fraction(settings.minor_shrinkage_odds) * (offsets - principal_part)
    principal_shrinkage = _to_fraction(settings.principal_shrinkage_odds) * principal_part
    return preferences - (minor_shrinkage + principal_shrinkage) / (1 + precision)


def _multiply_by_covariance(rows: Tensor, row_weights: Tensor) -> Tensor:
    """Return `rows @ C/‖C‖` for the rows' covariance `C`, through whichever Gram matrix is smaller."""
    weighted = rows * row_weights.mT.sqrt()
    if rows.shape[-1] > rows.shape[-2]:
        gram = weighted @ weighted.mT
        product = rows @ weighted.mT @ weighted
    else:
        gram = weighted.mT @ weighted
        product = rows @ gram
    return product / smooth_norm(gram.flatten(-2), 1e-6)[..., None]


def _compute_propensities(inputs: PolicyInputs, memory: Memory) -> Tensor:
    """Return the expected ratio of each observed label to the true one: for clicks, the position bias."""
    rules = inputs.rules
    if rules.options["feedback"] != "clicks":
        return inputs.observed_mask
    scores = inputs.compute_dots(memory.action.detach(), inputs.features)
    slate = selection.top_k_indices(scores, inputs.observed_mask > 0, rules.k)
    by_rank = compute_examination_probabilities(rules.options["position_bias"], slate.shape[-1], slate.device)
    propensities = edges.scatter_add((slate >= 0) * by_rank, slate.clamp_min(0), scores.shape[-1])
    # The order of the first slate is unknown, so its items share the mean propensity.
    uniform_propensities = inputs.label_weights * propensities.sum(-1, keepdim=True)
    return torch.where(memory.round_count > 0, propensities, uniform_propensities)
