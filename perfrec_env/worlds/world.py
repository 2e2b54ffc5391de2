"""`World`: the immutable initial state of an episode."""

import os
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import numpy.typing as npt
import torch

from perfrec_env import checks
from perfrec_env.ops import draws
from perfrec_env.state import RandomStream
from perfrec_env.types import RelevanceFn
from perfrec_env.worlds import storage
from perfrec_env.worlds.memory_limits import validate_memory
from perfrec_env.worlds.synthetic import SyntheticGenerator
from perfrec_env.worlds.synthetic_platform import SyntheticPlatformOptions, sample_platform
from perfrec_env.worlds.world_data import WorldData

if TYPE_CHECKING:
    import networkx as nx

PathLike = str | os.PathLike[str]


class World(WorldData):
    """Users, items and their true relevance. Create one with a class method.

    A world either gives each user a list of candidates, labelled by `relevance_fn`, or is a full-catalog
    world, in which any item can be shown to any user. That has `interactions` and a `click_model`.
    `WorldData` describes the attributes.
    """

    @classmethod
    def synthetic(cls, seed: int = 0, **options: Any) -> World:
        """Sample the world that a synthetic env with these options has after `reset(seed=seed)`.

        Args:
            seed: A non-negative integer that determines the world.
            **options: The fields of `SyntheticOptions`, such as `n_users` and `n_candidates`.

        Returns:
            A world with candidate lists.

        Raises:
            ValueError: If an option is invalid, or the world would not fit in memory.
        """
        generator = SyntheticGenerator(**options)
        validate_memory(generator.n_users, generator.n_items, generator.n_features, generator.n_candidates)
        seed = checks.validate_integer("seed", seed, 0)
        features, preferences, candidates, mask = generator.draw(draws.create_episode_keys([seed])[0])
        return cls(
            item_features=features.numpy(),
            preferences=preferences.numpy(),
            candidates=candidates.int().numpy(),
            candidate_mask=mask.numpy(),
            user_ids=range(generator.n_users),
            item_ids=range(generator.n_items),
            provenance={"source": "synthetic", "seed": seed, **generator.options},
        )

    @classmethod
    def synthetic_platform(cls, seed: int = 0, **options: Unpack[SyntheticPlatformOptions]) -> World:
        """Sample a full-catalog world with clustered preferences and long-tailed popularity.

        Args:
            seed: A non-negative integer that determines the world.
            **options: The fields of `SyntheticPlatformOptions`, such as `n_users` and `n_items`.

        Returns:
            A world whose `interactions` are sampled from its own `click_model`.

        Raises:
            ValueError: If an option is invalid, or the world would not fit in memory.
        """
        return sample_platform(cls, checks.validate_integer("seed", seed, 0), **options)

    @classmethod
    def from_networkx(cls, graph: nx.Graph[Any], relevance_fn: RelevanceFn | None = None) -> World:
        """Create a world from a bipartite graph whose edges are the candidates.

        Args:
            graph: Each user node has the attribute `preferences`, and each item node `features`.
            relevance_fn: The label function. The default is the graph's attribute of that name, if any.

        Returns:
            A world with candidate lists.

        Raises:
            ValueError: If a node has neither attribute or both, or an edge doesn't join a user to an item.
        """
        from perfrec_env.worlds.networkx_graphs import convert_from_graph

        return convert_from_graph(cls, graph, relevance_fn)

    def to_networkx(self) -> nx.Graph[Any]:
        """Convert the world to the graph that `from_networkx` reads.

        Returns:
            A bipartite graph with nodes `("user", id)` and `("item", id)`, and an edge for each candidate.

        Raises:
            ValueError: If this is a full-catalog world, which has no candidates.
        """
        from perfrec_env.worlds.networkx_graphs import convert_to_graph

        return convert_to_graph(self)

    @classmethod
    def from_movielens(
        cls, data_path: PathLike | None = None, *, print_notes: bool = True, **settings: Any
    ) -> World:
        """Build a world from MovieLens, or load it from the cache.

        Args:
            data_path: A MovieLens directory or zip file. If None, `release` is downloaded once.
            print_notes: Whether a build prints what it chose and dropped.
            **settings: `release` (by default "ml-100k") and the fields of `BuildSettings`.

        Returns:
            The world.

        Raises:
            FileNotFoundError: If the data is missing and can't be downloaded.
            ValueError: If a setting or the data is invalid.
        """
        from perfrec_env.data.movielens import create_movielens_spec
        from perfrec_env.worlds.cache import load_or_build_world

        return load_or_build_world(cls, create_movielens_spec(data_path, **settings), print_notes)

    @classmethod
    def from_yelp(cls, data_path: PathLike, *, print_notes: bool = True, **settings: Any) -> World:
        """Build a world from the restaurants of the Yelp Open Dataset, or load it from the cache.

        Args:
            data_path: The directory of the data set's JSON files.
            print_notes: Whether a build prints what it chose and dropped.
            **settings: The fields of `BuildSettings`.

        Returns:
            The world.

        Raises:
            FileNotFoundError: If the data is missing.
            ValueError: If a setting or the data is invalid.
        """
        from perfrec_env.data.yelp import create_yelp_spec
        from perfrec_env.worlds.cache import load_or_build_world

        return load_or_build_world(cls, create_yelp_spec(data_path, **settings), print_notes)

    @classmethod
    def from_ratings(
        cls, ratings: Any, items: Any = None, *, print_notes: bool = True, **options: Any
    ) -> World:
        """Build a world from a table of interactions, or load it from the cache.

        Args:
            ratings: A file or DataFrame with a user, an item and optionally a rating in each row.
            items: A file or DataFrame of item features. If None, features are learned from the ratings.
            print_notes: Whether a build prints what it chose and dropped. `provenance` records it either way.
            **options: `candidates`, and the fields of `ReadOptions` and `BuildSettings`, such as
                `full_catalog=True`.

        Returns:
            The world.

        Raises:
            FileNotFoundError: If a file is missing.
            ValueError: If an option or the data is invalid, or a column's role is ambiguous.
        """
        from perfrec_env.data.ratings import create_ratings_spec
        from perfrec_env.worlds.cache import load_or_build_world

        return load_or_build_world(cls, create_ratings_spec(ratings, items, **options), print_notes)

    @classmethod
    def load(cls, path: PathLike, relevance_fn: RelevanceFn | None = None) -> World:
        """Load a world that any release saved.

        Args:
            path: The world file.
            relevance_fn: The label function, which is required if the world was saved with a custom one.

        Returns:
            The world.

        Raises:
            FileNotFoundError: If there is no file at `path`.
            ValueError: If the file is corrupt, too new, or too large for the available memory.
        """
        return storage.load_world(cls, path, relevance_fn)

    def save(self, path: PathLike) -> None:
        """Write the world to one safetensors file at `path`, atomically."""
        storage.save_world(self, path)

    def split_users(self, test_share: float = 0.5, seed: int = 0) -> tuple[World, World]:
        """Split the users at random between two worlds with the same items.

        Args:
            test_share: The fraction of users in the test world.
            seed: A non-negative integer that determines the split.

        Returns:
            The training world and the test world.

        Raises:
            ValueError: If one of them would have no users.
        """
        test_count = round(checks.validate_number("test_share", test_share, maximum=1) * self.n_users)
        if not 0 < test_count < self.n_users:
            raise ValueError(
                f"test_share={test_share} of {self.n_users} users leaves one side empty. Move it towards 0.5."
            )
        key = draws.create_episode_keys([checks.validate_integer("seed", seed, 0)])[0]
        users = draws.sample_bits(key, RandomStream.SHUFFLE, (self.n_users,)).argsort().numpy()
        split = {"test_share": test_share, "seed": seed}
        train_world = self._select_users(np.sort(users[test_count:]), {"part": "train", **split})
        test_world = self._select_users(np.sort(users[:test_count]), {"part": "test", **split})
        return train_world, test_world

    def _select_users(self, users: npt.NDArray[np.int64], split: dict[str, Any]) -> World:
        return replace(
            self,
            preferences=self.preferences[users],
            candidates=self.candidates[users],
            candidate_mask=self.candidate_mask[users],
            user_ids=[self.user_ids[user] for user in users.tolist()],
            provenance={**self.provenance, "split": split},
            click_model=self.click_model and self.click_model.select_users(torch.from_numpy(users)),
            history=None if self.history is None else self.history[users],
        )

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the arrays, the ids and the built-in ground truth, but not the provenance or judge."""
        return storage.compute_world_fingerprint(self)

    def __repr__(self) -> str:
        sizes = f"{self.n_users} users, {self.n_items} items, {self.n_features} features"
        if self.history is None:
            return f"World({sizes}, up to {self.n_candidates} candidates)"
        return f"World({sizes}, full catalog with {self.history.nnz} interactions)"

    def __deepcopy__(self, memo: dict[int, Any]) -> World:
        # Gymnasium deep-copies an env's options, and a world is immutable.
        return self
