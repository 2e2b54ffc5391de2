"""Gathers, scatters and products over a bipartite graph in which each of `m` users has `K` of `n` items.

The graph is `item_indices`, int64 `[..., m, K]`. Leading dimensions are a batch of graphs, and broadcast.
Small graphs use a dense users × items matrix. Large ones use the kernels of `sparse` or chunks of users, so
memory is linear in the edges and does not grow with edges × features.
"""

import math
from collections.abc import Callable
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional

from perfrec_env.ops import inductor, masks, sparse
from perfrec_env.ops.chunking import get_chunk_size
from perfrec_env.ops.inductor import force_materialize
from perfrec_env.ops.sparse import broadcast_batch_dims

_MAX_DENSE_CPU_ELEMENTS = 2**25
_MAX_DENSE_ITEMS_PER_EDGE = 6
_MAX_UNROLLED_TERMS = 16


def take_along_rows(values: Tensor, indices: Tensor) -> Tensor:
    """Select elements from each row, as `torch.gather` does along the last dimension.

    Args:
        values: `[..., K]`.
        indices: int64 `[..., k]`, from 0 to `K − 1`. The leading dimensions broadcast with those of `values`.

    Returns:
        `[..., k]`.
    """
    if values.shape[:-1] != indices.shape[:-1]:
        values, indices = broadcast_batch_dims(values, indices, trailing_dims=1)
    if torch.compiler.is_compiling() and values.is_cpu and inductor.has_short_rows(indices):
        return force_materialize(values.mT.gather(-2, inductor.disable_vectorization(indices).mT)).mT
    return values.gather(-1, indices)


def scatter_add(values: Tensor, indices: Tensor, row_length: int) -> Tensor:
    """Add `values` into rows of zeros. This is the transpose of `take_along_rows`.

    Args:
        values: `[..., k]`.
        indices: int64 `[..., k]`, from 0 to `row_length − 1`. It broadcasts with `values`.
        row_length: The length of each output row.

    Returns:
        `[..., row_length]`.
    """
    if values.shape != indices.shape:
        values, indices = torch.broadcast_tensors(values, indices)
    return values.new_zeros(*values.shape[:-1], row_length).scatter_add_(-1, indices, values)


def gather_item_vectors(item_vectors: Tensor, item_indices: Tensor) -> Tensor:
    """Gather the vectors of each user's items.

    Args:
        item_vectors: `[..., n, d]`.
        item_indices: `[..., m, K]`.

    Returns:
        `[..., m, K, d]`.
    """
    item_vectors, item_indices = broadcast_batch_dims(item_vectors, item_indices)
    flat_indices = sparse.offset_item_indices(item_indices, item_vectors.shape[-2])
    return functional.embedding(flat_indices, item_vectors.flatten(0, -2))


def gather_item_values(item_values: Tensor, item_indices: Tensor) -> Tensor:
    """Gather a scalar for each edge from its item.

    Args:
        item_values: `[..., n]`.
        item_indices: `[..., m, K]`.

    Returns:
        `[..., m, K]`.
    """
    return gather_item_vectors(item_values[..., None], item_indices)[..., 0]


def select_rows(table: Tensor, row_indices: Tensor) -> Tensor:
    """Select rows from each matrix of a batch.

    Args:
        table: `[..., n, d]`.
        row_indices: int64 `[..., L]`.

    Returns:
        `[..., L, d]`.
    """
    return gather_item_vectors(table, row_indices[..., None])[..., 0, :]


