"""Random candidate lists for synthetic worlds, and the shuffle that is applied to other worlds' lists."""

import itertools

import numpy as np
import torch
from torch import Tensor

from perfrec_env.ops import draws, selection
from perfrec_env.ops.chunking import map_chunks
from perfrec_env.state import RandomStream

_LOW_32_BITS = 2**32 - 1
_SWAP_PROPOSALS_PER_BATCH = 1024


def shuffle_candidates(candidates: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Put each list in a pseudorandom order that depends only on the user's and the items' indices.

    Ranking breaks ties in favor of the earlier candidate, so the input order must not be preserved.

    Args:
        candidates: Item indices `[m, K]`.
        mask: `[m, K]`, false on padding.

    Returns:
        The reordered candidates and mask, with the padding last.
    """
    key = draws.create_episode_keys([0])[0]
    user_bits = draws.sample_bits(key, RandomStream.SHUFFLE, (len(candidates), 1))
    sort_keys = torch.where(mask, draws.mix_bits(user_bits + candidates), selection.MAX_SORT_KEY)
    order = sort_keys.argsort(dim=-1)
    return (candidates * mask).gather(-1, order), mask.gather(-1, order)


def sample_uniform_graph(key: Tensor, n_users: int, n_items: int, n_candidates: int) -> Tensor:
    """Sample distinct items uniformly for each user, in random order.

    Args:
        key: Episode keys `[...]`.
        n_users: `m`.
        n_items: `n`.
        n_candidates: `K`, at most `n`.

    Returns:
        Item indices `[..., m, K]`.
    """
    # Decoding costs K² per user, and sorting costs a multiple of n.
    if n_candidates * n_candidates > 32 * n_items:
        return _sample_permutation_prefixes(key, n_users, n_items, n_candidates)
    random_bits = draws.sample_bits(key, RandomStream.GRAPH, (n_candidates, n_users))
    return map_chunks(lambda chunk: _decode_distinct_items(chunk, n_items), 1, random_bits.mT)


def sample_block_graph(key: Tensor, n_users: int, n_items: int, n_candidates: int, swaps: int) -> Tensor:
    """Divide users and items into disjoint complete blocks, then swap items between lists.

    Args:
        key: Episode keys `[...]`.
        n_users: `m`.
        n_items: `n`, a multiple of `K`.
        n_candidates: `K`, the number of items in a block.
        swaps: The number of times that two users exchange an item.

    Returns:
        Item indices `[..., m, K]`.
    """
    blocks = torch.arange(n_users, device=key.device) % (n_items // n_candidates)
    offsets = _sample_permutation_prefixes(key, n_users, n_candidates, n_candidates)
    candidates = offsets + n_candidates * blocks[:, None]
    if not swaps:
        return candidates
    lists_by_world = candidates.reshape(-1, n_users, n_candidates).tolist()
    for world_key, lists in zip(key.reshape(-1).cpu(), lists_by_world, strict=True):
        _swap_items(world_key, lists, swaps)
    swapped = np.array(lists_by_world, dtype=np.int64)
    return torch.from_numpy(swapped).reshape(candidates.shape).to(key.device)


def _decode_distinct_items(random_bits: Tensor, n_items: int) -> Tensor:
    """Decode `random_bits [..., m, K]` as a Lehmer code: draw `j` indexes the `n − j` remaining items."""
    n_candidates = random_bits.shape[-1]
    remaining_counts = torch.arange(n_items, n_items - n_candidates, -1, device=random_bits.device)
    high_bits = (random_bits.mT >> 32) & _LOW_32_BITS
    code = (high_bits * remaining_counts[:, None]) >> 32
    items = code.to(torch.int32, memory_format=torch.contiguous_format)
    items_view = items.numpy() if items.is_cpu else items  # NumPy has less overhead per operation.
    for position in reversed(range(n_candidates - 1)):
        later_items = items_view[..., position + 1 :, :]
        later_items += later_items >= items_view[..., position : position + 1, :]
    return items.mT.to(torch.int64, memory_format=torch.contiguous_format)


def _sample_permutation_prefixes(key: Tensor, n_users: int, n_items: int, length: int) -> Tensor:
    """Return the first `length` items of a random permutation for each user, `[..., m, length]`."""
    items = torch.arange(n_items, device=key.device)
    user_bits = draws.sample_bits(key, RandomStream.GRAPH, (n_users, 1))
    chunk_size = max(1, draws.get_block_size(key) // (n_items * key.numel()))
    prefixes = []
    for chunk in user_bits.split(chunk_size, dim=-2):
        # The high bits are random, and the low bits carry the item index through the sort.
        sort_keys = (draws.mix_bits(chunk + items) & ~_LOW_32_BITS) | items
        prefixes.append(selection.select_smallest(sort_keys, length) & _LOW_32_BITS)
    return torch.cat(prefixes, dim=-2)


def _swap_items(key: Tensor, lists: list[list[int]], swaps: int) -> None:
    """Exchange items between `lists` in place `swaps` times, skipping exchanges that would repeat an item."""
    n_candidates = len(lists[0])
    edge_count = len(lists) * n_candidates
    for batch_index in itertools.count(1):
        random_bits = draws.sample_bits(key, RandomStream.SWAPS, (_SWAP_PROPOSALS_PER_BATCH, 2), batch_index)
        for first_edge, second_edge in ((random_bits & selection.MAX_SORT_KEY) % edge_count).tolist():
            first_user, first_position = divmod(first_edge, n_candidates)
            second_user, second_position = divmod(second_edge, n_candidates)
            first_item = lists[first_user][first_position]
            second_item = lists[second_user][second_position]
            if first_item in lists[second_user] or second_item in lists[first_user]:
                continue
            lists[first_user][first_position] = second_item
            lists[second_user][second_position] = first_item
            swaps -= 1
            if not swaps:
                return
