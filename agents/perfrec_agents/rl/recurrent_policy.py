"""A model-free policy with memory, for any number of users, items and features."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, override

import torch
from torch import Tensor, nn

from perfrec_agents.memory import reset_memory
from perfrec_agents.rl.recurrent_action import GATE_COUNT, GatedRound
from perfrec_env.ops.vectors import l2_norm
from perfrec_env.relevance.preference_filter import LabelBatch, LabelModel, PreferencePosterior
from perfrec_env.relevance.user_statistics import (
    UserStatistics,
    concatenate_columns,
    dot_rows,
    smooth_normalize,
)

_INPUT_SIZE = 10
_HIDDEN_SIZE = 16


class RecurrentMemory(NamedTuple):
    """An episode so far, for `B` worlds.

    Attributes:
        posterior: The estimate of each user's preferences.
        hidden: Each user's GRU state, `[B, m, hidden size]`.
        action: The last action, `[B, m, d]`.
        exposure: The moving average of the fraction of each item's users who were shown it, `[B, n, 1]`.
    """

    posterior: PreferencePosterior
    hidden: Tensor
    action: Tensor
    exposure: Tensor


class RecurrentStep(NamedTuple):
    """The results of one round.

    Attributes:
        memory: The memory for the next round. Its `action` is this round's.
        network_inputs: The input of `compute_gates`, `[B, m, input size]`.
        user_weights: Weights that average over the users who have candidates, `[B, 1, m]`.
        labels: The round's labels, with the predictions that preceded them.
    """

    memory: RecurrentMemory
    network_inputs: Tensor
    user_weights: Tensor
    labels: LabelBatch


class RecurrentPolicy(nn.Module):
    """The network of `perfrec train --method recurrent`. `TrainedPolicy` makes it an agent.

    In each round it adds the labels to a Bayesian estimate of each user's preferences. A GRU that all users
    share reads each user's statistics and outputs gates, from which `GatedRound` computes the embeddings.
    Permuting users or items, or rotating the features, does the same to the action.

    Args:
        slate_size: The number of items that a user is shown, `k`.
        top_label: The upper end of the labels' range.
        has_binary_labels: Whether the labels are clicks.
        seed: The seed of the initial weights.
    """

    def __init__(
        self, slate_size: int, top_label: float = 1.0, has_binary_labels: bool = False, seed: int = 0
    ) -> None:
        super().__init__()
        self.slate_size = slate_size
        self.top_label = top_label
        self.has_binary_labels = has_binary_labels
        # The `LabelModel`'s low, high, log slope, offset and log noise.
        self.label_parameters = nn.Parameter(torch.tensor([0.0, 1.0, 1.8, 0.4, -1.8]))
        self.gate_biases = nn.Parameter(torch.zeros(GATE_COUNT))
        self.gate_weights = nn.Parameter(torch.zeros(2 * _HIDDEN_SIZE, GATE_COUNT))
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.gru = nn.GRUCell(_INPUT_SIZE, _HIDDEN_SIZE)
        self.float()  # Observations are float32 under any default dtype.

    @property
    def config(self) -> dict[str, int | float | bool]:
        """The constructor arguments that a saved file records."""
        return {
            "slate_size": self.slate_size,
            "top_label": self.top_label,
            "has_binary_labels": self.has_binary_labels,
        }

    def get_label_model(self) -> LabelModel:
        """Return the learned likelihood of the labels."""
        low, high, log_slope, offset, log_noise_std = self.label_parameters.unbind()
        noise_std = None if self.has_binary_labels else log_noise_std.exp()
        # Most labels are near the lower asymptote, so its parameter needs smaller steps.
        return LabelModel(0.3 * low, high, log_slope.exp(), offset, noise_std)

    def compute_gates(
        self, inputs: Tensor, user_weights: Tensor, hidden: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Run one step of the network.

        Args:
            inputs: Each user's statistics, `[B, m, input size]`.
            user_weights: Weights that average over users, `[B, 1, m]`.
            hidden: The GRU state `[B, m, hidden size]`, or None in the first round.

        Returns:
            The gates `[B, m, GATE_COUNT]`, and the next GRU state.
        """
        next_rows = self.gru(inputs.flatten(0, 1), None if hidden is None else hidden.flatten(0, 1))
        next_hidden = next_rows.unflatten(0, inputs.shape[:2])
        mean_hidden = user_weights @ next_hidden
        user_weight_matrix, world_weight_matrix = self.gate_weights.chunk(2)
        world_term = self.gate_biases + mean_hidden @ world_weight_matrix
        return world_term + (next_hidden - mean_hidden) @ user_weight_matrix, next_hidden

    @override
    def forward(
        self,
        observation: Mapping[str, Tensor],
        memory: RecurrentMemory | None,
        gate_noise: Tensor | None = None,
    ) -> RecurrentStep:
        """Choose the action of one round.

        Args:
            observation: A batch of `B` observations.
            memory: The last step's memory, or None. It is cleared for each world whose `progress` is 0.
            gate_noise: Exploration noise that is added to the gates, `[B, m, GATE_COUNT]`.

        Returns:
            The step, whose `memory.action` holds the embeddings `[B, m, d]`.
        """
        statistics = UserStatistics.from_observation(observation)
        statistics = replace(statistics, labels=statistics.labels / self.top_label)
        progress = observation["progress"][..., None]
        memory = _prepare_memory(memory, statistics, is_new_episode=progress.flatten() == 0)
        posterior, labels = memory.posterior.add_labels(statistics, self.get_label_model())
        inputs = _compute_network_inputs(statistics, posterior, memory.action, progress)
        gates, hidden = self.compute_gates(inputs, statistics.user_weights, memory.hidden)
        if gate_noise is not None:
            gates = gates + gate_noise
        gated_round = GatedRound(statistics, posterior, memory.exposure, gates, self.slate_size)
        action = gated_round.compute_action(memory.action)
        memory = RecurrentMemory(posterior, hidden, action, gated_round.compute_next_exposure(action))
        return RecurrentStep(memory, inputs, statistics.user_weights, labels)


