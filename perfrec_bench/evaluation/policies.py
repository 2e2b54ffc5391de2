"""Adapts agents, SB3 models and plain functions to the `Agent` interface."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
from torch import Tensor

from perfrec_agents import Agent
from perfrec_agents.compatibility import check_compatibility, get_policy_object


@dataclass
class _FunctionAgent:
    """An agent made of a function from observation to action, and an optional reset function."""

    action_function: Callable[[Any], Any]
    reset_function: Callable[[], object] | None

    def reset(self) -> None:
        if self.reset_function is not None:
            self.reset_function()

    def act(self, observation: Any) -> Any:
        return self.action_function(observation)


@dataclass
class _PredictorAgent:
    """The deterministic action of a model with SB3's `predict`, whose state lasts for an episode."""

    model: Any
    recurrent_state: Any = None

    def reset(self) -> None:
        self.recurrent_state = None

    def act(self, observation: Any) -> Any:
        action, self.recurrent_state = self.model.predict(
            observation, state=self.recurrent_state, deterministic=True
        )
        return action


def prepare_policy(policy: Any, env: Any, seeds: Sequence[int]) -> Agent:
    """Check that `policy` may be evaluated on `env`, and adapt it. Every evaluation goes through this.

    Args:
        policy: An agent, an SB3 model, or a function from observation to action.
        env: The env being evaluated.
        seeds: The episode seeds.

    Returns:
        The policy as an `Agent`.

    Raises:
        ValueError: If it is not a policy, was made for another env, or was trained on these seeds or users.
    """
    agent = _adapt_policy(policy)
    if hasattr(env.unwrapped, "reward_space"):
        raise ValueError("Drop vector_reward: the results have a column for each component of the reward.")
    check_compatibility(policy, env)
    if agent is not policy:
        check_compatibility(agent, env)
    policy_object = get_policy_object(policy)
    if hasattr(policy_object, "check_evaluation"):
        policy_object.check_evaluation(seeds, env.unwrapped.world)
    return agent


def copy_to_numpy(values: Any) -> npt.NDArray[Any]:
    """Copy an array or tensor to a new NumPy array, since a policy may reuse its buffer."""
    return np.array(values.numpy(force=True) if isinstance(values, Tensor) else values)


def _adapt_policy(policy: Any) -> Agent:
    if isinstance(policy, type):
        raise ValueError(f"The policy {policy.__name__} is a class. Pass an instance of it.")
    if isinstance(policy, Agent):
        return policy
    if hasattr(policy, "get_vec_normalize_env"):
        from perfrec_agents.rl.sb3_files import SB3Agent

        return SB3Agent.from_model(policy)
    if hasattr(policy, "predict"):
        return _PredictorAgent(policy)
    action_function = getattr(policy, "act", policy)
    if not callable(action_function):
        raise ValueError(
            f"A {type(policy).__name__} is not a policy. Pass an agent (see perfrec_agents.make), an SB3 "
            "model, or a function from observation to action."
        )
    return _FunctionAgent(action_function, getattr(policy, "reset", None))
