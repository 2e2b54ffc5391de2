"""Stable-Baselines3's PPO and SAC, with their default settings, learn to beat the paper's learner.

It needs the `sb3` extra, and takes about three minutes. PERFREC_QUICK=1 cuts it to a few updates.
"""

import os

import gymnasium as gym
from stable_baselines3 import PPO, SAC

from perfrec_agents.rl import make_vec_env
from perfrec_bench import evaluate

QUICK = bool(os.environ.get("PERFREC_QUICK"))
SEED = 1000

for algorithm, steps, quick in (PPO, 20_000, {"n_steps": 64}), (SAC, 5_000, {"learning_starts": 60}):
    envs = make_vec_env("perfrec/Knobs-v0", env="perfrec/SyntheticTopK-v0")  # It samples training worlds.
    model = algorithm("MlpPolicy", envs, seed=SEED, **(quick if QUICK else {}))
    model.learn(64 if QUICK else steps).save(f"knobs-{algorithm.__name__.lower()}.zip")
    table = evaluate(model, gym.make_vec("perfrec/Knobs-v0", num_envs=5), seeds=range(5))
    print(f"{algorithm.__name__} earns {table['reward'].mean():.3f} on unseen worlds.")

print("To compare: perfrec benchmark --agents strategic,constant_knobs,sb3:knobs-ppo.zip,sb3:knobs-sac.zip")
