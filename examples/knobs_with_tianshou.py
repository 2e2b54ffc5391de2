"""Tianshou's PPO on a batch of `Knobs-v0`.

It needs the `tianshou` extra, and takes about half a minute. PERFREC_QUICK=1 cuts it to two updates.
"""

import os

import gymnasium as gym
import torch
from tianshou.algorithm import PPO
from tianshou.algorithm.modelfree.reinforce import ProbabilisticActorPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.utils.net.common import Net
from tianshou.utils.net.continuous import ContinuousActorProbabilistic, ContinuousCritic
from tianshou.utils.torch_utils import policy_within_training_step

from perfrec_agents.rl import TianshouVectorEnv

N_ENVS = 16
SEED = 1000
UPDATES = 2 if os.environ.get("PERFREC_QUICK") else 60

torch.manual_seed(SEED)
envs = TianshouVectorEnv(gym.make_vec("perfrec/Knobs-v0", N_ENVS), SEED)
actor = ContinuousActorProbabilistic(preprocess_net=Net(state_shape=8, hidden_sizes=[64, 64]), action_shape=3)
torch.nn.init.constant_(actor.sigma_param, -1.2)
policy = ProbabilisticActorPolicy(
    actor=actor,
    dist_fn=lambda moments: torch.distributions.Independent(torch.distributions.Normal(*moments), 1),
    action_space=envs.action_space[0],
    action_scaling=False,  # The env clips the knobs itself.
    action_bound_method=None,
)
critic = ContinuousCritic(preprocess_net=Net(state_shape=8, hidden_sizes=[64, 64]))
algorithm = PPO(policy=policy, critic=critic, optim=AdamOptimizerFactory(lr=1e-3), gamma=0.9)
collector = Collector(algorithm, envs, VectorReplayBuffer(N_ENVS * 20, N_ENVS))
collector.reset()

for update in range(UPDATES):
    with policy_within_training_step(policy):
        collected = collector.collect(n_step=N_ENVS * 20)
        algorithm.update(collector.buffer, batch_size=160, repeat=10)
    collector.reset_buffer(keep_statistics=True)
    if update % 10 == 0:
        print(f"{collector.collect_step:6} steps: reward {(collected.returns / collected.lens).mean():.3f}")
