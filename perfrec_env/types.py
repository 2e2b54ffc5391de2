"""The rules of a round, and the components that users may add or replace.

Shapes are named as in `perfrec_env.state`.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

import torch
from torch import Tensor

from perfrec_env.state import Lists, Outcome, State


@dataclass(frozen=True)
class Metric:
    """A named measurement of a round. `info`, benchmark results and the report all list these.

    Args:
        name: The key in `info` and the column in results.
        compute: Takes `(state, outcome, rules)`, with the state after the round, and returns a tensor
            whose shape `scope` gives. None stands for the field of `Outcome` called `name`.
        scope: `"user"` for values `[..., m]`, `"item"` for `[..., n]` and `"world"` for `[...]`.
            Their mean is reported.
        low: The lowest possible value.
        high: The highest possible value.
        on_request: Whether it is left out of `info`, and computed only by `extra_metrics()`.
        title: The label in reports. The default is derived from `name`.
        higher_is_better: Whether a higher value ranks an agent higher.
    """

    name: str
    compute: Callable[[State, Outcome, Rules], Tensor] | None
    scope: Literal["user", "item", "world"] = "world"
    low: float = -math.inf
    high: float = math.inf
    on_request: bool = False
    title: str = ""
    higher_is_better: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "title", self.title or self.name.replace("_", " ").capitalize())

    def compute_mean(self, state: State, outcome: Outcome, rules: Rules) -> Tensor:
        """Compute the reported value.

        Args:
            state: The state after the round.
            outcome: The round's outcome.
            rules: The env's rules.

        Returns:
            One value for each world, `[...]`.
        """
        if self.compute is None:
            field: Tensor = getattr(outcome, self.name)
            return field
        values = self.compute(state, outcome, rules).to(outcome.reward.dtype)
        if self.scope == "user":
            values = state.average_over_users(values)
        elif self.scope == "item":
            values = values.mean(-1)
        return values.expand_as(outcome.reward)

    def compute_user_values(self, state: State, outcome: Outcome, rules: Rules) -> Tensor | None:
        """Compute each user's value.

        Args:
            state: The state after the round.
            outcome: The round's outcome.
            rules: The env's rules.

        Returns:
            The values `[..., m]`, or None if the metric has none for each user.
        """
        if self.compute is None:
            field = "user_rewards" if self.name == "reward" else f"user_{self.name}"
            values: Tensor | None = getattr(outcome, field, None)
            return values
        if self.scope != "user":
            return None
        return self.compute(state, outcome, rules).to(outcome.reward.dtype).expand_as(outcome.user_rewards)


class Behaviour:
    """Something that creators or users do, with its own options, memory, metrics and stages.

    Declare the options as a `TypedDict` (see `Option`), annotate `options` with it, and override the stages
    that you need. Each stage takes tensors with any batch axes, and must not modify them in place.

    Args:
        options: Every option of the env, validated and read-only.

    Attributes:
        metrics: The metrics that it adds to the env.
        selected_by: The option and value that enable it, such as `("creators", "gradient")`.
        enabled_by: What else enables it, for error messages, such as `"exit_threshold above 0"`.
        defaults: Options that replace an id's defaults when the user selects this behaviour.
    """

    options: Any
    metrics: Sequence[Metric] = ()
    selected_by: ClassVar[tuple[str, str] | None] = None
    enabled_by: ClassVar[str] = ""
    defaults: ClassVar[Mapping[str, Any]] = {}

    def __init__(self, options: Any) -> None:
        self.options = options

    @property
    def compilable(self) -> bool:
        """Whether `respond` fits one fixed graph. If not, the round runs eagerly under `compile=True`."""
        return True

    def is_on(self) -> bool:
        """Return whether it is enabled. An override may raise `ValueError` for inconsistent options."""
        if self.selected_by is None:
            return True
        option_name, value = self.selected_by
        return bool(self.options[option_name] == value)

    def get_dependencies(self) -> Sequence[type[Behaviour]]:
        """Return the behaviours that it enables."""
        return ()

    def start(self, state: State, rules: Rules) -> State:
        """Return `state` with this behaviour's memory initialised, at reset."""
        return state

    def respond(self, state: State, embeddings: Tensor, lists: Lists, rules: Rules) -> State:
        """Move the items.

        Args:
            state: The state before the response.
            embeddings: The creator signal `[..., m, d]`, by default the normalised action.
            lists: The slates before the response.
            rules: The env's rules.

        Returns:
            The state with new unit-norm `features`.
        """
        return state

    def label(self, state: State, rules: Rules) -> State:
        """Return `state` with modified `labels`. It is called each time that they have been computed."""
        return state

    def bonus(self, state: State, embeddings: Tensor, rules: Rules) -> Tensor:
        """Compute an addition to the reward.

        Args:
            state: The state after the response. `memory["shown_indices"]` holds the shown candidate
                indices `[..., m, k]`.
            embeddings: The creator signal `[..., m, d]`.
            rules: The env's rules.

        Returns:
            The addition to each user's reward, `[..., m]`.
        """
        return torch.zeros_like(state.slate_sizes)

    def feedback(self, state: State, outcome: Outcome, rules: Rules) -> State:
        """Return `state` with the users' reactions to `outcome.shown` stored in its memory."""
        return state

    def update(self, state: State, outcome: Outcome, rules: Rules) -> State:
        """Return the state for the next round. It may change items, preferences and candidate lists."""
        return state

    def reveal(self, state: State, rules: Rules) -> dict[str, Tensor]:
        """Return the observation's `labels` and `label_mask`, each `[..., m, K]`."""
        return {}


