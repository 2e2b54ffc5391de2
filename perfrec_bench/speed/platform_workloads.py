"""Workloads of `Platform-v0`, whose recommenders retrieve from the whole catalog."""

import itertools
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

import perfrec_agents
from perfrec_bench.evaluation.evaluation import evaluate
from perfrec_bench.speed.file_workloads import build_without_cache, write_million_ratings
from perfrec_bench.speed.timing import Workload, create_workload
from perfrec_env.envs.registry import PLATFORM_ID

_HORIZON = 10


def create_round_workload() -> Workload:
    """Create a workload that evaluates precomputed slates on the world of a million ratings, in rounds."""
    world = build_without_cache(write_million_ratings(), full_catalog=True)
    env: Any = gym.make(PLATFORM_ID, world=world, horizon=_HORIZON)
    rng = np.random.default_rng(0)
    slates = itertools.cycle(rng.integers(world.n_items, size=(_HORIZON, *env.action_space.shape)))
    return create_workload(partial(evaluate, lambda observation: next(slates), env, [0]), _HORIZON)


def create_recommender_workload(agent_name: str, agent_options: dict[str, Any], **options: Any) -> Workload:
    """Create a workload that counts the rounds of a recommender's episode, including its retraining.

    Args:
        agent_name: A built-in recommender.
        agent_options: Its options, such as an intervention.
        **options: The env's options.

    Returns:
        The workload.
    """
    env = gym.make(PLATFORM_ID, horizon=_HORIZON, **options)
    agent = perfrec_agents.make(agent_name, env, **agent_options)
    return create_workload(partial(evaluate, agent, env, [0]), _HORIZON)
