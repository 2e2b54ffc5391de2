"""The policy: a few unrolled steps of gradient ascent on the reward, controlled by small networks.

The networks read only lengths and angles, and output weights for vectors that are computed from the
observation. So one set of weights serves any size, and rotating the features rotates the action.
"""

from typing import NamedTuple, override

import torch
from torch import Tensor, nn

from perfrec_agents.pretrained import features
from perfrec_agents.pretrained.creator_estimate import CreatorEstimate, update_creator_estimate
from perfrec_agents.pretrained.inputs import PolicyInputs, smooth_norm
from perfrec_agents.pretrained.layers import HIDDEN_SIZE, Head, VectorMixer, to_positive
from perfrec_agents.pretrained.memory import Memory
from perfrec_agents.pretrained.preference_estimate import EstimatorSettings, update_preference_estimate
from perfrec_env.relevance.user_statistics import dot_rows, normalize_weights, remove_projection

_STEP_COUNT = 3

_FULL_CENTERING_USER_COUNT = 8
"""With fewer users than about this, a smaller fraction of their mean embedding is subtracted."""


class _RoundContext(NamedTuple):
    """What stays fixed during a round's refinement steps.

    Attributes:
        inputs: The observation and the rules.
        memory: The episode, with this round's labels.
        user_hidden: The user encoder's output, `[B, m, HIDDEN_SIZE]`.
        item_hidden: The item encoder's output, `[B, n, HIDDEN_SIZE]`.
        preferences: The estimated preferences at about unit length, `[B, m, d]`.
        edge_biases: Each candidate's item bias, `[B, m, K]`.
        audience_weights: Each user's estimated weight in each item's audience, `[B, m, K]`.
        item_masses: Half the sum of each item's `candidate_weights`, `[B, n, 1]`.
        step_fractions: Each item's estimated `1/(1 + 2α)`, `[B, n, 1]`.
    """

    inputs: PolicyInputs
    memory: Memory
    user_hidden: Tensor
    item_hidden: Tensor
    preferences: Tensor
    edge_biases: Tensor
    audience_weights: Tensor
    item_masses: Tensor
    step_fractions: Tensor


class _GradientWeights(NamedTuple):
    """Each user's weights `[B, m, 1]` for one refinement step. All but the last two are positive."""

    inverse_temperature: Tensor
    accuracy: Tensor
    diversity: Tensor
    item_bias: Tensor
    shown_focus: Tensor
    uniform_focus: Tensor
    ideal_slate: Tensor
    preference: Tensor
    score: Tensor
    ideal_cutoff_shift: Tensor


class _Response(NamedTuple):
    """The creators' predicted response to an action (Eq. 11).

    Attributes:
        items: The item features after the response, `[B, n, d]`.
        headings: The direction of each item's mean audience embedding, `[B, n, d]`.
        target_norms: The length of that mean, `[B, n, 1]`.
    """

    items: Tensor
    headings: Tensor
    target_norms: Tensor


