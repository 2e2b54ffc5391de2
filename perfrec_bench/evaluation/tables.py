"""Converts the scores of episodes to a table with a row for each seed and round."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict

import numpy as np
import numpy.typing as npt
import pandas as pd

from perfrec_bench.csv_files import deduplicate_names
from perfrec_env import Metric
from perfrec_env.metrics.standard import STANDARD_METRICS

LABEL_COLUMNS = ("env", "agent", "seed", "round", "score", "run", "ranker", "privileged", "world", "entry")
"""The columns of a results table that are not metrics."""
_STATISTICS_COLUMNS = ("other", "seeds", "runs")


class MetricDescription(TypedDict, total=False):
    """A metric's title, its bounds (None if infinite) and its direction, which older runs do not store."""

    title: str
    low: float | None
    high: float | None
    higher_is_better: bool | None


def describe_metrics(metrics: Iterable[Metric]) -> dict[str, MetricDescription]:
    """Return the JSON description of each metric, by name."""
    return {
        metric.name: MetricDescription(
            title=metric.title,
            low=float(metric.low) if math.isfinite(metric.low) else None,
            high=float(metric.high) if math.isfinite(metric.high) else None,
            higher_is_better=metric.higher_is_better,
        )
        for metric in metrics
    }


BUILT_IN_METRICS = describe_metrics(STANDARD_METRICS)
"""The metrics that every env has."""


def stack_rounds(round_scores: Sequence[Mapping[str, Any]]) -> dict[str, npt.NDArray[np.float64]]:
    """Stack each round's scores `(num_envs,)` into arrays `(num_envs, round_count)`."""
    return {name: np.stack([scores[name] for scores in round_scores], axis=1) for name in round_scores[0]}


def to_column_names[Value](values_by_metric: Mapping[str, Value]) -> dict[str, Value]:
    """Prefix with `metric_` each key that is also the name of a label column or of a statistic."""
    names = deduplicate_names([*LABEL_COLUMNS, *_STATISTICS_COLUMNS], values_by_metric, "metric_")
    return dict(zip(names, values_by_metric.values(), strict=True))


def build_score_table(seeds: Sequence[int], scores: Mapping[str, Any]) -> pd.DataFrame:
    """Return a row for each seed and round, from `scores` of shape `(len(seeds), round_count)`."""
    round_count = np.shape(scores["reward"])[1]
    labels = {
        "seed": np.repeat(seeds, round_count),
        "round": np.tile(np.arange(1, round_count + 1), len(seeds)),
    }
    return pd.DataFrame(labels | {name: np.ravel(values) for name, values in to_column_names(scores).items()})
