"""Rankers, which select each user's slate from the scores of their candidates."""

from perfrec_env.ranking.max_flow import MaxFlow
from perfrec_env.ranking.mmr import MMR
from perfrec_env.ranking.top_k import random_k, top_k
from perfrec_env.types import Ranker

RANKERS: dict[str, Ranker] = {
    "top_k": top_k,
    "random": random_k,
    "mmr": MMR(),
    "bounded_greedy": MMR(bound=2),
    "max_flow": MaxFlow(),
}
"""The built-in rankers, by their value of the option `ranker`."""

__all__ = ["MMR", "RANKERS", "MaxFlow", "random_k", "top_k"]
