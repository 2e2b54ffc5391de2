"""The two kinds of layer that the policy is built from."""

from collections.abc import Sequence
from typing import override

import torch
from torch import Tensor, nn
from torch.nn import functional

HIDDEN_SIZE = 32

_WEIGHT_SCALE = 0.3
"""Scales a head's weights, so that an optimizer step on all of them does not outweigh one on the defaults."""


class Head(nn.Module):
    """The output layer `defaults + W·tanh(hidden)`. `W` starts at zero, so it first outputs `defaults`.

    Args:
        defaults: The initial outputs.
        step_count: The number of refinement steps, each of which has its own defaults and weights.
    """

    def __init__(self, defaults: Sequence[float], step_count: int = 1) -> None:
        super().__init__()
        self.defaults = nn.Parameter(torch.tensor([defaults] * step_count, dtype=torch.float32))
        self.weight = nn.Parameter(torch.zeros(step_count, HIDDEN_SIZE, len(defaults)))

    @override
    def forward(self, hidden: Tensor, step: int = 0) -> Tensor:
        """Map `hidden [..., HIDDEN_SIZE]` to the outputs `[..., len(defaults)]` of `step`."""
        rows = hidden.tanh().flatten(0, -2)
        outputs = torch.addmm(self.defaults[step], rows, self.weight[step], alpha=_WEIGHT_SCALE)
        return outputs.view(*hidden.shape[:-1], -1)


class VectorMixer(nn.Module):
    """A weighted sum of each row's vectors, with weights that depend on the vectors' dot products.

    Args:
        defaults: The initial weight of each vector.
        step_count: The number of refinement steps, each of which has its own output layer.
    """

    def __init__(self, defaults: Sequence[float], step_count: int = 1) -> None:
        super().__init__()
        self.input_layer = nn.Linear(3 * len(defaults), HIDDEN_SIZE)
        self.head = Head(defaults, step_count)

    @override
    def forward(self, vectors: Sequence[Tensor], context: Tensor, step: int = 0) -> tuple[Tensor, Tensor]:
        """Mix the vectors.

        Args:
            vectors: Tensors that broadcast to `[B, rows, d]`. The input layer reads each one's dot product
                with the first, with the second and with itself.
            context: Added to the hidden layer, `[B, rows, HIDDEN_SIZE]`.
            step: The refinement step.

        Returns:
            The sum `[B, rows, d]`, and the hidden layer `[B, rows, HIDDEN_SIZE]`.
        """
        # With the rows innermost, the operations are vectorized even when `d` is small.
        stacked = torch.stack(torch.broadcast_tensors(*(vector.mT for vector in vectors)), 1)
        dots = [(stacked * other).sum(-2) for other in (stacked[:, :1], stacked[:, 1:2], stacked)]
        layer_inputs = functional.softsign(torch.cat(dots, 1)).mT.flatten(0, 1)
        hidden = self.input_layer(layer_inputs).view_as(context) + context
        weights = self.head(hidden, step).mT.contiguous()
        return (weights[..., None, :] * stacked).sum(1).mT.contiguous(), hidden


def to_positive(values: Tensor) -> Tensor:
    """Return `exp(values)`, with the exponent clamped to a range that cannot overflow."""
    return values.clamp(-8, 5).exp()
