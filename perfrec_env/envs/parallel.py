"""The PettingZoo view, in which the platform and every creator are agents."""

from collections.abc import Mapping
from typing import Any, override

import gymnasium as gym
import numpy as np
import numpy.typing as npt
import torch
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Box, Dict, Space
from pettingzoo import ParallelEnv  # type: ignore[import-untyped]
from torch import Tensor

from perfrec_env import checks
from perfrec_env.creators.best_response import audience
from perfrec_env.creators.stepping import PaidCreators, get_item_costs
from perfrec_env.envs.registry import get_standard_env_ids
from perfrec_env.envs.single import PerformativeRecEnv
from perfrec_env.game.options import PaymentOptions
from perfrec_env.ops.vectors import safe_normalize
from perfrec_env.state import Lists, State
from perfrec_env.types import Rules

PLATFORM_AGENT = "platform"


class AgentCreators(PaidCreators):
    """Each item becomes its row of `memory["proposals"]`, unless that is zero or the item's cost is inf."""

    options: PaymentOptions
    selected_by = "creators", "agents"

    @property
    @override
    def compilable(self) -> bool:
        return False

    @override
    def respond(self, state: State, embeddings: Tensor, lists: Lists, rules: Rules) -> State:
        proposals = state.memory["proposals"]
        is_moved = proposals.any(-1) & get_item_costs(state, rules.alpha).isfinite()
        features = torch.where(is_moved[:, None], safe_normalize(proposals).float(), state.features)
        return state._replace(features=features)


