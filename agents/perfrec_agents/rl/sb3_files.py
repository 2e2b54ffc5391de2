"""An SB3 model as an agent. Its `.zip` file holds pickles, so loading one can run any code."""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from gymnasium.spaces import Dict, Space
from gymnasium.vector.utils import batch_space

from perfrec_agents.compatibility import get_env_rules, validate_settings
from perfrec_agents.rl.extra import require_extra
from perfrec_agents.rl.per_user import PerUserEncoder, create_per_user_spaces
from perfrec_env.envs.knobs import create_knob_spaces
from perfrec_env.envs.recommender import KnobRecommender
from perfrec_env.envs.wrappers import flatten_observation
from perfrec_env.ops.threads import limit_threads

with require_extra("sb3"):
    from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
    from stable_baselines3.common.save_util import load_from_zip_file
    from stable_baselines3.common.vec_env import VecNormalize

_STATISTICS_SUFFIX = ".vecnormalize.pkl"

_MAX_HORIZON = 1000
"""The longest training horizon for which an observation's progress is recognized as unnormalized."""

_Interface = Literal["dict", "flat", "knobs", "per_user"]


class _Normalizer(NamedTuple):
    """The observation statistics of a `VecNormalize`, which itself can't be copied once it has no env."""

    moments: Any
    epsilon: float
    clip: float

    @classmethod
    def from_vec_normalize(cls, wrapper: VecNormalize) -> Self | None:
        """Return the statistics of `wrapper`, or None if it normalizes only rewards."""
        return cls(wrapper.obs_rms, wrapper.epsilon, wrapper.clip_obs) if wrapper.norm_obs else None

    def normalize(self, observation: Any) -> Any:
        """Return what `VecNormalize.normalize_obs` returns."""
        if not isinstance(self.moments, dict):
            return self._standardize_array(observation, self.moments)
        changed = {
            name: self._standardize_array(observation[name], each) for name, each in self.moments.items()
        }
        return observation | changed

    def _standardize_array(self, values: Any, moments: Any) -> Any:
        scores = (values - moments.mean) / np.sqrt(moments.var + self.epsilon)
        return scores.clip(-self.clip, self.clip).astype(np.float32)


@dataclass(eq=False)
class SB3Agent:
    """Runs an SB3 policy's deterministic action.

    The policy may have been trained on an ordinary id, on the flat wrappers, on `Knobs-v0` or on the per-user
    view. A Dict observation is converted to what it was trained on, and any other is passed through.

    Attributes:
        policy: The SB3 policy.
        normalizer: The statistics with which training normalized the observations, if they are available.
        lacks_statistics: Whether training normalized the observations and `normalizer` is None.
        privileged: Whether the policy reads hidden state.
    """

    policy: BasePolicy
    normalizer: _Normalizer | None = None
    lacks_statistics: bool = False
    privileged: bool = False
    _recurrent_state: Any = field(default=None, init=False, repr=False)
    _encoder: PerUserEncoder = field(default_factory=PerUserEncoder, init=False, repr=False)

    @classmethod
    def from_model(cls, model: Any) -> Self:
        """Wrap an SB3 algorithm, with the statistics of its env if that is a `VecNormalize`."""
        wrapper = model.get_vec_normalize_env()
        normalizer = None if wrapper is None else _Normalizer.from_vec_normalize(wrapper)
        lacks_statistics = wrapper is None and _was_normalized(model.policy, vars(model))
        return cls(model.policy, normalizer, lacks_statistics)

    @property
    def reads_normalized_observations(self) -> bool:
        """Whether the policy was trained on observations that `VecNormalize` had changed."""
        return self.lacks_statistics or self.normalizer is not None

    def validate_env(self, env: Any) -> None:
        """Raise `ValueError` if the policy's statistics are missing, or `env` takes another action."""
        if self.lacks_statistics:
            raise ValueError(
                "The SB3 model was trained on observations from VecNormalize, whose statistics are not in "
                f"its file. Save them beside MODEL.zip with .save('MODEL{_STATISTICS_SUFFIX}'), or "
                "in Python pass the VecNormalize to the model's load() as env."
            )
        if _get_interface(self.policy) in ("knobs", "per_user"):
            validate_settings({"action": "embeddings"}, env)
            return
        trained_shape = self.policy.action_space.shape or ()
        env_shape = getattr(env, "single_action_space", env.action_space).shape
        if np.prod(trained_shape) != np.prod(env_shape):
            raise ValueError(
                f"The SB3 model outputs actions of shape {trained_shape}, but the env takes {env_shape} "
                f"under action={get_env_rules(env).action!r}. Make the env as it was in training."
            )

    def reset(self) -> None:
        """Clear the memory of the last episode."""
        self._recurrent_state = None
        self._encoder = PerUserEncoder()

    def act(self, observation: Any) -> Any:
        """Return the action, as a NumPy array, for one observation or a batch."""
        if not isinstance(observation, Mapping):
            return self._predict(observation)
        arrays = {
            name: value.numpy(force=True) if isinstance(value, torch.Tensor) else value
            for name, value in observation.items()
        }
        *batch_shape, user_count, _ = arrays["labels"].shape
        with limit_threads(arrays["labels"].size):
            match _get_interface(self.policy):
                case "knobs":
                    tensors = {name: torch.tensor(value) for name, value in arrays.items()}
                    recommender = KnobRecommender.fit(tensors)
                    knobs = torch.tensor(self._predict(recommender.summary.numpy()))
                    action = recommender.compute_embeddings(knobs).numpy()
                case "per_user":
                    user_observations = self._encoder.encode_observation(arrays)
                    action = self._predict(user_observations.reshape(-1, user_observations.shape[-1]))
                case "flat":
                    action = self._predict(flatten_observation(arrays, tuple(batch_shape)))
                case "dict":
                    action = self._predict(arrays)
        return np.reshape(action, (*batch_shape, user_count, -1))

    def _predict(self, observation: Any) -> Any:
        try:
            if self.normalizer is not None:
                observation = self.normalizer.normalize(observation)
            action, self._recurrent_state = self.policy.predict(
                observation, self._recurrent_state, deterministic=True
            )
        except ValueError as error:
            error.add_note(
                "An SB3 model serves only the size of world that it was trained on. One from the per-user "
                "view needs only the same n_features, and one from Knobs-v0 serves any size."
            )
            raise
        return action


