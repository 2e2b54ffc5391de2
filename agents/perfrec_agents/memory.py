"""Resets the memory of some envs of a batch."""

import torch
from torch import Tensor
from torch.utils._pytree import tree_map


def reset_memory[T](memory: T, initial_memory: T, env_mask: Tensor) -> T:
    """Replace the memory of the selected envs with the initial one.

    Args:
        memory: Nested named tuples of tensors `[B, ...]`.
        initial_memory: The same structure at the start of an episode.
        env_mask: True for the envs to reset, `[B]`.

    Returns:
        The combined memory.
    """

    def select_envs(current: Tensor, initial: Tensor) -> Tensor:
        return torch.where(env_mask.view(-1, *[1] * (current.ndim - 1)), initial, current)

    combined: T = tree_map(select_envs, memory, initial_memory)
    return combined
