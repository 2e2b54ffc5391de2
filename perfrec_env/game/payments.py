"""Creators' utilities: `U_j = Σ_i w_i·M_ij − α_j·‖x_j − x0_j‖²`, with `x0` the round's initial features.

| Payment | `M_ij` |
|---|---|
| exposure | `p_ij` |
| engagement | `p_ij·σ_ij` |
| log_sum_exp | `p_ij·τ_i·ln Σ_l z_il` |
| backward | `Σ_{k ≥ rank} f_k·(s_(k) − s_(k+1))`, for `s = (1 + σ)/2` sorted, and rank weights `f` |
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from perfrec_env.game.choice import (
    MASKED_SCORE,
    ChoiceModel,
    ChoiceSet,
    count_higher_and_tied,
    get_choice_set,
)
from perfrec_env.ops import edges
from perfrec_env.ops.constants import cached_arange
from perfrec_env.state import Outcome, State
from perfrec_env.types import Rules


class PaymentGame(NamedTuple):
    """The creators' game under fixed user embeddings and fixed choice sets.

    Attributes:
        choice: The users' choice model, whose `user_weights` are the payment weights.
        payment: The name of the payment rule.
    """

    choice: ChoiceModel
    payment: str

    @classmethod
    def from_options(
        cls, options: Mapping[str, Any], state: State, embeddings: Tensor, choice_set: ChoiceSet
    ) -> PaymentGame:
        """Create the game that `PaymentOptions` describe.

        Args:
            options: The validated value of every option.
            state: The state that holds the items' features.
            embeddings: The users' embeddings, `[..., m, d]`.
            choice_set: The items among which users choose.

        Returns:
            The game, in the dtype of `embeddings`.
        """
        scores = edges.compute_dots(embeddings, state.features.to(embeddings.dtype), choice_set.items)
        if options["payment_weights"] is not None:
            options = {**options, "user_weights": options["payment_weights"]}
        return cls(
            ChoiceModel.from_options(options, choice_set, scores, state.slate_sizes), options["payment"]
        )

    def compute_payments(self) -> Tensor:
        """Return `w_i·M_ij`, `[..., m, L]`."""
        choice = self.choice
        if self.payment == "backward":
            return self.compute_deviation_payments(choice.scores, choice.scores) * choice.mask
        probabilities, log_partition = choice.compute_probabilities()
        return choice.user_weights * probabilities * self._compute_prices(choice.scores, log_partition)

    def compute_score_gradients(self) -> Tensor:
        """Return `∂(w_i·M_ij)/∂σ_ij` with the other scores and the top `K_i` fixed, `[..., m, L]`."""
        choice = self.choice
        if self.payment == "backward":
            return choice.user_weights * choice.compute_weights_by_score() / 2
        probabilities, log_partition = choice.compute_probabilities()
        if choice.temperature is None:
            logit_gradients = (choice.scores > 0) / choice.scores.clamp_min(1e-12)
        else:
            logit_gradients = 1 / choice.softmax_scale
        prices = self._compute_prices(choice.scores, log_partition)
        gradients = probabilities * (1 - probabilities) * logit_gradients * prices
        # The product rule's second term, for prices that depend on the score.
        if self.payment == "engagement":
            gradients = gradients + probabilities
        elif self.payment == "log_sum_exp":
            gradients = gradients + probabilities * probabilities
        return choice.user_weights * gradients

    def compute_deviation_payments(self, old_scores: Tensor, new_scores: Tensor) -> Tensor:
        """Compute the payment of a valid item that changes its score while all other items keep theirs.

        One pass over each choice set serves all deviations, so the cost is linear in their number.

        Args:
            old_scores: The item's current score, broadcastable to `[..., m, count]`.
            new_scores: Its score after each deviation, `[..., m, count]`, with an optional extra first axis.

        Returns:
            `w_i·M_ij`, in the shape of `new_scores`.
        """
        if self.choice.top_k is None and self.payment != "backward":
            return self._compute_against_rivals(
                self.choice.compute_rival_log_partition(old_scores), new_scores
            )
        if new_scores.ndim > old_scores.ndim:
            return torch.stack([self.compute_deviation_payments(old_scores, scores) for scores in new_scores])
        if self.payment == "backward":
            return self._compute_backward_deviation(old_scores.expand_as(new_scores), new_scores)
        return self._compute_top_k_deviation(old_scores.expand_as(new_scores), new_scores)

    def _compute_prices(self, scores: Tensor, log_partition: Tensor) -> Tensor | float:
        """Return what an item is paid each time that it is chosen."""
        if self.payment == "exposure":
            return 1.0
        if self.payment == "engagement":
            return scores
        return self.choice.softmax_scale * log_partition

    def _compute_against_rivals(self, rival_log_partition: Tensor, scores: Tensor) -> Tensor:
        """Return `w_i·M_ij` of an item with `t = 1`, given `ln Σ z` of the other items."""
        logits = self.choice.compute_logits(scores)
        weighted_probabilities = self.choice.user_weights * (logits - rival_log_partition).sigmoid()
        if self.payment == "exposure":
            return weighted_probabilities
        return weighted_probabilities * self._compute_prices(scores, logits.logaddexp(rival_log_partition))

    def _compute_backward_deviation(self, old_scores: Tensor, new_scores: Tensor) -> Tensor:
        """Integrate `f(the number of items that score at least s)` up to the new score."""
        sorted_scores = self.choice.sort_scores()
        rank_weights = functional.pad(self.choice.truncate_rank_weights(), (1, 1))
        # Below its old score, `sorted_scores` already counts the item. Above it, the item adds one.
        integrate_below = _create_rank_integral(sorted_scores, rank_weights[..., :-1])
        integrate_above = _create_rank_integral(sorted_scores, rank_weights[..., 1:])
        integral = integrate_below(old_scores.minimum(new_scores))
        integral = integral + integrate_above(old_scores.maximum(new_scores)) - integrate_above(old_scores)
        return self.choice.user_weights * integral

    def _compute_top_k_deviation(self, old_scores: Tensor, new_scores: Tensor) -> Tensor:
        """Multiply the item's fraction within the top `K_i` by its payment against the best other items."""
        choice = self.choice
        sorted_scores = choice.sort_scores()
        length = sorted_scores.shape[-1]

        higher_count, tie_count = count_higher_and_tied(new_scores, sorted_scores)
        old_is_higher, old_is_tied = count_higher_and_tied(new_scores[..., None], old_scores[..., None])
        higher_rivals = higher_count - old_is_higher[..., 0]
        tied_rivals = tie_count - old_is_tied[..., 0]
        free_ranks = (choice.effective_top_k - higher_rivals).to(new_scores.dtype)
        top_k_fraction = (free_ranks / (tied_rivals + 1).clamp_min(1)).clamp(0, 1)

        # The item competes with the best K_i − 1 others. Their `ln Σ z` comes from a prefix and a suffix
        # sum, because subtracting the item's own z would lose them to rounding.
        last_rank = choice.effective_top_k - 1
        ranks = cached_arange(length, torch.int64, new_scores.device)
        is_in_top_k = (ranks <= last_rank) & (sorted_scores > MASKED_SCORE)
        logits = torch.where(is_in_top_k, choice.compute_logits(sorted_scores), MASKED_SCORE)
        logits = functional.pad(logits, (1, 1), value=MASKED_SCORE)
        prefix_sums = logits.logcumsumexp(-1)[..., :-2]
        suffix_sums = logits.flip(-1).logcumsumexp(-1).flip(-1)[..., 2:]
        old_ranks, _ = count_higher_and_tied(old_scores, sorted_scores)
        excluded_ranks = old_ranks.clamp_max(length - 1).clamp_max(last_rank)
        rival_log_partition = edges.take_along_rows(prefix_sums.logaddexp(suffix_sums), excluded_ranks)
        return top_k_fraction * self._compute_against_rivals(rival_log_partition, new_scores)


