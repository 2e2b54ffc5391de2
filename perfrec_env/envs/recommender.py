"""The recommender that `Knobs-v0` controls. It reads one ordinary observation, and no hidden state."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import torch
from torch import Tensor

from perfrec_env.ops.vectors import l2_norm, normalize
from perfrec_env.relevance.user_statistics import UserStatistics, dot_rows, normalize_mask

KNOB_NAMES = ("mean_preference", "mean_item", "candidate_offset")
"""The three numbers of a `Knobs-v0` action, each named after the vector that it subtracts."""

SUMMARY_NAMES = (
    "progress",
    "preference_agreement",
    "item_concentration",
    "item_alignment",
    "candidate_dispersion",
    "candidate_alignment",
    "label_mean",
    "label_std",
)
"""The eight numbers of a `Knobs-v0` observation."""

_MIN_DISPERSION = 1e-4
"""Below this, the users' candidate means differ by rounding errors alone."""


class KnobRecommender(NamedTuple):
    """User embeddings as a function of three knobs `a` in [−1, 1].

    With `t` the direction of a user's ridge regression, `c` the mean of the user's candidates, and bars for
    means over users, `u = N(t − (1 + 2·a₀)·t̄ − 2·a₁·c̄) − a₂·(c − c̄)/(2·rms(c − c̄))`. At `a = 0` that is
    the action of the agent `centered`.

    Attributes:
        preference_offsets: `t − t̄`, `[..., m, d]`.
        mean_preference: `t̄`, `[..., 1, d]`.
        mean_item: `c̄`, `[..., 1, d]`.
        candidate_offsets: `(c − c̄)/rms(c − c̄)`, `[..., m, d]`.
        summary: The numbers named in `SUMMARY_NAMES`, each within ±1, `[..., 8]`.
    """

    preference_offsets: Tensor
    mean_preference: Tensor
    mean_item: Tensor
    candidate_offsets: Tensor
    summary: Tensor

    @classmethod
    def fit(cls, observation: Mapping[str, Tensor]) -> Self:
        """Compute the vectors and the summary of one Dict observation of tensors, or of a batch."""
        statistics = UserStatistics.from_observation(observation)
        user_weights = statistics.user_weights
        has_preference = statistics.ridge_slopes.any(-1, keepdim=True)
        has_candidates = statistics.valid_mask.any(-1, keepdim=True)
        has_labels = statistics.observed_mask.any(-1, keepdim=True)

        preferences = normalize(statistics.ridge_slopes)
        mean_preference = _average_selected(preferences, has_preference)
        preference_offsets = has_preference * (preferences - mean_preference)

        mean_item = user_weights @ statistics.candidate_means
        offsets = has_candidates * (statistics.candidate_means - mean_item)
        dispersion = (user_weights @ dot_rows(offsets, offsets)).sqrt()
        candidate_offsets = offsets / dispersion.clamp_min(_MIN_DISPERSION)

        label_mean = _average_selected(statistics.label_means, has_labels)
        label_std = _average_selected(statistics.label_variances, has_labels).sqrt()
        columns = (
            2 * observation["progress"][..., None] - 1,
            2 * l2_norm(mean_preference) - 1,
            2 * l2_norm(mean_item) - 1,
            dot_rows(mean_item, normalize(mean_preference)),
            2 * dispersion - 1,
            user_weights @ dot_rows(normalize(preference_offsets), candidate_offsets),
            (label_mean - 1).tanh(),
            2 * label_std.tanh() - 1,
        )
        summary = torch.cat(columns, dim=-1)[..., 0, :].clamp(-1, 1)
        return cls(preference_offsets, mean_preference, mean_item, candidate_offsets, summary)

    def compute_embeddings(self, knobs: Tensor) -> Tensor:
        """Return `u [..., m, d]` for `knobs [..., 3]`, which are clipped to ±1."""
        preference_knob, item_knob, offset_knob = knobs.clamp(-1, 1)[..., None, None].unbind(-3)
        direction = self.preference_offsets - 2 * preference_knob * self.mean_preference
        direction = direction - 2 * item_knob * self.mean_item
        return normalize(direction) - 0.5 * offset_knob * self.candidate_offsets


def _average_selected(values: Tensor, user_mask: Tensor) -> Tensor:
    """Average `values [..., m, _]` over the users where `user_mask [..., m, 1]` is true."""
    return normalize_mask(user_mask.mT.float()) @ values
