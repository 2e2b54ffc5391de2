"""Baselines, the paper's learners, a planner and reference agents. Create one with `make(name, env)`."""

from perfrec_agents.base import Agent, BaseAgent, RegisteredAgent
from perfrec_agents.compatibility import check_compatibility
from perfrec_agents.inference.estimate import estimate_creators
from perfrec_agents.observation import Observation
from perfrec_agents.registry import AGENTS, get_default_agents, get_supported_agents, make

__all__ = [
    "AGENTS",
    "Agent",
    "BaseAgent",
    "Observation",
    "RegisteredAgent",
    "check_compatibility",
    "estimate_creators",
    "get_default_agents",
    "get_supported_agents",
    "make",
]
