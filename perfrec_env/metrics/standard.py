"""The metrics that every env has. Behaviours and worlds add their own."""

import math

import torch
from torch import Tensor

from perfrec_env.metrics import catalog, diversity
from perfrec_env.ops import edges
from perfrec_env.state import Outcome, State
from perfrec_env.types import Metric, Rules


def find_exited_items(state: State, outcome: Outcome) -> Tensor:
    """Return which items were candidates at reset but in no list when `outcome` was scored, `[..., n]`."""
    if "round_item_mask" in state.memory:
        return ~state.memory["round_item_mask"]
    item_count = state.features.shape[-2]
    initial_listings = edges.sum_weights_per_item(state.start_mask.float(), outcome.candidates, item_count)
    current_listings = edges.sum_weights_per_item(outcome.mask.float(), outcome.candidates, item_count)
    return (initial_listings > 0) & (current_listings == 0)


def _compute_useful_diversity(state: State, outcome: Outcome, rules: Rules) -> Tensor:
    _, top_label = rules.relevance_fn.label_range

    def compute_chunk(item_features: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        return diversity.useful_diversity(item_features, labels, top_label, weights)

    items = outcome.gather_shown(outcome.candidates)
    labels = outcome.gather_shown(outcome.labels)
    # An empty rank has the label 0, so counting the initial slate size penalizes the missing pairs.
    is_counted = torch.arange(items.shape[-1], device=items.device) < state.slate_sizes[..., None]
    return edges.map_item_lists(compute_chunk, outcome.features, items, labels, is_counted)


def _compute_beta_entropy(state: State, outcome: Outcome, rules: Rules) -> Tensor:
    items = outcome.gather_shown(outcome.candidates)
    return edges.map_item_lists(diversity.beta_entropy, outcome.features, items, outcome.shown >= 0)


def _compute_coverage(state: State, outcome: Outcome, rules: Rules) -> Tensor:
    return catalog.coverage(outcome.exposure)


def _compute_exposure_entropy(state: State, outcome: Outcome, rules: Rules) -> Tensor:
    return catalog.exposure_entropy(outcome.exposure)


def _compute_gini_diversity(state: State, outcome: Outcome, rules: Rules) -> Tensor:
    return catalog.gini_diversity(outcome.exposure)


def _compute_creator_diversity(state: State, outcome: Outcome, rules: Rules) -> Tensor:
    return catalog.creator_diversity(outcome.features, ~find_exited_items(state, outcome))


def _compute_polarization(state: State, outcome: Outcome, rules: Rules) -> Tensor:
    return catalog.polarization(outcome.features, ~find_exited_items(state, outcome))


STANDARD_METRICS = (
    Metric("reward", None, "user", low=0, high=math.inf),
    Metric("ndcg", None, "user", low=0, high=1, title="NDCG"),
    Metric("diversity", None, "user", low=0, high=1),
    Metric("relevance", None, "user", low=0, high=math.inf),
    Metric("ndcg_before", None, "user", low=0, high=1, title="NDCG before"),
    Metric("diversity_before", None, "user", low=0, high=1),
    Metric("useful_diversity", _compute_useful_diversity, "user", low=0, high=1, on_request=True),
    Metric("beta_entropy", _compute_beta_entropy, "user", low=-math.inf, high=0, on_request=True),
    Metric("coverage", _compute_coverage, "world", low=0, high=1, on_request=True),
    Metric("exposure_entropy", _compute_exposure_entropy, "world", low=0, high=math.inf, on_request=True),
    Metric("gini_diversity", _compute_gini_diversity, "world", low=0, high=1, on_request=True),
    Metric("creator_diversity", _compute_creator_diversity, "world", low=0, high=2, on_request=True),
    Metric(
        "polarization", _compute_polarization, "world", low=0, high=1, on_request=True, higher_is_better=False
    ),
)
