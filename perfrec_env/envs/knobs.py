"""`Knobs-v0`: any id, with three knobs as the action and eight statistics as the observation."""

from collections.abc import Mapping
from typing import Any, override

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box, Space
from torch import Tensor

from perfrec_env import checks
from perfrec_env.envs.base import BaseEnv
from perfrec_env.envs.recommender import KNOB_NAMES, SUMMARY_NAMES, KnobRecommender
from perfrec_env.envs.registry import DEFAULT_ENV, get_standard_env_ids
from perfrec_env.envs.single import PerformativeRecEnv
from perfrec_env.envs.vector import PerformativeRecVectorEnv
from perfrec_env.ops.devices import copy_to_device
from perfrec_env.state import State


def create_knob_spaces() -> tuple[Space[Any], Space[Any]]:
    """Return the observation and action spaces, which are the same for every id and size."""
    return Box(-1, 1, (len(SUMMARY_NAMES),), np.float32), Box(-1, 1, (len(KNOB_NAMES),), np.float32)


class _KnobsMixin(BaseEnv):
    """Replaces an env's observation with the recommender's summary, and its action with the knobs."""

    _recommender: KnobRecommender
    _fitted_state: State | None = None
    """The state that `_recommender` was fitted to."""

    @override
    def _create_spaces(self) -> tuple[Space[Any], Space[Any]]:
        return create_knob_spaces()

    @override
    def _export_observation(self, observation: Mapping[str, Tensor]) -> Any:
        self._fit_recommender(observation)
        return self._export(self._recommender.summary)

    @override
    def _convert_action(self, action: Any) -> Tensor:
        knobs = self._validate_knobs(action)
        state = self._get_current_state()
        if self._fitted_state is not state:  # set_state has replaced it.
            self._fit_recommender(self._engine.observe(state))
        return self._engine.validate_action(self._recommender.compute_embeddings(knobs))

    def _fit_recommender(self, observation: Mapping[str, Tensor]) -> None:
        self._recommender = KnobRecommender.fit(observation)
        self._fitted_state = self._get_current_state()

    def _validate_knobs(self, action: Any) -> Tensor:
        """Return `action` as a float32 tensor on the env's device, or raise `ValueError`."""
        knobs = action.detach() if isinstance(action, Tensor) else torch.tensor(np.array(action, np.float32))
        if self._engine.device.type == "cpu":
            knobs = knobs.cpu()
        shape = (*self._engine.batch_shape, len(KNOB_NAMES))
        remedy = f"Pass {shape} numbers in [-1, 1]: {', '.join(KNOB_NAMES)}."
        if knobs.shape != shape:
            raise ValueError(f"The action has shape {tuple(knobs.shape)}. {remedy}")
        if not knobs.is_cpu:
            # On a GPU the engine reports a NaN later, but clipping would hide an infinity from it.
            knobs = knobs.where(knobs.isfinite(), torch.nan)
        elif not knobs.isfinite().all():
            raise ValueError(f"The action isn't finite. {remedy}")
        return copy_to_device(knobs, self._engine.device).float()


class KnobsEnv(_KnobsMixin, PerformativeRecEnv):
    """Another id behind a built-in recommender, whose three parameters a stock RL algorithm can learn to set.

    **Action** `(3,)`, clipped to ±1: how far to turn each user's least-squares preference away from the mean
    preference, from the mean item, and from the offset of the user's own candidates. `KnobRecommender` has
    the formula.

    **Observation** `(8,)`, within ±1: the statistics in `recommender.SUMMARY_NAMES`, which are computed from
    the id's own observation alone.

    **Reward**: the id's. So are the worlds and `info`.

    Args:
        env: The id. The default is `perfrec/SyntheticTopK-v0`, or `perfrec/World-v0` with `world=`.
        **options: That id's options.

    Raises:
        ValueError: If `env` is not a perfrec id, or its action is not embeddings.
    """

    def __init__(self, env: str | None = None, **options: Any) -> None:
        super().__init__(**_resolve_options(env, options))
        _validate_action_type(self.rules.action)


class KnobsVectorEnv(_KnobsMixin, PerformativeRecVectorEnv):
    """`num_envs` copies of `KnobsEnv` as one batch, with the options of `PerformativeRecVectorEnv`."""

    def __init__(self, num_envs: int = 1, env: str | None = None, **options: Any) -> None:
        super().__init__(num_envs, **_resolve_options(env, options))
        _validate_action_type(self.rules.action)


def _resolve_options(env_id: str | None, options: dict[str, Any]) -> dict[str, Any]:
    if env_id is None:
        env_id = DEFAULT_ENV if options.get("world") is None else "perfrec/World-v0"
    return gym.spec(checks.validate_choice("env", env_id, get_standard_env_ids())).kwargs | options


def _validate_action_type(action_type: str) -> None:
    if action_type != "embeddings":
        raise ValueError(f"The knobs produce embeddings. Drop action={action_type!r}, or choose another id.")
