"""Recommenders that fit on an interaction matrix and retrieve from the whole catalog."""

from perfrec_agents.recommenders.agent import RecommenderAgent, ServingOptions
from perfrec_agents.recommenders.baselines import PopularRecommender, RandomRecommender
from perfrec_agents.recommenders.implicit_adapter import ALS, BPR, ImplicitRecommender
from perfrec_agents.recommenders.lenskit_adapter import LensKitRecommender
from perfrec_agents.recommenders.linear import EASE, ItemKNN, PureSVD
from perfrec_agents.recommenders.protocol import (
    ChunkedRecommender,
    Recommender,
    ScoredSlates,
    ScoringRecommender,
)

__all__ = [
    "ALS",
    "BPR",
    "EASE",
    "ChunkedRecommender",
    "ImplicitRecommender",
    "ItemKNN",
    "LensKitRecommender",
    "PopularRecommender",
    "PureSVD",
    "RandomRecommender",
    "Recommender",
    "RecommenderAgent",
    "ScoredSlates",
    "ScoringRecommender",
    "ServingOptions",
]
