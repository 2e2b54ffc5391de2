"""A posterior over creator models, with estimates of each model's temperature and item costs."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from perfrec_agents.inference.models import CreatorModel, ResponseInputs
from perfrec_env.ops.chunking import get_chunk_size
from perfrec_env.ops.vectors import l2_norm, normalize

LOG_COSTS = torch.linspace(math.log(1e-3), math.log(1e4), 57, dtype=torch.float32)
_LOG_TEMPERATURES = torch.linspace(math.log(0.015), math.log(2), 11, dtype=torch.float32)
MAX_TEMPERATURE = 10.0
_DEFAULT_TEMPERATURE = 0.1
_DIRECTION_COST = 20.0
"""A cost at which every model's move is short, so that it shows the model's direction."""
_SHARED_COST_WEIGHT = 0.02
"""The weight of the fit with one cost for all items. With two features, little else separates the models."""
_LIKELIHOOD_EXPONENT = 4
_PRUNING_PROBABILITY = 0.01
_LOG_COST_STD = 1.5
_DECAY = 0.8


class CreatorModelPosterior:
    """Accumulates each model's prediction errors over rounds, for `B` worlds with `n` items.

    Models are compared by the directions of the moves, which do not depend on the costs. The lengths of the
    moves give the costs. Older rounds decay, and a model whose probability falls below 1% is pruned.

    Args:
        models: The models to compare.
        prior: `[models]`, each model's prior probability.
        initial_costs: `[B, n]`, the costs that are assumed until items move.
    """

    def __init__(self, models: Sequence[CreatorModel], prior: Tensor, initial_costs: Tensor) -> None:
        self._models = models
        self._prior = prior[:, None]
        self._initial_costs = initial_costs
        self._log_costs = LOG_COSTS.to(initial_costs)
        self._log_temperatures = _LOG_TEMPERATURES.to(initial_costs)
        world_count, item_count = initial_costs.shape
        self._squared_movement = initial_costs.new_zeros(world_count)
        self._direction_errors = initial_costs.new_zeros(len(models), world_count)
        self._temperature_errors = initial_costs.new_zeros(len(models), len(_LOG_TEMPERATURES), world_count)
        self._cost_errors = initial_costs.new_zeros(len(models), len(LOG_COSTS), world_count, item_count)
        self._is_active = torch.ones_like(self._direction_errors, dtype=torch.bool)

    def reset(self, world_mask: Tensor) -> None:
        """Return to the prior where `world_mask [B]` is true."""
        self._scale_statistics(~world_mask)
        self._is_active |= world_mask

    def _scale_statistics(self, factor: float | Tensor) -> None:
        self._squared_movement *= factor
        self._direction_errors *= factor
        self._temperature_errors *= factor
        self._cost_errors.mT.mul_(factor)

    def update(self, inputs: ResponseInputs, next_features: Tensor, item_mask: Tensor) -> None:
        """Record one round.

        Args:
            inputs: What the creators responded to.
            next_features: `[B, n, d]`, the features after their response.
            item_mask: `[B, n]`, true for the items to learn from.
        """
        observed_moves = compute_tangent_moves(next_features, inputs.state.features) * item_mask[..., None]
        self._scale_statistics(_DECAY)
        self._squared_movement += observed_moves.square().sum((-2, -1))
        if observed_moves.any():
            for index in self._get_active_indices():
                self._update_direction_errors(index, inputs, observed_moves)
        is_plausible = self.compute_probabilities() > _PRUNING_PROBABILITY
        self._is_active &= is_plausible | (self._squared_movement == 0)
        for index in self._get_active_indices():
            self._update_cost_errors(index, inputs, next_features, item_mask)

    def _get_active_indices(self) -> list[int]:
        return self._is_active.any(-1).nonzero()[:, 0].tolist()

    def _update_direction_errors(self, index: int, inputs: ResponseInputs, observed_moves: Tensor) -> None:
        model = self._models[index]
        compute_errors = partial(_compute_direction_errors, model, inputs, observed_moves)
        if model.temperature_option:
            grid = self._log_temperatures[:, None].exp()
            self._temperature_errors[index] += _map_grid(compute_errors, grid, inputs.state.labels)
        self._direction_errors[index] += compute_errors(self.estimate_temperatures()[index])

    def _update_cost_errors(
        self, index: int, inputs: ResponseInputs, next_features: Tensor, item_mask: Tensor
    ) -> None:
        temperature = self.estimate_temperatures()[index]

        def compute_errors(log_costs: Tensor) -> Tensor:
            predicted = self._models[index].predict_features(inputs, log_costs.exp(), temperature)
            return (predicted - next_features).square().sum(-1) * item_mask

        grid = self._log_costs[:, None, None].expand(-1, *item_mask.shape)
        self._cost_errors[index] += _map_grid(compute_errors, grid, next_features)

    def compute_probabilities(self) -> Tensor:
        """Return each model's posterior probability, `[models, B]`."""
        relative_errors = self._direction_errors / self._squared_movement.clamp_min(1e-12) + 1e-3
        logits = self._prior.log() - _LIKELIHOOD_EXPONENT * relative_errors.log()
        return torch.where(self._is_active, logits, -math.inf).softmax(0)

    def estimate_temperatures(self) -> Tensor:
        """Return each model's best τ, `[models, B]`, or the env's default until an item has moved."""
        log_temperatures = _find_grid_minimum(
            self._temperature_errors.transpose(0, 1), self._log_temperatures
        )
        return torch.where(self._squared_movement > 0, log_temperatures.exp(), _DEFAULT_TEMPERATURE)

    def estimate_item_costs(self) -> Tensor:
        """Return each model's α for each item, `[models, B, n]`, shrunk towards the best shared α."""
        errors = self._cost_errors.transpose(0, 1)
        shared_costs = _find_grid_minimum(self._cost_errors.sum(-1).transpose(0, 1), self._log_costs).exp()
        noise_variance = (self._direction_errors / self._initial_costs.shape[-1]).clamp_min(1e-9)[..., None]
        z_scores = (self._log_costs[:, None, None] - shared_costs.log())[..., None] / _LOG_COST_STD
        costs = _find_grid_minimum(errors + noise_variance * z_scores.square() / 4, self._log_costs).exp()
        has_data = errors.amax((0, -1))[..., None] > 0
        return torch.where(has_data, costs, self._initial_costs)


