"""Replays the planner's actions from one world in others, such as the same data under another `build_seed`.

python docs/replay.py PLANNED.world OTHER.world [OTHER.world ...]
"""

import sys

import numpy as np

import perfrec_agents
from perfrec_env import PerformativeRecEnv

paths = sys.argv[1:]
planning_env = PerformativeRecEnv(world=paths[0])
planner = perfrec_agents.make("planner", planning_env, seed=0)
observation, _ = planning_env.reset(seed=0)
actions = []
for _ in range(planning_env.rules.horizon):
    actions.append(planner.act(observation))
    observation, *_ = planning_env.step(actions[-1])

for path in paths:
    env = PerformativeRecEnv(world=path)
    env.reset(seed=0)
    ndcgs = []
    for action in actions:
        *_, info = env.step(action)
        ndcgs.append(info["ndcg"])
    print(f"{path}: NDCG {np.mean(ndcgs):.4f}")
