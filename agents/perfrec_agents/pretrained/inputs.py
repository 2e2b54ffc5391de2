"""The policy's inputs: an observation and the public rules, with labels scaled to [0, 1]."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from perfrec_agents.observation import Observation
from perfrec_agents.public_rules import broadcast_rules
from perfrec_env import Rules
from perfrec_env.ops.vectors import l2_norm
from perfrec_env.relevance.user_statistics import UserStatistics


@dataclass(frozen=True, eq=False)
class PolicyInputs(UserStatistics):
    """One round of `B` worlds. A value for each user is `[B, m, 1]`, and one for each item `[B, n, 1]`.

    Attributes:
        rules: The public rules, with `alpha [B, n]` and `diversity_weight [B]`.
    """

    rules: Rules

    @classmethod
    def create(cls, rules: Rules, observation: Observation) -> Self:
        """Combine `observation` with the public `rules`."""
        graph = observation.graph
        valid_mask = graph.mask.float()
        low, high = rules.relevance_fn.label_range
        return cls(
            features=graph.features,
            candidates=graph.candidates,
            valid_mask=valid_mask,
            labels=(observation.labels - low) / (high - low),
            observed_mask=observation.revealed * valid_mask,
            rules=broadcast_rules(rules, graph),
        )

    @cached_property
    def candidate_counts(self) -> Tensor:
        """Each user's number of valid candidates."""
        return self.valid_mask.sum(-1, keepdim=True)

    @cached_property
    def score_cutoffs(self) -> Tensor:
        """The standard score above which `k` of a user's candidates lie, if their scores are normal."""
        shown_fraction = (self.rules.k / self.candidate_counts).clamp(0.001, 0.999)
        return -torch.special.ndtri(shown_fraction)  # type: ignore[no-any-return]

    @cached_property
    def step_fractions(self) -> Tensor:
        """The fraction `1/(1 + 2α)` of the way to its audience that each item moves, by the stated α."""
        return 1 / (1 + 2 * torch.as_tensor(self.rules.alpha)[..., None])

    @cached_property
    def diversity_weight(self) -> Tensor:
        """λ, `[B, 1, 1]`."""
        return torch.as_tensor(self.rules.diversity_weight)[..., None, None]


def smooth_norm(rows: Tensor, floor: float = 1e-3) -> Tensor:
    """Return `√(‖v‖² + floor²)`, which is safe to divide by and differentiable at zero."""
    return torch.hypot(l2_norm(rows), rows.new_tensor(floor))
