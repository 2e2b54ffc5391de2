"""The peers that cases are compared with: installed libraries, an earlier release, and external programs."""

import importlib
import importlib.util
import json
import os
import subprocess
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from perfrec_bench.speed import episodes
from perfrec_bench.speed.file_workloads import write_million_ratings
from perfrec_bench.speed.timing import Workload, create_workload
from perfrec_bench.speed.workloads import TOP_K_ID

SARDINE_RERANK = "SlateRerank-Static-v0"
SARDINE_TOP_K = "SlateTopK-Bored-v0"
IMPLICIT_FIT = "read_csv and implicit's ALS"
IMPLICIT_RECOMMEND = "implicit's recommend"
RELEASE_BATCH = "0.1.0's batch"
RELEASE_PLANNER = "0.1.0's planner"

# These run outside this environment, so the command line supplies their rates.
AUTHORS_SYNTHETIC = "authors' code, synthetic"
AUTHORS_REAL = "authors' code, 236 users"
RECSIM_BY_THREAD_COUNT = {1: "RecSim NG, one thread", 2: "RecSim NG, two threads"}
C_LOOP = "C loop"

_SARDINE_SLATES = {
    SARDINE_RERANK: np.arange(10),
    SARDINE_TOP_K: np.full(10, -1),  # -1 selects SARDINE's own top-k oracle.
}
_RELEASE_WORKLOADS = {
    RELEASE_BATCH: [episodes.create_vector_env_workload.__name__, TOP_K_ID, 64],
    RELEASE_PLANNER: [episodes.create_agent_workload.__name__, TOP_K_ID, "planner"],
}
_MODULES_BY_PACKAGE = {"sardine-rec": "sardine", "implicit": "implicit"}


def get_missing_packages() -> list[str]:
    """Return the names of the peers' packages that are not installed."""
    return [
        package for package, module in _MODULES_BY_PACKAGE.items() if not importlib.util.find_spec(module)
    ]


@contextmanager
def open_peer(name: str | None, release_directory: Path | None) -> Iterator[Workload | None]:
    """Set up and warm up a peer.

    Args:
        name: One of this module's peer names.
        release_directory: A checkout of release 0.1.0, if there is one.

    Yields:
        The peer's workload, or None if the peer is not available.
    """
    missing_packages = get_missing_packages()
    if name in _RELEASE_WORKLOADS and release_directory is not None:
        with _open_release_workload(release_directory, json.dumps(_RELEASE_WORKLOADS[name])) as workload:
            yield workload
    elif name in _SARDINE_SLATES and "sardine-rec" not in missing_packages:
        yield _create_sardine_workload(name)
    elif name == IMPLICIT_FIT and "implicit" not in missing_packages:
        yield _create_implicit_fit_workload()
    elif name == IMPLICIT_RECOMMEND and "implicit" not in missing_packages:
        yield _create_implicit_recommend_workload()
    else:
        yield None


@contextmanager
def _open_release_workload(release_directory: Path, workload_json: str) -> Iterator[Workload]:
    """Run `episodes` as a script that imports perfrec from `release_directory`."""
    python_path = os.pathsep.join([str(release_directory), str(release_directory / "agents")])
    with subprocess.Popen(
        [sys.executable, "-P", episodes.__file__, workload_json],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": python_path},
        text=True,
    ) as process:

        def run_in_subprocess() -> float:
            assert process.stdout is not None
            print(file=process.stdin, flush=True)
            unit_count = process.stdout.readline()
            if not unit_count:
                raise ValueError(
                    f"The release in {release_directory} failed with the error above. "
                    "Pass --release a checkout that runs in this environment."
                )
            return float(unit_count)

        run_in_subprocess()
        yield run_in_subprocess


def _create_sardine_workload(env_name: str) -> Workload:
    """Create a workload that counts the slates of an episode of SARDINE (Deffayet et al. 2024)."""
    importlib.import_module("sardine")
    env = gym.make(f"sardine/{env_name}")

    def run_episode() -> float:
        env.reset()
        slate_count = 0
        terminated = False
        while not terminated:
            _, _, terminated, _, _ = env.step(_SARDINE_SLATES[env_name])
            slate_count += 1
        return slate_count

    with warnings.catch_warnings(action="ignore"):  # Gymnasium's checker warns about its first steps.
        run_episode()
    return run_episode


def _fit_implicit_als(path: Path) -> tuple[Any, csr_matrix]:
    """Read a ratings file, and fit ALS with 32 factors, the number of features that perfrec learns."""
    ratings = pd.read_csv(path)
    pairs = ratings["user_id"].to_numpy(), ratings["item_id"].to_numpy()
    interactions = csr_matrix((np.ones(len(ratings), np.float32), pairs))
    with threadpool_limits(1, "blas"):  # implicit warns otherwise, since it has its own threads.
        model = importlib.import_module("implicit.cpu.als").AlternatingLeastSquares(32)
        model.fit(interactions, show_progress=False)
    return model, interactions


def _create_implicit_fit_workload() -> Workload:
    workload = create_workload(lambda: _fit_implicit_als(write_million_ratings()))
    workload()
    return workload


def _create_implicit_recommend_workload() -> Workload:
    """Create a workload that recommends 10 of 3,700 items to each of 6,000 users, on one thread."""
    model, interactions = _fit_implicit_als(write_million_ratings())
    model.num_threads = 1
    user_indices = np.arange(interactions.shape[0])
    return create_workload(lambda: model.recommend(user_indices, interactions, N=10))
