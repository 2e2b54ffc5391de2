"""The native vector env as a Tianshou vector env."""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate
from gymnasium.wrappers.vector import DictInfoToList

from perfrec_agents.rl.extra import require_extra
from perfrec_agents.rl.held_out import get_first_training_seed

with require_extra("tianshou"):
    from tianshou.env import BaseVectorEnv


class TianshouVectorEnv(BaseVectorEnv):
    """Adapts a perfrec vector env to the interface of Tianshou's `Collector`. All envs step as one batch.

    It maps every seed to a training seed, so it never samples a world of the benchmark.

    Args:
        envs: A vector env that returns NumPy arrays, in the default autoreset mode.
        seed: Selects the training run, each of which has its own worlds.

    Raises:
        ValueError: If `envs` is not a vector env, returns tensors, or resets in the same step.
    """

    def __init__(self, envs: VectorEnv[Any, Any, Any], seed: int | None = None) -> None:
        if not isinstance(envs, VectorEnv):
            raise ValueError(f"Got a {type(envs).__name__}. Pass what gymnasium.make_vec returns.")
        returns_tensors = getattr(envs.unwrapped, "device", None) is not None
        if returns_tensors or envs.metadata["autoreset_mode"] == AutoresetMode.SAME_STEP:
            raise ValueError("Tianshou resets envs itself, in NumPy. Drop device= and autoreset_mode=.")
        self.envs = envs
        self.env_num = envs.num_envs
        self.is_async = False
        self.is_closed = False
        self._list_info_envs: Any = DictInfoToList(envs)
        self._needs_reset = np.zeros(self.env_num, bool)
        self.seed(seed)

    def __repr__(self) -> str:
        return f"TianshouVectorEnv({self.envs!r})"

    def seed(self, seed: int | Sequence[int] | None = None) -> list[int]:
        """Set and return the seeds of each env's next reset, from one seed or from one for each env."""
        if isinstance(seed, Iterable):
            seeds = [get_first_training_seed(env_seed) for env_seed in seed]
        else:
            first_seed = get_first_training_seed(seed)
            seeds = list(range(first_seed, first_seed + self.env_num))
        self._pending_seeds = np.array(seeds, dtype=object)
        self._action_spaces = [copy.deepcopy(self.envs.single_action_space) for _ in seeds]
        for space, env_seed in zip(self._action_spaces, seeds, strict=True):
            space.seed(env_seed)
        return seeds

    def reset(self, env_id: Any = None, seed: int | Sequence[int] | None = None) -> tuple[Any, Any]:
        """Start an episode in the envs `env_id`, or in all, and return their observations and infos."""
        if seed is not None:
            self.seed(seed)
        indices = self._wrap_id(env_id)
        reset_mask = self._create_mask(indices)
        observation, infos = self._list_info_envs.reset(
            seed=list(self._pending_seeds), options={"reset_mask": reset_mask}
        )
        self._pending_seeds[reset_mask] = None
        self._needs_reset[reset_mask] = False
        return self._split_observation(observation)[indices], np.array(infos)[indices]

    def step(self, action: Any, id: Any = None) -> tuple[Any, ...]:
        """Step the envs `id`, or all. The other envs lose their episode, and need a reset."""
        indices = self._wrap_id(id)
        if self._needs_reset[indices].any():
            raise ValueError("The envs step as one batch, so one that was left out needs a reset first.")
        self._needs_reset |= ~self._create_mask(indices)
        actions = np.zeros(self.envs.action_space.shape or (), self.envs.action_space.dtype)
        actions[indices] = action
        observation, rewards, terminated, truncated, infos = self._list_info_envs.step(actions)
        unused_and_done = self._needs_reset & (terminated | truncated)
        if unused_and_done.any():
            self.envs.reset(options={"reset_mask": unused_and_done})
        infos = np.array([{**info, "env_id": index} for index, info in enumerate(infos)])
        results = self._split_observation(observation), rewards, terminated, truncated, infos
        return tuple(result[indices] for result in results)

    def get_env_attr(self, key: str, id: Any = None) -> list[Any]:
        """Return a single env's space, or else the vector env's attribute, for each of `id`."""
        indices = self._wrap_id(id)
        if key == "action_space":
            return [self._action_spaces[index] for index in indices]
        if key == "observation_space":
            return [self.envs.single_observation_space for _ in indices]
        return [getattr(self.envs.unwrapped, key) for _ in indices]

    def set_env_attr(self, key: str, value: Any, id: Any = None) -> None:
        """Raise `ValueError`, since an env's rules are frozen."""
        raise ValueError(f"Can't set {key!r}: an env's rules are frozen. Make a new env with that option.")

    def render(self) -> Any:
        """Return a frame for each env."""
        return self.envs.render()

    def close(self) -> None:
        """Close the vector env."""
        self.envs.close()
        self.is_closed = True

    def _create_mask(self, indices: Any) -> npt.NDArray[np.bool_]:
        return np.isin(np.arange(self.env_num), indices)

    def _split_observation(self, observation: Any) -> npt.NDArray[Any]:
        return np.array(list(iterate(self.envs.observation_space, observation)))
