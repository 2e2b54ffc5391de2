"""Creators exit from a full catalog, and new ones enter."""

from typing import override

import torch

from perfrec_env.catalog.consumption import publish_new_versions
from perfrec_env.creators.entry import CreatorEntry
from perfrec_env.creators.exit import CreatorExit
from perfrec_env.state import Outcome, State
from perfrec_env.types import Rules


class CatalogExit(CreatorExit):
    """Deactivates the creators whose items are rarely shown.

    An item's exposure is its number of impressions relative to an equal share of all impressions.
    """

    @override
    def update(self, state: State, outcome: Outcome, rules: Rules) -> State:
        equal_share = state.slate_sizes.sum(-1, keepdim=True) / state.features.shape[-2]
        state, is_retained = self._update_exposure(state, outcome.exposure / equal_share)
        return state.remember(item_mask=state.memory["item_mask"] & is_retained)


class CatalogEntry(CreatorEntry):
    """Gives the index of an exited creator to an entrant, with a new id.

    The entrant has no history, is consumed by nobody, and has the click model's `entrant_attributes`.
    """

    @override
    def update(self, state: State, outcome: Outcome, rules: Rules) -> State:
        is_entrant = self._sample_entrants(state, outcome)
        memory = state.memory
        item_count = is_entrant.shape[-1]
        entrant_attributes = memory["entrant_attributes"][..., None, :]
        state = self._replace_creators(state, is_entrant, rules).remember(
            item_ids=memory["item_ids"] + item_count * is_entrant,
            item_versions=memory["item_versions"],
            item_is_head=memory["item_is_head"] & ~is_entrant,
            item_attributes=torch.where(is_entrant[..., None], entrant_attributes, memory["item_attributes"]),
        )
        return publish_new_versions(state, is_entrant)
