"""A trained network as an agent, and its file."""

import contextlib
import copy
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from perfrec_agents.compatibility import get_env_rules, validate_equal_settings, validate_ranker
from perfrec_agents.rl.flat_policy import FlatPolicy
from perfrec_agents.rl.graph_policy import GraphPolicy
from perfrec_agents.rl.held_out import UserHashes, get_synthetic_seed
from perfrec_agents.rl.knob_policy import KnobPolicy
from perfrec_agents.rl.recurrent_policy import RecurrentMemory, RecurrentPolicy
from perfrec_env import Rules, World
from perfrec_env.container import create_corrupt_file_error, load_container, save_container
from perfrec_env.ops.threads import limit_threads
from perfrec_env.ops.vectors import safe_normalize
from perfrec_env.ranking import RANKERS

CHECKPOINT_PREFIX = "checkpoint."
"""The prefix of the arrays that a checkpoint holds besides its policy."""

_USER_HASH_PREFIX = "training_"
_NETWORK_NAMES = {GraphPolicy: "graph", FlatPolicy: "flat", KnobPolicy: "knobs", RecurrentPolicy: "recurrent"}

_STORED_LAYER_NAMES = {
    "user_encoder": "user",
    "item_encoder": "item",
    "user_update": "update",
    "global_update": "everyone",
}
"""The layers of `GraphPolicy` whose name in a file differs from their attribute name."""


@dataclass
class _EpisodeState:
    memory: RecurrentMemory | None = None


@dataclass(frozen=True, eq=False)
class TrainedPolicy:
    """An agent that outputs a network's mean action, with a record of what the network was trained on.

    Attributes:
        network: A `RecurrentPolicy`, `GraphPolicy`, `KnobPolicy` or `FlatPolicy`.
        seeds: The env seeds that training may have used.
        world_seed: The seed of the one synthetic world that it was trained on, if any.
        users: The training users of a world that was split.
        shapes: The observation's shapes, for a network that serves only one size.
        privileged: Whether training used hidden state, as a gradient through `rollout` does.
        settings: How it was trained.
        training_ranker: The name of the env's ranker in training, or None if it is unknown.
    """

    network: nn.Module
    seeds: range = range(0)
    world_seed: int | None = None
    users: UserHashes = field(default_factory=UserHashes)
    shapes: Mapping[str, list[int]] = field(default_factory=dict)
    privileged: bool = False
    settings: Mapping[str, Any] = field(default_factory=dict)
    training_ranker: str | None = None
    _episode: _EpisodeState = field(default_factory=_EpisodeState, init=False)

    def __repr__(self) -> str:
        settings = "".join(f", {name}={value!r}" for name, value in self.settings.items())
        return f"TrainedPolicy({type(self.network).__name__}{settings})"

    def reset(self) -> None:
        """Clear a recurrent network's memory."""
        self._episode.memory = None

    @torch.no_grad()
    def act(self, observation: Mapping[str, Any]) -> Any:
        """Compute the action.

        Args:
            observation: One Dict observation, or a batch. A recurrent network needs every round, in order.

        Returns:
            Unit embeddings `(..., m, d)`: a tensor if the observation holds tensors, else a NumPy array.

        Raises:
            ValueError: If `observation` is not a dict, or has a size that the network does not serve.
        """
        if not isinstance(observation, Mapping):
            raise ValueError("A saved policy reads the Dict observation. Don't flatten it, or use Knobs-v0.")
        tensors = {
            name: value if isinstance(value, Tensor) else torch.tensor(value)
            for name, value in observation.items()
        }
        self._validate_shapes(tensors)
        features = tensors["item_features"]
        network = self.network
        if next(network.parameters()).device != features.device:
            network = copy.deepcopy(network).to(features.device)
        with limit_threads(tensors["candidates"].numel() * features.shape[-1]):
            action = safe_normalize(self._run_network(network, tensors)).clamp(-1, 1)
        return action if isinstance(observation["item_features"], Tensor) else action.numpy()

    def validate_env(self, env: Any) -> None:
        """Raise `ValueError` unless `env` takes embeddings, and has the ranker of training.

        Any horizon is accepted, since the networks read `progress` as a fraction of the episode.
        """
        rules = get_env_rules(env)
        expected = {"action": "embeddings"}
        if self.training_ranker is not None:
            expected["ranker"] = self.training_ranker
        validate_equal_settings(expected, {"action": rules.action, "ranker": identify_ranker(rules)})

    def check_evaluation(self, seeds: Iterable[int], world: World | None = None) -> None:
        """Verify that an evaluation is held out from training.

        Args:
            seeds: The evaluation's env seeds.
            world: The evaluation's fixed world, or None if each seed samples one.

        Raises:
            ValueError: If training used one of the seeds, the world, or some of its users.
        """
        for seed in map(int, seeds):
            if seed in self.seeds or (world is None and seed == self.world_seed):
                raise ValueError(f"The policy was trained on seed {seed}. Evaluate it on other seeds.")
        if world is None:
            return
        world_seed = get_synthetic_seed(world)
        if world_seed is not None and world_seed in self.seeds:
            raise ValueError(
                f"The policy was trained on the world of seed {world_seed}. Pass another world_seed."
            )
        shared_user_count = self.users.count_shared_users(world) if self.users else 0
        if shared_user_count:
            raise ValueError(
                f"The policy was trained on {shared_user_count} of this world's {world.n_users} users. "
                "Evaluate it on the others: pass --world with the test.world file that training wrote."
            )

    def save(
        self, path: str | os.PathLike[str], checkpoint_state: Mapping[str, Tensor] | None = None
    ) -> None:
        """Write one safetensors file atomically, with a checksum.

        Args:
            path: The file to write.
            checkpoint_state: Tensors that training needs to resume, which `load_policy` ignores.
        """
        network = self.network
        header = {
            "network": next(name for cls, name in _NETWORK_NAMES.items() if isinstance(network, cls)),
            "layers": network.layer_types if isinstance(network, KnobPolicy) else None,
            "config": network.config if isinstance(network, RecurrentPolicy) else None,
            "seeds": [self.seeds.start, self.seeds.stop, self.seeds.step],
            "world_seed": self.world_seed,
            "shapes": dict(self.shapes),
            "privileged": self.privileged,
            "settings": json.loads(json.dumps(dict(self.settings), default=str)),
            "ranker": self.training_ranker,
        }
        tensors = {_get_stored_key(key): value for key, value in network.state_dict().items()}
        tensors |= {CHECKPOINT_PREFIX + key: value for key, value in (checkpoint_state or {}).items()}
        arrays = {key: value.numpy(force=True) for key, value in tensors.items()}
        arrays |= {_USER_HASH_PREFIX + name: hashes for name, hashes in vars(self.users).items()}
        save_container(path, "policy", header, arrays)

    def _validate_shapes(self, tensors: Mapping[str, Tensor]) -> None:
        for name, expected_shape in self.shapes.items():
            shape = tuple(tensors[name].shape[-len(expected_shape) :])
            if shape != tuple(expected_shape):
                raise ValueError(
                    f"This policy was trained where {name} has shape {tuple(expected_shape)}, not {shape}. "
                    "Evaluate it at that size, or train with the default method, whose policy serves any."
                )

    def _run_network(self, network: nn.Module, tensors: Mapping[str, Tensor]) -> Tensor:
        if not isinstance(network, RecurrentPolicy):
            action: Tensor = network(tensors)
            return action
        is_batched = tensors["labels"].ndim == 3
        batch = tensors if is_batched else {name: value[None] for name, value in tensors.items()}
        memory = network.forward(batch, self._episode.memory).memory
        self._episode.memory = memory
        return memory.action if is_batched else memory.action[0]


