"""Compares each test's estimate with the launch effect on the same seed, and summarizes over seeds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from perfrec_bench.experiments.intervals import Interval, widen_to_null_spread
from perfrec_bench.experiments.jobs import DesignJob, DesignResult, LaunchJob, LaunchResult
from perfrec_bench.experiments.schedule import ScenarioJobs
from perfrec_bench.report.bootstrap import FloatArray, bootstrap_statistic
from perfrec_bench.runs.store import JobStore

TOLERANCE = 1e-6
"""Differences up to this size are float32 rounding errors, and count as 0."""


@dataclass(frozen=True)
class ScenarioEffects:
    """The results of one scenario. docs/experiments.md defines the tables' columns.

    Attributes:
        jobs: Its settings.
        launch_scores: For the control and the treatment, each metric by name, `(seed_count, horizon)`.
        privileged: Whether the control and the treatment could read hidden state.
        launch: A row for each metric, with its launch effect.
        tests: A row for each design, user metric and seed.
        effects: A row for each design and user metric.
    """

    jobs: ScenarioJobs
    launch_scores: list[dict[str, FloatArray]]
    privileged: list[bool]
    launch: pd.DataFrame
    tests: pd.DataFrame
    effects: pd.DataFrame


def read_effects(jobs: ScenarioJobs, store: JobStore) -> ScenarioEffects:
    """Compute a scenario's tables from the results of its `jobs`, all of which must be in `store`."""
    launch_results = [_read_results(arm_jobs, LaunchResult, store) for arm_jobs in jobs.launches]
    control_scores, treatment_scores = (
        {name: np.concatenate([result.scores[name] for result in results]) for name in results[0].scores}
        for results in launch_results
    )
    scenario_name = jobs.case.record.env
    launch_effects = {}
    launch_rows = []
    for metric in control_scores:
        launch_effects[metric] = (treatment_scores[metric] - control_scores[metric]).mean(axis=1)
        row = {
            "env": scenario_name,
            "metric": metric,
            "control": control_scores[metric].mean(),
            "treatment": treatment_scores[metric].mean(),
        }
        launch_rows.append(row | _summarize_mean("launch_effect", launch_effects[metric]))

    test_tables = []
    effect_rows = []
    for design in jobs.tests:
        result = _merge_results(jobs.tests[design], store)
        null_result = _merge_results(jobs.null_tests[design], store) if design in jobs.null_tests else None
        for metric in jobs.user_metrics:
            labels = {"env": scenario_name, "design": design, "metric": metric}
            tests = _create_test_table(result, null_result, metric, jobs.case.seeds)
            tests["launch_effect"] = launch_effects[metric]
            higher_is_better = jobs.case.record.columns[metric].get("higher_is_better") is not False
            effect_rows.append(labels | _summarize_tests(tests, higher_is_better))
            test_tables.append(pd.DataFrame(labels | dict(tests.items())))
    return ScenarioEffects(
        jobs=jobs,
        launch_scores=[control_scores, treatment_scores],
        privileged=[any(result.privileged for result in results) for results in launch_results],
        launch=pd.DataFrame(launch_rows),
        tests=pd.concat(test_tables, ignore_index=True),
        effects=pd.DataFrame(effect_rows),
    )


def _read_results[Result](
    jobs: Sequence[LaunchJob | DesignJob], result_type: type[Result], store: JobStore
) -> list[Result]:
    results = []
    for job in jobs:
        result = store.read_result(job.key, result_type)
        if result is None:
            raise ValueError(f"{store.get_result_path(job.key)} is missing or corrupt. Repeat the command.")
        results.append(result)
    return results


def _merge_results(jobs: Sequence[DesignJob], store: JobStore) -> DesignResult:
    """Concatenate the batches. If the design can't run on some seed, the others would be a biased sample."""
    merged = DesignResult()
    for result in _read_results(jobs, DesignResult, store):
        if result.note:
            return result
        merged.intervals.extend(result.intervals)
        merged.unit_counts.extend(result.unit_counts)
    return merged


def _create_test_table(
    result: DesignResult, null_result: DesignResult | None, metric: str, seeds: Sequence[int]
) -> pd.DataFrame:
    note = result.note or (null_result.note if null_result else "")
    if note:
        intervals = [Interval(math.nan, note=note)] * len(seeds)
        unit_counts = [[0, 0]] * len(seeds)
    else:
        intervals = [Interval(*by_metric[metric]) for by_metric in result.intervals]
        unit_counts = result.unit_counts
        if null_result is not None:
            null_estimates = np.array(
                [Interval(*by_metric[metric]).estimate for by_metric in null_result.intervals]
            )
            intervals = [widen_to_null_spread(interval, null_estimates) for interval in intervals]
    table = pd.DataFrame(intervals)
    table.insert(0, "seed", list(seeds))
    table[["control_units", "treatment_units"]] = unit_counts
    return table


def _summarize_tests(tests: pd.DataFrame, higher_is_better: bool) -> dict[str, Any]:
    estimates = tests["estimate"].to_numpy()
    launch_effects = tests["launch_effect"].to_numpy()
    errors = estimates - launch_effects

    # A test picks the treatment if it measures a gain. No pick is wrong where the launch changes nothing.
    direction = 1 if higher_is_better else -1
    picks_treatment = direction * estimates > TOLERANCE
    is_wrong = np.where(picks_treatment, 1, -1) * direction * launch_effects < -TOLERANCE
    is_wrong = np.where(np.isnan(estimates), np.nan, is_wrong)

    with_interval = tests.dropna(subset="low")
    low = with_interval["low"] - TOLERANCE
    high = with_interval["high"] + TOLERANCE
    return {
        **_summarize_mean("estimate", estimates),
        **_summarize_mean("launch_effect", launch_effects),
        **_summarize_mean("bias", errors),
        "spread": tests["estimate"].std(),
        "rmse": np.sqrt(np.mean(errors**2)),
        "coverage": with_interval["launch_effect"].between(low, high).mean(),
        "significant_rate": ((low > 0) | (high < 0)).mean(),
        "wrong_decision_rate": is_wrong.mean(),
        "interval_width": (with_interval["high"] - with_interval["low"]).mean(),
        "units": (tests["control_units"] + tests["treatment_units"]).mean(),
        "seeds": len(tests),
        "note": next(filter(None, tests["note"]), ""),
    }


def _summarize_mean(name: str, values: FloatArray) -> dict[str, float]:
    """Return the mean of `values` as `name`, and its 95% interval as `name_low` and `name_high`."""
    mean, low, high = map(float, bootstrap_statistic(values[None]).compute_interval())
    return {name: mean, f"{name}_low": low, f"{name}_high": high}
