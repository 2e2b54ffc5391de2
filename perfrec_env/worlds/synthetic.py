"""The synthetic worlds of the paper's §5."""

import math
from typing import Annotated, Literal, TypedDict, Unpack, cast

from torch import Tensor

from perfrec_env.ops import draws, edges, masks
from perfrec_env.ops.vectors import safe_normalize
from perfrec_env.options import Option, get_declared_options, resolve_options
from perfrec_env.state import RandomStream
from perfrec_env.worlds.random_graphs import sample_block_graph, sample_uniform_graph

MAX_SIZE = 2**31 - 1
"""The maximum number of users, items or features. Indices are stored as int32."""

_MIN_ITEM_SCALE = 1e-30  # Smaller coordinates can round to zero in float32.
_CENTERS_STREAM = draws.stream("cluster centres")
_MEMBERS_STREAM = draws.stream("cluster members")


class SyntheticOptions(TypedDict, total=False):
    """The options of a synthetic world."""

    n_users: Annotated[int, Option(200, "m, the number of users.", 1, MAX_SIZE)]
    n_items: Annotated[int, Option(50, "n, the number of items.", 1, MAX_SIZE)]
    n_features: Annotated[int, Option(2, "d, the number of features.", 1, MAX_SIZE)]
    n_candidates: Annotated[int, Option(10, "K, the length of each user's candidate list.", 1, MAX_SIZE)]
    preference_spread: Annotated[
        float, Option(0.1, "The standard deviation of preferences, before normalization.", maximum=1e30)
    ]
    item_spread: Annotated[
        float, Option(1.0, "The standard deviation of item features, before normalization.", maximum=1e30)
    ]
    item_center: Annotated[
        float, Option(1.0, "Multiplies the items' mean: -1 starts them opposite the users.", -1e30, 1e30)
    ]
    n_clusters: Annotated[
        int, Option(0, "The number of random cluster centers. 0 is the paper's one fixed mean.", 0, MAX_SIZE)
    ]
    main_share: Annotated[
        float,
        Option(0.0, "The fraction of users in the first cluster. 0 makes all clusters equal.", maximum=1),
    ]
    graph: Annotated[
        Literal["uniform", "blocks"], Option("uniform", 'Random lists, or disjoint complete "blocks".')
    ]
    swaps: Annotated[int, Option(0, "Exchanges of an item between two blocks' lists.", maximum=10**6)]


class SyntheticGenerator:
    """Samples worlds whose items and preferences are `normalize(Normal(1/√d, spread²))`, as in the paper.

    With `n_clusters`, the mean is a cluster's center instead. Each world has its own centers. Items are
    divided evenly among the clusters, and an index reveals nothing about its cluster.

    Args:
        **user_options: The fields of `SyntheticOptions`.

    Raises:
        ValueError: If an option is invalid, or has no effect given the others.
    """

    def __init__(self, **user_options: Unpack[SyntheticOptions]) -> None:
        declared_options = get_declared_options(SyntheticOptions)
        self.options = cast(SyntheticOptions, resolve_options(declared_options, user_options))
        self.n_users = self.options["n_users"]
        self.n_items = self.options["n_items"]
        self.n_features = self.options["n_features"]
        self.n_candidates = self.options["n_candidates"]
        self._main_cluster_size = round(self.options["main_share"] * self.n_users)
        self._validate_vector_options()
        self._validate_graph_options()

    def draw(self, key: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Sample one world for each key.

        Args:
            key: Episode keys `[...]`.

        Returns:
            Item features `[..., n, d]`, preferences `[..., m, d]`, candidates `[..., m, K]`, and a mask
            `[m, K]` that is true everywhere.
        """
        options = self.options
        counts = [self.n_items, self.n_users]
        vectors = draws.sample_normal(key, RandomStream.VECTORS, (sum(counts), self.n_features))
        item_vectors, user_vectors = vectors.split(counts, dim=-2)
        item_means, user_means = self._sample_means(key)
        item_vectors.mul_(options["item_spread"]).add_(options["item_center"] * item_means)
        user_vectors.mul_(options["preference_spread"]).add_(user_means)
        features, preferences = safe_normalize(vectors).split(counts, dim=-2)
        sizes = (self.n_users, self.n_items, self.n_candidates)
        if options["graph"] == "uniform":
            candidates = sample_uniform_graph(key, *sizes)
        else:
            candidates = sample_block_graph(key, *sizes, options["swaps"])
        mask = masks.create_full_mask(candidates.shape[-2:], key.device)
        return features.contiguous(), preferences.contiguous(), candidates, mask

    def _sample_means(self, key: Tensor) -> tuple[Tensor, Tensor] | tuple[float, float]:
        """Return the mean of each item's features, and of each user's preferences."""
        n_clusters = self.options["n_clusters"]
        if not n_clusters:
            mean = 1 / math.sqrt(self.n_features)
            return mean, mean
        centers = safe_normalize(draws.sample_normal(key, _CENTERS_STREAM, (n_clusters, self.n_features)))
        item_ranks = draws.sample_bits(key, _MEMBERS_STREAM, (self.n_items,), 0).argsort(-1)
        user_ranks = draws.sample_bits(key, _MEMBERS_STREAM, (self.n_users,), 1).argsort(-1)
        if self._main_cluster_size:
            other_clusters = 1 + user_ranks % (n_clusters - 1)
            user_clusters = other_clusters.masked_fill(user_ranks < self._main_cluster_size, 0)
        else:
            user_clusters = user_ranks % n_clusters
        return edges.select_rows(centers, item_ranks % n_clusters), edges.select_rows(centers, user_clusters)

    def _validate_vector_options(self) -> None:
        options = self.options
        if max(options["item_spread"], abs(options["item_center"])) < _MIN_ITEM_SCALE:
            raise ValueError(
                f"item_spread={options['item_spread']} and item_center={options['item_center']} make every "
                "item the zero vector, which has no direction. Raise one of them."
            )
        if options["main_share"] and options["n_clusters"] < 2:
            raise ValueError(
                "main_share has no effect with fewer than two clusters. Pass n_clusters=2 or more."
            )
        if options["main_share"] and not self._main_cluster_size:
            raise ValueError(
                f"main_share={options['main_share']} of n_users={self.n_users} rounds to no user. "
                "Raise main_share, or remove it for equal clusters."
            )
        if options["n_clusters"] > self.n_users:
            raise ValueError(
                f"{self.n_users} users can't fill {options['n_clusters']} clusters. Lower n_clusters."
            )

    def _validate_graph_options(self) -> None:
        sizes = f"n_candidates={self.n_candidates} and n_items={self.n_items}"
        swaps = self.options["swaps"]
        if self.n_candidates > self.n_items:
            raise ValueError(f"A list can't hold more items than exist, with {sizes}. Lower n_candidates.")
        if self.options["graph"] == "uniform":
            if swaps:
                raise ValueError(f"swaps={swaps} has no effect on a uniform graph. Pass graph='blocks'.")
        elif self.n_items % self.n_candidates:
            raise ValueError(
                f"The blocks can't be of equal size with {sizes}. Make n_items a multiple of n_candidates."
            )
        elif swaps and min(self.n_items // self.n_candidates, self.n_users) < 2:
            raise ValueError(f"swaps={swaps} needs two blocks with a user in each. Raise n_items or n_users.")

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.options.items())
        return f"SyntheticGenerator({arguments})"
