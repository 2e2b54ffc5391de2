"""Checks that a policy is evaluated on an env that it was built for."""

import inspect
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import torch
from torch import Tensor

from perfrec_agents.public_rules import get_public_settings
from perfrec_env import Ranker, Rules, State
from perfrec_env.envs.base import BaseEnv
from perfrec_env.ranking import RANKERS


def check_compatibility(policy: Any, env: Any) -> None:
    """Verify that `policy` interprets the observations and actions of `env` correctly.

    A policy of any type takes part through these optional attributes:

    - `validate_env(env)`, a method that raises `ValueError` for an env that the policy would misread.
      Every `BaseAgent` has it, and compares the rules that it was built with. See `validate_settings`.
    - `ranker`, the name of the ranker that the env must have.
    - `privileged`. If it is true and the policy holds envs in its attributes, `env` must be one of them.

    Args:
        policy: An agent, a model or a function from observation to action.
        env: The single or vector env, with its wrappers.

    Raises:
        ValueError: If the policy was built for another env. The message names the difference.
    """
    policy = get_policy_object(policy)
    rules = get_env_rules(env)
    ranker_name = getattr(policy, "ranker", None)
    if isinstance(ranker_name, str) and ranker_name in RANKERS:
        validate_ranker(ranker_name, rules)
    if hasattr(policy, "validate_env"):
        policy.validate_env(env)
    if getattr(policy, "privileged", False):
        _validate_bound_env(policy, env)


def get_policy_object(policy: Any) -> Any:
    """Return the object whose attributes describe `policy`: for a method such as `agent.act`, its agent."""
    return policy.__self__ if inspect.ismethod(policy) else policy


def get_hidden_state(env: BaseEnv, rounds: Tensor) -> State:
    """Return the state of a privileged agent's env.

    Args:
        env: The unwrapped env that the agent was built with.
        rounds: `[B]`, the round of each observation that the agent is acting on.

    Returns:
        The env's current state.

    Raises:
        ValueError: If the env is in another round, so the observation comes from another env. This covers
            an agent that is called by a function, which `check_compatibility` can't inspect.
    """
    state = env.state
    if not torch.equal(state.round.reshape(-1).to(rounds.device), rounds):
        raise ValueError(
            "The agent is privileged, and reads the hidden state of another env than the observation's. "
            "Build it with the env that it is evaluated on, which a factory gets with `privileged = True`."
        )
    return state


def get_env_rules(env: Any) -> Rules:
    """Return `env.unwrapped.rules`, or raise `ValueError` if `env` has no perfrec rules."""
    rules = _find_rules(env)
    if rules is None:
        raise ValueError(
            f"{env!r} is not a perfrec env. Pass one from gym.make or gym.make_vec (in its default mode)."
        )
    return rules


def validate_ranker(ranker_name: str, rules: Rules) -> None:
    """Raise `ValueError` unless `rules.ranker` is the ranker `ranker_name`, with any parameters."""
    expected = RANKERS[ranker_name]
    if _get_ranker_type(rules.ranker) != _get_ranker_type(expected):
        raise ValueError(
            f"The policy needs ranker={ranker_name!r}, but the env has ranker={_format_value(rules.ranker)}. "
            f"Make the env with ranker={ranker_name!r}."
        )


def validate_settings(expected: Mapping[str, Any], env: Any) -> None:
    """Verify that `env` has the settings that a policy was built for.

    Args:
        expected: Values by name, such as `{"action": "embeddings", "horizon": 10}`. A name is a field of
            `Rules`, an option of the rules, or `"label_range"`.
        env: The single or vector env.

    Raises:
        ValueError: If a value differs. The message lists every difference.
    """
    rules = get_env_rules(env)
    actual = {**rules.options, **get_public_settings(rules)}
    validate_equal_settings(expected, actual)


def validate_equal_settings(expected: Mapping[str, Any], actual: Mapping[str, Any]) -> None:
    """Raise `ValueError` if a value in `expected` differs from the env's value in `actual`."""
    names = [name for name, value in expected.items() if not _are_equal(value, actual.get(name))]
    if names:
        expected_text = ", ".join(f"{name}={_format_value(expected[name])}" for name in names)
        actual_text = ", ".join(f"{name}={_format_value(actual.get(name))}" for name in names)
        raise ValueError(
            f"The policy was built for {expected_text}, but the env has {actual_text}. "
            "Build the policy for this env, or make the env with the policy's values."
        )


def _find_rules(env: Any) -> Rules | None:
    rules = getattr(getattr(env, "unwrapped", None), "rules", None)
    return rules if isinstance(rules, Rules) else None


def _validate_bound_env(policy: Any, env: Any) -> None:
    attributes = getattr(policy, "__dict__", {}).values()
    bound_envs = [value.unwrapped for value in attributes if _find_rules(value) is not None]
    if bound_envs and not any(bound_env is env.unwrapped for bound_env in bound_envs):
        raise ValueError(
            f"{type(policy).__name__} is privileged, and reads the hidden state of another env. "
            "Build it with the env that it is evaluated on, which a factory gets with `privileged = True`."
        )


def _get_ranker_type(ranker: Ranker) -> Any:
    """Return a value that is equal for rankers that differ only in their parameters."""
    if inspect.isroutine(ranker):
        return ranker
    return type(ranker), getattr(ranker, "bound", None) is None


def _are_equal(first: Any, second: Any) -> bool:
    """Compare settings by value. Callable objects that are not dataclasses are compared by type."""
    if isinstance(first, Tensor) or isinstance(second, Tensor):
        if first is None or second is None:
            return False
        first = torch.as_tensor(first, dtype=torch.float32, device="cpu")
        second = torch.as_tensor(second, dtype=torch.float32, device="cpu")
        is_comparable = first.shape == second.shape or 0 in (first.ndim, second.ndim)
        return is_comparable and bool((first == second).all())
    if is_dataclass(first) and type(first) is type(second):
        names = [field.name for field in fields(first)]
        return all(_are_equal(getattr(first, name), getattr(second, name)) for name in names)
    if callable(first) and not inspect.isfunction(first) and not inspect.isclass(first):
        return type(first) is type(second)
    return bool(first == second)


def _format_value(value: Any) -> str:
    for name, ranker in RANKERS.items():
        if callable(value) and _are_equal(ranker, value):
            return repr(name)
    if isinstance(value, Tensor):
        return f"<array of shape {tuple(value.shape)} with mean {value.float().mean():.4g}>"
    return getattr(value, "__name__", repr(value))
