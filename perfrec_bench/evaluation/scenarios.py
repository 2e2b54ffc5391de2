"""Resolves a scenario and an entry to the options of the env in which they are evaluated."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from perfrec_bench.evaluation.agent_specs import AgentSpec
from perfrec_bench.evaluation.applied_options import describe_applied_options
from perfrec_bench.evaluation.platform_notes import describe_platform
from perfrec_bench.evaluation.public_views import PublicStateRanker
from perfrec_bench.plans.descriptions import (
    compute_short_hash,
    contains_custom_code,
    describe_value,
    to_portable_path,
)
from perfrec_bench.plans.plan import Entry, Scenario
from perfrec_bench.plans.records import ScenarioRecord
from perfrec_env import PerformativeRecEnv, World, checks
from perfrec_env.data.summary import format_quality
from perfrec_env.dynamics.rules import get_option_table

_PATH_OPTIONS = ("world", "data_path")
_SOURCE_PROVENANCE = ("source", "interactions", "ratings_sketch", "feature_names")
_REPORTED_RULES = (
    "k",
    "alpha",
    "diversity_weight",
    "horizon",
    "labels_per_user",
    "label_noise",
    "reward_ndcg",
)


def get_rule_option_names(options: Mapping[str, Any]) -> set[str]:
    """Return the names of the env options that apply to a world that is already built."""
    return {*get_option_table(options), "preset", "compile"}


def has_custom_env_code(options: Mapping[str, Any]) -> bool:
    """Return whether env `options` hold or name code that is not perfrec's."""
    return bool(options.get("behaviours")) or contains_custom_code(options)


def open_scenario(scenario: Scenario) -> tuple[dict[str, Any], ScenarioRecord]:
    """Validate a scenario, and build or load its world if that is fixed.

    Args:
        scenario: The scenario.

    Returns:
        The keyword arguments of its envs, in which a fixed world is a `World`, and its record.

    Raises:
        ValueError: If its id or options are invalid.
    """
    options = scenario.resolve_options()
    env = PerformativeRecEnv(**options)
    # A world is identified by its fingerprint, not by the location of its files.
    recorded_options = {
        name: value for name, value in options.items() if name not in (*_PATH_OPTIONS, "preset")
    }
    record = ScenarioRecord(
        name=scenario.name,
        env=scenario.env,
        options=describe_value(recorded_options),
        world="",
        rules=_describe_rules(env),
        applied_options=describe_applied_options(env.rules),
        paths=_get_paths(scenario),
    )
    world = env.world
    if world is None:
        return options, record
    record = replace(
        record,
        world=world.fingerprint,
        world_source=_compute_source_hash(world) if options.get("world") is None else "",
        # The fingerprint covers built-in relevance models only.
        relevance_fn=describe_value(world.relevance_fn) if contains_custom_code(world) else None,
        quality=format_quality(world.provenance) if "held_out_accuracy" in world.provenance else "",
        platform_notes=describe_platform(world, env.rules) if env.rules.full_catalog else {},
    )
    rule_names = sorted({*get_rule_option_names(options), "vector_reward"} & options.keys())
    return {name: options[name] for name in rule_names} | {"world": world}, record


def apply_entry_options(
    options: Mapping[str, Any], entry: Entry, spec: AgentSpec
) -> tuple[AgentSpec, dict[str, Any]]:
    """Add an entry's env options to a scenario's. They may change the rules, but not the world.

    A custom ranker is wrapped so that it sees no hidden state, and a `diversity_fn` is given items only.
    Any other code that the entry adds to the round can read the state.

    Args:
        options: The env options from `open_scenario`.
        entry: The entry.
        spec: One of its specs.

    Returns:
        The spec with `has_state_access` set, and the env options for this entry.

    Raises:
        ValueError: If `entry.env_options` has a name that is not an option of the rules.
    """
    option_table = get_option_table({**options, **entry.env_options})
    checks.validate_option_names(entry.env_options, option_table, "env option for an agent")
    entry_options = dict(entry.env_options)
    if spec.ranker is not None:
        entry_options.setdefault("ranker", spec.ranker)
    state_options = {
        name: value for name, value in entry_options.items() if name not in ("ranker", "diversity_fn")
    }
    if has_custom_env_code(state_options):
        spec = replace(spec, has_state_access=True)
    if contains_custom_code(entry_options.get("ranker")) and not spec.privileged:
        entry_options["ranker"] = PublicStateRanker(entry_options["ranker"])
    return spec, {**options, **entry_options}


def get_ranker_name(env_options: Mapping[str, Any]) -> str:
    """Return the value of the results' `ranker` column."""
    ranker = env_options.get("ranker", "top_k")
    return str(describe_value(ranker.ranker if isinstance(ranker, PublicStateRanker) else ranker))


def _compute_source_hash(world: World) -> str:
    """Hash the parts of `world` that identify its data and involve no floating-point arithmetic."""
    provenance = [world.provenance.get(name) for name in _SOURCE_PROVENANCE]
    return compute_short_hash([describe_value(provenance), world.candidates.tolist()])


def _get_paths(scenario: Scenario) -> dict[str, str] | None:
    values = {
        name: scenario.options[name] for name in _PATH_OPTIONS if scenario.options.get(name) is not None
    }
    if not all(isinstance(value, str | os.PathLike) for value in values.values()):
        return None
    return {name: to_portable_path(path) for name, path in values.items()}


def _describe_rules(env: Any) -> dict[str, Any]:
    item_count, feature_count = env.observation_space["item_features"].shape
    sizes = {"users": env.action_space.shape[0], "items": item_count, "features": feature_count}
    return sizes | {name: describe_value(getattr(env.rules, name)) for name in _REPORTED_RULES}
