"""Stable-Baselines3: stock PPO and SAC on the tiny id, then PPO with the shared policy at full size.

It needs the `sb3` extra, and takes a minute or two. PERFREC_QUICK=1 cuts it to a few updates.
"""

import os

import gymnasium as gym
from stable_baselines3 import PPO, SAC

import perfrec_agents
from perfrec_agents.rl import PPO_SETTINGS, SharedPolicy, TrainedPolicy, make_vec_env, training_seeds
from perfrec_bench import evaluate

QUICK = bool(os.environ.get("PERFREC_QUICK"))
SEED = 1000
N_ENVS = 16


def print_reward(name, policy, env):
    print(f"{name:32} {evaluate(policy, env)['reward'].mean():.3f}")


# Any SB3 algorithm takes the ordinary env.
tiny = gym.make("perfrec/Tiny-v0")
print_reward("Tiny, random", perfrec_agents.make("random", tiny), tiny)
for algorithm, steps, quick in (PPO, 16_384, {"n_steps": 64}), (SAC, 1_500, {"learning_starts": 60}):
    model = algorithm("MultiInputPolicy", gym.make("perfrec/Tiny-v0"), seed=SEED, **(quick if QUICK else {}))
    print_reward(f"Tiny, stock {algorithm.__name__}", model.learn(64 if QUICK else steps), tiny)

# At 200 users, use the batched env and the policy whose weights the users share.
model = PPO(SharedPolicy, make_vec_env("perfrec/Synthetic-v0", N_ENVS), seed=SEED, **PPO_SETTINGS)
model.learn(320 if QUICK else 16_000)
policy = TrainedPolicy(model.policy.network, seeds=training_seeds(SEED))
for n_users in 200, 400:
    env = gym.make("perfrec/Synthetic-v0", n_users=n_users)
    print_reward(f"{n_users} users, random", perfrec_agents.make("random", env), env)
    print_reward(f"{n_users} users, shared PPO", policy, env)
