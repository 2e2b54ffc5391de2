"""The feedback of Eilat & Rosenfeld: labels for a new random sample of each candidate list."""

from typing import Annotated, TypedDict, override

from torch import Tensor

from perfrec_env.game.options import MAX_COUNT, MAX_SCALE
from perfrec_env.ops import draws, selection
from perfrec_env.options import Option
from perfrec_env.state import RandomStream, State
from perfrec_env.types import Behaviour, Rules


class NoiseOptions(TypedDict, total=False):
    """The options of any feedback that reveals labels."""

    label_noise: Annotated[
        float, Option(0.0, "The standard deviation of Gaussian noise on revealed labels.", maximum=MAX_SCALE)
    ]


class SampleOptions(NoiseOptions, total=False):
    """The options of `feedback="sample"`."""

    labels_per_user: Annotated[
        int | None, Option(30, "The number of labels revealed per user. None reveals all.", maximum=MAX_COUNT)
    ]


def add_label_noise(labels: Tensor, state: State, rules: Rules) -> Tensor:
    """Return `labels [..., m, K]` plus the round's Gaussian noise, of scale `rules.label_noise`."""
    if not rules.label_noise:
        return labels
    noise = draws.sample_normal(state.key, RandomStream.NOISE, labels.shape[-2:], state.round)
    return noise.mul_(rules.label_noise) + labels


class SampleFeedback(Behaviour):
    """`feedback="sample"`: reveals random labels, so the action does not affect which ones are observed."""

    options: SampleOptions
    selected_by = "feedback", "sample"

    @override
    def reveal(self, state: State, rules: Rules) -> dict[str, Tensor]:
        label_mask = state.mask
        if rules.labels_per_user is not None and rules.labels_per_user < state.mask.shape[-1]:
            random_bits = draws.sample_bits(
                state.key, RandomStream.REVEAL, state.mask.shape[-2:], state.round
            )
            label_mask = selection.sample_subset_mask(random_bits, state.mask, rules.labels_per_user)
        return {"labels": add_label_noise(state.labels, state, rules), "label_mask": label_mask}
