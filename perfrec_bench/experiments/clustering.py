"""Partitions users into clusters that share few items, from the public user-item graph."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, csr_array

from perfrec_env.data.dataset import FloatArray, IndexArray

_POWER_ITERATIONS = 50


def find_components(graph: csr_array[Any]) -> IndexArray:
    """Return the index `(m,)` of each user's connected component in `graph (m, n)`, counting from 0."""
    blocks: list[list[Any]] = [[None, graph], [graph.T, None]]
    adjacency: Any = sparse.block_array(blocks)
    _, node_components = csgraph.connected_components(adjacency, directed=False)
    return np.unique(node_components[: graph.shape[0]], return_inverse=True)[1]


def partition_users(graph: csr_array[Any], cluster_count: int) -> IndexArray:
    """Partition users into clusters of equal size, by recursive spectral bisection.

    Args:
        graph: Users × items, with at least one edge in each row.
        cluster_count: The number of clusters, at most the number of users.

    Returns:
        Each user's cluster, `(m,)`.
    """
    user_count = graph.shape[0]
    clusters = np.zeros(user_count, np.int64)
    if cluster_count > 1:
        order = np.argsort(_compute_fiedler_vector(graph), kind="stable")
        first_count = cluster_count // 2
        first_users, other_users = np.split(order, [user_count * first_count // cluster_count])
        clusters[first_users] = partition_users(graph[first_users], first_count)
        clusters[other_users] = first_count + partition_users(graph[other_users], cluster_count - first_count)
    return clusters


def _compute_fiedler_vector(graph: csr_array[Any]) -> FloatArray:
    """Approximate the second eigenvector `(m,)` of the user-item-user random walk, by power iteration."""
    user_degrees = graph.sum(axis=1)
    item_degrees = np.maximum(graph.sum(axis=0), 1)
    vector = np.random.default_rng(0).standard_normal(len(user_degrees))
    for _ in range(_POWER_ITERATIONS):
        vector = graph @ (vector @ graph / item_degrees) / user_degrees
        vector -= np.average(vector, weights=user_degrees)
        vector /= np.abs(vector).max() or 1
    return vector
