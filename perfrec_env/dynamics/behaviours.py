"""The list of built-in behaviours, and the selection of those that the options enable."""

import pkgutil
from collections.abc import Collection, Mapping, Sequence
from typing import Any, get_type_hints

from perfrec_env import checks
from perfrec_env.catalog.consumption import Consumption
from perfrec_env.catalog.metrics import CatalogMetrics
from perfrec_env.catalog.publishing import Publishing
from perfrec_env.catalog.turnover import CatalogEntry, CatalogExit
from perfrec_env.creators.bandit import BanditCreators
from perfrec_env.creators.best_response import BestResponse
from perfrec_env.creators.better_response import BetterResponse
from perfrec_env.creators.entry import CreatorEntry
from perfrec_env.creators.exit import CreatorExit
from perfrec_env.creators.follow_audience import FollowAudience
from perfrec_env.creators.gradient import GradientCreators
from perfrec_env.creators.menu import MenuCreators
from perfrec_env.creators.random_mixture import RandomMixtureCreators
from perfrec_env.dynamics.rule_options import RuleOptions
from perfrec_env.metrics.nash_gap import NashGap
from perfrec_env.metrics.welfare import RewardedWelfare, Welfare
from perfrec_env.options import FrozenOptions, Option, get_declared_options
from perfrec_env.types import Behaviour
from perfrec_env.users.boredom import Boredom
from perfrec_env.users.clicks import Clicks
from perfrec_env.users.drift import PreferenceDrift
from perfrec_env.users.sample_feedback import SampleFeedback
from perfrec_env.users.slate_feedback import ClickFeedback, ShownFeedback

_COMMON_BEHAVIOURS: tuple[type[Behaviour], ...] = (
    BestResponse,
    GradientCreators,
    BetterResponse,
    MenuCreators,
    BanditCreators,
    FollowAudience,
    RandomMixtureCreators,
    NashGap,
    Welfare,
    RewardedWelfare,
    Clicks,
    SampleFeedback,
    ShownFeedback,
    ClickFeedback,
)
CANDIDATE_LIST_BEHAVIOURS = (*_COMMON_BEHAVIOURS, CreatorExit, CreatorEntry, PreferenceDrift, Boredom)
"""The behaviours of a world with fixed candidate lists, in the order in which they act within a stage."""
FULL_CATALOG_BEHAVIOURS = (
    *_COMMON_BEHAVIOURS,
    Consumption,
    Publishing,
    CatalogExit,
    CatalogEntry,
    PreferenceDrift,
    CatalogMetrics,
)
"""The same for a full-catalog world."""


def get_behaviour_options(behaviour_class: type[Behaviour]) -> dict[str, Option]:
    """Return the options that a behaviour declares, by name."""
    declaration = get_type_hints(behaviour_class)["options"]
    return {} if declaration is Any else get_declared_options(declaration)


def load_user_behaviours(options: Mapping[str, Any]) -> list[type[Behaviour]]:
    """Return the classes in the option `behaviours`, or raise `ValueError` if an element is not one."""
    option = get_declared_options(RuleOptions)["behaviours"]
    behaviour_classes = []
    for value in option.validate_value("behaviours", options.get("behaviours", ())):
        try:
            behaviour_class = pkgutil.resolve_name(value) if isinstance(value, str) else value
        except (ImportError, AttributeError, ValueError) as error:
            message = f"Can't import the behaviour {value!r} ({error}). Write module:Class."
            raise ValueError(message) from error
        if not (isinstance(behaviour_class, type) and issubclass(behaviour_class, Behaviour)):
            raise ValueError(f"behaviours holds {value!r}. Pass subclasses of perfrec_env.Behaviour.")
        behaviour_classes.append(behaviour_class)
    return behaviour_classes


def get_behaviour_classes(options: Mapping[str, Any], full_catalog: bool) -> list[type[Behaviour]]:
    """Return the built-in behaviours for this type of world, followed by the user's."""
    built_in = FULL_CATALOG_BEHAVIOURS if full_catalog else CANDIDATE_LIST_BEHAVIOURS
    return [*built_in, *load_user_behaviours(options)]


def select_behaviours(
    behaviour_classes: Sequence[type[Behaviour]], options: FrozenOptions, changed_names: Collection[str]
) -> list[Behaviour]:
    """Create the behaviours that the options enable.

    Args:
        behaviour_classes: All the available behaviours, in order.
        options: The value of every option.
        changed_names: The options that the user set to something other than their default.

    Returns:
        The enabled behaviours, in order.

    Raises:
        ValueError: If a selector such as `creators` has an unknown value, or if one of `changed_names`
            belongs only to behaviours that are disabled.
    """
    selections = [cls.selected_by for cls in behaviour_classes if cls.selected_by]
    for selector in {name for name, _ in selections}:
        if not callable(options[selector]):
            choices = [value for name, value in selections if name == selector]
            checks.validate_choice(selector, options[selector], choices)
    enabled = _create_enabled_behaviours(behaviour_classes, options)
    known_classes = dict.fromkeys([*behaviour_classes, *CANDIDATE_LIST_BEHAVIOURS, *FULL_CATALOG_BEHAVIOURS])
    for name in changed_names:
        owners = [cls for cls in known_classes if name in get_behaviour_options(cls)]
        if not owners or any(type(behaviour) in owners for behaviour in enabled):
            continue
        available_owners = [cls for cls in owners if cls in behaviour_classes]
        if not _is_disabled_by(name, available_owners, options):
            raise ValueError(_explain_unused_option(name, available_owners, options))
    return enabled


def _create_enabled_behaviours(
    behaviour_classes: Sequence[type[Behaviour]], options: FrozenOptions
) -> list[Behaviour]:
    behaviours = [cls(options) for cls in behaviour_classes]
    selected = [behaviour for behaviour in behaviours if behaviour.is_on()]
    dependencies = {cls for behaviour in selected for cls in behaviour.get_dependencies()}
    if options["reward"] == "clicks":
        dependencies.add(Clicks)
    return [behaviour for behaviour in behaviours if behaviour in selected or type(behaviour) in dependencies]


def _is_disabled_by(name: str, owners: Sequence[type[Behaviour]], options: FrozenOptions) -> bool:
    """Return whether the option's value is what disables one of its owners, which is an effect too."""
    return any(
        cls(FrozenOptions(options | {name: get_behaviour_options(cls)[name].default})).is_on()
        for cls in owners
    )


def _explain_unused_option(name: str, owners: Sequence[type[Behaviour]], options: FrozenOptions) -> str:
    if not owners:
        is_catalog_option = any(name in get_behaviour_options(cls) for cls in FULL_CATALOG_BEHAVIOURS)
        expected = "perfrec/Platform-v0" if is_catalog_option else "a world with candidate lists"
        return f"{name} has no meaning in this type of world. Drop it, or use {expected}."
    conditions = list(dict.fromkeys(cls.enabled_by for cls in owners if cls.enabled_by))
    selections = [cls.selected_by for cls in owners if cls.selected_by]
    if selections and not conditions:
        selector = selections[0][0]
        values = " or ".join(repr(value) for _, value in selections)
        cause = f"{name} has no meaning with {selector}={options[selector]!r}."
        return f"{cause} Drop it, or pass {selector}={values}."
    condition = " or ".join(conditions) or f"the options that enable {owners[0].__name__}"
    return f"{name} has no meaning without {condition}. Drop {name}, or set that too."
