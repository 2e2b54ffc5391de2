"""The dynamics model that runs an env's own behaviours."""

from dataclasses import replace
from typing import override

from torch import Tensor

from perfrec_agents.optimization.simulation import DynamicsModel, Transition
from perfrec_env import Outcome, Rules, State
from perfrec_env.dynamics.rewards import UserMetrics, compute_user_rewards
from perfrec_env.dynamics.step import (
    build_outcome,
    compute_creator_signal,
    feedback,
    rank,
    respond,
    score,
    step,
    update,
)
from perfrec_env.ops import edges
from perfrec_env.ops.vectors import l2_norm


class _RelaxedOutcome(Outcome):
    """An outcome whose exposure has a gradient."""

    exposure_weights: Tensor

    @property
    @override
    def exposure(self) -> Tensor:
        return edges.sum_weights_per_item(self.exposure_weights, self.candidates, self.features.shape[-2])


class EnvModel(DynamicsModel):
    """Simulates every stage of `rules`. Without a relaxation, its rewards are the env's, and it is reusable.

    Rewards after a world's horizon count as 0.
    """

    @override
    def simulate_response(self, action_index: int, state: State, embeddings: Tensor) -> State:
        # A new view gives the hook below only the gradient that flows through this response.
        features = state.features.view_as(state.features)
        slates = rank(self.rules, state, score(state, embeddings.detach()))
        self._signal = compute_creator_signal(self.rules, state, embeddings, slates)
        next_state = respond(self.rules, state._replace(features=features), self._signal, slates)
        _prevent_gradient_growth(features, next_state.features)
        return next_state

    @override
    def compute_reward(self, transition: Transition, before: UserMetrics, after: UserMetrics) -> Tensor:
        state = transition.state
        rewarded_state = state
        if self.rules.stages.bonus:
            rewarded_state = state.remember(shown_indices=self.add_hard_ranking(transition).candidate_indices)
        self._user_rewards = compute_user_rewards(self.rules, rewarded_state, self._signal, before, after)
        return state.average_over_users(self._user_rewards) * (state.round < self.rules.horizon)

    @override
    def simulate_update(self, transition: Transition, before: UserMetrics, after: UserMetrics) -> State:
        rules = self.rules
        state = transition.state
        if not (rules.stages.feedback or rules.stages.update):
            return state._replace(round=state.round + 1)

        slates = self.add_hard_ranking(transition) if self.relaxation else transition.slates
        outcome = build_outcome(
            rules,
            transition.previous_state,
            state,
            self._signal,
            slates,
            self._user_rewards,
            before,
            after,
        )
        exit_threshold = rules.options["exit_threshold"]
        if self.relaxation is None or not exit_threshold:
            return update(rules, feedback(rules, state, outcome), outcome)

        outcome = _RelaxedOutcome(*outcome)
        outcome.exposure_weights = self.compute_exposure_weights(transition)
        state = update(rules, feedback(rules, state, outcome), outcome)
        self.exit_relaxation.add_exposure(state.memory["item_exposure"], exit_threshold)
        # An item that has exited has no gradient, so items stay until the last steps of the optimization.
        return state if self.relaxation.has_hard_exits else state._replace(mask=outcome.mask)


def compute_next_state(rules: Rules, state: State, embeddings: Tensor) -> State:
    """Step a state with user embeddings, whatever the env's action type.

    Args:
        rules: The env's rules.
        state: The current state.
        embeddings: `[..., m, d]`, the action.

    Returns:
        The state after the round.
    """
    return step(replace(rules, action="embeddings"), state, embeddings)[0]


def _prevent_gradient_growth(inputs: Tensor, outputs: Tensor) -> None:
    """Clip each item's gradient at `inputs` to the norm of its gradient at `outputs`.

    Competing creators are chaotic, so the gradient would otherwise explode within a few rounds.
    """
    if not (inputs.requires_grad and outputs.requires_grad):
        return
    output_norms: list[Tensor] = []

    def clip_gradient(gradient: Tensor) -> Tensor:
        return gradient * (output_norms[0] / l2_norm(gradient).clamp_min(1e-30)).clamp_max(1)

    outputs.register_hook(lambda gradient: output_norms.append(l2_norm(gradient)))
    inputs.register_hook(clip_gradient)
