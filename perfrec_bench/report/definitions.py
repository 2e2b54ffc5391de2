"""Definitions for the reader of a report: a scenario's options, its reward, and the built-in metrics."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from perfrec_bench.plans.records import ScenarioRecord
from perfrec_env.dynamics.rules import get_option_table
from perfrec_env.envs.registry import PRESETS

METRIC_DEFINITIONS = {
    "score": "The reward, rescaled to 0 for the best reference policy that reads no label, and 1 for oracle.",
    "ndcg": "How good a user's slate is, relative to the best slate that they could have been shown.",
    "diversity": "How different the items in a user's slate are.",
    "relevance": "The mean true label of the items in a user's slate.",
    "ndcg_before": "NDCG before the creators respond in a round.",
    "diversity_before": "Diversity before the creators respond in a round.",
    "useful_diversity": "Diversity in which a pair of items counts in proportion to both labels.",
    "beta_entropy": "The entropy of the item features within a slate.",
    "clicks": "Clicks per user.",
    "coverage": "The fraction of the items that some user was shown.",
    "exposure_entropy": "The entropy of exposure over items. It rises as exposure becomes more even.",
    "gini_diversity": "How even exposure is over items, where 1 is equal exposure.",
    "creator_diversity": "The mean distance between two items of the catalog.",
    "polarization": "The mean absolute cosine between two items of the catalog.",
    "exposure_gini": "The Gini coefficient of the items' exposure. It is 0 if all are shown equally.",
    "long_tail_share": "The fraction of exposure that goes to items outside the most popular ones.",
    "surviving_creators": "The fraction of the initial creators that are still active.",
    "creator_income": "Clicks per active creator.",
    "income_gini": "The Gini coefficient of the creators' clicks. It is 0 if all get the same number.",
    "welfare": "The expected true label of the item that a user chooses.",
    "nash_gap": "The most that one creator could gain by changing alone.",
    "ndcg_judged": "NDCG under the judge, a second relevance model that no agent learns from.",
    "relevance_judged": "Relevance under the judge, a second relevance model that no agent learns from.",
    "degrees_from_real": "The mean angle from an item to the nearest item of the initial catalog.",
}
"""A sentence on each built-in metric."""

REWARD_OPTIONS = frozenset(
    {"reward", "reward_ndcg", "diversity_weight", "diversity_fn", "relevance_weight", "welfare_weight"}
)
"""The env options that change the reward's formula."""

_CREATOR_SIGNALS = {
    "preferences": "creators respond to the true preferences of their audience",
    "slate": "creators imitate the items in their audience's slates",
}
_MAX_LISTED_VALUES = 8


def get_applied_options(scenario: ScenarioRecord) -> dict[str, Any]:
    """Return the options that were in effect in `scenario`.

    Runs before 0.3.0 did not record them. For those, the stored options are merged with the id's.
    """
    if scenario.applied_options:
        sizes = {name: scenario.rules[name] for name in ("users", "items", "features")}
        other_names = {*get_option_table({}), *(f"n_{name}" for name in sizes), "compile"}
        world_options = {name: value for name, value in scenario.options.items() if name not in other_names}
        return sizes | world_options | scenario.applied_options
    preset = gym.spec(scenario.env).kwargs["preset"] if scenario.env in gym.registry else "World"
    options = {**PRESETS[preset].rule_options, **scenario.rules, **scenario.options}
    if options.get("feedback", "sample") != "sample":
        options.pop("labels_per_user", None)
    if options.get("feedback") == "clicks":
        options.pop("label_noise", None)
    return options


def format_reward_formula(options: Mapping[str, Any]) -> str:
    """Return the reward's formula under a scenario's applied `options`, such as `NDCG + 1 × diversity`."""
    reward = options.get("reward", "paper")
    if reward not in ("paper", "useful"):
        return f"minus {reward}" if options.get("reward_sign") == -1 else str(reward)
    if reward == "useful":
        accuracy_term = "DCG relative to a slate of maximal labels"
        diversity_term = "useful diversity"
    else:
        accuracy_term = "NDCG"
        diversity_term = "diversity"
    if options.get("reward_ndcg") == "before":
        accuracy_term += " before the creators respond"
    if options.get("diversity_fn", "cosine") != "cosine":
        diversity_term += f" ({options['diversity_fn']})"
    weights = {
        diversity_term: options.get("diversity_weight", 1),
        "relevance": options.get("relevance_weight"),
        "welfare": options.get("welfare_weight"),
    }
    terms = [accuracy_term]
    terms += [f"{_format_value(weight)} × {term}" for term, weight in weights.items() if weight]
    if options.get("behaviours"):
        terms.append(f"any bonus from {_format_value(options['behaviours'])}")
    return " + ".join(terms)


def describe_creator_signal(options: Mapping[str, Any], scenario: str) -> str:
    """Name the `creator_signal` in the applied `options` of `scenario`. Empty if it is the embeddings."""
    signal = options.get("creator_signal")
    if signal not in _CREATOR_SIGNALS:
        return ""
    return (
        f'{scenario} assumes creator_signal="{signal}": {_CREATOR_SIGNALS[signal]}. '
        "Conclusions about diversity depend on this assumption."
    )


def format_applied_options(options: Mapping[str, Any]) -> str:
    """Format `options` as `name=value, ...`, with long lists abbreviated."""
    return ", ".join(f"{name}={_format_value(value)}" for name, value in options.items())


def _format_value(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:g}"
    if isinstance(value, list):
        elements = list(map(_format_value, value[:_MAX_LISTED_VALUES]))
        if len(value) > _MAX_LISTED_VALUES:
            elements.append(f"… {len(value)} values")
        return f"[{', '.join(elements)}]"
    return str(value)
