"""The sentences and tables that present an experiment, on the page and in the terminal."""

import math
from collections.abc import Hashable, Mapping
from typing import Any

from perfrec_bench.experiments.effects import TOLERANCE, ScenarioEffects
from perfrec_bench.experiments.schedule import ExperimentSchedule
from perfrec_bench.report.bootstrap import MIN_SEEDS
from perfrec_bench.report.tables import (
    MISSING_VALUE,
    Cell,
    ReportTable,
    Row,
    format_agent,
    format_estimate,
    format_metric,
)

EffectRow = Mapping[Hashable, Any]

DESIGN_TITLES = {
    "user": "User split",
    "cluster": "Cluster split",
    "catalog": "Catalog split",
    "switchback": "Switchback",
}
_MAX_RELIABLE_WRONG_RATE = 0.1


def get_metric_title(results: ScenarioEffects, metric: str) -> str:
    """Return the title of one of the scenario's metrics."""
    return results.jobs.case.record.columns[metric]["title"]


def format_arm_labels(schedule: ExperimentSchedule, results: ScenarioEffects) -> list[str]:
    """Return the names of the control and the treatment, with † if they are privileged."""
    return list(map(format_agent, schedule.labels, results.privileged, strict=True))


def get_effect_rows(results: ScenarioEffects, metric: str) -> list[EffectRow]:
    """Return the row of each design for `metric`."""
    return list(results.effects[results.effects["metric"] == metric].to_dict("records"))


def recommend_design(results: ScenarioEffects, metric: str) -> EffectRow | None:
    """Return the row of the design that least often picks the worse policy, or None if none could be run.

    Ties go to the smallest error, which also decides if the launch has no clear effect.

    Args:
        results: The scenario's results.
        metric: The metric that the decision is based on.

    Returns:
        A row of `results.effects`, or None.
    """
    rows = [row for row in get_effect_rows(results, metric) if not math.isnan(row["estimate"])]
    return min(
        rows, key=lambda row: (_has_clear_effect(row) * row["wrong_decision_rate"], row["rmse"]), default=None
    )


def describe_conclusion(schedule: ExperimentSchedule, results: ScenarioEffects) -> str:
    """Return one sentence: what a test would have said, what the launch would do, and which design to use."""
    control, treatment = format_arm_labels(schedule, results)
    rows = get_effect_rows(results, schedule.metric)
    launch = (
        f"launching {treatment} in place of {control} changes {schedule.metric} by "
        f"{rows[0]['launch_effect']:+z.3f}"
    )
    best = recommend_design(results, schedule.metric)
    if best is None:
        return f"No design could be run, but {launch}."
    usual = next(row for row in rows if not math.isnan(row["estimate"]))
    has_wrong_sign = _has_clear_effect(usual) and usual["estimate"] * usual["launch_effect"] < 0
    test = f"A {DESIGN_TITLES[usual['design']].lower()} would have measured {usual['estimate']:+z.3f}"
    return f"{test}, {'but' if has_wrong_sign else 'and'} {launch}; {_describe_advice(best)}."


def _describe_advice(best: EffectRow) -> str:
    design = DESIGN_TITLES[best["design"]].lower()
    if best["seeds"] < MIN_SEEDS:
        return f"comparing the designs takes at least {MIN_SEEDS} seeds"
    if not _has_clear_effect(best):
        return f"neither policy is clearly better, and the {design} has the smallest error"
    wrong_count = round(best["wrong_decision_rate"] * best["seeds"])
    if best["wrong_decision_rate"] > _MAX_RELIABLE_WRONG_RATE:
        return (
            f"no design tried is reliable, since even the {design} picked the worse policy in {wrong_count} "
            f"of {best['seeds']} tests"
        )
    right_count = best["seeds"] - wrong_count
    advice = f"use the {design}, which picked the better policy in {right_count} of {best['seeds']} tests"
    is_biased = best["bias_low"] > 0 or best["bias_high"] < 0
    return f"{advice} (with a bias of {best['bias']:+z.3f})" if is_biased else advice


def _has_clear_effect(row: EffectRow) -> bool:
    """Return whether the launch effect is non-zero, and its interval, if it has one, excludes 0."""
    contains_zero = row["launch_effect_low"] <= 0 <= row["launch_effect_high"]
    return bool(abs(row["launch_effect"]) > TOLERANCE and not contains_zero)


def describe_notes(results: ScenarioEffects, metric: str) -> list[str]:
    """Return a sentence for each design that could not be run, or has no valid interval."""
    sentences = []
    for row in get_effect_rows(results, metric):
        if row["note"]:
            problem = "was not run" if math.isnan(row["estimate"]) else "has no interval"
            sentences.append(f"The {DESIGN_TITLES[row['design']].lower()} {problem}. {row['note']}")
    return sentences


def create_design_table(results: ScenarioEffects, metric: str) -> ReportTable:
    """Return the table of the designs for `metric`, with the recommended one highlighted."""
    best = recommend_design(results, metric)
    effect_rows = get_effect_rows(results, metric)
    rows = []
    for row in effect_rows:
        cells = [
            format_metric(row, "estimate", signed=True),
            format_metric(row, "bias", signed=True),
            format_estimate(row["spread"]),
            _format_rate(row["coverage"]),
            _format_rate(row["wrong_decision_rate"]),
        ]
        is_best = best is not None and row["design"] == best["design"]
        rows.append(Row(DESIGN_TITLES[row["design"]], cells, highlighted=is_best))
    launch_effect = format_metric(effect_rows[0], "launch_effect", signed=True)
    columns = ["Estimate", "Bias", "Spread", "Covers launch", "Wrong pick"]
    return ReportTable(
        f"{get_metric_title(results, metric)}: launch effect {launch_effect}", columns, rows, "Design"
    )


def create_launch_table(results: ScenarioEffects) -> ReportTable:
    """Return the table of every metric under both launches."""
    rows = []
    for row in results.launch.to_dict("records"):
        cells = [
            format_estimate(row["control"]),
            format_estimate(row["treatment"]),
            format_metric(row, "launch_effect", signed=True),
        ]
        rows.append(Row(get_metric_title(results, row["metric"]), cells))
    return ReportTable(
        "Every metric after a launch", ["Control", "Treatment", "Launch effect"], rows, "Metric"
    )


def _format_rate(rate: float) -> Cell:
    return Cell(MISSING_VALUE if math.isnan(rate) else f"{rate:.0%}")
