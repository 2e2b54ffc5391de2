"""The episode loop, and the loading of the policies that it evaluates."""

from perfrec_bench.evaluation.agent_specs import AgentSpec, resolve_agent
from perfrec_bench.evaluation.episode_setup import open_episode
from perfrec_bench.evaluation.episodes import EpisodeRunner, RoundResult
from perfrec_bench.evaluation.evaluation import evaluate
from perfrec_bench.evaluation.scenarios import open_scenario

__all__ = [
    "AgentSpec",
    "EpisodeRunner",
    "RoundResult",
    "evaluate",
    "open_episode",
    "open_scenario",
    "resolve_agent",
]
