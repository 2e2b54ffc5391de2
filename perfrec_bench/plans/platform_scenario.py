"""The scenario of `--ratings`: a validated full-catalog world in which creators publish, exit and enter."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from perfrec_bench.plans.plan import Scenario
from perfrec_bench.validation import validate_world
from perfrec_env import World
from perfrec_env.data.cache import compute_digest, get_cache_directory
from perfrec_env.envs.registry import PLATFORM_ID


def get_platform_options(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return the scenario's env options, with the user's `overrides` in place of the defaults."""
    defaults: dict[str, Any] = {"reward": "clicks", "horizon": 40, "exit_threshold": 0.1}
    if overrides.get("exit_threshold", defaults["exit_threshold"]):
        defaults["entry_rate"] = 0.1
    return defaults | dict(overrides)


def create_trial_scenario(name: str, overrides: Mapping[str, Any]) -> Scenario:
    """Return the scenario on a tiny synthetic world, to validate agents and options before any data is read.

    Args:
        name: The scenario's name, which error messages show.
        overrides: The user's env options. Lists are left out, since their lengths depend on the world.

    Returns:
        The scenario.
    """
    scalars = {option: value for option, value in overrides.items() if not isinstance(value, list)}
    world = World.synthetic_platform(n_users=20, n_items=100)
    return Scenario(name, PLATFORM_ID, get_platform_options(scalars) | {"world": world})


def create_platform_scenario(name: str, world: World, overrides: Mapping[str, Any]) -> Scenario:
    """Validate a world against held-out likes, and return its scenario.

    The world is saved in the cache directory with the result, so that a run can be added to later.

    Args:
        name: The scenario's name.
        world: A full-catalog world from data.
        overrides: The user's env options.

    Returns:
        The scenario.
    """
    key = compute_digest([world.fingerprint, world.provenance])
    path = get_cache_directory() / "validated" / f"{key}.world"
    try:
        World.load(path)
    except OSError, ValueError:
        path.parent.mkdir(parents=True, exist_ok=True)
        replace(world, provenance={**world.provenance, "validation": _summarize_validation(world)}).save(path)
    return Scenario(name, PLATFORM_ID, get_platform_options(overrides) | {"world": path})


def _summarize_validation(world: World) -> str:
    try:
        return validate_world(world).format_summary()
    except ValueError as error:  # A world that only just builds may not build without the held-out likes.
        return f"The simulator could not be validated: {error}"
