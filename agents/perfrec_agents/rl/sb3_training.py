"""Stable-Baselines3's PPO as a method of `perfrec train`."""

import math
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, override

import numpy as np
import torch
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.wrappers.utils import RunningMeanStd
from torch import Tensor, nn

from perfrec_agents.rl.extra import require_extra
from perfrec_agents.rl.flat_policy import FlatPolicy
from perfrec_agents.rl.knob_policy import KnobPolicy
from perfrec_agents.rl.learner import get_training_state, set_training_state
from perfrec_agents.rl.sb3 import PPO_SETTINGS, SharedPolicy
from perfrec_agents.rl.vec_env import SB3VecEnv

with require_extra("sb3"):
    from stable_baselines3 import PPO
    from stable_baselines3.common.logger import Logger

STOCK_ROLLOUT_STEPS = 2048
"""The steps in one update of the stock policy, over all envs. It is SB3's default for a single env."""

_KNOB_SETTINGS: dict[str, Any] = {
    "n_steps": 30,
    "batch_size": 160,
    "learning_rate": 0.001,
    "gamma": 1.0,
    "gae_lambda": 0.9,
    "ent_coef": 0.02,
    "policy_kwargs": {"log_std_init": -1.2},
}
"""PPO's arguments for `Knobs-v0` with 16 envs, where an action may pay off many rounds later."""


class SB3Learner:
    """Runs SB3's PPO one rollout at a time, without changing the process's global random generators.

    Args:
        method: One of the methods of `perfrec train` that use SB3.
        envs: Envs that return NumPy arrays.
        steps: The number of env steps, which is rounded up to whole rollouts.
        first_seed: Env `i` is seeded with `first_seed + i`.
        learning_rate: Replaces the method's default, unless None.
        device: The device of the networks.
    """

    def __init__(
        self,
        method: str,
        envs: VectorEnv[Any, Any, Any],
        steps: int,
        first_seed: int,
        learning_rate: float | None,
        device: str,
    ) -> None:
        self.method = method
        self.first_seed = first_seed
        self.recorder = _RewardRecorder(envs)
        self.vec_env = SB3VecEnv(_CenteredReward(self.recorder) if method == "knobs-ppo" else self.recorder)
        settings = _get_ppo_settings(method, envs.num_envs)
        if learning_rate is not None:
            settings["learning_rate"] = learning_rate
        self.random_state = _get_global_random_state()
        with self._use_own_random_state():
            self.model = PPO(
                env=self.vec_env, seed=_derive_library_seed(first_seed), device=device, **settings
            )
        self.vec_env.seed(first_seed)  # SB3 has just passed its own seed to the envs.
        self.model.set_logger(Logger(None, []))  # The default one creates a directory at each call of learn.
        self.steps_per_update = self.model.n_steps * envs.num_envs
        self.update_count = math.ceil(steps / self.steps_per_update)

    def run_update(self, index: int) -> float | None:
        """Collect one rollout and optimize on it. Return the mean reward of the episodes that ended."""
        with self._use_own_random_state():
            self.model.learn(self.steps_per_update, reset_num_timesteps=False)
        return self.recorder.pop_mean_reward()

    def get_network(self) -> nn.Module:
        """Return the actor as a network that needs no SB3."""
        policy = self.model.policy
        if self.method == "knobs-ppo":
            return KnobPolicy.from_sb3(self.model)
        if isinstance(policy, SharedPolicy):
            return policy.network
        input_layer, _, hidden_layer, _ = policy.mlp_extractor.policy_net
        layers = nn.ModuleList([input_layer, hidden_layer, policy.action_net])
        return FlatPolicy.from_weights(layers.state_dict(prefix="layers."))

    def get_state(self) -> dict[str, Tensor]:
        """Return the state of the actor, the critic and their optimizer."""
        return get_training_state(self.model.policy, self.model.policy.optimizer)

    def set_state(self, state: Mapping[str, Tensor], update_index: int) -> None:
        """Restore the result of `get_state`. The run continues with new episodes and new noise."""
        set_training_state(self.model.policy, self.model.policy.optimizer, state)
        env_seed = self.first_seed + update_index * self.vec_env.num_envs
        with self._use_own_random_state():
            self.model.set_random_seed(_derive_library_seed(env_seed))
        self.vec_env.seed(env_seed)

    @contextmanager
    def _use_own_random_state(self) -> Iterator[None]:
        """Swap this run's state into the global generators, which SB3 seeds and samples from."""
        outer_state = _get_global_random_state()
        _set_global_random_state(self.random_state)
        try:
            yield
        finally:
            self.random_state = _get_global_random_state()
            _set_global_random_state(outer_state)


def _get_ppo_settings(method: str, env_count: int) -> dict[str, Any]:
    if method == "knobs-ppo":
        return {"policy": "MlpPolicy", **_KNOB_SETTINGS}
    if method == "sb3-stock":
        return {"policy": "MultiInputPolicy", "n_steps": max(1, STOCK_ROLLOUT_STEPS // env_count)}
    explore = "actions" if method == "sb3-action-noise" else "weights"
    return {"policy": SharedPolicy, "policy_kwargs": {"explore": explore}, **PPO_SETTINGS}


def _derive_library_seed(env_seed: int) -> int:
    """Return a 32-bit seed, which is the most that `np.random.seed` accepts."""
    return int(np.random.SeedSequence(env_seed).generate_state(1)[0])


def _get_global_random_state() -> tuple[Any, Any, Tensor]:
    return random.getstate(), np.random.get_state(), torch.get_rng_state()


def _set_global_random_state(state: tuple[Any, Any, Tensor]) -> None:
    python_state, numpy_state, torch_state = state
    random.setstate(python_state)
    np.random.set_state(numpy_state)
    torch.set_rng_state(torch_state)


class _RewardRecorder(VectorWrapper):
    """Records the mean reward per round of each finished batch of episodes."""

    def __init__(self, envs: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(envs)
        self._running_rewards: list[float] = []
        self._finished_rewards: list[float] = []

    @override
    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observation, rewards, terminated, truncated, info = self.env.step(actions)
        self._running_rewards.append(rewards.mean())
        if terminated.any():
            self._finished_rewards += self._running_rewards
            self._running_rewards = []
        return observation, rewards, terminated, truncated, info

    def pop_mean_reward(self) -> float | None:
        """Return the mean reward of the episodes that finished since the last call, or None if none did."""
        rewards = self._finished_rewards
        self._finished_rewards = []
        return float(np.mean(rewards)) if rewards else None


class _CenteredReward(VectorWrapper):
    """Subtracts the running mean from rewards. Episodes have one length, so the best policy is the same.

    Otherwise the critic's error on the large constant part outweighs the effect of the knobs.
    """

    def __init__(self, envs: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(envs)
        self._reward_moments = RunningMeanStd()

    @override
    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observation, rewards, terminated, truncated, info = self.env.step(actions)
        moments = self._reward_moments
        moments.update(rewards)
        centered_rewards = (rewards - moments.mean) / (4 * np.sqrt(moments.var) + 1e-3)
        return observation, centered_rewards, terminated, truncated, info
