"""The agent that runs a recommender on `Platform-v0`, and retrains it on its own clicks."""

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any, override

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from torch import Tensor

from perfrec_agents.base import RegisteredAgent, Seed
from perfrec_agents.compatibility import get_env_rules
from perfrec_agents.public_rules import create_public_rules
from perfrec_agents.recommenders import interventions
from perfrec_agents.recommenders.click_log import CatalogStatus, ClickLog, IndexArray
from perfrec_agents.recommenders.protocol import Recommender
from perfrec_agents.recommenders.retrieval import retrieve_available_items
from perfrec_env import Rules, checks

POOL_FACTOR = 5
"""MMR and the popularity penalty re-rank this many times `k` of each user's best items."""


@dataclass
class ServingOptions:
    """How a recommender is retrained and how its slates are modified. Every intervention is off at 0.

    Attributes:
        retrain_interval: The rounds between fits, or None to fit once, on the history.
        window: The number of latest rounds whose clicks are used, beside the history. None uses all.
        mmr_weight: The weight of diversity in MMR re-ranking, from 0 to 1.
        popularity_penalty: The weight of an item's rarity in re-ranking, from 0 to 1.
        exploration_slots: The number of last positions that show a random new item.
        exposure_floor: The impressions that every item is guaranteed, as a fraction of an equal share.
    """

    retrain_interval: int | None = 5
    window: int | None = None
    mmr_weight: float = 0.0
    popularity_penalty: float = 0.0
    exploration_slots: int = 0
    exposure_floor: float = 0.0

    def __post_init__(self) -> None:
        for name in ("retrain_interval", "window"):
            if getattr(self, name) is not None:
                setattr(self, name, checks.validate_integer(name, getattr(self, name), maximum=10**9))
        for name in ("mmr_weight", "popularity_penalty", "exposure_floor"):
            setattr(self, name, checks.validate_number(name, getattr(self, name), maximum=1))
        self.exploration_slots = checks.validate_integer("exploration_slots", self.exploration_slots, 0)
        if self.window is not None and self.retrain_interval is None:
            raise ValueError("window has no meaning with retrain_interval=None. Drop one of them.")


SERVING_OPTION_NAMES = tuple(option.name for option in fields(ServingOptions))


class RecommenderAgent(RegisteredAgent):
    """Shows a recommender's slates, and retrains it on the history plus its own click log.

    It excludes the items that a user has consumed. An entrant starts with no interactions, and is
    recommended only after the next fit, or by an intervention.

    Args:
        env: A single or vector `Platform-v0`. Only its public rules and `world.interactions` are read.
        recommender: A `Recommender`, of which each episode uses a copy. Or a function, such as a class,
            that creates one. The function is passed `seed` if it has that parameter.
        seed: Env `i` of a vector env is seeded with `seed + i`, or with `seed[i]`.
        **options: The fields of `ServingOptions`. Any others are passed to the function.

    Raises:
        ValueError: If the env does not take slates and reveal clicks, or an option is invalid.
    """

    action_types = ("slates",)
    used_settings = ("k", "feedback")

    def __init__(
        self, env: Any, recommender: Recommender | Callable[..., Recommender], seed: Seed = 0, **options: Any
    ) -> None:
        super().__init__(create_public_rules(get_env_rules(env)), seed)
        self.options = ServingOptions(
            **{name: options.pop(name) for name in SERVING_OPTION_NAMES if name in options}
        )
        checks.validate_integer("exploration_slots", self.options.exploration_slots, 0, self.rules.k)
        self._history: csr_array[Any] = env.unwrapped.world.interactions
        self._source = recommender
        self._recommender_options = options
        self._create_recommender(0)  # Reports an invalid option before the episode.
        self._episodes: dict[int, _Episode] = {}
        self._episode_counts: dict[int, int] = {}

    def __repr__(self) -> str:
        name = getattr(self._source, "__name__", type(self._source).__name__)
        options = self._recommender_options | asdict(self.options)
        return f"RecommenderAgent({name}, {', '.join(f'{key}={value!r}' for key, value in options.items())})"

    @classmethod
    @override
    def validate_rules(cls, rules: Rules) -> None:
        if not rules.full_catalog:
            raise ValueError(
                "A recommender needs a full-catalog world. Use perfrec/Platform-v0, and build your own world "
                "with full_catalog=True (--full-catalog)."
            )
        super().validate_rules(rules)
        if rules.options["feedback"] != "clicks":
            raise ValueError(
                f"A recommender learns from clicks, but the env has feedback={rules.options['feedback']!r}. "
                "Make the env with feedback='clicks'."
            )

    @override
    def validate_env(self, env: Any) -> None:
        super().validate_env(env)
        history = env.unwrapped.world.interactions
        if history.shape != self._history.shape or (history != self._history).nnz:
            raise ValueError("The agent holds the history of another world. Build it with this env.")

    @override
    def reset(self) -> None:
        self._episodes = {}

    @override
    def act(self, observation: Mapping[str, Any]) -> Any:
        """Return slates `(m, k)` for a single observation, or `(num_envs, m, k)` for a batched one."""
        arrays = {
            name: value.numpy(force=True) if isinstance(value, Tensor) else np.asarray(value)
            for name, value in observation.items()
        }
        if arrays["labels"].ndim == 2:
            slates = self._act_in_env(0, self.get_seeds(1)[0], arrays)
        else:
            slates = np.stack(
                [
                    self._act_in_env(index, seed, {name: array[index] for name, array in arrays.items()})
                    for index, seed in enumerate(self.get_seeds(len(arrays["labels"])))
                ]
            )
        labels = observation["labels"]
        return torch.from_numpy(slates).to(labels.device) if isinstance(labels, Tensor) else slates

    def _act_in_env(self, index: int, seed: int, observation: Mapping[str, NDArray[Any]]) -> IndexArray:
        round_index = round(float(observation["progress"][0]) * self.rules.horizon)
        if index not in self._episodes or round_index == 0:
            episode_index = self._episode_counts.get(index, 0)
            self._episode_counts[index] = episode_index + 1
            rng = np.random.default_rng([seed, episode_index])
            recommender = self._create_recommender(
                int(rng.integers(2**31)) if episode_index else seed % 2**32
            )
            self._episodes[index] = _Episode(recommender, self._history, self.options, self.rules, rng)
        return self._episodes[index].create_slates(observation, round_index)

    def _create_recommender(self, seed: int) -> Recommender:
        source = self._source
        options = self._recommender_options
        if isinstance(source, Recommender) and not isinstance(source, type):
            checks.validate_option_names(options, SERVING_OPTION_NAMES)
            return copy.deepcopy(source)
        recommender = None
        if callable(source):
            parameters = inspect.signature(source).parameters
            if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
                checks.validate_option_names(options, [*SERVING_OPTION_NAMES, *parameters])
            recommender = source(**options, **({"seed": seed} if "seed" in parameters else {}))
        if not isinstance(recommender, Recommender):
            raise ValueError(
                f"{source!r} is not a recommender. It needs fit(interactions) and recommend(k, exclude)."
            )
        return recommender


