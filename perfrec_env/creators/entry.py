"""Creator entry: new creators replace those who exited."""

from collections.abc import Mapping
from typing import Annotated, Any, TypedDict, override

import torch
from torch import Tensor

from perfrec_env.metrics.standard import find_exited_items
from perfrec_env.ops import draws, edges
from perfrec_env.options import Option
from perfrec_env.state import Outcome, State
from perfrec_env.types import Behaviour, Rules

_ARRIVAL_STREAM = draws.stream("arrivals")
_FEATURE_STREAM = draws.stream("origins")


class EntryOptions(TypedDict, total=False):
    """The options of creator entry."""

    entry_rate: Annotated[
        float, Option(0.0, "The probability per round that an exited creator is replaced.", maximum=1)
    ]


class CreatorEntry(Behaviour):
    """Replaces exited creators, at the earliest one round after their exit.

    An entrant gets the exited item's index, cost and users, and the initial features of a random item. The
    item's row of every `item_…` entry in the state's memory is reinitialized.
    """

    options: EntryOptions
    enabled_by = "entry_rate above 0"

    @override
    def is_on(self) -> bool:
        options: Mapping[str, Any] = self.options
        items_can_exit = options["exit_threshold"] or options["updates"] or options["behaviours"]
        if options["entry_rate"] and not items_can_exit:
            raise ValueError("entry_rate has no effect if no creator exits. Set exit_threshold too.")
        return self.options["entry_rate"] > 0

    @override
    def start(self, state: State, rules: Rules) -> State:
        return state.remember(first_features=state.expand_to_batch().features)

    @override
    def update(self, state: State, outcome: Outcome, rules: Rules) -> State:
        is_entrant = self._sample_entrants(state, outcome)
        is_restored = state.start_mask & edges.gather_item_values(is_entrant, state.candidates)
        return self._replace_creators(state._replace(mask=state.mask | is_restored), is_entrant, rules)

    def _sample_entrants(self, state: State, outcome: Outcome) -> Tensor:
        """Return a mask `[..., n]` of the exited items that are replaced in this round."""
        samples = draws.sample_uniform(state.key, _ARRIVAL_STREAM, state.features.shape[-2:-1], state.round)
        return find_exited_items(state, outcome) & (samples < self.options["entry_rate"])

    def _replace_creators(self, state: State, is_entrant: Tensor, rules: Rules) -> State:
        """Return the state with the entrants' features, and with their memory reinitialized."""
        item_count = state.features.shape[-2]
        source_items = draws.sample_indices(
            state.key, _FEATURE_STREAM, item_count, (item_count,), state.round
        )
        entrant_features = edges.select_rows(state.memory["first_features"], source_items)
        state = state._replace(features=_select_rows(is_entrant, entrant_features, state.features))

        initial_state = state._replace(round=torch.zeros_like(state.round))
        for initialize in rules.stages.start:
            initial_state = initialize(initial_state, rules)
        item_memory = {
            name: _select_rows(is_entrant, initial_state.memory[name], value)
            for name, value in state.memory.items()
            if name.startswith("item_")
        }
        return state.remember(**item_memory)


def _select_rows(is_entrant: Tensor, new_values: Tensor, old_values: Tensor) -> Tensor:
    """Return `new_values [..., n, *]` where `is_entrant [..., n]` is true, and `old_values` elsewhere."""
    trailing_axes = (1,) * (new_values.ndim - is_entrant.ndim)
    return torch.where(is_entrant.reshape(*is_entrant.shape, *trailing_axes), new_values, old_values)
