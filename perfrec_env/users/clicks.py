"""A position-based click model, in which each rank is clicked independently (Deffayet et al. 2024)."""

from typing import Annotated, TypedDict, override

import torch
from torch import Tensor

from perfrec_env.ops import draws, edges
from perfrec_env.options import Option
from perfrec_env.state import Outcome, State
from perfrec_env.types import Behaviour, Metric, Rules

_CLICK_STREAM = draws.stream("clicks")


class ClickOptions(TypedDict, total=False):
    """The options of the click model."""

    position_bias: Annotated[
        float,
        Option(0.85, "The ratio between the examination probabilities of consecutive ranks.", maximum=1),
    ]


def compute_examination_probabilities(position_bias: float, slate_size: int, device: torch.device) -> Tensor:
    """Return the probability that a user examines each rank: `position_bias^(rank − 1)`.

    Args:
        position_bias: The ratio between the probabilities of consecutive ranks, from 0 to 1.
        slate_size: The number of ranks, `k`.
        device: The device of the result.

    Returns:
        Float32 probabilities, `[k]`.
    """
    return torch.pow(position_bias, torch.arange(slate_size, dtype=torch.float32, device=device))


def sample_clicks(state: State, shown_indices: Tensor, rules: Rules, stream_id: int) -> Tensor:
    """Sample clicks with probability `(y − low)/(high − low)·position_bias^(rank − 1)`.

    Args:
        state: The state that holds the labels `y`, the random key and the round.
        shown_indices: The shown candidate indices, best first, and -1 where empty, `[..., m, k]`.
        rules: The rules that hold `position_bias` and the label range `(low, high)`.
        stream_id: The random stream, from `draws.stream`.

    Returns:
        Whether each shown item is clicked, `[..., m, k]`.
    """
    low, high = rules.relevance_fn.label_range
    labels = edges.take_along_rows(state.labels, shown_indices.clamp_min(0))
    attraction_probabilities = (labels - low) / (high - low)
    examination_probabilities = compute_examination_probabilities(
        rules.options["position_bias"], shown_indices.shape[-1], shown_indices.device
    )
    samples = draws.sample_uniform(state.key, stream_id, shown_indices.shape[-2:], state.round)
    return (shown_indices >= 0) & (samples < attraction_probabilities * examination_probabilities)


def _count_clicks(state: State, outcome: Outcome, rules: Rules) -> Tensor:
    return state.memory["clicks"].sum(-1)


class Clicks(Behaviour):
    """Stores the last round's clicks as `memory["clicks"]`, `[..., m, k]`, for other behaviours."""

    options: ClickOptions
    metrics = (Metric("clicks", _count_clicks, "user", low=0),)
    enabled_by = "feedback='clicks', audience='clicked' or boredom"

    @override
    def is_on(self) -> bool:
        return False

    @override
    def start(self, state: State, rules: Rules) -> State:
        return state.remember(clicks=torch.zeros_like(state.expand_to_batch().mask[..., : rules.k]))

    @override
    def feedback(self, state: State, outcome: Outcome, rules: Rules) -> State:
        return state.remember(clicks=sample_clicks(state, outcome.shown, rules, _CLICK_STREAM))
