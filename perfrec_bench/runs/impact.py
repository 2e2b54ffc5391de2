"""Statistics of what an episode did to the catalog and its users, relative to the initial world."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from perfrec_bench.evaluation.policies import copy_to_numpy
from perfrec_env import Lists, Outcome, Rules, State, rank, step
from perfrec_env.ops.vectors import safe_normalize

FROZEN_METRICS = ("reward", "ndcg", "diversity", "relevance")
"""The metrics that are also computed with frozen creators."""
EXPOSURE_POINTS = np.linspace(0, 1, 51)
"""The fractions of the items at which the cumulative exposure is stored."""
QUANTILES = np.linspace(0, 1, 21)
"""The quantiles at which the items' movement is stored."""

_QUINTILE_COUNT = 5
_NAMED_CHANGE_COUNT = 3
_STORED_DECIMALS = 6
_MIN_RELATIVE_CHANGE = 0.01
"""The fraction by which a user's relevance must change to count as a gain or a loss."""

Array = npt.NDArray[Any]


class ImpactTracker:
    """Follows one episode of each env. Round 0 is the first action, scored on the initial catalog.

    On a full catalog, round 0 is the same as round 1, since creators respond after the clicks. There is no
    frozen world there: the same slates would be consumed differently.

    Args:
        env: A single or native vector env that has just been reset.
    """

    def __init__(self, env: Any) -> None:
        self._env = env
        self._initial_state: State = env.state
        self._frozen_rules = _freeze_rules(env.rules)
        self._frozen_outcomes: list[Array] = []
        self._initial_outcome: Outcome | None = None

    def record_action(self, action: Any) -> None:
        """Score the last round's `action` in the frozen world, where nothing moves, leaves or drifts."""
        if self._frozen_rules.full_catalog:
            self._initial_outcome = self._initial_outcome or self._env.outcome
            return
        cached_slates: list[Lists] = []

        def rank_once(rules: Rules, state: State, scores: torch.Tensor) -> Lists:
            # The slates are the same before and after a response that moves nothing.
            if not cached_slates:
                cached_slates.append(rank(rules, state, scores))
            return cached_slates[0]

        round_index = len(self._frozen_outcomes)
        state = self._initial_state._replace(round=self._initial_state.round + round_index)
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            _, outcome = step(self._frozen_rules, state, self._convert_action(action), rank_once)
        if round_index == 0:
            self._initial_outcome = outcome
        metrics = [copy_to_numpy(getattr(outcome, name)) for name in FROZEN_METRICS]
        self._frozen_outcomes.append(np.column_stack(metrics))

    def summarize_episodes(self) -> list[dict[str, Any]]:
        """Compute each env's statistics, after the last round.

        Returns:
            For each env, a JSON object whose size is independent of the world's. It has `frozen`
            (`[metric, round]`), `exposure`, `degrees`, `degree_quantiles`, `users_gain`, `users_lose`,
            `user_fifths`, `items_gain`, `items_lose`, `item_fifths` and, for a fixed world, `named`.
            A full-catalog world has no `frozen`, and its statistics are about the initial creators.
        """
        assert self._initial_outcome is not None
        state = self._initial_state.expand_to_batch()
        outcomes = (self._initial_outcome, self._env.outcome)
        env_count = state.key.numel()

        def to_batch(tensor: torch.Tensor, ndim: int) -> Array:
            """Convert `tensor` to `[env, ...]`, with its last `ndim` axes."""
            array = copy_to_numpy(tensor)
            return np.broadcast_to(array, (env_count, *array.shape[array.ndim - ndim :]))

        preferences = to_batch(state.preferences, 2)
        is_active_user = to_batch(state.slate_sizes, 1) > 0
        is_active_item = to_batch(state.get_active_items(), 1)
        # These two are [env, initial or final, user or item].
        relevance = np.stack([to_batch(_compute_relevance(each, state), 1) for each in outcomes], axis=1)
        exposure = np.stack([to_batch(each.exposure, 1) for each in outcomes], axis=1)
        degrees = compute_angles_in_degrees(to_batch(state.features, 2), to_batch(outcomes[1].features, 2))
        is_replaced = np.zeros_like(is_active_item)
        if self._frozen_rules.full_catalog:
            is_replaced = to_batch(self._env.state.memory["item_ids"] != state.memory["item_ids"], 1)

        world = self._env.world
        episodes = []
        for index in range(env_count):
            users = np.flatnonzero(is_active_user[index])
            items = np.flatnonzero(is_active_item[index])
            user_relevance = relevance[index][:, users]
            item_exposure = exposure[index][:, items]
            item_exposure[1, is_replaced[index][items]] = 0
            item_degrees = degrees[index][is_active_item[index] & ~is_replaced[index]]
            statistics = {
                "exposure": _compute_exposure_curve(exposure[index][1]),
                **_summarize_users(user_relevance, preferences[index][users]),
                **_summarize_items(item_exposure, item_degrees if item_degrees.size else np.zeros(1)),
            }
            if self._frozen_outcomes:
                statistics["frozen"] = np.stack([values[index] for values in self._frozen_outcomes], axis=-1)
            episode = {name: _to_json(value) for name, value in statistics.items()}
            if world is not None:
                episode["named"] = {
                    "users": _find_largest_changes(user_relevance, users, world.user_ids),
                    "items": _find_largest_changes(item_exposure, items, world.item_ids),
                }
            episodes.append(episode)
        return episodes

    def _convert_action(self, action: Any) -> torch.Tensor:
        tensor = torch.from_numpy(copy_to_numpy(action))
        if tensor.dtype != torch.float32 and self._frozen_rules.action == "embeddings":
            tensor = safe_normalize(tensor.double())  # Its scale may overflow float32.
        return tensor.float().to(self._initial_state.features.device)


