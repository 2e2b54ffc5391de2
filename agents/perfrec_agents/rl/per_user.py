"""A view of a vector env in which each user is one sub-env, so that stock RL algorithms can learn it."""

from collections.abc import Mapping
from typing import Any, override

import numpy as np
import numpy.typing as npt
import torch
from gymnasium.spaces import Box, Dict
from gymnasium.vector import VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space

from perfrec_env import PerformativeRecVectorEnv, checks
from perfrec_env.ops.threads import limit_threads
from perfrec_env.ops.vectors import l2_norm, normalize
from perfrec_env.relevance.ridge import OnlineRidge, average_similar_users
from perfrec_env.relevance.user_statistics import UserStatistics, concatenate_columns

DEFAULT_MEAN_REWARD_WEIGHT = 0.5


def create_per_user_spaces(feature_count: int) -> tuple[Box, Box]:
    """Return one user's observation and action spaces, for items with `feature_count` features."""
    return Box(-1, 1, (3 * feature_count + 3,), np.float32), Box(-1, 1, (feature_count,), np.float32)


class PerUserEncoder:
    """Converts Dict observations to the observations of `PerUserVectorEnv`, for use outside the view.

    It keeps each user's labels. A world's labels are cleared when its `progress` is 0.
    """

    def __init__(self) -> None:
        self._ridge: OnlineRidge | None = None

    def encode_observation(
        self, observation: Mapping[str, Any], add_mask: npt.NDArray[np.bool_] | None = None
    ) -> npt.NDArray[np.float32]:
        """Add an observation's labels to the estimates, and return each user's observation.

        Args:
            observation: One observation or a batch, in NumPy.
            add_mask: False for the worlds whose labels were already added, `[B]`. Default: all true.

        Returns:
            The observations, `[..., m, 3·d + 3]`.
        """
        tensors = {name: torch.tensor(value) for name, value in observation.items()}
        statistics = UserStatistics.from_observation(tensors)
        with limit_threads(statistics.labels.numel() * statistics.features.shape[-1]):
            ridge = self._ridge
            if ridge is None or ridge.moments.shape[:-1] != statistics.candidates.shape[:-1]:
                ridge = OnlineRidge.create_empty(statistics.features, statistics.candidates)
            is_added = torch.tensor(True if add_mask is None else add_mask)
            ridge = ridge.clear_envs(is_added & (tensors["progress"][..., 0] == 0))
            weights = statistics.observed_mask * is_added[..., None, None]
            self._ridge = ridge.add_labels(
                statistics.features, statistics.candidates, statistics.labels, weights
            )

            slopes = self._ridge.estimate_preferences()
            scalars = concatenate_columns(
                l2_norm(slopes).tanh(), statistics.label_means.tanh(), 2 * tensors["progress"][..., None] - 1
            )
            vectors = normalize(slopes), normalize(average_similar_users(slopes)), statistics.candidate_means
            return torch.cat([*vectors, scalars], dim=-1).clamp(-1, 1).numpy()


