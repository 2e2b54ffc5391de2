"""The `pretrained` agent: one small policy, trained on synthetic worlds, for worlds of any size."""

from perfrec_agents.pretrained.agent import Pretrained

__all__ = ["Pretrained"]
