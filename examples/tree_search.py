"""Look ahead with `get_state` and `set_state`, which copy no world.

This is PRIVILEGED: the search sees true rewards before it chooses.
"""

import gymnasium as gym

import perfrec_env  # noqa: F401 (registers the ids)

ACTIONS = [[0.0, 0.25, 0.0], [-0.5, 0.0, 0.0], [0.2, 0.5, 0.0]]
env = gym.make("perfrec/Knobs-v0", alpha=2.0, n_users=50, n_items=80).unwrapped


def search_actions(depth):
    """Return the highest sum of rewards over the next `depth` rounds, and its first action."""
    snapshot = env.get_state()
    returns_and_actions = []
    for action in ACTIONS:
        _, total_reward, terminated, _, _ = env.step(action)
        if depth > 1 and not terminated:
            future_reward, _ = search_actions(depth - 1)
            total_reward += future_reward
        returns_and_actions.append((total_reward, action))
        env.set_state(snapshot)
    return max(returns_and_actions)


for name in ("fixed", "searched"):
    env.reset(seed=0)
    rewards = []
    for _ in range(10):
        action = ACTIONS[0] if name == "fixed" else search_actions(depth=3)[1]
        rewards.append(env.step(action)[1])
    print(f"{name} knobs earn {sum(rewards) / len(rewards):.3f}")
