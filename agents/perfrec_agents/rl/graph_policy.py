"""The memoryless policy whose weights are shared across users."""

from collections.abc import Mapping
from typing import override

import torch
from torch import Tensor, nn

from perfrec_agents.rl.graph_inputs import (
    ITEM_FEATURE_COUNT,
    USER_FEATURE_COUNT,
    VECTOR_NAMES,
    GraphInputs,
    compute_graph_inputs,
)
from perfrec_env.ops import edges

HIDDEN_SIZE = 32
_MESSAGE_SIZE = 8


class GraphPolicy(nn.Module):
    """Maps an observation of tensors to embeddings, for any number of worlds, users, items and features.

    A user's embedding is a weighted sum of seven vectors, those of `VECTOR_NAMES`. The coefficients come
    from a network that passes messages from users to items and back, and that reads the mean over all users.
    Untrained, it outputs each user's least-squares preference.

    Args:
        seed: The seed of the initial weights.
    """

    def __init__(self, seed: int = 0) -> None:
        super().__init__()
        generator = torch.Generator().manual_seed(seed)
        self.user_encoder = _create_linear(USER_FEATURE_COUNT, HIDDEN_SIZE, generator)
        self.item_encoder = _create_linear(_MESSAGE_SIZE + ITEM_FEATURE_COUNT, _MESSAGE_SIZE, generator)
        self.user_update = _create_linear(HIDDEN_SIZE + _MESSAGE_SIZE, HIDDEN_SIZE, generator)
        self.global_update = _create_linear(HIDDEN_SIZE, HIDDEN_SIZE, generator)
        self.head = _create_linear(HIDDEN_SIZE, len(VECTOR_NAMES), generator, gain=0.0)
        with torch.no_grad():
            self.head.bias[VECTOR_NAMES.index("preference")] = 1

    def encode_users(self, inputs: GraphInputs) -> Tensor:
        """Return each user's hidden state, `[..., m, HIDDEN_SIZE]`."""
        users = self.user_encoder(inputs.user_features).tanh()
        item_count = inputs.item_features.shape[-2]
        user_messages = edges.sum_over_users(
            inputs.audience_weights, users[..., :_MESSAGE_SIZE], inputs.candidates, item_count
        )
        items = self.item_encoder(torch.cat([user_messages, inputs.item_features], dim=-1)).tanh()
        item_messages = edges.sum_over_items(inputs.candidate_weights, items, inputs.candidates)
        local_term: Tensor = self.user_update(torch.cat([users, item_messages], dim=-1))
        global_term: Tensor = self.global_update(inputs.user_weights.mT @ users)
        return (local_term + global_term).tanh()

    def compute_coefficients(self, inputs: GraphInputs) -> Tensor:
        """Return each user's coefficient for each vector, `[..., m, 7]`."""
        coefficients: Tensor = self.head(self.encode_users(inputs))
        return coefficients

    @override
    def forward(self, observation: Mapping[str, Tensor]) -> Tensor:
        """Return the embeddings `[..., m, d]`, not normalized."""
        inputs = compute_graph_inputs(observation)
        return combine_vectors(self.compute_coefficients(inputs), inputs)


def combine_vectors(coefficients: Tensor, inputs: GraphInputs) -> Tensor:
    """Return the embeddings `[..., m, d]` for `coefficients [..., m, 7]`."""
    return (coefficients[..., None] * inputs.vectors).sum(-2)


def _create_linear(
    input_size: int, output_size: int, generator: torch.Generator, gain: float = 1.0
) -> nn.Linear:
    # On the meta device, the default initialization does not consume the global random generator.
    linear = nn.Linear(input_size, output_size, device="meta")
    weight = nn.init.orthogonal_(torch.empty(output_size, input_size), generator=generator)
    linear.weight = nn.Parameter(gain * weight)
    linear.bias = nn.Parameter(torch.zeros(output_size))
    return linear
