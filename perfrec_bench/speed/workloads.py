"""Workloads of the envs' other interfaces and of the agents. `**options` are always the env's options."""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space

import perfrec_agents
from perfrec_agents.registry import AGENTS
from perfrec_bench.speed.episodes import create_single_env_workload, sample_action
from perfrec_bench.speed.timing import Workload, create_workload
from perfrec_env import parallel_env

SYNTHETIC_ID = "perfrec/Synthetic-v0"
TOP_K_ID = "perfrec/SyntheticTopK-v0"
SKILL_ENV_NAMES = ("SlowCreators", "Niches", "Clicks", "Competition")

_EPOCH_COUNT = 100
_HORIZON = 10


def create_step_workload(**options: Any) -> Workload:
    """Create a workload that takes one step of a very long episode."""
    env = gym.make(TOP_K_ID, horizon=10**6, disable_env_checker=True, **options)
    env.reset(seed=0)
    return create_workload(partial(env.step, sample_action(env.action_space)))


def create_reset_workload(**options: Any) -> Workload:
    """Create a workload that resets a single env."""
    return create_workload(gym.make(TOP_K_ID, **options).reset)


def create_render_workload(**options: Any) -> Workload:
    """Create a workload that renders one frame."""
    env = gym.make(TOP_K_ID, render_mode="rgb_array", **options)
    env.reset(seed=0)
    env.step(sample_action(env.action_space))
    return create_workload(env.render)


def create_metric_workload(metric_name: str, **options: Any) -> Workload:
    """Create a workload that computes the on-request metric `metric_name` once."""
    env: Any = gym.make(TOP_K_ID, creators="gradient", **options).unwrapped
    env.reset(seed=0)
    env.step(sample_action(env.action_space))
    return create_workload(partial(env.extra_metrics, metric_name))


def create_item_costs_workload(n_items: int = 200, **options: Any) -> Workload:
    """Create a workload that counts the slates of an episode in which each of `n_items` has its own cost."""
    return create_single_env_workload(TOP_K_ID, n_items=n_items, alpha=np.linspace(0, 2, n_items), **options)


def create_pettingzoo_workload(**options: Any) -> Workload:
    """Create a workload that counts the slates of an episode of the PettingZoo view."""
    env = parallel_env(TOP_K_ID, **options)
    actions = {agent: sample_action(env.action_space(agent)) for agent in env.possible_agents}

    def run_episode() -> None:
        env.reset()
        while env.agents:
            env.step(actions)

    return create_workload(run_episode, env.platform.rules.horizon * len(actions["platform"]))


def create_sb3_workload(n_envs: int, **options: Any) -> Workload:
    """Create a workload that counts the slates of `n_envs` episodes through the SB3 adapter."""
    from perfrec_agents.rl.vec_env import SB3VecEnv

    native_envs: Any = gym.make_vec(TOP_K_ID, n_envs, **options)
    envs = SB3VecEnv(native_envs)
    actions = sample_action(native_envs.action_space)
    horizon = native_envs.rules.horizon
    envs.reset()

    def run_episodes() -> None:
        for _ in range(horizon):
            envs.step(actions)

    return create_workload(run_episodes, horizon * n_envs * actions.shape[1])


def create_per_user_workload(n_envs: int, **options: Any) -> Workload:
    """Create a workload that counts the slates of `n_envs` episodes, with each user as one SB3 env."""
    from perfrec_agents.rl.vec_env import make_per_user_vec_env

    envs = make_per_user_vec_env(TOP_K_ID, n_envs, seed=0, horizon=_HORIZON, **options)
    actions = sample_action(batch_space(envs.action_space, envs.num_envs))
    envs.reset()

    def run_episodes() -> None:
        for _ in range(_HORIZON):
            envs.step(actions)

    return create_workload(run_episodes, _HORIZON * envs.num_envs)


def create_recurrent_training_workload(n_envs: int, **options: Any) -> Workload:
    """Create a workload that counts the slates of one update of `perfrec train --method recurrent`."""
    from perfrec_agents.rl import make_task, train_policy

    task = make_task(TOP_K_ID, horizon=_HORIZON, **options)
    step_count = n_envs * _HORIZON
    n_users = gym.make(TOP_K_ID, **options).get_wrapper_attr("family").n_users
    train = partial(train_policy, task, step_count, method="recurrent", n_envs=n_envs)
    return create_workload(train, step_count * n_users)


def create_epoch_workload(n_envs: int, preset: str, compile: bool, **options: Any) -> Workload:
    """Create a workload that counts the training epochs of `strategic`, summed over worlds.

    Args:
        n_envs: The number of worlds that are trained as one batch.
        preset: The agent's preset.
        compile: Whether the agent compiles its loss.
        **options: The env's options.

    Returns:
        The workload.
    """
    envs = gym.make_vec(SYNTHETIC_ID, n_envs, **options)
    agent = perfrec_agents.make("strategic", envs, preset=preset, epochs=_EPOCH_COUNT, compile=compile)
    observation, _ = envs.reset(seed=0)
    return create_workload(partial(agent.act, observation), _EPOCH_COUNT * n_envs)


def create_first_action_workload(
    agent_name: str, agent_options: dict[str, Any] | None = None, **options: Any
) -> Workload:
    """Create a workload that makes a built-in agent and computes its first action.

    Args:
        agent_name: The agent's name.
        agent_options: The agent's options.
        **options: The env's options.

    Returns:
        The workload.
    """
    env = gym.make(TOP_K_ID, ranker=AGENTS[agent_name].ranker or "top_k", **options)
    observation, _ = env.reset(seed=0)

    def compute_first_action() -> None:
        perfrec_agents.make(agent_name, env, **agent_options or {}).act(observation)

    return create_workload(compute_first_action)


def create_estimate_workload(n_users: int = 300, n_items: int = 1600) -> Workload:
    """Create a workload that runs `perfrec estimate`'s fit on five snapshots, with no candidate lists."""
    env = gym.make(
        TOP_K_ID, n_users=n_users, n_items=n_items, n_candidates=n_items, preference_spread=1.0, alpha=2.0
    )
    observation, _ = env.reset(seed=0)
    snapshots = [observation["item_features"]]
    embeddings = np.random.default_rng(0).normal(size=(4, *(env.action_space.shape or ())))
    for action in embeddings:
        snapshots.append(env.step(action)[0]["item_features"])
    return create_workload(partial(perfrec_agents.estimate_creators, snapshots, embeddings))
