"""Flat observations and actions, for libraries such as RLlib and CleanRL that take nothing else.

The layout is that of `gymnasium.spaces.flatten`, so `gymnasium.spaces.unflatten` reverses it. The
vector wrappers work on the whole batch at once, on tensors too, and in every autoreset mode.
"""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
import numpy.typing as npt
import torch
from gymnasium.spaces import Box, Dict, Space
from gymnasium.utils import RecordConstructorArgs
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space
from torch import Tensor

_MAX_EXACT_FLOAT32_INTEGER = 2**24


class FlatObservation(gym.ObservationWrapper[Any, Any, Any], RecordConstructorArgs):
    """Flattens the observation to one float32 vector, with its entries in alphabetical order.

    Args:
        env: A perfrec env.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        RecordConstructorArgs.__init__(self)
        super().__init__(env)
        self.observation_space = _flatten_observation_space(env.observation_space)

    def observation(self, observation: dict[str, Any]) -> Any:
        """Return the flat observation."""
        return flatten_observation(observation)


class FlatAction(gym.ActionWrapper[Any, Any, Any], RecordConstructorArgs):
    """Takes the action as one vector `(m·d,)`: the first user's row, then the second's, and so on.

    Args:
        env: A perfrec env.
    """

    def __init__(self, env: gym.Env[Any, Any]) -> None:
        RecordConstructorArgs.__init__(self)
        super().__init__(env)
        self.action_space = gym.spaces.flatten_space(env.action_space)

    def action(self, action: npt.ArrayLike) -> Any:
        """Return the action `(m·d,)` reshaped to `(m, d)`."""
        return _unflatten_action(action, self.action_space, self.env.action_space)


class VectorFlatObservation(VectorWrapper):
    """`FlatObservation` for a vector env. It also flattens `info["final_obs"]`.

    Args:
        env: A perfrec vector env.
    """

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(env)
        self.single_observation_space = _flatten_observation_space(env.single_observation_space)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Reset, and flatten the observations."""
        observation, info = self.env.reset(seed=seed, options=options)
        return flatten_observation(observation, (self.num_envs,)), info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Step, and flatten the observations."""
        observation, reward, terminated, truncated, info = self.env.step(actions)
        for index, final_observation in enumerate(info.get("final_obs", ())):
            if final_observation is not None:
                info["final_obs"][index] = flatten_observation(final_observation)
        return flatten_observation(observation, (self.num_envs,)), reward, terminated, truncated, info


class VectorFlatAction(VectorWrapper):
    """`FlatAction` for a vector env.

    Args:
        env: A perfrec vector env.
    """

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(env)
        self.single_action_space = gym.spaces.flatten_space(env.single_action_space)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Step with actions `(num_envs, m·d)`."""
        return self.env.step(_unflatten_action(actions, self.action_space, self.env.action_space))


def _flatten_observation_space(space: Space[Any]) -> Space[Any]:
    if not isinstance(space, Dict):
        raise ValueError(f"The observations are {space}, not a Dict. Flatten a perfrec env once.")
    flat_space = gym.spaces.flatten_space(space)
    assert isinstance(flat_space, Box)
    if flat_space.high.max() > _MAX_EXACT_FLOAT32_INTEGER:
        raise ValueError(
            f"Observations reach {flat_space.high.max():.0f}, and float32 rounds item indices above "
            f"{_MAX_EXACT_FLOAT32_INTEGER}. Use the Dict observation."
        )
    return Box(flat_space.low.astype(np.float32), flat_space.high.astype(np.float32))


def flatten_observation(observation: Mapping[str, Any], batch_shape: tuple[int, ...] = ()) -> Any:
    """Return the entries of `observation`, in alphabetical order, as float32 `[*batch_shape, size]`."""
    parts = [observation[name].reshape(*batch_shape, -1) for name in sorted(observation)]
    if isinstance(parts[0], Tensor):
        return torch.cat([part.float() for part in parts], dim=-1)
    return np.concatenate(parts, axis=-1, dtype=np.float32)


def _unflatten_action(action: Any, flat_space: Space[Any], matrix_space: Space[Any]) -> Any:
    values: Any = action if isinstance(action, Tensor) else np.asarray(action)
    # A plain reshape would also accept a transposed matrix, and mix up the users.
    if values.shape != flat_space.shape:
        raise ValueError(
            f"The action has shape {tuple(values.shape)}, not {flat_space.shape}. Flatten it by rows."
        )
    return values.reshape(matrix_space.shape)
