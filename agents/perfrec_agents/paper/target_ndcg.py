"""Tunes λ and the stopping epoch to a target NDCG, as in the paper's §6."""

import math
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from perfrec_agents.observation import SPLIT_STREAM, Observation
from perfrec_agents.paper.objectives import LearningProblem
from perfrec_agents.paper.trainer import LearnerConfig, iterate_epochs
from perfrec_env import Rules, State
from perfrec_env.dynamics.rewards import UserMetrics, measure
from perfrec_env.dynamics.step import rank, score
from perfrec_env.ops import draws, selection
from perfrec_env.ops.vectors import safe_normalize
from perfrec_env.ranking import top_k

_NDCG_TOLERANCE = 0.01
_LOG10_WEIGHT_RANGE = (-2.0, 2.0)
_BISECTION_STEPS = 4
_VALIDATION_INTERVAL = 2
_PRIORITY_GAP = 1e4
"""Exceeds any difference in diversity, so that it orders whole groups of checkpoints."""


class _BestCheckpoint:
    """Each world's embeddings with the highest priority so far."""

    def __init__(self, initial_embeddings: Tensor) -> None:
        self.embeddings = initial_embeddings.clone()
        self.priority = initial_embeddings.new_full(initial_embeddings.shape[:1], -math.inf)

    def update(self, embeddings: Tensor, priority: Tensor) -> None:
        is_better = priority > self.priority
        self.embeddings = torch.where(is_better[:, None, None], embeddings, self.embeddings)
        self.priority = torch.maximum(priority, self.priority)


def fit_to_target(
    observation: Observation,
    rules: Rules,
    config: LearnerConfig,
    target: float | str,
    *,
    use_diversity: bool,
    anticipate_response: bool,
) -> Tensor:
    """Find the most diverse embeddings with a validation NDCG within 0.01 of a target.

    If there are none, it selects the most diverse above the target, and otherwise the most accurate.
    Training uses two thirds of the revealed labels, and validation all of them. The creators' response is
    predicted from the labeled edges only.

    Args:
        observation: The current observation.
        rules: The learner's rules.
        config: The training settings.
        target: The NDCG, or `"base"` for the best validation NDCG at λ=0.
        use_diversity: Whether to search over λ. If false, λ is 0.
        anticipate_response: Whether diversity is measured after the creators' predicted response.

    Returns:
        Unit embeddings `[B, m, d]`.
    """
    rules = replace(rules, ranker=top_k)
    training_state = observation.select_labeled(rules, _sample_training_mask(observation))
    validation_state = observation.select_labeled(rules)
    validation_problem = LearningProblem(rules, validation_state, validation_state, anticipate_response)
    accuracy_problem = LearningProblem(rules, training_state, None, anticipate_response)
    best = _BestCheckpoint(observation.graph.preferences)

    def iterate_checkpoints(problem: LearningProblem) -> Iterator[tuple[Tensor, Tensor]]:
        for epoch, parameters in enumerate(iterate_epochs(problem, config), start=1):
            if (config.epochs - epoch) % _VALIDATION_INTERVAL == 0:
                embeddings = safe_normalize(parameters)
                user_ndcg = _compute_user_metrics(rules, validation_state, embeddings).ndcg
                yield embeddings, validation_state.average_over_users(user_ndcg)

    target_ndcg: Tensor | float
    if isinstance(target, str):
        most_accurate = _BestCheckpoint(observation.graph.preferences)
        for embeddings, ndcg in iterate_checkpoints(accuracy_problem):
            most_accurate.update(embeddings, ndcg)
        embeddings = most_accurate.embeddings
        if not use_diversity:
            return embeddings
        target_ndcg = most_accurate.priority
        best.update(
            embeddings, _compute_priority(validation_problem, embeddings, torch.zeros_like(target_ndcg))
        )
    else:
        target_ndcg = target

    low, high = (torch.full_like(best.priority, bound) for bound in _LOG10_WEIGHT_RANGE)
    for _ in range(_BISECTION_STEPS if use_diversity else 1):
        middle = (low + high) / 2
        problem = accuracy_problem
        if use_diversity:
            weighted_rules = replace(rules, diversity_weight=(10**middle).float())
            problem = LearningProblem(weighted_rules, training_state, training_state, anticipate_response)
        for embeddings, ndcg in iterate_checkpoints(problem):
            best.update(embeddings, _compute_priority(validation_problem, embeddings, ndcg - target_ndcg))
        is_target_met = ndcg >= target_ndcg - _NDCG_TOLERANCE / 2
        low = torch.where(is_target_met, middle, low)
        high = torch.where(is_target_met, high, middle)
    return best.embeddings


def _compute_priority(problem: LearningProblem, embeddings: Tensor, ndcg_surplus: Tensor) -> Tensor:
    """Return the priority `[B]` of a checkpoint whose NDCG exceeds the target by `ndcg_surplus [B]`."""
    ndcg_surplus = ndcg_surplus.double()
    below_target_priority = ndcg_surplus - 2 * _PRIORITY_GAP
    is_accurate = ndcg_surplus >= -_NDCG_TOLERANCE
    if not is_accurate.any():
        return below_target_priority
    state = problem.predict_diversity_state(embeddings)
    diversity = state.average_over_users(_compute_user_metrics(problem.rules, state, embeddings).diversity)
    priority = diversity.double() - _PRIORITY_GAP * (ndcg_surplus > _NDCG_TOLERANCE)
    return torch.where(is_accurate, priority, below_target_priority)


def _compute_user_metrics(rules: Rules, state: State, embeddings: Tensor) -> UserMetrics:
    return measure(rules, state, rank(rules, state, score(state, embeddings)))


def _sample_training_mask(observation: Observation) -> Tensor:
    """Select two thirds of each user's revealed labels at random, rounded up."""
    state = observation.graph
    revealed = observation.revealed
    sort_keys = draws.sample_bits(state.key, SPLIT_STREAM, revealed.shape[-2:], state.round)
    ranks = torch.where(revealed, sort_keys, selection.MAX_SORT_KEY).argsort(-1).argsort(-1)
    return 3 * ranks < 2 * revealed.sum(-1, keepdim=True)
