"""The designs: each randomly assigns its units, which are users, clusters or periods, to the arms."""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from perfrec_bench.experiments.clustering import find_components, partition_users
from perfrec_bench.experiments.options import DesignOptions
from perfrec_env.data.dataset import BoolArray, IndexArray

CONTROL = 0
TREATMENT = 1
REMAINDER = 2
"""What an unequal catalog split leaves over. It gets the larger arm's policy, and is not measured."""

_DEFAULT_CLUSTER_COUNT = 10
_MAX_COMPONENT_FRACTION = 1 / 3


class DesignError(ValueError):
    """Raised when a design can't be run in a scenario. The message becomes the design's note."""


@dataclass(frozen=True)
class Assignment:
    """Which group serves each user in each of the `T` rounds of one test.

    Attributes:
        units: The index of the unit that each round and user belongs to, `(T, m)`.
        unit_groups: Each unit's group: `CONTROL`, `TREATMENT` or `REMAINDER`.
        is_measured: Whether each round counts towards the estimate, `(T,)`.
        item_groups: The only group that may show each item, `(n,)`, or None if the catalog is shared.
    """

    units: IndexArray
    unit_groups: IndexArray
    is_measured: BoolArray
    item_groups: IndexArray | None = None

    def get_user_groups(self, round_index: int) -> IndexArray:
        """Return each user's group `(m,)` in a round."""
        return np.asarray(self.unit_groups[self.units[round_index]])


def assign_units(options: DesignOptions, graph: csr_array[Any], seed: int, stream: str) -> Assignment:
    """Randomize one test.

    Args:
        options: Resolved options with one design.
        graph: The public graph of users × items: the candidate lists, or a platform's history.
        seed: The episode seed.
        stream: A name that selects random numbers independent of the world's and of other streams'.

    Returns:
        The assignment.

    Raises:
        DesignError: If an arm would have no unit.
    """
    rng = np.random.default_rng([seed, zlib.crc32(f"assignment {stream}".encode())])
    (design,) = options.designs
    return _ASSIGNERS[design](options, graph, rng)


def _assign_users(options: DesignOptions, graph: csr_array[Any], rng: np.random.Generator) -> Assignment:
    user_count = graph.shape[0]
    groups = _sample_groups(user_count, options.treated_fraction, "users", rng)
    return _create_constant_assignment(options, np.arange(user_count), groups)


def _assign_clusters(options: DesignOptions, graph: csr_array[Any], rng: np.random.Generator) -> Assignment:
    has_edges = np.diff(graph.indptr) > 0
    connected_clusters = _find_clusters(options, graph[np.flatnonzero(has_edges)])
    cluster_count = int(connected_clusters.max()) + 1
    clusters = np.zeros(len(has_edges), np.int64)
    clusters[has_edges] = connected_clusters
    clusters[~has_edges] = np.arange(np.count_nonzero(~has_edges)) % cluster_count
    groups = _sample_groups(cluster_count, options.treated_fraction, "clusters", rng)
    return _create_constant_assignment(options, clusters, groups)


def _find_clusters(options: DesignOptions, graph: csr_array[Any]) -> IndexArray:
    """Use the connected components, which share no item, if each arm gets two and none of them dominates."""
    user_count = graph.shape[0]
    if user_count < (options.cluster_count or 2):
        raise DesignError(f"{user_count} users can't form {options.cluster_count or 2} clusters.")
    if options.cluster_count is not None:
        return partition_users(graph, options.cluster_count)
    smaller_fraction = min(options.treated_fraction, 1 - options.treated_fraction)
    minimum_count = math.ceil(round(2 / smaller_fraction, 6))
    components = find_components(graph)
    sizes = np.bincount(components)
    if len(sizes) >= minimum_count and sizes.max() <= _MAX_COMPONENT_FRACTION * user_count:
        return components
    return partition_users(graph, min(max(_DEFAULT_CLUSTER_COUNT, minimum_count), user_count))


def _assign_catalog(options: DesignOptions, graph: csr_array[Any], rng: np.random.Generator) -> Assignment:
    """Give both arms equally many users and items, since a larger catalog alone would raise the metrics."""
    fraction = min(options.treated_fraction, 1 - options.treated_fraction)

    def sample_equal_groups(count: int, noun: str) -> IndexArray:
        arm_size = min(round(fraction * count), count // 2)
        if not arm_size:
            raise DesignError(_describe_empty_arm(count, options.treated_fraction, noun))
        if fraction == 0.5:  # With an odd count, a random arm gets one more.
            return rng.permutation((np.arange(count) + rng.integers(2)) % 2)
        sizes = [arm_size, arm_size, count - 2 * arm_size]
        return rng.permutation(np.repeat([CONTROL, TREATMENT, REMAINDER], sizes))

    user_count, item_count = graph.shape
    user_groups = sample_equal_groups(user_count, "users")
    assignment = _create_constant_assignment(options, np.arange(user_count), user_groups)
    return replace(assignment, item_groups=sample_equal_groups(item_count, "items"))


def _assign_periods(options: DesignOptions, graph: csr_array[Any], rng: np.random.Generator) -> Assignment:
    """The rounds after the last complete period are not run."""
    assert options.duration is not None
    assert options.period is not None
    assert options.washout is not None
    period_count = options.duration // options.period
    groups = _sample_groups(period_count, options.treated_fraction, "periods", rng)
    periods, offsets = np.divmod(np.arange(period_count * options.period), options.period)
    units = np.broadcast_to(periods[:, None], (len(periods), graph.shape[0]))
    return Assignment(units, groups, is_measured=offsets >= options.washout)


def _create_constant_assignment(options: DesignOptions, units: IndexArray, groups: IndexArray) -> Assignment:
    """Return the assignment in which each user stays in their unit of `units (m,)`."""
    assert options.duration is not None
    units_by_round = np.broadcast_to(units, (options.duration, len(units)))
    return Assignment(units_by_round, groups, is_measured=np.ones(options.duration, bool))


def _sample_groups(count: int, treated_fraction: float, noun: str, rng: np.random.Generator) -> IndexArray:
    """Treat a uniformly random subset of `count` units, whose size is the nearest to `treated_fraction`."""
    treated_count = round(treated_fraction * count)
    if treated_count in (0, count):
        raise DesignError(_describe_empty_arm(count, treated_fraction, noun))
    return rng.permutation(np.repeat([CONTROL, TREATMENT], [count - treated_count, treated_count]))


def _describe_empty_arm(count: int, treated_fraction: float, noun: str) -> str:
    return f"Too few {noun} ({count}): treated_fraction={treated_fraction:g} leaves an arm without any."


_ASSIGNERS: dict[str, Callable[[DesignOptions, csr_array[Any], np.random.Generator], Assignment]] = {
    "user": _assign_users,
    "cluster": _assign_clusters,
    "catalog": _assign_catalog,
    "switchback": _assign_periods,
}
