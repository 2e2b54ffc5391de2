"""Label functions: closed-form ground truths `f*` that give any item's relevance to a user."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypedDict

import torch
from torch import Tensor

from perfrec_env.ops import edges
from perfrec_env.ops.vectors import normalize
from perfrec_env.options import Option
from perfrec_env.types import RelevanceFn
from perfrec_env.users.relevance import label_edges

_MAX_LABEL = 100  # The NDCG gain 2^label must fit in float32.


@dataclass(frozen=True)
class ExponentialDot:
    """The paper's synthetic labels, `2^(normalize(u*)·x)`."""

    label_range: tuple[float, float] = (0.5, 2.0)

    def __call__(self, items: Tensor, preferences: Tensor) -> Tensor:
        """Return labels `[..., K]` of `items [..., K, d]` for `preferences [..., d]`."""
        return torch.exp2((items * normalize(preferences)[..., None, :]).sum(-1))

    def on_edges(self, features: Tensor, preferences: Tensor, candidates: Tensor) -> Tensor:
        """Return labels `[..., m, K]` without gathering item features. See `label_edges`."""
        return torch.exp2(edges.compute_dots(normalize(preferences), features, candidates))


exponential_dot = ExponentialDot()
"""The default label function."""


@dataclass(frozen=True)
class DotLabels:
    """Labels in [0, 1] computed from `slope·(u*·x − offset)`.

    Attributes:
        slope: Multiplies the dot product.
        offset: Is subtracted from the dot product first.
        sigmoid: Whether the value is passed through a sigmoid. Otherwise it is clamped to [0, 1].
        label_range: The minimum and maximum label.
    """

    slope: float = 1.0
    offset: float = 0.0
    sigmoid: bool = False
    label_range: tuple[float, float] = (0.0, 1.0)

    def __call__(self, items: Tensor, preferences: Tensor) -> Tensor:
        """Return labels `[..., K]` of `items [..., K, d]` for `preferences [..., d]`."""
        return self._apply_link((items * preferences[..., None, :]).sum(-1))

    def on_edges(self, features: Tensor, preferences: Tensor, candidates: Tensor) -> Tensor:
        """Return labels `[..., m, K]` without gathering item features. See `label_edges`."""
        return self._apply_link(edges.compute_dots(preferences, features, candidates))

    def _apply_link(self, dot_products: Tensor) -> Tensor:
        values = self.slope * (dot_products - self.offset)
        return values.sigmoid() if self.sigmoid else values.clamp(0, 1)


@dataclass(frozen=True)
class ExponentiatedLabels:
    """Labels `2^y`, which the NDCG targets of the paper's §6 assume.

    Attributes:
        inner: The label function that gives `y`.
    """

    inner: RelevanceFn

    @property
    def label_range(self) -> tuple[float, float]:
        """The minimum and maximum label."""
        minimum, maximum = self.inner.label_range
        return 2.0**minimum, 2.0**maximum

    def __call__(self, items: Tensor, preferences: Tensor) -> Tensor:
        """Return labels `[..., K]` of `items [..., K, d]` for `preferences [..., d]`."""
        return torch.exp2(self.inner(items, preferences))

    def on_edges(self, features: Tensor, preferences: Tensor, candidates: Tensor) -> Tensor:
        """Return labels `[..., m, K]` by the fastest route that `inner` has. See `label_edges`."""
        return torch.exp2(label_edges(self.inner, features, preferences, candidates))


class RelevanceOptions(TypedDict, total=False):
    """The env options that set the true labels."""

    relevance_fn: Annotated[
        RelevanceFn | Literal["sigmoid", "dot", "affine"] | None,
        Option(
            None, 'The labels: a function; "sigmoid", "dot" or "affine" of u*·x; or None for the world\'s.'
        ),
    ]
    label_slope: Annotated[
        float,
        Option(10.0, '"sigmoid" labels are sigmoid(slope·(u*·x − offset)).', maximum=1e30, above=True),
    ]
    label_offset: Annotated[float, Option(0.65, 'The offset of "sigmoid" labels.', -1e30, 1e30)]
    exponential_labels: Annotated[bool, Option(False, "Labels 2^y, which the paper's §6 assumes.")]


def resolve_relevance_fn(options: RelevanceOptions) -> RelevanceFn:
    """Return the label function that the option `relevance_fn` holds or names.

    Args:
        options: Validated options. `"dot"` names `u*·x`, and `"affine"` names `(1 + u*·x)/2`.

    Returns:
        The label function, before `exponential_labels` is applied.
    """
    relevance_fn = options["relevance_fn"]
    if callable(relevance_fn):
        return validate_relevance_fn(relevance_fn)
    functions_by_name: dict[str | None, RelevanceFn] = {
        None: exponential_dot,
        "sigmoid": DotLabels(options["label_slope"], options["label_offset"], sigmoid=True),
        "dot": DotLabels(),
        "affine": DotLabels(slope=0.5, offset=-1.0),
    }
    return functions_by_name[relevance_fn]


def validate_relevance_fn(relevance_fn: Any) -> RelevanceFn:
    """Check that a label function is callable and has a `label_range` that suits NDCG.

    Args:
        relevance_fn: The value to check.

    Returns:
        `relevance_fn`, unchanged.

    Raises:
        ValueError: If it is not callable, or its `label_range` is missing or outside [0, 100].
    """
    label_range = getattr(relevance_fn, "label_range", None)
    if not callable(relevance_fn) or not isinstance(label_range, Sequence) or len(label_range) != 2:
        raise ValueError(
            f"relevance_fn={relevance_fn!r} must be a function (items, preferences) → labels with a "
            "label_range. Give it one, such as `my_function.label_range = (0, 1)`."
        )
    minimum, maximum = label_range
    if not (math.isfinite(maximum) and 0 <= minimum < maximum <= _MAX_LABEL):
        raise ValueError(
            f"label_range={label_range!r} is not allowed: NDCG needs labels that are not negative. "
            f"Shift or scale them so that 0 ≤ low < high ≤ {_MAX_LABEL}."
        )
    validated_fn: RelevanceFn = relevance_fn
    return validated_fn