def _prepare_memory(
    memory: RecurrentMemory | None, statistics: UserStatistics, is_new_episode: Tensor
) -> RecurrentMemory:
    """Return `memory`, cleared where `is_new_episode [B]`, or an empty one if it is for other sizes."""
    user_shape = statistics.candidates.shape[:-1]
    action_shape = (*user_shape, statistics.features.shape[-1])
    exposure_shape = (*statistics.features.shape[:-1], 1)
    if memory is not None and (memory.action.shape, memory.exposure.shape) != (action_shape, exposure_shape):
        memory = None
    if memory is not None and not is_new_episode.any():
        return memory
    empty_memory = RecurrentMemory(
        posterior=PreferencePosterior.create_prior(statistics),
        hidden=statistics.features.new_zeros(*user_shape, _HIDDEN_SIZE),
        action=statistics.features.new_zeros(action_shape),
        exposure=statistics.features.new_zeros(exposure_shape),
    )
    return empty_memory if memory is None else reset_memory(memory, empty_memory, is_new_episode)


def _compute_network_inputs(
    statistics: UserStatistics, posterior: PreferencePosterior, last_action: Tensor, progress: Tensor
) -> Tensor:
    """Return each user's statistics `[B, m, _INPUT_SIZE]`, scaled to about ±1."""
    preferences = smooth_normalize(posterior.mean)
    mean_preference = statistics.user_weights @ preferences
    total_variance = posterior.covariance.diagonal(dim1=-2, dim2=-1).sum(-1, keepdim=True)
    relevance = statistics.compute_dots(preferences, statistics.features)
    best_relevance = relevance.where(statistics.valid_mask > 0, -1).amax(-1, keepdim=True)
    return concatenate_columns(
        2 * progress - 1,
        4 * total_variance - 1,
        2 * l2_norm(posterior.mean).clamp_max(2) - 1.5,
        2 * dot_rows(preferences, mean_preference),
        2 * l2_norm(mean_preference) - 1,
        dot_rows(preferences, last_action),
        4 * best_relevance - 2,
        3 * statistics.label_means - 1,
        2 * dot_rows(preferences, statistics.candidate_means),
        2 * l2_norm(statistics.user_weights @ statistics.candidate_means) - 1,
    )
