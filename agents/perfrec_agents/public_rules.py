"""The rules as an unprivileged agent knows them."""

from dataclasses import dataclass, fields, replace
from typing import Any

import torch
from torch import Tensor

from perfrec_env import Rules, State
from perfrec_env.dynamics.rule_options import RuleOptions
from perfrec_env.dynamics.rules import make_rules
from perfrec_env.options import FrozenOptions, get_declared_options
from perfrec_env.types import Stages

_PUBLIC_OPTIONS = ("feedback", "position_bias")
_HIDDEN_FIELDS = ("relevance_fn", "stages", "metrics", "options")


@dataclass(frozen=True)
class _HiddenRelevance:
    """Replaces the true relevance function, and exposes only its range."""

    label_range: tuple[float, float]

    def __call__(self, items: Tensor, preferences: Tensor) -> Tensor:
        raise RuntimeError("The true relevance is hidden from agents. Learn it from the observed labels.")


def create_public_rules(rules: Rules) -> Rules:
    """Copy `rules` without hidden information.

    Args:
        rules: An env's rules.

    Returns:
        Rules with copies of all tensors, no true relevance function, and the paper's creator model in place
        of the env's behaviours.
    """
    tensor_copies = {name: value.clone() for name, value in vars(rules).items() if isinstance(value, Tensor)}
    return replace(
        rules,
        **tensor_copies,  # type: ignore[arg-type]
        relevance_fn=_HiddenRelevance(_get_observed_label_range(rules)),
        stages=Stages(respond=make_rules().stages.respond),
        metrics={},
        options=FrozenOptions({name: rules.options[name] for name in _PUBLIC_OPTIONS}),
    )


def get_public_settings(rules: Rules) -> dict[str, Any]:
    """Return every value that `create_public_rules(rules)` exposes, by option name."""
    settings = {field.name: getattr(rules, field.name) for field in fields(rules)}
    for name in _HIDDEN_FIELDS:
        del settings[name]
    settings |= {name: rules.options[name] for name in _PUBLIC_OPTIONS}
    settings["label_range"] = _get_observed_label_range(rules)
    return settings


def _get_observed_label_range(rules: Rules) -> tuple[float, float]:
    return (0.0, 1.0) if rules.options["feedback"] == "clicks" else rules.relevance_fn.label_range


def override_rules(rules: Rules, diversity_weight: Any = None, assumed_alpha: Any = None) -> Rules:
    """Apply an agent's own λ and α to `rules`.

    Args:
        rules: The public rules.
        diversity_weight: Replaces `rules.diversity_weight`, unless None.
        assumed_alpha: Replaces `rules.alpha`, unless None.

    Returns:
        The updated rules.

    Raises:
        ValueError: If a value is outside the range of the env option that it replaces.
    """
    declared_options = get_declared_options(RuleOptions)
    if diversity_weight is not None:
        weight = declared_options["diversity_weight"].validate_value("diversity_weight", diversity_weight)
        rules = replace(rules, diversity_weight=weight)
    if assumed_alpha is not None:
        alpha = declared_options["alpha"].validate_value("assumed_alpha", assumed_alpha)
        rules = replace(rules, alpha=alpha)
    return rules


def broadcast_rules(rules: Rules, state: State) -> Rules:
    """Broadcast α and λ to the batch of `state`.

    Args:
        rules: Rules whose α and λ are numbers or tensors.
        state: A state of `B` worlds with `n` items.

    Returns:
        Rules with `alpha [B, n]` and `diversity_weight [B]`, on the device of `state`.

    Raises:
        ValueError: If α or λ does not broadcast to that shape.
    """

    def broadcast_value(name: str, value: float | Tensor, shape: torch.Size) -> Tensor:
        tensor = torch.as_tensor(value, dtype=torch.float32, device=state.features.device)
        try:
            return tensor.expand(shape).contiguous()
        except RuntimeError:
            raise ValueError(
                f"{name} has shape {tuple(tensor.shape)}. Pass a number, or values for {tuple(shape)}."
            ) from None

    return replace(
        rules,
        alpha=broadcast_value("assumed_alpha", rules.alpha, state.features.shape[:-1]),
        diversity_weight=broadcast_value("diversity_weight", rules.diversity_weight, state.key.shape),
    )
