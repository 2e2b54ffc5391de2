"""Relevance models: label functions, fitted models, the click model, the judge and ridge estimates."""

from perfrec_env.relevance.click_model import ClickModel, create_click_model
from perfrec_env.relevance.fitted import KernelRelevance, LearnedRelevance
from perfrec_env.relevance.labels import DotLabels, ExponentiatedLabels, exponential_dot

__all__ = [
    "ClickModel",
    "DotLabels",
    "ExponentiatedLabels",
    "KernelRelevance",
    "LearnedRelevance",
    "create_click_model",
    "exponential_dot",
]