class _Episode:
    """The recommender and the click log of one episode in one env."""

    def __init__(
        self,
        recommender: Recommender,
        history: csr_array[Any],
        options: ServingOptions,
        rules: Rules,
        rng: np.random.Generator,
    ) -> None:
        self._recommender = recommender
        self._options = options
        self._rules = rules
        self._rng = rng
        self._log = ClickLog(history, options.window)
        self._exposure_floor = interventions.ExposureFloor(options.exposure_floor, history.shape[1])
        self._previous_catalog: CatalogStatus | None = None
        self._previous_round = -1
        self._slates: IndexArray

    def create_slates(self, observation: Mapping[str, NDArray[Any]], round_index: int) -> IndexArray:
        """Log the last round's clicks, retrain if it is due, and return the slates `(m, k)`."""
        if round_index == self._previous_round:
            return self._slates.copy()
        catalog = CatalogStatus(
            *(observation[name].copy() for name in ("item_ids", "item_versions", "item_mask"))
        )
        previous_catalog = self._previous_catalog or catalog
        users, ranks = np.nonzero(observation["labels"])
        items = observation["candidates"][users, ranks].astype(np.int64)
        # An experiment with separate logs passes the other arm's clicks outside `label_mask`.
        self._log.add_round(users, items, previous_catalog, observation["label_mask"][users, ranks] > 0)
        interval = self._options.retrain_interval
        if self._previous_catalog is None or (interval is not None and round_index % interval == 0):
            self._fit_recommender(catalog)

        consumed = self._log.build_consumed_matrix(catalog)
        slates = self._rank_items(catalog, consumed, observation["item_features"])
        if self._options.exploration_slots:
            weights = self._weigh_new_items(catalog, previous_catalog)
            interventions.insert_new_items(
                slates, weights, self._options.exploration_slots, consumed, self._rng
            )
        if self._options.exposure_floor:
            self._exposure_floor.insert_owed_items(slates, catalog.is_active, consumed, self._rng)
        self._previous_catalog = catalog
        self._previous_round = round_index
        self._slates = slates
        return slates.copy()

    def _fit_recommender(self, catalog: CatalogStatus) -> None:
        interactions = self._log.build_training_matrix(catalog)
        self._like_counts = np.bincount(interactions.indices, minlength=len(catalog.ids))
        self._fitted_ids = catalog.ids
        self._recommender.fit(interactions)

    def _rank_items(
        self, catalog: CatalogStatus, consumed: csr_array[Any], features: NDArray[Any]
    ) -> IndexArray:
        options = self._options
        slate_size = self._rules.k
        # The recommender's knowledge of an index that an entrant has since taken is about another item.
        is_available = catalog.is_active & (catalog.ids == self._fitted_ids)
        if not (options.mmr_weight or options.popularity_penalty):
            return retrieve_available_items(self._recommender, slate_size, consumed, is_available).items
        pool = retrieve_available_items(self._recommender, POOL_FACTOR * slate_size, consumed, is_available)
        pool = interventions.normalize_scores(pool)
        if options.popularity_penalty:
            pool = interventions.penalize_popularity(pool, self._like_counts, options.popularity_penalty)
        if options.mmr_weight:
            return interventions.select_by_mmr(pool, features, options.mmr_weight, self._rules)
        return pool.items[:, :slate_size].copy()

    def _weigh_new_items(
        self, catalog: CatalogStatus, previous_catalog: CatalogStatus
    ) -> NDArray[np.float64]:
        """An item is new if it has just been published, or had no like at the last fit."""
        like_counts = np.where(catalog.ids == self._fitted_ids, self._like_counts, 0)
        is_new = (catalog.versions != previous_catalog.versions) | (like_counts == 0)
        return np.asarray((is_new & catalog.is_active) / (1 + like_counts))