def map_item_lists(
    function: Callable[..., Tensor], item_vectors: Tensor, item_indices: Tensor, *user_tensors: Tensor
) -> Tensor:
    """Apply a function to each user's gathered item vectors, in chunks of users to bound the memory.

    Args:
        function: Maps the gathered vectors `[..., m, K, d]` and `user_tensors` to `[..., m, *]`, treating
            each user independently.
        item_vectors: `[..., n, d]`.
        item_indices: `[..., m, K]`.
        *user_tensors: Further arguments of `function`, each `[..., m, _]`.

    Returns:
        `[..., m, *]`.
    """
    item_vectors, item_indices, *row_tensors = broadcast_batch_dims(item_vectors, item_indices, *user_tensors)
    n_users = item_indices.shape[-2]
    gathered_size = item_indices.numel() * item_vectors.shape[-1]
    users_per_chunk = max(1, 4 * get_chunk_size(item_indices) * n_users // gathered_size)
    if users_per_chunk >= n_users or torch.compiler.is_compiling():
        return function(gather_item_vectors(item_vectors, item_indices), *row_tensors)
    item_vectors = item_vectors.contiguous()
    results = []
    for first_user in range(0, n_users, users_per_chunk):
        users = slice(first_user, first_user + users_per_chunk)
        gathered_vectors = gather_item_vectors(item_vectors, item_indices[..., users, :])
        results.append(function(gathered_vectors, *(tensor[..., users, :] for tensor in row_tensors)))
    return torch.cat(results, dim=item_indices.ndim - 2)


def compute_dots(user_vectors: Tensor, item_vectors: Tensor, item_indices: Tensor) -> Tensor:
    """Compute the dot product `u_i·x_j` on every edge.

    Args:
        user_vectors: `[..., m, d]`.
        item_vectors: `[..., n, d]`.
        item_indices: `[..., m, K]`.

    Returns:
        `[..., m, K]`.
    """
    needs_gradient = user_vectors.requires_grad or item_vectors.requires_grad
    if _should_vectorize_across_users(item_vectors):
        if inductor.has_short_rows(item_indices):
            return _compute_dots_across_users(user_vectors, item_vectors, item_indices)
        if not needs_gradient:
            scalar_indices = inductor.disable_vectorization(item_indices)
            return inductor.fusion_barrier(_compute_dots_by_rows(user_vectors, item_vectors, scalar_indices))
    elif torch.compiler.is_compiling() and not needs_gradient and inductor.has_short_rows(item_indices):
        return force_materialize(_compute_dots_by_rows(user_vectors, item_vectors, item_indices).mT).mT
    n_items = item_vectors.shape[-2]
    fits_cache = _count_users(item_indices, user_vectors) * n_items <= get_chunk_size(item_indices)
    needs_blocks = item_indices.is_cpu and not fits_cache and not needs_gradient
    if not needs_blocks and _should_use_dense_matrix(item_indices, user_vectors, n_items):
        return take_along_rows(user_vectors @ item_vectors.mT, item_indices)
    return sparse.compute_product(sparse.WEIGHTS, item_indices, n_items, user_vectors, item_vectors)


def sum_over_items(weights: Tensor, item_vectors: Tensor, item_indices: Tensor) -> Tensor:
    """Compute `Σ_j w_ij·x_j`, the weighted sum of each user's item vectors.

    Args:
        weights: `[..., m, K]`.
        item_vectors: `[..., n, d]`.
        item_indices: `[..., m, K]`.

    Returns:
        `[..., m, d]`.
    """
    n_items = item_vectors.shape[-2]
    needs_gradient = weights.requires_grad or item_vectors.requires_grad
    if _should_vectorize_across_users(item_vectors):
        columns = _gather_columns(item_vectors, item_indices)
        terms = columns * inductor.transpose_contiguous(weights)[..., None, :, :]
        return force_materialize(terms.sum(-2)).mT
    if torch.compiler.is_compiling() and not needs_gradient and item_indices.shape[-1] <= _MAX_UNROLLED_TERMS:
        terms = _gather_rows(item_vectors, item_indices) * weights[..., None]
        return force_materialize(reduce(torch.add, terms.unbind(-2)))
    if needs_gradient and _should_use_dense_matrix(item_indices, item_vectors, n_items):
        return scatter_add(weights, item_indices, n_items) @ item_vectors
    return sparse.compute_product(sparse.USERS, item_indices, n_items, weights, item_vectors)


def sum_over_users(weights: Tensor, user_vectors: Tensor, item_indices: Tensor, n_items: int) -> Tensor:
    """Compute `Σ_i w_ij·u_i`, the weighted sum of each item's user vectors.

    Args:
        weights: `[..., m, K]`. It may be a boolean mask if each user's items are distinct.
        user_vectors: `[..., m, d]`.
        item_indices: `[..., m, K]`.
        n_items: The number of items, `n`.

    Returns:
        `[..., n, d]`.
    """
    if weights.dtype == torch.bool and masks.is_broadcast(weights) and item_indices.shape[-1] == n_items:
        # Every user has every item, so all items have the same sum.
        user_sum = (user_vectors * weights[..., :1]).sum(-2, keepdim=True)
        user_sum, _ = broadcast_batch_dims(user_sum, item_indices)
        return user_sum.expand(*user_sum.shape[:-2], n_items, -1)
    weights = masks.cast_mask(weights, user_vectors.dtype)
    # One graph that the whole batch shares is a single matrix product, which is faster than a scatter.
    has_batch_of_graphs = weights.ndim > 2 or item_indices.ndim > 2
    if _should_vectorize_across_users(user_vectors) and has_batch_of_graphs:
        terms = (user_vectors.mT[..., None] * weights[..., None, :, :]).flatten(-2)
        return scatter_add(terms, item_indices.flatten(-2)[..., None, :], n_items).mT
    fits_cache = _count_users(item_indices, weights) * n_items <= 2 * get_chunk_size(item_indices)
    if _should_use_dense_matrix(item_indices, weights, n_items) and (
        fits_cache
        or not item_indices.is_cpu
        or sparse.should_use_large_matrix(item_indices, user_vectors, n_items)
    ):
        return torch.matmul(user_vectors.mT, scatter_add(weights, item_indices, n_items)).mT
    return sparse.compute_product(sparse.ITEMS, item_indices, n_items, weights, user_vectors)


def sum_weights_per_item(weights: Tensor, item_indices: Tensor, n_items: int) -> Tensor:
    """Compute `Σ_i w_ij`, the total weight of each item's edges.

    Args:
        weights: `[..., m, K]`.
        item_indices: `[..., m, K]`.
        n_items: The number of items, `n`.

    Returns:
        `[..., n]`.
    """
    return scatter_add(weights.flatten(-2), item_indices.flatten(-2), n_items)


def _compute_dots_across_users(user_vectors: Tensor, item_vectors: Tensor, item_indices: Tensor) -> Tensor:
    """`compute_dots` for compiled CPU code, with one user in each SIMD lane."""
    user_columns = inductor.transpose_contiguous(user_vectors)[..., :, None, :]
    return force_materialize((_gather_columns(item_vectors, item_indices) * user_columns).sum(-3)).mT


def _compute_dots_by_rows(user_vectors: Tensor, item_vectors: Tensor, item_indices: Tensor) -> Tensor:
    """`compute_dots` for compiled code, with one feature in each SIMD lane."""
    return (_gather_rows(item_vectors, item_indices) * force_materialize(user_vectors)[..., None, :]).sum(-1)


def _gather_columns(item_vectors: Tensor, item_indices: Tensor) -> Tensor:
    """`gather_item_vectors` with the users in the last dimension, `[..., d, K, m]`."""
    item_vectors, item_indices = broadcast_batch_dims(item_vectors, item_indices)
    *batch_shape, n_items, n_features = item_vectors.shape
    table = item_vectors.mT[..., None].expand(*batch_shape, n_features, n_items, item_indices.shape[-2])
    indices = inductor.disable_vectorization(item_indices).mT[..., None, :, :]
    return table.gather(-2, indices.expand(*batch_shape, n_features, -1, -1))


def _gather_rows(item_vectors: Tensor, item_indices: Tensor) -> Tensor:
    """`gather_item_vectors` in a form for which Inductor loads each vector with SIMD instructions."""
    item_vectors, item_indices = broadcast_batch_dims(force_materialize(item_vectors), item_indices)
    table = item_vectors[..., None, :, :].expand(*item_indices.shape[:-1], -1, -1)
    return table.gather(-2, item_indices[..., None].expand(*item_indices.shape, item_vectors.shape[-1]))


def _should_vectorize_across_users(vectors: Tensor) -> bool:
    """Return whether this is compiled CPU code whose `vectors` are too short to fill a SIMD register."""
    return torch.compiler.is_compiling() and vectors.is_cpu and vectors.shape[-1] <= sparse.MAX_FEW_FEATURES


def _should_use_dense_matrix(item_indices: Tensor, operand: Tensor, n_items: int) -> bool:
    """Return whether the graph is dense and small enough for a users × items matrix."""
    if item_indices.is_cpu and _count_users(item_indices, operand) * n_items > _MAX_DENSE_CPU_ELEMENTS:
        return False
    return n_items <= _MAX_DENSE_ITEMS_PER_EDGE * item_indices.shape[-1]


def _count_users(item_indices: Tensor, operand: Tensor) -> int:
    """Return the total number of users in the batch, whose shape comes from either argument."""
    graph_count = max(math.prod(item_indices.shape[:-2]), math.prod(operand.shape[:-2]))
    return graph_count * item_indices.shape[-2]
