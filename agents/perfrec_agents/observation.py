"""The batched observation that `BaseAgent.decide` receives, and the detection of new episodes."""

from typing import NamedTuple

import torch
from torch import Tensor

from perfrec_env import Rules, State
from perfrec_env.dynamics.step import create_initial_state
from perfrec_env.ops import draws, edges, selection

# The random streams of an agent's key.
NOISE_STREAM = 0
SPLIT_STREAM = draws.STREAM_STRIDE
MODEL_STREAM = 2 * draws.STREAM_STRIDE


class Observation(NamedTuple):
    """An observation as tensors, for `B` envs with `m` users and `K` candidates for each user.

    Attributes:
        graph: The public state: item features, the user-item graph (`candidates` and `mask`) and `round`.
            Its preferences and labels are 0, and its `key` is the agent's own random key.
        labels: `[B, m, K]`, the revealed labels, and 0 elsewhere.
        revealed: `[B, m, K]`, true where `labels` holds a revealed label.
    """

    graph: State
    labels: Tensor
    revealed: Tensor

    def select_labeled(self, rules: Rules, selected: Tensor | None = None) -> State:
        """Return a state whose candidate lists hold only the labeled candidates.

        Args:
            rules: The rules, for the slate size.
            selected: `[B, m, K]`, the candidates to keep. Defaults to `revealed`.

        Returns:
            The state, with the kept candidates at the front of each list and negative labels set to 0.
        """
        graph = self.graph
        if selected is None:
            selected = self.revealed
        list_length = max(1, int(selected.sum(-1).max()))
        indices = selection.top_k_indices(torch.zeros_like(self.labels), selected, list_length)
        candidates = edges.take_along_rows(graph.candidates, indices.clamp_min(0))
        labels = edges.take_along_rows(self.labels, indices.clamp_min(0)).clamp_min(0)
        state = create_initial_state(
            rules, graph.features, graph.preferences, candidates, indices >= 0, graph.key, labels
        )
        return state._replace(round=graph.round)


def detect_new_episodes(previous_rounds: Tensor | None, rounds: Tensor) -> Tensor:
    """Return which envs do not continue the episode of the previous observation.

    Any increasing step counter works as `rounds`, provided that it rises by 1 with each step.

    Args:
        previous_rounds: `[B]`, the round indices of the previous observation, or None after a reset.
        rounds: `[B]`, the round indices of the current observation.

    Returns:
        A bool tensor `[B]`, true where a policy must clear its memory.
    """
    if previous_rounds is None or previous_rounds.shape != rounds.shape:
        return torch.ones_like(rounds, dtype=torch.bool)
    return rounds != previous_rounds + 1
