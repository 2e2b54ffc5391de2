"""Users consume the items that they click."""

from collections.abc import Sequence
from typing import override

import torch
from torch import Tensor

from perfrec_env.ops import edges
from perfrec_env.state import Outcome, State
from perfrec_env.types import Behaviour, Rules
from perfrec_env.users.clicks import Clicks


class Consumption(Behaviour):
    """Records the items that each user has clicked since their latest publication.

    `memory["consumed_items"]`, `[..., m, C]`, holds item indices plus 1, ascending, after padding of 0.
    `C` is the length of the longest list, so memory grows with the clicks and not with `m × n`.
    """

    @override
    def get_dependencies(self) -> Sequence[type[Behaviour]]:
        return (Clicks,)

    @override
    def start(self, state: State, rules: Rules) -> State:
        shape = (*state.key.shape, state.mask.shape[-2], 1)
        return state.remember(consumed_items=state.key.new_zeros(shape, dtype=torch.int32))

    @override
    def feedback(self, state: State, outcome: Outcome, rules: Rules) -> State:
        clicked_items = ((outcome.items + 1) * state.memory["clicks"]).int()
        consumed_items = torch.cat([state.memory["consumed_items"], clicked_items], dim=-1)
        return state.remember(consumed_items=consumed_items)


def publish_new_versions(state: State, is_published: Tensor) -> State:
    """Make items new again for the users who have consumed them.

    Args:
        state: The current state.
        is_published: A mask `[..., n]` of the items that get a new version.

    Returns:
        The state with `item_versions` raised and these items removed from `consumed_items`.
    """
    consumed_items = state.memory["consumed_items"]
    item_indices = (consumed_items - 1).clamp_min(0).flatten(-2).long()
    is_outdated = edges.take_along_rows(is_published, item_indices).reshape(consumed_items.shape)
    consumed_items = consumed_items.masked_fill(is_outdated, 0).sort().values
    max_length = max(1, int(consumed_items.count_nonzero(-1).max()))
    return state.remember(
        consumed_items=consumed_items[..., -max_length:].contiguous(),
        item_versions=state.memory["item_versions"] + is_published,
    )