class PerformativeRecParallelEnv(ParallelEnv):  # type: ignore[misc]
    """The agents `platform` and `creator_0` to `creator_{n−1}` act simultaneously, for `horizon` rounds.

    The platform's spaces and reward are those of `PerformativeRecEnv`, which is the attribute `platform`.
    A creator's action `(d,)` is the direction of its new item, or zero to keep it, and its reward is its
    utility under the option `payment`. It observes:

    | Key | Shape | Meaning |
    |---|---|---|
    | `features` | `(d,)` | Its item. |
    | `audience` | `(d,)` | The mean creator signal of its users in the last round. |
    | `exposure` | `(1,)` | The fraction of all users who were shown it in the last round. |
    | `listed` | `(1,)` | 1 while it can still be shown. |
    | `progress` | `(1,)` | The completed rounds divided by `horizon`. |

    Args:
        env_id: A registered id other than `Knobs-v0`.
        **options: The arguments of `gym.make`, but not `creators`.
    """

    metadata: dict[str, Any] = {"name": "perfrec_v0", **PerformativeRecEnv.metadata}  # noqa: RUF012 (PettingZoo's form)

    def __init__(self, env_id: str, **options: Any) -> None:
        if "creators" in options:
            raise ValueError("creators= has no meaning where the creators are agents. Drop it.")
        checks.validate_choice("env_id", gym.spec(env_id).id, get_standard_env_ids())
        behaviours = [AgentCreators, *options.pop("behaviours", ())]
        self._wrapped_env: gym.Env[Any, Any] = gym.make(
            env_id, creators="agents", behaviours=behaviours, **options
        )
        platform = self._wrapped_env.unwrapped
        assert isinstance(platform, PerformativeRecEnv)
        assert isinstance(platform.observation_space, Dict)
        self.platform: PerformativeRecEnv = platform
        self.render_mode = platform.render_mode
        feature_shape = platform.observation_space["item_features"].shape or ()
        self._item_count: int = feature_shape[0]
        self._feature_count: int = feature_shape[1]
        self._creator_names: list[str] = [f"creator_{index}" for index in range(self._item_count)]
        self.possible_agents: list[str] = [PLATFORM_AGENT, *self._creator_names]
        self.agents: list[str] = []
        self.observation_spaces: dict[str, Space[Any]] = {PLATFORM_AGENT: platform.observation_space}
        self.action_spaces: dict[str, Space[Any]] = {PLATFORM_AGENT: platform.action_space}
        for name in self._creator_names:
            self.observation_spaces[name] = _create_creator_observation_space(self._feature_count)
            self.action_spaces[name] = Box(-1, 1, (self._feature_count,), np.float32)

    def observation_space(self, agent: str) -> Space[Any]:
        """Return the observation space of `agent`."""
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Space[Any]:
        """Return the action space of `agent`."""
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        """Start an episode, and return the observations and infos by agent. `options` is ignored."""
        observation, info = self._wrapped_env.reset(seed=seed)
        self.agents = list(self.possible_agents)
        audiences = np.zeros((self._item_count, self._feature_count))
        observations = self._build_observations(observation, audiences, np.zeros(self._item_count))
        return observations, self._build_infos(info)

    def step(self, actions: Mapping[str, Any]) -> tuple[dict[str, Any], ...]:
        """Run one round. An invalid action raises `ValueError` and changes nothing.

        Args:
            actions: An action for each of `agents`.

        Returns:
            The observations, rewards, terminations, truncations and infos, each by agent.

        Raises:
            ResetNeeded: If no episode is running.
        """
        if not self.agents:
            raise ResetNeeded("No episode is running. Call reset() first.")
        proposals = self._validate_creator_actions(actions)
        platform = self.platform
        platform._state = platform._get_current_state().remember(proposals=proposals)
        observation, reward, terminated, truncated, info = self._wrapped_env.step(actions[PLATFORM_AGENT])

        outcome = platform.outcome
        audiences = audience(outcome.mask, outcome.embeddings, outcome.candidates, self._item_count).numpy()
        exposure = platform.exposure_counts() / len(outcome.mask)
        observations = self._build_observations(observation, audiences, exposure)
        rewards = dict(zip(self.agents, [reward, *platform.creator_utilities().tolist()], strict=True))
        terminations = dict.fromkeys(self.agents, terminated)
        truncations = dict.fromkeys(self.agents, truncated)
        if terminated or truncated:
            self.agents = []
        return observations, rewards, terminations, truncations, self._build_infos(info)

    def render(self) -> Any:
        """Return the platform's frame."""
        return self.platform.render()

    def _validate_creator_actions(self, actions: Mapping[str, Any]) -> Tensor:
        if mismatched_names := sorted(set(actions) ^ set(self.agents)):
            raise ValueError(
                f"{mismatched_names[0]!r} lacks an action, or is no agent. Pass one for each of env.agents."
            )
        rows = [np.asarray(actions[name], dtype=np.float64) for name in self._creator_names]
        for name, row in zip(self._creator_names, rows, strict=True):
            if row.shape != (self._feature_count,) or not np.isfinite(row).all():
                raise ValueError(
                    f"The action of {name} is {row!r:.80}. Pass {self._feature_count} finite numbers."
                )
        return torch.from_numpy(np.stack(rows))

    def _build_observations(
        self, platform_observation: dict[str, Any], audiences: npt.NDArray[Any], exposure: npt.NDArray[Any]
    ) -> dict[str, Any]:
        arrays = {
            "audience": audiences.clip(-1, 1),
            "exposure": exposure[:, None],
            "features": platform_observation["item_features"],
            "listed": self.platform.state.get_active_items().numpy()[:, None],
            "progress": np.tile(platform_observation["progress"], (self._item_count, 1)),
        }
        observations = {PLATFORM_AGENT: platform_observation}
        for index, name in enumerate(self._creator_names):
            observations[name] = {key: array[index].astype(np.float32) for key, array in arrays.items()}
        return observations

    def _build_infos(self, platform_info: dict[str, Any]) -> dict[str, Any]:
        return {PLATFORM_AGENT: platform_info} | {name: {} for name in self._creator_names}


def _create_creator_observation_space(feature_count: int) -> Space[Any]:
    vectors = {name: Box(-1, 1, (feature_count,), np.float32) for name in ("features", "audience")}
    scalars = {name: Box(0, 1, (1,), np.float32) for name in ("exposure", "listed", "progress")}
    return Dict({**vectors, **scalars})
