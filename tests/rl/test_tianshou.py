"""Tianshou holds pandas below 3, so it is not in the `test` extra, and CI installs it last."""

import os
import re
import runpy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

os.environ.setdefault("NUMBA_DISABLE_JIT", "1")  # Compiling takes far longer than these tests.
pytest.importorskip("tianshou", reason="needs the tianshou extra")

from tianshou.algorithm.algorithm_base import Policy
from tianshou.data import Batch, Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv

from perfrec_agents.rl.tianshou_env import TianshouVectorEnv

SMALL = {"n_users": 5, "n_items": 9, "n_features": 3, "n_candidates": 4, "k": 2, "horizon": 3}


class ConstantPolicy(Policy):
    def forward(self, batch, state=None):
        action = np.sin(np.arange(np.prod(self.action_space.shape))).reshape(self.action_space.shape)
        return Batch(act=np.stack([action.astype(np.float32)] * len(batch.obs)))


@pytest.mark.parametrize("amount", [{"n_step": 21}, {"n_episode": 5}], ids=str)
@pytest.mark.parametrize("env_id", ["perfrec/SyntheticTopK-v0", "perfrec/Knobs-v0"])
def test_collector_matches_dummy_vector_env_on_training_seeds(env_id, amount):
    adapter = TianshouVectorEnv(gym.make_vec(env_id, 3, **SMALL), seed=0)
    adapter.reset()
    reference = DummyVectorEnv([lambda: gym.make(env_id, **SMALL)] * 3)
    reference.seed(2**62)
    buffers = []
    for envs in adapter, reference:
        collector = Collector(ConstantPolicy(envs.action_space[0]), envs, VectorReplayBuffer(60, 3))
        collector.collect(reset_before_collect=True, **amount)
        buffers.append(collector.buffer.sample(0)[0])
        assert collector.collect(n_step=6, random=True).n_collected_steps == 6
    for get_field in (
        lambda steps: steps.rew,
        lambda steps: steps.terminated,
        lambda steps: steps.info.ndcg,
        lambda steps: steps.obs_next if "Knobs" in env_id else steps.obs_next.labels,
    ):
        np.testing.assert_allclose(*map(get_field, buffers), atol=1e-3)


@pytest.mark.parametrize("seed", [0, [0, 1]], ids=str)
def test_reset_seeds_are_mapped_to_training_seeds(seed):
    envs = TianshouVectorEnv(gym.make_vec("perfrec/Knobs-v0", 2, **SMALL))
    expected = gym.make("perfrec/Knobs-v0", **SMALL).reset(seed=2**62)[0]
    np.testing.assert_allclose(envs.reset(seed=seed)[0][0], expected, atol=1e-4)


def test_an_env_that_was_left_out_must_be_reset():
    envs = TianshouVectorEnv(gym.make_vec("perfrec/Knobs-v0", 2, **SMALL))
    envs.reset()
    envs.step(np.zeros((1, 3)), [0])
    with pytest.raises(ValueError, match="left out"):
        envs.step(np.zeros((2, 3)))


def test_the_example_updates_its_actor(monkeypatch, capsys):
    monkeypatch.setenv("PERFREC_QUICK", "1")
    with torch.random.fork_rng(devices=[]):
        variables = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "knobs_with_tianshou.py"))
    assert 1 < float(re.search(r"320 steps: reward (\S+)", capsys.readouterr().out)[1]) < 1.3
    assert (variables["actor"].sigma_param != -1.2).all()
