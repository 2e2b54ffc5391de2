"""Factories and behaviours as users write them."""

import ctypes
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

from perfrec_agents import BaseAgent
from perfrec_bench.evaluation.training_envs import derive_policy_seed
from perfrec_env import Behaviour, Metric

MODULE_RNG = np.random.default_rng(0)


class StatefulPolicy:
    """Takes single observations, keeps state between rounds, and reuses its output buffer."""

    def __init__(self, env, seed, weight=1.0):
        self.shape = env.action_space.shape
        self.seed = seed
        self.weight = weight

    def reset(self):
        self.total = np.random.default_rng(self.seed).normal(size=self.shape)

    def act(self, observation):
        items = observation["item_features"][observation["candidates"]]
        self.total += self.weight * np.einsum("mk,mkd->md", observation["labels"], items)
        return self.total


class ConstantAgent(BaseAgent):
    def decide(self, observation):
        return observation.graph.preferences + 1


def make_constant(env):
    return lambda observation: np.ones(env.action_space.shape)


def make_batched_constant(envs, seed):
    assert len(seed) == envs.num_envs
    return make_constant(envs)


make_batched_constant.batched = True


def make_global_rng_policy(env):
    def act(observation):
        shape = env.action_space.shape
        noise = np.random.rand(*shape) - torch.rand(shape).numpy() * random.random()
        return env.action_space.sample() + noise

    return act


def make_module_rng_policy(env):
    return lambda observation: MODULE_RNG.normal(size=env.action_space.shape)


def make_state_reader(env):
    return lambda observation: env.unwrapped.state.preferences


def make_privileged(env):
    return make_state_reader(env)


make_privileged.privileged = True


def make_raising(env):
    return lambda observation: 1 / 0


def make_nan(env):
    return lambda observation: np.full(env.action_space.shape, np.nan)


def make_transposed(env):
    return lambda observation: np.ones(env.action_space.shape).T


def exit_interpreter(env):
    sys.exit(0)


def fail_on_seed_3(env, seed):
    return make_raising(env) if seed == derive_policy_seed(3) else make_constant(env)


def crash_process(env):
    os._exit(3)


def change_directory(env):
    os.chdir(Path(__file__).parent)
    return make_constant(env)


def hang_in_native_code(env):
    """Starts a child process, writes both process ids to `pids`, and blocks while holding the GIL."""
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    Path("pids.tmp").write_text(f"{os.getpid()} {child.pid}")
    Path("pids.tmp").replace("pids")
    ctypes.PyDLL(None).sleep(600)


def hang_on_request(env, seed):
    """Hangs on seed 0 while the working directory has a file named `hang`."""
    if seed == derive_policy_seed(0) and Path("hang").exists():
        hang_in_native_code(env)
    return StatefulPolicy(env, seed)


class Census(Behaviour):
    """Adds two metrics, one of which has the name of a label column."""

    metrics = (
        Metric("lucky", lambda state, *_: (state.key % 2).float(), "world", 0, 1, title="Lucky <share>"),
        Metric("run", lambda state, *_: state.round.float(), "world", on_request=True),
    )
