"""Your own `diversity_fn`, as the env's reward term and as the learner's regularizer."""

import gymnasium as gym

import perfrec_agents
import perfrec_bench


def compute_first_feature_std(items, weights):
    """Return the weighted standard deviation. `items` is `[..., K, d]`, and `weights` `[..., K]`."""
    normalized_weights = weights / weights.sum(-1, keepdim=True).clamp_min(1e-6)
    values = items[..., 0]
    mean = (normalized_weights * values).sum(-1, keepdim=True)
    variance = (normalized_weights * (values - mean) ** 2).sum(-1)
    return (variance + 1e-8).sqrt()  # The offset keeps the gradient finite at 0.


env = gym.make("perfrec/SyntheticTopK-v0", diversity_fn=compute_first_feature_std, horizon=3)
for regularizer in ("cosine", "beta_entropy", compute_first_feature_std):
    agent = perfrec_agents.make("strategic", env, diversity_fn=regularizer)
    diversity = perfrec_bench.evaluate(agent, env, seeds=[0])["diversity"].mean()
    print(f"Trained on {getattr(regularizer, '__name__', regularizer)}: diversity {diversity:.3f}")
