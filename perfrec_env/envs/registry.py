"""The registered ids. An id's version rises when its numbers change."""

import math
from typing import Any, Literal, NamedTuple

import gymnasium as gym

DEFAULT_ENV = "perfrec/SyntheticTopK-v0"
"""The default id of training, the benchmark and `Knobs-v0`."""
KNOBS_ID = "perfrec/Knobs-v0"
PLATFORM_ID = "perfrec/Platform-v0"


class Preset(NamedTuple):
    """The defaults of an id.

    Attributes:
        source: Where its world comes from.
        world_options: The options for building that world.
        rule_options: What differs from the defaults of `make_rules`, which are those of data worlds.
    """

    source: Literal["synthetic", "platform", "movielens", "yelp", "user"]
    world_options: dict[str, Any]
    rule_options: dict[str, Any]


_SKILL_RULES = {"reward": "useful", "diversity_weight": 2.0, "relevance_fn": "sigmoid", "k": 3}
"""What the ids of the standard suite share."""
_FEW_LABELS = {"labels_per_user": 4, "label_noise": 0.1}
_UNKNOWN_PREFERENCES = {"n_clusters": 1, "item_center": 0.0}
"""The users' mean preference is sampled for each world, and the items carry no information about it."""

PRESETS = {
    "Synthetic": Preset("synthetic", {}, {"alpha": 1.0, "labels_per_user": None}),
    "SyntheticTopK": Preset(
        "synthetic",
        {"n_items": 200, "n_features": 8, "n_candidates": 40, "preference_spread": 0.3},
        {"label_noise": 0.1},
    ),
    "Tiny": Preset(
        "synthetic",
        {"n_users": 3, "n_items": 6, "n_candidates": 4, "preference_spread": 1.0, "world_seed": 5},
        {"k": 2, "alpha": 1.0, "labels_per_user": None, "horizon": 2},
    ),
    "SlowCreators": Preset(
        "synthetic",
        {
            **_UNKNOWN_PREFERENCES,
            "n_users": 40,
            "n_items": 80,
            "n_features": 10,
            "n_candidates": 16,
            "preference_spread": 1.0,
        },
        {
            **_SKILL_RULES,
            **_FEW_LABELS,
            "horizon": 30,
            "alpha": 5.0,
            "diversity_weight": 3.0,
            "label_slope": 20.0,
            "label_offset": 0.6,
        },
    ),
    "Niches": Preset(
        "synthetic",
        {
            "n_users": 64,
            "n_items": 27,
            "n_features": 12,
            "n_candidates": 27,
            "n_clusters": 9,
            "main_share": 0.375,
            "preference_spread": 0.08,
            "item_spread": 0.16,
        },
        {
            **_SKILL_RULES,
            **_FEW_LABELS,
            "horizon": 24,
            "alpha": 8.0,
            "label_offset": 0.65,
            "audience": "shown",
            "exit_threshold": 0.085,
            "exit_rate": 0.6,
        },
    ),
    "Clicks": Preset(
        "synthetic",
        {
            **_UNKNOWN_PREFERENCES,
            "n_users": 48,
            "n_items": 60,
            "n_features": 6,
            "n_candidates": 40,
            "preference_spread": 1.0,
        },
        {
            **_SKILL_RULES,
            "k": 5,
            "horizon": 20,
            "alpha": math.inf,
            "label_slope": 8.0,
            "label_offset": 0.6,
            "feedback": "clicks",
        },
    ),
    "Competition": Preset(
        "synthetic",
        {
            **_UNKNOWN_PREFERENCES,
            "n_users": 40,
            "n_items": 40,
            "n_features": 6,
            "n_candidates": 12,
            "preference_spread": 0.6,
        },
        {
            **_SKILL_RULES,
            **_FEW_LABELS,
            "horizon": 12,
            "alpha": 1.0,
            "label_offset": 0.5,
            "creators": "drawn",
        },
    ),
    "MovieLens": Preset("movielens", {"ground_truth": "paper"}, {}),
    "Yelp": Preset("yelp", {"ground_truth": "paper"}, {}),
    "MovieLens-v1": Preset("movielens", {}, {}),
    "Yelp-v1": Preset("yelp", {}, {}),
    "World": Preset("user", {}, {}),
    "Platform": Preset(
        "platform",
        {"world_seed": 0},
        {"action": "slates", "feedback": "clicks", "audience": "clicked", "horizon": 30, "exit_rate": 0.1},
    ),
}


def register_envs() -> None:
    """Register every id with Gymnasium."""
    for name in PRESETS:
        gym.register(
            f"perfrec/{name}" if "-v" in name else f"perfrec/{name}-v0",
            entry_point="perfrec_env.envs.single:PerformativeRecEnv",
            vector_entry_point="perfrec_env.envs.vector:PerformativeRecVectorEnv",
            kwargs={"preset": name},
        )
    gym.register(
        KNOBS_ID,
        entry_point="perfrec_env.envs.knobs:KnobsEnv",
        vector_entry_point="perfrec_env.envs.knobs:KnobsVectorEnv",
    )


def get_standard_env_ids() -> list[str]:
    """Return the ids that make a `PerformativeRecEnv`: all but `Knobs-v0`, and any that users register."""
    return [
        env_id
        for env_id, spec in gym.registry.items()
        if _get_class_name(spec.entry_point) == "PerformativeRecEnv"
    ]


def _get_class_name(entry_point: Any) -> str:
    return str(getattr(entry_point, "__name__", entry_point)).rpartition(":")[2]
