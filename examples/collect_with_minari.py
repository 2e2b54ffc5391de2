"""Log episodes on your own world with Minari's collector, and get the env back from the data set.

It needs the `minari` extra. For a built-in or saved agent, `perfrec dataset` does this in one command.
"""

import os
import tempfile
from pathlib import Path

import gymnasium as gym
import minari

import perfrec_agents
from perfrec_agents.rl import training_seeds
from perfrec_env import World

with tempfile.TemporaryDirectory() as directory:
    os.environ["MINARI_DATASETS_PATH"] = directory  # Leave this out to keep the data set in ~/.minari.
    World.synthetic(1000, n_users=30).save(Path(directory, "my.world"))
    env = gym.make("perfrec/World-v0", world=Path(directory, "my.world"), k=5, horizon=4)
    agent = perfrec_agents.make("centered", env)
    collector = minari.DataCollector(env, record_infos=True)
    for seed in training_seeds(0)[:3]:
        observation, _ = collector.reset(seed=seed)
        agent.reset()
        terminated = False
        while not terminated:
            observation, _, terminated, _, _ = collector.step(agent.act(observation))
    dataset = collector.create_dataset("perfrec/centered-v0", algorithm_name="centered")

    episode = dataset[0]
    replay_env = dataset.recover_environment()
    replay_env.reset(seed=training_seeds(0)[0])
    print(
        f"{dataset.total_steps} steps. First episode's diversity: {episode.infos['diversity'][1:].round(3)}"
    )
    replayed_reward = replay_env.step(episode.actions[0])[1]
    print(f"First reward: {episode.rewards[0]:.3f} logged, {replayed_reward:.3f} replayed")
    collector.close()
