"""Gradient-based trajectory optimization, shared by the planner and the reference agents."""

from perfrec_agents.optimization.adam import run_adam
from perfrec_agents.optimization.env_model import EnvModel, compute_next_state
from perfrec_agents.optimization.relaxation import ExitRelaxation, Relaxation
from perfrec_agents.optimization.simulation import DynamicsModel, Transition, compute_return
from perfrec_agents.optimization.trajectory import OptimizerConfig, optimize_plan

__all__ = [
    "DynamicsModel",
    "EnvModel",
    "ExitRelaxation",
    "OptimizerConfig",
    "Relaxation",
    "Transition",
    "compute_next_state",
    "compute_return",
    "optimize_plan",
    "run_adam",
]
