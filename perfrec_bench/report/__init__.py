"""Turns a run into statistics, tables, figures and a page."""

from typing import TYPE_CHECKING

from perfrec_bench.lazy_imports import create_lazy_getattr

if TYPE_CHECKING:
    from perfrec_bench.report.animation import animate
    from perfrec_bench.report.impact_plots import plot_impact
    from perfrec_bench.report.plots import plot_performance_profiles, plot_sweep, plot_trade_off
    from perfrec_bench.report.round_plots import plot_rounds
    from perfrec_bench.report.statistics import interquartile_means, leaderboard, paired_differences
    from perfrec_bench.report.style import save_figure
    from perfrec_bench.report.summary import RunSummary
    from perfrec_bench.report.writing import write_report

__all__ = [
    "RunSummary",
    "animate",
    "interquartile_means",
    "leaderboard",
    "paired_differences",
    "plot_impact",
    "plot_performance_profiles",
    "plot_rounds",
    "plot_sweep",
    "plot_trade_off",
    "save_figure",
    "write_report",
]

__getattr__ = create_lazy_getattr(
    __name__,
    {
        "animation": ["animate"],
        "impact_plots": ["plot_impact"],
        "plots": ["plot_performance_profiles", "plot_sweep", "plot_trade_off"],
        "round_plots": ["plot_rounds"],
        "statistics": ["interquartile_means", "leaderboard", "paired_differences"],
        "style": ["save_figure"],
        "summary": ["RunSummary"],
        "writing": ["write_report"],
    },
)
