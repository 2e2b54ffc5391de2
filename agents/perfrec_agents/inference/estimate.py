"""Estimates α, and the creator model that fits best, from snapshots of a catalog."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from perfrec_agents.inference.creator_posterior import compute_tangent_moves
from perfrec_agents.inference.fitting import (
    ObservedMoves,
    compute_menu_upper_bound,
    fit_menu_model,
    fit_smooth_model,
)
from perfrec_agents.inference.models import MENU_MODELS, SMOOTH_MODELS, ResponseInputs
from perfrec_agents.inference.results import MIN_EXPLAINED, Estimate, Fit
from perfrec_env import World, make_rules, rank, score
from perfrec_env.dynamics.step import create_initial_state
from perfrec_env.ops import threads
from perfrec_env.ops.memory import reserve_heap_memory
from perfrec_env.ops.vectors import normalize, safe_normalize
from perfrec_env.worlds.memory_limits import validate_memory
from perfrec_env.worlds.validation import convert_to_matrix

_TEMPERATURE_PENALTY = 0.002
"""A model with a free τ can imitate one without, so it must explain this much more to rank higher."""
_MIN_ITEM_COUNT = 3
_MIN_MEAN_SQUARED_MOVEMENT = 1e-12


def estimate_creators(
    snapshots: Sequence[npt.ArrayLike],
    embeddings: Any,
    candidates: Any = None,
    *,
    k: int = 10,
    progress: Callable[[int, int, str], object] | None = None,
) -> Estimate:
    """Fit each creator model to the changes of a catalog.

    Args:
        snapshots: Two or more `(n, d)` arrays of the same items, one round apart.
        embeddings: The `(m, d)` user embeddings in use, or one such array for each round between snapshots.
        candidates: Each user's list of item indices, or a `World` that has them. Defaults to all items.
        k: The number of items that each user was shown.
        progress: Called before each model and at the end, with the number of completed models, the number
            of models and the name of the next.

    Returns:
        Each model's fit, best first.

    Raises:
        ValueError: If the arrays' shapes do not match, or an item is all zeros.
    """
    report_progress = progress or (lambda completed, total, name: None)
    moves = _create_observed_moves(snapshots, embeddings, candidates, k)
    _, _, item_count, feature_count = moves.features.shape
    squared_movement = compute_tangent_moves(moves.next_features, moves.features).square().sum()
    if squared_movement < _MIN_MEAN_SQUARED_MOVEMENT * item_count:
        return Estimate([])

    models = (*SMOOTH_MODELS, *MENU_MODELS)
    # A menu model simulates its creators one at a time, which is slow, so it runs only if it could be best.
    menu_bound = compute_menu_upper_bound(moves)
    fits: list[Fit] = []
    excluded_models = []
    element_count = moves.inputs[0].state.labels.numel() * feature_count
    reserve_heap_memory(element_count)
    with threads.limit_threads(element_count), torch.no_grad():
        for index, model in enumerate(models):
            report_progress(index, len(models), model.name)
            if model.is_smooth:
                fits.append(fit_smooth_model(model, moves))
            elif menu_bound >= max(MIN_EXPLAINED, *map(_compute_ranking_score, fits)) - 1e-9:
                fits.append(fit_menu_model(model, moves))
            else:
                excluded_models.append(model.name)
    report_progress(len(models), len(models), "")
    return Estimate(sorted(fits, key=_compute_ranking_score, reverse=True), excluded_models)


def _compute_ranking_score(fit: Fit) -> float:
    return fit.explained - _TEMPERATURE_PENALTY * (fit.temperature is not None)


def _create_observed_moves(snapshots: Any, embeddings: Any, candidates: Any, k: int) -> ObservedMoves:
    catalogs = _validate_snapshots(snapshots)
    item_count, feature_count = catalogs[0].shape
    actions = _validate_embeddings(embeddings, len(catalogs) - 1, feature_count)
    user_count = len(actions[0])
    if isinstance(candidates, World):
        rows = zip(candidates.candidates, candidates.candidate_mask, strict=True)
        candidates = [item_indices[mask] for item_indices, mask in rows]
    if candidates is None:
        validate_memory(user_count, item_count, feature_count, item_count, 4)
        candidates = np.tile(np.arange(item_count), (user_count, 1))
    if len(candidates) != user_count:
        raise ValueError(
            f"There are {len(candidates)} lists for {user_count} embeddings. Pass one for each user."
        )

    world = World.from_arrays(catalogs[0], candidates, np.ones_like(actions[0]))
    rules = make_rules(k=k)
    item_indices = torch.tensor(world.candidates).long()[None]
    mask = torch.tensor(world.candidate_mask)[None]
    features = safe_normalize(torch.from_numpy(np.stack(catalogs)))[:, None]
    inputs = []
    for round_index, action in enumerate(actions):
        users = normalize(torch.from_numpy(action))[None]
        key = torch.tensor([round_index])
        state = create_initial_state(
            rules, features[round_index], users, item_indices, mask, key, mask.double()
        )
        inputs.append(ResponseInputs(rules, state, users, rank(rules, state, score(state, users))))
    return ObservedMoves(inputs, features[:-1], features[1:])


def _validate_snapshots(snapshots: Any) -> list[npt.NDArray[np.float64]]:
    catalogs = [convert_to_matrix(f"snapshots[{index}]", values) for index, values in enumerate(snapshots)]
    if len(catalogs) < 2 or len({catalog.shape for catalog in catalogs}) > 1 or min(catalogs[0].shape) < 2:
        raise ValueError(
            "Pass two or more snapshots of one shape: a row for each item, and two or more features."
        )
    if len(catalogs[0]) < _MIN_ITEM_COUNT or not all(catalog.any(1).all() for catalog in catalogs):
        raise ValueError(
            f"The snapshots need {_MIN_ITEM_COUNT} or more items, none of them all zeros. Add or drop rows."
        )
    return catalogs


def _validate_embeddings(
    embeddings: Any, round_count: int, feature_count: int
) -> list[npt.NDArray[np.float64]]:
    has_round_axis = len(embeddings) > 0 and np.ndim(embeddings[0]) == 2
    arrays = embeddings if has_round_axis else [embeddings] * round_count
    actions = [convert_to_matrix("embeddings", array) for array in arrays]
    expected_shape = (len(actions[0]), feature_count)
    if len(actions) != round_count or any(action.shape != expected_shape for action in actions):
        raise ValueError(
            f"Pass embeddings with the items' {feature_count} features: one array for all "
            f"rounds, or {round_count} of one shape for the rounds between the snapshots."
        )
    return actions
