"""A posterior over the rule by which creators exit."""

import torch
from torch import Tensor

from perfrec_env import State

_RATES = torch.linspace(0.1, 1, 10, dtype=torch.float32)
_THRESHOLDS = torch.cat([torch.zeros(1), torch.logspace(-2.3, 0, 64)]).float()
"""The first, 0, stands for creators who never exit."""
_NO_EXIT_PRIOR = 0.99
_ERROR_LOG_ODDS = 4.0
"""The penalty on a rule for each item that it mispredicts. It is finite, since drift can hide exposure."""


class ExitPosterior:
    """A grid posterior over `exit_rate` and `exit_threshold`, for `B` worlds with `n` items.

    Args:
        state: The public state.

    Attributes:
        rates: The grid of rates.
        thresholds: The grid of thresholds.
        exposures: `[rates, B, n]`, each item's exposure under each rate.
    """

    def __init__(self, state: State) -> None:
        self.rates = _RATES.to(state.features)
        self.thresholds = _THRESHOLDS.to(state.features)
        self.exposures = state.features.new_ones(len(_RATES), *state.features.shape[:-1])
        self._error_counts = state.features.new_zeros(len(_RATES), len(_THRESHOLDS), len(state.key))

    def reset(self, world_mask: Tensor) -> None:
        """Return to the prior where `world_mask [B]` is true."""
        self.exposures[:, world_mask] = 1
        self._error_counts[..., world_mask] = 0

    def update(self, shown_fractions: Tensor, was_listed: Tensor, is_listed: Tensor) -> None:
        """Record one round.

        Args:
            shown_fractions: `[B, n]`, the fraction of each item's users who were shown it.
            was_listed: `[B, n]`, whether the item was a candidate before the round.
            is_listed: `[B, n]`, whether it is a candidate after the round.
        """
        self.exposures = torch.lerp(self.exposures, shown_fractions, self.rates[:, None, None])
        for exposures, error_counts in zip(self.exposures, self._error_counts, strict=True):
            is_predicted_listed = exposures >= self.thresholds[:, None, None]
            error_counts += ((is_predicted_listed != is_listed) & was_listed).sum(-1)

    def compute_probabilities(self, state: State) -> Tensor:
        """Return each rule's posterior probability, `[B, rates, thresholds]`."""
        # A threshold above the mean exposure is unlikely: most creators would exit under any policy.
        mean_exposure = (state.slate_sizes.sum(-1) / state.mask.sum((-2, -1)).clamp_min(1))[:, None]
        weights = (mean_exposure / self.thresholds[1:]).clamp(1e-3, 1) ** 3
        threshold_prior = (1 - _NO_EXIT_PRIOR) * weights / weights.sum(-1, keepdim=True)
        prior = torch.cat([torch.full_like(mean_exposure, _NO_EXIT_PRIOR), threshold_prior], -1)
        logits = prior.log()[:, None] - _ERROR_LOG_ODDS * self._error_counts.permute(2, 0, 1)
        return logits.flatten(1).softmax(-1).view_as(logits)
