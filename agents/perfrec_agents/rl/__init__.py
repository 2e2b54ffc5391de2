"""Reinforcement learning: trainers, saved policies, and adapters for RL libraries.

Each name is imported on first use, so a library's extra is needed only by that library's helpers.
`TianshouVectorEnv` is exported too, but is not in `__all__`, since its extra is seldom installed.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from perfrec_agents.rl.graph_policy import GraphPolicy
    from perfrec_agents.rl.held_out import training_seeds
    from perfrec_agents.rl.knob_policy import KnobPolicy
    from perfrec_agents.rl.per_user import PerUserEncoder, PerUserVectorEnv
    from perfrec_agents.rl.recurrent_policy import RecurrentPolicy
    from perfrec_agents.rl.saved import TrainedPolicy, load_policy
    from perfrec_agents.rl.sb3 import PPO_SETTINGS, SharedPolicy
    from perfrec_agents.rl.tasks import Task, make_task
    from perfrec_agents.rl.tianshou_env import TianshouVectorEnv as TianshouVectorEnv
    from perfrec_agents.rl.torchrl_env import make_torchrl_env
    from perfrec_agents.rl.training import CurvePoint, train_policy
    from perfrec_agents.rl.vec_env import SB3VecEnv, make_per_user_vec_env, make_vec_env

__all__ = [
    "PPO_SETTINGS",
    "CurvePoint",
    "GraphPolicy",
    "KnobPolicy",
    "PerUserEncoder",
    "PerUserVectorEnv",
    "RecurrentPolicy",
    "SB3VecEnv",
    "SharedPolicy",
    "Task",
    "TrainedPolicy",
    "load_policy",
    "make_per_user_vec_env",
    "make_task",
    "make_torchrl_env",
    "make_vec_env",
    "train_policy",
    "training_seeds",
]

_NAMES_BY_MODULE = {
    "graph_policy": ["GraphPolicy"],
    "held_out": ["training_seeds"],
    "knob_policy": ["KnobPolicy"],
    "per_user": ["PerUserEncoder", "PerUserVectorEnv"],
    "recurrent_policy": ["RecurrentPolicy"],
    "saved": ["TrainedPolicy", "load_policy"],
    "sb3": ["PPO_SETTINGS", "SharedPolicy"],
    "tasks": ["Task", "make_task"],
    "tianshou_env": ["TianshouVectorEnv"],
    "torchrl_env": ["make_torchrl_env"],
    "training": ["CurvePoint", "train_policy"],
    "vec_env": ["SB3VecEnv", "make_per_user_vec_env", "make_vec_env"],
}


def __getattr__(name: str) -> Any:
    for module_name, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module_name}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
