"""What a policy is trained on: an env's options, and the users that are held out from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym

from perfrec_agents.rl.held_out import get_synthetic_seed
from perfrec_env import PerformativeRecEnv, World, checks
from perfrec_env.dynamics.rules import get_option_table
from perfrec_env.envs.registry import DEFAULT_ENV, get_standard_env_ids
from perfrec_env.worlds.world import PathLike

_DEFAULT_TEST_SHARE = 0.5


@dataclass(frozen=True)
class Task:
    """A training task.

    Attributes:
        options: The keyword arguments of the training env.
        test_world: The users that are held out from a fixed world, if any.
    """

    options: Mapping[str, Any] = field(default_factory=dict)
    test_world: World | None = None


def make_task(
    env_id: str | None = None,
    world: World | PathLike | None = None,
    test_share: float | None = None,
    **options: Any,
) -> Task:
    """Create the task for an id, for a world, or for a world under an id's rules.

    Args:
        env_id: A perfrec id. Without `world`, it defaults to `perfrec/SyntheticTopK-v0`.
        world: A world, or its file.
        test_share: The fraction of a fixed world's users to hold out. The default is 0.5 for `world` and
            for the data ids, and otherwise 0.
        **options: The env's options.

    Returns:
        The task.

    Raises:
        ValueError: If an option is invalid, the action is not embeddings, or there are no users to hold out.
    """
    if env_id is not None or world is None:
        env_id = checks.validate_choice("env", env_id or DEFAULT_ENV, get_standard_env_ids())
        options = gym.spec(env_id).kwargs | options
    env = PerformativeRecEnv(world, **options)
    if env.rules.action != "embeddings":
        raise ValueError(f"Trained policies output embeddings, but the env has action={env.rules.action!r}.")
    if test_share is None:
        is_synthetic_id = env.world is None or (world is None and get_synthetic_seed(env.world) is not None)
        test_share = 0.0 if is_synthetic_id else _DEFAULT_TEST_SHARE
    test_share = checks.validate_number("test_share", test_share, maximum=1)
    if env.world is None:
        if test_share:
            raise ValueError(
                "This env samples new users at each reset, so it has none to hold out. Drop test_share."
            )
        return Task(options)
    rule_names = {*get_option_table(options), "preset", "compile"}
    rule_options = {name: value for name, value in options.items() if name in rule_names}
    training_world, test_world = env.world.split_users(test_share) if test_share else (env.world, None)
    return Task({**rule_options, "world": training_world}, test_world)
