"""One round, as pure functions of tensors: rank → respond → rank → measure → feedback → update.

Every env and every look-ahead calls these stages. Shapes are named as in `perfrec_env.state`.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from perfrec_env.dynamics.rewards import (
    UserMetrics,
    apply_metric_reward,
    compute_user_rewards,
    measure,
    measure_standard_metrics,
)
from perfrec_env.metrics.accuracy import compute_ideal_dcg
from perfrec_env.ops import edges, masks
from perfrec_env.ops.constants import cached_arange
from perfrec_env.ops.vectors import normalize, rescale_scores, safe_normalize
from perfrec_env.ranking.top_k import top_k
from perfrec_env.state import Lists, Outcome, State
from perfrec_env.types import Rules
from perfrec_env.users.relevance import label_edges

RankStage = Callable[[Rules, State, Tensor], Lists]


def create_initial_state(
    rules: Rules,
    features: Tensor,
    preferences: Tensor,
    candidates: Tensor,
    mask: Tensor,
    key: Tensor,
    labels: Tensor | None = None,
) -> State:
    """Create the state at round 0, with an empty memory.

    A tensor without batch axes is shared by all worlds of the batch.

    Args:
        rules: The env's rules.
        features: Unit-norm item features `[..., n, d]`.
        preferences: The users' preferences `[..., m, d]`.
        candidates: Item indices `[..., m, K]`.
        mask: The valid candidates `[..., m, K]`.
        key: Each world's random key `[...]`.
        labels: The candidates' labels `[..., m, K]`. By default `rules.relevance_fn` computes them.

    Returns:
        The state. Pass it to `initialize_behaviours` before the first round.
    """
    if labels is None:
        labels = label_edges(rules.relevance_fn, features, preferences, candidates)
    labels = masks.apply_mask(labels, mask)
    return State(
        features=features,
        preferences=preferences,
        candidates=candidates,
        mask=mask,
        start_mask=mask,
        slate_sizes=masks.count_valid(mask).clamp_max(rules.k).to(features.dtype),
        labels=labels,
        ideal_dcg=compute_ideal_dcg(labels, rules.k),
        round=torch.zeros_like(key),
        key=key,
        memory={},
    )


def initialize_behaviours(rules: Rules, state: State) -> State:
    """Return `state` with the memory of every enabled behaviour initialised."""
    for initialize in rules.stages.start:
        state = initialize(state, rules)
    return state


def refresh_labels(rules: Rules, state: State) -> State:
    """Return `state` with `labels` and `ideal_dcg` recomputed for its items and users."""
    if rules.full_catalog:  # The next slates are not known yet. `retrieve_candidates` labels them.
        return state
    labels = label_edges(rules.relevance_fn, state.features, state.preferences, state.candidates)
    labels = masks.apply_mask(labels, state.start_mask)
    return _modify_labels(rules, state._replace(labels=labels, ideal_dcg=compute_ideal_dcg(labels, rules.k)))


def _modify_labels(rules: Rules, state: State) -> State:
    for modify in rules.stages.label:
        state = modify(state, rules)
    return state


def retrieve_candidates(rules: Rules, state: State, action: Tensor) -> State:
    """Return `state` with the round's labelled candidates. Only on a full catalog does `action` set them."""
    for retrieve in rules.stages.retrieve:
        state = _modify_labels(rules, retrieve(state, action, rules))
    return state


def score(state: State, embeddings: Tensor) -> Tensor:
    """Score every candidate by the dot product of its features with its user's embedding.

    Args:
        state: The current state.
        embeddings: User embeddings `[..., m, d]`.

    Returns:
        Scores `[..., m, K]`.
    """
    return edges.compute_dots(embeddings, state.features, state.candidates)


def _score_action(rules: Rules, state: State, action: Tensor) -> Tensor:
    """Return the scores `[..., m, K]` that `action` gives. Embeddings must already be normalised."""
    dtype = state.features.dtype
    if rules.full_catalog:  # The candidates are the slate, in order.
        ranks = cached_arange(state.mask.shape[-1], dtype, state.features.device)
        return (-ranks).expand(state.mask.shape)
    if rules.action == "embeddings":
        return score(state, action)
    if rules.ranker is top_k:  # Rescaling could turn distinct scores into ties.
        return action.to(dtype)
    return rescale_scores(action, state.mask).to(dtype)


def compute_creator_signal(rules: Rules, state: State, action: Tensor, lists: Lists) -> Tensor:
    """Return the unit vector `[..., m, d]` that each user contributes to the audience of an item."""
    if rules.creator_signal == "embeddings":
        return action
    if rules.creator_signal == "preferences":
        return normalize(state.preferences).expand(*lists.weights.shape[:-1], -1)
    return normalize(edges.sum_over_items(lists.attention, state.features, lists.items))


def rank(rules: Rules, state: State, scores: Tensor) -> Lists:
    """Select each user's slate with `rules.ranker`.

    Args:
        rules: The env's rules.
        state: The current state.
        scores: The candidates' scores `[..., m, K]`.

    Returns:
        The slates, with `k` entries for each user.
    """
    return Lists.from_ranking(state, rules.ranker(scores, state, rules))


