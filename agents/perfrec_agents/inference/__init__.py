"""Infers the creators' behaviour from how their items moved and exited."""

from perfrec_agents.inference.estimate import estimate_creators
from perfrec_agents.inference.results import Estimate, Fit

__all__ = ["Estimate", "Fit", "estimate_creators"]
