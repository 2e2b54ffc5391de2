"""The actor of SB3's stock `MultiInputPolicy`, so that a saved one acts without SB3."""

from collections.abc import Mapping
from typing import Self, override

from torch import Tensor, nn

from perfrec_env.envs.wrappers import flatten_observation


class FlatPolicy(nn.Module):
    """Two tanh layers over the flattened observation, which tie it to one size of world.

    Its layers are created without weights. Use `from_weights`.
    """

    def __init__(self, input_size: int, hidden_size: int, output_size: int) -> None:
        super().__init__()
        sizes = [(input_size, hidden_size), (hidden_size, hidden_size), (hidden_size, output_size)]
        self.layers = nn.ModuleList(nn.Linear(*size, device="meta") for size in sizes)

    @classmethod
    def from_weights(cls, weights: Mapping[str, Tensor]) -> Self:
        """Create the network with the `state_dict` `weights`, whose shapes give its sizes."""
        hidden_size, input_size = weights["layers.0.weight"].shape
        policy = cls(input_size, hidden_size, len(weights["layers.2.bias"]))
        policy.load_state_dict(weights, assign=True)
        return policy

    @override
    def forward(self, observation: Mapping[str, Tensor]) -> Tensor:
        """Return the embeddings `[..., m, d]`, clipped to the action space as SB3 clips them."""
        *batch_shape, user_count, _ = observation["labels"].shape
        input_layer, hidden_layer, output_layer = self.layers
        hidden = input_layer(flatten_observation(observation, tuple(batch_shape))).tanh()
        action: Tensor = output_layer(hidden_layer(hidden).tanh())
        return action.clamp(-1, 1).reshape(*batch_shape, user_count, -1)
