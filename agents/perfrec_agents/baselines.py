"""Agents that need no gradient-based training."""

from typing import override

import torch
from torch import Tensor

from perfrec_agents.base import BaseAgent, Seed
from perfrec_agents.compatibility import get_hidden_state
from perfrec_agents.observation import NOISE_STREAM, Observation
from perfrec_env import Rules, checks
from perfrec_env.envs.base import BaseEnv
from perfrec_env.game.options import MAX_SCALE, MIN_SCALE
from perfrec_env.ops import draws
from perfrec_env.ops.vectors import normalize
from perfrec_env.relevance.ridge import OnlineRidge, average_similar_users, fit_ridge_preferences


class Random(BaseAgent):
    """Samples uniformly distributed directions in every round."""

    used_settings = ()

    @override
    def decide(self, observation: Observation) -> Tensor:
        state = observation.graph
        return draws.sample_normal(state.key, NOISE_STREAM, state.preferences.shape[-2:], state.round)


class TruePreferences(BaseAgent):
    """Outputs the hidden preferences `u*`. It is not an upper bound, since it ignores the creators.

    Args:
        rules: The public rules of the env.
        seed: The seed, or one for each env.
        env: The unwrapped env, whose hidden state it reads.
    """

    privileged = True
    used_settings = ()

    def __init__(self, rules: Rules, seed: Seed, env: BaseEnv) -> None:
        super().__init__(rules, seed)
        self._env = env

    @override
    def decide(self, observation: Observation) -> Tensor:
        state = get_hidden_state(self._env, observation.graph.round)
        return state.preferences.expand_as(observation.graph.preferences)


class Centered(BaseAgent):
    """Outputs this round's ridge estimates minus their mean, so that items do not converge to that mean."""

    used_settings = ()

    @override
    def decide(self, observation: Observation) -> Tensor:
        return centered_preferences(observation)


class Ridge(BaseAgent):
    """Outputs each user's ridge regression on all of the episode's labels, smoothed over similar users.

    Args:
        rules: The public rules of the env.
        seed: The seed, or one for each env.
        penalty: The ridge penalty, above 0.
        smoothing: The weight, from 0 to 1, of similar users' mean direction against the user's own.
        temperature: The softmax temperature on the users' cosine similarities, above 0.
    """

    used_settings = ()

    def __init__(
        self,
        rules: Rules,
        seed: Seed = 0,
        *,
        penalty: float = 1.0,
        smoothing: float = 0.6,
        temperature: float = 0.1,
    ) -> None:
        super().__init__(rules, seed)
        self.penalty = checks.validate_number("penalty", penalty, MIN_SCALE, MAX_SCALE)
        self.smoothing = checks.validate_number("smoothing", smoothing, maximum=1)
        self.temperature = checks.validate_number("temperature", temperature, MIN_SCALE, MAX_SCALE)
        self._regression: OnlineRidge

    @override
    def decide(self, observation: Observation) -> Tensor:
        state = observation.graph
        if self.new_episode_mask.all():
            regression = OnlineRidge.create_empty(state.features, state.candidates)
        else:
            regression = self._regression.clear_envs(self.new_episode_mask)
        self._regression = regression.add_labels(
            state.features, state.candidates, observation.labels, observation.revealed
        )
        preferences = self._regression.estimate_preferences(self.penalty)
        neighbor_preferences = average_similar_users(preferences, self.temperature)
        return torch.lerp(normalize(preferences), normalize(neighbor_preferences), self.smoothing)


def centered_preferences(observation: Observation) -> Tensor:
    """Return the users' unit ridge slopes minus their mean, `[B, m, d]`, and 0 for a user without a slope."""
    state = observation.graph
    slopes = fit_ridge_preferences(state.features, state.candidates, observation.labels, observation.revealed)
    directions = normalize(slopes)
    has_slope = slopes.any(-1, keepdim=True)
    user_count = has_slope.sum(-2, keepdim=True).clamp_min(1)
    return directions - has_slope * directions.sum(-2, keepdim=True) / user_count
