"""Feedback on the shown items only, under which an agent must show an item to learn about it."""

from collections.abc import Sequence
from typing import override

from torch import Tensor

from perfrec_env.ops import draws, edges, selection
from perfrec_env.state import Outcome, State
from perfrec_env.types import Behaviour, Rules
from perfrec_env.users.clicks import ClickOptions, Clicks, sample_clicks
from perfrec_env.users.sample_feedback import NoiseOptions, add_label_noise

_INITIAL_SLATE_STREAM = draws.stream("first slate")
_INITIAL_CLICK_STREAM = draws.stream("first clicks")


def _sample_initial_slates(state: State, rules: Rules) -> Tensor:
    """Return the candidate indices of the random slates that are revealed at reset, `[..., m, k]`."""
    scores = draws.sample_signed_uniform(state.key, _INITIAL_SLATE_STREAM, state.mask.shape[-2:])
    return selection.top_k_indices(scores, state.mask, rules.k)


def _store_feedback(state: State, shown_indices: Tensor, feedback: Tensor) -> State:
    """Return `state` with the slates and their `feedback [..., m, k]` in its memory."""
    items = edges.take_along_rows(state.candidates, shown_indices.clamp_min(0))
    return state.remember(
        slate=shown_indices, slate_items=items, slate_feedback=feedback.to(state.labels.dtype)
    )


def _reveal_feedback(state: State) -> dict[str, Tensor]:
    """Return the stored feedback as the observation's `labels` and `label_mask`, each `[..., m, K]`."""
    shown_indices = state.memory["slate"]
    feedback = state.memory["slate_feedback"]
    indices = shown_indices.clamp_min(0)
    list_length = state.mask.shape[-1]
    # An update may have replaced the candidate since it was shown.
    is_same_item = edges.take_along_rows(state.candidates, indices) == state.memory["slate_items"]
    weights = ((shown_indices >= 0) & is_same_item).to(feedback.dtype)
    return {
        "labels": edges.scatter_add(feedback * weights, indices, list_length),
        "label_mask": state.mask & (edges.scatter_add(weights, indices, list_length) > 0),
    }


class ShownFeedback(Behaviour):
    """`feedback="shown"`: reveals the labels of the last slate as they were scored."""

    options: NoiseOptions
    selected_by = "feedback", "shown"

    @override
    def start(self, state: State, rules: Rules) -> State:
        shown_indices = _sample_initial_slates(state, rules)
        labels = edges.take_along_rows(state.labels, shown_indices.clamp_min(0))
        return _store_feedback(state, shown_indices, labels)

    @override
    def feedback(self, state: State, outcome: Outcome, rules: Rules) -> State:
        return _store_feedback(state, outcome.shown, outcome.gather_shown(outcome.labels))

    @override
    def reveal(self, state: State, rules: Rules) -> dict[str, Tensor]:
        revealed = _reveal_feedback(state)
        return revealed | {"labels": add_label_noise(revealed["labels"], state, rules)}


class ClickFeedback(Behaviour):
    """`feedback="clicks"`: reveals 1 for each clicked item of the last slate, and 0 for its other items."""

    options: ClickOptions
    selected_by = "feedback", "clicks"

    @override
    def get_dependencies(self) -> Sequence[type[Behaviour]]:
        return (Clicks,)

    @override
    def start(self, state: State, rules: Rules) -> State:
        shown_indices = _sample_initial_slates(state, rules)
        clicks = sample_clicks(state, shown_indices, rules, _INITIAL_CLICK_STREAM)
        return _store_feedback(state, shown_indices, clicks)

    @override
    def feedback(self, state: State, outcome: Outcome, rules: Rules) -> State:
        return _store_feedback(state, outcome.shown, state.memory["clicks"])

    @override
    def reveal(self, state: State, rules: Rules) -> dict[str, Tensor]:
        return _reveal_feedback(state)
