"""Evaluate policies, run benchmarks and report on them."""

from typing import TYPE_CHECKING

from perfrec_bench.lazy_imports import create_lazy_getattr

if TYPE_CHECKING:
    from perfrec_bench.evaluation.evaluation import evaluate
    from perfrec_bench.experiments.runner import run_experiment
    from perfrec_bench.exports.recording import record
    from perfrec_bench.plans.plan import Entry, Plan, Scenario
    from perfrec_bench.plans.suites import suite
    from perfrec_bench.plans.sweeps import read_sweep
    from perfrec_bench.report.animation import animate
    from perfrec_bench.report.impact_plots import plot_impact
    from perfrec_bench.report.plots import plot_performance_profiles, plot_sweep, plot_trade_off
    from perfrec_bench.report.round_plots import plot_rounds
    from perfrec_bench.report.statistics import interquartile_means, leaderboard, paired_differences
    from perfrec_bench.report.style import save_figure
    from perfrec_bench.report.writing import write_report
    from perfrec_bench.runs.merging import merge
    from perfrec_bench.runs.references import load_shipped_results
    from perfrec_bench.runs.results import load_results
    from perfrec_bench.runs.runner import RunFailed, run

__all__ = [
    "Entry",
    "Plan",
    "RunFailed",
    "Scenario",
    "animate",
    "evaluate",
    "interquartile_means",
    "leaderboard",
    "load_results",
    "load_shipped_results",
    "merge",
    "paired_differences",
    "plot_impact",
    "plot_performance_profiles",
    "plot_rounds",
    "plot_sweep",
    "plot_trade_off",
    "read_sweep",
    "record",
    "run",
    "run_experiment",
    "save_figure",
    "suite",
    "write_report",
]

__getattr__ = create_lazy_getattr(
    __name__,
    {
        "evaluation.evaluation": ["evaluate"],
        "experiments.runner": ["run_experiment"],
        "exports.recording": ["record"],
        "plans.plan": ["Entry", "Plan", "Scenario"],
        "plans.suites": ["suite"],
        "plans.sweeps": ["read_sweep"],
        "report.animation": ["animate"],
        "report.impact_plots": ["plot_impact"],
        "report.plots": ["plot_performance_profiles", "plot_sweep", "plot_trade_off"],
        "report.round_plots": ["plot_rounds"],
        "report.statistics": ["interquartile_means", "leaderboard", "paired_differences"],
        "report.style": ["save_figure"],
        "report.writing": ["write_report"],
        "runs.merging": ["merge"],
        "runs.references": ["load_shipped_results"],
        "runs.results": ["load_results"],
        "runs.runner": ["RunFailed", "run"],
    },
)


def __dir__() -> list[str]:
    return __all__
