"""The vector reward in MO-Gymnasium: the first knob trades NDCG and relevance for diversity.

It needs `pip install mo-gymnasium`.
"""

import mo_gymnasium as mo_gym
from mo_gymnasium.wrappers import MORecordEpisodeStatistics

import perfrec_env  # noqa: F401 (registers the ids)

env = MORecordEpisodeStatistics(mo_gym.make("perfrec/Knobs-v0", vector_reward=True))
for first_knob in -0.5, -0.1, 0.0:
    env.reset(seed=0)
    terminated = False
    while not terminated:
        _, reward, terminated, _, info = env.step([first_knob, 0.1, 0.0])
    ndcg, diversity, relevance = info["episode"]["r"] / info["episode"]["l"]
    print(f"knob {first_knob:4}: NDCG {ndcg:.3f}, diversity {diversity:.3f}, relevance {relevance:.3f}")
