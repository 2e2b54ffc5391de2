"""The native vector env, which runs all its envs as one batch of tensors."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any, Unpack, override

import gymnasium as gym
import numpy as np
import numpy.typing as npt
import torch
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, iterate
from torch import Tensor

from perfrec_env import checks
from perfrec_env.envs.base import RENDER_MODES, BaseEnv, validate_render_mode
from perfrec_env.envs.engine import Engine, StepResult, select_states
from perfrec_env.envs.options import EnvOptions
from perfrec_env.envs.tensors import NumpyReadable
from perfrec_env.ops.devices import copy_to_device
from perfrec_env.worlds.world import PathLike, World

EnvMask = npt.NDArray[np.bool_]
"""A flag for each env, on the host."""
type Transition = tuple[dict[str, Any], Any, Any, Any, dict[str, Any]]


class PerformativeRecVectorEnv(BaseEnv, VectorEnv[Any, Any, Any]):
    """`num_envs` copies of `PerformativeRecEnv`. Env `i` matches a single env seeded with `seed + i`.

    The spaces, rewards and `info` are those of `PerformativeRecEnv`, with a first axis of size `num_envs`.
    `alpha` of shape `(num_envs, 1)` and `diversity_weight` of shape `(num_envs,)` differ between envs.

    Args:
        num_envs: The number of envs.
        world: A `World` or the path of a saved one.
        preset: The name of the id whose defaults apply.
        device: With a device, actions and results are tensors on it. Otherwise they are NumPy arrays.
        compile: Whether to run the round as one compiled graph.
        autoreset_mode: Any of Gymnasium's three modes.
        max_episode_steps: Truncates episodes, as `TimeLimit` does in a single env.
        render_mode: None or `"rgb_array"`.
        vector_reward: Whether each reward is `(ndcg, diversity, relevance)`.
        **options: The options of `PerformativeRecEnv`.

    Raises:
        ValueError: If an option is unknown, invalid or has no effect.
    """

    _counter_names = ("_seeds", "_episode_indices", "_rounds", "_metric_histories")
    metadata: dict[str, Any] = {"render_modes": RENDER_MODES, "render_fps": 2}  # noqa: RUF012 (Gymnasium's form)

    def __init__(
        self,
        num_envs: int = 1,
        world: World | PathLike | None = None,
        *,
        preset: str | None = None,
        device: str | torch.device | None = None,
        compile: bool = False,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
        vector_reward: bool = False,
        **options: Unpack[EnvOptions],
    ) -> None:
        self.num_envs = checks.validate_integer("num_envs", num_envs)
        self.render_mode = validate_render_mode(render_mode)
        if not isinstance(autoreset_mode, AutoresetMode):
            checks.validate_choice("autoreset_mode", autoreset_mode, [mode.value for mode in AutoresetMode])
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = {**self.metadata, "autoreset_mode": self.autoreset_mode}
        self.device = None if device is None else _validate_device(device)
        self._engine = Engine(
            world, preset, options, self.num_envs, self.device or torch.device("cpu"), compile
        )
        self._max_episode_steps = -1
        if max_episode_steps not in (None, -1):
            self._max_episode_steps = checks.validate_integer("max_episode_steps", max_episode_steps)
        self._configure_reward(vector_reward)
        self.single_observation_space, self.single_action_space = self._create_spaces()
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        # The counters stay on the host, so a step never synchronises to learn whether an episode ended.
        self._seeds = np.random.default_rng().integers(2**63, size=self.num_envs, dtype=np.uint64)
        self._episode_indices = np.full(self.num_envs, -1)
        self._rounds = np.zeros(self.num_envs, dtype=np.int64)
        self._metric_histories: list[list[list[float]]] = [[] for _ in range(self.num_envs)]

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Start an episode in every env, or in some.

        Args:
            seed: The first env's seed, or one for each env. None starts the last seed's next episode.
            options: May hold `reset_mask`, a boolean array `(num_envs,)` of the envs to reset.

        Returns:
            The observations, and an `info` of zeros.
        """
        options = options or {}
        checks.validate_option_names(options, ["reset_mask"], "reset option")
        reset_mask = self._validate_reset_mask(options.get("reset_mask"))
        seeds = self._expand_seeds(seed)
        if isinstance(seed, int | np.integer):
            super().reset(seed=seeds[0])
        for index, env_seed in enumerate(seeds):
            if env_seed is not None and reset_mask[index]:
                self._seeds[index] = env_seed % 2**64
                self._episode_indices[index] = -1
        self._last_round = None
        with self._engine.inference_context():
            return self._start_episodes(reset_mask), self._build_info(None, reset_mask, reset_mask)

    def step(self, actions: Any) -> Transition:
        """Run one round in every env.

        Args:
            actions: An array or tensor with one action for each env.

        Returns:
            The observations, the rewards, `terminated`, `truncated` and `info`.
        """
        with self._engine.inference_context():
            observation, *results, info = self._step(actions)
        if self.device is not None:
            results = [tensor.as_subclass(NumpyReadable) for tensor in results]
        reward, terminated, truncated = results
        return observation, reward, terminated, truncated, info

    def _step(self, actions: Any) -> Transition:
        state = self._get_current_state()
        needs_reset = np.logical_or(*self._get_end_flags())
        if self.autoreset_mode == AutoresetMode.DISABLED and needs_reset.any():
            env_indices = np.flatnonzero(needs_reset).tolist()
            raise ResetNeeded(
                f"Envs {env_indices} have ended, and autoreset is disabled. Call reset() first."
            )
        action = self._convert_action(actions)
        if needs_reset.all():
            return self._autoreset_all_envs()

        result = self._engine.step(state, action)
        self._state = result.state
        self._last_round = (result.state, result.outcome)
        is_running = ~needs_reset
        self._rounds += 1
        if self.render_mode:
            for history, values in zip(
                self._metric_histories, result.metric_values[1:].T.tolist(), strict=True
            ):
                history.append(values)
        terminated, truncated = (flags & is_running for flags in self._get_end_flags())
        has_ended = terminated | truncated
        observation = self._export_observation(result.observation)
        reward = self._export(self._mask_envs(self._select_reward(result.metric_values), is_running))
        all_envs = np.ones(self.num_envs, dtype=bool)
        if self.autoreset_mode == AutoresetMode.SAME_STEP and has_ended.any():
            info = self._build_info(result, ~has_ended, all_envs)
            info |= self._build_final_info(result, observation, has_ended)
            observation = self._start_episodes(has_ended)
        else:
            info = self._build_info(result, is_running, all_envs)
            if needs_reset.any():
                # Those envs only reset in this step, so they showed nothing.
                shown = self._mask_envs(result.outcome.shown + 1, is_running) - 1
                self._last_round = (result.state, result.outcome._replace(shown=shown))
                observation = self._start_episodes(needs_reset)
        return observation, reward, self._export_array(terminated), self._export_array(truncated), info

    def _autoreset_all_envs(self) -> Transition:
        all_envs = np.ones(self.num_envs, dtype=bool)
        self._last_round = None
        reward_shape = (self.num_envs, self.reward_dim) if self._vector_reward_rows else (self.num_envs,)
        reward = self._export_array(np.zeros(reward_shape, np.float32))
        info = self._build_info(None, all_envs, all_envs)
        observation = self._start_episodes(all_envs)
        return observation, reward, self._export_array(~all_envs), self._export_array(~all_envs), info

    def _select_reward(self, metric_values: Tensor) -> Tensor:
        if not self._vector_reward_rows:
            return metric_values[0]
        # Indexing with the list would copy it to the device, which synchronises.
        return torch.stack([metric_values[row] for row in self._vector_reward_rows], dim=-1)

    def _get_end_flags(self) -> tuple[EnvMask, EnvMask]:
        """Return the envs that are at the horizon, and those at `max_episode_steps`."""
        return self._rounds == self._engine.rules.horizon, self._rounds == self._max_episode_steps

    def render(self) -> Any:
        """Return a tuple with a frame for each env."""
        if self.render_mode is None:
            gym.logger.warn("Nothing was rendered. Make the env with render_mode='rgb_array'.")
            return None
        from perfrec_env.envs.render import render_frame

        batched_state = self._get_current_state().expand_to_batch()
        frames = []
        for index, history in enumerate(self._metric_histories):
            state = batched_state.map(itemgetter(index)).map(Tensor.cpu)
            embeddings = (
                self.outcome.embeddings[index].cpu().numpy() if history and self._last_round else None
            )
            frames.append(render_frame(state, embeddings, np.array(history), self.rules))
        return tuple(frames)

    def _start_episodes(self, env_mask: EnvMask) -> Any:
        """Start the next episode in the envs of `env_mask`, and return the observations of all envs."""
        self._episode_indices[env_mask] += 1
        self._rounds[env_mask] = 0
        if self.render_mode:
            for index in np.flatnonzero(env_mask):
                self._metric_histories[index] = []
        engine = self._engine
        state, observation = engine.reset(self._seeds, self._episode_indices)
        if not env_mask.all():
            state = select_states(copy_to_device(env_mask, engine.device), state, self._get_current_state())
            state = engine.normalize_layout(state)
            observation = engine.observe(state)
        self._state = state
        return self._export_observation(observation)

    def _build_info(
        self, result: StepResult | None, scored_envs: EnvMask, reported_envs: EnvMask
    ) -> dict[str, Any]:
        """Return the metrics of `scored_envs`, and a reset's zeros for the rest of `reported_envs`."""
        if not reported_envs.any():
            return {}
        engine = self._engine
        if result is None:
            shapes = [(self.num_envs,)] * len(engine.info_metrics) + [(self.num_envs, engine.source.n_users)]
            values = [torch.zeros(shape, dtype=torch.float32, device=engine.device) for shape in shapes]
        else:
            tensors = [*result.metric_values[1:], result.outcome.user_rewards]
            values = [self._mask_envs(tensor, scored_envs) for tensor in tensors]
        info: dict[str, Any] = {}
        for name, value in zip([*engine.info_metrics, "user_rewards"], values, strict=True):
            info[name] = self._export(value)
            info[f"_{name}"] = self._export_array(reported_envs)
        return info

    def _build_final_info(self, result: StepResult, observation: Any, has_ended: EnvMask) -> dict[str, Any]:
        final_observations = np.full(self.num_envs, None, dtype=object)
        for index, env_observation in enumerate(iterate(self.observation_space, observation)):
            if has_ended[index]:
                final_observations[index] = env_observation
        return {
            "final_obs": final_observations,
            "_final_obs": self._export_array(has_ended),
            "final_info": self._build_info(result, has_ended, has_ended),
            "_final_info": self._export_array(has_ended),
        }

    def _mask_envs(self, values: Tensor, env_mask: EnvMask) -> Tensor:
        """Return `values [num_envs, ...]` with zeros outside `env_mask`."""
        if env_mask.all():
            return values
        return values * copy_to_device(env_mask, values.device).reshape(-1, *[1] * (values.ndim - 1))

    @override
    def _export(self, tensor: Tensor) -> Any:
        return tensor.numpy() if self.device is None else tensor

    def _export_array(self, array: npt.NDArray[Any]) -> Any:
        if self.device is None:
            return array.copy()
        if array.dtype == bool and np.count_nonzero(array) in (0, array.size):
            return torch.full(array.shape, bool(array[0]), device=self.device)  # It is cheaper than a copy.
        return copy_to_device(array, self.device)

    def _validate_reset_mask(self, value: Any) -> EnvMask:
        if value is None:
            return np.ones(self.num_envs, dtype=bool)
        mask = np.array(value.cpu().numpy() if isinstance(value, Tensor) else value)
        if mask.dtype != bool or mask.shape != (self.num_envs,):
            raise ValueError(
                f"reset_mask holds {mask.dtype} of shape {mask.shape}. Pass {self.num_envs} booleans."
            )
        if self._state is None and not mask.all():
            raise ResetNeeded("reset_mask would leave some envs without an episode. Call reset() first.")
        return mask

    def _expand_seeds(self, seed: Any) -> list[int | None]:
        if seed is None:
            return []
        if np.ndim(seed) == 0:
            first_seed = checks.validate_integer("seed", seed, 0)
            return list(range(first_seed, first_seed + self.num_envs))
        if len(seed) != self.num_envs:
            raise ValueError(
                f"There are {len(seed)} seeds for {self.num_envs} envs. Pass one for each, or one number."
            )
        return [None if value is None else checks.validate_integer("seed", value, 0) for value in seed]


def _validate_device(device: str | torch.device) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise ValueError(
            f"device={device!r} can't be used ({error}). Pass 'cpu', or a GPU that PyTorch sees."
        ) from None
