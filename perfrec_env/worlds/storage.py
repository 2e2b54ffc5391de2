"""Saves and loads worlds. `perfrec_env.container` defines the file format and its checksum."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from perfrec_env.container import (
    Arrays,
    compute_fingerprint,
    create_corrupt_file_error,
    load_container,
    save_container,
)
from perfrec_env.parsing import parse_json
from perfrec_env.relevance.click_model import ClickModel
from perfrec_env.relevance.fitted import FittedRelevance, KernelRelevance, LearnedRelevance
from perfrec_env.relevance.labels import exponential_dot
from perfrec_env.types import RelevanceFn
from perfrec_env.worlds.memory_limits import validate_memory
from perfrec_env.worlds.world_data import ARRAY_FIELDS, WorldData

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_FITTED_MODELS: dict[str, type[FittedRelevance]] = {"learned": LearnedRelevance, "kernel": KernelRelevance}


def compute_world_fingerprint(world: WorldData) -> str:
    """Return 16 hex digits that identify everything that decides a world's observations and rewards."""
    return compute_fingerprint(*_serialize_world(world))


def save_world(world: WorldData, path: str | os.PathLike[str]) -> None:
    """Write `world` to `path` atomically."""
    arrays, description = _serialize_world(world)
    if world.judge is not None:
        arrays |= _serialize_model(world.judge, "judge.")
    # The ids are stored as an array of JSON bytes, so that the header stays small.
    arrays["description"] = np.frombuffer(json.dumps(description).encode(), dtype=np.uint8)
    provenance = json.loads(json.dumps(dict(world.provenance), default=_convert_numpy_value))
    save_container(path, "world", {"provenance": provenance}, arrays)


def load_world[WorldType: WorldData](
    world_type: type[WorldType], path: str | os.PathLike[str], relevance_fn: RelevanceFn | None = None
) -> WorldType:
    """Load a world file of any format version.

    Args:
        world_type: The class to create.
        path: The file.
        relevance_fn: Replaces the saved label function. A world that had a custom one requires it.

    Returns:
        The world.

    Raises:
        FileNotFoundError: If there is no file at `path`.
        ValueError: If the file is corrupt, too new, or too large for the available memory.
    """  # noqa: DOC501
    if not Path(path).is_file():
        raise FileNotFoundError(
            f"There is no world file at {path}. Make one with `perfrec world build` or World.save."
        )
    header, arrays = load_container(path, "world", _validate_sizes)
    try:
        description = parse_json(arrays["description"].tobytes(), "Its list of ids")
        judge_tensors = _extract_tensors(arrays, "judge.")
        click_model_tensors = _extract_tensors(arrays, "click_model.")
        return world_type(
            item_features=arrays["item_features"],
            preferences=arrays["preferences"],
            candidates=arrays["candidates"],
            candidate_mask=arrays["candidate_mask"],
            user_ids=description["user_ids"],
            item_ids=description["item_ids"],
            relevance_fn=relevance_fn or _deserialize_relevance_fn(description["relevance"], arrays),
            provenance=dict(header["provenance"]),
            judge=KernelRelevance.from_tensors(judge_tensors) if judge_tensors else None,
            click_model=ClickModel.from_tensors(click_model_tensors) if click_model_tensors else None,
            history=_deserialize_history(arrays) if click_model_tensors else None,
        )
    except (KeyError, TypeError) as error:
        raise create_corrupt_file_error(path, "world", error) from None
    except ValueError as error:
        raise ValueError(f"Can't open {path}. {error}") from None


def _serialize_world(world: WorldData) -> tuple[Arrays, dict[str, Any]]:
    """Return the arrays and JSON that the fingerprint covers: all but the provenance and the judge."""
    arrays = {name: getattr(world, name) for name in ARRAY_FIELDS}
    relevance_fn = world.relevance_fn
    relevance_type = "exponential_dot" if relevance_fn == exponential_dot else "custom"
    for name, model_type in _FITTED_MODELS.items():
        # A subclass may compute other labels, so it counts as custom.
        if isinstance(relevance_fn, model_type) and type(relevance_fn) is model_type:
            relevance_type = name
            arrays |= _serialize_model(relevance_fn, "relevance.")
    if world.click_model is not None and world.history is not None:
        arrays |= _serialize_model(world.click_model, "click_model.")
        arrays["interactions.indices"] = world.history.indices
        arrays["interactions.indptr"] = world.history.indptr
    description = {
        "relevance": relevance_type,
        "user_ids": list(world.user_ids),
        "item_ids": list(world.item_ids),
    }
    return {name: np.ascontiguousarray(array) for name, array in arrays.items()}, description


def _serialize_model(model: FittedRelevance | ClickModel, prefix: str) -> Arrays:
    return {prefix + name: tensor.numpy(force=True) for name, tensor in model.to_tensors().items()}


def _convert_numpy_value(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise ValueError(
        f"The world's provenance holds {value!r}, which JSON can't store. Use text, numbers and lists."
    )


def _validate_sizes(shapes: Mapping[str, list[int]]) -> None:
    # Other shapes are reported when the world is created.
    if len(shapes["candidates"]) == len(shapes["item_features"]) == 2:
        n_users, n_candidates = shapes["candidates"]
        n_items, n_features = shapes["item_features"]
        validate_memory(n_users, n_items, n_features, n_candidates)


def _extract_tensors(arrays: Arrays, prefix: str) -> dict[str, torch.Tensor]:
    names = [name for name in arrays if name.startswith(prefix)]
    return {name.removeprefix(prefix): torch.tensor(arrays[name]) for name in names}


def _deserialize_relevance_fn(relevance_type: str, arrays: Arrays) -> RelevanceFn:
    if relevance_type == "custom":
        raise ValueError(
            "It was saved with a custom relevance_fn. Pass it again: World.load(path, relevance_fn=...)."
        )
    if relevance_type == "exponential_dot":
        return exponential_dot
    return _FITTED_MODELS[relevance_type].from_tensors(_extract_tensors(arrays, "relevance."))


def _deserialize_history(arrays: Arrays) -> csr_array[np.float32]:
    from scipy.sparse import csr_array

    indices = arrays["interactions.indices"]
    ones = np.ones(len(indices), dtype=np.float32)
    shape = (len(arrays["preferences"]), len(arrays["item_features"]))
    return csr_array((ones, indices, arrays["interactions.indptr"]), shape=shape)
