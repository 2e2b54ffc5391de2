"""Creator exit (Mladenov et al. 2020)."""

from typing import Annotated, TypedDict, override

from torch import Tensor

from perfrec_env.game.options import MIN_SCALE
from perfrec_env.ops import edges
from perfrec_env.options import Option
from perfrec_env.state import Outcome, State
from perfrec_env.types import Behaviour, Rules


class ExitOptions(TypedDict, total=False):
    """The options of creator exit."""

    exit_threshold: Annotated[
        float, Option(0.0, "An item exits when its average exposure falls below this value.", maximum=1)
    ]
    exit_rate: Annotated[
        float,
        Option(
            0.5, "The weight of the last round in an item's average exposure.", minimum=MIN_SCALE, maximum=1
        ),
    ]


class CreatorExit(Behaviour):
    """Removes rarely shown items from every candidate list.

    `memory["item_exposure"]`, `[..., n]`, is the exponential moving average of the fraction of an item's
    users who were shown it. It starts at 1.
    """

    options: ExitOptions
    enabled_by = "exit_threshold above 0"

    @override
    def is_on(self) -> bool:
        return self.options["exit_threshold"] > 0

    @override
    def start(self, state: State, rules: Rules) -> State:
        features = state.expand_to_batch().features
        return state.remember(item_exposure=features.new_ones(features.shape[:-1]))

    @override
    def update(self, state: State, outcome: Outcome, rules: Rules) -> State:
        shown_fraction = outcome.exposure / state.count_listings().clamp_min(1)
        state, is_retained = self._update_exposure(state, shown_fraction)
        return state._replace(mask=state.mask & edges.gather_item_values(is_retained, state.candidates))

    def _update_exposure(self, state: State, exposure: Tensor) -> tuple[State, Tensor]:
        """Add a round's `exposure [..., n]` to the average, and return a mask of the items that stay."""
        average = state.memory["item_exposure"]
        average = average + self.options["exit_rate"] * (exposure - average)
        return state.remember(item_exposure=average), average >= self.options["exit_threshold"]