class Creators(Protocol):
    """A function for the option `creators`."""

    def __call__(self, state: State, embeddings: Tensor, rules: Rules, /) -> Tensor:
        """Move the items.

        Args:
            state: The state before the response.
            embeddings: The creator signal `[..., m, d]`, by default the normalised action.
            rules: The env's rules.

        Returns:
            The new unit-norm features `[..., n, d]`.
        """


class Ranker(Protocol):
    """A function for the option `ranker`. It may look across users, and need not be differentiable."""

    def __call__(self, scores: Tensor, state: State, rules: Rules, /) -> Tensor:
        """Select each user's slate.

        Args:
            scores: The candidates' scores `[..., m, K]`.
            state: The current state.
            rules: The env's rules.

        Returns:
            Distinct candidate indices `[..., m, min(k, K)]` (int64) within `state.mask`, best first,
            and -1 once a list has run out.
        """


class RelevanceFn(Protocol):
    """A function for the option `relevance_fn`: the ground truth `f*`."""

    @property
    def label_range(self) -> tuple[float, float]:
        """The lowest and highest label. Labels are clamped to this range."""

    def __call__(self, items: Tensor, preferences: Tensor, /) -> Tensor:
        """Label one list of items for each user.

        Args:
            items: Item features `[..., K, d]`.
            preferences: The users' preferences `[..., d]`.

        Returns:
            Labels `[..., K]`.
        """


class DiversityFn(Protocol):
    """A function for the option `diversity_fn`."""

    def __call__(self, items: Tensor, weights: Tensor, /) -> Tensor:
        """Measure the diversity of each user's slate.

        Args:
            items: Item features `[..., K, d]`.
            weights: The degree to which each item is shown, `[..., K]`. The env passes 0 or 1, and a
                learner passes values between them.

        Returns:
            A value for each user, `[...]`.
        """


class Update(Protocol):
    """A function for the option `updates`."""

    def __call__(self, state: State, outcome: Outcome, rules: Rules, /) -> State:
        """Change the state once a round has been scored.

        Args:
            state: The state as it was scored.
            outcome: The round's outcome.
            rules: The env's rules.

        Returns:
            The state for the next round.
        """


type RespondStep = Callable[[State, Tensor, Lists, Rules], State]


class Stages(NamedTuple):
    """The functions that each stage of a round calls, in order.

    The first seven are the enabled behaviours' methods of the same names. The last three are used on
    a full catalog alone.

    Attributes:
        retrieve: Sets the round's candidates and labels from the action.
        publish: The creators' `respond` steps, where they run after the feedback.
        observe: Returns further entries of the observation.
    """

    start: Sequence[Callable[[State, Rules], State]] = ()
    respond: Sequence[RespondStep] = ()
    label: Sequence[Callable[[State, Rules], State]] = ()
    bonus: Sequence[Callable[[State, Tensor, Rules], Tensor]] = ()
    feedback: Sequence[Update] = ()
    update: Sequence[Update] = ()
    reveal: Sequence[Callable[[State, Rules], dict[str, Tensor]]] = ()
    retrieve: Sequence[Callable[[State, Tensor, Rules], State]] = ()
    publish: Sequence[RespondStep] = ()
    observe: Sequence[Callable[[State], dict[str, Tensor]]] = ()


@dataclass(frozen=True, repr=False)
class Rules:
    """The validated, read-only settings of a round. Create them with `perfrec_env.make_rules`.

    Attributes:
        k: The slate size.
        alpha: The creators' cost of change: a number, or a tensor that broadcasts to `[..., n]`.
        diversity_weight: λ: a number, or a tensor with one for each world of the batch.
        relevance_weight: The reward's coefficient for relevance.
        reward: `"paper"`, `"useful"` or the name of a metric.
        reward_ndcg: Whether NDCG is rewarded `"after"` or `"before"` the creators' response.
        horizon: The number of rounds in an episode.
        labels_per_user: The labels revealed in each list, or None for all.
        label_noise: The standard deviation of the noise on revealed labels.
        action: `"embeddings"`, `"scores"` or `"slates"`.
        creator_signal: What creators respond to: `"embeddings"`, `"preferences"` or `"slate"`.
        full_catalog: Whether slates come from all items, and not from fixed candidate lists.
        chooses_among_shown: Whether users choose among their shown items, and not among all candidates.
        ranker: Turns scores into slates.
        relevance_fn: The ground truth.
        diversity_fn: Measures a slate's diversity.
        stages: The enabled behaviours' functions.
        metrics: The reward and every metric, by name.
        options: Every option by name, the behaviours' included.
    """

    k: int
    alpha: float | Tensor
    diversity_weight: float | Tensor
    relevance_weight: float
    reward: str
    reward_ndcg: str
    horizon: int
    labels_per_user: int | None
    label_noise: float
    action: str
    creator_signal: str
    full_catalog: bool
    chooses_among_shown: bool
    ranker: Ranker
    relevance_fn: RelevanceFn
    diversity_fn: DiversityFn
    stages: Stages
    metrics: Mapping[str, Metric]
    options: Mapping[str, Any]

    def __repr__(self) -> str:
        names = ("action", "k", "horizon", "alpha", "reward", "diversity_weight", "creator_signal")
        return f"Rules({', '.join(f'{name}={_format_value(getattr(self, name))}' for name in names)})"


def _format_value(value: Any) -> str:
    return f"<tensor of shape {tuple(value.shape)}>" if isinstance(value, Tensor) else repr(value)
