"""Preference drift (Dean & Morgenstern 2022)."""

from typing import Annotated, TypedDict, override

import torch

from perfrec_env.game.options import MAX_SCALE
from perfrec_env.ops import edges
from perfrec_env.ops.vectors import l2_norm, safe_normalize
from perfrec_env.options import Option
from perfrec_env.state import Outcome, State
from perfrec_env.types import Behaviour, Rules


class DriftOptions(TypedDict, total=False):
    """The options of preference drift."""

    drift_rate: Annotated[
        float,
        Option(0.0, "The step size of users towards the shown items that they like.", maximum=MAX_SCALE),
    ]


class PreferenceDrift(Behaviour):
    """Updates `u* ← ‖u*‖·N(û + drift_rate·mean over shown x of (û·x)·x)`, with `û = N(u*)`."""

    options: DriftOptions
    enabled_by = "drift_rate above 0"

    @override
    def is_on(self) -> bool:
        return self.options["drift_rate"] > 0

    @override
    def update(self, state: State, outcome: Outcome, rules: Rules) -> State:
        items = outcome.gather_shown(outcome.candidates)
        is_shown = outcome.shown >= 0
        directions = safe_normalize(state.preferences)
        affinities = edges.compute_dots(directions, outcome.features, items)
        weights = affinities * is_shown / is_shown.sum(-1, keepdim=True).clamp_min(1)
        step = edges.sum_over_items(weights, outcome.features, items)
        new_directions = safe_normalize(torch.add(directions, step, alpha=self.options["drift_rate"]))
        return state._replace(preferences=l2_norm(state.preferences) * new_directions)
