"""The paper's candidate lists (Appendix D.1): popular items first, which maximizes the lists' overlap."""

import heapq

import numpy as np
from scipy.sparse import csr_array

from perfrec_env.data.dataset import get_row_indices


def select_popular_candidates(interactions: csr_array[np.bool_], n_candidates: int) -> list[list[int]]:
    """Select each user's candidates greedily from the items that they interacted with.

    Each step takes the item that the most users with incomplete lists interacted with (the lowest index on
    a tie), and appends it to those users' lists.

    Args:
        interactions: `(m, n)`.
        n_candidates: The maximum length of a list.

    Returns:
        A list of item indices for each user.
    """
    users_by_item = csr_array(interactions.T)
    # For each item, the number of its users whose lists are incomplete.
    pending_counts = np.diff(users_by_item.indptr)
    max_length = min(n_candidates, int(np.diff(interactions.indptr).max()))
    candidates = np.zeros((interactions.shape[0], max_length), dtype=np.int64)
    lengths = np.zeros(len(candidates), dtype=np.int64)
    heap = [(-count, item) for item, count in enumerate(pending_counts.tolist()) if count]
    heapq.heapify(heap)
    while heap:
        negated_count, item = heapq.heappop(heap)
        if -negated_count != pending_counts[item]:
            # Counts only decrease, so a stale entry can be reinserted with its current count.
            if pending_counts[item]:
                heapq.heappush(heap, (-int(pending_counts[item]), item))
            continue
        users = get_row_indices(users_by_item, item)
        users = users[lengths[users] < n_candidates]
        candidates[users, lengths[users]] = item
        lengths[users] += 1
        for user in users[lengths[users] == n_candidates].tolist():
            pending_counts[get_row_indices(interactions, user)] -= 1
    return [items[:length].tolist() for items, length in zip(candidates, lengths, strict=True)]
