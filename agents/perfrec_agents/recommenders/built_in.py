"""The built-in recommenders as agents of the registry."""

import inspect
from collections.abc import Callable
from typing import Any, ClassVar, override

from perfrec_agents.base import Seed
from perfrec_agents.recommenders.agent import SERVING_OPTION_NAMES, RecommenderAgent
from perfrec_agents.recommenders.baselines import PopularRecommender, RandomRecommender
from perfrec_agents.recommenders.implicit_adapter import ALS, BPR
from perfrec_agents.recommenders.linear import EASE, ItemKNN
from perfrec_agents.recommenders.protocol import Recommender
from perfrec_env import Rules


class BuiltInRecommenderAgent(RecommenderAgent):
    """A `RecommenderAgent` for `recommender_class`, with the constructor that the registry calls."""

    recommender_class: ClassVar[Callable[..., Recommender]]

    def __init__(self, rules: Rules, seed: Seed, env: Any, **options: Any) -> None:
        super().__init__(env, type(self).recommender_class, seed, **options)

    @classmethod
    @override
    def get_option_names(cls) -> list[str]:
        parameters = inspect.signature(cls.recommender_class).parameters
        return [*SERVING_OPTION_NAMES, *(name for name in parameters if name != "seed")]


class RandomSlatesAgent(BuiltInRecommenderAgent):
    """Shows random items that the user has not consumed."""

    recommender_class = RandomRecommender


class PopularAgent(BuiltInRecommenderAgent):
    """Shows the most liked items that the user has not consumed."""

    recommender_class = PopularRecommender


class ItemKNNAgent(BuiltInRecommenderAgent):
    """Runs `ItemKNN`."""

    recommender_class = ItemKNN


class EASEAgent(BuiltInRecommenderAgent):
    """Runs `EASE`."""

    recommender_class = EASE


class ALSAgent(BuiltInRecommenderAgent):
    """Runs `ALS`. It needs the `implicit` extra."""

    recommender_class = ALS
    is_default = False


class BPRAgent(BuiltInRecommenderAgent):
    """Runs `BPR`. It needs the `implicit` extra."""

    recommender_class = BPR
    is_default = False