def compute_angles_in_degrees(first: Array, second: Array) -> Array:
    """Return the angles `[...]` between unit vectors `[..., d]`, accurate near 0 unlike the arccosine."""
    difference_norm = np.linalg.norm(second - first, axis=-1)
    sum_norm = np.linalg.norm(second + first, axis=-1)
    return np.asarray(np.degrees(2 * np.arctan2(difference_norm, sum_norm)))


def _freeze_rules(rules: Rules) -> Rules:
    """Remove the stages that change the world. Feedback stays if the reward is a metric, such as clicks."""
    feedback = rules.stages.feedback if rules.reward in rules.metrics else ()
    return replace(rules, stages=rules.stages._replace(respond=(), feedback=feedback, update=()))


def _compute_relevance(outcome: Outcome, state: State) -> torch.Tensor:
    """Return the mean label of each user's slate, `[..., m]`."""
    return outcome.gather_shown(outcome.labels).sum(-1) / state.slate_sizes.clamp_min(1)


def _summarize_users(relevance: Array, preferences: Array) -> dict[str, Any]:
    """Summarize the initial and final `relevance [2, m]` of users with `preferences [m, d]`."""
    initial, final = relevance
    change = final - initial
    directions = safe_normalize(torch.tensor(preferences)).numpy()
    atypicality = -directions @ directions.mean(0)
    return {
        "users_gain": np.mean(change > _MIN_RELATIVE_CHANGE * initial),
        "users_lose": np.mean(change < -_MIN_RELATIVE_CHANGE * initial),
        "user_fifths": _compute_quintile_means(change, atypicality),
    }


def _summarize_items(exposure: Array, degrees: Array) -> dict[str, Any]:
    """Summarize the initial and final `exposure [2, n]` of items that moved by `degrees [n]`."""
    initial, final = exposure
    quintile_changes = _compute_quintile_means(final - initial, -initial) * len(initial) / _QUINTILE_COUNT
    return {
        "items_gain": np.mean(final > initial),
        "items_lose": np.mean(final < initial),
        "item_fifths": quintile_changes / max(initial.sum(), 1),
        "degrees": degrees.mean(),
        "degree_quantiles": np.quantile(degrees, QUANTILES),
    }


def _compute_exposure_curve(exposure: Array) -> Array:
    """Return the fraction of all exposure that the most shown items get, at each of `EXPOSURE_POINTS`."""
    totals = _interpolate_cumulative_sum(np.sort(exposure)[::-1], EXPOSURE_POINTS)
    return np.asarray(totals / max(totals[-1], 1))


def _compute_quintile_means(values: Array, sort_keys: Array) -> Array:
    """Average `values` in each quintile of `sort_keys`. Ties and boundary elements are split evenly."""
    _, group_indices, group_sizes = np.unique(sort_keys, return_inverse=True, return_counts=True)
    group_means = np.bincount(group_indices, values) / group_sizes
    boundaries = np.linspace(0, 1, _QUINTILE_COUNT + 1)
    totals = _interpolate_cumulative_sum(np.repeat(group_means, group_sizes), boundaries)
    return np.asarray(np.diff(totals) * _QUINTILE_COUNT / len(values))


def _interpolate_cumulative_sum(values: Array, fractions: Array) -> Array:
    """Return the sum of each leading fraction of `values`."""
    totals = np.append(0, values.cumsum(dtype=np.float64))
    return np.asarray(np.interp(fractions, np.linspace(0, 1, len(totals)), totals))


def _find_largest_changes(values: Array, indices: Array, ids: Sequence[Any]) -> dict[str, list[list[Any]]]:
    """Return `[id, initial, final]` for the largest gains and losses in `values [2, len(indices)]`."""
    change = values[1] - values[0]
    largest_changes = {}
    for direction, magnitudes in ("gain", change), ("lose", -change):
        positions = np.argsort(-magnitudes, kind="stable")[:_NAMED_CHANGE_COUNT]
        largest_changes[direction] = [
            [str(ids[indices[position]]), *_to_json(values[:, position])]
            for position in positions
            if magnitudes[position] > 10**-_STORED_DECIMALS
        ]
    return largest_changes


def _to_json(value: Any) -> Any:
    return np.asarray(value, float).round(_STORED_DECIMALS).tolist()
