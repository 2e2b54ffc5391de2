"""The Gymnasium env."""

import inspect
from typing import Any, Unpack

import gymnasium as gym
import numpy as np
import numpy.typing as npt
import torch
from gymnasium.error import ResetNeeded

from perfrec_env import checks
from perfrec_env.envs.base import RENDER_MODES, BaseEnv, validate_render_mode
from perfrec_env.envs.engine import Engine
from perfrec_env.envs.options import EnvOptions
from perfrec_env.options import format_options, get_declared_options
from perfrec_env.worlds.world import PathLike, World

ArrayDict = dict[str, npt.NDArray[Any]]


class PerformativeRecEnv(BaseEnv, gym.Env[ArrayDict, npt.NDArray[Any]]):
    """Recommendation when creators respond (Eilat & Rosenfeld, ICML 2023).

    There are `m` users and `n` items with `d` features. Each user has up to `K` candidate items and is
    shown `k` of them. In each round, the creators move their items towards their users at the cost `alpha`.

    ## Action space

    | `action` | Space | Meaning |
    |---|---|---|
    | `"embeddings"` | `Box(-1, 1, (m, d))` | A direction `u` for each user. Items are ranked by `u·x`. |
    | `"scores"` | `Box(-1, 1, (m, K))` | A score for each candidate. |
    | `"slates"` | `Box(-1, n - 1, (m, k), int64)` | Item indices, best first, on `Platform-v0`. |

    ## Observation space

    | Key | Shape | Meaning |
    |---|---|---|
    | `item_features` | `(n, d)` | Unit-norm rows. |
    | `candidates`, `candidate_mask` | `(m, K)` | Item indices, and which of them are valid. |
    | `labels`, `label_mask` | `(m, K)` | The revealed labels (0 where hidden), and which are revealed. |
    | `progress` | `(1,)` | The completed rounds divided by `horizon`. |

    On `Platform-v0` the candidates are the last slate and the labels are its clicks. There are also
    `item_ids`, `item_mask` and `item_versions`, each `(n,)`.

    ## Rewards

    By default, the mean over users of `ndcg + diversity_weight·diversity`. See the option `reward`.

    ## Episode end

    The episode terminates after `horizon` rounds.

    ## Info

    `ndcg`, `diversity`, `relevance`, `ndcg_before`, `diversity_before`, the behaviours' metrics and
    `user_rewards (m,)`. All are 0 at a reset. `shown_items()` and `extra_metrics()` give more.

    ## Options

    Each id overrides some of these defaults.

    OPTIONS

    Args:
        world: A `World` or the path of a saved one. Without it, the options describe the world.
        preset: The name of the id whose defaults apply.
        compile: Whether to run the round as one compiled graph. It needs a C++ compiler.
        render_mode: None or `"rgb_array"`.
        vector_reward: Whether the reward is the array `(ndcg, diversity, relevance)`, for MO-Gymnasium.
        **options: See above.

    Raises:
        ValueError: If an option is unknown, invalid or has no effect.
    """

    __doc__ = inspect.cleandoc(__doc__ or "").replace(
        "OPTIONS", format_options(get_declared_options(EnvOptions))
    )
    _counter_names = ("_seed", "_episode_index", "_round", "_metric_history")
    metadata: dict[str, Any] = {"render_modes": RENDER_MODES, "render_fps": 2}  # noqa: RUF012 (Gymnasium's form)

    def __init__(
        self,
        world: World | PathLike | None = None,
        *,
        preset: str | None = None,
        compile: bool = False,
        render_mode: str | None = None,
        vector_reward: bool = False,
        **options: Unpack[EnvOptions],
    ) -> None:
        self.render_mode = validate_render_mode(render_mode)
        self._engine = Engine(world, preset, options, None, torch.device("cpu"), compile)
        self.observation_space, self.action_space = self._create_spaces()
        self._configure_reward(vector_reward)
        self._seed: int | None = None
        self._episode_index = 0
        self._round = 0
        self._metric_history: list[list[float]] = []

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[ArrayDict, dict[str, Any]]:
        """Start an episode.

        Args:
            seed: Determines the world and every random number. None starts the last seed's next episode.
            options: Must be empty.

        Returns:
            The first observation, and an `info` of zeros.
        """
        checks.validate_option_names(options or {}, (), "reset option")
        if seed is not None:
            seed = checks.validate_integer("seed", seed, 0)
        super().reset(seed=seed)
        if seed is None and self._seed is not None:
            self._episode_index += 1
        else:
            self._seed = int(self.np_random.integers(2**63)) if seed is None else seed
            self._episode_index = 0
        engine = self._engine
        with engine.inference_context():
            self._state, tensors = engine.reset([self._seed], self._episode_index)
            observation = self._export_observation(tensors)
        self._last_round = None
        self._round = 0
        self._metric_history = []
        zeros = [0.0] * len(engine.info_metrics)
        return observation, self._build_info(zeros, np.zeros(engine.source.n_users, np.float32))

    def step(self, action: npt.ArrayLike) -> tuple[ArrayDict, Any, bool, bool, dict[str, Any]]:
        """Run one round. An invalid action raises `ValueError` and changes nothing.

        Args:
            action: An element of the action space, or any array of its shape with finite values.

        Returns:
            The observation, the reward, `terminated`, `truncated` and `info`.

        Raises:
            ResetNeeded: If the episode has ended.
        """
        state = self._get_current_state()
        horizon = self._engine.rules.horizon
        if self._round == horizon:
            raise ResetNeeded(f"The episode ended after {horizon} rounds. Call reset() first.")
        with self._engine.inference_context():
            result = self._engine.step(state, self._convert_action(action))
            self._state = result.state
            self._last_round = (result.state, result.outcome)
            observation = self._export_observation(result.observation)
        reward, *metric_values = result.metric_values.tolist()
        if self._vector_reward_rows:
            reward = result.metric_values.numpy()[self._vector_reward_rows]
        self._round += 1
        if self.render_mode:
            self._metric_history.append(metric_values)
        info = self._build_info(metric_values, result.outcome.user_rewards.numpy())
        return observation, reward, self._round == horizon, False, info

    def _build_info(self, metric_values: list[float], user_rewards: npt.NDArray[Any]) -> dict[str, Any]:
        # np.float64 is a subclass of float, and TorchRL accepts no other scalar.
        metrics = zip(self._engine.info_metrics, map(np.float64, metric_values), strict=True)
        return dict(metrics, user_rewards=user_rewards)

    def render(self) -> Any:
        """Return a frame `(368, 720, 3)` of the items and embeddings on a circle, and the metrics so far."""
        if self.render_mode is None:
            gym.logger.warn("Nothing was rendered. Make the env with render_mode='rgb_array'.")
            return None
        from perfrec_env.envs.render import render_frame

        embeddings = self.outcome.embeddings.numpy() if self._last_round else None
        return render_frame(self._get_current_state(), embeddings, np.array(self._metric_history), self.rules)