def _create_rank_integral(sorted_scores: Tensor, weights_by_count: Tensor) -> Callable[[Tensor], Tensor]:
    """Return the function σ → ½·∫ from −1 to σ of `weights_by_count[the number of higher scores]`."""
    breakpoints = functional.pad(sorted_scores.clamp_min(-1), (0, 1), value=-1)
    segment_areas = functional.pad(-breakpoints.diff() * weights_by_count[..., 1:], (0, 1))
    cumulative_areas = segment_areas.flip(-1).cumsum(-1).flip(-1)

    def integrate_up_to(scores: Tensor) -> Tensor:
        segments, _ = count_higher_and_tied(scores, sorted_scores)
        partial_widths = scores - edges.take_along_rows(breakpoints, segments)
        partial_areas = edges.take_along_rows(weights_by_count, segments) * partial_widths
        return (edges.take_along_rows(cumulative_areas, segments) + partial_areas) / 2

    return integrate_up_to


def compute_movement_costs(features: Tensor, initial_features: Tensor, alpha: float | Tensor) -> Tensor:
    """Compute `α·‖x − x0‖²`, which is 0 for an unchanged item even at an infinite α.

    Args:
        features: `x`, `[..., n, d]`.
        initial_features: `x0`, `[..., n, d]`.
        alpha: The cost coefficient, broadcastable to `[..., n]`.

    Returns:
        The costs in float64, `[..., n]`.
    """
    squared_distances = (features.double() - initial_features).square().sum(-1)
    return torch.where(squared_distances > 0, alpha * squared_distances, 0)


def compute_utilities(game: PaymentGame, state: State, initial_features: Tensor, rules: Rules) -> Tensor:
    """Compute each creator's income minus their movement cost.

    Args:
        game: The game at `state.features`.
        state: The state after the creators have moved.
        initial_features: The features at the start of the round, `[..., n, d]`.
        rules: The rules that hold `alpha`.

    Returns:
        `U_j`, `[..., n]`.
    """
    income = edges.sum_weights_per_item(game.compute_payments(), game.choice.items, state.features.shape[-2])
    return income - compute_movement_costs(state.features, initial_features, rules.alpha)


def reconstruct_game(state: State, outcome: Outcome, rules: Rules) -> tuple[PaymentGame, State]:
    """Reconstruct the game of a finished round, as it was before any update.

    Args:
        state: The state after the round.
        outcome: The round's outcome.
        rules: The rules of the round.

    Returns:
        The game in float64, and `state` with the features and candidate lists that were scored.
    """
    scored_state = state._replace(features=outcome.features, candidates=outcome.candidates, mask=outcome.mask)
    choice_set = get_choice_set(outcome, outcome.shown, rules)
    game = PaymentGame.from_options(rules.options, scored_state, outcome.embeddings.double(), choice_set)
    return game, scored_state
