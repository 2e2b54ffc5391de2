"""The methods of `perfrec train`, and the learner that each one creates."""

from collections.abc import Mapping
from typing import Any

from perfrec_agents.public_rules import get_public_settings
from perfrec_agents.rl.graph_policy import GraphPolicy
from perfrec_agents.rl.held_out import training_seeds
from perfrec_agents.rl.knob_policy import KnobPolicy
from perfrec_agents.rl.knob_search import ConstantKnobSearch
from perfrec_agents.rl.learner import Learner
from perfrec_agents.rl.ppo import PerUserRewardPPO, SharedPPO
from perfrec_agents.rl.recurrent_policy import RecurrentPolicy
from perfrec_agents.rl.recurrent_training import RecurrentReinforce
from perfrec_env import PerformativeRecVectorEnv
from perfrec_env.envs.knobs import KnobsVectorEnv
from perfrec_env.worlds.memory_limits import validate_memory

DEFAULT_METHOD = "recurrent"
_SB3_METHODS = ("sb3-shared", "sb3-action-noise", "sb3-stock", "knobs-ppo")
METHODS = ("recurrent", "shared", "selfish", *_SB3_METHODS, "knobs-constant")

_DEFAULT_STEPS = 32_000
_DEFAULT_RECURRENT_EPISODES = 4_000


def get_default_steps(method: str, horizon: int) -> int:
    """Return the number of env steps that `method` trains for by default."""
    return _DEFAULT_RECURRENT_EPISODES * horizon if method == "recurrent" else _DEFAULT_STEPS


def get_default_env_count(method: str) -> int:
    """Return the number of envs that `method` runs as one batch by default."""
    return 32 if method == "recurrent" else 16


def get_observation_shapes(envs: Any) -> dict[str, list[int]]:
    """Return the shape of each array in one env's Dict observation."""
    return {name: list(space.shape) for name, space in envs.single_observation_space.items()}


def create_learner(
    method: str,
    envs: PerformativeRecVectorEnv,
    env_options: Mapping[str, Any],
    steps: int,
    seed: int,
    learning_rate: float | None,
) -> Learner:
    """Create the learner of `method`.

    Args:
        method: One of `METHODS`.
        envs: The task's envs, which return tensors on the training device.
        env_options: Their options, for the methods that need the envs in another form.
        steps: The number of env steps.
        seed: The run's seed.
        learning_rate: Replaces the method's default, unless None.

    Returns:
        The learner.

    Raises:
        ValueError: If an update would not fit in memory, or the method needs an even number of envs.
    """
    first_seed = training_seeds(seed).start
    if method in _SB3_METHODS:
        from perfrec_agents.rl.sb3_training import STOCK_ROLLOUT_STEPS, SB3Learner

        if method == "knobs-ppo":
            numpy_envs: PerformativeRecVectorEnv = KnobsVectorEnv(envs.num_envs, **env_options)
        else:
            # A stored observation takes about a quarter of the memory of a running world.
            _validate_rollout_memory(envs, STOCK_ROLLOUT_STEPS // 4)
            numpy_envs = PerformativeRecVectorEnv(envs.num_envs, **env_options)
        return SB3Learner(method, numpy_envs, steps, first_seed, learning_rate, str(envs.device))
    if method == "knobs-constant":
        knob_envs = KnobsVectorEnv(envs.num_envs, device=envs.device, **env_options)
        return ConstantKnobSearch(KnobPolicy.create_constant(), knob_envs, steps, first_seed, learning_rate)

    # An update keeps every round's inputs, each about the size of a running world.
    _validate_rollout_memory(envs, envs.num_envs * envs.rules.horizon)
    if method == "recurrent":
        settings = get_public_settings(envs.rules)
        top_label = settings["label_range"][1]
        network = RecurrentPolicy(envs.rules.k, top_label, settings["feedback"] == "clicks", seed)
        return RecurrentReinforce(network, envs, steps, first_seed, learning_rate)
    learner_class = PerUserRewardPPO if method == "selfish" else SharedPPO
    return learner_class(GraphPolicy(seed), envs, steps, first_seed, learning_rate)


def _validate_rollout_memory(envs: PerformativeRecVectorEnv, world_count: int) -> None:
    shapes = get_observation_shapes(envs)
    user_count, candidate_count = shapes["candidates"]
    item_count, feature_count = shapes["item_features"]
    validate_memory(user_count, item_count, feature_count, candidate_count, world_count)
