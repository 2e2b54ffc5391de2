"""The planner's posterior over the creators' behaviour, and samples from it."""

from typing import NamedTuple

import torch
from torch import Tensor

from perfrec_agents.inference.creator_posterior import CreatorModelPosterior
from perfrec_agents.inference.exit_posterior import ExitPosterior
from perfrec_agents.inference.models import SMOOTH_MODELS, ResponseInputs
from perfrec_agents.observation import MODEL_STREAM
from perfrec_env import Rules, State, rank, score
from perfrec_env.ops import draws, edges

_PAPER_MODEL_PRIOR = 0.65
"""The prior probability of the paper's creator model. The other models share the rest equally."""
_LOOKAHEAD_DISTANCE = 0.5
"""A plan looks ahead until items could have moved this fraction of the distance to their targets."""
_EXIT_LOOKAHEAD_ROUNDS = 8.0
_MIN_SPEED = 1e-3


class ExitSamples(NamedTuple):
    """Sampled exit rules: `exposures [steps, B, n]`, and `rates` and `thresholds`, each `[steps, B, 1]`."""

    exposures: Tensor
    rates: Tensor
    thresholds: Tensor


class SampledDynamics(NamedTuple):
    """One posterior sample of the dynamics for each optimizer step.

    Attributes:
        model_indices: `[steps, B]`, indices into `SMOOTH_MODELS`.
        costs: `[models, B, n]`, each model's estimate of each item's α.
        temperatures: `[models, B]`, each model's estimate of τ.
        keys: `[steps, B]`, the random keys.
        exits: The exit rules, or None if creators are unlikely to exit.
        is_static: Whether no item is expected to move.
        lookahead_rounds: `[B]`, the number of rounds that the current action affects.
    """

    model_indices: Tensor
    costs: Tensor
    temperatures: Tensor
    keys: Tensor
    exits: ExitSamples | None
    is_static: bool
    lookahead_rounds: Tensor

    def predict_features(
        self, step: int, rules: Rules, state: State, embeddings: Tensor, durations: Tensor
    ) -> Tensor:
        """Predict the item features after an action is repeated, as one response at a lower cost.

        Args:
            step: The index of the sample.
            rules: The planner's rules.
            state: The state before the response.
            embeddings: `[B, m, d]`, the normalized action.
            durations: `[B]`, the number of rounds for which the action is repeated.

        Returns:
            The features `[B, n, d]`.
        """
        model_indices = self.model_indices[step]
        features = state.features
        state = state._replace(key=self.keys[step])
        for index in model_indices.unique().tolist():
            model = SMOOTH_MODELS[index]
            slates = None
            if model.uses_slates or rules.chooses_among_shown:
                slates = rank(rules, state, score(state, embeddings.detach()))
            inputs = ResponseInputs(rules, state, embeddings, slates)
            costs = self.costs[index] / durations[:, None]
            response = model.sample_response(inputs, costs, self.temperatures[index])
            features = torch.where((model_indices == index)[:, None, None], response, features)
        return features


class DynamicsPosterior:
    """Infers how the items of a batch of worlds move and exit.

    Args:
        rules: The planner's rules, with the prior `alpha [B, n]`.
        state: The public state.
    """

    def __init__(self, rules: Rules, state: State) -> None:
        other_count = len(SMOOTH_MODELS) - 1
        prior = [_PAPER_MODEL_PRIOR] + [(1 - _PAPER_MODEL_PRIOR) / other_count] * other_count
        self.creators = CreatorModelPosterior(
            SMOOTH_MODELS, state.features.new_tensor(prior), torch.as_tensor(rules.alpha)
        )
        self.exits = ExitPosterior(state)

    def update(self, previous: ResponseInputs, state: State, is_new_episode: Tensor) -> None:
        """Record that `previous` led to `state`, and reset the worlds where `is_new_episode [B]`."""
        listing_counts = previous.state.count_listings()
        was_listed = listing_counts > 0
        self.creators.update(previous, state.features, was_listed & ~is_new_episode[:, None])

        moved_state = previous.state._replace(features=state.features)
        slates = rank(previous.rules, moved_state, score(moved_state, previous.embeddings))
        impressions = edges.sum_weights_per_item(slates.weights, slates.items, listing_counts.shape[-1])
        self.exits.update(impressions / listing_counts.clamp_min(1), was_listed, state.count_listings() > 0)
        self.creators.reset(is_new_episode)
        self.exits.reset(is_new_episode)

    def sample_dynamics(
        self, state: State, step_count: int, use_mode: bool, allow_exits: bool
    ) -> SampledDynamics:
        """Sample the dynamics for each optimizer step.

        Args:
            state: The public state.
            step_count: The number of samples.
            use_mode: Whether every sample is the posterior mode.
            allow_exits: Whether the samples may include creator exit.

        Returns:
            The samples.
        """
        keys = draws.sample_bits(state.key, MODEL_STREAM, (step_count,), state.round).T

        def sample_indices(probabilities: Tensor, stream: int) -> Tensor:
            if use_mode:
                return probabilities.argmax(-1).expand(step_count, -1)
            probabilities = probabilities.expand(step_count, -1, -1)[..., None, :]
            return draws.sample_categorical(keys, stream, probabilities)[..., 0, 0]

        model_probabilities = self.creators.compute_probabilities()
        costs = self.creators.estimate_item_costs()
        speed = (model_probabilities * (1 / (1 + 2 * costs)).mean(-1)).sum(0)
        movement_lookahead = torch.where(speed < _MIN_SPEED, 0, _LOOKAHEAD_DISTANCE / speed)

        exit_probabilities = self.exits.compute_probabilities(state)
        has_exits = (exit_probabilities[..., 0].sum(-1) < 0.5) & allow_exits
        rule_indices = sample_indices(exit_probabilities.flatten(1), 1)
        rate_indices, threshold_indices = torch.unravel_index(rule_indices, exit_probabilities.shape[1:])
        exits = ExitSamples(
            exposures=self.exits.exposures[rate_indices, torch.arange(len(speed), device=speed.device)],
            rates=self.exits.rates[rate_indices, None],
            thresholds=self.exits.thresholds[threshold_indices * has_exits, None],
        )
        return SampledDynamics(
            model_indices=sample_indices(model_probabilities.T, 0),
            costs=costs,
            temperatures=self.creators.estimate_temperatures(),
            keys=keys,
            exits=exits if has_exits.any() else None,
            is_static=bool((speed < _MIN_SPEED).all()),
            lookahead_rounds=torch.maximum(movement_lookahead, _EXIT_LOOKAHEAD_ROUNDS * has_exits.float()),
        )
