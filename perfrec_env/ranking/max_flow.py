"""Re-ranking for diversity across users."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor

from perfrec_env import checks
from perfrec_env.ops import edges, selection
from perfrec_env.state import State
from perfrec_env.types import Rules


@dataclass(frozen=True)
class MaxFlow:
    """A ranker that maximizes the number of distinct items shown (Adomavicius & Kwon 2011).

    Ranks that the maximum flow leaves free are filled by score, and each slate is ordered by score.

    Args:
        bound: Each user's slate comes from their `bound·k` highest-scoring candidates.

    Raises:
        ValueError: If `bound` is not a positive integer.
    """

    bound: int = 2
    compilable: ClassVar[bool] = False

    def __post_init__(self) -> None:
        checks.validate_integer("bound", self.bound)

    def __call__(self, scores: Tensor, state: State, rules: Rules) -> Tensor:
        """Return the shown candidate indices, `[..., m, min(k, K)]`, given `scores [..., m, K]`."""
        pool = selection.top_k_indices(scores, state.mask, self.bound * rules.k)
        pool_items = torch.where(pool >= 0, edges.take_along_rows(state.candidates, pool.clamp_min(0)), -1)
        items_by_world = pool_items.reshape(-1, *pool_items.shape[-2:]).cpu().numpy()
        matchings = [_solve_matching(items, state.features.shape[-2], rules.k) for items in items_by_world]
        is_matched = torch.from_numpy(np.stack(matchings)).reshape(pool.shape).to(pool.device)

        free_rank_count = rules.k - is_matched.sum(-1, keepdim=True)
        is_filler = (pool >= 0) & ((~is_matched).cumsum(-1) <= free_rank_count)
        # With equal scores, the top k are the selected entries in the order of the pool.
        equal_scores = torch.zeros_like(pool, dtype=scores.dtype)
        pool_indices = selection.top_k_indices(equal_scores, is_matched | is_filler, rules.k)
        return torch.where(pool_indices >= 0, edges.take_along_rows(pool, pool_indices.clamp_min(0)), -1)


def _solve_matching(items: npt.NDArray[np.int64], item_count: int, k: int) -> npt.NDArray[np.bool_]:
    """Return which of `items [m, pool_size]` carry flow, with capacities of `k` per user and 1 per item."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import maximum_flow

    is_matched = np.zeros(items.shape, dtype=bool)
    user_nodes, pool_indices = np.nonzero(items >= 0)
    if user_nodes.size == 0:
        return is_matched

    # The nodes are the users, the items, the source and the sink, in that order.
    user_count, pool_size = items.shape
    source = user_count + item_count
    sink = source + 1
    item_nodes = user_count + items[user_nodes, pool_indices]
    tails = np.concatenate([np.full(user_count, source), user_nodes, np.arange(user_count, source)])
    heads = np.concatenate([np.arange(user_count), item_nodes, np.full(item_count, sink)])
    capacities = np.where(tails == source, min(k, pool_size), 1).astype(np.int32)
    graph = csr_array(
        (capacities, (tails.astype(np.int32), heads.astype(np.int32))), shape=(sink + 1, sink + 1)
    )
    flow = maximum_flow(graph, source, sink).flow
    is_matched[user_nodes, pool_indices] = flow[user_nodes, item_nodes] > 0
    return is_matched
