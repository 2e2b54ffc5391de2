"""A network that sets the knobs of `Knobs-v0`, as a policy for the ordinary envs."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any, Self, override

import torch
from torch import Tensor, nn

from perfrec_env.envs.recommender import KNOB_NAMES, SUMMARY_NAMES, KnobRecommender

_ACTIVATIONS: dict[str, type[nn.Module]] = {cls.__name__: cls for cls in (nn.Tanh, nn.ReLU, nn.ELU, nn.SiLU)}


class KnobPolicy(nn.Module):
    """Maps an observation to embeddings through the knobs, for a world of any size.

    `TrainedPolicy(KnobPolicy(layers))` is an agent that can be saved.

    Args:
        layers: The layers from the summary `[..., 8]` to the knobs `[..., 3]`, which are copied. Each is a
            `Linear`, or a `Tanh`, `ReLU`, `ELU` or `SiLU` with default arguments.

    Raises:
        ValueError: If a layer has another type, or the sizes are not 8 and 3.
    """

    def __init__(self, layers: Iterable[nn.Module]) -> None:
        super().__init__()
        self.layers = nn.Sequential(*copy.deepcopy(list(layers)))
        for layer in self.layers:
            if not _is_supported(layer):
                raise ValueError(
                    f"{layer} can't be saved. Use Linear, or a default {', '.join(_ACTIVATIONS)}."
                )
        linear_layers = [layer for layer in self.layers if isinstance(layer, nn.Linear)]
        sizes = (linear_layers[0].in_features, linear_layers[-1].out_features) if linear_layers else None
        if sizes != (len(SUMMARY_NAMES), len(KNOB_NAMES)):
            raise ValueError(
                f"The layers must map {len(SUMMARY_NAMES)} numbers to {len(KNOB_NAMES)}. Train on Knobs-v0."
            )

    @classmethod
    def from_sb3(cls, model: Any) -> Self:
        """Copy the deterministic actor of an SB3 model.

        Args:
            model: A PPO, A2C, SAC or TD3 with `MlpPolicy`.

        Returns:
            The policy.

        Raises:
            ValueError: If the model reads normalized observations.
        """
        from perfrec_agents.rl.sb3_files import SB3Agent

        if SB3Agent.from_model(model).reads_normalized_observations:
            raise ValueError(
                "The model was trained on observations from VecNormalize, which KnobPolicy does not apply. "
                "Train with norm_obs=False, or evaluate it as sb3:model.zip with its statistics."
            )
        policy = model.policy
        if hasattr(policy, "mlp_extractor"):
            squashing_layers = [nn.Tanh()] if policy.squash_output else []
            return cls([*policy.mlp_extractor.policy_net, policy.action_net, *squashing_layers])
        if hasattr(policy.actor, "latent_pi"):
            return cls([*policy.actor.latent_pi, policy.actor.mu, nn.Tanh()])
        return cls(policy.actor.mu)

    @classmethod
    def create_constant(cls) -> Self:
        """Create a policy whose knobs are the bias of its only layer, which starts at 0."""
        weights = {
            "layers.0.weight": torch.zeros(len(KNOB_NAMES), len(SUMMARY_NAMES)),
            "layers.0.bias": torch.zeros(len(KNOB_NAMES)),
        }
        return cls.from_weights(weights, ["Linear"])

    @classmethod
    def from_weights(cls, weights: Mapping[str, Tensor], layer_types: Iterable[str]) -> Self:
        """Create the network with the `state_dict` `weights` and the class names `layer_types`."""
        layers: list[nn.Module] = []
        for index, layer_type in enumerate(layer_types):
            if layer_type == "Linear":
                output_size, input_size = weights[f"layers.{index}.weight"].shape
                has_bias = f"layers.{index}.bias" in weights
                layers.append(nn.Linear(input_size, output_size, has_bias, device="meta"))
            else:
                layers.append(_ACTIVATIONS[layer_type]())
        policy = cls(layers)
        policy.load_state_dict(weights, assign=True)
        return policy

    @property
    def layer_types(self) -> list[str]:
        """The layers' class names."""
        return [type(layer).__name__ for layer in self.layers]

    @override
    def forward(self, observation: Mapping[str, Tensor]) -> Tensor:
        """Return the embeddings `[..., m, d]`, not normalized."""
        recommender = KnobRecommender.fit(observation)
        return recommender.compute_embeddings(self.layers(recommender.summary))


def _is_supported(layer: nn.Module) -> bool:
    if type(layer) is nn.Linear:
        return True
    activation_type = _ACTIVATIONS.get(type(layer).__name__)
    return activation_type is not None and repr(layer) == repr(activation_type())
