"""Stable-Baselines3's stock PPO learns the real action when each user is one env.

It needs the `sb3` extra, and takes about a CPU minute. PERFREC_QUICK=1 cuts it to one update.
"""

import os

import gymnasium as gym
from stable_baselines3 import PPO

import perfrec_agents
from perfrec_agents.rl import make_per_user_vec_env
from perfrec_bench import evaluate

ENV_ID = "perfrec/Competition-v0"  # Or any other id with embedding actions.
STEPS = 1 if os.environ.get("PERFREC_QUICK") else 1_000_000

envs = make_per_user_vec_env(ENV_ID, n_envs=16)
settings = {"n_steps": 12, "batch_size": 768, "n_epochs": 3, "gamma": 0.0}
settings["policy_kwargs"] = {"log_std_init": -1}
model = PPO("MlpPolicy", envs, lambda remaining: 0.003 * max(remaining, 0), seed=0, **settings)
model.learn(STEPS).save("per-user.zip")

test_envs = gym.make_vec(ENV_ID, num_envs=5)
for name, policy in ("PPO", model), ("ridge", perfrec_agents.make("ridge", test_envs)):
    print(f"{name} earns {evaluate(policy, test_envs)['reward'].mean():.3f} on unseen worlds.")
print(f"To compare: perfrec benchmark --env {ENV_ID} --agents ridge,sb3:per-user.zip")
