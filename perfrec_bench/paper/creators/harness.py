"""A small env for checking published results through public options, and the records that checks produce."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import numpy.typing as npt

from perfrec_env import PerformativeRecVectorEnv, World

type Array = npt.NDArray[Any]

# The sources of expected values.
PUBLISHED = "paper"
AUTHORS_CODE = "authors' code"
DERIVED = "derived"


class CheckResult(NamedTuple):
    """A value from the env and its expected value.

    Attributes:
        check: The identifier of a group of related checks, such as `"A1"`.
        description: The quantity that is checked.
        value: The env's value.
        expected: The value that `source` gives.
        tolerance: The largest absolute difference that passes.
        source: `PUBLISHED`, `AUTHORS_CODE` or `DERIVED`.
    """

    check: str
    description: str
    value: float
    expected: float
    tolerance: float
    source: str


class PlotPoint(NamedTuple):
    """The point `(x, value)` of the series `line` in a paper's plot."""

    line: str
    x: float
    value: float


type Records = Iterator[CheckResult | PlotPoint]


class CheckEnv:
    """A vector env, already reset, in which every user has every item as a candidate.

    Args:
        preferences: The users' true preferences, `[m, d]`.
        features: The items' initial features, `[n, d]`.
        env_count: The number of envs.
        **options: Env options. By default `k=1` and `relevance_fn="dot"`.

    Attributes:
        envs: The vector env.
        action: The action of every round, `[env_count, m, d]`. It starts as the true preferences.
        observation: The latest observation.
    """

    def __init__(
        self, preferences: npt.ArrayLike, features: npt.ArrayLike, env_count: int = 1, **options: Any
    ) -> None:
        preferences = np.asarray(preferences, dtype=float)
        candidates = np.tile(np.arange(len(np.asarray(features))), (len(preferences), 1))
        world = World.from_arrays(features, candidates, preferences)
        defaults: dict[str, Any] = {"k": 1, "horizon": 10**6, "relevance_fn": "dot"}
        self.envs = PerformativeRecVectorEnv(env_count, world, **defaults | options)
        self.action = np.tile(preferences, (env_count, 1, 1))
        self.observation, _ = self.envs.reset(seed=0)

    def run_rounds(self, round_count: int = 1) -> Self:
        """Step the envs `round_count` times with `action`, and return `self`."""
        for _ in range(round_count):
            self.observation, *_ = self.envs.step(self.action)
        return self

    def get_metric(self, name: str) -> Array:
        """Return a metric of the last round, `[env_count]`."""
        return np.asarray(self.envs.extra_metrics(name)[name], dtype=float)

    def get_angles(self) -> Array:
        """Return the items' angles in degrees in the plane of the first two features, `[env_count, n]`."""
        features = self.observation["item_features"].astype(float)
        return np.asarray(np.degrees(np.arctan2(features[..., 1], features[..., 0])))


def create_unit_vectors(degrees: npt.ArrayLike) -> Array:
    """Return the 2-D unit vectors at the angles `degrees [...]`, `[..., 2]`."""
    radians = np.radians(np.asarray(degrees, float))
    return np.stack([np.cos(radians), np.sin(radians)], axis=-1)
