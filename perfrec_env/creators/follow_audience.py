"""Creators and users who move towards each other (Lin et al. 2024)."""

from typing import Annotated, override

import torch
from torch import Tensor

from perfrec_env.creators.stepping import RateOptions, SteppingCreators, apply_gradient_step, get_item_costs
from perfrec_env.game.choice import ChoiceModel, get_choice_set
from perfrec_env.game.options import MAX_SCALE, ChoiceOptions
from perfrec_env.ops import draws, edges
from perfrec_env.ops.vectors import l2_norm, safe_normalize
from perfrec_env.options import Option
from perfrec_env.state import Lists, State
from perfrec_env.types import Rules


class FollowAudienceOptions(ChoiceOptions, RateOptions, total=False):
    """The options of `creators="follow_audience"`."""

    user_rate: Annotated[
        float, Option(0.1, "The step size of users towards the item that they chose.", maximum=MAX_SCALE)
    ]


class FollowAudience(SteppingCreators):
    """`creators="follow_audience"`: each user samples one item, and then both move simultaneously.

    An item moves by `x_j ← N(x_j + η·mean of sign(σ_ij)·u_i)` over the users who chose it, if there are any.
    A user moves by `u* ← ‖u*‖·N(û + user_rate·(û·x_j)·x_j)`, with `û = N(u*)`.
    """

    options: FollowAudienceOptions
    selected_by = "creators", "follow_audience"

    @override
    def respond(self, state: State, embeddings: Tensor, lists: Lists, rules: Rules) -> State:
        initial_features = state.features
        item_count = initial_features.shape[-2]
        costs = get_item_costs(state, rules.alpha)
        choice_set = get_choice_set(state, lists.candidate_indices, rules)
        for key in self.iter_step_keys(state):
            scores = edges.compute_dots(embeddings, state.features, choice_set.items)
            choice = ChoiceModel.from_options(self.options, choice_set, scores.detach(), state.slate_sizes)
            probabilities, _ = choice.compute_probabilities()
            chosen_indices = draws.sample_categorical(key, 0, probabilities)
            chosen_items = edges.take_along_rows(choice_set.items, chosen_indices)
            has_chosen = edges.take_along_rows(choice_set.mask, chosen_indices).to(scores.dtype)

            audience_sizes = edges.sum_weights_per_item(has_chosen, chosen_items, item_count)[..., None]
            signs = has_chosen * edges.take_along_rows(scores, chosen_indices).sign()
            audience_sums = edges.sum_over_users(signs, embeddings, chosen_items, item_count)
            audience_means = audience_sums / audience_sizes.clamp_min(1)
            moved = apply_gradient_step(
                state.features, audience_means, initial_features, costs, self.rate, tangent=False
            )
            state = state._replace(
                features=torch.where(audience_sizes > 0, moved, state.features),
                preferences=self._move_users(state, chosen_items[..., 0], has_chosen),
            )
        return state

    def _move_users(self, state: State, chosen_items: Tensor, has_chosen: Tensor) -> Tensor:
        """Return the preferences after a step towards `chosen_items [..., m]`."""
        directions = safe_normalize(state.preferences)
        chosen_features = edges.select_rows(state.features, chosen_items)
        affinities = (directions * chosen_features).sum(-1, keepdim=True)
        step = self.options["user_rate"] * has_chosen * affinities * chosen_features
        return l2_norm(state.preferences) * safe_normalize(directions + step)
