"""Copies of a world, an env and a state that hold only what an unprivileged policy may read."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import VectorEnv
from torch import Tensor

from perfrec_agents.public_rules import create_public_rules
from perfrec_env import Ranker, Rules, State, World
from perfrec_env.ops import draws
from perfrec_env.state import RandomStream

PUBLIC_WORLD_ATTRIBUTES = (
    "item_features",
    "candidates",
    "candidate_mask",
    "interactions",
    "user_ids",
    "item_ids",
    "n_users",
    "n_items",
    "n_features",
    "n_candidates",
    "fingerprint",
)
"""The attributes of a `World` that a `PublicWorld` copies. Any other attribute is hidden."""
_PUBLIC_PROVENANCE_KEYS = ("source", "feature_names")
_PUBLIC_ENV_ATTRIBUTES = (
    "observation_space",
    "action_space",
    "single_observation_space",
    "single_action_space",
    "num_envs",
    "device",
    "metadata",
)
_HIDDEN_STATE_FIELDS = ("preferences", "labels", "ideal_dcg")
_PRIVILEGED_HINT = (
    "On a fixed world, an unprivileged policy's env holds no hidden state. Set `privileged = True` on the "
    "factory to get the full env (results are then marked with †), or train on other users with "
    "`world.split_users()` and pass the saved policy."
)


def copy_data(value: Any) -> Any:
    """Copy the arrays, tensors and containers in `value`. Other objects, such as functions, are shared."""
    if isinstance(value, Tensor):
        return value.clone()
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, Mapping):
        return {name: copy_data(item) for name, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(copy_data, value))
    return value


class PublicWorld:
    """Copies of the attributes of `world` that are in `PUBLIC_WORLD_ATTRIBUTES`."""

    def __init__(self, world: World) -> None:
        for name in PUBLIC_WORLD_ATTRIBUTES:
            if hasattr(world, name):
                setattr(self, name, copy.deepcopy(getattr(world, name)))
        self.provenance = {
            name: copy.deepcopy(value)
            for name, value in world.provenance.items()
            if name in _PUBLIC_PROVENANCE_KEYS
        }

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"world.{name} is not available. {_PRIVILEGED_HINT}")

    def __repr__(self) -> str:
        return f"PublicWorld({self.n_users} users, {self.n_items} items)"


class _PublicEnvMixin:
    """The spaces, public rules and public world of an env on a fixed world. It can't be stepped.

    Args:
        env: The env to copy from. No reference to it is kept.
        seed: The episode seed. Every `reset` returns that episode's first observation.
    """

    family = None

    def __init__(self, env: Any, seed: int | list[int]) -> None:
        for name in _PUBLIC_ENV_ATTRIBUTES:
            if hasattr(env, name):
                setattr(self, name, copy.deepcopy(getattr(env, name)))
        data_options = {name: value for name, value in env.rules.options.items() if _is_data(value)}
        self.rules = replace(create_public_rules(env.rules), options=copy_data(data_options))
        self.world = PublicWorld(env.world)
        self._reset_result = copy.deepcopy(env.reset(seed=seed))

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        """Return the evaluation episode's first observation and info, whatever `seed` is."""
        return copy.deepcopy(self._reset_result)

    def step(self, action: Any) -> NoReturn:
        """Raise ValueError, since a step would reveal labels of the evaluation world."""
        raise ValueError(f"env.step() is not available. {_PRIVILEGED_HINT}")

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"env.{name} is not available. {_PRIVILEGED_HINT}")


class PublicEnv(_PublicEnvMixin, gym.Env[Any, Any]):
    """The public part of a single env on a fixed world."""


class PublicVectorEnv(_PublicEnvMixin, VectorEnv[Any, Any, Any]):
    """The public part of a vector env on a fixed world."""


@dataclass(frozen=True)
class PublicStateRanker:
    """Calls an entry's custom `ranker` with copies of the state and the rules, without their hidden parts."""

    ranker: Ranker

    @property
    def compilable(self) -> bool:
        """Whether the wrapped ranker can be compiled."""
        return getattr(self.ranker, "compilable", True)

    def __call__(self, scores: Tensor, state: State, rules: Rules, /) -> Tensor:
        """Return the ranker's candidate indices `[..., m, k]` for `scores [..., m, K]`."""
        zeros = {name: torch.zeros_like(getattr(state, name)) for name in _HIDDEN_STATE_FIELDS}
        ranker_key = draws.sample_bits(state.key, RandomStream.RANKER, (1,))[..., 0]
        public_state = state._replace(key=ranker_key, memory={}, **zeros).map(Tensor.clone)
        return self.ranker(scores.clone(), public_state, create_public_rules(rules))


def _is_data(value: Any) -> bool:
    return value is None or isinstance(value, str | int | float | Tensor)
