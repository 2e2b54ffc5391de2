"""Converts and validates the actions that users pass to `step`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from perfrec_env.ops.vectors import rescale_by_max, rescale_scores
from perfrec_env.ranking.top_k import top_k
from perfrec_env.types import Rules

_COLUMN_NAMES = {"embeddings": "feature", "scores": "candidate", "slates": "rank"}


def convert_action(
    action: Any, rules: Rules, shape: tuple[int, ...], item_count: int, on_cpu: bool
) -> Tensor:
    """Convert an action to the tensor that `step` takes.

    The bounds of a float action space are not enforced, since only directions and orders matter. The values
    of a float action on a GPU are not read, since that would synchronise with it.

    Args:
        action: An array, a tensor or nested lists.
        rules: The env's rules.
        shape: The expected shape, with the batch axis of a vector env.
        item_count: The number of items, which bounds the indices in a slate.
        on_cpu: Whether the env computes on the CPU.

    Returns:
        A float32 tensor, or an int64 one for slates.

    Raises:
        ValueError: If the action has another shape, or a value that is not allowed.
    """
    tensor = action.detach() if isinstance(action, Tensor) else _create_tensor(action, shape)
    if tensor.shape != shape:
        fix = f"Pass a row for each user and a column for each {_COLUMN_NAMES[rules.action]}"
        if tensor.ndim > 1 and tensor.mT.shape == shape:
            fix = "Transpose it"
        raise ValueError(f"The action has shape {tuple(tensor.shape)}, not {shape}. {fix}.")
    if on_cpu:
        tensor = tensor.cpu()
    if rules.action == "slates":
        return _validate_slates(tensor, item_count)
    if tensor.dtype not in (torch.float32, torch.float64):
        tensor = tensor.double()
    if tensor.is_cpu and not np.isfinite(tensor.numpy()).all():
        raise ValueError(f"{_describe_first(tensor, ~tensor.isfinite())}. Pass finite numbers.")
    if tensor.dtype == torch.float32:
        return tensor
    # The scale of a float64 action may be beyond the range of float32.
    if rules.action == "embeddings":
        return rescale_by_max(tensor).float()
    if rules.ranker is top_k:
        return _compute_dense_ranks(tensor)
    return rescale_scores(tensor).float()


def _create_tensor(action: Any, shape: tuple[int, ...]) -> Tensor:
    try:
        array = np.asarray(action)
    except ValueError:
        raise ValueError(f"The action's rows differ in length. Pass shape {shape}.") from None
    if array.dtype.kind not in "fiub":
        raise ValueError(f"The action holds {array.dtype} values. Pass numbers of shape {shape}.")
    dtype = array.dtype if array.dtype in (np.float32, np.int64) else np.float64
    return torch.from_numpy(np.array(array, dtype, order="C"))


def _validate_slates(slates: Tensor, item_count: int) -> Tensor:
    item_indices = slates.long()
    is_invalid = (item_indices != slates) | (item_indices < -1) | (item_indices >= item_count)
    if is_invalid.any():
        raise ValueError(
            f"{_describe_first(slates, is_invalid)}. Pass item indices from 0 to {item_count - 1}, or -1 for "
            "an empty position. An index is a column of world.interactions, not an item's id."
        )
    return item_indices


def _compute_dense_ranks(scores: Tensor) -> Tensor:
    """Return float32 values in the order of float64 `scores`, ties included. Rounding would add ties."""
    sorted_scores, order = scores.sort()
    ranks = (sorted_scores.diff(prepend=sorted_scores[..., :1]) > 0).cumsum(-1, dtype=torch.float32)
    return ranks.scatter(-1, order, ranks).where(scores.isfinite(), torch.nan)


def _describe_first(action: Tensor, is_invalid: Tensor) -> str:
    index = is_invalid.nonzero()[0].tolist()
    return f"action{index} is {action[tuple(index)].item()}"
