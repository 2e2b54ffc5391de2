"""Trains `RecurrentPolicy` by REINFORCE on its gates, from observations and rewards alone.

An embedding affects its own user's reward, and through the creators every other user's. Two kinds of noise
assign the credit:

- Shared noise shifts a gate equally for all users of a world, and is scored by the world's mean reward. That
  includes the effect on creators.
- Individual noise has mean zero over a world's users, and is scored by each user's own reward. It gives a
  sample for each user, and teaches only how users should differ.

Each sample is held for a third of the episode, since items move slowly. The label model is fitted by
maximum likelihood to the observed labels.
"""

import math
from typing import Any, NamedTuple, override

import torch
from torch import Tensor
from torch.nn import functional

from perfrec_agents.rl.learner import AntitheticLearner, compute_paired_advantages, normalize_advantages
from perfrec_agents.rl.recurrent_action import GATE_COUNT, USER_GATE_COUNT
from perfrec_agents.rl.recurrent_policy import RecurrentPolicy
from perfrec_env.relevance.preference_filter import LabelBatch

_NOISE_STD = 0.15
_FINAL_NOISE_FRACTION = 0.4
_NOISE_SEGMENT_COUNT = 3

_NETWORK_LEARNING_RATE_FRACTION = 0.07
"""The learning rate of the network's weights, relative to that of the gates' biases."""

_LABEL_LEARNING_RATE = 0.04
_LABEL_STEPS_PER_UPDATE = 4
_LABEL_BATCH_SIZE = 1500


class _Rollout(NamedTuple):
    """One episode in each env. Each tensor has a first axis for the rounds.

    Attributes:
        network_inputs: `[T, B, m, input size]`.
        user_weights: `[T, B, 1, m]`.
        shared_noise: `[T, B, 1, GATE_COUNT]`.
        individual_noise: `[T, B, m, GATE_COUNT]`, zero for the world gates.
        user_rewards: `[T, B, m, 1]`.
    """

    network_inputs: Tensor
    user_weights: Tensor
    shared_noise: Tensor
    individual_noise: Tensor
    user_rewards: Tensor


class RecurrentReinforce(AntitheticLearner[RecurrentPolicy]):
    """Trains a `RecurrentPolicy` with one episode in each env, and one gradient step, for an update."""

    default_learning_rate = 0.06

    @override
    def create_optimizer(self) -> torch.optim.Optimizer:
        network = self.network
        groups: list[dict[str, Any]] = [
            {"params": [network.gate_biases]},
            {"params": [network.gate_weights, *network.gru.parameters()]},
            {"params": [network.label_parameters], "betas": (0.5, 0.9)},
        ]
        return torch.optim.Adam(groups, betas=(0.7, 0.99))

    def run_update(self, index: int) -> float:
        """Collect one episode in each env, optimize on them, and return their mean reward per round."""
        remaining_fraction = 1 - index / self.update_count
        bias_group, network_group, label_group = self.optimizer.param_groups
        bias_group["lr"] = self.learning_rate * remaining_fraction
        network_group["lr"] = bias_group["lr"] * _NETWORK_LEARNING_RATE_FRACTION
        label_group["lr"] = _LABEL_LEARNING_RATE * remaining_fraction**2
        noise_std = _NOISE_STD * (_FINAL_NOISE_FRACTION + (1 - _FINAL_NOISE_FRACTION) * remaining_fraction)

        rollout, labels = self._collect_rollout(index, noise_std)
        self._take_gradient_step(self._compute_policy_loss(rollout))
        for _ in range(_LABEL_STEPS_PER_UPDATE):
            self._take_gradient_step(self._compute_label_loss(labels))
        return float((rollout.user_weights @ rollout.user_rewards).mean())

    @property
    def _segment_length(self) -> int:
        """The number of rounds for which a noise sample is held."""
        return math.ceil(self.envs.rules.horizon / _NOISE_SEGMENT_COUNT)

    def _take_gradient_step(self, loss: Tensor) -> None:
        """Take one optimizer step. It skips the parameters that `loss` does not depend on."""
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()

    @torch.no_grad()
    def _collect_rollout(self, index: int, noise_std: float) -> tuple[_Rollout, LabelBatch]:
        """Run the episodes of update `index`, and return them with all their labels in one flat batch."""
        observation = self.reset_envs(index)
        user_count = observation["labels"].shape[-2]
        memory = None
        rounds = []
        label_batches = []
        for round_index in range(self.envs.rules.horizon):
            if round_index % self._segment_length == 0:
                shared_noise = self.sample_paired_noise(1, GATE_COUNT)
                individual_noise = self.sample_paired_noise(user_count, USER_GATE_COUNT)
                individual_noise = individual_noise - individual_noise.mean(-2, keepdim=True)
                individual_noise = functional.pad(individual_noise, (0, GATE_COUNT - USER_GATE_COUNT))
                gate_noise = noise_std * (shared_noise + individual_noise)
            step = self.network.forward(observation, memory, gate_noise)
            memory = step.memory
            observation, _, _, _, info = self.envs.step(memory.action)
            user_rewards = info["user_rewards"][..., None]
            rounds.append(
                (step.network_inputs, step.user_weights, shared_noise, individual_noise, user_rewards)
            )
            label_batches.append([field.flatten() for field in step.labels])
        rollout = _Rollout(*map(torch.stack, zip(*rounds, strict=True)))
        return rollout, LabelBatch(*map(torch.cat, zip(*label_batches, strict=True)))

    def _compute_policy_loss(self, rollout: _Rollout) -> Tensor:
        """Return a loss whose gradient is the REINFORCE estimate, through the GRU but not through the env."""
        hidden = None
        round_gates = []
        for inputs, user_weights in zip(rollout.network_inputs, rollout.user_weights, strict=True):
            gates, hidden = self.network.compute_gates(inputs, user_weights, hidden)
            round_gates.append(gates)
        gates = torch.stack(round_gates)
        mean_gates = rollout.user_weights @ gates

        # A noise sample is credited with all rewards from the first round of its segment.
        segment_starts = torch.arange(len(gates)) // self._segment_length * self._segment_length
        advantages = compute_paired_advantages(rollout.user_rewards, discount=1.0)[segment_starts]
        mean_advantages = rollout.user_weights @ advantages
        shared_term = normalize_advantages(mean_advantages) * rollout.shared_noise * mean_gates
        individual_advantages = normalize_advantages(advantages - mean_advantages)
        individual_term = individual_advantages * rollout.individual_noise * (gates - mean_gates)
        return -(shared_term + rollout.user_weights @ individual_term).sum(-1).mean()

    def _compute_label_loss(self, labels: LabelBatch) -> Tensor:
        """Return the negative log-likelihood of a random sample of `labels` under their predictions."""
        rows = torch.randint(len(labels.labels), (_LABEL_BATCH_SIZE,), generator=self.generator)
        batch = LabelBatch(*(field[rows] for field in labels))
        log_likelihoods = self.network.get_label_model().compute_log_joint(batch).logsumexp(0)
        return -(log_likelihoods * batch.weights).mean()
