"""The native vector env as a TorchRL env."""

from typing import Any

import gymnasium as gym

from perfrec_agents.rl.extra import require_extra
from perfrec_agents.rl.held_out import TrainingSeedWrapper, get_first_training_seed

with require_extra("torchrl"):
    from torchrl.envs import GymWrapper


def make_torchrl_env(env_id: str, n_envs: int = 1, seed: int | None = None, **options: Any) -> Any:
    """Make a TorchRL env whose envs step as one batch.

    Args:
        env_id: A perfrec id.
        n_envs: The batch size.
        seed: Selects the training run, each of which has its own worlds. So does a seed that is later
            passed to `reset` or `set_seed`.
        **options: The env's options.

    Returns:
        A `GymWrapper`.
    """
    envs = gym.make_vec(env_id, n_envs, autoreset_mode="Disabled", **options)
    env = GymWrapper(TrainingSeedWrapper(envs))
    env.reset(seed=get_first_training_seed(seed))
    return env
