"""An experiment's jobs: the launch of one policy, and the tests of one design."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from perfrec_bench.evaluation.tables import stack_rounds
from perfrec_bench.experiments.designs import CONTROL, REMAINDER, TREATMENT, DesignError
from perfrec_bench.experiments.intervals import Interval, compute_randomization_interval, compute_t_interval
from perfrec_bench.experiments.options import DesignOptions
from perfrec_bench.experiments.simulation import Arm, UnitTotals, simulate_tests


@dataclass(frozen=True)
class LaunchResult:
    """The result of a `LaunchJob`.

    Args:
        scores: The reward and each metric by name, as nested lists `[seed][round]`.
        privileged: Whether the policy could read hidden state.
    """

    scores: dict[str, list[list[float]]]
    privileged: bool


@dataclass(frozen=True)
class LaunchJob:
    """Runs whole episodes in which every user gets one arm's policy. The first three fields are `Job`'s."""

    key: str
    label: str
    uses_custom_code: bool
    arm: Arm
    seeds: Sequence[int]
    device: str | None

    def run(self) -> LaunchResult:
        """Run the episodes, and return their scores."""
        with self.arm.open_episodes(self.seeds, self.device) as runner:
            scores = stack_rounds([result.scores for result in runner.iter_rounds(runner.reset())])
        return LaunchResult({name: values.tolist() for name, values in scores.items()}, runner.privileged)


@dataclass(frozen=True)
class DesignResult:
    """The result of a `DesignJob`.

    Args:
        intervals: For each seed, the fields of an `Interval` by metric.
        unit_counts: For each seed, the number of measured units in the control and in the treatment.
        note: Why the design can't be run, in which case the lists are empty.
    """

    intervals: list[dict[str, Sequence[Any]]] = field(default_factory=list)
    unit_counts: list[list[int]] = field(default_factory=list)
    note: str = ""


@dataclass(frozen=True)
class DesignJob:
    """Runs and analyzes a test for each seed. The fields are those of `Job` and of `simulate_tests`."""

    key: str
    label: str
    uses_custom_code: bool
    arms: tuple[Arm, Arm]
    options: DesignOptions
    seeds: Sequence[int]
    stream: str
    device: str | None

    def run(self) -> DesignResult:
        """Run the tests, and return what an analyst would compute from each."""
        result = DesignResult()
        try:
            for totals in simulate_tests(self.arms, self.options, self.seeds, self.stream, self.device):
                measured = _select_measured_units(totals)
                result.intervals.append({name: self._analyze_metric(measured, name) for name in totals.sums})
                result.unit_counts.append(np.bincount(measured.groups).tolist())
        except DesignError as error:
            return DesignResult(note=str(error))
        return result

    def _analyze_metric(self, totals: UnitTotals, metric: str) -> Interval:
        means = totals.sums[metric] / totals.counts
        is_treated = totals.groups == TREATMENT
        if self.options.designs == ("switchback",):
            return compute_randomization_interval(means, is_treated)
        return compute_t_interval(means, totals.counts, is_treated)


def _select_measured_units(totals: UnitTotals) -> UnitTotals:
    is_measured = (totals.counts > 0) & (totals.groups != REMAINDER)
    groups = totals.groups[is_measured]
    if CONTROL not in groups or TREATMENT not in groups:
        raise DesignError("An arm has no user with any candidates, so there is nothing to compare.")
    sums = {name: values[is_measured] for name, values in totals.sums.items()}
    return UnitTotals(groups, totals.counts[is_measured], sums)
