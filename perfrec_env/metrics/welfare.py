"""User welfare: the true label of what users choose. Unlike NDCG it is absolute, not relative to a list."""

from dataclasses import replace
from typing import Annotated, Any, Literal, override

from torch import Tensor

from perfrec_env.game.choice import ChoiceModel, ChoiceSet, get_choice_set
from perfrec_env.game.options import (
    MAX_SCALE,
    WeightedChoiceOptions,
    is_changed,
    validate_choice_options,
)
from perfrec_env.ops import edges
from perfrec_env.options import Option
from perfrec_env.state import Outcome, State
from perfrec_env.types import Behaviour, Metric, Rules


class WelfareOptions(WeightedChoiceOptions, total=False):
    """The options of welfare."""

    welfare_kind: Annotated[
        Literal["chosen", "log_sum_exp", "ranked"],
        Option(
            "chosen",
            'The chosen item\'s label; "log_sum_exp" adds its Gumbel noise; "ranked" weights labels by rank.',
        ),
    ]
    welfare_weight: Annotated[float, Option(0.0, "The weight of welfare in the reward.", maximum=MAX_SCALE)]


def compute_user_welfare(
    rules: Rules, choice_set: ChoiceSet, embeddings: Tensor, features: Tensor, slate_sizes: Tensor
) -> Tensor:
    """Compute each user's weighted term of the welfare.

    For `welfare_kind="chosen"` it is `w_i·Σ_j p_ij·y_ij`, and for `"ranked"` it is `w_i·Σ_k f_k·y_i(k)`.
    `"log_sum_exp"` adds the chosen item's expected Gumbel noise, which gives `w_i·τ·ln Σ z` if `σ = y`.

    Args:
        rules: The rules that hold `WelfareOptions`.
        choice_set: The items among which users choose. A slate is ranked as shown, and candidates by score.
        embeddings: The users' embeddings, `[..., m, d]`.
        features: The items' features, `[..., n, d]`.
        slate_sizes: `[..., m]`.

    Returns:
        The terms, `[..., m]`, which sum to the welfare.
    """
    scores = edges.compute_dots(embeddings, features, choice_set.items)
    choice = ChoiceModel.from_options(rules.options, choice_set, scores, slate_sizes)
    values = choice_set.labels
    if rules.options["welfare_kind"] != "ranked":
        item_weights, log_partition = choice.compute_probabilities()
        if rules.options["welfare_kind"] == "log_sum_exp":
            values = values - scores + choice.softmax_scale * log_partition
    elif choice_set.is_slate:
        item_weights = choice.rank_weights * choice.mask
    else:
        item_weights = choice.compute_weights_by_score()
    return (choice.user_weights * item_weights * values).sum(-1)


def _compute_welfare(state: State, outcome: Outcome, rules: Rules) -> Tensor:
    choice_set = get_choice_set(outcome, outcome.shown, rules)
    terms = compute_user_welfare(rules, choice_set, outcome.embeddings, outcome.features, state.slate_sizes)
    return terms.sum(-1)


def _validate_options(options: Any) -> None:
    """Reject the choice options that neither welfare nor the creators' payment would use."""
    validate_choice_options(options)
    is_ranked = options["welfare_kind"] == "ranked"
    is_backward = options["payment"] == "backward"
    if options["welfare_kind"] == "log_sum_exp" and isinstance(options["choice_temperature"], str):
        raise ValueError(
            "welfare_kind='log_sum_exp' is undefined with choice_temperature='linear'. Pass a number."
        )
    # One of the models of creators="drawn" has the backward payment.
    if options["attention"] is not None and not (is_ranked or is_backward or options["creators"] == "drawn"):
        raise ValueError(
            "attention has no effect without welfare_kind='ranked' or payment='backward'. "
            "Pass one of them, or remove attention."
        )
    if is_ranked and is_backward and is_changed(options, WelfareOptions, "choice_temperature"):
        raise ValueError(
            "choice_temperature has no effect with both welfare_kind='ranked' and payment='backward', "
            "which use ranks only. Remove it."
        )


_WELFARE = Metric("welfare", _compute_welfare, low=0, on_request=True)


class Welfare(Behaviour):
    """Provides the metric `welfare` on request."""

    options: WelfareOptions
    metrics = (_WELFARE,)
    enabled_by = "welfare_weight=0"

    @override
    def is_on(self) -> bool:
        _validate_options(self.options)
        return not self.options["welfare_weight"]


class RewardedWelfare(Behaviour):
    """Adds `welfare_weight·welfare` to the reward, and reports `welfare` in `info`."""

    options: WelfareOptions
    metrics = (replace(_WELFARE, on_request=False),)
    enabled_by = "welfare_weight above 0"

    @override
    def is_on(self) -> bool:
        return self.options["welfare_weight"] > 0

    @override
    def bonus(self, state: State, embeddings: Tensor, rules: Rules) -> Tensor:
        # A planner that uses soft rankings has no slates, and needs none to choose among all candidates.
        shown_indices = state.memory["shown_indices"] if rules.chooses_among_shown else state.candidates
        choice_set = get_choice_set(state, shown_indices, rules)
        terms = compute_user_welfare(rules, choice_set, embeddings, state.features, state.slate_sizes)
        # The reward is a mean over the active users, while welfare is a sum.
        active_user_count = state.slate_sizes.clamp_max(1).sum(-1, keepdim=True)
        return self.options["welfare_weight"] * terms * active_user_count
