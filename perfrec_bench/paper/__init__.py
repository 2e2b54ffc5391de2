"""Reproduces the experiments of Eilat & Rosenfeld (ICML 2023)."""

from perfrec_bench.paper.experiments import EXPERIMENTS
from perfrec_bench.paper.reproduce import reproduce

__all__ = ["EXPERIMENTS", "reproduce"]
