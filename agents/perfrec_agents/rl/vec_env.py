"""Stable-Baselines3's `VecEnv` over the native vector env."""

from collections.abc import Sequence
from typing import Any, cast, override

import gymnasium as gym
import numpy as np
import numpy.typing as npt
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.wrappers.vector import DictInfoToList

from perfrec_agents.rl.extra import require_extra
from perfrec_agents.rl.held_out import get_first_training_seed
from perfrec_agents.rl.per_user import DEFAULT_MEAN_REWARD_WEIGHT, PerUserVectorEnv

with require_extra("sb3"):
    from stable_baselines3.common.vec_env.base_vec_env import (
        VecEnv,
        VecEnvIndices,
        VecEnvObs,
        VecEnvStepReturn,
    )


class SB3VecEnv(VecEnv):
    """Adapts a perfrec vector env, bare or wrapped and in any autoreset mode, to SB3's interface.

    It behaves as a `DummyVecEnv` of single envs does, while all envs step as one batch. It maps SB3's seeds
    to training seeds, so it never samples a world of the benchmark.

    Args:
        envs: A vector env that returns NumPy arrays.

    Raises:
        ValueError: If `envs` is not a vector env, or was made with `device=`.
    """

    def __init__(self, envs: VectorEnv[Any, Any, Any]) -> None:
        if not isinstance(envs, VectorEnv):
            raise ValueError(f"SB3VecEnv got a {type(envs).__name__}. Pass what gymnasium.make_vec returns.")
        if getattr(envs.unwrapped, "device", None) is not None:
            raise ValueError("SB3 keeps its buffers in NumPy. Make the vector env without device=.")
        self.envs = envs
        self._list_info_envs: Any = DictInfoToList(envs)
        self._resets_in_same_step = envs.metadata["autoreset_mode"] == AutoresetMode.SAME_STEP
        super().__init__(envs.num_envs, envs.single_observation_space, envs.single_action_space)

    def __repr__(self) -> str:
        return f"SB3VecEnv({self.envs!r})"

    @override
    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        """At the next reset, seed env `i` with `get_first_training_seed(seed) + i`."""
        return super().seed(get_first_training_seed(seed))

    @override
    def reset(self) -> VecEnvObs:
        options = {name: value for env_options in self._options for name, value in env_options.items()}
        observation, self.reset_infos = self._list_info_envs.reset(seed=self._seeds, options=options or None)
        self._reset_seeds()
        self._reset_options()
        return cast(VecEnvObs, observation)

    @override
    def step_async(self, actions: npt.NDArray[Any]) -> None:
        self._actions = actions

    @override
    def step_wait(self) -> VecEnvStepReturn:
        """Step all envs, and reset those that end. Their infos get `terminal_observation`."""
        observation, rewards, terminated, truncated, infos = self._list_info_envs.step(self._actions)
        is_done = terminated | truncated
        for info, is_truncated in zip(infos, (truncated & ~terminated).tolist(), strict=True):
            info["TimeLimit.truncated"] = is_truncated
            if "final_obs" in info:
                info.update(info.pop("final_info", {}), terminal_observation=info.pop("final_obs"))
        if is_done.any() and not self._resets_in_same_step:
            final_observations = _split_batch(observation)
            observation, _ = self.envs.reset(options={"reset_mask": is_done})
            for index in np.flatnonzero(is_done):
                infos[index]["terminal_observation"] = final_observations[index]
        return observation, rewards, is_done, infos

    @override
    def close(self) -> None:
        self.envs.close()

    @override
    def get_images(self) -> Sequence[npt.NDArray[Any] | None]:
        frames: Any = self.envs.render()
        return list(frames)

    @override
    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """Return the vector env's attribute, once for each of `indices`."""
        value = getattr(self.envs.unwrapped, attr_name)
        return [value for _ in self._get_indices(indices)]

    @override
    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        """Raise `ValueError`, since an env's rules are frozen."""
        raise ValueError(
            f"Can't set {attr_name!r}: an env's rules are frozen. Make a new env with that option."
        )

    @override
    def env_method(
        self, method_name: str, *method_args: Any, indices: VecEnvIndices = None, **method_kwargs: Any
    ) -> list[Any]:
        """Return each env's part of `shown_items`, `exposure_counts`, `extra_metrics` or `render`."""
        if method_name in ("reset", "step", "close"):
            raise ValueError(f"The envs run as one batch. Call {method_name}() on the VecEnv itself.")
        results = _split_batch(getattr(self.envs.unwrapped, method_name)(*method_args, **method_kwargs))
        # In a per-user view, the users of a world share its result.
        envs_per_world = self.num_envs // self.envs.unwrapped.num_envs
        return [results[index // envs_per_world] for index in self._get_indices(indices)]

    @override
    def env_is_wrapped(
        self, wrapper_class: type[gym.Wrapper[Any, Any, Any, Any]], indices: VecEnvIndices = None
    ) -> list[bool]:
        """Return False for each env, since there are no single envs to wrap."""
        return [False for _ in self._get_indices(indices)]


def make_vec_env(env_id: str, n_envs: int = 1, seed: int | None = None, **options: Any) -> SB3VecEnv:
    """Make an SB3 `VecEnv` whose envs step as one batch.

    Args:
        env_id: A perfrec id.
        n_envs: The number of envs.
        seed: Selects the training run, each of which has its own worlds.
        **options: The env's options.

    Returns:
        The `VecEnv`.
    """
    return _create_vec_env(gym.make_vec(env_id, num_envs=n_envs, **options), seed)


def make_per_user_vec_env(
    env_id: str,
    n_envs: int = 1,
    seed: int | None = None,
    mean_reward_weight: float = DEFAULT_MEAN_REWARD_WEIGHT,
    **options: Any,
) -> SB3VecEnv:
    """Make an SB3 `VecEnv` in which each user is one env. `PerUserVectorEnv` describes its spaces.

    Args:
        env_id: A perfrec id with embedding actions.
        n_envs: The number of worlds. The `VecEnv` has `n_envs·m` envs.
        seed: Selects the training run, each of which has its own worlds.
        mean_reward_weight: The weight of the world's mean reward in each user's reward, from 0 to 1.
        **options: The env's options.

    Returns:
        The `VecEnv`.
    """
    envs = gym.make_vec(env_id, num_envs=n_envs, **options)
    return _create_vec_env(PerUserVectorEnv(envs, mean_reward_weight), seed)


def _create_vec_env(envs: VectorEnv[Any, Any, Any], seed: int | None) -> SB3VecEnv:
    vec_env = SB3VecEnv(envs)
    if seed is not None:
        vec_env.seed(seed)
    return vec_env


def _split_batch(batch: Any) -> Any:
    """Convert a dict of batched arrays to a list of dicts. Any other batch can be indexed already."""
    if not isinstance(batch, dict):
        return batch
    return [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]
