"""Serves each group of users with its own policy, in one env that all groups share.

Each policy is created as in the benchmark, for an env of its own that has its ranker. It then acts on
copies of the shared env's observations, in every round, so its memory is never interrupted.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

import numpy as np
import numpy.typing as npt
import torch
from gymnasium.vector import VectorEnv
from torch import Tensor

from perfrec_agents.recommenders import RecommenderAgent
from perfrec_bench.evaluation.episodes import EpisodeRunner
from perfrec_bench.evaluation.policies import copy_to_numpy
from perfrec_env import Rules, State
from perfrec_env.data.dataset import BoolArray
from perfrec_env.envs.actions import convert_action
from perfrec_env.envs.base import BaseEnv

ArrayDict = dict[str, npt.NDArray[Any]]


@dataclass(frozen=True)
class GroupScope:
    """What one group serves and observes in a round of `B` tests.

    Attributes:
        served_users: The users who get its action in this round, `(B, m)`.
        known_users: The users whose candidate lists it observes, `(B, m)`.
        logged_users: The users whose latest feedback it may learn from, `(B, m)`.
        catalog_items: The items that it may show on a full catalog, `(B, n)`, or None for all.
    """

    served_users: BoolArray
    known_users: BoolArray
    logged_users: BoolArray
    catalog_items: BoolArray | None


class GroupPolicy:
    """One group's policy.

    Args:
        runner: From `open_batch`. Its env is not scored. For a privileged policy, it mirrors the shared env.
    """

    def __init__(self, runner: EpisodeRunner) -> None:
        self._runner = runner
        self._is_batched = isinstance(runner.env, VectorEnv)
        self.rules: Rules = runner.env.rules

    def reset(self, state: State) -> None:
        """Start an episode, in which the shared env has `state`."""
        seeds = self._runner.seeds
        self._runner.env.reset(seed=list(seeds) if self._is_batched else seeds[0])
        self._mirror_state(state)
        self._runner.agent.reset()

    def act(self, observation: Mapping[str, npt.NDArray[Any]], scope: GroupScope) -> Tensor:
        """Return the validated action `(B, m, _)`, in which only the served users' rows are used."""
        visible: dict[str, Any] = self._restrict_observation(observation, scope)
        env = self._runner.env
        if not self._is_batched:
            visible = {name: values[0] for name, values in visible.items()}
        elif env.device is not None:
            visible = {name: torch.from_numpy(values).to(env.device) for name, values in visible.items()}
        action = copy_to_numpy(self._runner.agent.act(visible))
        shape = env.action_space.shape
        if action.shape == shape:  # A policy may return NaN for a user about whom it knows nothing.
            action = np.where(scope.served_users.reshape(*shape[:-1], 1), action, 0)
        item_count = observation["item_features"].shape[-2]
        tensor = convert_action(action, self.rules, shape, item_count, on_cpu=True).reshape(-1, *shape[-2:])
        if scope.catalog_items is not None:
            is_allowed = torch.from_numpy(scope.catalog_items).gather(1, tensor.flatten(1).clamp_min(0))
            tensor = tensor.where(is_allowed.reshape(tensor.shape), -1)
        return tensor

    def follow_round(self, action: Tensor, state: State) -> None:
        """Advance a privileged policy's env by the round in which `action` took the shared env to `state`."""
        if self._runner.privileged:
            self._runner.env.step(action if self._is_batched else action[0])
            self._mirror_state(state)

    def _mirror_state(self, state: State) -> None:
        if self._runner.privileged:
            own_state = state if self._is_batched else state.expand_to_batch().map(itemgetter(0))
            overwrite_state(self._runner.env, own_state)

    def _restrict_observation(
        self, observation: Mapping[str, npt.NDArray[Any]], scope: GroupScope
    ) -> ArrayDict:
        # A recommender agent trains on `label_mask` only, and excludes its users' other clicks as consumed.
        tracks_consumption = isinstance(self._runner.agent, RecommenderAgent)
        labeled_users = scope.known_users if tracks_consumption else scope.logged_users
        # On a full catalog the candidates are the last slate, which is part of the log.
        listed_users = labeled_users if self.rules.full_catalog else scope.known_users
        visible_users = {
            "labels": labeled_users,
            "label_mask": scope.logged_users,
            "candidates": listed_users,
            "candidate_mask": listed_users,
        }
        restricted = {name: values.copy() for name, values in observation.items()}
        for name, is_visible in visible_users.items():
            restricted[name][~is_visible] = 0
        if scope.catalog_items is not None:
            restricted["item_mask"] &= scope.catalog_items
        return restricted


class GroupRanker:
    """A ranker that applies each group's own ranker to that group's users.

    Args:
        group_rules: The rules of each group's policy.

    Attributes:
        user_groups: Each user's group `(B, m)`. Set it before each round.
    """

    def __init__(self, group_rules: Sequence[Rules]) -> None:
        self._group_rules = group_rules
        self.user_groups = torch.zeros((), dtype=torch.int64)

    def __call__(self, scores: Tensor, state: State, rules: Rules, /) -> Tensor:
        """Return the shown candidate indices `[B, m, k]` for `scores [B, m, K]`."""
        indices = torch.tensor(-1, device=scores.device)
        for group, group_rules in enumerate(self._group_rules):
            is_member = (self.user_groups == group).to(scores.device)[..., None]
            group_state = state._replace(mask=state.mask & is_member)
            group_scores = scores * is_member  # The other users' scores come from another policy.
            indices = torch.where(
                is_member, group_rules.ranker(group_scores, group_state, group_rules), indices
            )
        return indices


def overwrite_state(env: BaseEnv, state: State) -> None:
    """Replace the current state of `env`, and keep its round counter."""
    env.set_state(replace(env.get_state(), state=state))
