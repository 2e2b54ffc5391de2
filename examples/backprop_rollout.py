"""Train the shared policy by backpropagating through whole episodes.

This is PRIVILEGED: the gradient runs through the true relevance, which no agent observes. The trained
policy acts on observations alone, but it is saved as privileged, and the benchmark marks it so.
It takes about half a minute. PERFREC_QUICK=1 cuts it to two updates.
"""

import os

import gymnasium as gym
import torch

import perfrec_env
from perfrec_agents.rl import GraphPolicy, TrainedPolicy
from perfrec_bench import evaluate

ENV_ID = "perfrec/Synthetic-v0"
N_ENVS = 4
UPDATES = 2 if os.environ.get("PERFREC_QUICK") else 200
training_seeds = range(10**6, 10**6 + UPDATES * N_ENVS)

envs = gym.make_vec(ENV_ID, num_envs=N_ENVS)
network = GraphPolicy()
optimizer = torch.optim.Adam(network.parameters(), lr=0.02)
schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, UPDATES)


def compute_action(observation):
    # The gradient reaches later rounds through the items. Through the policy's inputs too, it is noisier.
    return network({name: value.detach() for name, value in observation.items()})


for update, seed in enumerate(training_seeds[::N_ENVS]):
    envs.reset(seed=seed)
    _, outcomes = perfrec_env.rollout(
        envs.unwrapped.rules, envs.unwrapped.state, compute_action, temperature=0.2
    )
    reward = outcomes.reward.mean()
    optimizer.zero_grad()
    (-reward).backward()
    torch.nn.utils.clip_grad_norm_(network.parameters(), 0.1)  # The response is steep where users cancel.
    optimizer.step()
    schedule.step()
    if update % 20 == 0:
        print(f"update {update:3}: soft reward {reward.item():.3f}")

trained = TrainedPolicy(network, seeds=training_seeds, privileged=True)
trained.save("backprop.safetensors")
table = evaluate(trained, gym.make(ENV_ID))
print(f"On unseen worlds, with exact rankings: reward {table['reward'].mean():.3f} (privileged).")
print("Wrote backprop.safetensors, which `perfrec benchmark --agents` takes.")
