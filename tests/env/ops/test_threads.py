import time

import numpy as np
import pytest
import torch

import perfrec_agents
from perfrec_env import PerformativeRecEnv
from perfrec_env.ops import threads


@pytest.fixture(autouse=True)
def use_three_threads(monkeypatch):
    monkeypatch.setattr(threads, "_monitor", threads._ContentionMonitor())
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(1)


@pytest.fixture
def fake_clock(monkeypatch):
    clock = {"wall": 0.0, "cpu": 0.0}
    monkeypatch.setattr(time, "perf_counter", lambda: clock["wall"])
    monkeypatch.setattr(time, "process_time", lambda: clock["cpu"])
    return clock


@pytest.mark.usefixtures("fake_clock")
@pytest.mark.parametrize(("n_users", "expected_thread_count"), [(20, 1), (8000, 3)])
def test_small_work_uses_one_thread_and_restores_the_setting(n_users, expected_thread_count):
    thread_counts = []

    def record_thread_count(items, weights):
        thread_counts.append(torch.get_num_threads())
        return weights.sum(-1)

    env = PerformativeRecEnv(n_users=n_users, diversity_fn=record_thread_count)
    env.reset(seed=0)
    observation = env.step(np.ones(env.action_space.shape, np.float32))[0]
    assert set(thread_counts) == {expected_thread_count}
    thread_counts.clear()
    perfrec_agents.make("strategic", env, epochs=1).act(observation)
    assert set(thread_counts) == {expected_thread_count}
    with pytest.raises(ValueError, match="shape"):
        env.step([1])
    assert torch.get_num_threads() == 3


def test_long_serial_work_causes_only_a_short_backoff(fake_clock):
    for _ in range(2):
        with threads.limit_threads(threads.MIN_PARALLEL_ELEMENTS):
            fake_clock["wall"] += 10
            fake_clock["cpu"] += 10
    fake_clock["wall"] += 2
    with threads.limit_threads(threads.MIN_PARALLEL_ELEMENTS):
        assert torch.get_num_threads() == 3


@pytest.mark.parametrize(("free_cores", "expected_parallel_blocks"), [(3, [1000]), (1.5, range(25, 50))])
def test_large_work_backs_off_when_cores_are_busy(fake_clock, free_cores, expected_parallel_blocks):
    thread_counts = []
    for _ in range(1000):
        with threads.limit_threads(threads.MIN_PARALLEL_ELEMENTS):
            thread_counts.append(torch.get_num_threads())
            fake_clock["wall"] += 0.125
            fake_clock["cpu"] += 0.125 * min(free_cores, thread_counts[-1])
    assert thread_counts.count(3) in expected_parallel_blocks
