"""Builds validated `Rules` from users' options."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack, cast

from perfrec_env import checks
from perfrec_env.dynamics import guards
from perfrec_env.dynamics.behaviours import (
    get_behaviour_classes,
    get_behaviour_options,
    load_user_behaviours,
    select_behaviours,
)
from perfrec_env.dynamics.rewards import FORMULA_REWARDS
from perfrec_env.dynamics.rule_options import RuleOptions
from perfrec_env.metrics.diversity import resolve_diversity_fn
from perfrec_env.metrics.standard import STANDARD_METRICS
from perfrec_env.options import FrozenOptions, Option, get_declared_options, resolve_options
from perfrec_env.ranking import RANKERS
from perfrec_env.relevance.labels import ExponentiatedLabels, resolve_relevance_fn, validate_relevance_fn
from perfrec_env.types import Behaviour, Metric, Ranker, RelevanceFn, Rules, Stages

_STATE_STAGES = ("start", "respond", "label", "feedback", "update")
"""The methods of `Behaviour` that return a state."""
_FORMULA_OPTIONS = ("diversity_weight", "relevance_weight", "welfare_weight", "reward_ndcg")
_CANDIDATE_LIST_OPTIONS = ("ranker", "reward_ndcg", "relevance_fn", "exponential_labels")


def get_option_table(options: Mapping[str, Any]) -> dict[str, Option]:
    """Return the declarations of the built-in options, and of those of `options["behaviours"]`."""
    table = dict(get_declared_options(RuleOptions))
    for behaviour_class in load_user_behaviours(options):
        for name, option in get_behaviour_options(behaviour_class).items():
            if table.setdefault(name, option) != option:
                raise ValueError(
                    f"{behaviour_class.__name__} declares the option {name}, which is taken. Rename it."
                )
    return table


def make_rules(**options: Unpack[RuleOptions]) -> Rules:
    """Create the rules for `step` and `rollout` without an env.

    Args:
        **options: The options of a round, as `PerformativeRecEnv` lists them.

    Returns:
        The validated, read-only rules.

    Raises:
        ValueError: If an option is unknown, invalid or has no effect.
    """
    return build_rules(options)


def build_rules(
    user_options: Mapping[str, Any], defaults: Mapping[str, Any] | None = None, full_catalog: bool = False
) -> Rules:
    """Create the rules of an id.

    Args:
        user_options: The options that the user passed. One that has no effect is rejected.
        defaults: The id's options, which may go unused.
        full_catalog: Whether the rules are for a full-catalog world. They then need `attach_catalog`.

    Returns:
        The validated, read-only rules.
    """
    merged = {**(defaults or {}), **user_options}
    behaviour_classes = get_behaviour_classes(merged, full_catalog)
    for cls in behaviour_classes:
        if cls.selected_by and user_options.get(cls.selected_by[0]) == cls.selected_by[1]:
            merged = {**merged, **cls.defaults, **user_options}
    table = get_option_table(merged)
    values = resolve_options(table, merged)
    values["creators"] = values["creators"] or table["creators"].default
    default_signal = "embeddings" if values["action"] == "embeddings" else "preferences"
    values["creator_signal"] = values["creator_signal"] or default_signal
    options = FrozenOptions(values)

    changed_names = [name for name in user_options if table[name].differs_from_default(options[name])]
    _validate_action_options(options, changed_names, full_catalog)
    _validate_reward_options(options, changed_names)
    behaviours = select_behaviours(behaviour_classes, options, changed_names)
    relevance_fn = _create_relevance_fn(options)
    ranker = _create_ranker(options["ranker"])
    stages = _collect_stages(behaviours, options, full_catalog)
    ranks_by_signal = options["creator_signal"] == "embeddings" and ranker is RANKERS["top_k"]
    return Rules(
        k=options["k"],
        alpha=options["alpha"],
        diversity_weight=options["diversity_weight"],
        relevance_weight=options["relevance_weight"],
        reward=options["reward"],
        reward_ndcg=options["reward_ndcg"],
        horizon=options["horizon"],
        labels_per_user=options["labels_per_user"],
        label_noise=options["label_noise"],
        action=options["action"],
        creator_signal=options["creator_signal"],
        full_catalog=full_catalog,
        chooses_among_shown=full_catalog or not ranks_by_signal,
        ranker=ranker,
        relevance_fn=relevance_fn,
        diversity_fn=guards.GuardedDiversity.wrap(resolve_diversity_fn(options["diversity_fn"])),
        stages=stages,
        metrics=_collect_metrics(behaviours, options, relevance_fn.label_range[1], bool(stages.bonus)),
        options=options,
    )


def _validate_action_options(
    options: FrozenOptions, changed_names: Collection[str], full_catalog: bool
) -> None:
    action = options["action"]
    if options["creator_signal"] == "embeddings" and action != "embeddings":
        raise ValueError(
            f"creator_signal='embeddings' needs embedding actions, and action is {action!r}. "
            "Pass creator_signal='preferences' or 'slate'."
        )
    if action == "slates" and not full_catalog:
        raise ValueError(
            "action='slates' needs a full-catalog world. Use perfrec/Platform-v0, or pass action='scores'."
        )
    if action == "scores" and full_catalog:
        raise ValueError(
            "action='scores' needs candidate lists, and a full-catalog world has none. "
            "Pass action='slates' or 'embeddings'."
        )
    for name in _CANDIDATE_LIST_OPTIONS:
        if full_catalog and name in changed_names:
            raise ValueError(
                f"{name} has no meaning in a full-catalog world, where the action sets the slates and the "
                f"world's click model labels them. Drop {name}."
            )


def _validate_reward_options(options: FrozenOptions, changed_names: Collection[str]) -> None:
    if options["relevance_fn"] != "sigmoid" and {"label_slope", "label_offset"} & set(changed_names):
        raise ValueError(
            "label_slope and label_offset shape relevance_fn='sigmoid'. Pass that, or drop them."
        )
    if options["reward"] == "useful" and options["diversity_fn"] != "cosine":
        raise ValueError("reward='useful' uses cosine distances. Drop diversity_fn, or pass reward='paper'.")
    for name in _FORMULA_OPTIONS:
        if options["reward"] not in FORMULA_REWARDS and name in changed_names:
            raise ValueError(
                f"{name} has no meaning with reward={options['reward']!r}. "
                "Drop it, or pass reward='paper' or 'useful'."
            )


def _create_relevance_fn(options: FrozenOptions) -> RelevanceFn:
    relevance_fn: RelevanceFn = guards.GuardedRelevance.wrap(resolve_relevance_fn(cast(RuleOptions, options)))
    if options["exponential_labels"]:
        return validate_relevance_fn(ExponentiatedLabels(relevance_fn))
    return relevance_fn


def _create_ranker(value: str | Ranker) -> Ranker:
    if isinstance(value, str):
        return RANKERS[checks.validate_choice("ranker", value, RANKERS)]
    ranker: Ranker = guards.GuardedRanker.wrap(value)
    return ranker


def _collect_stages(behaviours: Sequence[Behaviour], options: FrozenOptions, full_catalog: bool) -> Stages:
    if not all(map(callable, options["updates"])):
        raise ValueError(f"updates={options['updates']!r} is not allowed. Pass a list of functions.")
    steps: dict[str, list[Any]] = {stage: [] for stage in (*_STATE_STAGES, "bonus", "reveal")}
    if callable(options["creators"]):
        steps["respond"].append(guards.GuardedCreators(options["creators"]))
    for behaviour in behaviours:
        for stage, functions in steps.items():
            if getattr(type(behaviour), stage) is not getattr(Behaviour, stage):
                method = getattr(behaviour, stage)
                functions.append(guards.GuardedStep.wrap(method) if stage in _STATE_STAGES else method)
    steps["update"].extend(map(guards.GuardedStep, options["updates"]))
    if full_catalog:
        steps["publish"] = steps.pop("respond")
    return Stages(**{stage: tuple(functions) for stage, functions in steps.items()})


def _collect_metrics(
    behaviours: Sequence[Behaviour], options: FrozenOptions, max_label: float, has_bonus: bool
) -> dict[str, Metric]:
    """Return the standard and the behaviours' metrics, with the bounds that hold under these options."""
    metrics = {metric.name: metric for metric in STANDARD_METRICS}
    for behaviour in behaviours:
        for metric in behaviour.metrics:
            if metric.name in (*metrics, *FORMULA_REWARDS, "user_rewards") or not metric.name.isidentifier():
                raise ValueError(
                    f"A metric can't be named {metric.name!r}. Choose a new name of letters and _."
                )
            metrics[metric.name] = metric
    metrics["relevance"] = replace(metrics["relevance"], high=max_label)
    unbounded_names = ["reward"] if has_bonus else []
    if options["diversity_fn"] != "cosine":
        unbounded_names = ["reward", "diversity", "diversity_before"]
    for name in unbounded_names:
        metrics[name] = replace(metrics[name], low=-math.inf, high=math.inf)

    reward_choices = [*FORMULA_REWARDS, *(name for name in metrics if name != "reward")]
    reward_metric = metrics.get(checks.validate_choice("reward", options["reward"], reward_choices))
    if reward_metric is not None:
        if has_bonus:
            raise ValueError(
                f"reward={options['reward']!r} would ignore a behaviour's bonus. Pass reward='paper'."
            )
        sign = 1 if reward_metric.higher_is_better else -1
        low, high = sorted([sign * reward_metric.low, sign * reward_metric.high])
        metrics["reward"] = replace(metrics["reward"], low=low, high=high)
    return metrics


_DEFAULT_METRICS = [metric for metric in make_rules().metrics.values() if metric.name != "reward"]
METRICS = tuple(metric.name for metric in _DEFAULT_METRICS if not metric.on_request)
"""The names of the metrics that every env has in `info`."""
EXTRA_METRICS = tuple(metric.name for metric in _DEFAULT_METRICS if metric.on_request)
"""The names of the metrics that every env computes on request."""
