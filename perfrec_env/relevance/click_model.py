"""The ground truth of a full-catalog world: the probability that a user clicks an item that they examine."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True, eq=False, repr=False)
class ClickModel:
    """A logistic factor model. All of it is hidden from agents.

    The click probability is `sigmoid(user_factors · item_factors)`. The first `r` of the `f` factors hold the
    projected preferences and item features, so an item's logit rises as it moves towards a user's
    preferences. The attributes hold what features don't explain: biases and id factors.

    Attributes:
        projection: `[d, r]`, applied to both preferences and item features.
        user_attributes: `[m, f]`, added to the projected preferences.
        item_attributes: `[n, f]`, added to the projected features of the world's initial items.
        entrant_attributes: `[f]`, the attributes of an item that enters during an episode.
    """

    projection: Tensor
    user_attributes: Tensor
    item_attributes: Tensor
    entrant_attributes: Tensor

    def compute_user_factors(self, preferences: Tensor) -> Tensor:
        """Return factors `[..., m, f]` from the `preferences [..., m, d]` of all of the world's users."""
        return self._add_projection(self.user_attributes, preferences)

    def compute_item_factors(self, features: Tensor, item_attributes: Tensor) -> Tensor:
        """Compute the factors of items.

        Args:
            features: Unit-norm item features `[..., n, d]`.
            item_attributes: `[..., n, f]`, rows of `self.item_attributes` or `self.entrant_attributes`.

        Returns:
            Item factors `[..., n, f]`.
        """
        return self._add_projection(item_attributes, features)

    def compute_probabilities(self, logits: Tensor) -> Tensor:
        """Return the click probability for each of `logits`, the products of user and item factors."""
        return logits.sigmoid()

    def select_users(self, user_indices: Tensor) -> Self:
        """Return the model of a world that keeps only the users at `user_indices`."""
        return replace(self, user_attributes=self.user_attributes[user_indices])

    def with_user_biases(self, user_biases: Tensor) -> Self:
        """Return a model from `create_click_model` with its user biases replaced by `user_biases [m]`."""
        user_attributes = self.user_attributes.clone()
        user_attributes[:, -2] = user_biases
        return replace(self, user_attributes=user_attributes)

    def to_tensors(self) -> dict[str, Tensor]:
        """Return the parameters by name."""
        return dict(vars(self))

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        """Create a model from the result of `to_tensors`."""
        return cls(**tensors)

    def on_device(self, device: torch.device) -> Self:
        """Return a copy whose tensors are on `device`."""
        return self.from_tensors({name: tensor.to(device) for name, tensor in self.to_tensors().items()})

    def _add_projection(self, attributes: Tensor, vectors: Tensor) -> Tensor:
        projected = vectors @ self.projection.to(vectors)
        padding = attributes.shape[-1] - projected.shape[-1]
        return attributes.to(vectors) + functional.pad(projected, (0, padding))

    def __repr__(self) -> str:
        n_users, n_factors = self.user_attributes.shape
        return f"ClickModel({n_users} users, {len(self.item_attributes)} items, {n_factors} factors)"


def create_click_model(
    projection: Tensor,
    user_biases: Tensor,
    item_biases: Tensor,
    user_id_factors: Tensor | None = None,
    item_id_factors: Tensor | None = None,
    item_offsets: Tensor | None = None,
) -> ClickModel:
    """Create a model whose logit is the sum of a feature term, the id factors' product and two biases.

    The feature term is `(u* @ projection)·(x @ projection + item_offsets)`. An entrant has the mean of the
    items' attributes.

    Args:
        projection: `[d, r]`.
        user_biases: `[m]`.
        item_biases: `[n]`.
        user_id_factors: `[m, g]`, or None for no id factors.
        item_id_factors: `[n, g]`, or None for no id factors.
        item_offsets: `[n, r]`, or None for zeros.

    Returns:
        A float32 model with `r + g + 2` factors.
    """
    user_columns = [user_biases[:, None], torch.ones_like(user_biases)[:, None]]
    item_columns = [torch.ones_like(item_biases)[:, None], item_biases[:, None]]
    if user_id_factors is not None and item_id_factors is not None:
        user_columns.insert(0, user_id_factors)
        item_columns.insert(0, item_id_factors)
    padding = (projection.shape[1], 0)
    user_attributes = functional.pad(torch.cat(user_columns, dim=1), padding).float()
    item_attributes = functional.pad(torch.cat(item_columns, dim=1), padding).float()
    if item_offsets is not None:
        item_attributes[:, : projection.shape[1]] = item_offsets
    entrant_attributes = item_attributes.mean(0)
    return ClickModel(projection.float().contiguous(), user_attributes, item_attributes, entrant_attributes)
