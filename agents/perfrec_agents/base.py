"""The agent protocol, and the base classes of the built-in agents."""

import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Protocol, override, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from perfrec_agents.compatibility import validate_settings
from perfrec_agents.observation import Observation, detect_new_episodes
from perfrec_agents.public_rules import get_public_settings
from perfrec_env import Rules, checks
from perfrec_env.dynamics.step import create_initial_state, score
from perfrec_env.ops import draws, threads
from perfrec_env.ops.vectors import safe_normalize
from perfrec_env.state import RandomStream

Seed = int | Sequence[int]
_OBSERVATION_KEYS = ("item_features", "candidates", "candidate_mask", "labels", "label_mask", "progress")


@runtime_checkable
class Agent(Protocol):
    """Any object that maps observations to actions, and is reset between episodes."""

    def reset(self) -> None:
        """Clear the memory of the last episode."""

    def act(self, observation: Mapping[str, Any], /) -> Any:
        """Return the action for `observation`, with a leading `num_envs` axis if that has one."""


class RegisteredAgent:
    """The base class of every agent in the registry, whatever its action type.

    A subclass implements `act`, and declares its options as keyword-only constructor parameters.

    Args:
        rules: The public rules of the env.
        seed: Env `i` of a batch is seeded with `seed + i`, or with `seed[i]`.

    Attributes:
        action_types: The values of the env option `action` that the agent supports.
        ranker: The name of the ranker that the env must have, or None for any.
        privileged: Whether the agent reads hidden state.
        needs_candidate_lists: Whether it models a ranking of fixed lists, which a full catalog lacks.
        is_default: Whether the benchmark runs the agent when no agents are named.
        used_settings: The names of the public settings that the agent reads, besides `horizon` and
            `action`. None stands for all. `validate_env` compares them.

    Raises:
        ValueError: If the agent does not support `rules`, or a seed is not a non-negative integer.
    """

    action_types: ClassVar[tuple[str, ...]] = ("embeddings", "scores", "slates")
    ranker: ClassVar[str | None] = None
    privileged: ClassVar[bool] = False
    needs_candidate_lists: ClassVar[bool] = False
    is_default: ClassVar[bool] = True
    used_settings: ClassVar[tuple[str, ...] | None] = None

    def __init__(self, rules: Rules, seed: Seed = 0) -> None:
        self.validate_rules(rules)
        self.rules = rules
        seeds = [checks.validate_integer("seed", each, 0) for each in np.ravel(np.array(seed, dtype=object))]
        self._seed: int | list[int] = seeds if np.ndim(seed) else seeds[0]
        self._expected_settings = {
            name: value.clone() if isinstance(value, Tensor) else value
            for name, value in get_public_settings(rules).items()
            if self.used_settings is None or name in ("horizon", "action", *self.used_settings)
        }

    def __repr__(self) -> str:
        options = {name: vars(self)[name] for name in self.get_option_names() if name in vars(self)}
        arguments = {"seed": self._seed, **options}
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in arguments.items())})"

    @classmethod
    def get_option_names(cls) -> list[str]:
        """Return the names of the agent's options: its keyword-only constructor parameters."""
        parameters = inspect.signature(cls.__init__).parameters.values()
        return [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]

    @classmethod
    def validate_rules(cls, rules: Rules) -> None:
        """Raise `ValueError` if the agent cannot act in an env with `rules`."""
        if rules.action not in cls.action_types:
            raise ValueError(
                f"{cls.__name__} outputs {cls.action_types[0]}, but the env has action={rules.action!r}. "
                f"Make the env with action={cls.action_types[0]!r}."
            )
        if cls.ranker is not None and rules.full_catalog:
            raise ValueError(
                f"{cls.__name__} needs ranker={cls.ranker!r}, and a full-catalog world has no ranker. "
                "Use a recommender such as 'ease', with mmr_weight."
            )
        if cls.needs_candidate_lists and rules.full_catalog:
            raise ValueError(
                f"{cls.__name__} optimizes over fixed candidate lists, which a full-catalog env does not "
                "have. Use an env with candidate lists, or an agent such as 'ridge'."
            )

    def validate_env(self, env: Any) -> None:
        """Raise `ValueError` if `env` differs in a setting that the agent reads."""
        validate_settings(self._expected_settings, env)

    def ignore_settings(self, **overrides: Any) -> None:
        """Exclude from `validate_env` each setting whose value in `overrides` is not None."""
        for name, value in overrides.items():
            if value is not None:
                self._expected_settings.pop(name, None)

    def get_seeds(self, env_count: int) -> Sequence[int]:
        """Return a seed for each env, or raise `ValueError` if the agent has another number of seeds."""
        if isinstance(self._seed, int):
            return range(self._seed, self._seed + env_count)
        if len(self._seed) != env_count:
            raise ValueError(
                f"The agent has {len(self._seed)} seeds for {env_count} envs. "
                "Pass one for each env, or one number."
            )
        return self._seed

    def reset(self) -> None:
        """Clear the memory of the last episode."""

    def act(self, observation: Mapping[str, Any]) -> Any:
        """Return the action for a single or batched `observation`."""
        raise NotImplementedError


