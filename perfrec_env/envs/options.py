"""Resolves an env's options into its world and its rules."""

import os
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Annotated, Any

import torch
from torch import Tensor

from perfrec_env import checks
from perfrec_env.catalog import attach_catalog
from perfrec_env.dynamics.rule_options import RuleOptions
from perfrec_env.dynamics.rules import build_rules, get_option_table
from perfrec_env.envs.registry import PRESETS, Preset
from perfrec_env.options import Option, get_declared_options
from perfrec_env.relevance.fitted import FittedRelevance
from perfrec_env.relevance.judge import Judge
from perfrec_env.relevance.labels import ExponentiatedLabels, exponential_dot
from perfrec_env.types import Rules
from perfrec_env.worlds.synthetic import SyntheticGenerator, SyntheticOptions
from perfrec_env.worlds.synthetic_platform import SyntheticPlatformOptions
from perfrec_env.worlds.world import World


class EnvOptions(RuleOptions, SyntheticOptions, total=False):
    """The options of an env. A data id takes its build settings in place of a synthetic world's options."""

    world_seed: Annotated[
        int | None, Option(None, "Fixes the synthetic world. With None, each reset samples a new one.")
    ]


_CONSTRUCTOR_ARGUMENTS = ("world", "compile", "render_mode")
"""Listed in the error for an unknown option, so that a misspelling of one gets its suggestion."""


def resolve_world_and_rules(
    world: Any, preset_name: str | None, options: Mapping[str, Any], n_envs: int | None, device: torch.device
) -> tuple[World | SyntheticGenerator, Rules]:
    """Build or load an env's world, and validate its options against it.

    Args:
        world: A `World`, the path of a saved one, or None for the id's own.
        preset_name: The name of the id whose defaults apply.
        options: The user's options.
        n_envs: The batch size, or None for a single env.
        device: Where the env computes.

    Returns:
        A fixed world or a generator of worlds, and the rules.

    Raises:
        TypeError: For the arguments with which TorchRL probes an env. It matches the message.
        ValueError: If an option is invalid, or does not suit the world.
    """
    for name in {"frameskip", "from_pixels"} & options.keys():
        raise TypeError(f"PerformativeRecEnv got an unexpected keyword argument {name!r}")
    if preset_name is None:
        preset_name = "Synthetic" if world is None else "World"
    preset = PRESETS[checks.validate_choice("preset", preset_name, PRESETS)]
    table = get_option_table(options)
    world_option_names = _get_world_option_names(preset) if world is None else set()
    checks.validate_option_names(options, {*table, *_CONSTRUCTOR_ARGUMENTS, *world_option_names})
    rule_options = {name: value for name, value in options.items() if name in table}
    world_options = {name: value for name, value in options.items() if name not in table}

    if world is None:
        full_catalog = preset.source == "platform" or bool(world_options.get("full_catalog"))
    else:
        world = _load_world(world, rule_options.get("relevance_fn"))
        full_catalog = world.click_model is not None
    if preset.source == "platform" and not full_catalog:
        raise ValueError(
            "perfrec/Platform-v0 needs a full-catalog world, and this one has candidate lists. "
            "Build it with full_catalog=True (--full-catalog)."
        )
    defaults = dict(PRESETS["Platform"].rule_options if full_catalog else preset.rule_options)
    rules = build_rules(rule_options, defaults, full_catalog)  # Rejects a bad option before a slow build.
    source = _build_world(preset, world_options) if world is None else world

    for name, value in rules.options.items():
        if isinstance(value, Tensor):
            _validate_option_shape(name, value, table[name], source, n_envs)
            (rule_options if name in rule_options else defaults)[name] = value.to(device)
    if isinstance(source, SyntheticGenerator):
        return source, build_rules(rule_options, defaults)
    if full_catalog:
        return source, _build_catalog_rules(source, rule_options, defaults, device)
    return _build_fixed_world_rules(source, rule_options, defaults, device)


def _build_catalog_rules(
    world: World, rule_options: Mapping[str, Any], defaults: Mapping[str, Any], device: torch.device
) -> Rules:
    assert world.click_model is not None
    assert world.interactions is not None
    slate_size = min(build_rules(rule_options, defaults, full_catalog=True).k, world.n_items)
    rules = build_rules({**rule_options, "k": slate_size}, defaults, full_catalog=True)
    return attach_catalog(rules, world.click_model, world.interactions, device)


