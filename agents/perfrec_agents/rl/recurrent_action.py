"""Computes the recurrent policy's action from its gates, by message passing between users and items.

A gate is a number that the policy's network outputs, and that scales one vector or message. With all gates
at 0 the action is each user's estimated preference. Nothing here knows the creators' model, α or the
reward's weights: training learns from rewards alone which messages help.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from perfrec_env.relevance.preference_filter import PreferencePosterior
from perfrec_env.relevance.user_statistics import (
    UserStatistics,
    dot_rows,
    normalize_weights,
    remove_projection,
    smooth_normalize,
)

_LAYER_COUNT = 2

_EXPOSURE_RATE = 0.5
"""The weight of the latest round in an item's moving average of exposure."""

_PADDING_SCORE = -9.0
"""Below any cosine or typical standard score, so that padding is ranked last."""


class UserGates(NamedTuple):
    """The gates that differ between users, each `[B, m, 1]`.

    The first six weigh the vectors of the initial action, and the others the terms of each layer's update.
    """

    last_action: Tensor
    preference_offset: Tensor
    prior_mean: Tensor
    mean_preference: Tensor
    mean_item: Tensor
    candidate_offset: Tensor
    ranking_step: Tensor
    item_message_step: Tensor
    preference_step: Tensor
    slate_mean_step: Tensor
    underexposed_step: Tensor


class WorldGates(NamedTuple):
    """The gates that all users of a world share, each `[B, 1, 1]`.

    Attributes:
        centering: How much of the mean action is subtracted.
        item_shift: How far a layer shifts each item towards the mean action of its users.
        slate_sharpness: The inverse temperature of the soft slates.
        uniform_focus: How much a user attends to all candidates, and not only to those near the cutoff.
        relevance_value: The weight of estimated relevance in a candidate's value.
        diversity_value: The weight of its distance from the slate's mean.
        exposure_value: The weight of its being underexposed.
        exposure_threshold: The exposure, relative to the mean, below which an item is underexposed.
        underexposed_threshold: The relevance above which a user attends to an underexposed item.
        underexposed_sharpness: The inverse temperature of that threshold.
        relevant_threshold: The relevance above which a user sends an item `relevant_message`.
        relevant_sharpness: The inverse temperature of that threshold.
        relevant_message: The weight of the preferences of the users to whom an item is relevant.
        shown_message: The weight of the preferences of the users who are shown it.
        slate_message: The weight of those users' slate means.
        value_message: The weight of all its users' actions, each scaled by the item's value to that user.
        item_message: The weight of the item's own features in its reply.
        shared_step: The weight of the part of the items' replies that all users share.
    """

    centering: Tensor
    item_shift: Tensor
    slate_sharpness: Tensor
    uniform_focus: Tensor
    relevance_value: Tensor
    diversity_value: Tensor
    exposure_value: Tensor
    exposure_threshold: Tensor
    underexposed_threshold: Tensor
    underexposed_sharpness: Tensor
    relevant_threshold: Tensor
    relevant_sharpness: Tensor
    relevant_message: Tensor
    shown_message: Tensor
    slate_message: Tensor
    value_message: Tensor
    item_message: Tensor
    shared_step: Tensor


USER_GATE_COUNT = len(UserGates._fields)
GATE_COUNT = USER_GATE_COUNT + len(WorldGates._fields)