def identify_ranker(rules: Rules) -> str:
    """Return the name of the built-in ranker that `rules.ranker` is, with any parameters, or "custom"."""
    for name in RANKERS:
        with contextlib.suppress(ValueError):
            validate_ranker(name, rules)
            return name
    return "custom"


def load_policy(path: str | os.PathLike[str]) -> Any:
    """Load a policy that `TrainedPolicy.save` or `perfrec train` wrote, in any release.

    Args:
        path: The file. The text `"sb3:model.zip"` loads a model that SB3 saved. Pass that only if you trust
            the file, since it holds pickles.

    Returns:
        A `TrainedPolicy`, or an `SB3Agent`.

    Raises:
        FileNotFoundError: If there is no file at `path`.
        ValueError: If the file is corrupt, or is not a policy.
    """  # noqa: DOC501
    if isinstance(path, str) and path.startswith("sb3:"):
        from perfrec_agents.rl.sb3_files import load_sb3

        return load_sb3(Path(path.removeprefix("sb3:")).expanduser())
    if Path(path).suffix.lower() == ".zip":
        raise ValueError(
            f"{path} looks like an SB3 model. Those hold pickles, which can run any code. If you trust it, "
            f"name it as sb3:{path}"
        )
    if not Path(path).is_file():
        raise FileNotFoundError(
            f"There is no policy file at {path}. Pass a .safetensors file that `perfrec train` wrote."
        )
    header, arrays = load_container(path, "policy")
    weights = {}
    user_hashes = {}
    for key, array in arrays.items():
        if key.startswith(_USER_HASH_PREFIX):
            user_hashes[key.removeprefix(_USER_HASH_PREFIX)] = array
        elif not key.startswith(CHECKPOINT_PREFIX):
            weights[key] = torch.tensor(array)
    if not all(weight.isfinite().all() for weight in weights.values()):
        raise ValueError(f"{path} holds weights that are not finite. Train it again.")
    try:
        return TrainedPolicy(
            network=_create_network(header, weights),
            seeds=range(*header["seeds"]),
            world_seed=header["world_seed"],
            users=UserHashes(**user_hashes),
            shapes=header["shapes"],
            privileged=header["privileged"],
            settings=header["settings"],
            training_ranker=header.get("ranker"),
        )
    except (KeyError, TypeError, RuntimeError) as error:
        raise create_corrupt_file_error(path, "policy", error) from None


def _create_network(header: Mapping[str, Any], weights: Mapping[str, Tensor]) -> nn.Module:
    if header["network"] == "knobs":
        return KnobPolicy.from_weights(weights, header["layers"])
    if header["network"] == "flat":
        return FlatPolicy.from_weights(weights)
    network = RecurrentPolicy(**header["config"]) if header["network"] == "recurrent" else GraphPolicy()
    network.load_state_dict({key: weights[_get_stored_key(key)] for key in network.state_dict()})
    return network


def _get_stored_key(key: str) -> str:
    layer_name, separator, parameter_name = key.partition(".")
    return _STORED_LAYER_NAMES.get(layer_name, layer_name) + separator + parameter_name
