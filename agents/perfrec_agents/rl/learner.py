"""The interface of a training algorithm, and the base of those that run antithetic pairs of episodes."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, Protocol

import torch
from torch import Tensor, nn

from perfrec_env import PerformativeRecVectorEnv


class Learner(Protocol):
    """A training algorithm that runs one update at a time.

    Attributes:
        steps_per_update: The number of env steps in one update, over all envs.
        update_count: The number of updates in the whole run.
    """

    steps_per_update: int
    update_count: int

    def run_update(self, index: int) -> float | None:
        """Run update `index`, and return the mean reward per round of the episodes that ended, if any."""

    def get_network(self) -> nn.Module:
        """Return the current policy network, for `TrainedPolicy`."""

    def get_state(self) -> dict[str, Tensor]:
        """Return the tensors that `set_state` needs to continue the run."""

    def set_state(self, state: Mapping[str, Tensor], update_index: int) -> None:
        """Restore the result of `get_state`, so that update `update_index` can run next."""


class AntitheticLearner[NetworkT: nn.Module]:
    """Runs each world twice in an update, with opposite noise, so that each episode is the other's baseline.

    Env `i` and env `i + num_envs/2` form a pair. A subclass implements `run_update`.

    Args:
        network: The network to train in place.
        envs: Envs that return tensors.
        steps: The number of env steps, which is rounded up to whole updates.
        first_seed: The first env seed, and the seed of the noise.
        learning_rate: The initial learning rate, which decays linearly to zero. None selects the default.

    Raises:
        ValueError: If `envs.num_envs` is odd.
    """

    default_learning_rate: ClassVar[float]

    def __init__(
        self,
        network: NetworkT,
        envs: PerformativeRecVectorEnv,
        steps: int,
        first_seed: int,
        learning_rate: float | None = None,
    ) -> None:
        if envs.num_envs % 2:
            raise ValueError(
                f"n_envs={envs.num_envs} is odd, and each world runs twice. Pass an even number."
            )
        self.network = network.to(envs.device)
        self.envs = envs
        self.first_seed = first_seed
        self.learning_rate = learning_rate or self.default_learning_rate
        self.pair_count = envs.num_envs // 2
        self.steps_per_update = envs.num_envs * envs.rules.horizon
        self.update_count = math.ceil(steps / self.steps_per_update)
        self.generator = torch.Generator().manual_seed(first_seed)
        self.optimizer = self.create_optimizer()

    def create_optimizer(self) -> torch.optim.Optimizer:
        """Create the optimizer, whose state is saved in checkpoints."""
        return torch.optim.Adam(self.network.parameters())

    def reset_envs(self, update_index: int) -> Any:
        """Start the episodes of an update, and return their observation."""
        first_seed = self.first_seed + update_index * self.pair_count
        seeds = range(first_seed, first_seed + self.pair_count)
        return self.envs.reset(seed=[*seeds, *seeds])[0]

    def sample_paired_noise(self, *shape: int, sign: int = -1) -> Tensor:
        """Return standard normal noise `[num_envs, *shape]` whose second half is `sign` times the first."""
        noise = torch.randn(self.pair_count, *shape, generator=self.generator).to(self.envs.device)
        return torch.cat([noise, sign * noise])

    def get_network(self) -> NetworkT:
        """Return the network."""
        return self.network

    def get_state(self) -> dict[str, Tensor]:
        """Return the state of the network, the optimizer and the noise generator."""
        return get_training_state(self.network, self.optimizer) | {"generator": self.generator.get_state()}

    def set_state(self, state: Mapping[str, Tensor], update_index: int) -> None:
        """Restore the result of `get_state`. The run then continues exactly as if it had not stopped."""
        set_training_state(self.network, self.optimizer, state)
        self.generator.set_state(state["generator"])


def compute_paired_advantages(rewards: Tensor, discount: float) -> Tensor:
    """Return the discounted returns of `rewards [rounds, envs, ...]`, minus those of each env's pair."""
    returns = rewards.clone()
    for index in reversed(range(len(returns) - 1)):
        returns[index] += discount * returns[index + 1]
    return returns - returns.roll(returns.shape[1] // 2, dims=1)


def normalize_advantages(advantages: Tensor) -> Tensor:
    """Scale `advantages` to a root mean square of 1."""
    return advantages / (advantages.square().mean().sqrt() + 1e-8)


def get_training_state(network: nn.Module, optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
    """Return the tensors of `network` and of its `optimizer` as one flat dict."""
    state: dict[str, Tensor] = network.state_dict(prefix="network.")
    for index, parameter_state in optimizer.state_dict()["state"].items():
        for name, value in parameter_state.items():
            state[f"optimizer.{index}.{name}"] = value
    return state


def set_training_state(
    network: nn.Module, optimizer: torch.optim.Optimizer, state: Mapping[str, Tensor]
) -> None:
    """Load the result of `get_training_state` into `network` and its `optimizer`."""
    network.load_state_dict({name: state[f"network.{name}"] for name in network.state_dict()})
    parameter_states: dict[int, dict[str, Tensor]] = {}
    for key, value in state.items():
        if key.startswith("optimizer."):
            _, index, name = key.split(".")
            parameter_states.setdefault(int(index), {})[name] = value
    optimizer.load_state_dict(optimizer.state_dict() | {"state": parameter_states})
