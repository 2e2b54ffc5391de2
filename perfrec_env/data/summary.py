"""Summarizes a world as text: sizes, degrees, overlap, initial diversity and the ground truth's accuracy."""

import math
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array

from perfrec_env.data.log import BuildLog, format_count, format_examples
from perfrec_env.metrics import cosine_diversity
from perfrec_env.progress import escape_unprintable

_USERS_PER_CHUNK = 4096
_NAME_COLUMN_WIDTH = 23


class DescribableWorld(Protocol):
    """The attributes of a `World` that `describe` reads."""

    @property
    def item_features(self) -> NDArray[np.float32]:
        """`(n, d)`."""

    @property
    def candidates(self) -> NDArray[np.int32]:
        """`(m, K)` item indices."""

    @property
    def candidate_mask(self) -> NDArray[np.bool_]:
        """`(m, K)`, false on padding."""

    @property
    def interactions(self) -> csr_array[np.float32] | None:
        """The likes `(m, n)` of a full-catalog world."""

    @property
    def provenance(self) -> Mapping[str, Any]:
        """How the world was built."""

    @property
    def fingerprint(self) -> str:
        """The hash of the world's contents."""


def describe(world: DescribableWorld) -> str:
    """Return the summary of `world` that `perfrec world show` prints."""
    provenance = world.provenance
    n_items, n_features = world.item_features.shape
    rows = {
        "Source": str(provenance.get("source", "unknown")),
        "Fingerprint": world.fingerprint,
        "Users": f"{len(world.candidates):,}",
        "Items": f"{n_items:,}",
        "Features": f"{n_features:,}",
    }
    if feature_names := provenance.get("feature_names"):
        rows["Features"] += f": {format_examples(feature_names, 4)}"
    interactions = world.interactions
    if interactions is None:
        rows |= _describe_candidates(world)
    else:
        rows |= _describe_interactions(interactions)
    if coverage := format_coverage(provenance):
        rows["Data kept"] = coverage
    if (fraction := provenance.get("feature_variance_fraction")) is not None:
        rows["Features explain"] = f"{fraction:.0%} of the variance of click logits, apart from biases"
    rows["Ground-truth accuracy"] = format_quality(provenance)
    lines = [f"{name:<{_NAME_COLUMN_WIDTH}}{escape_unprintable(value)}" for name, value in rows.items()]
    return "\n".join([*lines, "", format_notes(provenance)]).strip()


def format_notes(provenance: Mapping[str, Any]) -> str:
    """Return what the build of a world with this `provenance` chose and dropped."""
    return BuildLog(provenance.get("chosen", []), provenance.get("dropped", [])).format_notes()


def format_coverage(provenance: Mapping[str, Any]) -> str:
    """Return how much of its data a full-catalog world kept, or an empty string for other worlds."""
    if not {"kept", "total"} <= set(provenance):
        return ""
    phrases = []
    for name in ("users", "items", "interactions"):
        kept = provenance["kept"][name]
        total = provenance["total"][name]
        phrases.append(f"{kept:,} of {total:,} {name} ({kept / total:.0%})")
    return ", ".join(phrases)


def format_quality(provenance: Mapping[str, Any]) -> str:
    """Return how well the ground truth of a world with this `provenance` predicts held-out likes."""
    if "kept" in provenance:
        return "run `perfrec world validate` to compare the click model with held-out likes"
    if not {"held_out_accuracy", "held_out_examples"} <= set(provenance):
        return "none: the labels were not learned from data"
    accuracy = provenance["held_out_accuracy"]
    example_count = provenance["held_out_examples"]
    if not example_count:
        return "unknown: there are too few interactions to hold any out"
    text = f"{accuracy:.3f} on {format_count(example_count, 'held-out example')}"
    if "held_out_auc" not in provenance:
        return f"{text}, overestimated since u* includes them: build the world again for an unbiased figure"
    text += f", AUC {provenance['held_out_auc']:.3f} against popularity's {provenance['popularity_auc']:.3f}"
    two_standard_errors = 1 / math.sqrt(example_count)
    if accuracy - 0.5 <= two_standard_errors:
        return f"{text} (not clearly above chance: the labels say little about these users)"
    return f"{text} (chance is 0.5)"


def _describe_candidates(world: DescribableWorld) -> dict[str, str]:
    n_users = len(world.candidates)
    list_lengths = world.candidate_mask.sum(axis=1)
    item_degrees = np.bincount(world.candidates[world.candidate_mask], minlength=len(world.item_features))
    overlap = (item_degrees * (item_degrees - 1)).sum() / max(n_users * (n_users - 1), 1)
    overlap_fraction = overlap / list_lengths.mean()
    return {
        "Items per user": _format_distribution(list_lengths),
        "Users per item": _format_distribution(item_degrees),
        "Overlap": f"two lists share {overlap:.2f} items on average ({overlap_fraction:.1%} of a list)",
        "Starting diversity": f"{_compute_list_diversity(world):.3f} within a list",
    }


def _describe_interactions(interactions: csr_array[np.float32]) -> dict[str, str]:
    item_degrees = np.bincount(interactions.indices, minlength=interactions.shape[1])
    return {
        "Candidates": "the full catalog",
        "Likes per user": _format_distribution(np.diff(interactions.indptr)),
        "Likes per item": _format_distribution(item_degrees),
    }


def _format_distribution(counts: NDArray[np.integer[Any]]) -> str:
    return (
        f"min {counts.min():,}, median {np.median(counts):g}, mean {counts.mean():.1f}, max {counts.max():,}"
    )


def _compute_list_diversity(world: DescribableWorld) -> float:
    """Return the mean cosine diversity of the candidate lists that are not empty."""
    total = 0.0
    for start in range(0, len(world.candidates), _USERS_PER_CHUNK):
        users = slice(start, start + _USERS_PER_CHUNK)
        items = torch.from_numpy(world.item_features[world.candidates[users]])
        total += float(cosine_diversity(items, torch.tensor(world.candidate_mask[users])).sum())
    return total / int(world.candidate_mask.any(axis=1).sum())
