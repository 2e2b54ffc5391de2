"""Greedy re-ranking for diversity within each slate."""

import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from perfrec_env import checks
from perfrec_env.ops import edges, selection
from perfrec_env.state import State
from perfrec_env.types import Rules


@dataclass(frozen=True)
class MMR:
    """A ranker by maximal marginal relevance (Carbonell & Goldstein 1998).

    It selects the highest-scoring item, and then repeatedly the item that maximizes
    `weight·diversity(slate + item) + (1 − weight)·score/|best score|`.

    Args:
        weight: The weight of diversity, from 0 to 1.
        bound: If set, only the `bound·k` highest-scoring candidates are considered, which is bounded greedy
            re-ranking (Smyth & McClave 2001).

    Raises:
        ValueError: If `weight` is outside [0, 1], or `bound` is not a positive integer.
    """

    weight: float = 2 / 3
    bound: int | None = None

    def __post_init__(self) -> None:
        checks.validate_number("weight", self.weight, maximum=1)
        if self.bound is not None:
            checks.validate_integer("bound", self.bound)

    def __call__(self, scores: Tensor, state: State, rules: Rules) -> Tensor:
        """Return the shown candidate indices, `[..., m, min(k, K)]`, given `scores [..., m, K]`."""
        pool_size = scores.shape[-1] if self.bound is None else self.bound * rules.k
        pool = selection.top_k_indices(scores, state.mask, pool_size)
        indices = pool.clamp_min(0)
        pool_items = edges.take_along_rows(state.candidates, indices)
        pool_scores = edges.take_along_rows(scores.detach(), indices)
        select_greedily = partial(self._select_greedily, k=min(rules.k, pool.shape[-1]))
        return edges.map_item_lists(select_greedily, state.features.detach(), pool_items, pool_scores, pool)

    def _select_greedily(self, features: Tensor, scores: Tensor, pool: Tensor, k: int) -> Tensor:
        """Select `k` entries of `pool`. It is sorted by score, so a tie goes to the higher score."""
        relevance_terms = (1 - self.weight) * scores / scores[..., :1].abs().clamp_min(1e-6)
        relevance_terms = torch.where(pool >= 0, relevance_terms, -math.inf)
        similarity_sums = torch.zeros_like(relevance_terms)
        last_index = torch.zeros_like(pool[..., :1])
        selected = [pool[..., :1]]
        for slate_size in range(2, k + 1):
            relevance_terms = relevance_terms.scatter(-1, last_index, -math.inf)
            last_item = features.gather(
                -2, last_index[..., None].expand(*last_index.shape, features.shape[-1])
            )
            similarity_sums = similarity_sums + (last_item @ features.mT)[..., 0, :]
            # Pairs of already selected items add the same diversity for every candidate, and are omitted.
            pair_weight = self.weight / (slate_size * (slate_size - 1))
            objective = relevance_terms.sub(similarity_sums, alpha=pair_weight)
            best_objective, last_index = objective.max(-1, keepdim=True)
            selected.append(torch.where(best_objective > -math.inf, pool.gather(-1, last_index), -1))
        return torch.cat(selected, dim=-1)