class Policy(nn.Module):
    """Maps a round's inputs and the episode's memory to unit embeddings and the next memory."""

    def __init__(self) -> None:
        super().__init__()
        self.global_encoder = nn.Linear(features.GLOBAL_FEATURE_COUNT, HIDDEN_SIZE)
        self.user_encoder = _create_node_encoder(features.USER_FEATURE_COUNT)
        self.item_encoder = _create_node_encoder(features.ITEM_FEATURE_COUNT)
        # Each list of defaults is in the order in which the layer's outputs are unpacked.
        self.estimator_head = Head([1.5, 0, -1, 0, -1, -2, 0, 1.5])
        self.audience_head = Head([2, 0, 0])
        self.centering_head = Head([1] * (_STEP_COUNT + 1))
        self.cost_head = Head([0, 1])
        self.initial_action_mixer = VectorMixer([0.3, 1.5, 0.7, -0.3, 0, 0])
        self.gradient_weight_head = Head([1, 0, 0, 0, -1.5, -2.5, -1, 0, 0, 0], _STEP_COUNT)
        self.item_target_mixer = VectorMixer([0, 0, 0.5, 0.5, -1, 0, 0, 0], _STEP_COUNT)
        self.step_size_head = Head([0, 0], _STEP_COUNT)
        self.update_mixer = VectorMixer([0, 0.3, 0.2, 0.2, 0, 0, 0], _STEP_COUNT)
        self.posterior_head = Head([0.7, 0.2])
        self.fallback_head = Head([0.2])

    @override
    def forward(self, inputs: PolicyInputs, memory: Memory) -> tuple[Tensor, Memory]:
        """Update the estimates, choose an initial action, and refine it.

        Args:
            inputs: The current round.
            memory: The earlier rounds.

        Returns:
            The unit embeddings `[B, m, d]`, and the memory for the next round.
        """
        memory, creators = update_creator_estimate(inputs, memory)
        global_hidden = self.global_encoder(
            features.compute_global_features(inputs, memory, creators.cosines)
        )
        settings = EstimatorSettings(*to_positive(self.estimator_head(global_hidden)).split(1, -1))
        memory, squared_residuals = update_preference_estimate(inputs, memory, settings)
        nodes = features.compute_node_features(inputs, memory, squared_residuals)
        context = self._create_context(inputs, memory, creators, global_hidden, nodes)
        *step_centerings, initial_centering = self._compute_centerings(inputs, global_hidden).split(1, -1)

        action = _center_action(self._compute_initial_action(context), initial_centering, inputs)
        hidden = context.user_hidden
        last_change = torch.zeros_like(action)
        cutoffs = inputs.score_cutoffs
        for step, centering in enumerate(step_centerings):
            directions, cutoffs = self._compute_directions(context, action, cutoffs, hidden, step)
            change, hidden = self.update_mixer([action, last_change, *directions], context.user_hidden, step)
            refined_action = _center_action(action + change, centering, inputs)
            last_change = refined_action - action
            action = refined_action
        # Where the estimates are too uncertain to plan on, the action falls back to the preferences.
        action = torch.lerp(action, context.preferences, self.fallback_head(context.user_hidden))
        action = action / smooth_norm(action)
        memory = memory._replace(round_count=memory.round_count + 1, action=action, features=inputs.features)
        return action, memory

    def _create_context(
        self,
        inputs: PolicyInputs,
        memory: Memory,
        creators: CreatorEstimate,
        global_hidden: Tensor,
        nodes: features.NodeFeatures,
    ) -> _RoundContext:
        """Encode the users and items, and predict whom the creators follow and how fast."""
        user_hidden = self.user_encoder(_append_global(nodes.users, global_hidden))
        item_hidden = self.item_encoder(_append_global(nodes.items, global_hidden))

        model_probabilities = (self.audience_head(global_hidden) + 8 * creators.cosines).softmax(-1)
        audience = (model_probabilities.movedim(-1, 0)[..., None] * creators.audiences).sum(0)
        audience_totals = inputs.gather_item_values(inputs.sum_weights_per_item(audience) + 1e-6)

        log_odds_offset, mobility_weight = self.cost_head(item_hidden).split(1, -1)
        stated_odds = inputs.step_fractions / (1.02 - inputs.step_fractions)
        step_odds = to_positive(log_odds_offset + mobility_weight * nodes.mobility) * stated_odds
        return _RoundContext(
            inputs=inputs,
            memory=memory,
            user_hidden=user_hidden,
            item_hidden=item_hidden,
            preferences=self._blend_preferences(inputs, memory, nodes.preferences, user_hidden),
            edge_biases=inputs.gather_item_values(nodes.item_biases),
            audience_weights=audience / audience_totals,
            item_masses=inputs.sum_weights_per_item(inputs.candidate_weights) / 2 + 1e-3,
            step_fractions=step_odds / (1 + step_odds),
        )

    def _blend_preferences(
        self, inputs: PolicyInputs, memory: Memory, least_squares_estimates: Tensor, user_hidden: Tensor
    ) -> Tensor:
        """Interpolate between the least-squares estimates and the directions of the posterior means."""
        posterior_weight, population_weight = self.posterior_head(user_hidden).split(1, -1)
        means = memory.posterior.mean
        means = means + population_weight * (inputs.user_weights @ means)
        return torch.lerp(least_squares_estimates, means / smooth_norm(means), posterior_weight)

    def _compute_centerings(self, inputs: PolicyInputs, global_hidden: Tensor) -> Tensor:
        """Return the fraction of the mean embedding to subtract after each step, and at the start."""
        diversity_factor = inputs.diversity_weight / (inputs.diversity_weight + 0.05)
        # The mean of a few users is mostly their own preference, which they must keep.
        user_count = inputs.candidate_counts.clamp_max(1).sum(1, keepdim=True)
        user_factor = ((user_count - 1) / _FULL_CENTERING_USER_COUNT).clamp(0, 1)
        centerings: Tensor = self.centering_head(global_hidden).clamp(-1, 1.5)
        return centerings * diversity_factor * user_factor

    def _compute_initial_action(self, context: _RoundContext) -> Tensor:
        inputs = context.inputs
        mean_preference = inputs.user_weights @ context.preferences
        offsets = context.preferences - mean_preference
        vectors = [
            context.preferences,
            context.memory.action,
            offsets / smooth_norm(offsets, 0.01),
            mean_preference,
            inputs.candidate_means,
            inputs.item_weights @ inputs.features,
        ]
        action: Tensor = self.initial_action_mixer(vectors, context.user_hidden)[0]
        return action

    def _compute_directions(
        self, context: _RoundContext, action: Tensor, cutoffs: Tensor, hidden: Tensor, step: int
    ) -> tuple[list[Tensor], Tensor]:
        """Return directions `[B, m, d]` in which `action` may improve, and updated score cutoffs."""
        inputs = context.inputs
        outputs = self.gradient_weight_head(hidden, step)
        weights = _GradientWeights(
            *to_positive(outputs[..., :8]).split(1, -1), *outputs[..., 8:].split(1, -1)
        )

        # The soft top-k slates after the creators' response. A Newton step moves each cutoff towards k items.
        response = _predict_response(context, action)
        items = response.items
        scores, score_scales = inputs.standardize_edges(inputs.compute_dots(action, items))
        labels, _ = inputs.standardize_edges(inputs.compute_dots(context.preferences, items))
        shown = ((scores - cutoffs) * weights.inverse_temperature).sigmoid() * inputs.valid_mask
        shown_slopes = shown * (1 - shown)
        excess_count = shown.sum(-1, keepdim=True) - inputs.candidate_counts.clamp_max(inputs.rules.k)
        count_slopes = weights.inverse_temperature * shown_slopes.sum(-1, keepdim=True) + 1
        cutoffs = cutoffs + (excess_count / count_slopes).clamp(-1, 1)
        slate_weights = normalize_weights(shown)
        ideal_margins = labels - inputs.score_cutoffs - weights.ideal_cutoff_shift
        ideally_shown = (ideal_margins * weights.inverse_temperature).sigmoid() * inputs.valid_mask
        slate_means = inputs.sum_over_items(slate_weights, items)
        diversity_factor = weights.diversity * 2 * inputs.diversity_weight / (1 + inputs.diversity_weight)
        redundancy = slate_means * diversity_factor

        # The gradient of each user's reward through the ranking, with the items fixed.
        values = weights.accuracy * labels + weights.item_bias * context.edge_biases + weights.score * scores
        values = values - 4 * inputs.compute_dots(redundancy, items)
        focus = shown_slopes + weights.shown_focus * shown + weights.uniform_focus * inputs.valid_mask
        focus = normalize_weights(focus)
        score_gradients = focus * (values - dot_rows(values, focus))
        ranking_gradient = remove_projection(inputs.sum_over_items(score_gradients, items), action)
        ranking_gradient = ranking_gradient * score_scales.clamp_max(6)

        # The gradients of all users' rewards with respect to the items.
        label_gradients = slate_weights - weights.ideal_slate * normalize_weights(ideally_shown)
        item_gradients = [
            inputs.sum_over_users(score_gradients, action),
            inputs.sum_over_users(label_gradients, context.preferences * weights.preference),
            inputs.sum_over_users(slate_weights, redundancy),
        ]
        response_gradient = self._compute_response_gradient(context, response, item_gradients, step)
        # The part that all users share moves the items far more than the rest, so it has its own weight.
        shared_gradient = inputs.user_weights @ response_gradient
        individual_gradient = response_gradient - shared_gradient
        inverse_rms = (
            inputs.user_weights @ dot_rows(individual_gradient, individual_gradient) + 1e-5
        ).rsqrt()
        individual_gradient = remove_projection(individual_gradient * inverse_rms, action)
        directions = [
            ranking_gradient,
            individual_gradient,
            shared_gradient,
            context.preferences,
            slate_means,
        ]
        return directions, cutoffs

    def _compute_response_gradient(
        self, context: _RoundContext, response: _Response, item_gradients: list[Tensor], step: int
    ) -> Tensor:
        """Mix `item_gradients` into a target move for each item, and propagate it back to the users."""
        inputs = context.inputs
        vectors = [
            response.items,
            response.headings,
            *(gradient / context.item_masses for gradient in item_gradients),
            inputs.features,
            context.memory.initial_features,
            inputs.item_weights @ response.items,
        ]
        item_context = context.item_hidden + response.target_norms.log() / 4
        target_moves, item_hidden = self.item_target_mixer(vectors, item_context, step)
        log_step_size, heading_weight = self.step_size_head(item_hidden, step).split(1, -1)
        tangent_moves = remove_projection(remove_projection(target_moves, response.items), response.headings)
        step_sizes = context.step_fractions * to_positive(log_step_size)
        heading_changes = (tangent_moves + heading_weight * response.headings) * step_sizes
        return inputs.sum_over_items(context.audience_weights, heading_changes * context.item_masses)


def _create_node_encoder(feature_count: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(HIDDEN_SIZE + feature_count, HIDDEN_SIZE), nn.Tanh(), nn.Linear(HIDDEN_SIZE, HIDDEN_SIZE)
    )


def _append_global(node_features: Tensor, global_hidden: Tensor) -> Tensor:
    return torch.cat([node_features, global_hidden.expand(-1, node_features.shape[1], -1)], -1)


def _center_action(action: Tensor, fraction: Tensor, inputs: PolicyInputs) -> Tensor:
    """Subtract `fraction` of the mean unit embedding, which would draw all items together, and normalize."""
    action = action / smooth_norm(action)
    action = torch.addcmul(action, fraction, inputs.user_weights @ action, value=-1)
    return action / smooth_norm(action)


def _predict_response(context: _RoundContext, action: Tensor) -> _Response:
    targets = context.inputs.sum_over_users(context.audience_weights, action).contiguous()
    target_norms = smooth_norm(targets, 0.01)
    headings = targets / target_norms
    blended = torch.lerp(context.inputs.features, headings, context.step_fractions)
    return _Response(blended / smooth_norm(blended, 0.03), headings, target_norms)
