"""The groups of `perfrec speed`, each a list of measurements that produce one row of a table."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from perfrec_bench.speed import cases, peers
from perfrec_bench.speed.contention import measure_contention
from perfrec_bench.speed.growth import iter_growth_cases, measure_growth
from perfrec_bench.speed.memory import iter_memory_cases, measure_memory
from perfrec_bench.speed.timing import Case, Row, measure_case
from perfrec_env.checks import InsufficientResourcesError


@dataclass(frozen=True)
class SpeedSettings:
    """Which cases to measure, and how.

    Attributes:
        seconds: The time to measure each case for.
        name_filter: Only cases whose name contains this text are measured.
        quick: Whether to omit large and compiled cases.
        peer_rates: The rates of peers that were measured elsewhere, by the names in `peers`.
        release_directory: A checkout of release 0.1.0 to compare with.
    """

    seconds: float = 2.0
    name_filter: str = ""
    quick: bool = False
    peer_rates: Mapping[str, float] = field(default_factory=dict)
    release_directory: Path | None = None


def _measure_beside_peer(case: Case, settings: SpeedSettings) -> Row:
    if case.peer is not None and case.peer in settings.peer_rates:
        return measure_case(case, settings.seconds, settings.peer_rates[case.peer])
    with peers.open_peer(case.peer, settings.release_directory) as peer_workload:
        return measure_case(case, settings.seconds, peer_workload)


_GROUPS: dict[str, tuple[Callable[[], Iterator[Any]], Callable[[Any, SpeedSettings], Row]]] = {
    "headline": (cases.iter_headline_cases, _measure_beside_peer),
    "interfaces": (cases.iter_interface_cases, _measure_beside_peer),
    "agents": (cases.iter_agent_cases, _measure_beside_peer),
    "skills": (cases.iter_skill_cases, _measure_beside_peer),
    "platform": (cases.iter_platform_cases, _measure_beside_peer),
    "gpu": (cases.iter_gpu_cases, _measure_beside_peer),
    "busy": (cases.iter_contention_cases, lambda case, settings: measure_contention(case, settings.seconds)),
    "growth": (iter_growth_cases, lambda case, settings: measure_growth(case, settings.seconds)),
    "scale": (iter_memory_cases, lambda case, settings: measure_memory(case)),
}
"""For each group, the function that yields its cases and the function that measures one."""

GROUP_NAMES = tuple(_GROUPS)
"""The names of all groups."""
DEFAULT_GROUPS = ("headline", "interfaces", "agents")
"""The groups that `perfrec speed` runs if none is named."""


def get_measurements(group_name: str, settings: SpeedSettings) -> dict[str, Callable[[], Row]]:
    """List the measurements of a group, without running them.

    Args:
        group_name: One of `GROUP_NAMES`.
        settings: Which cases to measure, and how.

    Returns:
        For each selected case's name, a function that measures it and returns its row. If the machine lacks
        the memory or the compiler for a case, the row gives the reason in the column `not timed`.
    """
    iter_cases, measure = _GROUPS[group_name]

    def create_row(case: Any) -> Row:
        try:
            return {"case": case.name, **measure(case, settings)}
        except InsufficientResourcesError as error:
            first_sentence, _, _ = str(error).partition(". ")
            return {"case": case.name, "not timed": first_sentence}

    return {
        case.name: partial(create_row, case)
        for case in iter_cases()
        if settings.name_filter in case.name and not (settings.quick and case.is_slow)
    }
