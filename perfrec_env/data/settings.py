"""The settings of the pipeline that turns interactions into a world."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from perfrec_env import checks

PAPER_MIN_INTERACTIONS = 100
_FULL_CATALOG_MIN_INTERACTIONS = 5
_PAPER_TRAINING_THRESHOLD = 50
_DEFAULT_THRESHOLDS = (100, 50, 20, 10, 5)
_TARGET_USER_COUNT = 200


def format_option(name: str) -> str:
    """Spell an option for an error message, as a command-line flag and as a Python keyword."""
    return f"--{name.replace('_', '-')} ({name}= in Python)"


@dataclass(frozen=True)
class BuildSettings:
    """How a world is built from data. The list and feature defaults are the paper's (Appendix D).

    Attributes:
        min_interactions: Users with at least this many interactions get a candidate list. `None` means the
            threshold that `resolve_min_interactions` chooses.
        min_training_interactions: Users with at least this many train the ground-truth model.
            `None` means 50, or `min_interactions` if that is lower.
        n_candidates: The length of a list.
        max_features: Only this many of the commonest features are kept. Embeddings stay whole.
        positive_above: Rows rated at or below this are dislikes. With `None` those are the rows
            below half of the scale (one or two stars of five), or the 0s of a 0/1 outcome.
        build_seed: Seeds the negatives, the split and the ground-truth model.
        space: What an item's vector is: its `"columns"` in the item table, or `"learned"` from the
            interactions. `None` means the columns, if there is an item table.
        ground_truth: `"calibrated"`, or `"paper"` for Appendix D's network, under which every rating
            is an interaction unless `positive_above` says otherwise.
        full_catalog: Whether to build a world with a history and a click model in place of candidate lists.
            It keeps the users and items with `min_interactions`, which then defaults to 5.
    """

    min_interactions: int | None = None
    min_training_interactions: int | None = None
    n_candidates: int = 40
    max_features: int = 43
    positive_above: float | None = None
    build_seed: int = 0
    space: str | None = None
    ground_truth: str = "calibrated"
    full_catalog: bool = False

    def __post_init__(self) -> None:
        minimums = {"n_candidates": 1, "max_features": 2, "build_seed": 0}
        for name in ("min_interactions", "min_training_interactions"):
            if getattr(self, name) is not None:
                minimums[name] = 1
        for name, minimum in minimums.items():
            object.__setattr__(self, name, checks.validate_integer(name, getattr(self, name), minimum))
        if self.space is not None:
            checks.validate_choice("space", self.space, ("columns", "learned"))
        checks.validate_choice("ground_truth", self.ground_truth, ("calibrated", "paper"))
        if self.positive_above is not None:
            threshold = checks.validate_number("positive_above", self.positive_above, -math.inf)
            object.__setattr__(self, "positive_above", threshold)
        object.__setattr__(self, "full_catalog", checks.validate_flag("full_catalog", self.full_catalog))
        if self.full_catalog:
            self._validate_full_catalog()

    def _validate_full_catalog(self) -> None:
        for name in ("n_candidates", "min_training_interactions", "ground_truth"):
            if getattr(self, name) != getattr(BuildSettings, name):
                raise ValueError(
                    f"{format_option(name)} has no effect with {format_option('full_catalog')}, which has a "
                    "click model in place of labelled candidate lists. Remove one of them."
                )

    @classmethod
    def from_options(cls, options: Mapping[str, Any], other_names: Sequence[str] = ()) -> Self:
        """Create settings. The error for an unknown option lists the settings and `other_names`."""
        checks.validate_option_names(options, [*(field.name for field in fields(cls)), *other_names])
        return cls(**options)

    def with_paper_threshold(self) -> Self:
        """Return settings in which `min_interactions` defaults to the paper's 100, for MovieLens and Yelp."""
        return replace(self, min_interactions=self.interaction_threshold)

    @property
    def low_ratings_are_dislikes(self) -> bool:
        """Whether one or two stars of five count against an item when `positive_above` is not given."""
        return self.ground_truth != "paper"

    @property
    def interaction_threshold(self) -> int:
        """`min_interactions`, or else 5 for a full catalog and the paper's threshold for candidate lists."""
        default = _FULL_CATALOG_MIN_INTERACTIONS if self.full_catalog else PAPER_MIN_INTERACTIONS
        return self.min_interactions or default

    @property
    def training_threshold(self) -> int:
        """`min_training_interactions`, or its default."""
        return self.min_training_interactions or min(_PAPER_TRAINING_THRESHOLD, self.interaction_threshold)


def resolve_min_interactions(settings: BuildSettings, interaction_counts: NDArray[np.int64]) -> BuildSettings:
    """Choose `min_interactions` from the data, unless it is set.

    The default is the highest of 100, 50, 20, 10 and 5 that keeps 200 users, or half of the users if there
    are fewer than 400. It is 5 if none does, and for a full catalog.

    Args:
        settings: The settings of the build.
        interaction_counts: The number of interactions of each user, with shape `(user_count,)`.

    Returns:
        Settings in which `min_interactions` is an integer.
    """
    if settings.min_interactions is not None or settings.full_catalog:
        return replace(settings, min_interactions=settings.interaction_threshold)
    required_user_count = min(_TARGET_USER_COUNT, len(interaction_counts) / 2)
    for threshold in _DEFAULT_THRESHOLDS:
        if np.count_nonzero(interaction_counts >= threshold) >= required_user_count:
            break
    return replace(settings, min_interactions=threshold)
