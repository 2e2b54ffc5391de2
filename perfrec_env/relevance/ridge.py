"""Ridge regression of each user's labels on item features, for one round or for a whole episode."""

import math
from functools import partial
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from perfrec_env.ops import edges
from perfrec_env.ops.vectors import normalize

MAX_NEIGHBOR_COUNT = 1024
"""The most users that `average_similar_users` averages over, which keeps its cost linear in `m`."""

_INTERCEPT_PRIOR_COUNT = 10.0
"""The weight, in labels, with which a user's intercept is shrunk towards the world's mean label."""


def fit_ridge_preferences(
    features: Tensor, candidates: Tensor, labels: Tensor, observed_mask: Tensor, strength: float = 0.1
) -> Tensor:
    """Regress each user's observed labels of one round on the item features, with an intercept.

    Args:
        features: The item features, `[..., n, d]`.
        candidates: Each user's item indices, `[..., m, K]`.
        labels: The candidates' labels, `[..., m, K]`.
        observed_mask: True, or 1, where a label is observed, `[..., m, K]`.
        strength: The penalty, as a multiple of the mean variance of the user's labelled items. A relative
            penalty keeps its effect when the items converge.

    Returns:
        The slopes, `[..., m, d]`. They are zero for a user with fewer than two labels.
    """
    solve = partial(_solve_centered_ridge, strength=strength)
    return edges.map_item_lists(solve, features, candidates, labels, observed_mask.to(features.dtype))


def _solve_centered_ridge(items: Tensor, labels: Tensor, weights: Tensor, strength: float) -> Tensor:
    mean_weights = weights / weights.sum(-1, keepdim=True).clamp_min(1)
    items = (items - mean_weights[..., None, :] @ items) * weights[..., None]
    label_means = (labels * mean_weights).sum(-1, keepdim=True)
    labels = ((labels - label_means) * weights)[..., None]
    candidate_count, feature_count = items.shape[-2:]
    # (XᵀX + λI)⁻¹Xᵀy = Xᵀ(XXᵀ + λI)⁻¹y, so solve whichever system is smaller.
    use_dual = feature_count > candidate_count
    gram = items @ items.mT if use_dual else items.mT @ items
    diagonal = gram.diagonal(dim1=-2, dim2=-1)
    diagonal += strength * diagonal.sum(-1, keepdim=True) / feature_count + 1e-10
    if use_dual:
        return (items.mT @ _solve_positive_definite(gram, labels))[..., 0]
    return _solve_positive_definite(gram, items.mT @ labels)[..., 0]


def _solve_positive_definite(matrix: Tensor, right_side: Tensor) -> Tensor:
    # The penalty makes the matrix positive definite, and `cholesky` would synchronize a GPU to check that.
    return torch.cholesky_solve(right_side, torch.linalg.cholesky_ex(matrix).L)


class OnlineRidge(NamedTuple):
    """The sufficient statistics of a ridge regression on all of an episode's labels, for each user.

    Each label is paired with the item's features at the time when it was observed. Instances are
    immutable, and all zeros is the start of an episode.

    Attributes:
        gram: `Σ z·zᵀ` over a user's labels, where `z` is the item's features followed by 1,
            `[..., m, d + 1, d + 1]`.
        moments: `Σ y·z` over a user's labels `y`, `[..., m, d + 1]`.
    """

    gram: Tensor
    moments: Tensor

    @classmethod
    def create_empty(cls, features: Tensor, candidates: Tensor) -> Self:
        """Return the statistics of no labels, for `features [..., n, d]` and `candidates [..., m, K]`."""
        size = features.shape[-1] + 1
        user_shape = candidates.shape[:-1]
        return cls(features.new_zeros(*user_shape, size, size), features.new_zeros(*user_shape, size))

    def clear_envs(self, env_mask: Tensor) -> OnlineRidge:
        """Return the statistics without the labels of the envs where `env_mask [...]` is true."""
        keep_mask = ~env_mask[..., None, None]
        return OnlineRidge(self.gram * keep_mask[..., None], self.moments * keep_mask)

    def add_labels(
        self, features: Tensor, candidates: Tensor, labels: Tensor, observed_mask: Tensor
    ) -> OnlineRidge:
        """Add one round's labels.

        Args:
            features: The item features, `[..., n, d]`.
            candidates: Each user's item indices, `[..., m, K]`.
            labels: The candidates' labels, `[..., m, K]`.
            observed_mask: True where a label is observed, or a weight for each label, `[..., m, K]`.

        Returns:
            The statistics of the earlier labels and these.
        """
        weights = observed_mask.to(features.dtype)
        inputs = functional.pad(features, (0, 1), value=1.0)
        gram = edges.map_item_lists(_compute_weighted_gram, inputs, candidates, weights)
        moments = edges.sum_over_items(weights * labels, inputs, candidates)
        return OnlineRidge(self.gram + gram, self.moments + moments)

    def estimate_preferences(self, penalty: float = 1.0) -> Tensor:
        """Solve each user's regression.

        Intercepts are shrunk towards the mean label of the user's world. A user whose labels are all 0,
        such as one who has not clicked yet, therefore gets a slope that points away from those items.

        Args:
            penalty: The ridge penalty on the slopes, above 0.

        Returns:
            The slopes, `[..., m, d]`. They are zero for a user without labels.
        """
        label_count = self.gram[..., -1, -1].sum(-1, keepdim=True)
        mean_label = self.moments[..., -1].sum(-1, keepdim=True) / label_count.clamp_min(1e-6)
        gram = self.gram.clone()
        diagonal = gram.diagonal(dim1=-2, dim2=-1)
        diagonal[..., :-1] += penalty
        diagonal[..., -1] += _INTERCEPT_PRIOR_COUNT
        moments = self.moments.clone()
        moments[..., -1] += _INTERCEPT_PRIOR_COUNT * mean_label
        return _solve_positive_definite(gram, moments[..., None])[..., :-1, 0]


def _compute_weighted_gram(items: Tensor, weights: Tensor) -> Tensor:
    return (items * weights[..., None]).mT @ items


def average_similar_users(preferences: Tensor, temperature: float = 0.1) -> Tensor:
    """Average each user's estimated preferences with those of similar users.

    User `j` has the weight `softmax_j(cos(p_i, p_j) / temperature)` for user `i`. The estimates are averaged
    at their own length, so a well-determined one counts for more. A user whose estimate is zero gets the
    mean of all. Above `MAX_NEIGHBOR_COUNT` users, `j` ranges over an evenly spaced subset.

    Args:
        preferences: The estimates `p`, `[..., m, d]`.
        temperature: The softmax temperature, above 0. A higher one averages over more users.

    Returns:
        The averages, `[..., m, d]`, not normalized.
    """
    stride = math.ceil(preferences.shape[-2] / MAX_NEIGHBOR_COUNT)
    # With four axes, attention runs in blocks and does not store the `m × m` weights.
    values = preferences.reshape(-1, 1, *preferences.shape[-2:])
    directions = normalize(values)
    averages = functional.scaled_dot_product_attention(
        directions, directions[..., ::stride, :], values[..., ::stride, :], scale=1 / temperature
    )
    return averages.reshape(preferences.shape)
