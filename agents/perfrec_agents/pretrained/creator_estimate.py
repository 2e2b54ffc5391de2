"""Estimates from the items' moves whom the creators follow, and how fast."""

from typing import NamedTuple

import torch
from torch import Tensor

from perfrec_agents.pretrained.inputs import PolicyInputs
from perfrec_agents.pretrained.memory import Memory
from perfrec_env.ops.vectors import l2_norm, normalize
from perfrec_env.relevance.user_statistics import dot_rows, normalize_weights, remove_projection

_CHOICE_TEMPERATURE = 0.1
"""The softmax temperature that decides which users count as undecided about an item."""

_EVIDENCE_DECAY = 0.7
"""The factor by which the evidence on creators decays in each round."""


class CreatorEstimate(NamedTuple):
    """Three models of the creators' audience, and how well each explains the items' moves.

    Attributes:
        audiences: Edge weights `[3, B, m, K]` for all users who list an item, those who were shown it, and
            those who are undecided about it.
        cosines: The mean cosine between the moves and the direction to each audience, `[B, 1, 3]`.
    """

    audiences: Tensor
    cosines: Tensor


@torch.no_grad()
def update_creator_estimate(inputs: PolicyInputs, memory: Memory) -> tuple[Memory, CreatorEstimate]:
    """Compare the items' last move with the move that each audience would have caused.

    Args:
        inputs: The current round.
        memory: The earlier rounds.

    Returns:
        The memory with this round's evidence, and the estimate.
    """
    scores = inputs.compute_dots(memory.action, inputs.features)
    standard_scores, _ = inputs.standardize_edges(scores)
    shown = (4 * (standard_scores - inputs.score_cutoffs)).sigmoid() * inputs.valid_mask
    choice_probabilities = normalize_weights((scores / _CHOICE_TEMPERATURE).exp() * inputs.valid_mask)
    undecided = choice_probabilities * (1 - choice_probabilities)
    audiences = torch.stack([inputs.candidate_weights, normalize_weights(shown), undecided])

    has_started = memory.round_count > 0
    moves = remove_projection(inputs.features, memory.features) * has_started
    targets = normalize(inputs.sum_over_users(audiences, memory.action))
    predicted_moves = remove_projection(targets, memory.features)
    agreement = dot_rows(normalize(predicted_moves), moves)[..., 0].movedim(0, -1)
    expected_distance = inputs.step_fractions * l2_norm(predicted_moves[0])
    memory = memory._replace(
        audience_agreement=_EVIDENCE_DECAY * memory.audience_agreement + inputs.item_weights @ agreement,
        moved_distance=_EVIDENCE_DECAY * memory.moved_distance + l2_norm(moves),
        expected_distance=_EVIDENCE_DECAY * memory.expected_distance + expected_distance,
        initial_features=torch.where(has_started, memory.initial_features, inputs.features),
    )
    cosines = memory.audience_agreement / (inputs.item_weights @ memory.moved_distance + 1e-6)
    # The ratio is unbounded when the items that moved have since exited, and count in the numerator alone.
    return memory, CreatorEstimate(audiences, cosines.clamp(-1, 1))
