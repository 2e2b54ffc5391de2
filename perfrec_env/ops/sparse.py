"""The three products over a graph's edges, as one differentiable operator whose memory is linear in edges.

The shapes are those of `edges`, which chooses between these kernels and the dense ones.
"""

import itertools
import math
import warnings
from functools import cache
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from perfrec_env.ops import masks, selection
from perfrec_env.ops.chunking import get_chunk_size

MAX_FEW_FEATURES = 4
"""Up to this many features, a vector is too short to fill a SIMD register usefully."""

# The three operands of the trilinear form Σ w_ij·u_i·x_j.
WEIGHTS = 0
USERS = 1
ITEMS = 2


def broadcast_batch_dims(*tensors: Tensor, trailing_dims: int = 2) -> list[Tensor]:
    """Broadcast `tensors` against each other in all dimensions but the last `trailing_dims`."""
    batch_shapes = [tensor.shape[:-trailing_dims] for tensor in tensors]
    if all(shape == batch_shapes[0] for shape in batch_shapes):
        return list(tensors)
    # `torch.broadcast_shapes` is slow, and its first call imports SymPy.
    ndim = max(len(shape) for shape in batch_shapes)
    padded_shapes = [(1,) * (ndim - len(shape)) + tuple(shape) for shape in batch_shapes]
    batch_shape = [max(sizes) for sizes in zip(*padded_shapes, strict=True)]
    return [tensor.expand(*batch_shape, *tensor.shape[-trailing_dims:]) for tensor in tensors]


def offset_item_indices(item_indices: Tensor, n_items: int) -> Tensor:
    """Convert `item_indices [..., m, K]` into indices into the concatenation of all graphs' items."""
    batch_shape = item_indices.shape[:-2]
    graph_count = math.prod(batch_shape)
    if graph_count == 1:
        return item_indices
    offsets = torch.arange(0, graph_count * n_items, n_items, device=item_indices.device)
    return item_indices + offsets.reshape(*batch_shape, 1, 1)


def should_use_large_matrix(item_indices: Tensor, vectors: Tensor, n_items: int) -> bool:
    """Return whether a dense users × items matrix beats the sparse kernels even if it exceeds the cache."""
    max_items_per_edge = 6 if vectors.shape[-1] <= MAX_FEW_FEATURES else 3
    return n_items <= max_items_per_edge * item_indices.shape[-1]


def compute_product(output_role: int, item_indices: Tensor, n_items: int, *operands: Tensor) -> Tensor:
    """Compute the derivative of `Σ w_ij·u_i·x_j` with respect to one operand, from the other two.

    The three derivatives are `compute_dots`, `sum_over_items` and `sum_over_users` of `edges`. The backward
    pass of each consists of the other two, so no gathered `[..., m, K, d]` tensor has to be saved.

    Args:
        output_role: `WEIGHTS`, `USERS` or `ITEMS`.
        item_indices: The graph, `[..., m, K]`.
        n_items: The number of items, `n`.
        *operands: The other two of weights `[..., m, K]`, user vectors `[..., m, d]` and item vectors
            `[..., n, d]`, in that order.

    Returns:
        A tensor with the shape of the operand `output_role`.
    """
    tensors = broadcast_batch_dims(item_indices, *operands)
    if operands[0].requires_grad or operands[1].requires_grad or torch.compiler.is_compiling():
        result: Tensor = _product_operator(output_role, n_items, *tensors)
        return result
    return _KERNELS[output_role](n_items, *tensors)


def _compute_dots(n_items: int, item_indices: Tensor, users: Tensor, items: Tensor) -> Tensor:
    """The kernel for `WEIGHTS`."""
    if item_indices.is_cpu and should_use_large_matrix(item_indices, items, n_items):
        return _compute_dots_in_dense_blocks(item_indices, users, items)
    # PyTorch's GPU version of the sampled product rejects unsorted and repeated columns.
    kernel = _compute_sampled_dots if item_indices.is_cpu else _compute_gathered_dots
    flat_indices = offset_item_indices(item_indices, n_items).flatten(0, -2)
    return kernel(flat_indices, users.flatten(0, -2), items.flatten(0, -2)).reshape(item_indices.shape)


