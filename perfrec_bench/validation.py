"""Checks that a full-catalog world orders recommenders as held-out likes do."""

import importlib.util
import itertools
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array

from perfrec_agents.recommenders import (
    ALS,
    BPR,
    EASE,
    ItemKNN,
    PopularRecommender,
    PureSVD,
    RandomRecommender,
    Recommender,
)
from perfrec_env import World, checks
from perfrec_env.data.dataset import Catalog, Dataset, DatasetSpec, FloatArray, Pairs
from perfrec_env.data.log import BuildLog
from perfrec_env.data.settings import BuildSettings
from perfrec_env.ops.edges import compute_dots
from perfrec_env.progress import show_progress
from perfrec_env.relevance.fitting.history import History
from perfrec_env.worlds.pipeline import build_world

HELD_OUT_FRACTION = 0.2
MIN_RELATIVE_DIFFERENCE = 0.1
"""Two recommenders are separated if one's held-out precision exceeds the other's by more than this."""


@dataclass(frozen=True)
class RecommenderPrecision:
    """One recommender's mean value per slate position, under held-out likes and under two click models.

    Attributes:
        name: The recommender's name in the panel.
        held_out: The fraction of its slates' items that are held-out likes.
        simulated: Their mean click probability under the world's click model.
        popularity_control: Their mean under a click model that is proportional to popularity.
    """

    name: str
    held_out: float
    simulated: float
    popularity_control: float


@dataclass(frozen=True)
class ValidationResult:
    """How a simulator and held-out likes order a panel of recommenders.

    Attributes:
        precisions: One record for each recommender, in order of decreasing held-out precision.
        k: The slate size.
        seed: The seed of the split.
        held_out_likes: The number of held-out likes among the world's users and items.
    """

    precisions: tuple[RecommenderPrecision, ...]
    k: int
    seed: int
    held_out_likes: int

    @property
    def separated_pairs(self) -> int:
        """The number of pairs of recommenders whose held-out precision differs by over 10%."""
        return len(self._find_separated_pairs())

    @property
    def agreeing_pairs(self) -> int:
        """The number of separated pairs that the simulator orders as the held-out likes do."""
        return self.separated_pairs - len(self.find_disagreements())

    @property
    def agreement(self) -> float | None:
        """`agreeing_pairs` as a fraction of `separated_pairs`, or None if no pair is separated."""
        return self.agreeing_pairs / self.separated_pairs if self.separated_pairs else None

    def find_disagreements(self, column: str = "simulated") -> list[tuple[str, str]]:
        """Find the separated pairs that a click model ties or reverses.

        Args:
            column: `"simulated"` or `"popularity_control"`.

        Returns:
            The names in each pair, with the better one on held-out likes first.
        """
        return [
            (better.name, worse.name)
            for better, worse in self._find_separated_pairs()
            if getattr(better, column) <= getattr(worse, column)
        ]

    def format_summary(self) -> str:
        """Return the result in two sentences."""
        criterion = f"held-out precision@{self.k} differs by over {MIN_RELATIVE_DIFFERENCE:.0%}"
        if self.agreement is None:
            return (
                f"The simulator could not be validated: with {self.held_out_likes:,} held-out likes, there "
                f"is no pair of recommenders whose {criterion}."
            )
        popularity_count = self.separated_pairs - len(self.find_disagreements("popularity_control"))
        return (
            f"The simulator agrees with {self.held_out_likes:,} held-out likes on {self.agreeing_pairs} of "
            f"the {self.separated_pairs} pairs of recommenders whose {criterion} ({self.agreement:.0%}). "
            f"A click model of popularity alone agrees on {popularity_count}, and a random one on half "
            "on average."
        )

    def format_table(self) -> str:
        """Return each recommender's held-out precision and simulated click probability as aligned text."""
        width = max(len(row.name) for row in self.precisions) + 2
        lines = [f"{'Recommender':<{width}}{'Held-out precision':>20}{'Simulated clicks':>20}"]
        for row in self.precisions:
            lines.append(f"{row.name:<{width}}{row.held_out:>20.4f}{row.simulated:>20.4f}")
        return "\n".join(lines)

    def to_json(self) -> dict[str, Any]:
        """Return the fields as JSON values."""
        return asdict(self) | {"precisions": [asdict(row) for row in self.precisions]}

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        """Create a result from the output of `to_json`."""
        precisions = tuple(RecommenderPrecision(**row) for row in values["precisions"])
        return cls(precisions, values["k"], values["seed"], values["held_out_likes"])

    def _find_separated_pairs(self) -> list[tuple[RecommenderPrecision, RecommenderPrecision]]:
        return [
            (better, worse)
            for better, worse in itertools.permutations(self.precisions, 2)
            if better.held_out > (1 + MIN_RELATIVE_DIFFERENCE) * worse.held_out
        ]


def create_default_panel() -> dict[str, Callable[[], Recommender]]:
    """Return factories of the built-in recommenders by name, with ALS and BPR if `implicit` is installed."""
    panel: dict[str, Callable[[], Recommender]] = {
        "random": RandomRecommender,
        "popular": PopularRecommender,
        "item_knn": ItemKNN,
        "item_knn(neighbors=10)": lambda: ItemKNN(neighbors=10),
        "ease": EASE,
        "ease(regularization=20)": lambda: EASE(regularization=20),
        "ease(regularization=10000)": lambda: EASE(regularization=10_000),
        "pure_svd(factors=8)": lambda: PureSVD(factors=8),
        "pure_svd(factors=64)": lambda: PureSVD(factors=64),
    }
    if importlib.util.find_spec("implicit") is not None:
        panel |= {"als": ALS, "bpr": BPR}
    return panel


