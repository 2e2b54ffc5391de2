"""Base classes and helpers for creators who take several steps in a round."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar, TypedDict, override

import torch
from torch import Tensor

from perfrec_env.game.options import INFINITE_COST, MAX_SCALE, MIN_SCALE, PaymentOptions
from perfrec_env.metrics.nash_gap import NashGap
from perfrec_env.ops import draws
from perfrec_env.ops.vectors import normalize
from perfrec_env.options import Option
from perfrec_env.state import State
from perfrec_env.types import Behaviour

_MAX_COMPILED_STEPS = 8
_STEP_STREAM = draws.stream("creator steps")


class StepOptions(TypedDict, total=False):
    """The options of creators who move in steps."""

    creator_steps: Annotated[
        int, Option(1, "Steps per round; for a menu, the maximum number of sweeps.", minimum=1, maximum=10**6)
    ]


class RateOptions(StepOptions, total=False):
    """The options of creators whose steps have a size."""

    creator_rate: Annotated[
        float | None,
        Option(
            None,
            'η, the step size. None is 1 for "gradient" creators, else 0.1.',
            minimum=MIN_SCALE,
            maximum=MAX_SCALE,
        ),
    ]


class PaidStepOptions(PaymentOptions, RateOptions, total=False):
    """The options of creators who step towards a higher payment."""


class SteppingCreators(Behaviour):
    """Creators who take `creator_steps` steps under the same embeddings and slates."""

    default_rate: ClassVar[float] = 0.1

    @property
    @override
    def compilable(self) -> bool:
        return bool(self.options["creator_steps"] <= _MAX_COMPILED_STEPS)

    @property
    def rate(self) -> float:
        """η: `creator_rate`, or the model's default."""
        rate: float = self.options["creator_rate"] or self.default_rate
        return rate

    def iter_step_keys(self, state: State) -> Iterator[Tensor]:
        """Yield a random key `[...]` for each step of the current round."""
        keys = draws.sample_bits(state.key, _STEP_STREAM, (self.options["creator_steps"],), state.round)
        yield from keys.unbind(-1)


class PaidCreators(SteppingCreators):
    """Creators who play the game that `PaymentOptions` describe."""

    # A paid creator earns about 1/n. The ids' values of α assume payoffs of about 1, so nobody would move.
    defaults: ClassVar[Mapping[str, Any]] = {"alpha": 0.0}

    @override
    def is_on(self) -> bool:
        is_selected = super().is_on()
        is_linear = isinstance(self.options["choice_temperature"], str)
        if is_selected and is_linear and self.options["payment"] == "log_sum_exp":
            raise ValueError(
                "payment='log_sum_exp' is undefined with choice_temperature='linear'. Pass a number."
            )
        return is_selected

    @override
    def get_dependencies(self) -> Sequence[type[Behaviour]]:
        return (NashGap,)


def get_item_costs(state: State, alpha: float | Tensor) -> Tensor:
    """Return α for each item, `[..., n]`. It is infinite for an inactive item, which therefore can't move."""
    costs = state.features.new_zeros(*state.key.shape, 1) + alpha  # The sum has the batch axes.
    return torch.where(state.get_active_items() & (costs < INFINITE_COST), costs, torch.inf)


def apply_gradient_step(
    features: Tensor,
    gradients: Tensor,
    initial_features: Tensor,
    costs: Tensor,
    rate: float,
    *,
    tangent: bool,
) -> Tensor:
    """Take the step `x ← N(x + η·g)`, with `g = gradients − 2α·(x − x0)`.

    η is capped at `1/(2α)`. A longer step would overshoot `x0`, and would make a costly move as large as a
    free one.

    Args:
        features: `x`, `[..., n, d]`.
        gradients: The gradient of each item's income, `[..., n, d]`.
        initial_features: `x0`, the features at the start of the round, `[..., n, d]`.
        costs: α, `[..., n]`.
        rate: η.
        tangent: Whether to project `g` onto the unit sphere's tangent space at `x`.

    Returns:
        The new unit-norm features, `[..., n, d]`.
    """
    cost_rate = 2 * rate * costs[..., None]
    step = rate / cost_rate.clamp_min(1) * gradients - cost_rate.clamp_max(1) * (features - initial_features)
    if tangent:
        step = step - (step * features).sum(-1, keepdim=True) * features
    moved = features + step
    # Very long rows are shortened first, because their squared norm would overflow.
    moved = moved / (moved.detach().abs().amax(-1, keepdim=True) / MAX_SCALE).clamp_min(1)
    has_moved = step.any(-1, keepdim=True) & moved.any(-1, keepdim=True)
    return torch.where(has_moved, normalize(moved), features)
