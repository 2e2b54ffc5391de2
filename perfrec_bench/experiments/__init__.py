"""Simulates A/B tests of two policies, and compares what they measure with the effect of a launch."""

from typing import TYPE_CHECKING

from perfrec_bench.lazy_imports import create_lazy_getattr

if TYPE_CHECKING:
    from perfrec_bench.experiments.runner import run_experiment

__all__ = ["run_experiment"]

__getattr__ = create_lazy_getattr(__name__, {"runner": ["run_experiment"]})
