"""The observation and action spaces of one env."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Space

from perfrec_env.ops.draws import NORMAL_BOUND
from perfrec_env.types import Rules
from perfrec_env.worlds.synthetic import SyntheticGenerator
from perfrec_env.worlds.world import World


def get_list_length(source: World | SyntheticGenerator, rules: Rules) -> int:
    """Return `K`, the length of a candidate list. On a full catalog, a user's list is their slate."""
    return rules.k if rules.full_catalog else source.n_candidates


def create_observation_space(source: World | SyntheticGenerator, rules: Rules) -> Space[Any]:
    """Return the observation space for the sizes of `source`."""
    item_count = source.n_items
    list_shape = (source.n_users, get_list_length(source, rules))
    min_label, max_label = rules.relevance_fn.label_range
    max_noise = NORMAL_BOUND * rules.label_noise
    # Indices and masks are Boxes, since 2-D MultiDiscrete and MultiBinary spaces break RL libraries.
    spaces: dict[str, Space[Any]] = {
        "candidate_mask": Box(0, 1, list_shape, np.bool_),
        "candidates": Box(0, max(item_count - 1, 1), list_shape, np.int32),
        "item_features": Box(-1, 1, (item_count, source.n_features), np.float32),
        "label_mask": Box(0, 1, list_shape, np.bool_),
        "labels": Box(
            min(0.0, min_label - max_noise), max(1.0, max_label + max_noise), list_shape, np.float32
        ),
        "progress": Box(0, 1, (1,), np.float32),
    }
    if rules.full_catalog:
        spaces["item_ids"] = Box(0, item_count * (rules.horizon + 1), (item_count,), np.int64)
        spaces["item_mask"] = Box(0, 1, (item_count,), np.bool_)
        spaces["item_versions"] = Box(0, rules.horizon, (item_count,), np.int32)
    return Dict(spaces)


def create_action_space(source: World | SyntheticGenerator, rules: Rules) -> Box:
    """Return the space of `rules.action`, which has a row for each user."""
    if rules.action == "slates":
        return Box(-1, source.n_items - 1, (source.n_users, rules.k), np.int64)
    column_count = source.n_candidates if rules.action == "scores" else source.n_features
    return Box(-1, 1, (source.n_users, column_count), np.float32)