def _build_fixed_world_rules(
    world: World, rule_options: Mapping[str, Any], defaults: Mapping[str, Any], device: torch.device
) -> tuple[World, Rules]:
    """The labels are the user's choice, else the world's own, else the id's."""
    user_relevance_fn = rule_options.get("relevance_fn")
    if callable(user_relevance_fn) and user_relevance_fn != world.relevance_fn:
        world = replace(world, relevance_fn=user_relevance_fn)
    requested = user_relevance_fn
    if requested is None and world.relevance_fn == exponential_dot:
        requested = defaults.get("relevance_fn")
    if isinstance(requested, str):
        return world, build_rules(rule_options, defaults)
    if not isinstance(world.relevance_fn, FittedRelevance):
        return world, build_rules({**rule_options, "relevance_fn": world.relevance_fn}, defaults)
    rules = build_rules({**rule_options, "relevance_fn": world.relevance_fn.on_device(device)}, defaults)
    return world, _add_judge_metrics(rules, world, device)


def _add_judge_metrics(rules: Rules, world: World, device: torch.device) -> Rules:
    if world.judge is None:
        return rules
    model = world.judge.on_device(device)
    relevance_fn = ExponentiatedLabels(model) if rules.options["exponential_labels"] else model
    judge = Judge(relevance_fn, torch.tensor(world.item_features, device=device))
    return replace(rules, metrics={**rules.metrics, **judge.metrics})


def _get_world_option_names(preset: Preset) -> set[str]:
    if preset.source == "synthetic":
        return set(get_declared_options(EnvOptions))
    if preset.source == "platform":
        return {"world_seed", *get_declared_options(SyntheticPlatformOptions)}
    from perfrec_env.data.settings import BuildSettings

    source_names = {"data_path", "release"} if preset.source == "movielens" else {"data_path"}
    return source_names | {setting.name for setting in fields(BuildSettings)}


def _build_world(preset: Preset, user_options: Mapping[str, Any]) -> World | SyntheticGenerator:
    options = {**preset.world_options, **user_options}
    seed_option = get_declared_options(EnvOptions)["world_seed"]
    seed = seed_option.validate_value("world_seed", options.pop("world_seed", None))
    if preset.source == "synthetic":
        return SyntheticGenerator(**options) if seed is None else World.synthetic(seed, **options)
    if preset.source == "platform":
        if seed is None:
            raise ValueError(
                "A platform is a fixed world, so world_seed=None is not allowed. Pass an integer."
            )
        return World.synthetic_platform(seed, **options)
    if preset.source == "movielens":
        return World.from_movielens(**options)
    if preset.source == "user":
        raise ValueError("This id needs a world of your own. Pass it, or its path, as world=.")
    if options.get("data_path") is None:
        raise ValueError(
            "Yelp's terms ask each user to download its Open Dataset. Get it from "
            "https://business.yelp.com/data/resources/open-dataset/ and pass its directory as data_path."
        )
    return World.from_yelp(**options)


def _load_world(world: Any, relevance_fn: Any) -> World:
    if isinstance(world, World):
        return world
    if not isinstance(world, str | os.PathLike):
        raise ValueError(f"world= got a {type(world).__name__}. Pass a World, or the path of a saved one.")
    return World.load(world, relevance_fn if callable(relevance_fn) else None)


def _validate_option_shape(
    name: str, value: Tensor, option: Option, source: World | SyntheticGenerator, n_envs: int | None
) -> None:
    """Raise `ValueError` unless `value` has one number for each item, user or env, as `option.per` says."""
    shape = tuple(value.shape)
    if option.per == "feature" and shape[-1] != source.n_features:
        raise ValueError(f"{name} has shape {shape}. Give each row {source.n_features} features.")
    if option.per in (None, "feature"):
        return
    allowed_shapes: dict[tuple[int, ...], str] = {}
    if option.per == "env":
        if n_envs is not None:
            allowed_shapes[n_envs,] = "one per env"
    else:
        count = source.n_items if option.per == "item" else source.n_users
        allowed_shapes[count,] = f"one per {option.per}"
        if n_envs is not None:
            allowed_shapes[n_envs, 1] = "one per env"
            allowed_shapes[n_envs, count] = "both"
    if shape not in allowed_shapes:
        fixes = "".join(f", or {allowed} for {meaning}" for allowed, meaning in allowed_shapes.items())
        raise ValueError(f"{name} has shape {shape}. Pass a number{fixes}.")
