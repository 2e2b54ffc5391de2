"""The growth of a workload's running time when one size is multiplied by ten."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from perfrec_bench.speed import workloads
from perfrec_bench.speed.timing import Case, Row, Workload, measure_case


class GrowthCase(NamedTuple):
    """A workload to time at `size` and at ten times that.

    Attributes:
        name: The row's label.
        create_workload: Creates the workload for a size.
        size: The smaller size.
        target_ratio: The largest acceptable ratio of the two times.
        is_slow: Whether `--quick` omits the case.
    """

    name: str
    create_workload: Callable[[int], Workload]
    size: int
    target_ratio: float = 12
    is_slow: bool = False


def iter_growth_cases() -> Iterator[GrowthCase]:
    """Yield a case for each size that users commonly raise."""
    for n_users in (1000, 10_000, 100_000):
        yield GrowthCase(f"step, from {n_users:,} users", _vary_users, n_users, is_slow=n_users > 1000)
    yield GrowthCase("centered, from 154 features", partial(_vary_features, "centered", {}), 154)
    one_epoch = partial(_vary_features, "strategic", {"epochs": 1})
    yield GrowthCase("strategic with one epoch, from 154 features", one_epoch, 154)
    # MMR is quadratic: each of the k selections is compared with each of the K candidates.
    yield GrowthCase("mmr, from K=40 and k=5", _vary_candidates, 40, target_ratio=100)


def measure_growth(case: GrowthCase, seconds: float) -> Row:
    """Return the time of one call at both sizes, from alternating windows that last `seconds` in total."""
    large_workload = case.create_workload(10 * case.size)
    large_workload()
    row = measure_case(
        Case(case.name, "calls", partial(case.create_workload, case.size)), seconds, large_workload
    )
    return {
        "s": 1 / row["rate"],
        "at ten times, s": 1 / row["peer rate"],
        "times as long": row["ratio"],
        "target": case.target_ratio,
    }


def _vary_users(n_users: int) -> Workload:
    return workloads.create_step_workload(n_users=n_users, n_items=n_users // 10, n_features=32)


def _vary_features(agent_name: str, agent_options: dict[str, Any], n_features: int) -> Workload:
    return workloads.create_first_action_workload(agent_name, agent_options, n_features=n_features)


def _vary_candidates(n_candidates: int) -> Workload:
    return workloads.create_step_workload(
        ranker="mmr", n_users=1000, n_items=2000, n_candidates=n_candidates, k=n_candidates // 8
    )