def validate_world(
    source: DatasetSpec | World,
    *,
    k: int = 10,
    seed: int = 0,
    panel: Mapping[str, Callable[[], Recommender]] | None = None,
) -> ValidationResult:
    """Hide a fifth of the interactions, build a world from the rest, and score recommenders on both.

    Each recommender is fitted on that world's history. Its slates are scored by their click probabilities
    before any creator responds, and by the hidden likes.

    Args:
        source: A data set, such as `create_ratings_spec(ratings, full_catalog=True)`. Or a
            full-catalog world, which is rebuilt from its `interactions`, without the data's dislikes.
        k: The slate size.
        seed: A non-negative integer that determines which interactions are hidden.
        panel: Functions that create the recommenders, by name. The default is `create_default_panel()`.

    Returns:
        Each recommender's scores, from which the result computes the agreement.

    Raises:
        ValueError: If an argument is invalid, or too little data is left to build a world.
    """
    k = checks.validate_integer("k", k, maximum=1000)
    rng = np.random.default_rng([checks.validate_integer("seed", seed, 0), 3])
    panel = create_default_panel() if panel is None else panel
    if len(panel) < 2:
        raise ValueError(f"panel has {len(panel)} recommenders. Pass two or more to compare.")
    spec = _create_world_spec(source) if isinstance(source, World) else source
    if not spec.settings.full_catalog:
        raise ValueError(
            "Only a full-catalog world can be validated. Pass full_catalog=True to its settings."
        )
    world, held_out_likes = _build_without_held_out_pairs(spec, rng)
    assert world.history is not None
    popularity = np.bincount(world.history.indices, minlength=world.n_items) / world.n_users
    slate_users = np.arange(world.n_users).repeat(k)

    precisions = []
    with show_progress("Validating", len(panel)) as update:
        for name, create_recommender in panel.items():
            recommender = create_recommender()
            recommender.fit(world.history.copy())
            slates = np.asarray(recommender.recommend(k, world.history.copy()), dtype=np.int64)
            items = slates.clip(min=0)
            values = (
                held_out_likes[slate_users, items.ravel()].reshape(items.shape),
                _compute_click_probabilities(world, items),
                popularity[items],
            )
            means = [float(np.where(slates >= 0, value, 0).mean()) for value in values]
            precisions.append(RecommenderPrecision(name, *means))
            update(len(precisions))
    precisions.sort(key=lambda row: row.held_out, reverse=True)
    return ValidationResult(tuple(precisions), k, seed, int(held_out_likes.nnz))


def _build_without_held_out_pairs(
    spec: DatasetSpec, rng: np.random.Generator
) -> tuple[World, csr_array[np.float64]]:
    """Return a full-catalog world built on 80% of the pairs, and the other likes of its users and items."""
    dataset = spec.read()
    pairs = dataset.pairs
    history = History(pairs.positive.astype(np.float64), pairs.negative.astype(np.float64))
    training, held_out = history.split(HELD_OUT_FRACTION, rng)
    training_pairs = replace(
        pairs,
        source=f"{1 - HELD_OUT_FRACTION:.0%} of {pairs.source}",
        positive=training.likes.astype(np.bool_),
        negative=training.dislikes.astype(np.bool_),
    )
    # A data set in memory is shared with later builds, so this build's notes go to a log of its own.
    world = build_world(World, replace(dataset, pairs=training_pairs, log=BuildLog()), spec.settings)
    user_indices = {user_id: index for index, user_id in enumerate(pairs.user_ids)}
    item_indices = {item_id: index for index, item_id in enumerate(dataset.catalog.ids)}
    users = np.array([user_indices[str(user_id)] for user_id in world.user_ids])
    items = np.array([item_indices[str(item_id)] for item_id in world.item_ids])
    return world, held_out.likes[users][:, items]


def _create_world_spec(world: World) -> DatasetSpec:
    """Return a data set of a world's likes, with its item features unless they were learned from those."""
    if world.history is None:
        raise ValueError(
            "Only a full-catalog world has interactions to hold out. Build one with --full-catalog "
            "(full_catalog=True in Python), or validate the data itself with --ratings."
        )
    settings = BuildSettings(**world.provenance.get("settings", {}) | {"full_catalog": True})
    feature_names = [f"feature {index}" for index in range(world.n_features)]
    features = world.item_features.astype(np.float64)
    if world.provenance.get("learned_features"):
        settings = replace(settings, space="learned")
    catalog = Catalog("the world's items", list(map(str, range(world.n_items))), features, feature_names)
    likes = world.history.astype(np.bool_)
    no_dislikes = csr_array(likes.shape, dtype=np.bool_)
    pairs = Pairs("the world's likes", list(map(str, range(world.n_users))), likes, no_dislikes)
    dataset = Dataset("a world", catalog, pairs, BuildLog())
    return DatasetSpec([world.fingerprint], lambda: dataset, settings)


def _compute_click_probabilities(world: World, items: NDArray[np.int64]) -> FloatArray:
    """Return each user's initial probability of clicking each of their `items (m, k)`."""
    click_model = world.click_model
    assert click_model is not None
    user_factors = click_model.compute_user_factors(torch.tensor(world.preferences))
    features = torch.tensor(world.item_features)
    item_factors = click_model.compute_item_factors(features, click_model.item_attributes)
    logits = compute_dots(user_factors, item_factors, torch.from_numpy(items))
    return click_model.compute_probabilities(logits).double().numpy()
