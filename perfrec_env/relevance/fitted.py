"""Label functions that are fitted to data. `relevance.fitting` fits them, and world files store them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import torch
from torch import Tensor
from torch.nn import functional

from perfrec_env.ops import edges


class LearnedRelevance:
    """The paper's probability of an interaction, from a ReLU network on `[x, (u* − mean)/scale]`.

    Args:
        layers: The weight `[outputs, inputs]` and bias `[outputs]` of each layer. The last has one output.
        preference_mean: `[d]`, subtracted from preferences.
        preference_scale: `[d]`, divides the centered preferences.
    """

    label_range = (0.0, 1.0)

    def __init__(
        self, layers: Sequence[tuple[Tensor, Tensor]], preference_mean: Tensor, preference_scale: Tensor
    ) -> None:
        self.layers = list(layers)
        self.preference_mean = preference_mean
        self.preference_scale = preference_scale

    def compute_logits(self, items: Tensor, preferences: Tensor) -> Tensor:
        """Return log odds `[..., K]` of `items [..., K, d]` for `preferences [..., d]`."""
        first_weight, first_bias = self.layers[0]
        n_features = items.shape[-1]
        standardized = (preferences - self.preference_mean) / self.preference_scale
        # The preferences' half of the first layer is computed once per user, not once per item.
        item_term = functional.linear(items, first_weight[:, :n_features])
        user_term = functional.linear(standardized, first_weight[:, n_features:], first_bias)
        hidden = item_term + user_term[..., None, :]
        for weight, bias in self.layers[1:]:
            hidden = functional.linear(hidden.relu(), weight, bias)
        return hidden[..., 0]

    def __call__(self, items: Tensor, preferences: Tensor) -> Tensor:
        """Return labels `[..., K]` of `items [..., K, d]` for `preferences [..., d]`."""
        return self.compute_logits(items, preferences).sigmoid()

    def to_tensors(self) -> dict[str, Tensor]:
        """Return the parameters by name."""
        tensors = {"preference_mean": self.preference_mean, "preference_scale": self.preference_scale}
        for index, (weight, bias) in enumerate(self.layers):
            tensors[f"weight.{index}"] = weight
            tensors[f"bias.{index}"] = bias
        return tensors

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        """Create a model from the result of `to_tensors`."""
        layer_count = sum(name.startswith("weight.") for name in tensors)
        layers = [(tensors[f"weight.{index}"], tensors[f"bias.{index}"]) for index in range(layer_count)]
        return cls(layers, tensors["preference_mean"], tensors["preference_scale"])

    def on_device(self, device: torch.device) -> Self:
        """Return a copy whose tensors are on `device`."""
        tensors = {name: tensor.detach().to(device) for name, tensor in self.to_tensors().items()}
        return self.from_tensors(tensors)

    def has_valid_shapes(self, n_features: int) -> bool:
        """Return whether the parameters are consistent and suit items with `n_features` features."""
        if not self.preference_mean.shape == self.preference_scale.shape == (n_features,):
            return False
        input_size = 2 * n_features
        for weight, bias in self.layers:
            if bias.ndim != 1 or weight.shape != (len(bias), input_size):
                return False
            input_size = len(bias)
        return input_size == 1 and bool((self.preference_scale > 0).all())


@dataclass(frozen=True, eq=False, repr=False)
class KernelRelevance:
    """The probability of an interaction, `floor + (ceiling − floor)·sigmoid(slope·[u*, 1]·t + intercept)`.

    An item's factors are `t = x @ linear_weights + softmax(centers @ x + center_biases) @ kernel_weights`,
    divided by `(1 + ‖t @ scale_matrix‖⁴)^¼`. That bounds the scores of moved items near those of real ones.
    Factors are computed once per item, and an edge costs one dot product.

    Attributes:
        centers: `[c, d]`, the kernel centers: real items' features times a sharpness.
        center_biases: `[c]`.
        linear_weights: `[d, d + 1]`.
        kernel_weights: `[c, d + 1]`.
        scale_matrix: `[d + 1, d + 1]`. `‖t @ scale_matrix‖` is an item's root mean square score over users,
            scaled so that it is below 1 for most real items.
        link_parameters: `[4]`, the slope, intercept, floor and ceiling.
    """

    centers: Tensor
    center_biases: Tensor
    linear_weights: Tensor
    kernel_weights: Tensor
    scale_matrix: Tensor
    link_parameters: Tensor

    label_range: ClassVar[tuple[float, float]] = (0.0, 1.0)
    _STORED_NAMES: ClassVar = ("anchors", "anchor_biases", "linear", "local", "gauge", "link")
    """The fields' names in world files, in order."""

    def compute_logits(self, items: Tensor, preferences: Tensor) -> Tensor:
        """Return the scores `[u*, 1]·t`, `[..., K]`, of `items [..., K, d]` for `preferences [..., d]`."""
        user_factors = functional.pad(preferences, (0, 1), value=1)
        return (self._compute_item_factors(items) * user_factors[..., None, :]).sum(-1)

    def __call__(self, items: Tensor, preferences: Tensor) -> Tensor:
        """Return labels `[..., K]` of `items [..., K, d]` for `preferences [..., d]`."""
        return self._apply_link(self.compute_logits(items, preferences))

    def on_edges(self, features: Tensor, preferences: Tensor, candidates: Tensor) -> Tensor:
        """Return labels `[..., m, K]` without gathering item features. See `label_edges`."""
        user_factors = functional.pad(preferences, (0, 1), value=1)
        item_factors = self._compute_item_factors(features)
        return self._apply_link(edges.compute_dots(user_factors, item_factors, candidates))

    def _compute_item_factors(self, items: Tensor) -> Tensor:
        center_logits = functional.linear(items, self.centers.to(items), self.center_biases.to(items))
        kernel_term = center_logits.softmax(-1) @ self.kernel_weights.to(items)
        factors = items @ self.linear_weights.to(items) + kernel_term
        squared_norms = (factors @ self.scale_matrix.to(items)).square().sum(-1, keepdim=True)
        return factors * (1 + squared_norms.square()).rsqrt().sqrt()

    def _apply_link(self, logits: Tensor) -> Tensor:
        slope, intercept, floor, ceiling = self.link_parameters.to(logits).unbind()
        return floor + (ceiling - floor) * (slope * logits + intercept).sigmoid()

    def to_tensors(self) -> dict[str, Tensor]:
        """Return the parameters under their names in world files."""
        return dict(zip(self._STORED_NAMES, vars(self).values(), strict=True))

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> Self:
        """Create a model from the result of `to_tensors`."""
        return cls(*(tensors[name] for name in cls._STORED_NAMES))

    def on_device(self, device: torch.device) -> Self:
        """Return a copy whose tensors are on `device`."""
        return self.from_tensors({name: tensor.to(device) for name, tensor in self.to_tensors().items()})

    def has_valid_shapes(self, n_features: int) -> bool:
        """Return whether the parameters are consistent and suit items with `n_features` features."""
        n_centers = self.center_biases.numel()
        n_factors = n_features + 1
        expected_shapes = [
            (n_centers, n_features),
            (n_centers,),
            (n_features, n_factors),
            (n_centers, n_factors),
            (n_factors, n_factors),
            (4,),
        ]
        return [tuple(tensor.shape) for tensor in self.to_tensors().values()] == expected_shapes


FittedRelevance = LearnedRelevance | KernelRelevance
"""The fitted label functions that a world file can hold."""
