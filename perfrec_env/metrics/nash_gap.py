"""The Nash gap: how far the creators are from an equilibrium."""

from typing import override

import torch
from torch import Tensor

from perfrec_env.game.options import MenuOptions, WeightedChoiceOptions, get_menu_items, is_changed
from perfrec_env.game.payments import PaymentGame, compute_movement_costs, compute_utilities, reconstruct_game
from perfrec_env.ops import edges, masks
from perfrec_env.ops.chunking import get_chunk_size
from perfrec_env.ops.vectors import normalize, safe_normalize
from perfrec_env.state import Outcome, State
from perfrec_env.types import Behaviour, Metric, Rules

_SEARCH_STEP_SIZES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 100.0)


class NashGapOptions(WeightedChoiceOptions, MenuOptions, total=False):
    """The options of the Nash gap."""


def compute_nash_gap(state: State, outcome: Outcome, rules: Rules) -> Tensor:
    """Compute the most that one creator could gain by deviating while the choice sets stay fixed.

    The result is exact over a menu. For unrestricted creators it is a lower bound, from the standard basis
    and from steps along the payment's gradient and towards the item's users.

    Args:
        state: The state after the round.
        outcome: The round's outcome.
        rules: The rules of the round.

    Returns:
        `max_j [max_x U_j(x) − U_j]` in float64, `[...]`.
    """
    game, state = reconstruct_game(state.expand_to_batch(), outcome, rules)
    choice = game.choice
    embeddings = outcome.embeddings.double()
    features = state.expand_to_batch().features.double()
    menu_items = get_menu_items(rules.options, outcome.features).double()
    deviations = [menu_item.expand_as(features) for menu_item in menu_items]
    if rules.options["menu"] is None and rules.options["creators"] not in ("menu", "bandit"):
        deviations += _propose_local_deviations(game, embeddings, features)

    utilities = compute_utilities(game, state, outcome.features_before, rules)
    gap = utilities.new_zeros(utilities.shape[:-1])
    chunk_size = max(1, get_chunk_size(utilities) // choice.scores.numel())
    for start in range(0, len(deviations), chunk_size):
        new_features = torch.stack(deviations[start : start + chunk_size])
        new_scores = edges.compute_dots(embeddings, new_features, choice.items)
        payments = masks.apply_mask(game.compute_deviation_payments(choice.scores, new_scores), choice.mask)
        income = edges.sum_weights_per_item(payments, choice.items, features.shape[-2])
        costs = compute_movement_costs(new_features, outcome.features_before, rules.alpha)
        gap = gap.maximum((income - costs - utilities).amax((0, -1)))
    return gap


def _propose_local_deviations(game: PaymentGame, embeddings: Tensor, features: Tensor) -> list[Tensor]:
    """Return `features` after steps along the payment's gradient and towards each item's users."""
    choice = game.choice
    deviations = []
    for weights in game.compute_score_gradients(), choice.user_weights * choice.mask:
        direction = normalize(edges.sum_over_users(weights, embeddings, choice.items, features.shape[-2]))
        deviations += [safe_normalize(features + step_size * direction) for step_size in _SEARCH_STEP_SIZES]
    return deviations


class NashGap(Behaviour):
    """Provides the metric `nash_gap` on request, if creators are paid or an option describes their game."""

    options: NashGapOptions
    metrics = (
        Metric(
            "nash_gap", compute_nash_gap, low=0, on_request=True, title="Nash gap", higher_is_better=False
        ),
    )
    enabled_by = "paid creators, a menu or a choice option"

    @override
    def is_on(self) -> bool:
        menu = self.options["menu"]
        if menu is not None and not (isinstance(menu, Tensor) and menu.ndim == 2 and menu.any(-1).all()):
            raise ValueError("menu must have one row of features per item, and no row may be all zeros.")
        return is_changed(self.options, NashGapOptions)
