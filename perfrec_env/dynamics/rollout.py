"""Rounds with soft rankings, so that the reward has a gradient with respect to the action."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from perfrec_env import checks
from perfrec_env.dynamics.observation import observe
from perfrec_env.dynamics.step import RankStage, rank, step
from perfrec_env.ops import edges
from perfrec_env.ranking.soft import soft_top_k
from perfrec_env.ranking.top_k import top_k
from perfrec_env.state import Lists, Outcome, State
from perfrec_env.types import Rules


@dataclass(frozen=True)
class SoftRank:
    """The stage `rank` with a differentiable relaxation of the `top_k` ranker.

    Args:
        temperature: In standard deviations of a list's scores. The ranking becomes exact as it falls to 0.
        compute_hard_ranking: Whether to fill in `Lists.candidate_indices`, which only the feedback and
            update stages need.
    """

    temperature: float
    compute_hard_ranking: bool = True

    def __call__(self, rules: Rules, state: State, scores: Tensor) -> Lists:
        """Return soft slates over all `K` candidates for `scores [..., m, K]`."""
        weights, rank_discounts = soft_top_k(scores, state.mask, rules.k, self.temperature)
        if self.compute_hard_ranking:
            candidate_indices = rules.ranker(scores.detach(), state, rules)
        else:
            candidate_indices = state.candidates[..., :0]
        # The weights sum to k only approximately, and an optimiser would exploit the excess.
        slate_sizes = state.mask.sum(-1, keepdim=True).clamp_max(rules.k)
        weights = weights * (slate_sizes / weights.sum(-1, keepdim=True).clamp_min(1e-6))
        return Lists(candidate_indices, state.candidates, state.labels, weights, rank_discounts)


def compute_straight_through_weights(soft_lists: Lists) -> Tensor:
    """Return the weights `[..., m, K]` of the hard ranking, with the gradient of the soft one."""
    soft_weights = soft_lists.weights
    is_shown = (soft_lists.candidate_indices >= 0).to(soft_weights.dtype)
    hard_weights = edges.scatter_add(
        is_shown, soft_lists.candidate_indices.clamp_min(0), soft_weights.shape[-1]
    )
    return hard_weights + (soft_weights - soft_weights.detach())


def rollout(
    rules: Rules,
    state: State,
    policy: Callable[[dict[str, Tensor]], Tensor],
    rounds: int | None = None,
    temperature: float | None = 0.2,
) -> tuple[State, Outcome]:
    """Run a policy for several rounds, differentiably.

    Gradients flow through the rankings, the creators, the labels and the observations. They use the true
    relevance, so a policy that is trained on them is privileged.

    Args:
        rules: The env's rules.
        state: The state to start from.
        policy: Maps an observation to an action, both in tensors.
        rounds: The number of rounds. The default is the rest of the episode.
        temperature: The softness of the rankings, in standard deviations of a list's scores. With None the
            rankings are the env's own, and only the creators' response carries a gradient.

    Returns:
        The last state, and the outcomes stacked on a new first axis.

    Raises:
        ValueError: If the episode has ended, or if the env's ranking has no soft form.
    """
    if rounds is None:
        rounds = rules.horizon - int(state.round.max())
        if rounds <= 0:
            raise ValueError("The episode has ended. Reset the env, or pass rounds= to go past the horizon.")
    rank_stage: RankStage = rank
    if temperature is not None:
        if rules.ranker is not top_k or rules.full_catalog:
            raise ValueError(
                "Only the top_k ranker over candidate lists has a soft form. Pass temperature=None."
            )
        rank_stage = SoftRank(checks.validate_number("temperature", temperature, above=True))
    outcomes = []
    for _ in range(checks.validate_integer("rounds", rounds, maximum=10**6)):
        action = policy(observe(rules, state))
        state, outcome = step(rules, state, action, rank_stage)
        outcomes.append(outcome)
    fields = [torch.stack(torch.broadcast_tensors(*values)) for values in zip(*outcomes, strict=True)]
    return state, Outcome(*fields)
