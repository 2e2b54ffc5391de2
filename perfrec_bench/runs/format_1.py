"""Migrates runs of format 1, which has no checksums and stores metrics by position."""

from dataclasses import replace

import numpy as np

from perfrec_bench.plans.records import Json
from perfrec_bench.runs.records import EvaluationResult, Manifest

_EXPOSURE_POINT_COUNT = 51
_METRICS = {
    "reward": ("Reward", None, None),
    "ndcg": ("NDCG", 0, 1),
    "diversity": ("Diversity", 0, 1),
    "relevance": ("Relevance", 0, None),
    "ndcg_before": ("NDCG before", 0, 1),
    "diversity_before": ("Diversity before", 0, 1),
    "useful_diversity": ("Useful diversity", 0, 1),
    "beta_entropy": ("Beta entropy", None, 0),
    "coverage": ("Coverage", 0, 1),
    "exposure_entropy": ("Exposure entropy", 0, None),
    "gini_diversity": ("Gini diversity", 0, 1),
}


def migrate_manifest(data: Json) -> Manifest:
    """Convert the contents of a format-1 `run.json`."""
    columns = {
        name: {"title": title, "low": low, "high": high} for name, (title, low, high) in _METRICS.items()
    }
    agents = [
        agent | {"fingerprints": {str(index): value for index, value in enumerate(agent["fingerprints"])}}
        for agent in data["settings"]["agents"]
    ]
    migrated = {
        "settings": data["settings"] | {"agents": agents},
        "machines": [data["machine"]],
        "cells": [case | {"family": case["entry"], "columns": columns} for case in data["cells"]],
    }
    return replace(Manifest.from_json(migrated), is_format_1=True)


def migrate_result(data: Json, episode_count: int) -> EvaluationResult:
    """Convert the contents of a format-1 result file that holds `episode_count` episodes."""
    scores = np.array(data["scores"], dtype=float).reshape(episode_count, -1, len(_METRICS))
    curves = np.array(data["exposure"], dtype=float).reshape(episode_count, _EXPOSURE_POINT_COUNT)
    return EvaluationResult(
        scores={name: scores[..., index].tolist() for index, name in enumerate(_METRICS)},
        episodes=[{"exposure": curve} for curve in curves.tolist()],
        privileged=False,
        seconds=float(data["seconds"]),
    )
