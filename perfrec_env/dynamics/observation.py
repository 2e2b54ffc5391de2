"""The part of the state that an agent may see."""

import torch
from torch import Tensor

from perfrec_env.ops import masks
from perfrec_env.ops.inductor import make_contiguous
from perfrec_env.state import State
from perfrec_env.types import Rules


def observe_labels(rules: Rules, state: State) -> tuple[Tensor, Tensor]:
    """Return a new tensor of the revealed labels `[..., m, K]`, with 0 for the rest, and their mask."""
    revealed: dict[str, Tensor] = {}
    for reveal in rules.stages.reveal:
        revealed.update(reveal(state, rules))
    # Multiplying by the mask would leave the sign of a hidden noisy label in its zero.
    labels = masks.apply_mask(revealed["labels"], revealed["label_mask"])
    if labels is revealed["labels"]:
        labels = labels.clone()
    return labels, revealed["label_mask"]


def observe(rules: Rules, state: State) -> dict[str, Tensor]:
    """Build the observation.

    Args:
        rules: The env's rules.
        state: The current state.

    Returns:
        The entries of the env's observation space, as new contiguous tensors with the batch axes.
    """
    batch_shape = state.key.shape
    labels, label_mask = observe_labels(rules, state)

    def export_matrix(matrix: Tensor, dtype: torch.dtype, copy: bool = True) -> Tensor:
        if matrix.ndim < len(batch_shape) + 2:
            matrix = matrix.expand(*batch_shape, -1, -1)
        return make_contiguous(matrix.to(dtype, copy=copy, memory_format=torch.contiguous_format))

    observation = {
        "candidate_mask": export_matrix(state.mask, torch.bool),
        "candidates": export_matrix(masks.apply_mask(state.candidates, state.mask), torch.int32),
        "item_features": export_matrix(state.features, torch.float32).clamp_(-1, 1),
        "label_mask": export_matrix(label_mask, torch.bool),
        "labels": export_matrix(labels, torch.float32, copy=False),
        "progress": state.round[..., None].float() / rules.horizon,
    }
    for get_entries in rules.stages.observe:
        observation.update(get_entries(state))
    return observation
