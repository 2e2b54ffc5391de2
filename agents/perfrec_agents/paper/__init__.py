"""The learners of Eilat & Rosenfeld (ICML 2023), §3 and §6."""

from perfrec_agents.paper.learners import (
    Accuracy,
    BoundedGreedyLearner,
    Hybrid,
    MaxFlowLearner,
    MMRLearner,
    NonStrategic,
    PaperLearner,
    Strategic,
)

__all__ = [
    "Accuracy",
    "BoundedGreedyLearner",
    "Hybrid",
    "MMRLearner",
    "MaxFlowLearner",
    "NonStrategic",
    "PaperLearner",
    "Strategic",
]
