"""The recommender of `Knobs-v0` with constant knobs: the baselines for a learner on that env."""

import math
from collections.abc import Sequence
from typing import override

import numpy as np
import torch
from torch import Tensor

from perfrec_agents.base import BaseAgent, Seed
from perfrec_agents.observation import Observation
from perfrec_env import Rules, checks
from perfrec_env.envs.recommender import KNOB_NAMES, KnobRecommender

TUNED = {
    "paper": {0.5: (0.05, 0.25, -0.07), 1.0: (-0.08, 0.39, -0.51), 10.0: (0.0, 0.15, 0.4)},
    "useful": {5.0: (-0.88, -0.2, -0.37)},
}
"""The best knobs by reward and α, from SyntheticTopK, Synthetic, SyntheticTopK at α=10 and SlowCreators."""


class ConstantKnobs(BaseAgent):
    """Runs the recommender of `Knobs-v0` with the same knobs in every round.

    Args:
        rules: The public rules of the env.
        seed: The seed, or one for each env.
        knobs: Three numbers from −1 to 1. The default is the entry of `TUNED` with the nearest α.

    Raises:
        ValueError: If `knobs` has another length or a value out of range.
    """

    used_settings = ("reward", "alpha")

    def __init__(self, rules: Rules, seed: Seed = 0, *, knobs: Sequence[float] | None = None) -> None:
        super().__init__(rules, seed)
        self.ignore_settings(reward=knobs, alpha=knobs)
        if knobs is None:
            knobs = _get_tuned_knobs(rules)
        if np.shape(knobs) != (len(KNOB_NAMES),):
            raise ValueError(
                f"knobs={knobs!r} is not allowed. Pass a number for each of {', '.join(KNOB_NAMES)}."
            )
        self.knobs = [checks.validate_number("knobs", knob, -1, 1) for knob in knobs]

    @override
    def decide(self, observation: Observation) -> Tensor:
        state = observation.graph
        tensors = {
            "item_features": state.features,
            "candidates": state.candidates,
            "candidate_mask": state.mask,
            "labels": observation.labels,
            "label_mask": observation.revealed,
            "progress": state.round[:, None] / self.rules.horizon,
        }
        return KnobRecommender.fit(tensors).compute_embeddings(state.features.new_tensor(self.knobs))


class Contrarian(ConstantKnobs):
    """Outputs the embeddings of `centered` minus half the mean item, which disperses the items."""

    def __init__(self, rules: Rules, seed: Seed = 0) -> None:
        super().__init__(rules, seed, knobs=(0.0, 0.25, 0.0))


def _get_tuned_knobs(rules: Rules) -> Sequence[float]:
    """Return the knobs whose α is nearest, on a log scale, to the env's median α."""
    knobs_by_alpha = TUNED.get(rules.reward, TUNED["paper"])
    median_alpha = torch.as_tensor(rules.alpha).float().median()
    alpha = float(median_alpha.clamp(min(knobs_by_alpha), max(knobs_by_alpha)))
    nearest_alpha = min(knobs_by_alpha, key=lambda tuned_alpha: abs(math.log(tuned_alpha / alpha)))
    return knobs_by_alpha[nearest_alpha]
