"""The Gymnasium environment for recommendation when creators respond. Importing it registers the ids."""

from typing import Any

from perfrec_env import metrics, ranking
from perfrec_env.creators.best_response import audience, best_response, move_towards
from perfrec_env.dynamics.observation import observe
from perfrec_env.dynamics.rewards import measure
from perfrec_env.dynamics.rollout import rollout
from perfrec_env.dynamics.rules import EXTRA_METRICS, METRICS, make_rules
from perfrec_env.dynamics.step import feedback, rank, respond, score, step, update
from perfrec_env.envs.registry import register_envs
from perfrec_env.envs.single import PerformativeRecEnv
from perfrec_env.envs.vector import PerformativeRecVectorEnv
from perfrec_env.options import Option
from perfrec_env.state import Lists, Outcome, State
from perfrec_env.types import Behaviour, Creators, DiversityFn, Metric, Ranker, RelevanceFn, Rules, Update
from perfrec_env.worlds.world import World

__all__ = [
    "EXTRA_METRICS",
    "METRICS",
    "Behaviour",
    "Creators",
    "DiversityFn",
    "Lists",
    "Metric",
    "Option",
    "Outcome",
    "PerformativeRecEnv",
    "PerformativeRecVectorEnv",
    "Ranker",
    "RelevanceFn",
    "Rules",
    "State",
    "Update",
    "World",
    "audience",
    "best_response",
    "feedback",
    "make_rules",
    "measure",
    "metrics",
    "move_towards",
    "observe",
    "parallel_env",
    "rank",
    "ranking",
    "respond",
    "rollout",
    "score",
    "step",
    "update",
]


def parallel_env(env_id: str = "perfrec/Synthetic-v0", **options: Any) -> Any:
    """Create a PettingZoo `ParallelEnv` in which the platform and every creator are agents.

    Args:
        env_id: A registered id other than `Knobs-v0`.
        **options: The arguments of `gym.make`, but not `creators`.

    Returns:
        The env. Its agents are `platform` and `creator_0` to `creator_{n−1}`.

    Raises:
        ModuleNotFoundError: If the `pettingzoo` extra is not installed.
    """
    try:
        from perfrec_env.envs.parallel import PerformativeRecParallelEnv
    except ModuleNotFoundError as error:
        error.add_note("Install perfrec's pettingzoo extra, or: pip install pettingzoo")
        raise
    return PerformativeRecParallelEnv(env_id, **options)


register_envs()
