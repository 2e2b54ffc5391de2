"""Textbook PPO in one file, in the style of CleanRL, on flat observations and flat actions.

A flat network suits the tiny id alone: docs/rl.md says why, and what to use at full size.
It takes a few seconds. PERFREC_QUICK=1 cuts it to two updates.
"""

import os

import gymnasium as gym
import torch
from torch import nn

from perfrec_env.envs.wrappers import VectorFlatAction, VectorFlatObservation

ENV_ID = "perfrec/Tiny-v0"
N_ENVS = 64
N_STEPS = 8
UPDATES = 2 if os.environ.get("PERFREC_QUICK") else 100
EPOCHS = 4
MINIBATCHES = 4
GAMMA = 0.99
GAE_LAMBDA = 0.95
CLIP = 0.2


def make_envs():
    # With a device the env returns tensors. With same-step resets every step is a real transition.
    envs = gym.make_vec(ENV_ID, num_envs=N_ENVS, device="cpu", autoreset_mode="SameStep")
    return VectorFlatAction(VectorFlatObservation(envs))


def create_network(input_size, output_size):
    return nn.Sequential(
        nn.Linear(input_size, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, output_size)
    )


torch.manual_seed(0)
envs = make_envs()
(input_size,) = envs.single_observation_space.shape
(action_size,) = envs.single_action_space.shape
actor = create_network(input_size, action_size)
critic = create_network(input_size, 1)
log_std = nn.Parameter(torch.zeros(action_size))
parameters = [*actor.parameters(), *critic.parameters(), log_std]
optimizer = torch.optim.Adam(parameters, lr=1e-3)


def get_distribution(observation):
    return torch.distributions.Independent(torch.distributions.Normal(actor(observation), log_std.exp()), 1)


observation, _ = envs.reset(seed=1000)
for update in range(UPDATES):
    steps = []
    with torch.no_grad():
        for _ in range(N_STEPS):
            policy = get_distribution(observation)
            action = policy.sample()  # No clipping: only each user's direction counts.
            next_observation, reward, terminated, _, _ = envs.step(action)
            steps.append((observation, action, policy.log_prob(action), reward, terminated))
            observation = next_observation
        observations, actions, log_probs, rewards, dones = map(torch.stack, zip(*steps, strict=True))
        values = critic(torch.cat([observations, observation[None]]))[..., 0]
        advantages = torch.zeros_like(rewards)
        gae = 0
        for t in reversed(range(N_STEPS)):
            discount = GAMMA * ~dones[t]
            gae = rewards[t] + discount * values[t + 1] - values[t] + discount * GAE_LAMBDA * gae
            advantages[t] = gae
        batch = [
            each.flatten(0, 1)
            for each in (observations, actions, log_probs, advantages, advantages + values[:-1])
        ]

    for _ in range(EPOCHS):
        for rows in torch.randperm(N_ENVS * N_STEPS).chunk(MINIBATCHES):
            inputs, actions_taken, old_log_prob, advantage, target = (each[rows] for each in batch)
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
            ratio = (get_distribution(inputs).log_prob(actions_taken) - old_log_prob).exp()
            objective = torch.minimum(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage).mean()
            optimizer.zero_grad()
            (0.5 * (critic(inputs)[:, 0] - target).square().mean() - objective).backward()
            nn.utils.clip_grad_norm_(parameters, 0.5)
            optimizer.step()
    if update % 10 == 0:
        print(f"{(update + 1) * N_ENVS * N_STEPS:6} steps: reward {rewards.mean():.3f}")

test_envs = make_envs()
rewards = []
observation, _ = test_envs.reset(seed=0)
for _ in range(test_envs.unwrapped.rules.horizon):
    observation, reward, *_ = test_envs.step(actor(observation))
    rewards.append(reward)
print(f"The mean action earns {torch.stack(rewards).mean():.3f} a round.")
