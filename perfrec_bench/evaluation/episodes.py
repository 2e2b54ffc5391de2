"""The episode loop, for a single env or for all envs of a vector env at once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import torch
from gymnasium.vector import VectorEnv

from perfrec_agents import Agent
from perfrec_bench.evaluation.policies import copy_to_numpy

ProgressCallback = Callable[[int, int, str], object]
"""Called with the number of finished units, the total, and a label for the unit that has just finished."""


class RoundResult(NamedTuple):
    """The result of one round.

    Args:
        action: As the policy returned it.
        observation: As the env returned it.
        reward: As the env returned it.
        info: As the env returned it.
        scores: The reward and every metric by name, each of shape `(num_envs,)`, or `(1,)` for a single env.
    """

    action: Any
    observation: Any
    reward: Any
    info: dict[str, Any]
    scores: dict[str, npt.NDArray[np.float64]]


@dataclass(frozen=True)
class EpisodeRunner:
    """Runs an agent for one episode in each env.

    Args:
        agent: From `prepare_policy`.
        env: A single env or a native vector env.
        seeds: The episode seed of each env.
        privileged: Whether the agent, or code that its entry adds to the round, can read hidden state.
    """

    agent: Agent
    env: Any
    seeds: Sequence[int]
    privileged: bool = False

    def reset(self) -> Any:
        """Start the episode, and return its first observation."""
        seed: Any = list(self.seeds) if isinstance(self.env, VectorEnv) else self.seeds[0]
        observation, _ = self.env.reset(seed=seed)
        self._call_agent(self.agent.reset)
        return observation

    def iter_rounds(self, observation: Any) -> Iterator[RoundResult]:
        """Run the episode to its end.

        Args:
            observation: What `reset` returned.

        Yields:
            The result of each round.

        Raises:
            ValueError: If an action is invalid, or the agent steps or resets the env.
        """
        base_env = self.env.unwrapped
        is_done = False
        while not is_done:
            action = self._call_agent(self.agent.act, observation)
            observation, reward, terminated, truncated, info = self.env.step(action)
            if not isinstance(info, dict):
                raise ValueError(
                    f"The env's info is a {type(info).__name__}. Remove the wrapper that converts it."
                )
            values = {**info.get("final_info", info), **base_env.extra_metrics(), "reward": reward}
            scores = {
                name: copy_to_numpy(values[name]).astype(np.float64).reshape(-1) for name in base_env.metrics
            }
            yield RoundResult(action, observation, reward, info, scores)
            is_done = bool(copy_to_numpy(terminated).any() or copy_to_numpy(truncated).any())

    def _call_agent(self, method: Callable[..., Any], *arguments: Any) -> Any:
        state_before = self.env.unwrapped.state
        result = method(*arguments)
        state_after = self.env.unwrapped.state
        for name in ("key", "round", "features"):
            if not torch.equal(getattr(state_before, name), getattr(state_after, name)):
                raise ValueError(
                    "The policy stepped or reset the env being evaluated, so the episode can't be scored. "
                    "Look ahead on copy.deepcopy(env), or with perfrec_env.rollout."
                )
        return result
