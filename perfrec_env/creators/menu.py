"""Creators who take turns to pick the best item of a menu (Acharya et al. 2024)."""

from typing import override

import torch
from torch import Tensor

from perfrec_env.creators.stepping import PaidCreators, StepOptions, get_item_costs
from perfrec_env.game.choice import get_choice_set
from perfrec_env.game.options import MenuOptions, PaymentOptions, get_menu_items
from perfrec_env.game.payments import PaymentGame, compute_movement_costs
from perfrec_env.ops import draws, edges
from perfrec_env.ops.chunking import get_chunk_size
from perfrec_env.state import Lists, State
from perfrec_env.types import Rules

_MIN_GAIN = 1e-12


class MenuCreatorOptions(PaymentOptions, MenuOptions, StepOptions, total=False):
    """The options of `creators="menu"`."""


class MenuCreators(PaidCreators):
    """`creators="menu"`: sequential best responses over the menu.

    In a sweep each creator, in random order, switches to the best menu item if that raises `U_j`. Best
    responses can cycle, so a round has at most `creator_steps` sweeps. A sweep without a move ends it.
    """

    options: MenuCreatorOptions
    selected_by = "creators", "menu"

    @property
    @override
    def compilable(self) -> bool:
        return False

    @override
    def respond(self, state: State, embeddings: Tensor, lists: Lists, rules: Rules) -> State:
        batched_state = state.expand_to_batch()
        embeddings = embeddings.detach().double()
        choice_set = get_choice_set(batched_state, lists.candidate_indices, rules)
        detached_state = batched_state._replace(features=batched_state.features.detach().contiguous())
        solver = _BestResponseSolver(
            game=PaymentGame.from_options(self.options, detached_state, embeddings, choice_set),
            embeddings=embeddings,
            initial_features=batched_state.features,
            menu_items=get_menu_items(self.options, state.features),
            costs=get_item_costs(state, rules.alpha),
        )
        for key in self.iter_step_keys(state):
            turn_order = draws.sample_bits(key, 0, (state.features.shape[-2],)).argsort()
            if not solver.run_sweep(turn_order):
                break
        return state._replace(features=solver.features)


class _BestResponseSolver:
    """Applies best responses, and updates `features` and the game's scores in place.

    An edge is an entry of a choice set, indexed in the flattened `[m·L]` layout.
    """

    def __init__(
        self,
        game: PaymentGame,
        embeddings: Tensor,
        initial_features: Tensor,
        menu_items: Tensor,
        costs: Tensor,
    ) -> None:
        scores = game.choice.scores
        item_count = initial_features.shape[-2]
        items = game.choice.items.expand_as(scores)
        self.features = initial_features.detach().clone(memory_format=torch.contiguous_format)
        self._game = game._replace(choice=game.choice._replace(items=items))
        self._initial_features = initial_features
        self._menu_items = menu_items
        self._costs = costs
        self._edge_scores = scores.view(*scores.shape[:-2], -1)
        self._menu_scores = embeddings @ menu_items.double().mT

        # Grouping the edges by item makes the cost of a turn proportional to the creator's number of users.
        self._edges_by_item = (
            torch.where(game.choice.mask, items, item_count).flatten(-2).argsort(stable=True)
        )
        self._degrees = edges.sum_weights_per_item(game.choice.mask.long(), items, item_count)
        self._offsets = self._degrees.cumsum(-1) - self._degrees
        elements_per_sweep = scores.numel() * max(scores.shape[-1], len(menu_items))
        self._max_block_size = max(1, get_chunk_size(scores) * item_count // elements_per_sweep)

    def run_sweep(self, turn_order: Tensor) -> bool:
        """Give each creator of `turn_order [..., n]` one turn, and return whether any of them moved."""
        any_moved = False
        block_size = 1
        # All creators up to the first who moves face the same rivals, so turns are evaluated in blocks.
        while turn_order.shape[-1]:
            turn_count, has_moved = self._run_until_first_move(turn_order[..., :block_size])
            turn_order = turn_order[..., turn_count:]
            block_size = min(2 * turn_count, self._max_block_size)
            any_moved = any_moved or has_moved
        return any_moved

    def _get_edges(self, creators: Tensor) -> tuple[Tensor, Tensor]:
        """Return the edges of `creators [..., T]`, `[..., T·degree]`, and their mask, `[..., T, degree]`."""
        degrees = self._degrees.gather(-1, creators)[..., None]
        positions = torch.arange(max(1, int(degrees.max())), device=creators.device)
        is_valid = positions < degrees
        # Padding repeats the creator's first edge, so that writing its score again changes nothing.
        indices = self._offsets.gather(-1, creators)[..., None] + positions * is_valid
        indices = indices.clamp_max(self._edges_by_item.shape[-1] - 1)
        return self._edges_by_item.gather(-1, indices.flatten(-2)), is_valid

    def _run_until_first_move(self, creators: Tensor) -> tuple[int, bool]:
        """Return the number of turns taken from `creators [..., T]`, and whether the last one was a move."""
        edge_indices, is_valid = self._get_edges(creators)
        choice = self._game.choice
        user_indices = edge_indices // choice.scores.shape[-1]

        # Alternative 0 is the creator's current item, and the others are the menu.
        old_scores = self._edge_scores.gather(-1, edge_indices)[..., None]
        new_scores = torch.cat([old_scores, edges.select_rows(self._menu_scores, user_indices)], -1)
        audience_game = self._game._replace(choice=choice.select_users(user_indices))
        payments = audience_game.compute_deviation_payments(old_scores, new_scores)
        income = (payments.unflatten(-2, is_valid.shape[-2:]) * is_valid[..., None]).sum(-2)
        current = edges.select_rows(self.features, creators)[..., None, :]
        initial = edges.select_rows(self._initial_features, creators)[..., None, :]
        alternatives = torch.cat([current, self._menu_items.expand(*creators.shape, -1, -1)], -2)
        costs = self._costs.gather(-1, creators)[..., None]
        utilities = income - compute_movement_costs(alternatives, initial, costs)

        # The first alternative within the tolerance wins, so that rounding errors decide nothing.
        best_indices = (utilities >= utilities.amax(-1, keepdim=True) - _MIN_GAIN).int().argmax(-1)
        moves_by_turn = best_indices.reshape(-1, best_indices.shape[-1]).any(0).tolist()
        if not any(moves_by_turn):
            return len(moves_by_turn), False

        turn = moves_by_turn.index(True)
        best_index = best_indices[..., turn, None]
        feature_row = creators[..., turn, None, None].expand(*best_index.shape, self.features.shape[-1])
        self.features.scatter_(-2, feature_row, edges.select_rows(alternatives[..., turn, :, :], best_index))
        max_degree = is_valid.shape[-1]
        turn_edges = slice(turn * max_degree, (turn + 1) * max_degree)
        best_scores = new_scores[..., turn_edges, :].take_along_dim(best_index[..., None], -1)[..., 0]
        self._edge_scores.scatter_(-1, edge_indices[..., turn_edges], best_scores)
        return turn + 1, True
