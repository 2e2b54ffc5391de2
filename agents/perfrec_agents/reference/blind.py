"""The planning policy that reads no label."""

from dataclasses import dataclass, replace
from typing import Any, override

import torch
from torch import Tensor

from perfrec_agents.base import Seed
from perfrec_agents.compatibility import validate_equal_settings
from perfrec_agents.observation import NOISE_STREAM, SPLIT_STREAM, Observation
from perfrec_agents.optimization import compute_next_state
from perfrec_agents.reference.planning_agent import PlanningAgent, PlanningProblem
from perfrec_env import RelevanceFn, Rules, State
from perfrec_env.dynamics.step import initialize_behaviours, refresh_labels
from perfrec_env.envs.base import BaseEnv
from perfrec_env.ops import draws, edges
from perfrec_env.ops.vectors import safe_normalize
from perfrec_env.relevance.labels import DotLabels
from perfrec_env.users.relevance import label_edges

_PRIOR_SAMPLE_COUNT = 64


@dataclass(frozen=True)
class _ExpectedRelevance:
    """Labels each item, for every user, with its mean label over `preference_samples [B, S, d]`."""

    relevance_fn: RelevanceFn
    preference_samples: Tensor
    label_range: tuple[float, float]

    def _compute_item_labels(self, items: Tensor) -> Tensor:
        item_indices = torch.arange(items.shape[-2], device=items.device)
        item_indices = item_indices.expand(*self.preference_samples.shape[:-1], -1)
        labels = label_edges(self.relevance_fn, items, self.preference_samples, item_indices).mean(-2)
        low, high = self.label_range
        source_low, source_high = self.relevance_fn.label_range
        return low + (labels - source_low) * ((high - low) / (source_high - source_low))

    def __call__(self, items: Tensor, preferences: Tensor) -> Tensor:
        return self._compute_item_labels(items.flatten(-3, -2)).reshape(items.shape[:-1])

    def on_edges(self, features: Tensor, preferences: Tensor, candidates: Tensor) -> Tensor:
        """Return the labels `[B, m, K]`, without gathering the items."""
        return edges.gather_item_values(self._compute_item_labels(features), candidates)


class Blind(PlanningAgent):
    """Plans as `Oracle` does, on the labels expected under a prior. It reads no label and no hidden state.

    It knows the env's options: the behaviours and, for a synthetic world, the relevance function and the
    users' fixed mean. Without such a mean, its prior is that users prefer the items on the candidate lists.

    Args:
        rules: The public rules of the env.
        seed: The seed, or one for each env.
        env: The unwrapped env, whose options it reads.
        depth: The number of rounds in a plan. None is the whole episode.
        steps: The compute budget: gradients of a simulated round, for each round of the episode.
    """

    def __init__(
        self, rules: Rules, seed: Seed, env: BaseEnv, *, depth: int | None = None, steps: int = 100
    ) -> None:
        super().__init__(rules, seed, depth, steps)
        if not isinstance(env, BaseEnv):
            raise ValueError(
                "blind simulates the env's behaviours, which a factory's env on a fixed world lacks. "
                "Name 'blind' as the agent, or set `privileged = True` on the factory."
            )
        # The relevance function of a fixed world, or a custom one, may have been fitted to labels.
        is_relevance_public = env.family is not None and not callable(env.rules.options["relevance_fn"])
        relevance_fn = env.rules.relevance_fn if is_relevance_public else DotLabels(0.5, -1.0)
        self._known_rules = replace(env.rules, relevance_fn=relevance_fn, metrics={})
        self._label_range = env.rules.relevance_fn.label_range
        self._generator = env.family
        self._known_options = _get_known_options(env)
        self._problem: PlanningProblem

    @override
    def validate_env(self, env: Any) -> None:
        super().validate_env(env)
        validate_equal_settings(self._known_options, _get_known_options(env.unwrapped))

    def _sample_preferences(self, state: State) -> Tensor:
        """Return samples `[B, S, d]` from the prior over user preferences."""
        if self._generator is not None and not self._generator.options["n_clusters"]:
            preferences = self._generator.draw(state.key)[1]
            return preferences[:, :_PRIOR_SAMPLE_COUNT]
        listing_counts = state.count_listings()
        probabilities = listing_counts / listing_counts.sum(-1, keepdim=True).clamp_min(1)
        probabilities = probabilities[:, None].expand(-1, _PRIOR_SAMPLE_COUNT, -1)
        item_indices = draws.sample_categorical(state.key, SPLIT_STREAM, probabilities)
        return edges.gather_item_vectors(state.features, item_indices)[..., 0, :]

    @override
    def get_problem(self, observation: Observation, is_new_episode: bool) -> PlanningProblem:
        public_state = observation.graph
        if is_new_episode:
            relevance_fn = _ExpectedRelevance(
                self._known_rules.relevance_fn, self._sample_preferences(public_state), self._label_range
            )
            rules = replace(self._known_rules, relevance_fn=relevance_fn)
            # From the mean preference, the optimizer would converge to identical items.
            noise = draws.sample_normal(
                public_state.key, NOISE_STREAM, public_state.preferences.shape[-2:], 1
            )
            embeddings = safe_normalize(noise)
            state = initialize_behaviours(rules, public_state._replace(preferences=embeddings))
        else:
            # Simulating the last round tracks what is not observed, such as each item's exposure.
            rules, state, embeddings = self._problem
            state = compute_next_state(rules, state, self._plan[0])
            state = state._replace(
                features=public_state.features,
                candidates=torch.where(public_state.mask, public_state.candidates, state.candidates),
                mask=public_state.mask,
                start_mask=state.start_mask | public_state.mask,
            )
        self._problem = PlanningProblem(rules, refresh_labels(rules, state), embeddings)
        return self._problem


def _get_known_options(env: BaseEnv) -> dict[str, Any]:
    """Return the options of the env's rules and of its world generator, without any fitted model."""
    options = {**env.rules.options, "has_fixed_world": env.family is None}
    if env.family is None:
        del options["relevance_fn"]
        return options
    return options | dict(env.family.options)
