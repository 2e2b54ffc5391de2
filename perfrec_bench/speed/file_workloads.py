"""Workloads that build, save and load worlds, write reports and run experiments."""

import os
import tempfile
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest import mock

import gymnasium as gym
import numpy as np
import pandas as pd

from perfrec_bench.experiments.runner import run_experiment
from perfrec_bench.plans.plan import Entry, Plan, Scenario
from perfrec_bench.report.writing import write_report
from perfrec_bench.runs.runner import run
from perfrec_bench.speed.timing import Workload, create_workload
from perfrec_bench.speed.workloads import TOP_K_ID
from perfrec_env import World

_RATINGS_PER_USER = 100


def create_from_arrays_workload(**options: Any) -> Workload:
    """Create a workload that calls `World.from_arrays` on a synthetic world with these `options`."""
    world = gym.make(TOP_K_ID, world_seed=0, **options).get_wrapper_attr("world")
    return create_workload(
        partial(World.from_arrays, world.item_features, world.candidates, world.preferences)
    )


def create_save_and_load_workload(**options: Any) -> Workload:
    """Create a workload that saves and loads a synthetic world with these `options`."""
    world = gym.make(TOP_K_ID, world_seed=0, **options).get_wrapper_attr("world")

    def save_and_load() -> None:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "synthetic.world")
            world.save(path)
            World.load(path)

    return create_workload(save_and_load)


def create_from_ratings_workload(n_users: int = 200, n_items: int = 200, n_features: int = 8) -> Workload:
    """Create a workload that counts the ratings from which it builds a world, 100 for each of `n_users`."""
    world = World.synthetic(
        n_users=n_users, n_items=n_items, n_features=n_features, n_candidates=_RATINGS_PER_USER
    )
    user_ids = np.arange(n_users).repeat(_RATINGS_PER_USER)
    ratings = pd.DataFrame({"user_id": user_ids, "item_id": world.candidates.ravel()})
    items = pd.DataFrame(world.item_features).add_prefix("x").rename_axis("item_id").reset_index()
    return create_workload(partial(build_without_cache, ratings, items), len(ratings))


def create_million_ratings_workload() -> Workload:
    """Create a workload that builds a world from the file of `write_million_ratings`."""
    return create_workload(partial(build_without_cache, write_million_ratings()))


@cache
def write_million_ratings() -> Path:
    """Write a synthetic CSV of the size of MovieLens 1M with skewed popularity, and return its path."""
    n_users = 6000
    n_items = 3700
    rating_count = 10**6
    rng = np.random.default_rng(0)
    utilities = rng.normal(size=(n_users, 8)) @ rng.normal(size=(8, n_items)) / 3
    user_biases = rng.normal(size=(n_users, 1))
    item_biases = rng.normal(size=n_items)
    utilities += user_biases + item_biases + rng.gumbel(size=utilities.shape)
    rated_pairs = np.argpartition(-utilities, rating_count, axis=None)[:rating_count]
    user_ids, item_ids = np.divmod(rated_pairs, n_items)
    ratings = rng.choice([2, 3, 4, 4, 5], rating_count)
    path = Path(_get_temporary_directory().name, "ratings.csv")
    pd.DataFrame({"user_id": user_ids, "item_id": item_ids, "rating": ratings}).to_csv(path, index=False)
    return path


def create_report_workload(scenario_count: int, seed_count: int) -> Workload:
    """Create a workload that writes the report of four agents on `scenario_count` × `seed_count` episodes."""
    scenarios = [
        Scenario(f"α={alpha}", TOP_K_ID, {"alpha": alpha, "n_users": 20}) for alpha in range(scenario_count)
    ]
    entries = [Entry(name, name) for name in ("random", "centered", "contrarian", "true_preferences")]
    output_directory = tempfile.mkdtemp(dir=_get_temporary_directory().name)
    run(Plan(scenarios, entries, range(seed_count)), output_directory, workers=1)
    return create_workload(partial(write_report, output_directory))


def create_experiment_workload(**options: Any) -> Workload:
    """Create a workload that runs all four A/B designs on two seeds of an env with these `options`."""
    scenario = Scenario("SyntheticTopK", TOP_K_ID, options)
    experiment = partial(run_experiment, "centered", "contrarian", scenario, seeds=range(2), workers=1)
    return create_workload(experiment)


@cache
def _get_temporary_directory() -> tempfile.TemporaryDirectory[str]:
    """Return a directory that is deleted when the process exits."""
    return tempfile.TemporaryDirectory()


def build_without_cache(*tables: Any, **options: Any) -> World:
    """Call `World.from_ratings` with an empty cache, so that it fits its models and leaves no files."""
    with tempfile.TemporaryDirectory() as directory, mock.patch.dict(os.environ, PERFREC_CACHE=directory):
        return World.from_ratings(*tables, print_notes=False, **options)