class PerUserVectorEnv(VectorWrapper):
    """A Gymnasium vector env with one sub-env for each user of each world. A policy serves any world size.

    Sub-env `i·m + j` is user `j` of world `i`. The users of a world start and end their episodes together.

    **Observation** `(3·d + 3,)`, within ±1, computed from the env's own observations: the direction of the
    user's ridge regression on all labels of the episode (`d`), the direction of its mean over similar users
    (`d`), the mean of the user's candidates (`d`), `tanh` of the regression's length, `tanh` of the user's
    mean label in this round, and `2·progress − 1`.

    **Action** `(d,)`: the user's embedding.

    **Reward**: `(1 − w)·(the user's reward) + w·(the world's reward)`, where `w` is `mean_reward_weight`.

    `info` is empty, except for `final_obs` under same-step autoreset. World `i` takes the seed `seed + i`,
    or the seed of its first user if `seed` is a list.

    Args:
        envs: A perfrec vector env with Dict observations in NumPy and embedding actions. Any autoreset
            mode works.
        mean_reward_weight: From 0 to 1. A higher weight credits a user's effect on the creators, and so on
            the other users, at the cost of a noisier signal.

    Raises:
        ValueError: If `envs` is not such an env, or `mean_reward_weight` is outside its range.
    """

    def __init__(
        self, envs: VectorEnv[Any, Any, Any], mean_reward_weight: float = DEFAULT_MEAN_REWARD_WEIGHT
    ) -> None:
        _validate_envs(envs)
        super().__init__(envs)
        self.mean_reward_weight = checks.validate_number("mean_reward_weight", mean_reward_weight, maximum=1)
        self.user_count, feature_count = envs.single_action_space.shape or ()
        self.single_observation_space, self.single_action_space = create_per_user_spaces(feature_count)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._encoder = PerUserEncoder()

    @property
    @override
    def num_envs(self) -> int:  # type: ignore[override]
        """The number of users in all worlds."""
        return self.env.num_envs * self.user_count

    @override
    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Reset all worlds, or those of the option `reset_mask`, which must select whole worlds."""
        if np.ndim(seed) == 1:
            seed = seed[:: self.user_count]
        world_mask = None
        if options and "reset_mask" in options:
            user_mask = np.reshape(options["reset_mask"], (self.env.num_envs, self.user_count))
            world_mask = user_mask.any(-1)
            if (user_mask != world_mask[:, None]).any():
                raise ValueError(f"reset_mask must select all {self.user_count} users of a world, or none.")
            options = options | {"reset_mask": world_mask}
        observation, _ = self.env.reset(seed=seed, options=options)
        return self._encode_users(observation, world_mask), {}

    @override
    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Step all worlds with `actions [num_envs, d]`."""
        if np.shape(actions) != self.action_space.shape:
            raise ValueError(f"The actions have shape {np.shape(actions)}. Pass {self.action_space.shape}.")
        embeddings = np.reshape(actions, (self.env.num_envs, self.user_count, -1))
        observation, world_rewards, terminated, truncated, world_info = self.env.step(embeddings)
        user_rewards = world_info["user_rewards"]
        info = {}
        if "final_obs" in world_info:
            is_done = world_info["_final_obs"]
            user_rewards = np.where(is_done[:, None], world_info["final_info"]["user_rewards"], user_rewards)
            info = self._create_final_info(observation, world_info["final_obs"], is_done)
        weight = self.mean_reward_weight
        rewards = (1 - weight) * user_rewards + weight * world_rewards[:, None]
        user_terminated = terminated.repeat(self.user_count)
        user_truncated = truncated.repeat(self.user_count)
        return self._encode_users(observation), rewards.ravel(), user_terminated, user_truncated, info

    def _encode_users(self, observation: Mapping[str, Any], add_mask: Any = None) -> npt.NDArray[np.float32]:
        return self._encoder.encode_observation(observation, add_mask).reshape(self.num_envs, -1)

    def _create_final_info(
        self, observation: Mapping[str, Any], final_observations: Any, is_done: npt.NDArray[np.bool_]
    ) -> dict[str, Any]:
        """Encode the last observation of the worlds that a same-step autoreset has already replaced."""
        batch = {name: value.copy() for name, value in observation.items()}
        for index in np.flatnonzero(is_done):
            for name, value in final_observations[index].items():
                batch[name][index] = value
        encoded = self._encode_users(batch, is_done)
        user_mask = is_done.repeat(self.user_count)
        final_rows = np.full(self.num_envs, None, dtype=object)
        for index in np.flatnonzero(user_mask):
            final_rows[index] = encoded[index]
        return {"final_obs": final_rows, "_final_obs": user_mask}


def _validate_envs(envs: Any) -> None:
    core = getattr(envs, "unwrapped", None)
    if not isinstance(core, PerformativeRecVectorEnv) or not isinstance(envs.single_observation_space, Dict):
        raise ValueError(
            f"The per-user view needs a perfrec vector env with Dict observations, and got {envs!r}. "
            "Pass what gymnasium.make_vec returns for an id other than Knobs-v0."
        )
    if core.rules.action != "embeddings":
        raise ValueError(f"Each user outputs an embedding, but the env has action={core.rules.action!r}.")
    if core.device is not None or hasattr(core, "reward_space"):
        raise ValueError(
            "The per-user view returns NumPy arrays and one reward. Drop device= and vector_reward=."
        )
