"""Workloads of whole episodes, including their resets.

This module uses only names that every release has, so that it can time an older checkout. Run as a script
with a JSON list `[function name, *arguments]`, it runs that workload once for each line of standard input,
and prints the number of units.
"""

import json
import sys
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
import torch

import perfrec_agents


def sample_action(space: gym.Space[Any]) -> Any:
    """Return a seeded random float32 action with the shape of `space`."""
    return np.random.default_rng(0).uniform(-1, 1, space.shape or ()).astype(np.float32)


def create_single_env_workload(env_id: str, count_slates: bool = True, **options: Any) -> Callable[[], float]:
    """Create a workload that runs an episode of a single env with a fixed action.

    Args:
        env_id: The Gymnasium id.
        count_slates: Whether to count slates, one for each user and step, instead of steps.
        **options: The env's options.

    Returns:
        The workload.
    """
    env: Any = gym.make(env_id, **options)
    action = sample_action(env.action_space)
    horizon = env.unwrapped.rules.horizon

    def run_episode() -> float:
        env.reset()
        for _ in range(horizon):
            info = env.step(action)[-1]
        return float(horizon * (len(info["user_rewards"]) if count_slates else 1))

    return run_episode


def create_vector_env_workload(
    env_id: str, n_envs: int, count_slates: bool = True, **options: Any
) -> Callable[[], float]:
    """Create a workload that runs an episode in every env of a vector env, with a fixed action.

    Args:
        env_id: The Gymnasium id.
        n_envs: The number of envs.
        count_slates: Whether to count slates instead of env-steps.
        **options: The vector env's options.

    Returns:
        The workload. It does not count the autoreset step, but includes its time.
    """
    envs: Any = gym.make_vec(env_id, n_envs, **options)
    action = sample_action(envs.action_space)
    if envs.device is not None:
        action = torch.tensor(action, device=envs.device)
    envs.reset(seed=0)
    horizon = envs.rules.horizon
    units_per_step = envs.state.preferences.shape[-2] if count_slates else 1

    def run_episodes() -> float:
        for _ in range(horizon + 1):
            rewards = envs.step(action)[1]
        float(rewards[0])  # Synchronizes with a GPU.
        return float(horizon * n_envs * units_per_step)

    return run_episodes


def create_agent_workload(env_id: str, agent_name: str) -> Callable[[], float]:
    """Create a workload that runs one episode of the built-in agent `agent_name` on `env_id`."""
    env = gym.make(env_id)
    env.reset(seed=0)
    agent = perfrec_agents.make(agent_name, env)

    def run_episode() -> float:
        observation, _ = env.reset()
        agent.reset()
        terminated = False
        while not terminated:
            observation, _, terminated, _, _ = env.step(agent.act(observation))
        return 1

    return run_episode


if __name__ == "__main__":
    function_name, *arguments = json.loads(sys.argv[1])
    workload = globals()[function_name](*arguments)
    for _ in sys.stdin:
        print(workload(), flush=True)
