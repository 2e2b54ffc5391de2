"""The ordinary Gymnasium loop, first on one env and then on many at once."""

import gymnasium as gym

import perfrec_agents
import perfrec_env  # noqa: F401 (registers the ids)

env = gym.make("perfrec/SyntheticTopK-v0", alpha=0.5, horizon=5)
agent = perfrec_agents.make("strategic", env, seed=0)
observation, info = env.reset(seed=0)
agent.reset()
terminated = False
while not terminated:
    observation, reward, terminated, truncated, info = env.step(agent.act(observation))
    print(f"reward {reward:.3f} = NDCG {info['ndcg']:.3f} + diversity {info['diversity']:.3f}")
print("User 0 was last shown items", env.unwrapped.shown_items()[0])

envs = gym.make_vec("perfrec/Synthetic-v0", num_envs=64)
observations, infos = envs.reset(seed=0)
observations, rewards, terminations, truncations, infos = envs.step(envs.action_space.sample())
print(f"Random actions in 64 worlds: mean reward {rewards.mean():.3f}")
