"""Differentiable relaxations of the reward's two discontinuities: ranking and creator exit."""

from typing import NamedTuple

import torch
from torch import Tensor

from perfrec_env import Lists
from perfrec_env.ops import edges

_EXIT_MARGIN = 1.1
"""Exposure counts as a shortfall below this multiple of the exit threshold."""


class Relaxation(NamedTuple):
    """How much the reward is smoothed in one optimizer step.

    Attributes:
        temperature: The temperature of the soft top-k slates. Creators respond to the exact slates.
        hazard: The decay rate of an item's labels for each unit of exposure shortfall.
        has_hard_exits: Whether exposure comes from the exact slates, with a straight-through gradient.
    """

    temperature: float
    hazard: float
    has_hard_exits: bool


class ExitRelaxation:
    """Replaces creator exit by a decay of the item's labels, over one simulated trajectory.

    An item's labels are multiplied by `exp(−hazard · shortfall)`, where the shortfall is the sum over rounds
    of how far its exposure was below the exit threshold, relative to that threshold.

    Args:
        hazard: The decay rate.
    """

    def __init__(self, hazard: float) -> None:
        self._hazard = hazard
        self._shortfall: Tensor | None = None

    def add_exposure(self, exposure: Tensor, threshold: float | Tensor) -> None:
        """Record one round's shortfall.

        Args:
            exposure: `[..., n]`, each item's exposure after the round.
            threshold: The exit threshold, a number or `[..., 1]`. No item exits where it is 0.
        """
        if isinstance(threshold, Tensor):
            ratio = torch.where(threshold > 0, exposure / threshold.clamp_min(1e-6), _EXIT_MARGIN)
        else:
            ratio = exposure / threshold
        shortfall = (_EXIT_MARGIN - ratio).relu()
        self._shortfall = shortfall if self._shortfall is None else self._shortfall + shortfall

    def discount_labels(self, slates: Lists) -> Lists:
        """Return `slates` with each label multiplied by its item's survival probability."""
        if self._shortfall is None:
            return slates
        survival = edges.gather_item_values((-self._hazard * self._shortfall).exp(), slates.items)
        return slates._replace(labels=slates.labels * survival)
