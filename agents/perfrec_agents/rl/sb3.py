"""`GraphPolicy` as a policy for Stable-Baselines3's on-policy algorithms."""

import math
from typing import Any, override

import torch
from gymnasium.spaces import Dict
from torch import Tensor, nn

from perfrec_agents.rl.extra import require_extra
from perfrec_agents.rl.graph_inputs import VECTOR_NAMES, compute_graph_inputs
from perfrec_agents.rl.graph_policy import HIDDEN_SIZE, GraphPolicy, combine_vectors
from perfrec_env import checks

with require_extra("sb3"):
    from stable_baselines3.common.distributions import DiagGaussianDistribution, Distribution
    from stable_baselines3.common.policies import ActorCriticPolicy
    from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
    from stable_baselines3.common.type_aliases import Schedule

PPO_SETTINGS: dict[str, Any] = {
    "n_steps": 20,
    "batch_size": 80,
    "n_epochs": 3,
    "learning_rate": 0.003,
    "gamma": 0.9,
    "gae_lambda": 0.8,
}
"""PPO's arguments for `SharedPolicy` with 16 envs. A small network takes larger and more frequent steps."""

_ACTION_SCALE = 0.1
"""Keeps actions inside the action space, so that SB3's clipping does not change their direction."""


class SharedPolicy(ActorCriticPolicy):
    """`GraphPolicy` for SB3, as in `PPO(SharedPolicy, envs, **PPO_SETTINGS)`.

    No parameter's shape depends on the world, so `TrainedPolicy(model.policy.network)` serves any size.

    Args:
        *args: As for `ActorCriticPolicy`.
        explore: "weights" adds noise to the coefficients of the vectors, with one sample for all users of a
            world. "actions" adds independent noise to each number of the action, as SB3's own policies do.
        log_std_init: The initial log standard deviation of the noise.
        **kwargs: As for `ActorCriticPolicy`.

    Raises:
        ValueError: If `use_sde` is set, or the observation space is not a Dict.
    """

    def __init__(self, *args: Any, explore: str = "weights", log_std_init: float = -1, **kwargs: Any) -> None:
        if kwargs.get("use_sde"):
            raise ValueError("SharedPolicy has its own exploration. Pass use_sde=False.")
        self.explore = checks.validate_choice("explore", explore, ("weights", "actions"))
        kwargs.update(net_arch=[], features_extractor_class=_GraphFeatures, log_std_init=log_std_init)
        super().__init__(*args, **kwargs)

    @property
    def network(self) -> GraphPolicy:
        """The actor, for `TrainedPolicy`."""
        assert isinstance(self.pi_features_extractor, _GraphFeatures)
        return self.pi_features_extractor.network

    @override
    def _build(self, lr_schedule: Schedule) -> None:
        self._build_mlp_extractor()
        self.add_module("value_net", _Critic())
        self.log_std = nn.Parameter(torch.tensor(float(self.log_std_init)))
        optimizer_options = {"lr": lr_schedule(1), **self.optimizer_kwargs}
        self.optimizer = self.optimizer_class(self.parameters(), **optimizer_options)

    @override
    def _get_action_dist_from_latent(self, latent_pi: Tensor) -> Distribution:
        columns = latent_pi[:, :-HIDDEN_SIZE].reshape(len(latent_pi), -1, 1 + len(VECTOR_NAMES))
        columns = columns * _ACTION_SCALE
        mean_action = columns[..., 0]
        if self.explore == "actions":
            return self.action_dist.proba_distribution(mean_action, self.log_std + math.log(_ACTION_SCALE))
        return _CoefficientNoise(mean_action, columns[..., 1:].detach(), self.log_std)

    @override
    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"explore": self.explore}


class _GraphFeatures(BaseFeaturesExtractor):
    """Packs the mean action, the vectors and the mean hidden state into the one row that SB3 passes on."""

    def __init__(self, observation_space: Dict) -> None:
        if not isinstance(observation_space, Dict):
            raise ValueError("SharedPolicy reads the graph from the Dict observation. Don't flatten it.")
        user_count = (observation_space["candidates"].shape or ())[0]
        feature_count = (observation_space["item_features"].shape or ())[1]
        super().__init__(
            observation_space, user_count * feature_count * (1 + len(VECTOR_NAMES)) + HIDDEN_SIZE
        )
        # SB3 seeds the global generator, and this derives the initial weights from that seed.
        self.network = GraphPolicy(seed=int(torch.randint(2**31, ())))

    @override
    def forward(self, observation: dict[str, Tensor]) -> Tensor:
        inputs = compute_graph_inputs(observation)
        hidden = self.network.encode_users(inputs)
        action = combine_vectors(self.network.head(hidden), inputs)
        columns = torch.cat([action[..., None], inputs.vectors.mT], dim=-1)
        return torch.cat([columns.flatten(1), (inputs.user_weights * hidden).sum(1)], dim=1)


class _Critic(nn.Module):
    """A value network on the mean hidden state."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(HIDDEN_SIZE, 64), nn.Tanh(), nn.Linear(64, 1))

    @override
    def forward(self, features: Tensor) -> Tensor:
        value: Tensor = self.layers(features[:, -HIDDEN_SIZE:])
        return value


class _CoefficientNoise(DiagGaussianDistribution):
    """`mean + vectors @ noise`, with the density of the Gaussian noise, which least squares recovers."""

    def __init__(self, mean: Tensor, vectors: Tensor, log_std: Tensor) -> None:
        super().__init__(len(VECTOR_NAMES))
        self.proba_distribution(torch.zeros_like(vectors[:, 0]), log_std)
        self._mean = mean
        self._vectors = vectors

    @override
    def mode(self) -> Tensor:
        return self._mean

    @override
    def sample(self) -> Tensor:
        return self._mean + (self._vectors @ super().sample()[..., None])[..., 0]

    @override
    def log_prob(self, actions: Tensor) -> Tensor:
        gram = self._vectors.mT @ self._vectors
        diagonal = gram.diagonal(dim1=-2, dim2=-1)
        diagonal += 1e-3 * diagonal.mean(-1, keepdim=True) + 1e-12  # The vectors may be collinear.
        noise = torch.linalg.solve(gram, self._vectors.mT @ (actions - self._mean)[..., None])
        return super().log_prob(noise[..., 0])
