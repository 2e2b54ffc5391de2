"""Creators who ascend the gradients of their utilities simultaneously (Hron et al. 2023)."""

from typing import override

from torch import Tensor

from perfrec_env.creators.stepping import PaidCreators, PaidStepOptions, apply_gradient_step, get_item_costs
from perfrec_env.game.choice import get_choice_set
from perfrec_env.game.options import has_zero_temperature
from perfrec_env.game.payments import PaymentGame
from perfrec_env.ops import edges
from perfrec_env.state import Lists, State
from perfrec_env.types import Rules


class GradientCreators(PaidCreators):
    """`creators="gradient"`: the differentiable step `x_j ← N(x_j + η·(I − x_j x_jᵀ)·∇_j U_j)`."""

    options: PaidStepOptions
    selected_by = "creators", "gradient"
    default_rate = 1.0

    @override
    def is_on(self) -> bool:
        is_selected = super().is_on()
        if is_selected and self.options["payment"] != "backward" and has_zero_temperature(self.options):
            raise ValueError(
                "creators='gradient' is undefined with choice_temperature=0, where a choice has no gradient. "
                "Pass a positive temperature, or creators='better_response'."
            )
        return is_selected

    @override
    def respond(self, state: State, embeddings: Tensor, lists: Lists, rules: Rules) -> State:
        initial_features = state.features
        item_count = initial_features.shape[-2]
        costs = get_item_costs(state, rules.alpha)
        choice_set = get_choice_set(state, lists.candidate_indices, rules)
        for _ in range(self.options["creator_steps"]):
            game = PaymentGame.from_options(self.options, state, embeddings, choice_set)
            score_gradients = game.compute_score_gradients()
            gradients = edges.sum_over_users(score_gradients, embeddings, choice_set.items, item_count)
            features = apply_gradient_step(
                state.features, gradients, initial_features, costs, self.rate, tangent=True
            )
            state = state._replace(features=features)
        return state