class GatedRound:
    """One round's inputs and gates, from which `compute_action` derives the embeddings.

    Args:
        statistics: The observation of `B` worlds.
        posterior: The estimated preferences.
        exposure: The moving average of the fraction of each item's users who were shown it, `[B, n, 1]`.
        gates: The network's outputs, `[B, m, GATE_COUNT]`. A world gate is their mean over users.
        slate_size: The number of items that a user is shown, `k`.
    """

    def __init__(
        self,
        statistics: UserStatistics,
        posterior: PreferencePosterior,
        exposure: Tensor,
        gates: Tensor,
        slate_size: int,
    ) -> None:
        self.statistics = statistics
        self.preferences = smooth_normalize(posterior.mean)
        self.prior_means = smooth_normalize(posterior.prior_mean)
        self.exposure = exposure
        self.user_gates = UserGates(*gates[..., :USER_GATE_COUNT].split(1, -1))
        self.world_gates = WorldGates(*(statistics.user_weights @ gates[..., USER_GATE_COUNT:]).split(1, -1))
        self.slate_size = min(slate_size, statistics.candidates.shape[-1])

    def compute_action(self, last_action: Tensor) -> Tensor:
        """Return embeddings `[B, m, d]` of about unit length. `last_action` is zero in the first round."""
        action = self._center_action(self._mix_initial_action(last_action))
        for _ in range(_LAYER_COUNT):
            action = self._center_action(action + self._compute_update(action))
        return action

    def compute_next_exposure(self, action: Tensor) -> Tensor:
        """Return `exposure` after the slates that `action` selects from the current items."""
        statistics = self.statistics
        scores = self._mask_padding(statistics.compute_dots(action, statistics.features))
        shown = torch.zeros_like(scores).scatter_(-1, scores.topk(self.slate_size).indices, 1.0)
        return self._add_exposure(shown * statistics.valid_mask)

    def _mix_initial_action(self, last_action: Tensor) -> Tensor:
        gates = self.user_gates
        user_weights = self.statistics.user_weights
        mean_preference = user_weights @ self.preferences
        mean_item = user_weights @ self.statistics.candidate_means
        offsets = self.statistics.candidate_means - mean_item
        offsets = offsets * (user_weights @ dot_rows(offsets, offsets) + 1e-8).rsqrt()
        return (
            self.preferences
            + 2 * gates.last_action * last_action
            + gates.preference_offset * smooth_normalize(self.preferences - mean_preference)
            + 2 * gates.prior_mean * (self.prior_means - self.preferences)
            + gates.mean_preference * mean_preference
            + gates.mean_item * mean_item
            + 0.5 * gates.candidate_offset * offsets
        )

    def _compute_update(self, action: Tensor) -> Tensor:
        """Return one layer's change of `action`, `[B, m, d]`."""
        statistics = self.statistics
        user_gates = self.user_gates
        gates = self.world_gates

        # Each item reads its users' actions, and each user ranks the updated items.
        audiences = smooth_normalize(statistics.sum_over_users(statistics.audience_weights, action))
        items = smooth_normalize(statistics.features + 2 * gates.item_shift * audiences)
        scores, score_scales = statistics.standardize_edges(statistics.compute_dots(action, items))
        shown = self._select_softly(scores, self._find_cutoffs(scores), 1 + 2 * gates.slate_sharpness)
        slate_weights = normalize_weights(shown)
        slate_means = statistics.sum_over_items(slate_weights, items)
        relevance = statistics.compute_dots(self.preferences, items)
        underexposed = self._find_underexposed(shown)

        # Each user turns towards the candidates of above-average value, and towards underexposed ones.
        redundancy = statistics.compute_dots(slate_means, items)
        values = 4 * (gates.relevance_value * relevance - gates.diversity_value * redundancy)
        values = values + 2 * gates.exposure_value * underexposed
        uniform_focus = (2 * gates.uniform_focus - 3).exp() * statistics.valid_mask
        focus = normalize_weights(shown * (1 - shown) + uniform_focus)
        advantages = focus * (values - dot_rows(values, focus))
        ranking_term = remove_projection(statistics.sum_over_items(advantages, items), action) * score_scales
        threshold = 0.2 + 0.5 * gates.underexposed_threshold
        attention = self._select_softly(relevance, threshold, 2 + 2 * gates.underexposed_sharpness)
        attention = _cap_total(attention * underexposed * (1 - shown))

        # Users send vectors to their items, and each item replies with their mean.
        threshold = 0.5 + 0.5 * gates.relevant_threshold
        relevant = _cap_total(self._select_softly(relevance, threshold, 2 + 2 * gates.relevant_sharpness))
        preference_weights = gates.relevant_message * relevant + gates.shown_message * slate_weights
        messages = (
            statistics.sum_over_users(preference_weights, self.preferences)
            - 2 * gates.slate_message * statistics.sum_over_users(slate_weights, slate_means)
            + 2 * gates.value_message * statistics.sum_over_users(advantages, action)
        )
        messages = messages / (statistics.sum_weights_per_item(statistics.candidate_weights) + 1e-3)
        replies = remove_projection(
            remove_projection(messages, items) + gates.item_message * items, audiences
        )
        received = statistics.sum_over_items(statistics.candidate_weights, replies)
        received = received * statistics.valid_mask.sum(-1, keepdim=True).sqrt()
        shared = statistics.user_weights @ received
        return (
            (1 + 2 * user_gates.ranking_step) * ranking_term
            + 2 * user_gates.underexposed_step * statistics.sum_over_items(attention, items)
            + (1 + 2 * user_gates.item_message_step) * remove_projection(received - shared, action)
            + gates.shared_step * shared
            + user_gates.preference_step * self.preferences
            + user_gates.slate_mean_step * slate_means
        )

    def _center_action(self, action: Tensor) -> Tensor:
        action = smooth_normalize(action)
        fraction = 1.1 * (2 * self.world_gates.centering).tanh()
        return smooth_normalize(action - fraction * (self.statistics.user_weights @ action))

    def _mask_padding(self, scores: Tensor) -> Tensor:
        return scores + _PADDING_SCORE * (1 - self.statistics.valid_mask)

    def _find_cutoffs(self, scores: Tensor) -> Tensor:
        """Return the midpoint between each user's last shown score and first unshown one, `[B, m, 1]`."""
        padded_scores = functional.pad(self._mask_padding(scores), (0, 1), value=_PADDING_SCORE)
        return padded_scores.topk(self.slate_size + 1).values[..., -2:].mean(-1, keepdim=True)

    def _select_softly(self, values: Tensor, threshold: Tensor, log_sharpness: Tensor) -> Tensor:
        """Return a weight from 0 to 1 for each valid candidate, which is high where `values > threshold`."""
        return (
            (values - threshold) * log_sharpness.clamp_max(10).exp()
        ).sigmoid() * self.statistics.valid_mask

    def _add_exposure(self, shown: Tensor) -> Tensor:
        statistics = self.statistics
        shown_fractions = statistics.sum_weights_per_item(shown) / statistics.item_degrees.clamp_min(1)
        return self.exposure.lerp(shown_fractions, _EXPOSURE_RATE)

    def _find_underexposed(self, shown: Tensor) -> Tensor:
        """Return a weight `[B, m, K]` that is near 1 for items whose exposure is far below the mean."""
        exposure = self._add_exposure(shown)
        relative_exposure = exposure / (self.statistics.item_weights @ exposure + 1e-6)
        threshold = 0.8 + 0.4 * self.world_gates.exposure_threshold
        return self.statistics.gather_item_values((8 * (threshold - relative_exposure)).sigmoid())


def _cap_total(weights: Tensor) -> Tensor:
    """Scale each row of `weights` so that its sum stays below 1, and small sums hardly change."""
    return weights / (weights.sum(-1, keepdim=True) + 1)
