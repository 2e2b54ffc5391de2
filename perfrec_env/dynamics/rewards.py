"""Each user's accuracy, diversity and relevance, and the rewards that are built from them."""

from typing import NamedTuple

import torch
from torch import Tensor

from perfrec_env.metrics.accuracy import compute_gains, normalize_dcg
from perfrec_env.metrics.diversity import compute_slate_diversity, compute_useful_slate_diversity
from perfrec_env.ops import masks
from perfrec_env.ops.constants import cached_arange, cached_rank_discounts
from perfrec_env.ops.vectors import sum_last_dim
from perfrec_env.state import Lists, Outcome, State
from perfrec_env.types import Rules

FORMULA_REWARDS = ("paper", "useful")
"""The values of the option `reward` that are not the name of a metric."""


class UserMetrics(NamedTuple):
    """Each user's metrics, `[..., m]`."""

    ndcg: Tensor
    diversity: Tensor
    relevance: Tensor


def measure(rules: Rules, state: State, lists: Lists) -> UserMetrics:
    """Measure slates by the accuracy and diversity that `rules.reward` uses.

    Args:
        rules: The env's rules.
        state: The state in which the slates are shown.
        lists: Hard or soft slates.

    Returns:
        Each user's `ndcg`, `diversity` and `relevance`, each `[..., m]`.
    """
    if rules.reward == "useful":
        return _measure_usefulness(rules, state, lists)
    return measure_standard_metrics(rules, state, lists)


def measure_standard_metrics(rules: Rules, state: State, lists: Lists) -> UserMetrics:
    """Return the paper's NDCG and diversity, which `info` reports under every reward."""
    diversity = compute_slate_diversity(rules.diversity_fn, state.features, lists.items, lists.weights)
    return _build_user_metrics(rules, state, lists, state.ideal_dcg, diversity)


def _measure_usefulness(rules: Rules, state: State, lists: Lists) -> UserMetrics:
    """Return DCG relative to a slate of maximal labels, and useful diversity. Both rise with each label."""
    max_label = rules.relevance_fn.label_range[1]
    diversity = compute_useful_slate_diversity(
        state.features, lists.items, lists.weights, lists.labels / max_label
    )
    rank_count = min(rules.k, state.mask.shape[-1])
    is_filled = cached_arange(rank_count, diversity.dtype, diversity.device) < state.slate_sizes[..., None]
    rank_discounts = cached_rank_discounts(rank_count, diversity.dtype, diversity.device)
    max_dcg = (2**max_label - 1) * (is_filled * rank_discounts).sum(-1)
    return _build_user_metrics(rules, state, lists, max_dcg, diversity)


def _build_user_metrics(
    rules: Rules, state: State, lists: Lists, reference_dcg: Tensor, diversity: Tensor
) -> UserMetrics:
    """A slate that has lost items is measured at its initial size, so that the loss never pays."""
    if state.mask is not state.start_mask:
        size = masks.count_valid(state.mask).clamp_max(rules.k)
        initial_size = state.slate_sizes
        initial_pair_count = (initial_size * (initial_size - 1)).clamp_min(1)
        pair_fraction = torch.where(size == initial_size, 1, size * (size - 1) / initial_pair_count)
        diversity = torch.minimum(diversity, diversity * pair_fraction)
    slate_dcg = sum_last_dim(compute_gains(lists.labels) * lists.attention)
    return UserMetrics(
        ndcg=normalize_dcg(slate_dcg, reference_dcg).clamp_max(1),
        diversity=diversity,
        relevance=sum_last_dim(lists.labels * lists.weights) / state.slate_sizes.clamp_min(1),
    )


def compute_user_rewards(
    rules: Rules, state: State, signal: Tensor, before: UserMetrics, after: UserMetrics
) -> Tensor:
    """Compute `ndcg + λ·diversity + relevance_weight·relevance`, plus the behaviours' bonuses.

    Args:
        rules: The env's rules.
        state: The state after the creators' response.
        signal: The creator signal `[..., m, d]`.
        before: The result of `measure` before the response.
        after: The result of `measure` after it.

    Returns:
        Each user's reward, `[..., m]`.
    """
    ndcg = before.ndcg if rules.reward_ndcg == "before" else after.ndcg
    if isinstance(rules.diversity_weight, Tensor):
        rewards = torch.addcmul(ndcg, after.diversity, rules.diversity_weight[..., None])
    else:
        rewards = torch.add(ndcg, after.diversity, alpha=rules.diversity_weight)
    for compute_bonus in rules.stages.bonus:
        rewards = rewards + compute_bonus(state, signal, rules)
    if rules.relevance_weight:
        rewards = rewards + rules.relevance_weight * after.relevance
    return rewards


def apply_metric_reward(rules: Rules, state: State, outcome: Outcome) -> Outcome:
    """Replace the reward by the metric that `rules.reward` names, if it names one.

    A metric for which lower is better is negated. If it has no value for each user, all get the same.

    Args:
        rules: The env's rules.
        state: The state after the round.
        outcome: The round's outcome.

    Returns:
        The outcome with its final `reward` and `user_rewards`.
    """
    metric = rules.metrics.get(rules.reward)
    if metric is None:
        return outcome
    sign = 1 if metric.higher_is_better else -1
    reward = metric.compute_mean(state, outcome, rules)
    user_rewards = metric.compute_user_values(state, outcome, rules)
    if user_rewards is None:
        user_rewards = reward[..., None]
    is_active = state.slate_sizes.clamp_max(1)
    return outcome._replace(reward=sign * reward, user_rewards=sign * user_rewards * is_active)
