"""What the policy keeps between the rounds of an episode."""

from typing import NamedTuple, Self

from torch import Tensor

from perfrec_agents.pretrained.inputs import PolicyInputs
from perfrec_env.relevance.preference_filter import PreferencePosterior

AUDIENCE_MODEL_COUNT = 3
"""Creators may follow all users who list their item, those who were shown it, or the undecided ones."""


class Memory(NamedTuple):
    """The episode so far, for `B` worlds.

    Attributes:
        round_count: The number of rounds observed, `[B, 1, 1]`.
        action: The last action, `[B, m, d]`.
        features: The item features when that action was chosen, `[B, n, d]`.
        initial_features: The item features in the first round, `[B, n, d]`.
        audience_agreement: How far items have moved towards each model's audience, `[B, 1, 3]`.
        moved_distance: How far each item has moved in any direction, `[B, n, 1]`.
        expected_distance: How far it would have moved at the stated cost, `[B, n, 1]`.
        preferences: The slopes of the label model `intercept + preference·x + item_bias`, `[B, m, d]`.
        intercepts: Each user's intercept, `[B, m, 1]`.
        item_biases: Each item's bias, `[B, n, 1]`.
        precision: The precision of a preference, the same in every direction, `[B, m, 1]`.
        label_counts: The effective number of labels behind an intercept, `[B, m, 1]`.
        posterior: The second estimate of the preferences, for labels that saturate.
    """

    round_count: Tensor
    action: Tensor
    features: Tensor
    initial_features: Tensor
    audience_agreement: Tensor
    moved_distance: Tensor
    expected_distance: Tensor
    preferences: Tensor
    intercepts: Tensor
    item_biases: Tensor
    precision: Tensor
    label_counts: Tensor
    posterior: PreferencePosterior

    @classmethod
    def create_empty(cls, inputs: PolicyInputs) -> Self:
        """Return the memory before the first round."""
        env_count, item_count, feature_count = inputs.features.shape
        user_count = inputs.candidates.shape[-2]

        def create_zeros(row_count: int, column_count: int) -> Tensor:
            return inputs.features.new_zeros(env_count, row_count, column_count)

        return cls(
            round_count=create_zeros(1, 1),
            action=create_zeros(user_count, feature_count),
            features=create_zeros(item_count, feature_count),
            initial_features=create_zeros(item_count, feature_count),
            audience_agreement=create_zeros(1, AUDIENCE_MODEL_COUNT),
            moved_distance=create_zeros(item_count, 1),
            expected_distance=create_zeros(item_count, 1),
            preferences=create_zeros(user_count, feature_count),
            intercepts=create_zeros(user_count, 1),
            item_biases=create_zeros(item_count, 1),
            precision=create_zeros(user_count, 1),
            label_counts=create_zeros(user_count, 1),
            posterior=PreferencePosterior.create_prior(inputs),
        )
