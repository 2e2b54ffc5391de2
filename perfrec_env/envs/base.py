"""What the single and the vector env offer beyond the Gymnasium API."""

import copy
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Box, Space
from torch import Tensor

from perfrec_env import checks
from perfrec_env.envs import spaces
from perfrec_env.envs.engine import Engine
from perfrec_env.game.payments import compute_utilities, reconstruct_game
from perfrec_env.state import Outcome, State
from perfrec_env.types import Metric, Rules
from perfrec_env.worlds.synthetic import SyntheticGenerator
from perfrec_env.worlds.world import World

RENDER_MODES = ["rgb_array"]


@dataclass(frozen=True)
class EnvSnapshot:
    """The result of `get_state`. Its fields are private to the env."""

    engine: Engine = field(repr=False)
    counters: dict[str, Any] = field(repr=False)
    state: State = field(repr=False)
    last_round: tuple[State, Outcome] | None = field(repr=False)


class BaseEnv:
    """The methods of `env.unwrapped`. In a vector env, each result has a first axis for the envs."""

    _engine: Engine
    _state: State | None = None
    _last_round: tuple[State, Outcome] | None = None
    """The state after the last round, and that round's outcome. An autoreset does not replace it."""
    _counter_names: ClassVar[tuple[str, ...]]
    """The attributes that hold the seed, the episode and the round."""
    _spec: EnvSpec | None = None

    def __repr__(self) -> str:
        source = self._engine.source
        sizes = f"n_users={source.n_users}, n_items={source.n_items}, n_features={source.n_features}"
        batch = "".join(f"num_envs={size}, " for size in self._engine.batch_shape)
        return f"{type(self).__name__}({batch}{sizes}, rules={self._engine.rules!r})"

    def _export(self, tensor: Tensor) -> Any:
        return tensor.numpy()

    def _create_spaces(self) -> tuple[Space[Any], Space[Any]]:
        """Return one env's observation and action spaces. `Knobs-v0` overrides this and the next two."""
        source = self._engine.source
        rules = self._engine.rules
        return spaces.create_observation_space(source, rules), spaces.create_action_space(source, rules)

    def _export_observation(self, observation: Mapping[str, Tensor]) -> Any:
        return {name: self._export(value) for name, value in observation.items()}

    def _convert_action(self, action: Any) -> Tensor:
        return self._engine.validate_action(action)

    def _configure_reward(self, vector_reward: bool) -> None:
        """Set which metric values form a vector reward, and MO-Gymnasium's attributes."""
        self._vector_reward_rows: list[int] = []
        if not checks.validate_flag("vector_reward", vector_reward):
            return
        rules = self._engine.rules
        names = ["ndcg_before" if rules.reward_ndcg == "before" else "ndcg", "diversity", "relevance"]
        self._vector_reward_rows = [1 + self._engine.info_metrics.index(name) for name in names]
        low = np.array([rules.metrics[name].low for name in names], np.float32)
        high = np.array([rules.metrics[name].high for name in names], np.float32)
        self.reward_space = Box(low, high)
        self.reward_dim = len(names)

    @property
    def spec(self) -> EnvSpec | None:
        """Gymnasium's record of how the env was made, with arrays and paths as JSON values."""
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        if spec is not None:
            spec = replace(
                spec, kwargs={name: _convert_to_json(value) for name, value in spec.kwargs.items()}
            )
        self._spec = spec

    @property
    def rules(self) -> Rules:
        """The validated, read-only settings of a round."""
        return self._engine.rules

    @property
    def metrics(self) -> Mapping[str, Metric]:
        """The reward and every metric that this env reports, by name."""
        return self._engine.rules.metrics

    @property
    def world(self) -> World | None:
        """The fixed world, or None if each reset samples a new one."""
        source = self._engine.source
        return source if isinstance(source, World) else None

    @property
    def family(self) -> SyntheticGenerator | None:
        """The generator from which each reset samples its world, or None for a fixed world."""
        source = self._engine.source
        return source if isinstance(source, SyntheticGenerator) else None

    @property
    def state(self) -> State:
        """The whole state, hidden parts included. An agent that reads it is privileged. Don't modify it."""
        state = self._get_current_state()
        return state.map(lambda tensor: tensor.clone() if tensor.is_inference() else tensor)

    @property
    def outcome(self) -> Outcome:
        """The last round as it was scored, hidden parts included. An agent that reads it is privileged."""
        return self._get_last_round()[1]

    def get_state(self) -> EnvSnapshot:
        """Return a snapshot for `set_state`, as tree search needs. It copies no tensor, and is privileged."""
        counters = copy.deepcopy({name: getattr(self, name) for name in self._counter_names})
        return EnvSnapshot(self._engine, counters, self._get_current_state(), self._last_round)

    def set_state(self, snapshot: EnvSnapshot) -> None:
        """Restore a snapshot. The same one can be restored any number of times.

        Args:
            snapshot: A result of this env's `get_state`.

        Raises:
            ValueError: If `snapshot` comes from anywhere else.
        """
        if not isinstance(snapshot, EnvSnapshot) or snapshot.engine is not self._engine:
            actual = "another env's" if isinstance(snapshot, EnvSnapshot) else type(snapshot).__name__
            raise ValueError(f"snapshot must come from this env's get_state(); got {actual}.")
        self._state = snapshot.state
        self._last_round = snapshot.last_round
        vars(self).update(copy.deepcopy(snapshot.counters))

    def _get_current_state(self) -> State:
        if self._state is None:
            raise ResetNeeded("There is no episode yet. Call reset() first.")
        return self._state

    def _get_last_round(self) -> tuple[State, Outcome]:
        if self._last_round is None:
            raise ResetNeeded("No round has run since the reset. Call step() first.")
        return self._last_round

    def shown_items(self) -> Any:
        """Return the item indices `(m, k)` shown in the last round, best first, padded with -1."""
        with self._engine.inference_context():
            return self._export(self.outcome.items)

    def exposure_counts(self) -> Any:
        """Return how many users were shown each item in the last round, `(n,)`."""
        with self._engine.inference_context():
            return self._export(self.outcome.exposure)

    def creator_utilities(self) -> Any:
        """Return each creator's payment minus its cost of moving in the last round, `(n,)`."""
        state, outcome = self._get_last_round()
        rules = self._engine.rules
        with self._engine.inference_context():
            return self._export(
                compute_utilities(*reconstruct_game(state, outcome, rules), outcome.features_before, rules)
            )

    def extra_metrics(self, *names: str) -> dict[str, Any]:
        """Compute metrics of the last round.

        Args:
            *names: Keys of `metrics`. The default is all that are too costly for `info`.

        Returns:
            A float for each name, or an array `(num_envs,)` in a vector env.
        """
        rules = self._engine.rules
        checks.validate_option_names(names, rules.metrics, "metric")
        selected_names = names or [name for name, metric in rules.metrics.items() if metric.on_request]
        state, outcome = self._get_last_round()
        with self._engine.inference_context():
            values = {
                name: rules.metrics[name].compute_mean(state, outcome, rules) for name in selected_names
            }
        return {name: self._export(value) if value.ndim else value.item() for name, value in values.items()}

    def get_user_metrics(self, *names: str) -> dict[str, Any]:
        """Compute each user's metrics in the last round. They are hidden state, as `outcome` is.

        Args:
            *names: Keys of `metrics`. The default is the reward, `ndcg`, `diversity`, `relevance` and any
                other per-user metric of `info`, such as `clicks`.

        Returns:
            An array `(m,)` for each name, with 0 for a user who has no candidates.

        Raises:
            ValueError: If a named metric has no value for each user.
        """
        rules = self._engine.rules
        checks.validate_option_names(names, rules.metrics, "metric")
        state, outcome = self._get_last_round()
        user_metrics = {}
        with self._engine.inference_context():
            is_active = state.slate_sizes.clamp_max(1)
            for name in names or ["reward", *self._engine.info_metrics]:
                values = rules.metrics[name].compute_user_values(state, outcome, rules)
                if values is not None:
                    user_metrics[name] = self._export(values * is_active)
                elif names:
                    raise ValueError(f"The metric {name!r} has no value for each user. Use extra_metrics().")
        return user_metrics


def _convert_to_json(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def validate_render_mode(render_mode: str | None) -> str | None:
    """Return `render_mode` if it is None or one of `RENDER_MODES`, and otherwise raise `ValueError`."""
    return None if render_mode is None else checks.validate_choice("render_mode", render_mode, RENDER_MODES)
