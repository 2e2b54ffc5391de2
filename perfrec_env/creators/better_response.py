"""Creators who try small random changes (Yao et al. 2023 and 2024)."""

from typing import override

import torch
from torch import Tensor

from perfrec_env.creators.stepping import PaidCreators, PaidStepOptions, get_item_costs
from perfrec_env.game.choice import get_choice_set
from perfrec_env.game.payments import PaymentGame, compute_movement_costs
from perfrec_env.ops import draws, edges
from perfrec_env.ops.constants import cached_arange
from perfrec_env.ops.vectors import safe_normalize
from perfrec_env.state import Lists, State
from perfrec_env.types import Rules


class BetterResponse(PaidCreators):
    """`creators="better_response"`: random local search.

    In a step, one random creator proposes `N(x + η·g)` for a random unit vector `g`, and accepts the
    proposal unless it lowers `U_j`.
    """

    options: PaidStepOptions
    selected_by = "creators", "better_response"

    @override
    def respond(self, state: State, embeddings: Tensor, lists: Lists, rules: Rules) -> State:
        initial_features = state.expand_to_batch().features
        item_count, feature_count = initial_features.shape[-2:]
        costs = get_item_costs(state, rules.alpha)
        embeddings = embeddings.detach().double()
        choice_set = get_choice_set(state, lists.candidate_indices, rules)
        for key in self.iter_step_keys(state):
            creator = draws.sample_indices(key, 0, item_count, (1,))
            current = edges.select_rows(state.features, creator)
            direction = safe_normalize(draws.sample_normal(key, draws.STREAM_STRIDE, (1, feature_count)))
            proposal = safe_normalize(current + self.rate * direction)

            # The last axis of the scores and payments is (current, proposal).
            alternatives = torch.cat([current, proposal], -2).double()
            scores = embeddings @ alternatives.mT
            game = PaymentGame.from_options(self.options, state, embeddings, choice_set)
            payments = game.compute_deviation_payments(scores[..., :1].expand_as(scores), scores)
            is_choosable = game.choice.mask & (choice_set.items == creator[..., None])
            income = (payments * is_choosable.any(-1, keepdim=True)).sum(-2)
            movement_costs = compute_movement_costs(
                alternatives,
                edges.select_rows(initial_features, creator),
                edges.take_along_rows(costs, creator),
            )
            current_utility, proposed_utility = (income - movement_costs).unbind(-1)

            is_creator = cached_arange(item_count, torch.int64, key.device) == creator
            is_accepted = is_creator & (proposed_utility >= current_utility)[..., None]
            state = state._replace(features=torch.where(is_accepted[..., None], proposal, state.features))
        return state
