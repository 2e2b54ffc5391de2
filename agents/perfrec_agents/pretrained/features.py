"""The networks' input features. None changes when the feature space is rotated or the rows are permuted."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from perfrec_agents.pretrained.inputs import PolicyInputs, smooth_norm
from perfrec_agents.pretrained.memory import Memory
from perfrec_env.relevance.user_statistics import concatenate_columns, dot_rows

GLOBAL_FEATURE_COUNT = 22
USER_FEATURE_COUNT = 12
ITEM_FEATURE_COUNT = 8


class NodeFeatures(NamedTuple):
    """The users and items, after the round's labels have been added to the estimates.

    Attributes:
        users: The user encoder's input, `[B, m, USER_FEATURE_COUNT]`.
        items: The item encoder's input, `[B, n, ITEM_FEATURE_COUNT]`.
        preferences: The recursive estimates at about unit length, `[B, m, d]`.
        item_biases: The biases in standard deviations of a typical user's predicted labels, `[B, n, 1]`.
        mobility: The log of the ratio of each item's moved distance to the expected one, `[B, n, 1]`.
    """

    users: Tensor
    items: Tensor
    preferences: Tensor
    item_biases: Tensor
    mobility: Tensor


def compute_global_features(inputs: PolicyInputs, memory: Memory, audience_cosines: Tensor) -> Tensor:
    """Describe each world as a whole. Sizes are capped near the largest that training has seen.

    Args:
        inputs: The current round.
        memory: The episode, with this round's evidence on creators.
        audience_cosines: `CreatorEstimate.cosines`, `[B, 1, 3]`.

    Returns:
        The features, `[B, 1, GLOBAL_FEATURE_COUNT]`.
    """
    rules = inputs.rules
    low, high = rules.relevance_fn.label_range
    rule_values = [
        math.log(min(inputs.features.shape[-1], 64)) - 2,
        2 * (rules.reward == "useful"),
        3 * rules.relevance_weight / (1 + rules.relevance_weight),
        rules.options["feedback"] == "clicks",
        rules.options["feedback"] != "sample",
        min(high, 2) - 1,
        min(5 * rules.label_noise / (high - low), 3),
        2 / (1 + rules.k),
    ]
    rule_features = audience_cosines.new_tensor(rule_values).expand(len(audience_cosines), 1, -1)

    item_weights = inputs.item_weights
    mean_candidate_count = inputs.user_weights @ inputs.candidate_counts
    mean_degree = item_weights @ inputs.item_degrees
    label_counts = inputs.observed_mask.sum(-1, keepdim=True)
    observed_features = concatenate_columns(
        2 / (1 + memory.round_count),
        (memory.round_count == 0).float(),
        2 * (item_weights @ inputs.step_fractions) - 1,
        6 * inputs.diversity_weight / (1 + inputs.diversity_weight) - 3,
        mean_candidate_count.clamp(1, 100).log() - 3,
        ((mean_degree + 1) / (mean_candidate_count + 1)).log().clamp(-2.5, 2.5),
        inputs.user_weights @ label_counts.log1p().clamp_max(4) - 2,
        _compute_log_ratio(item_weights @ memory.moved_distance, item_weights @ memory.expected_distance),
    )
    # The high odd power resolves cosines close to 1 and keeps their sign.
    audience_errors = 1 - torch.cat([audience_cosines, audience_cosines**19], -1)
    return torch.cat([rule_features, observed_features, audience_errors * (memory.round_count > 0)], -1)


def compute_node_features(inputs: PolicyInputs, memory: Memory, squared_residuals: Tensor) -> NodeFeatures:
    """Describe each user and item.

    Args:
        inputs: The current round.
        memory: The episode, with this round's labels.
        squared_residuals: The mean squared error of each user's predicted labels, `[B, m, 1]`.

    Returns:
        The features.
    """
    features = inputs.features
    user_weights = inputs.user_weights
    candidate_means = inputs.candidate_means
    preference_norms = smooth_norm(memory.preferences)
    preferences = memory.preferences / preference_norms
    mean_preference = user_weights @ preferences
    _, inverse_score_std = inputs.standardize_edges(inputs.compute_dots(preferences, features))
    prediction_std = preference_norms / inverse_score_std
    mean_predictions = memory.intercepts + dot_rows(memory.preferences, candidate_means)
    item_biases = (memory.item_biases / (user_weights @ prediction_std + 0.01)).clamp(-3, 3)
    mobility = _compute_log_ratio(memory.moved_distance, memory.expected_distance)
    log_popularity = inputs.item_degrees.clamp(1, 300).log() / 2
    users = concatenate_columns(
        (prediction_std + 0.003).log() / 2 + 1,
        (preference_norms / prediction_std).log() - 1,
        (squared_residuals + 1e-4).log() / 3 + 1,
        (user_weights @ squared_residuals + 1e-4).log() / 3 + 1,
        (2 * mean_predictions - 1).clamp(-3, 3),
        memory.precision.log1p().clamp_max(5) / 2,
        inputs.rules.k / inputs.candidate_counts.clamp_min(inputs.rules.k),
        inputs.sum_over_items(inputs.candidate_weights, log_popularity) - 1,
        dot_rows(preferences, mean_preference),
        dot_rows(mean_preference, mean_preference),
        dot_rows(candidate_means, candidate_means),
        dot_rows(candidate_means, preferences),
    )
    items = concatenate_columns(
        log_popularity - 1,
        (inputs.item_degrees / (inputs.item_weights @ inputs.item_degrees + 1) + 0.05).log(),
        inputs.step_fractions,
        mobility,
        item_biases,
        dot_rows(features, memory.initial_features),
        dot_rows(features, memory.features),
        dot_rows(features, mean_preference),
    )
    return NodeFeatures(users, items, preferences, item_biases, mobility)


def _compute_log_ratio(numerator: Tensor, denominator: Tensor) -> Tensor:
    """Return `log(numerator / denominator)`, smoothed so that it tends to 0 as both vanish."""
    return ((numerator + 0.01) / (denominator + 0.01)).log()
