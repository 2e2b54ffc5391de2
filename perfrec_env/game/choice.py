"""The users' choice model, on which payments and welfare depend.

User `i` chooses item `j` of their choice set with probability `p_ij = z_ij / Σ_l z_il`, where
`z_ij = t_ij·exp(σ_ij/τ_i)`, `σ = u·x` is the score, and `t_ij` is the fraction of item `j` that is within the
user's top `K_i`. Tied items split their ranks evenly, because equilibria put several creators on one point.

`L` is the length of a choice set: the slate size `k`, or the number of candidates `K`.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from perfrec_env.ops import edges, masks
from perfrec_env.ops.constants import cached_arange, cached_rank_discounts
from perfrec_env.ops.inductor import force_materialize
from perfrec_env.state import Outcome, State
from perfrec_env.types import Rules

MASKED_SCORE = -1e30
"""The score or logit of a masked entry. Unlike -inf, it keeps sums and gradients finite."""
_TIE_TOLERANCE = {torch.float64: 1e-9, torch.float32: 1e-6}


class ChoiceSet(NamedTuple):
    """The items among which each user chooses.

    Attributes:
        items: Item indices, `[..., m, L]`.
        mask: Which entries are valid, `[..., m, L]`.
        labels: The true labels of the items, `[..., m, L]`.
        is_slate: Whether the entries are the shown items in their shown order, rather than all candidates.
    """

    items: Tensor
    mask: Tensor
    labels: Tensor
    is_slate: bool


def get_choice_set(source: State | Outcome, shown_indices: Tensor, rules: Rules) -> ChoiceSet:
    """Return the items among which users choose: their slates or all their candidates.

    Every payment, creator model and metric that involves a choice gets its items here.

    Args:
        source: The state or outcome that holds the candidate lists.
        shown_indices: The shown candidate indices, best first, and -1 where empty, `[..., m, k]`.
        rules: The slates are used if `rules.chooses_among_shown` is true.

    Returns:
        The choice set of every user.
    """
    if not rules.chooses_among_shown:
        return ChoiceSet(source.candidates, source.mask, source.labels, is_slate=False)
    indices = shown_indices.clamp_min(0)
    items = edges.take_along_rows(source.candidates, indices)
    labels = edges.take_along_rows(source.labels, indices)
    return ChoiceSet(items, shown_indices >= 0, labels, is_slate=True)


class ChoiceModel(NamedTuple):
    """The users' scores for their choice sets, and the parameters of their choices.

    Attributes:
        items: Item indices, `[..., m, L]`.
        scores: `σ`, `[..., m, L]`.
        mask: Which entries can be chosen, `[..., m, L]`.
        user_weights: `w`, `[..., m, 1]`.
        temperature: `τ`, `[..., m, 1]`, or None for linear choice.
        top_k: `K_i`, `[..., m, 1]`, or None if no choice set is truncated.
        rank_weights: The weight of each rank, `[L]`.
    """

    items: Tensor
    scores: Tensor
    mask: Tensor
    user_weights: Tensor
    temperature: Tensor | None
    top_k: Tensor | None
    rank_weights: Tensor

    @classmethod
    def from_options(
        cls, options: Mapping[str, Any], choice_set: ChoiceSet, scores: Tensor, slate_sizes: Tensor
    ) -> ChoiceModel:
        """Create the model that `WeightedChoiceOptions` describe.

        Args:
            options: The validated value of every option.
            choice_set: The items among which users choose. Of a slate, `choice_top_k` keeps the first ranks.
            scores: The scores of `choice_set.items`, `[..., m, L]`.
            slate_sizes: `[..., m]`. By default, users with a size of 0 have no weight.

        Returns:
            The model, in the dtype of `scores`.
        """

        def broadcast_per_user(value: Any) -> Tensor:
            return torch.add(scores.new_zeros(scores.shape[:-1]), value)[..., None]

        length = scores.shape[-1]
        if options["attention"] is None:
            rank_weights = cached_rank_discounts(length, scores.dtype, scores.device)
        else:
            rank_weights = functional.pad(options["attention"].to(scores.dtype), (0, length))[:length]

        user_weights = options["user_weights"]
        if user_weights is None:
            is_active = slate_sizes.clamp_max(1).to(scores.dtype)
            user_weights = is_active / is_active.sum(-1, keepdim=True).clamp_min(1)

        temperature = options["choice_temperature"]
        top_k = options["choice_top_k"]
        mask = choice_set.mask.expand_as(scores)
        # A temperature of 0 is implemented as a top 1.
        if top_k is not None or isinstance(temperature, Tensor) or temperature == 0:
            top_k = broadcast_per_user(length if top_k is None else top_k).clamp_max(length).long()
            if choice_set.is_slate:
                mask = mask & (cached_arange(length, torch.int64, scores.device) < top_k)
        return cls(
            items=choice_set.items,
            scores=scores,
            mask=mask,
            user_weights=broadcast_per_user(user_weights),
            temperature=None if isinstance(temperature, str) else broadcast_per_user(temperature),
            top_k=top_k,
            rank_weights=rank_weights,
        )

    @property
    def effective_top_k(self) -> Tensor | int:
        """`K_i`, which is 1 for a user with τ=0."""
        if self.top_k is None:
            return self.scores.shape[-1]
        if self.temperature is None:
            return self.top_k
        return torch.where(self.temperature > 0, self.top_k, 1)

    @property
    def softmax_scale(self) -> Tensor:
        """τ, with 1 instead of 0: within a top 1, every temperature gives the same choice."""
        assert self.temperature is not None
        return torch.where(self.temperature > 0, self.temperature, 1)

    def sort_scores(self) -> Tensor:
        """Return each user's scores in descending order, with `MASKED_SCORE` for masked entries."""
        return torch.where(self.mask, self.scores, MASKED_SCORE).sort(descending=True).values

    def compute_logits(self, scores: Tensor) -> Tensor:
        """Return `ln z` of `scores` at `t = 1`. Under linear choice a negative score counts as 0."""
        if self.temperature is None:
            return scores.clamp_min(1e-30).log()
        return scores / self.softmax_scale

    def compute_probabilities(self) -> tuple[Tensor, Tensor]:
        """Return `p`, `[..., m, L]`, and the log-partition `ln Σ z`, `[..., m, 1]`."""
        logits = self.compute_logits(self.scores)
        is_eligible = self.mask
        if self.top_k is not None:
            higher_count, tie_count = count_higher_and_tied(self.scores, self.sort_scores())
            free_ranks = (self.effective_top_k - higher_count).to(logits.dtype)
            top_k_fraction = (free_ranks / tie_count.clamp_min(1)).clamp(0, 1)
            logits = logits + top_k_fraction.clamp_min(1e-30).log()
            is_eligible = is_eligible & (top_k_fraction > 0)
        logits = torch.where(is_eligible, logits, MASKED_SCORE)
        probabilities = logits.softmax(-1) * is_eligible
        log_partition = logits.logsumexp(-1, keepdim=True) * is_eligible.any(-1, keepdim=True)
        return probabilities, log_partition

    def compute_rival_log_partition(self, item_scores: Tensor) -> Tensor:
        """Return `ln Σ z` over a choice set without one valid item, for each of `item_scores [..., m, _]`."""
        logits = masks.apply_mask(self.compute_logits(self.scores), self.mask, MASKED_SCORE)
        best_logit, best_index = logits.max(-1, keepdim=True)
        # The best item is left out of the sum: subtracting its z would lose the others to rounding.
        without_best = logits.scatter(-1, best_index, MASKED_SCORE).logsumexp(-1, keepdim=True)
        is_best = item_scores >= self.scores.gather(-1, best_index) - _TIE_TOLERANCE[item_scores.dtype]
        relative_z = (self.compute_logits(item_scores) - best_logit).exp()
        relative_remainder = ((without_best - best_logit).exp() - relative_z).clamp_min(0)
        return torch.where(is_best, without_best, best_logit + relative_remainder.log1p())

    def truncate_rank_weights(self) -> Tensor:
        """Return `rank_weights` for each user, `[..., m, L]`, with 0 beyond the top `K_i`."""
        weights = self.rank_weights.expand_as(self.scores)
        if self.top_k is None:
            return weights
        return weights * (cached_arange(weights.shape[-1], torch.int64, weights.device) < self.top_k)

    def compute_weights_by_score(self) -> Tensor:
        """Return the weight of each item's rank by score, `[..., m, L]`. Tied items average theirs."""
        higher_count, tie_count = count_higher_and_tied(self.scores, self.sort_scores())
        cumulative_weights = functional.pad(self.truncate_rank_weights().cumsum(-1), (1, 0))
        before_ties = edges.take_along_rows(cumulative_weights, higher_count)
        after_ties = edges.take_along_rows(cumulative_weights, higher_count + tie_count)
        return (after_ties - before_ties) / tie_count.clamp_min(1) * self.mask

    def select_users(self, user_indices: Tensor) -> ChoiceModel:
        """Return the model of the users at `user_indices [..., count]`."""
        per_user_fields = [
            None if field is None else edges.select_rows(field, user_indices) for field in self[:-1]
        ]
        return ChoiceModel._make((*per_user_fields, self.rank_weights))


def count_higher_and_tied(scores: Tensor, sorted_scores: Tensor) -> tuple[Tensor, Tensor]:
    """Compare each score with a sorted list, within a tolerance for rounding.

    Args:
        scores: The scores to look up, `[..., m, count]`.
        sorted_scores: Each user's scores in descending order, `[..., m, L]`.

    Returns:
        How many of `sorted_scores` exceed each score and how many tie with it, each `[..., m, count]`.
    """
    tolerance = _TIE_TOLERANCE[scores.dtype]
    ascending = force_materialize(-sorted_scores.detach())
    queries = -scores.detach()
    higher_count = torch.searchsorted(ascending, force_materialize(queries - tolerance))
    not_lower_count = torch.searchsorted(ascending, force_materialize(queries + tolerance), right=True)
    return higher_count, not_lower_count - higher_count
