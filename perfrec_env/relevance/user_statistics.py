"""Statistics of one observation for each user, shared by the knobs and the learned policies."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from perfrec_env.ops import edges
from perfrec_env.ops.vectors import l2_norm
from perfrec_env.relevance.ridge import fit_ridge_preferences


def normalize_mask(mask: Tensor) -> Tensor:
    """Scale a float `mask [..., K]` of counts to sum to 1. A row of zeros stays zero."""
    return mask / mask.sum(-1, keepdim=True).clamp_min(1)


def normalize_weights(weights: Tensor) -> Tensor:
    """Scale non-negative `weights [..., K]` of any size to sum to 1. A row of zeros stays zero."""
    return weights / (weights.sum(-1, keepdim=True) + 1e-6)


def smooth_normalize(rows: Tensor) -> Tensor:
    """Scale rows to unit length, except that rows much shorter than 1e-4 stay near zero."""
    return rows / (l2_norm(rows) + 1e-4)


def concatenate_columns(*columns: Tensor) -> Tensor:
    """Broadcast tensors `[..., 1]` to one shape, and concatenate them along the last axis."""
    return torch.cat(torch.broadcast_tensors(*columns), -1)


def dot_rows(first: Tensor, second: Tensor) -> Tensor:
    """Return the dot products of corresponding rows, `[..., 1]`."""
    return (first * second).sum(-1, keepdim=True)


def remove_projection(rows: Tensor, axes: Tensor) -> Tensor:
    """Return the component of each row that is orthogonal to the corresponding unit row of `axes`."""
    return torch.addcmul(rows, dot_rows(rows, axes), axes, value=-1)


@dataclass(frozen=True, eq=False)
class UserStatistics:
    """An observation as tensors, with statistics that are computed on first use.

    Attributes:
        features: The item features, `[..., n, d]`.
        candidates: Each user's item indices as int64, `[..., m, K]`.
        valid_mask: 1.0 on the valid candidates and 0.0 on padding, `[..., m, K]`.
        labels: The observed labels, and 0 for the others, `[..., m, K]`.
        observed_mask: 1.0 where a label is observed, `[..., m, K]`.
    """

    features: Tensor
    candidates: Tensor
    valid_mask: Tensor
    labels: Tensor
    observed_mask: Tensor

    @classmethod
    def from_observation(cls, observation: Mapping[str, Tensor]) -> Self:
        """Wrap one Dict observation of tensors, or a batch."""
        return cls(
            features=observation["item_features"],
            candidates=observation["candidates"].long(),
            valid_mask=observation["candidate_mask"].float(),
            labels=observation["labels"],
            observed_mask=observation["label_mask"].float(),
        )

    @cached_property
    def candidate_weights(self) -> Tensor:
        """Edge weights that average over each user's candidates, `[..., m, K]`."""
        return normalize_mask(self.valid_mask)

    @cached_property
    def label_weights(self) -> Tensor:
        """Edge weights that average over each user's observed labels, `[..., m, K]`."""
        return normalize_mask(self.observed_mask)

    @cached_property
    def user_weights(self) -> Tensor:
        """Weights `[..., 1, m]` such that `user_weights @ values` averages over users with candidates."""
        return normalize_mask(self.valid_mask.amax(-1))[..., None, :]

    @cached_property
    def item_degrees(self) -> Tensor:
        """The number of users who have each item as a candidate, `[..., n, 1]`."""
        return self.sum_weights_per_item(self.valid_mask)

    @cached_property
    def item_weights(self) -> Tensor:
        """Weights `[..., 1, n]` that average over items in proportion to their degrees."""
        return normalize_mask(self.item_degrees.mT)

    @cached_property
    def audience_weights(self) -> Tensor:
        """Edge weights that average over each item's users, `[..., m, K]`."""
        return self.valid_mask / self.gather_item_values(self.item_degrees).clamp_min(1)

    @cached_property
    def candidate_means(self) -> Tensor:
        """The mean features of each user's candidates, `[..., m, d]`."""
        return self.sum_over_items(self.candidate_weights, self.features)

    @cached_property
    def label_means(self) -> Tensor:
        """Each user's mean observed label, `[..., m, 1]`."""
        return dot_rows(self.label_weights, self.labels)

    @cached_property
    def label_variances(self) -> Tensor:
        """The variance of each user's observed labels, `[..., m, 1]`."""
        return dot_rows(self.label_weights, (self.labels - self.label_means) ** 2)

    @cached_property
    def ridge_slopes(self) -> Tensor:
        """Each user's ridge regression on this observation's labels, `[..., m, d]`."""
        return fit_ridge_preferences(self.features, self.candidates, self.labels, self.observed_mask)

    def standardize_edges(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Standardize `values [..., m, K]` over each user's candidates.

        Returns:
            The values with mean 0 and variance 1, and the scale factors that were applied, `[..., m, 1]`.
        """
        centered = values - dot_rows(values, self.candidate_weights)
        scales = (dot_rows(centered.square(), self.candidate_weights) + 1e-4).rsqrt()
        return centered * scales, scales

    def compute_dots(self, user_vectors: Tensor, item_vectors: Tensor) -> Tensor:
        """Return `u_i·x_j` on every edge, `[..., m, K]`, for `u [..., m, d]` and `x [..., n, d]`."""
        return edges.compute_dots(user_vectors, item_vectors, self.candidates)

    def sum_over_items(self, weights: Tensor, item_vectors: Tensor) -> Tensor:
        """Return `Σ_j w_ij·x_j`, `[..., m, d]`, for `w [..., m, K]` and `x [..., n, d]`."""
        return edges.sum_over_items(weights, item_vectors, self.candidates)

    def sum_over_users(self, weights: Tensor, user_vectors: Tensor) -> Tensor:
        """Return `Σ_i w_ij·u_i`, `[..., n, d]`, for `w [..., m, K]` and `u [..., m, d]`."""
        return edges.sum_over_users(weights, user_vectors, self.candidates, self.features.shape[-2])

    def sum_weights_per_item(self, weights: Tensor) -> Tensor:
        """Return `Σ_i w_ij`, `[..., n, 1]`, for `w [..., m, K]`."""
        return edges.sum_weights_per_item(weights, self.candidates, self.features.shape[-2])[..., None]

    def gather_item_values(self, values: Tensor) -> Tensor:
        """Return each item's value on its edges, `[..., m, K]`, for `values [..., n, 1]`."""
        return edges.gather_item_values(values[..., 0], self.candidates)
