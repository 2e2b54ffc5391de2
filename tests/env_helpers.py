"""Creates the envs, actions and tensors that many tests need."""

import numpy as np
import torch

from perfrec_env import PerformativeRecEnv


def create_reset_env(world=None, **options):
    env = PerformativeRecEnv(world, **options)
    env.reset(seed=0)
    return env


def sample_action(env):
    return np.random.default_rng(0).normal(size=env.action_space.shape)


def sample_tensor(*shape, seed=0):
    return torch.tensor(np.random.default_rng(seed).normal(size=shape), requires_grad=True)