def estimate_temperature(model: CreatorModel, inputs: ResponseInputs, next_features: Tensor) -> float:
    """Find the τ that best predicts the directions of one round's moves.

    Args:
        model: A smooth model.
        inputs: What the creators responded to, for one world.
        next_features: `[1, n, d]`, the features after their response.

    Returns:
        τ, or the env's default for a model without one.
    """
    if not model.temperature_option:
        return _DEFAULT_TEMPERATURE
    observed_moves = compute_tangent_moves(next_features, inputs.state.features)
    grid = torch.linspace(math.log(0.015), math.log(MAX_TEMPERATURE), 14, dtype=next_features.dtype)
    errors = torch.stack(
        [_compute_direction_errors(model, inputs, observed_moves, value) for value in grid.exp().tolist()]
    )
    return float(_find_grid_minimum(errors, grid).exp())


def estimate_shared_cost(
    model: CreatorModel, inputs: ResponseInputs, next_features: Tensor, temperature: float
) -> float:
    """Find, on a coarse grid, the α for all items that best predicts one round's moves.

    Args:
        model: A smooth model.
        inputs: What the creators responded to, for one world.
        next_features: `[1, n, d]`, the features after their response.
        temperature: τ.

    Returns:
        α.
    """

    def compute_errors(log_costs: Tensor) -> Tensor:
        costs = log_costs.exp()[:, None, None].expand(-1, *next_features.shape[:-1])
        return (model.predict_features(inputs, costs, temperature) - next_features).square().sum((1, 2, 3))

    grid = LOG_COSTS[::3].to(next_features)
    return float(_find_grid_minimum(_map_grid(compute_errors, grid, next_features), grid).exp())


def compute_tangent_moves(next_features: Tensor, features: Tensor) -> Tensor:
    """Return the component of `next_features − features` that is orthogonal to the unit `features`."""
    moves = next_features - features
    return moves - (moves * features).sum(-1, keepdim=True) * features


def _compute_direction_errors(
    model: CreatorModel, inputs: ResponseInputs, observed_moves: Tensor, temperature: float | Tensor
) -> Tensor:
    """Return the squared movement `[..., B]` that is unexplained when each predicted move is rescaled."""
    costs = torch.full_like(observed_moves[..., 0], _DIRECTION_COST)
    predicted_features = model.predict_features(inputs, costs, temperature)
    predicted_moves = compute_tangent_moves(predicted_features, inputs.state.features)
    is_moving = l2_norm(predicted_moves)[..., 0] > 1e-7
    item_projections = (normalize(predicted_moves) * observed_moves).sum(-1).relu() * is_moving
    overlap = (predicted_moves * observed_moves).sum((-2, -1)).relu()
    explained_by_shared_cost = overlap.square() / predicted_moves.square().sum((-2, -1)).clamp_min(1e-20)
    explained = torch.lerp(item_projections.square().sum(-1), explained_by_shared_cost, _SHARED_COST_WEIGHT)
    return (observed_moves.square().sum((-2, -1)) - explained).relu()


def _map_grid(function: Callable[[Tensor], Tensor], grid: Tensor, reference: Tensor) -> Tensor:
    """Apply `function` to `grid` in chunks of rows. Each row needs as much memory as `reference`."""
    rows_per_chunk = max(1, get_chunk_size(reference) // reference.numel())
    return torch.cat([function(chunk) for chunk in grid.split(rows_per_chunk)])


def _find_grid_minimum(values: Tensor, grid: Tensor) -> Tensor:
    """Return the argmin of `values [grid, ...]` on a uniform `grid`, refined by parabolic interpolation."""
    indices = values.argmin(0, keepdim=True).clamp(1, len(grid) - 2)
    left, middle, right = (values.gather(0, indices + offset)[0] for offset in (-1, 0, 1))
    shift = (left - right) / (2 * (left + right - 2 * middle)).clamp_min(1e-20)
    return grid[indices[0]] + shift.clamp(-1, 1) * (grid[1] - grid[0])
