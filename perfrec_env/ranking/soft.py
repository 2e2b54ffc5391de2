"""A differentiable relaxation of the top `k`, at a cost of `K·k` for each list.

For each depth `r` up to `k`, a sigmoid around a threshold gives each candidate's membership in the top `r`.
The threshold is solved so that the memberships sum to `r`. At any temperature, one candidate's membership
can therefore rise only if others fall.
"""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from perfrec_env.metrics.accuracy import compute_gains, normalize_dcg
from perfrec_env.ops import selection
from perfrec_env.ops.chunking import map_chunks
from perfrec_env.ops.constants import cached_rank_discounts

_MASKED_LOGIT = -1e9
_NEWTON_STEPS = 2


class SoftSlate(NamedTuple):
    """A relaxed ranking of a candidate list.

    Attributes:
        weights: The extent to which each candidate is shown, from 0 to 1, `[..., K]`.
        discounts: Each candidate's DCG discount, `[..., K]`.
    """

    weights: Tensor
    discounts: Tensor

    def ndcg(self, labels: Tensor, ideal_dcg: Tensor) -> Tensor:
        """Return `Σ discounts·(2^y − 1) / ideal_dcg` for `labels [..., K]`, `[...]`."""
        return normalize_dcg((self.discounts * compute_gains(labels)).sum(-1), ideal_dcg)


def soft_top_k(scores: Tensor, mask: Tensor, k: int, temperature: float | Tensor) -> SoftSlate:
    """Rank each candidate list differentiably.

    Args:
        scores: `[..., K]`.
        mask: Which candidates are valid, `[..., K]`.
        k: The slate size, which is capped at `K`.
        temperature: In standard deviations of a list's scores. The result is exact in the limit of 0.

    Returns:
        The candidates' weights and discounts.
    """
    valid = mask.to(scores.dtype).expand_as(scores)
    mean_weights = valid / valid.sum(-1, keepdim=True).clamp_min(1)
    centered_scores = scores - (scores * mean_weights).sum(-1, keepdim=True)
    variances = (centered_scores.square() * mean_weights).sum(-1, keepdim=True)
    logits = centered_scores * ((variances + 1e-10).rsqrt() / temperature)
    k = min(k, scores.shape[-1])
    stacked = map_chunks(partial(_compute_weights_and_discounts, k=k), k, logits, valid)
    return SoftSlate(*stacked.unbind(-2))


def _compute_weights_and_discounts(logits: Tensor, valid: Tensor, k: int) -> Tensor:
    """Return the fields of `SoftSlate`, stacked as `[..., 2, K]`."""
    detached_logits = torch.where(valid > 0, logits.detach(), _MASKED_LOGIT)
    top_logits = selection.select_largest(functional.pad(detached_logits, (0, 1), value=_MASKED_LOGIT), k + 1)
    thresholds = ((top_logits[..., :-1] + top_logits[..., 1:]) / 2).clamp_min(_MASKED_LOGIT / 2)
    depths = torch.arange(1, k + 1, device=logits.device)
    target_sums = depths.minimum(valid.sum(-1, keepdim=True)).clamp_min(1e-6)
    for step in range(_NEWTON_STEPS + 1):
        # The clamp keeps exp away from denormal numbers, which are slow.
        memberships = (detached_logits[..., None, :] - thresholds[..., None]).clamp_(-18, 18).sigmoid_()
        derivatives = torch.addcmul(memberships, memberships, memberships, value=-1)
        membership_sums = memberships.sum(-1)
        derivative_sums = derivatives.sum(-1)
        if step < _NEWTON_STEPS:
            log_excess = (membership_sums / target_sums).log()
            thresholds = thresholds + log_excess * membership_sums / derivative_sums.clamp_min(0.25)

    # A weight is the membership at depth k. A discount sums the decrease in discount over all depths.
    discount_steps = -functional.pad(cached_rank_discounts(k, logits.dtype, logits.device), (0, 1)).diff()
    weight_coefficients = (depths == k).to(logits.dtype).expand_as(membership_sums)
    discount_coefficients = discount_steps * target_sums / membership_sums
    coefficients = torch.stack([weight_coefficients, discount_coefficients], dim=-2)
    result = coefficients @ memberships
    if logits.requires_grad:
        # These terms are 0 in value. They add the implicit gradient, in which thresholds keep their sums.
        logit_deltas = (logits - logits.detach())[..., None, :]
        threshold_deltas = (derivatives * logit_deltas).sum(-1) / derivative_sums.clamp_min(1e-20)
        result = result + (coefficients @ derivatives) * logit_deltas
        result = result - (coefficients * threshold_deltas[..., None, :]) @ derivatives
    return result * valid[..., None, :]
