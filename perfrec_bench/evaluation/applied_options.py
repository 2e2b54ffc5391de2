"""Selects the options that are in effect in an env, which its report lists."""

from typing import Any

from perfrec_bench.plans.descriptions import describe_value
from perfrec_env import Rules
from perfrec_env.dynamics.behaviours import get_behaviour_classes, get_behaviour_options, select_behaviours
from perfrec_env.dynamics.rules import get_option_table
from perfrec_env.options import FrozenOptions


def describe_applied_options(rules: Rules) -> dict[str, Any]:
    """Describe the rules that shape an episode.

    Args:
        rules: An env's rules.

    Returns:
        JSON values by option name: the main options, all options of the feedback model, and any other
        option that is in effect and differs from its default. `reward_sign` is -1 if the reward is a
        metric for which lower is better.
    """
    options = rules.options
    behaviour_classes = get_behaviour_classes(options, rules.full_catalog)
    unused_names = {name for cls in behaviour_classes for name in get_behaviour_options(cls)}
    names = ["k", "horizon", "reward", "diversity_weight", "action", "creators", "alpha", "feedback"]
    for behaviour in select_behaviours(behaviour_classes, FrozenOptions(options), changed_names=()):
        behaviour_options = get_behaviour_options(type(behaviour))
        unused_names -= behaviour_options.keys()
        if behaviour.selected_by == ("feedback", options["feedback"]):
            names += behaviour_options
    for name, option in get_option_table(options).items():
        if option.differs_from_default(options[name]):
            names.append(name)
    if rules.action == rules.creator_signal == "embeddings":
        unused_names.add("creator_signal")
    if rules.full_catalog:
        unused_names.add("relevance_fn")  # The world's click model gives the labels.
    reward_metric = rules.metrics.get(rules.reward)
    if reward_metric is not None:
        unused_names |= {"diversity_weight", "relevance_weight", "reward_ndcg"}
    applied_options = {name: describe_value(options[name]) for name in names if name not in unused_names}
    if reward_metric is not None and not reward_metric.higher_is_better:
        applied_options["reward_sign"] = -1
    return applied_options
