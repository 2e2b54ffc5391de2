"""Evaluates one policy on one env."""

import itertools
from collections.abc import Iterable
from typing import Any

import pandas as pd

from perfrec_bench.evaluation.episodes import EpisodeRunner
from perfrec_bench.evaluation.policies import prepare_policy
from perfrec_bench.evaluation.tables import build_score_table, describe_metrics, stack_rounds, to_column_names
from perfrec_bench.plans.plan import get_evaluation_seeds, validate_seeds
from perfrec_env.envs.base import BaseEnv

_DEFAULT_SEEDS = get_evaluation_seeds(10)


def evaluate(policy: Any, env: Any, seeds: Iterable[int] = _DEFAULT_SEEDS) -> pd.DataFrame:
    """Run one episode for each seed.

    Args:
        policy: An agent, an SB3 model (its deterministic action) or a function from observation to action.
        env: A perfrec env or native vector env, with any wrappers. On a vector env the policy gets batched
            observations, and `num_envs` seeds run at a time.
        seeds: The episode seeds. The default is the ten from 10**9.

    Returns:
        A row for each seed and round, with `seed`, `round` (from 1), `reward` and the env's metrics.

    Raises:
        ValueError: If an argument is invalid, or the policy was made for another env or trained on `seeds`.
    """
    base_env = getattr(env, "unwrapped", None)
    if not isinstance(base_env, BaseEnv):
        raise ValueError(
            f"{env!r} is not a perfrec env. Pass one from gym.make, or from gym.make_vec in its default mode."
        )
    seeds = validate_seeds(seeds)
    agent = prepare_policy(policy, env, seeds)
    batch_size = getattr(base_env, "num_envs", 1)
    tables = []
    for batch in itertools.batched(seeds, batch_size, strict=False):
        padding = batch[-1:] * (batch_size - len(batch))
        runner = EpisodeRunner(agent, env, batch + padding)
        scores = stack_rounds([result.scores for result in runner.iter_rounds(runner.reset())])
        tables.append(
            build_score_table(batch, {name: values[: len(batch)] for name, values in scores.items()})
        )
    table = pd.concat(tables, ignore_index=True)
    table.attrs["metrics"] = {"": to_column_names(describe_metrics(base_env.metrics.values()))}
    return table