class BaseAgent(RegisteredAgent):
    """The base class of agents that output user embeddings. A subclass implements `decide`.

    It converts single or batched observations, as NumPy arrays or tensors, to one batched `Observation`,
    whose random key changes with each episode.

    Args:
        rules: The public rules of the env.
        seed: Env `i` of a batch is seeded with `seed + i`, or with `seed[i]`.

    Attributes:
        new_episode_mask: During `decide`, a bool tensor `[B]` that is true for each env whose observation
            does not follow the previous one. An agent with memory clears it there.
    """

    new_episode_mask: Tensor
    action_types = ("embeddings", "scores")

    def __init__(self, rules: Rules, seed: Seed = 0) -> None:
        super().__init__(rules, seed)
        self._episode_index = 0
        self._last_observed_rounds: Tensor | None = None
        self._autoreset_counts: Tensor | int = 0

    @override
    def reset(self) -> None:
        if self._last_observed_rounds is not None:
            self._episode_index += 1 + int(torch.as_tensor(self._autoreset_counts).max())
        self._last_observed_rounds = None
        self._autoreset_counts = 0

    def decide(self, observation: Observation, /) -> Tensor:
        """Return the user embeddings `[B, m, d]`, of any scale."""
        raise NotImplementedError

    @override
    def act(self, observation: Mapping[str, Any]) -> Any:
        """Compute the action with `decide`.

        Args:
            observation: A single or batched observation of the env.

        Returns:
            Unit embeddings `(..., m, d)`, or their scores `(..., m, K)` under `action="scores"`. The result
            is a tensor if the observation holds tensors, and otherwise a NumPy array.

        Raises:
            ValueError: If `observation` lacks one of the env's keys.
        """
        if not isinstance(observation, Mapping) or any(key not in observation for key in _OBSERVATION_KEYS):
            raise ValueError(
                f"An observation is a dict of {', '.join(_OBSERVATION_KEYS)}. "
                "Pass the one that the env returned."
            )
        labels = observation["labels"]
        is_batched = labels.ndim != 2
        element_count = math.prod(labels.shape) * max(observation["item_features"].shape[-1], self.rules.k)
        with threads.limit_threads(element_count), torch.inference_mode(False), torch.no_grad():
            tensors = {key: _copy_to_tensor(observation[key]) for key in _OBSERVATION_KEYS}
            if not is_batched:
                tensors = {key: tensor[None] for key, tensor in tensors.items()}
            batch = self._create_observation(tensors)
            action = safe_normalize(self.decide(batch))
            if self.rules.action == "scores":
                action = score(batch.graph, action)
        if not is_batched:
            action = action[0]
        return action if isinstance(labels, Tensor) else action.clamp(-1, 1).numpy()

    def _create_observation(self, tensors: Mapping[str, Tensor]) -> Observation:
        features = tensors["item_features"].float()
        candidates = tensors["candidates"].long()
        labels = tensors["labels"].float()
        rounds = (tensors["progress"][:, 0] * self.rules.horizon).round().long()
        self.new_episode_mask = detect_new_episodes(self._last_observed_rounds, rounds.cpu()).to(
            rounds.device
        )
        state = create_initial_state(
            self.rules,
            features,
            features.new_zeros(*candidates.shape[:-1], features.shape[-1]),
            candidates,
            tensors["candidate_mask"].bool(),
            self._update_episode_keys(rounds.cpu()).to(features.device),
            torch.zeros_like(labels),
        )
        return Observation(state._replace(round=rounds), labels, tensors["label_mask"].bool())

    def _update_episode_keys(self, rounds: Tensor) -> Tensor:
        """Count each env's autoresets, and return the random keys `[B]` of the current episodes."""
        seeds = self.get_seeds(len(rounds))
        previous_rounds = self._last_observed_rounds
        if previous_rounds is not None and len(previous_rounds) == len(rounds):
            # A repeated observation keeps its key. With horizon=1, every observation starts an episode.
            was_reset = (rounds < previous_rounds) | (self.rules.horizon == 1)
            self._autoreset_counts = self._autoreset_counts + was_reset
        else:
            self._autoreset_counts = 0
        self._last_observed_rounds = rounds
        keys = draws.create_episode_keys(seeds, np.asarray(self._autoreset_counts + self._episode_index))
        # Skip the env's streams, so that an agent with the env's seed cannot regenerate hidden state.
        return draws.advance_key(keys, RandomStream.AGENT)


def _copy_to_tensor(values: Any) -> Tensor:
    return values.clone() if isinstance(values, Tensor) else torch.from_numpy(np.array(values, order="C"))
