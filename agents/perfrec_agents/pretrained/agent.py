"""The `pretrained` agent."""

import os
from typing import override

import torch
from torch import Tensor

from perfrec_agents.base import BaseAgent, Seed
from perfrec_agents.memory import reset_memory
from perfrec_agents.observation import Observation
from perfrec_agents.pretrained.inputs import PolicyInputs
from perfrec_agents.pretrained.memory import Memory
from perfrec_agents.pretrained.weights import DEFAULT_WEIGHTS_PATH, load_weights
from perfrec_env import Rules


class Pretrained(BaseAgent):
    """One small policy for worlds of any size, trained on synthetic ones. It sees only observations.

    It keeps an env's memory as long as each observation is one round after the last, and otherwise clears it.

    Args:
        rules: The public rules of the env.
        seed: Unused, since the policy is deterministic.
        weights: A file that `perfrec pretrain` wrote. Defaults to the one in the package.

    Raises:
        FileNotFoundError: If there is no file at `weights`.
        ValueError: If `weights` is not a path, or the file is corrupt.
    """

    needs_candidate_lists = True

    def __init__(
        self, rules: Rules, seed: Seed = 0, *, weights: str | os.PathLike[str] | None = None
    ) -> None:
        super().__init__(rules, seed)
        if not isinstance(weights, str | os.PathLike | None):
            raise ValueError(f"weights={weights!r} is not allowed. Pass the path of a file.")
        self.weights = weights
        self.policy = load_weights(DEFAULT_WEIGHTS_PATH if weights is None else weights)
        self._memory: Memory | None = None

    @override
    def reset(self) -> None:
        super().reset()
        self._memory = None

    @override
    def decide(self, observation: Observation, /) -> Tensor:
        inputs = PolicyInputs.create(self.rules, observation)
        if self.policy.global_encoder.weight.device != inputs.features.device:
            self.policy.to(inputs.features.device)
        with torch.inference_mode():
            action, self._memory = self.policy.forward(inputs, self._get_memory(inputs))
        return action

    def _get_memory(self, inputs: PolicyInputs) -> Memory:
        """Return the memory, cleared for each env that starts an episode."""
        memory = self._memory
        if (
            memory is None
            or memory.action.shape[:-1] != inputs.candidates.shape[:-1]
            or memory.features.shape != inputs.features.shape
        ):
            return Memory.create_empty(inputs)
        if not self.new_episode_mask.any():
            return memory
        return reset_memory(memory, Memory.create_empty(inputs), self.new_episode_mask)
