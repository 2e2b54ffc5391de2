"""Your own creator model: one function from (state, embeddings, rules) to the new features."""

import gymnasium as gym

import perfrec_agents
import perfrec_bench
from perfrec_env import audience, move_towards


def follow_satisfied_users(state, embeddings, rules):
    """Move each item towards the users whose label for it is above their mean label."""
    candidate_counts = state.start_mask.sum(-1, keepdim=True).clamp_min(1)
    mean_labels = state.labels.sum(-1, keepdim=True) / candidate_counts
    is_satisfied = state.mask & (state.labels > mean_labels)
    targets = audience(is_satisfied, embeddings, state.candidates, n_items=state.features.shape[-2])
    return move_towards(state.features, targets, rules.alpha)


creator_models = {"The paper's creators": None, "Following satisfied users": follow_satisfied_users}
for name, creators in creator_models.items():
    envs = gym.make_vec("perfrec/SyntheticTopK-v0", num_envs=5, creators=creators, drift_rate=0.1)
    agent = perfrec_agents.make("centered", envs)
    results = perfrec_bench.evaluate(agent, envs, seeds=range(5))
    print(f"{name}:", results[["ndcg", "diversity"]].mean().round(3).to_dict())