def load_sb3(path: Path) -> SB3Agent:
    """Load the policy of any SB3 algorithm, and the `VecNormalize` statistics beside it if there are any.

    Args:
        path: The file that `model.save` wrote. The statistics of `MODEL.zip` are in `MODEL.vecnormalize.pkl`.

    Returns:
        The agent.

    Raises:
        FileNotFoundError: If there is no file at `path`.
        ValueError: If a file is corrupt, or was not written by SB3.
    """
    if not path.is_file():
        raise FileNotFoundError(
            f"There is no file at {path}. After sb3:, name the .zip that model.save wrote."
        )
    try:
        attributes, weights, _ = load_from_zip_file(path, device="cpu")
        assert attributes is not None
        policy = _create_policy(attributes)
        policy.load_state_dict(weights["policy"])  # type: ignore[arg-type]
    except Exception as error:  # Unpickling can raise any exception.
        raise ValueError(f"{path} is damaged, or is not an SB3 model ({error!r}). Save it again.") from error
    statistics_path = path.with_suffix(_STATISTICS_SUFFIX)
    if statistics_path.is_file():
        return SB3Agent(policy, _load_normalizer(statistics_path, policy.observation_space))
    return SB3Agent(policy, lacks_statistics=_was_normalized(policy, attributes))


def _create_policy(attributes: Mapping[str, Any]) -> BasePolicy:
    policy_class = attributes["policy_class"]
    options = dict(attributes["policy_kwargs"])
    if issubclass(policy_class, ActorCriticPolicy):
        options["use_sde"] = attributes["use_sde"]
    with torch.random.fork_rng(devices=[]):
        policy: BasePolicy = policy_class(
            attributes["observation_space"], attributes["action_space"], lambda _: 0.0, **options
        )
    return policy


def _load_normalizer(path: Path, observation_space: Space[Any]) -> _Normalizer | None:
    try:
        wrapper = pickle.loads(path.read_bytes())
    except Exception as error:  # Unpickling can raise any exception.
        raise ValueError(f"{path} is damaged ({error!r}). Save the VecNormalize again.") from error
    if not isinstance(wrapper, VecNormalize) or wrapper.observation_space != observation_space:
        raise ValueError(f"{path} does not hold the VecNormalize of this model's env. Save that one there.")
    return _Normalizer.from_vec_normalize(wrapper)


def _get_interface(policy: BasePolicy) -> _Interface:
    """Tell from the policy's spaces what it was trained on."""
    spaces = policy.observation_space, policy.action_space
    if isinstance(policy.observation_space, Dict):
        return "dict"
    if spaces == create_knob_spaces():
        return "knobs"
    action_shape = policy.action_space.shape or ()
    if len(action_shape) == 1 and spaces == create_per_user_spaces(action_shape[0]):
        return "per_user"
    return "flat"


def _was_normalized(policy: BasePolicy, attributes: Mapping[str, Any]) -> bool:
    """Return whether a model with these `attributes` was trained on normalized observations.

    SB3 does not record that, but it keeps the last observation that the policy read. A raw one lies in the
    observation space, and its progress is a fraction `round/horizon`. `VecNormalize` preserves neither.
    """
    if attributes.get("_last_original_obs") is None:
        return False  # SB3 sets this whenever the env is a VecNormalize.
    observation = attributes["_last_obs"]
    if observation is None:
        # Loading a model with an env clears it. On-policy algorithms keep the other only under VecNormalize.
        return isinstance(policy, ActorCriticPolicy)
    match _get_interface(policy):
        case "dict":
            progress = observation["progress"][:, 0]
        case "flat":
            progress = observation[:, -1]
        case "knobs":
            progress = (observation[:, 0].astype(float) + 1) / 2
        case "per_user":
            progress = (observation[:, -1].astype(float) + 1) / 2
    if observation not in batch_space(policy.observation_space, len(progress)):
        return True
    fractions = [Fraction(value).limit_denominator(_MAX_HORIZON) for value in progress.tolist()]
    return not np.allclose(progress, np.array(fractions, float), rtol=0, atol=1e-7)
