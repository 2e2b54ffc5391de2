"""The creators of Eilat & Rosenfeld (2023), who move towards their users in closed form."""

from collections.abc import Sequence
from typing import Annotated, Literal, TypedDict, override

import torch
from torch import Tensor
from torch.nn import functional

from perfrec_env.game.choice import MASKED_SCORE, ChoiceSet, get_choice_set
from perfrec_env.game.options import INFINITE_COST, MAX_SCALE, MIN_SCALE
from perfrec_env.ops import draws, edges
from perfrec_env.ops.vectors import l2_norm, normalize
from perfrec_env.options import Option
from perfrec_env.state import Lists, State
from perfrec_env.types import Behaviour, Rules
from perfrec_env.users.clicks import Clicks, sample_clicks

_MIN_NORM = 1e-6
_MIN_STEP_FRACTION = 1 / (1 + 2 * INFINITE_COST)
_AUDIENCE_CLICK_STREAM = draws.stream("clicks before the response")


def audience(weights: Tensor, embeddings: Tensor, candidates: Tensor, n_items: int) -> Tensor:
    """Compute the weighted mean embedding of each item's users.

    The divisor carries no gradient, because creators respond only to the direction of the mean.

    Args:
        weights: The weight of each user for each of their candidates, or a mask, `[..., m, K]`.
        embeddings: The users' embeddings, `[..., m, d]`.
        candidates: Item indices, `[..., m, K]`.
        n_items: The number of items, `n`.

    Returns:
        The means, `[..., n, d]`, with zeros for an item whose total weight is 0.
    """
    # A column of ones gives each item's total weight in the same pass.
    padded_embeddings = functional.pad(embeddings, (0, 1), value=1)
    sums = edges.sum_over_users(weights, padded_embeddings, candidates, n_items)
    return sums[..., :-1] / sums[..., -1:].detach().clamp_min(1e-30)


def move_towards(features: Tensor, targets: Tensor, alpha: float | Tensor) -> Tensor:
    """Move each item towards its target by Eq. 11: `x ← N(N(target) + 2α·x)`.

    Args:
        features: `x`, unit rows, `[..., n, d]`.
        targets: `[..., n, d]`.
        alpha: The cost of change, broadcastable to `[..., n]`.

    Returns:
        The new unit-norm features, `[..., n, d]`. An item is unchanged if α is at least 1e9, or if its target
        or the sum has a norm of at most 1e-6.
    """
    # Dividing the sum by 1 + 2α keeps it finite for every α.
    step_fraction = 1 / (1 + 2 * (alpha[..., None] if isinstance(alpha, Tensor) else alpha))
    target_norms = l2_norm(targets)
    interpolated = torch.lerp(features, normalize(targets, target_norms), step_fraction)
    norms = l2_norm(interpolated)
    can_move = (
        (target_norms > _MIN_NORM)
        & (norms > _MIN_NORM * step_fraction)
        & (step_fraction > _MIN_STEP_FRACTION)
    )
    return torch.where(can_move, normalize(interpolated, norms), features)


def best_response(state: State, embeddings: Tensor, rules: Rules) -> Tensor:
    """Move each item towards the mean embedding of the users who have it as a candidate.

    Args:
        state: The state at the start of the round.
        embeddings: The users' unit embeddings, `[..., m, d]`.
        rules: The rules that hold `alpha`.

    Returns:
        The new unit-norm features, `[..., n, d]`.
    """
    targets = audience(state.mask, embeddings, state.candidates, state.features.shape[-2])
    return move_towards(state.features, targets, rules.alpha)


class BestResponseOptions(TypedDict, total=False):
    """The options of `creators="best_response"`."""

    audience: Annotated[
        Literal["candidates", "shown", "clicked"],
        Option(
            "candidates",
            'The users whom an item follows: also those "shown" it, or who "clicked" it, before it moves.',
        ),
    ]
    exposure_temperature: Annotated[
        float | None,
        Option(
            None,
            "Creators weight each user by p(1−p), with p the softmax of the scores at this temperature.",
            minimum=MIN_SCALE,
            maximum=MAX_SCALE,
        ),
    ]


class BestResponse(Behaviour):
    """`creators="best_response"`: Eq. 11, towards the mean embedding of the item's `audience`.

    With `exposure_temperature`, users are weighted by the gradient of softmax exposure (Hron et al. 2023).
    """

    options: BestResponseOptions
    selected_by = "creators", "best_response"

    @override
    def get_dependencies(self) -> Sequence[type[Behaviour]]:
        return (Clicks,) if self.options["audience"] == "clicked" else ()

    @override
    def respond(self, state: State, embeddings: Tensor, lists: Lists, rules: Rules) -> State:
        if self.options["audience"] == "shown" and self.options["exposure_temperature"] is None:
            return state._replace(features=_follow_shown_users(state.features, embeddings, lists, rules))
        weights, items = self._compute_audience_weights(state, embeddings, lists.candidate_indices, rules)
        targets = audience(weights, embeddings, items, state.features.shape[-2])
        return state._replace(features=move_towards(state.features, targets, rules.alpha))

    def _compute_audience_weights(
        self, state: State, embeddings: Tensor, shown_indices: Tensor, rules: Rules
    ) -> tuple[Tensor, Tensor]:
        """Return each user's weights and the indices of the items that they apply to, `[..., m, _]`."""
        weights = state.mask
        items = state.candidates
        is_slate = False
        if (temperature := self.options["exposure_temperature"]) is not None:
            choice_set = get_choice_set(state, shown_indices, rules)
            weights = _compute_exposure_gradients(state.features, embeddings, choice_set, temperature)
            items = choice_set.items
            is_slate = choice_set.is_slate
        if self.options["audience"] == "candidates":
            return weights, items

        if not is_slate:
            indices = shown_indices.clamp_min(0)
            weights = edges.take_along_rows(weights, indices)
            items = edges.take_along_rows(items, indices)
        if self.options["audience"] == "shown":
            return weights * (shown_indices >= 0), items
        if rules.full_catalog:  # There, creators respond after the round's clicks.
            return weights * state.memory["clicks"], items
        return weights * sample_clicks(state, shown_indices, rules, _AUDIENCE_CLICK_STREAM), items


def _follow_shown_users(features: Tensor, embeddings: Tensor, lists: Lists, rules: Rules) -> Tensor:
    """Move the items towards the users who are shown them, under a hard or a soft ranking."""
    item_count = features.shape[-2]
    moved = move_towards(features, audience(lists.weights, embeddings, lists.items, item_count), rules.alpha)
    # Under a soft ranking, an item whose exposure is below 1 moves by that fraction.
    exposure = edges.sum_weights_per_item(lists.weights, lists.items, item_count).clamp_max(1)[..., None]
    is_fractional = (exposure > 0) & (exposure < 1)
    return torch.where(is_fractional, normalize(torch.lerp(features, moved, exposure)), moved)


def _compute_exposure_gradients(
    features: Tensor, embeddings: Tensor, choice_set: ChoiceSet, temperature: float
) -> Tensor:
    """Return `p(1 − p)` for the softmax `p` over each user's choice set, `[..., m, L]`."""
    scores = edges.compute_dots(embeddings, features, choice_set.items)
    logits = torch.where(choice_set.mask, scores / temperature, MASKED_SCORE)
    probabilities = logits.softmax(-1) * choice_set.mask
    # For a dominant item 1 − p rounds to 0, while the sum of the other probabilities does not.
    is_dominant = probabilities > 0.75
    remainder = (probabilities * ~is_dominant).sum(-1, keepdim=True)
    return probabilities * torch.where(is_dominant, remainder, 1 - probabilities)
