"""95% bootstrap intervals over seeds, and over training runs where an agent has several."""

import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
from scipy import special

FloatArray = npt.NDArray[np.float64]
Statistic = Callable[[FloatArray], FloatArray]

MIN_SEEDS = 3
"""The number of seeds that an interval requires."""

_RESAMPLE_COUNT = 2000
_ELEMENTS_PER_CHUNK = 2000
"""The resamples are processed in one chunk per this many input elements, which bounds memory."""
_FLOAT32_TOLERANCE = 1e-6
"""The relative spread that float32 rounding causes between identical episodes."""
_SEED_AXIS = -1
_RUN_AXIS = -2


class BootstrapEstimate(NamedTuple):
    """A statistic and its bootstrap distribution.

    Attributes:
        value: The statistic, `[...]`.
        errors: Each resample's deviation from `value`, `[..., resample]`. NaN with fewer than `MIN_SEEDS`.
        varies: Whether the resamples differ by more than rounding error, bool `[...]`.
    """

    value: Any
    errors: FloatArray
    varies: Any

    def compute_interval(self, minimum: Any = -np.inf, maximum: Any = np.inf) -> tuple[Any, Any, Any]:
        """Compute the 95% percentile interval.

        Args:
            minimum: The lower bound of the statistic, broadcastable to `[...]`.
            maximum: Its upper bound.

        Returns:
            `(value, low, high)`, each `[...]`. The limits are NaN where `varies` is false.
        """
        limits = self.value + np.quantile(self.errors, [0.025, 0.975], axis=-1)
        limits = limits.clip(np.minimum(minimum, self.value), np.maximum(maximum, self.value))
        low, high = np.where(self.varies, limits, np.nan)
        return self.value, low, high

    def subtract(self, other: BootstrapEstimate) -> BootstrapEstimate:
        """Return the paired difference from `other`, which must be an estimate on the same seeds."""
        return BootstrapEstimate(
            value=self.value - other.value,
            errors=self.errors - other.errors,
            varies=self.varies | other.varies,
        )


def bootstrap_statistic(
    values: FloatArray, agent: str = "", statistic: Statistic | None = None
) -> BootstrapEstimate:
    """Bootstrap a statistic of episodes over seeds and training runs.

    Every call uses the same resamples of seeds, so that differences between two estimates are paired. A plain
    bootstrap of few values is too narrow, so its spread is widened to that of Student's t.

    Args:
        values: One value per episode, `[..., run, seed]`.
        agent: A name that selects the resamples of runs, which are independent between agents.
        statistic: A function that reduces the last two axes. Resamples are passed on an additional axis
            before `run`. The default is the mean.

    Returns:
        The statistic with its bootstrap errors.
    """
    statistic = statistic or _compute_mean
    value = statistic(values)
    errors = np.zeros((*np.shape(value), _RESAMPLE_COUNT))
    rng_seeds = {_SEED_AXIS: 0, _RUN_AXIS: 1 + zlib.crc32(agent.encode())}
    for axis, rng_seed in rng_seeds.items():
        sample_size = values.shape[axis]
        if sample_size > 1:
            resampled = _resample_statistic(values, statistic, axis, np.random.default_rng(rng_seed))
            errors += _compute_widening(sample_size) * (resampled - np.expand_dims(value, -1))
    varies = errors.std(axis=-1) > _FLOAT32_TOLERANCE * np.maximum(np.abs(value), 0.1)
    if values.shape[_SEED_AXIS] < MIN_SEEDS:
        errors = np.full_like(errors, np.nan)
    return BootstrapEstimate(value, errors, varies)


def _compute_mean(values: FloatArray) -> FloatArray:
    return np.asarray(values.mean(axis=(_RUN_AXIS, _SEED_AXIS)))[()]


def _resample_statistic(
    values: FloatArray, statistic: Statistic, axis: int, rng: np.random.Generator
) -> FloatArray:
    """Evaluate `statistic` on resamples of `values` along `axis`, and return `[..., resample]`."""
    sample_size = values.shape[axis]
    chunk_count = min(_RESAMPLE_COUNT, 1 + values.size // _ELEMENTS_PER_CHUNK)
    results = []
    for chunk in np.array_split(range(_RESAMPLE_COUNT), chunk_count):
        indices = rng.integers(sample_size, size=(len(chunk), sample_size))
        resamples = np.moveaxis(np.take(values, indices, axis), axis - 1, -3)
        results.append(statistic(resamples))
    return np.concatenate(results, axis=-1)


def _compute_widening(sample_size: int) -> float:
    """Return `sqrt(n / (n - 1)) * t / z`, with the 97.5% quantiles of Student's t and of the normal."""
    bessel_correction = np.sqrt(sample_size / (sample_size - 1))
    return float(bessel_correction * special.stdtrit(sample_size - 1, 0.975) / special.ndtri(0.975))
