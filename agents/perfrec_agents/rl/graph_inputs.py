"""The fixed inputs of `GraphPolicy`: a few vectors for each user, and scalar features that describe them.

The vectors rotate with the feature space and the scalars are invariant, so the policy serves any number of
features. Users and items enter through means, so it serves any size of world.
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from perfrec_env.ops.vectors import l2_norm
from perfrec_env.relevance.user_statistics import (
    UserStatistics,
    concatenate_columns,
    dot_rows,
    smooth_normalize,
)

VECTOR_NAMES = (
    "preference",
    "preference_offset",
    "mean_preference",
    "label_covariance",
    "candidate_offset",
    "mean_item",
    "neighbor_offset",
)
_VECTOR_PAIRS = torch.triu_indices(len(VECTOR_NAMES), len(VECTOR_NAMES))
USER_FEATURE_COUNT = _VECTOR_PAIRS.shape[1] + 6
ITEM_FEATURE_COUNT = 4


class GraphInputs(NamedTuple):
    """An observation in the form that `GraphPolicy` reads.

    Attributes:
        vectors: The vectors of `VECTOR_NAMES`, `[..., m, 7, d]`.
        user_features: `[..., m, USER_FEATURE_COUNT]`.
        item_features: `[..., n, ITEM_FEATURE_COUNT]`.
        candidates: Each user's item indices, `[..., m, K]`.
        candidate_weights: Edge weights that average over each user's items, `[..., m, K]`.
        audience_weights: Edge weights that average over each item's users, `[..., m, K]`.
        user_weights: Weights that average over the users who have candidates, `[..., m, 1]`.
    """

    vectors: Tensor
    user_features: Tensor
    item_features: Tensor
    candidates: Tensor
    candidate_weights: Tensor
    audience_weights: Tensor
    user_weights: Tensor


def compute_graph_inputs(observation: Mapping[str, Tensor]) -> GraphInputs:
    """Compute the inputs of one observation or a batch. Saved weights depend on every detail of this."""
    statistics = UserStatistics.from_observation(observation)
    features = statistics.features
    user_weights = statistics.user_weights.mT

    def average_users(rows: Tensor) -> Tensor:
        return (user_weights * rows).sum(-2, keepdim=True)

    def compute_offsets(rows: Tensor) -> Tensor:
        """Return the direction of each row from the mean row, centered again."""
        directions = smooth_normalize(rows - average_users(rows))
        return directions - average_users(directions)

    preferences = smooth_normalize(statistics.ridge_slopes)
    mean_preference = average_users(preferences)
    preference_offsets = compute_offsets(preferences)
    label_stds = (statistics.label_variances + 1e-8).sqrt()
    centered_labels = statistics.labels - statistics.label_means
    label_covariances = statistics.sum_over_items(statistics.label_weights * centered_labels, features)
    mean_item = average_users(statistics.candidate_means)
    audience_offsets = smooth_normalize(
        statistics.sum_over_users(statistics.audience_weights, preference_offsets)
    )
    neighbor_means = statistics.sum_over_items(statistics.candidate_weights, audience_offsets)
    vector_list = torch.broadcast_tensors(
        preferences,
        preference_offsets,
        smooth_normalize(mean_preference),
        label_covariances / label_stds,
        compute_offsets(statistics.candidate_means),
        mean_item,
        compute_offsets(neighbor_means),
    )
    vectors = torch.stack(vector_list, dim=-2)

    pair_indices = _VECTOR_PAIRS[0] * len(VECTOR_NAMES) + _VECTOR_PAIRS[1]
    pair_dots = (vectors @ vectors.mT).flatten(-2)[..., pair_indices]
    user_scalars = concatenate_columns(
        2 * observation["progress"][..., None] - 1,
        statistics.label_means - average_users(statistics.label_means),
        2 * label_stds,
        l2_norm(statistics.candidate_means),
        l2_norm(mean_preference),
        l2_norm(preferences - mean_preference),
    )
    mean_degree = statistics.item_degrees.mean(-2, keepdim=True)
    item_features = concatenate_columns(
        dot_rows(features, audience_offsets),
        dot_rows(features, mean_preference),
        dot_rows(features, mean_item),
        (statistics.item_degrees / mean_degree.clamp_min(1e-6)).tanh(),
    )
    return GraphInputs(
        vectors=vectors,
        user_features=torch.cat([pair_dots, user_scalars], dim=-1),
        item_features=item_features,
        candidates=statistics.candidates,
        candidate_weights=statistics.candidate_weights,
        audience_weights=statistics.audience_weights,
        user_weights=user_weights,
    )