def _compute_dots_in_dense_blocks(item_indices: Tensor, users: Tensor, items: Tensor) -> Tensor:
    """Multiply cache-sized blocks of users by all items, and gather each block's edges."""
    output_shape = item_indices.shape
    item_indices = item_indices.reshape(-1, *item_indices.shape[-2:])
    users = users.reshape(-1, *users.shape[-2:])
    items = items.reshape(-1, *items.shape[-2:])
    dots = users.new_empty(item_indices.shape)
    graph_count, n_users, _ = item_indices.shape
    users_per_block = max(1, 4 * get_chunk_size(item_indices) // items.shape[-2])
    graphs_per_block = max(1, users_per_block // n_users)
    block_starts = itertools.product(
        range(0, graph_count, graphs_per_block), range(0, n_users, users_per_block)
    )
    for first_graph, first_user in block_starts:
        graphs = slice(first_graph, first_graph + graphs_per_block)
        block = graphs, slice(first_user, first_user + users_per_block)
        torch.gather(users[block] @ items[graphs].mT, -1, item_indices[block], out=dots[block])
    return dots.reshape(output_shape)


def _compute_sampled_dots(item_indices: Tensor, users: Tensor, items: Tensor) -> Tensor:
    """Compute the dot products of one graph with PyTorch's sampled matrix product (SDDMM)."""
    columns = item_indices.flatten()
    row_offsets = torch.arange(0, len(columns) + 1, item_indices.shape[-1])
    _suppress_csr_warning()
    dots = torch.sparse_csr_tensor(
        row_offsets, columns, users.new_zeros(len(columns)), (len(users), len(items)), check_invariants=False
    )
    torch.sparse.sampled_addmm(dots, users.contiguous(), items.contiguous().T, out=dots)
    return dots.values()


@cache
def _suppress_csr_warning() -> None:
    """Trigger and discard the warning, given once in a process, that PyTorch's CSR tensors are in beta."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        torch.zeros(1, 1).to_sparse_csr()


def _compute_gathered_dots(item_indices: Tensor, users: Tensor, items: Tensor) -> Tensor:
    """Compute the dot products of one graph by gathering the item vectors, in chunks of users."""
    users_per_chunk = max(1, 4 * get_chunk_size(item_indices) // (item_indices.shape[-1] * users.shape[-1]))
    chunks = zip(item_indices.split(users_per_chunk), users.split(users_per_chunk), strict=True)
    return torch.cat([(items[indices] * vectors[:, None]).sum(-1) for indices, vectors in chunks])


def _sum_over_items(n_items: int, item_indices: Tensor, weights: Tensor, items: Tensor) -> Tensor:
    """The kernel for `USERS`."""
    flat_indices = offset_item_indices(item_indices, n_items).flatten()
    user_offsets = torch.arange(0, len(flat_indices), item_indices.shape[-1], device=item_indices.device)
    # `functional.embedding_bag` validates its arguments in Python, which takes longer than a small sum.
    sums, *_ = torch.embedding_bag(
        items.flatten(0, -2).contiguous(), flat_indices, user_offsets, per_sample_weights=weights.flatten()
    )
    return sums.reshape(*item_indices.shape[:-1], -1)


class _TransposedGraph(NamedTuple):
    """A graph's edges, sorted by item."""

    item_indices: Tensor
    """A copy of the graph, to detect that the original was modified in place."""
    edge_indices: Tensor
    """Each sorted edge's position in the flattened `item_indices`."""
    user_indices: Tensor
    """Each sorted edge's user."""
    item_offsets: Tensor
    """The position of each item's first sorted edge."""


_transposed_graphs: WeakKeyDictionary[torch.UntypedStorage, _TransposedGraph] = WeakKeyDictionary()
"""A cache that sorts an episode's graph once. An entry is freed with the storage of its `item_indices`."""


def _transpose_graph(item_indices: Tensor, n_items: int) -> _TransposedGraph:
    """Sort the edges of a batch of graphs by item, or return the cached result."""
    total_items = math.prod(item_indices.shape[:-2]) * n_items
    graph = _transposed_graphs.get(item_indices.untyped_storage())
    if (
        graph is not None
        and len(graph.item_offsets) == total_items
        and np.array_equal(graph.item_indices.numpy(), item_indices.numpy())
    ):
        return graph
    edge_items = offset_item_indices(item_indices, n_items).flatten()
    edge_count = len(edge_items)
    edge_bits = edge_count.bit_length()
    index_dtype = torch.int32 if edge_bits < 32 else torch.int64
    device = item_indices.device
    with torch.inference_mode(False):  # Autograd may use the cached tensors later.
        # A key has the item in its high bits and the edge index in its low bits.
        keys = torch.add(torch.arange(edge_count, device=device), edge_items, alpha=2**edge_bits)
        keys = selection.select_smallest(keys, edge_count)
        item_offsets = torch.searchsorted(keys, torch.arange(total_items, device=device) << edge_bits)
        edge_indices = keys.bitwise_and_(2**edge_bits - 1).to(index_dtype)
        user_indices = edge_indices // item_indices.shape[-1]
        graph = _TransposedGraph(
            item_indices.clone(), edge_indices, user_indices, item_offsets.to(index_dtype)
        )
    if item_indices.is_cpu:  # Comparing graphs on a GPU would synchronize with it.
        _transposed_graphs[item_indices.untyped_storage()] = graph
    return graph


def _sum_over_users(n_items: int, item_indices: Tensor, weights: Tensor, users: Tensor) -> Tensor:
    """The kernel for `ITEMS`. Summing sorted edges is faster than scattering, and is deterministic."""
    graph = _transpose_graph(item_indices, n_items)
    if masks.is_broadcast(weights):
        users = users * weights[..., :1]
        edge_weights = None
    else:
        edge_weights = weights.flatten().index_select(0, graph.edge_indices)
    sums = functional.embedding_bag(
        graph.user_indices,
        users.flatten(0, -2).contiguous(),
        graph.item_offsets,
        mode="sum",
        per_sample_weights=edge_weights,
    )
    return sums.reshape(*item_indices.shape[:-2], n_items, -1)


_KERNELS = {WEIGHTS: _compute_dots, USERS: _sum_over_items, ITEMS: _sum_over_users}


@torch.library.custom_op("perfrec::sparse_product", mutates_args=())
def _product_operator(
    output_role: int, n_items: int, item_indices: Tensor, first_operand: Tensor, second_operand: Tensor
) -> Tensor:
    """`compute_product` as an operator that autograd and the compiler treat as opaque."""
    return _KERNELS[output_role](n_items, item_indices, first_operand, second_operand)


def _allocate_result(
    output_role: int, n_items: int, item_indices: Tensor, first_operand: Tensor, second_operand: Tensor
) -> Tensor:
    """Return an uninitialized result, from which the compiler infers the shape."""
    *batch_shape, n_users, n_candidates = item_indices.shape
    n_features = second_operand.shape[-1]
    shapes = {WEIGHTS: (n_users, n_candidates), USERS: (n_users, n_features), ITEMS: (n_items, n_features)}
    return second_operand.new_empty(*batch_shape, *shapes[output_role])


def _save_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.output_role, ctx.n_items, *tensors = inputs
    ctx.save_for_backward(*tensors)


def _compute_gradients(ctx: Any, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
    """Return each operand's gradient: the product of the other operand and `output_gradient`."""
    item_indices, *operands = ctx.saved_tensors
    operands.insert(ctx.output_role, output_gradient)
    input_roles = [role for role in _KERNELS if role != ctx.output_role]
    gradients = []
    for role, needs_gradient in zip(input_roles, ctx.needs_input_grad[3:], strict=True):
        other_operands = operands[:role] + operands[role + 1 :]
        gradient = (
            _product_operator(role, ctx.n_items, item_indices, *other_operands) if needs_gradient else None
        )
        gradients.append(gradient)
    return None, None, None, *gradients


_product_operator.register_fake(_allocate_result)
_product_operator.register_autograd(_compute_gradients, setup_context=_save_context)
