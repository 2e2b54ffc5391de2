"""Time and peak memory at large sizes and over long runs, each measured in a separate process."""

import multiprocessing
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import psutil

import perfrec_agents
from perfrec_bench.plans.plan import Entry, Scenario
from perfrec_bench.report.animation import animate
from perfrec_bench.speed.timing import Row
from perfrec_bench.speed.workloads import SYNTHETIC_ID, TOP_K_ID
from perfrec_env.envs.registry import PLATFORM_ID

_EXTREME_VALUES = np.array([0, 1, -1, 1e-44, -1e-30, 1e30, 3e38, -3e38], dtype=np.float32)
_POLL_INTERVAL_SECONDS = 0.005


class MemoryCase(NamedTuple):
    """A function whose peak memory is measured.

    Attributes:
        name: The row's label.
        function: A picklable function that returns the row's other columns.
        is_slow: Whether `--quick` omits the case.
    """

    name: str
    function: Callable[[], Row]
    is_slow: bool


def iter_memory_cases() -> Iterator[MemoryCase]:
    """Yield large rounds, long animations and long runs."""
    user_counts = {"random": (10_000, 100_000, 1_000_000), "strategic": (10_000,)}
    for agent_name, counts in user_counts.items():
        for n_users in counts:
            is_slow = agent_name != "random" or n_users > 10_000
            yield MemoryCase(
                f"{agent_name}, {n_users:,} users", partial(_time_round, agent_name, n_users), is_slow
            )
    yield MemoryCase("Platform, 100,000 users, 20,000 items", _time_platform_rounds, is_slow=True)
    for horizon in (10, 100):
        yield MemoryCase(f"animate, {horizon} rounds", partial(_time_animation, horizon), horizon > 10)
    for step_count in (10_000, 1_000_000):
        yield MemoryCase(f"{step_count:,} steps", partial(_run_soak_test, step_count), step_count > 10_000)


def measure_memory(case: MemoryCase) -> Row:
    """Run `case` in a new process, and return its row with the peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_track_peak_memory, case.function).result()


def _track_peak_memory(function: Callable[[], Row]) -> Row:
    _time_round("strategic", 400)  # Loads the libraries that PyTorch loads lazily.
    process = psutil.Process()
    is_finished = threading.Event()
    initial_bytes = process.memory_info().rss
    peak_bytes = initial_bytes

    def poll_memory() -> None:
        nonlocal peak_bytes
        while not is_finished.wait(_POLL_INTERVAL_SECONDS):
            peak_bytes = max(peak_bytes, process.memory_info().rss)

    threading.Thread(target=poll_memory, daemon=True).start()
    row = function()
    is_finished.set()
    return {"peak GB": peak_bytes / 1e9, "added GB": (peak_bytes - initial_bytes) / 1e9, **row}


def _time_round(agent_name: str, n_users: int) -> Row:
    """Time a reset, an action and a step, twice. The first time includes making the env."""
    start_time = time.perf_counter()
    env = gym.make(TOP_K_ID, n_users=n_users, n_items=n_users // 10, n_features=32, disable_env_checker=True)
    row = {}
    for column in ("first s", "second s"):
        action = perfrec_agents.make(agent_name, env).act(env.reset(seed=0)[0])
        row["reward"] = float(env.step(action)[1])
        row[column] = time.perf_counter() - start_time
        start_time = time.perf_counter()
    return row


def _time_platform_rounds() -> Row:
    """Time two rounds of `popular`. The first time includes making the world and fitting the recommender."""
    start_time = time.perf_counter()
    env = gym.make(PLATFORM_ID, n_users=100_000, n_items=20_000, disable_env_checker=True)
    agent = perfrec_agents.make("popular", env)
    observation, _ = env.reset(seed=0)
    row = {}
    for column in ("first s", "second s"):
        observation, reward, *_ = env.step(agent.act(observation))
        row["reward"] = float(reward)
        row[column] = time.perf_counter() - start_time
        start_time = time.perf_counter()
    return row


def _time_animation(horizon: int) -> Row:
    scenario = Scenario("Synthetic", SYNTHETIC_ID, {"horizon": horizon})
    entries = [Entry(name, name) for name in ("random", "centered")]
    start_time = time.perf_counter()
    with tempfile.TemporaryDirectory() as directory:
        animate(scenario, entries, Path(directory, "rounds.gif"))
    return {"first s": time.perf_counter() - start_time}


def _run_soak_test(step_count: int, n_envs: int = 100) -> Row:
    """Run four long episodes in each env, alternating random and extreme actions, and check for drift."""
    round_count = step_count // n_envs
    envs: Any = gym.make_vec(
        TOP_K_ID,
        n_envs,
        n_users=8,
        n_items=12,
        n_features=3,
        n_candidates=6,
        k=3,
        labels_per_user=4,
        horizon=round_count // 4,
        alpha=np.resize([0, 0.5, 2, np.inf], (n_envs, 1)),
    )
    envs.reset(seed=0)
    action_shape = envs.action_space.shape
    rng = np.random.default_rng(0)
    process = psutil.Process()
    invalid_observation_count = 0
    max_norm_error = 0.0
    warmed_up_bytes = 0
    for round_index in range(round_count):
        action = (
            rng.choice(_EXTREME_VALUES, action_shape) if round_index % 2 else rng.normal(size=action_shape)
        )
        observation = envs.step(action)[0]
        invalid_observation_count += observation not in envs.observation_space
        norms = np.linalg.norm(observation["item_features"], axis=-1)
        max_norm_error = max(max_norm_error, float(np.abs(norms - 1).max()))
        if round_index == round_count // 10:
            warmed_up_bytes = process.memory_info().rss
    return {
        "outside space": invalid_observation_count,
        "norm error": max_norm_error,
        "growth MB": (process.memory_info().rss - warmed_up_bytes) / 1e6,
    }