def respond(rules: Rules, state: State, embeddings: Tensor, lists: Lists) -> State:
    """Let the creators move their items, and label the moved items.

    Args:
        rules: The env's rules.
        state: The state before the response.
        embeddings: The creator signal `[..., m, d]`, by default the normalised action.
        lists: The slates before the response.

    Returns:
        The state with new `features`, `labels` and `ideal_dcg`.
    """
    for move_items in rules.stages.respond:
        state = move_items(state, embeddings, lists, rules)
    return refresh_labels(rules, state)


def feedback(rules: Rules, state: State, outcome: Outcome) -> State:
    """Let the users react to their slates.

    Args:
        rules: The env's rules.
        state: The state as it was scored.
        outcome: The round's outcome.

    Returns:
        The state with the reactions, such as clicks, in its `memory`.
    """
    for record_feedback in rules.stages.feedback:
        state = record_feedback(state, outcome, rules)
    return state


def update(rules: Rules, state: State, outcome: Outcome) -> State:
    """Apply the changes that follow the scoring, such as exit and drift, and end the round.

    Args:
        rules: The env's rules.
        state: The state after `feedback`.
        outcome: The round's outcome.

    Returns:
        The state at the start of the next round.
    """
    updated_state = state
    for apply_update in rules.stages.update:
        updated_state = apply_update(updated_state, outcome, rules)
    if updated_state is not state:
        updated_state = refresh_labels(rules, updated_state)
    return updated_state._replace(round=state.round + 1)


def build_outcome(
    rules: Rules,
    state_before: State,
    state: State,
    signal: Tensor,
    lists: Lists,
    user_rewards: Tensor,
    before: UserMetrics,
    after: UserMetrics,
) -> Outcome:
    """Collect a round's results.

    Args:
        rules: The env's rules.
        state_before: The state before the creators' response.
        state: The state after it.
        signal: The creator signal `[..., m, d]`.
        lists: The slates after the response.
        user_rewards: Each user's reward `[..., m]`.
        before: The users' metrics before the response.
        after: The users' metrics after it.

    Returns:
        The outcome.
    """
    user_values = torch.stack([user_rewards, *after, before.ndcg, before.diversity])
    means = state.average_over_users(user_values)
    reward, ndcg, diversity, relevance, ndcg_before, diversity_before = means.unbind()
    return Outcome(
        reward=reward,
        ndcg=ndcg,
        diversity=diversity,
        relevance=relevance.clamp_max(rules.relevance_fn.label_range[1]),
        ndcg_before=ndcg_before,
        diversity_before=diversity_before,
        user_rewards=user_rewards * state.slate_sizes.clamp_max(1),
        user_ndcg=after.ndcg,
        user_diversity=after.diversity,
        user_relevance=after.relevance,
        embeddings=signal,
        shown=lists.candidate_indices,
        features=state.features,
        preferences=state.preferences,
        labels=state.labels,
        candidates=state.candidates,
        mask=state.mask,
        features_before=state_before.features,
    )


def step(rules: Rules, state: State, action: Tensor, rank: RankStage = rank) -> tuple[State, Outcome]:
    """Run one round. It is differentiable in the creators' response.

    Args:
        rules: The env's rules.
        state: The state at the start of the round. It is not modified.
        action: By `rules.action`, embeddings `[..., m, d]`, scores `[..., m, K]` or slates `[..., m, k]`.
        rank: The ranking stage. `rollout` passes a differentiable one.

    Returns:
        The state at the start of the next round, and this round's outcome.
    """
    if rules.action == "embeddings":
        action = safe_normalize(action).to(state.features.dtype)
    state_before = retrieve_candidates(rules, state, action)
    lists_before = rank(rules, state_before, _score_action(rules, state_before, action))
    metrics_before = measure_standard_metrics(rules, state_before, lists_before)
    signal = compute_creator_signal(rules, state_before, action, lists_before)

    state = respond(rules, state_before, signal, lists_before)
    lists = lists_before
    metrics = metrics_before
    if state is not state_before:
        lists = rank(rules, state, _score_action(rules, state, action))
        metrics = measure_standard_metrics(rules, state, lists)

    rewarded_metrics = (metrics_before, metrics)
    if rules.reward == "useful":
        rewarded_after = measure(rules, state, lists)
        is_before_rewarded = rules.reward_ndcg == "before"
        rewarded_before = measure(rules, state_before, lists_before) if is_before_rewarded else rewarded_after
        rewarded_metrics = (rewarded_before, rewarded_after)
    rewarded_state = state.remember(shown_indices=lists.candidate_indices)
    user_rewards = compute_user_rewards(rules, rewarded_state, signal, *rewarded_metrics)
    outcome = build_outcome(rules, state_before, state, signal, lists, user_rewards, metrics_before, metrics)

    state = update(rules, feedback(rules, state, outcome), outcome)
    return state, apply_metric_reward(rules, state, outcome)
