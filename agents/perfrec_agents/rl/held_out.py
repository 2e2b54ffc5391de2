"""Separates training from evaluation: a range of env seeds for training, and hashes of the training users."""

import hashlib
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, override

import numpy as np
import numpy.typing as npt
from gymnasium.vector import AutoresetMode, VectorWrapper

from perfrec_env import World, checks

FIRST_TRAINING_SEED = 2**62
"""Far above any seed that is used for evaluation."""

MAX_RUN_COUNT = 2**30
_SEEDS_PER_RUN = 2**32

HashArray = npt.NDArray[np.int64]


def training_seeds(run: int) -> range:
    """Return the env seeds that are reserved for a training run.

    Args:
        run: The run's seed, from 0 to 2³⁰ − 1.

    Returns:
        The 2³² seeds that start at 2⁶² + run·2³².

    Raises:
        ValueError: If `run` is outside its range.
    """
    run = checks.validate_integer("seed", run, 0)
    if run >= MAX_RUN_COUNT:
        raise ValueError(f"seed={run} is too large. Pass at most {MAX_RUN_COUNT - 1}.")
    first_seed = FIRST_TRAINING_SEED + run * _SEEDS_PER_RUN
    return range(first_seed, first_seed + _SEEDS_PER_RUN)


def get_first_training_seed(seed: int | None) -> int:
    """Map a library's `seed` to the first env seed of that run. A training seed is returned unchanged."""
    seed = secrets.randbelow(MAX_RUN_COUNT) if seed is None else checks.validate_integer("seed", seed, 0)
    if seed >= FIRST_TRAINING_SEED:
        return seed
    return training_seeds(seed % MAX_RUN_COUNT).start


class TrainingSeedWrapper(VectorWrapper):
    """Maps every seed that is passed to `reset` to a training seed, which no evaluation uses."""

    @property
    def autoreset_mode(self) -> AutoresetMode:
        """The wrapped env's mode, which TorchRL reads from this attribute."""
        return AutoresetMode(self.metadata["autoreset_mode"])

    @override
    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        training_seed: Any = None
        if isinstance(seed, Iterable):
            training_seed = [None if each is None else get_first_training_seed(each) for each in seed]
        elif seed is not None:
            training_seed = get_first_training_seed(seed)
        return self.env.reset(seed=training_seed, options=options)


def get_synthetic_seed(world: World) -> int | None:
    """Return the env seed that samples `world`, or None if it is not synthetic."""
    return world.provenance.get("seed") if world.provenance.get("source") == "synthetic" else None


def _compute_hashes(values: Iterable[bytes] = ()) -> HashArray:
    digests = b"".join(hashlib.blake2b(value, digest_size=8).digest() for value in values)
    return np.frombuffer(digests, "<i8")


@dataclass(frozen=True, eq=False)
class UserHashes:
    """Hashes that identify a world's users in another world. Ids alone recur among unrelated data sets.

    Attributes:
        users: The hash of each user's id and preferences, `[m]`.
        ids: The hash of each user's id, `[m]`.
        ratings: Hashes of a sample of the raw rating histories, which no build setting changes.
    """

    users: HashArray = field(default_factory=_compute_hashes)
    ids: HashArray = field(default_factory=_compute_hashes)
    ratings: HashArray = field(default_factory=_compute_hashes)

    @classmethod
    def from_world(cls, world: World) -> Self:
        """Hash the users of `world`."""
        ids = [str(user_id).encode() for user_id in world.user_ids]
        users = [user_id + row.tobytes() for user_id, row in zip(ids, world.preferences, strict=True)]
        histories = [history.encode() for history in world.provenance.get("ratings_sketch", ())]
        return cls(_compute_hashes(users), _compute_hashes(ids), _compute_hashes(histories))

    def __len__(self) -> int:
        return len(self.users)

    def count_shared_users(self, world: World) -> int:
        """Count the users of `world` who are among these. Ids suffice if it has the same ratings."""
        other = UserHashes.from_world(world)
        is_shared = np.isin(other.users, self.users)
        # A few short histories may be equal by chance, and some differ once ratings are added.
        if np.isin(other.ratings, self.ratings).sum() > max(1, len(self.ratings) / 10):
            is_shared |= np.isin(other.ids, self.ids)
        return int(is_shared.sum())
