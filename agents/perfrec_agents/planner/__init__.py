"""A model-based agent that learns the env's dynamics and plans through them."""

from perfrec_agents.planner.agent import Planner

__all__ = ["Planner"]
