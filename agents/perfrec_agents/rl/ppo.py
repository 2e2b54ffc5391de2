"""PPO for `GraphPolicy`. It explores in the policy's few coefficients, never in the `m·d` action.

A user's embedding ranks that user's candidates, and it also moves the items that all users share. The
second effect shows only in the mean over users, where one user's noise is lost. So all users of a world
share each noise sample, and the env's reward scores it. One sample shifts all users equally. A second
shifts them along a random direction of their hidden states, which teaches the policy to tell users apart.

There is no critic: the two episodes of an antithetic pair are each other's baseline.
"""

from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from perfrec_agents.rl.graph_inputs import VECTOR_NAMES, GraphInputs, compute_graph_inputs
from perfrec_agents.rl.graph_policy import HIDDEN_SIZE, GraphPolicy, combine_vectors
from perfrec_agents.rl.learner import AntitheticLearner, compute_paired_advantages, normalize_advantages

_DISCOUNT = 0.9
_CLIP_RANGE = 0.2
_EPOCH_COUNT = 2
_MINIBATCH_COUNT = 4
_MAX_GRADIENT_NORM = 10.0
_UNIFORM_NOISE_STD = 0.4
_DIRECTIONAL_NOISE_STD = 0.15
_FINAL_NOISE_FRACTION = 0.3


class _Exploration(NamedTuple):
    """The perturbation of a round: `coefficients + loadings @ noise`, or `loadings * noise` for each user.

    Attributes:
        coefficients: The policy's mean coefficients, `[B, m, 7]`.
        loadings: How far each noise sample shifts each user, with orthogonal columns, `[B, m, samples]`.
        noise: Standard normal samples, `[B, samples, 7]`, or `[B, m, 7]` if each user has their own.
    """

    coefficients: Tensor
    loadings: Tensor
    noise: Tensor


class SharedPPO(AntitheticLearner[GraphPolicy]):
    """Trains a `GraphPolicy` on the env's reward, with one episode in each env for an update.

    Attributes:
        uses_user_rewards: Whether each user has their own noise, and is scored by their own reward alone.
    """

    default_learning_rate = 0.015
    uses_user_rewards: ClassVar[bool] = False

    def run_update(self, index: int) -> float:
        """Collect one episode in each env, optimize on them, and return their mean reward per round."""
        remaining_fraction = 1 - index / self.update_count
        self.optimizer.param_groups[0]["lr"] = self.learning_rate * remaining_fraction
        noise_scale = _FINAL_NOISE_FRACTION + (1 - _FINAL_NOISE_FRACTION) * remaining_fraction
        inputs, exploration, rewards = self._collect_rollout(index, noise_scale)
        advantages = compute_paired_advantages(rewards, _DISCOUNT).flatten(0, 1)
        for _ in range(_EPOCH_COUNT):
            for rows in torch.randperm(len(advantages), generator=self.generator).chunk(_MINIBATCH_COUNT):
                batch_inputs = GraphInputs(*(field[rows] for field in inputs))
                batch_exploration = _Exploration(*(field[rows] for field in exploration))
                self.optimizer.zero_grad()
                self._compute_loss(batch_inputs, batch_exploration, advantages[rows]).backward()
                torch.nn.utils.clip_grad_norm_(self.network.parameters(), _MAX_GRADIENT_NORM)
                self.optimizer.step()
        return float((inputs.user_weights.mT @ rewards.flatten(0, 1)).mean())

    @torch.no_grad()
    def _collect_rollout(self, index: int, noise_scale: float) -> tuple[GraphInputs, _Exploration, Tensor]:
        """Return inputs and perturbations `[rounds·envs, ...]`, and user rewards `[rounds, envs, m, 1]`."""
        observation = self.reset_envs(index)
        round_inputs = []
        round_explorations = []
        round_rewards = []
        for _ in range(self.envs.rules.horizon):
            inputs = compute_graph_inputs(observation)
            hidden = self.network.encode_users(inputs)
            coefficients = self.network.head(hidden)
            loadings = torch.full_like(inputs.user_weights, noise_scale * _UNIFORM_NOISE_STD)
            if self.uses_user_rewards:
                noise = self.sample_paired_noise(*coefficients.shape[1:])
                perturbation = loadings * noise
            else:
                projections = hidden @ self.sample_paired_noise(HIDDEN_SIZE, 1, sign=1)
                projections = _standardize_over_users(projections, inputs.user_weights)
                loadings = torch.cat([loadings, noise_scale * _DIRECTIONAL_NOISE_STD * projections], dim=-1)
                noise = self.sample_paired_noise(2, len(VECTOR_NAMES))
                perturbation = loadings @ noise
            observation, _, _, _, info = self.envs.step(combine_vectors(coefficients + perturbation, inputs))
            round_inputs.append(inputs)
            round_explorations.append(_Exploration(coefficients, loadings, noise))
            round_rewards.append(info["user_rewards"][..., None])
        return (
            GraphInputs(*map(torch.cat, zip(*round_inputs, strict=True))),
            _Exploration(*map(torch.cat, zip(*round_explorations, strict=True))),
            torch.stack(round_rewards),
        )

    def _compute_loss(self, inputs: GraphInputs, exploration: _Exploration, advantages: Tensor) -> Tensor:
        change = self.network.compute_coefficients(inputs) - exploration.coefficients
        if self.uses_user_rewards:
            objectives = _compute_clipped_objective(
                change / exploration.loadings, exploration.noise, advantages
            )
            return -(inputs.user_weights.mT @ objectives).mean()
        # The least-squares fit of the change by the loadings is how far the mean of the noise has moved.
        weighted_loadings = inputs.user_weights * exploration.loadings
        squared_norms = (weighted_loadings * exploration.loadings).sum(-2)[..., None]
        mean_shift = weighted_loadings.mT @ change / squared_norms.clamp_min(1e-4)
        env_advantages = (inputs.user_weights * advantages).sum(1)
        return -_compute_clipped_objective(
            mean_shift.flatten(1), exploration.noise.flatten(1), env_advantages
        ).mean()


class PerUserRewardPPO(SharedPPO):
    """The method `selfish`, which ignores each user's effect on the other users."""

    uses_user_rewards = True


def _standardize_over_users(values: Tensor, user_weights: Tensor) -> Tensor:
    centered = values - user_weights.mT @ values
    return centered / (user_weights.mT @ centered**2 + 1e-8).sqrt()


def _compute_clipped_objective(mean_shift: Tensor, noise: Tensor, advantages: Tensor) -> Tensor:
    """Return PPO's objective for standard normal `noise`, after its mean has moved by `mean_shift`."""
    ratio = (mean_shift * (noise - mean_shift / 2)).sum(-1, keepdim=True).exp()
    advantages = normalize_advantages(advantages)
    return torch.minimum(ratio * advantages, ratio.clamp(1 - _CLIP_RANGE, 1 + _CLIP_RANGE) * advantages)
