"""An evolution strategy that searches for the best constant knobs."""

from typing import override

import torch

from perfrec_agents.rl.knob_policy import KnobPolicy
from perfrec_agents.rl.learner import AntitheticLearner
from perfrec_env.envs.recommender import KNOB_NAMES

_NOISE_STD = 0.06
_MOMENTUM = 0.6


class ConstantKnobSearch(AntitheticLearner[KnobPolicy]):
    """Tunes the bias of `KnobPolicy.create_constant()` on a `KnobsVectorEnv`."""

    default_learning_rate = 0.12

    @override
    def create_optimizer(self) -> torch.optim.Optimizer:
        knobs = self.network.get_parameter("layers.0.bias")
        optimizer = torch.optim.SGD([knobs], momentum=_MOMENTUM, dampening=_MOMENTUM)
        # Without this, SGD would take its first gradient undamped.
        optimizer.state[knobs]["momentum_buffer"] = torch.zeros_like(knobs)
        return optimizer

    @torch.no_grad()
    def run_update(self, index: int) -> float:
        """Run one episode in each env with perturbed knobs, take a step, and return the mean reward."""
        remaining_fraction = 1 - index / self.update_count
        knobs = self.network.get_parameter("layers.0.bias")
        noise = self.sample_paired_noise(len(KNOB_NAMES))
        perturbed_knobs = knobs + _NOISE_STD * (0.3 + remaining_fraction) * noise
        self.reset_envs(index)
        round_rewards = [self.envs.step(perturbed_knobs)[1] for _ in range(self.envs.rules.horizon)]
        rewards = torch.stack(round_rewards).mean(0)

        differences = rewards[: self.pair_count] - rewards[self.pair_count :]
        scale = self.pair_count * differences.square().mean().sqrt() + 1e-12
        knobs.grad = -(differences @ noise[: self.pair_count]) / scale
        self.optimizer.param_groups[0]["lr"] = self.learning_rate * remaining_fraction
        self.optimizer.step()
        knobs.clamp_(-1, 1)
        return float(rewards.mean())
