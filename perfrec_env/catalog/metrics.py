"""The metrics of a full catalog: how exposure and income are spread over creators."""

from torch import Tensor

from perfrec_env.metrics.catalog import gini_coefficient
from perfrec_env.ops import edges
from perfrec_env.state import Outcome, State
from perfrec_env.types import Behaviour, Metric, Rules


def _count_item_clicks(state: State, outcome: Outcome) -> Tensor:
    clicks = state.memory["clicks"].to(state.features.dtype)
    return edges.sum_weights_per_item(clicks, outcome.items.clamp_min(0), state.features.shape[-2])


def _compute_exposure_gini(state: State, outcome: Outcome, rules: Rules) -> Tensor:
    return gini_coefficient(outcome.exposure)


def _compute_long_tail_share(state: State, outcome: Outcome, rules: Rules) -> Tensor:
    exposure = outcome.exposure
    return (exposure * ~state.memory["item_is_head"]).sum(-1) / exposure.sum(-1).clamp_min(1)


def _find_surviving_creators(state: State, outcome: Outcome, rules: Rules) -> Tensor:
    item_ids = state.memory["item_ids"]
    return state.memory["item_mask"] & (item_ids < item_ids.shape[-1])


def _compute_creator_income(state: State, outcome: Outcome, rules: Rules) -> Tensor:
    return _count_item_clicks(state, outcome).sum(-1) / state.memory["round_item_mask"].sum(-1).clamp_min(1)


def _compute_income_gini(state: State, outcome: Outcome, rules: Rules) -> Tensor:
    return gini_coefficient(_count_item_clicks(state, outcome))


class CatalogMetrics(Behaviour):
    """Adds the catalog's metrics. A creator's income is the number of clicks on their item in a round."""

    metrics = (
        Metric(
            "exposure_gini",
            _compute_exposure_gini,
            "world",
            0,
            1,
            title="Gini of exposure",
            higher_is_better=False,
        ),
        Metric("long_tail_share", _compute_long_tail_share, "world", 0, 1, title="Long tail's share"),
        Metric("surviving_creators", _find_surviving_creators, "item", 0, 1),
        Metric("creator_income", _compute_creator_income, "world", 0),
        Metric(
            "income_gini", _compute_income_gini, "world", 0, 1, title="Gini of income", higher_is_better=False
        ),
    )
