"""The seed and the env that an unprivileged factory receives in place of the evaluation episode's."""

from typing import Any

import numpy as np

from perfrec_agents.rl.held_out import FIRST_TRAINING_SEED
from perfrec_bench.plans.descriptions import compute_short_hash
from perfrec_bench.plans.plan import get_evaluation_seeds
from perfrec_env import PerformativeRecEnv, PerformativeRecVectorEnv

_POLICY_SEED_COUNT = 2**29
_RESERVED_SEEDS = get_evaluation_seeds(10**6)


def derive_policy_seed(episode_seed: int) -> int:
    """Hash an episode seed to a seed that generates another world, and that fits in 31 bits."""
    offset = int(compute_short_hash(["policy", episode_seed]), 16) % _POLICY_SEED_COUNT
    seed = _POLICY_SEED_COUNT + offset
    return seed + _POLICY_SEED_COUNT if seed in _RESERVED_SEEDS else seed


class _TrainingSeedMixin:
    """Maps `reset(seed=s)` to the training seed `2**62 + s`, so that no reset gives an evaluation world."""

    def __init__(self, first_seed: Any, **options: Any) -> None:
        super().__init__(**options)
        self._first_seed = first_seed

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        """Start an episode on a training world. An unseeded first reset uses `first_seed`."""
        if seed is None:
            seed = self._first_seed
        self._first_seed = None
        return super().reset(seed=_to_training_seed(seed), options=options)  # type: ignore[misc]


class TrainingEnv(_TrainingSeedMixin, PerformativeRecEnv):
    """A single env that generates training worlds only."""


class TrainingVectorEnv(_TrainingSeedMixin, PerformativeRecVectorEnv):
    """A vector env that generates training worlds only."""


def _to_training_seed(seed: Any) -> Any:
    if isinstance(seed, list | tuple | range | np.ndarray):
        return [_to_training_seed(item) for item in seed]
    if isinstance(seed, int | float | np.number) and 0 <= seed < FIRST_TRAINING_SEED:
        return FIRST_TRAINING_SEED + int(seed)
    return seed
