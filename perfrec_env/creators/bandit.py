"""Creators who learn from their own payments only, by Exp3 (Yao et al. 2023)."""

from typing import Annotated, override

import torch
from torch import Tensor

from perfrec_env.creators.stepping import PaidCreators, PaidStepOptions, get_item_costs
from perfrec_env.game.choice import get_choice_set
from perfrec_env.game.options import MIN_SCALE, MenuOptions, get_menu_items
from perfrec_env.game.payments import PaymentGame, compute_utilities
from perfrec_env.ops import draws
from perfrec_env.options import Option
from perfrec_env.state import Lists, State
from perfrec_env.types import Rules


class BanditOptions(PaidStepOptions, MenuOptions, total=False):
    """The options of `creators="bandit"`."""

    creator_exploration: Annotated[
        float,
        Option(0.1, "ε, the probability that a bandit samples uniformly.", minimum=MIN_SCALE, maximum=1),
    ]


class BanditCreators(PaidCreators):
    """`creators="bandit"`: each creator runs Exp3 over the menu.

    In a step, a creator samples a menu item `a` from `π = (1 − ε)·softmax(q) + ε/menu_size` and updates
    `q_a += η·r/π_a`. The reward `r` is `(U_j + 4α)/(1 + 4α)` clamped to [0, 1], since no move costs more
    than 4α. `q` is `memory["item_menu_scores"]`, `[..., n, menu_size]`, and persists through the episode.
    """

    options: BanditOptions
    selected_by = "creators", "bandit"

    @override
    def is_on(self) -> bool:
        is_selected = super().is_on()
        has_rate = self.options["creator_rate"] is not None
        if is_selected and has_rate and self.options["creator_exploration"] == 1:
            raise ValueError(
                "creator_rate has no effect with creator_exploration=1, where bandits sample uniformly. "
                "Remove creator_rate, or pass a lower creator_exploration."
            )
        return is_selected

    @override
    def start(self, state: State, rules: Rules) -> State:
        features = state.expand_to_batch().features
        menu_size = len(get_menu_items(self.options, features))
        menu_scores = features.new_zeros(*features.shape[:-1], menu_size, dtype=torch.float64)
        return state.remember(item_menu_scores=menu_scores)

    @override
    def respond(self, state: State, embeddings: Tensor, lists: Lists, rules: Rules) -> State:
        initial_features = state.features
        costs = get_item_costs(state, rules.alpha)
        can_move = costs[..., None] < torch.inf
        embeddings = embeddings.detach().double()
        choice_set = get_choice_set(state, lists.candidate_indices, rules)
        menu_items = get_menu_items(self.options, initial_features)
        menu_scores = state.memory["item_menu_scores"]
        exploration = self.options["creator_exploration"]
        for key in self.iter_step_keys(state):
            probabilities = (1 - exploration) * menu_scores.softmax(-1) + exploration / len(menu_items)
            arms = draws.sample_categorical(key, 0, probabilities)
            state = state._replace(features=torch.where(can_move, menu_items[arms[..., 0]], initial_features))
            game = PaymentGame.from_options(self.options, state, embeddings, choice_set)
            utilities = compute_utilities(game, state, initial_features, rules)
            # This form of (U + 4α)/(1 + 4α) is also defined at an infinite α.
            rewards = (1 - (1 - utilities) / (1 + 4 * costs)).clamp(0, 1)[..., None]
            increments = self.rate * rewards / probabilities.gather(-1, arms)
            menu_scores = menu_scores.scatter_add(-1, arms, increments)
        return state.remember(item_menu_scores=menu_scores)
