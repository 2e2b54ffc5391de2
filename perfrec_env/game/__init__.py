"""The creators' game: how users choose among items, and how creators are paid for those choices."""

from perfrec_env.game.choice import ChoiceModel, ChoiceSet, get_choice_set
from perfrec_env.game.payments import PaymentGame, compute_movement_costs, compute_utilities, reconstruct_game

__all__ = [
    "ChoiceModel",
    "ChoiceSet",
    "PaymentGame",
    "compute_movement_costs",
    "compute_utilities",
    "get_choice_set",
    "reconstruct_game",
]
