"""The metrics as pure functions. They accept tensors, NumPy arrays or lists, and return tensors."""

from perfrec_env.metrics.accuracy import ndcg
from perfrec_env.metrics.catalog import (
    coverage,
    creator_diversity,
    exposure_entropy,
    gini_coefficient,
    gini_diversity,
    polarization,
)
from perfrec_env.metrics.diversity import beta_entropy, cosine_diversity, useful_diversity

__all__ = [
    "beta_entropy",
    "cosine_diversity",
    "coverage",
    "creator_diversity",
    "exposure_entropy",
    "gini_coefficient",
    "gini_diversity",
    "ndcg",
    "polarization",
    "useful_diversity",
]
