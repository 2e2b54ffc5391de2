"""The built-in creator behaviours, one per module."""

from perfrec_env.creators.bandit import BanditCreators
from perfrec_env.creators.best_response import BestResponse
from perfrec_env.creators.better_response import BetterResponse
from perfrec_env.creators.entry import CreatorEntry
from perfrec_env.creators.exit import CreatorExit
from perfrec_env.creators.follow_audience import FollowAudience
from perfrec_env.creators.gradient import GradientCreators
from perfrec_env.creators.menu import MenuCreators
from perfrec_env.creators.random_mixture import RandomMixtureCreators

__all__ = [
    "BanditCreators",
    "BestResponse",
    "BetterResponse",
    "CreatorEntry",
    "CreatorExit",
    "FollowAudience",
    "GradientCreators",
    "MenuCreators",
    "RandomMixtureCreators",
]
