"""Saves and loads the policy's weights."""

import os
from pathlib import Path

import torch

from perfrec_agents.pretrained.policy import Policy
from perfrec_env.container import create_corrupt_file_error, load_container, save_container

DEFAULT_WEIGHTS_PATH = Path(__file__).with_name("weights.safetensors")

_STORED_NAMES = {
    "global_encoder": "world",
    "user_encoder": "user",
    "item_encoder": "item",
    "estimator_head": "learning",
    "audience_head": "audience",
    "centering_head": "balance",
    "cost_head": "cost",
    "initial_action_mixer": "opening",
    "gradient_weight_head": "judging",
    "item_target_mixer": "wishing",
    "step_size_head": "effort",
    "update_mixer": "stepping",
    "input_layer": "read",
}
"""The layers whose name in a file differs from their attribute name."""

_FORMAT_3_LAYERS = ("posterior_head", "fallback_head")
"""The layers that older files lack. With zero weights they have no effect on the action."""


def save_weights(policy: Policy, path: str | os.PathLike[str]) -> None:
    """Write the weights of `policy` to `path` atomically, with a checksum."""
    arrays = {_get_stored_key(key): value.numpy(force=True) for key, value in policy.state_dict().items()}
    save_container(path, "weights", {}, arrays)


def load_weights(path: str | os.PathLike[str]) -> Policy:
    """Load a file that `save_weights` wrote, in any release.

    Args:
        path: The file.

    Returns:
        The policy, without gradients.

    Raises:
        FileNotFoundError: If there is no file at `path`.
        ValueError: If the file is corrupt, or holds other weights.
    """  # noqa: DOC501
    if not Path(path).is_file():
        raise FileNotFoundError(f"There are no weights at {path}. Pass a file that `perfrec pretrain` wrote.")
    header, arrays = load_container(path, "weights")
    with torch.random.fork_rng(devices=[]):
        policy = Policy().float()
    if header["format_version"] < 3:
        for key, value in policy.state_dict().items():
            if key.startswith(_FORMAT_3_LAYERS):
                arrays[key] = torch.zeros_like(value).numpy()
    try:
        policy.load_state_dict(
            {key: torch.tensor(arrays[_get_stored_key(key)]) for key in policy.state_dict()}
        )
    except (KeyError, RuntimeError) as error:
        raise create_corrupt_file_error(path, "weights", error) from None
    return policy.requires_grad_(False)


def _get_stored_key(key: str) -> str:
    return ".".join(_STORED_NAMES.get(name, name) for name in key.split("."))
