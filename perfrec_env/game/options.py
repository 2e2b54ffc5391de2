"""The options of the creators' game, which several behaviours and metrics share."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypedDict

import torch
from torch import Tensor

from perfrec_env.ops.vectors import safe_normalize
from perfrec_env.options import Array, Option, get_declared_options

MIN_SCALE = 1e-6
"""The smallest positive temperature or step size. Below it, float32 scores can't resolve the difference."""
MAX_SCALE = 1e6
"""The largest temperature, rate or weight. A product of several such values still fits in float32."""
INFINITE_COST = 1e9
"""From this α, an item can't move. Its step would be a rounding error, which α would make a large cost."""
MAX_COUNT = 10**9
"""The largest number of items that an option can name."""


class ChoiceOptions(TypedDict, total=False):
    """The options of the users' choice probabilities."""

    choice_temperature: Annotated[
        float | Array | Literal["linear"],
        Option(
            0.1,
            'τ of the softmax by which users choose. 0 is argmax; "linear" is proportional to the scores.',
            maximum=MAX_SCALE,
            per="user",
        ),
    ]
    choice_top_k: Annotated[
        int | Array | None,
        Option(
            None,
            "Users choose among this many top-ranked items. None is all.",
            minimum=1,
            maximum=MAX_COUNT,
            per="user",
        ),
    ]


class RankWeightOptions(TypedDict, total=False):
    """The option that weights ranks."""

    attention: Annotated[
        Array | None,
        Option(
            None,
            "The weight of each rank in backward payment and ranked welfare. None is 1/log2(1 + rank).",
            maximum=MAX_SCALE,
        ),
    ]


class WeightedChoiceOptions(ChoiceOptions, RankWeightOptions, total=False):
    """The options of a weighted sum over the users' choices, such as welfare or a creator's income."""

    user_weights: Annotated[
        float | Array | None,
        Option(
            None, "w, each user's weight in welfare and payments. None is 1/m.", maximum=MAX_SCALE, per="user"
        ),
    ]


class PaymentOptions(WeightedChoiceOptions, total=False):
    """The options of creators who maximize a payment."""

    payment: Annotated[
        Literal["exposure", "engagement", "log_sum_exp", "backward"],
        Option("exposure", 'What creators are paid for: also "engagement", "log_sum_exp" or "backward".'),
    ]
    payment_weights: Annotated[
        float | Array | None,
        Option(
            None, "Replaces user_weights in payments only, to steer creators.", maximum=MAX_SCALE, per="user"
        ),
    ]


class MenuOptions(TypedDict, total=False):
    """The option that restricts creators to a finite set of items."""

    menu: Annotated[
        Array | None,
        Option(
            None,
            "The items that creators can make, one per row. None is the standard basis.",
            minimum=-MAX_SCALE,
            maximum=MAX_SCALE,
            per="feature",
        ),
    ]


def get_menu_items(options: Mapping[str, Any], features: Tensor) -> Tensor:
    """Return the menu as unit rows, `[menu_size, d]`, with the dtype and device of `features [..., n, d]`."""
    if options["menu"] is None:
        return torch.eye(features.shape[-1], dtype=features.dtype, device=features.device)
    return safe_normalize(options["menu"].to(features))


def is_changed(options: Mapping[str, Any], declaration: Any, name: str | None = None) -> bool:
    """Return whether an option differs from its default.

    Args:
        options: The validated value of every option.
        declaration: The `TypedDict` that declares the option.
        name: The option's name. None tests every option of `declaration`.

    Returns:
        Whether any tested option differs.
    """
    declared = get_declared_options(declaration)
    names = list(declared) if name is None else [name]
    return any(declared[each].differs_from_default(options[each]) for each in names)


def has_zero_temperature(options: ChoiceOptions) -> bool:
    """Return whether `choice_temperature` is 0 for any user, whose choice then has no gradient."""
    temperature = options["choice_temperature"]
    return not isinstance(temperature, str) and not torch.as_tensor(temperature).all()


def validate_choice_options(options: WeightedChoiceOptions) -> None:
    """Validate the constraints on `choice_temperature` and `attention` that an `Option` can't express.

    Args:
        options: The validated value of every option.

    Raises:
        ValueError: If a temperature is between 0 and `MIN_SCALE`, or `attention` is not a non-increasing
            list that starts above 0.
    """
    if not isinstance(options["choice_temperature"], str):
        temperatures = torch.as_tensor(options["choice_temperature"], dtype=torch.float64)
        # The margin accepts MIN_SCALE after an array has rounded it to float32.
        too_small = temperatures[(temperatures > 0) & (temperatures < 0.999 * MIN_SCALE)]
        if too_small.numel():
            raise ValueError(
                f"choice_temperature={too_small[0]:g} is not allowed. Pass 0, or at least {MIN_SCALE:g}."
            )
    weights = options["attention"]
    if weights is None:
        return
    if not isinstance(weights, Tensor) or weights.ndim != 1 or weights[0] == 0 or (weights.diff() > 0).any():
        raise ValueError(
            "attention must be a list of non-increasing weights that starts above 0, such as [1, 0.5, 0.25]."
        )
