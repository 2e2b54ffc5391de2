"""`soft NDCG + λ·soft diversity` (Eq. 7 and 10), under either of two relaxations of ranking."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from perfrec_env import Rules, State, best_response
from perfrec_env.metrics.accuracy import compute_dcg, normalize_dcg
from perfrec_env.metrics.diversity import compute_slate_diversity
from perfrec_env.ops import edges
from perfrec_env.ops.vectors import normalize
from perfrec_env.ranking import neural_sort
from perfrec_env.ranking.soft import soft_top_k


@dataclass(frozen=True)
class NeuralSort:
    """The published relaxation, at fixed temperatures."""

    ndcg_temperature: float
    diversity_temperature: float

    def compute_ndcg(self, scores: Tensor, state: State, k: int, progress: Tensor) -> Tensor:
        """Return each user's soft NDCG@k, `[..., m]`."""
        sorted_labels = neural_sort.soft_sort_values(scores, state.mask, self.ndcg_temperature, state.labels)[
            ..., :k
        ]
        return normalize_dcg(compute_dcg(sorted_labels), state.ideal_dcg)

    def compute_top_k_weights(self, scores: Tensor, mask: Tensor, k: int, progress: Tensor) -> Tensor:
        """Return each candidate's soft membership in the top `k`, `[..., m, K]`."""
        ranks = neural_sort.compute_soft_ranks(scores, mask, self.diversity_temperature)
        return torch.sigmoid((2 * (k + 1 - ranks)).clamp_min(-20)) * mask


@dataclass(frozen=True)
class AnnealedTopK:
    """The cheaper `soft_top_k`, at a temperature that falls as `progress` goes from 0 to 1."""

    first_temperature: float
    last_temperature: float

    def get_temperature(self, progress: Tensor) -> Tensor:
        """Interpolate geometrically between the first and the last temperature."""
        return self.first_temperature * torch.pow(self.last_temperature / self.first_temperature, progress)

    def compute_ndcg(self, scores: Tensor, state: State, k: int, progress: Tensor) -> Tensor:
        """Return each user's soft NDCG@k, `[..., m]`."""
        return soft_top_k(scores, state.mask, k, self.get_temperature(progress)).ndcg(
            state.labels, state.ideal_dcg
        )

    def compute_top_k_weights(self, scores: Tensor, mask: Tensor, k: int, progress: Tensor) -> Tensor:
        """Return each candidate's soft membership in the top `k`, `[..., m, K]`."""
        return soft_top_k(scores, mask, k, self.get_temperature(progress)).weights


class LearningProblem(NamedTuple):
    """The inputs of one round's fit.

    Attributes:
        rules: The learner's rules.
        accuracy_state: The labeled candidates, on which NDCG is measured.
        diversity_state: The candidates on which diversity is measured, or None for NDCG only.
        anticipate_response: Whether diversity is measured after the creators' predicted response.
    """

    rules: Rules
    accuracy_state: State
    diversity_state: State | None
    anticipate_response: bool

    def predict_diversity_state(self, embeddings: Tensor) -> State:
        """Return `diversity_state`, after the response to `embeddings` if that is anticipated."""
        state = self.diversity_state
        assert state is not None
        if not self.anticipate_response:
            return state
        return state._replace(features=best_response(state, embeddings, self.rules))


def compute_objective(
    parameters: Tensor, problem: LearningProblem, relaxation: NeuralSort | AnnealedTopK, progress: Tensor
) -> Tensor:
    """Compute `soft NDCG + λ·soft diversity`.

    Args:
        parameters: `[B, m, d]`, the user embeddings before normalization.
        problem: The rules and candidates.
        relaxation: The soft ranking.
        progress: A scalar from 0 to 1, the completed fraction of the epochs.

    Returns:
        Each world's objective, `[B]`.
    """
    rules = problem.rules
    labeled_state = problem.accuracy_state
    embeddings = normalize(parameters)
    scores = edges.compute_dots(embeddings, labeled_state.features, labeled_state.candidates)
    value = labeled_state.average_over_users(
        relaxation.compute_ndcg(scores, labeled_state, rules.k, progress)
    )
    if problem.diversity_state is None:
        return value
    state = problem.predict_diversity_state(embeddings)
    weights = state.mask.to(parameters.dtype)
    if rules.k < weights.shape[-1]:
        scores = edges.compute_dots(embeddings, state.features, state.candidates)
        weights = relaxation.compute_top_k_weights(scores, state.mask, rules.k, progress)
    diversity = compute_slate_diversity(rules.diversity_fn, state.features, state.candidates, weights)
    return value + rules.diversity_weight * state.average_over_users(diversity)
