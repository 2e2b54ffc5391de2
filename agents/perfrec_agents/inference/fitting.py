"""Fits one creator model's α and τ to the observed moves of a catalog."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor

from perfrec_agents.inference.creator_posterior import (
    LOG_COSTS,
    MAX_TEMPERATURE,
    compute_tangent_moves,
    estimate_shared_cost,
    estimate_temperature,
)
from perfrec_agents.inference.models import CreatorModel, ResponseInputs
from perfrec_agents.inference.results import Fit
from perfrec_env.ops.vectors import normalize

_COST_GRID = (0.0, *LOG_COSTS[::4].exp().tolist(), math.inf)
_LOG_TEMPERATURE_BOUNDS = (math.log(1e-3), math.log(MAX_TEMPERATURE))
_DIFFERENCE_STEP = 1e-7
_MIN_MARGIN = 1e-5
"""Widens each interval by the numerical resolution of the step fraction."""
_RELATIVE_TOLERANCE = 1e-4
"""Least squares stops once a step lowers the squared error by less than this fraction."""
_MENU_TOLERANCE = 0.05
"""A menu model's interval covers each α that explains at most this much less than the best."""

_FloatArray = npt.NDArray[np.float64]


class ObservedMoves(NamedTuple):
    """The rounds between snapshots.

    Attributes:
        inputs: What creators responded to in each round, for one world.
        features: `[rounds, 1, n, d]`, the items before each round.
        next_features: `[rounds, 1, n, d]`, the items after each round.
    """

    inputs: Sequence[ResponseInputs]
    features: Tensor
    next_features: Tensor

    def compute_squared_movement(self) -> Tensor:
        """Return each round's total squared movement, `[rounds]`."""
        return (self.next_features - self.features).square().sum((1, 2, 3))

    def predict_features(self, model: CreatorModel, alphas: Sequence[float], temperature: float) -> Tensor:
        """Return the prediction of `next_features` for each of `alphas`, `[alphas, rounds, 1, n, d]`."""
        costs = self.features.new_tensor(alphas)[:, None, None].expand(-1, 1, self.features.shape[-2])
        return torch.stack([model.predict_features(inputs, costs, temperature) for inputs in self.inputs], 1)

    def compute_errors(self, predictions: Tensor) -> Tensor:
        """Return the squared error `[alphas]` of each of the `predictions`."""
        return (predictions - self.next_features).square().flatten(1).sum(1)


def fit_smooth_model(model: CreatorModel, moves: ObservedMoves) -> Fit:
    """Fit by least squares in `ln τ` and the step fraction `1/(1 + 2α)`, which covers α = 0 and α = ∞.

    Args:
        model: One of `SMOOTH_MODELS`.
        moves: The observed rounds.

    Returns:
        The fit, with a confidence interval that is clustered by item.
    """
    from scipy import optimize

    initial_alpha, initial_temperature = _search_grids(model, moves)
    # A stochastic model's prediction is a step function of τ, so its τ stays at the grid's estimate.
    parameter_count = 2 if model.temperature_option and not model.is_stochastic else 1

    def get_temperature(parameters: Sequence[float]) -> float:
        return math.exp(parameters[1]) if parameter_count == 2 else initial_temperature

    @lru_cache(maxsize=2)
    def predict_with_derivative(*parameters: float) -> tuple[Tensor, Tensor]:
        # A second α in the same call is nearly free: only τ affects the cost that is linear in the edges.
        fraction = parameters[0]
        difference = _DIFFERENCE_STEP if fraction < 0.5 else -_DIFFERENCE_STEP
        alphas = [_convert_to_alpha(fraction), _convert_to_alpha(fraction + difference)]
        prediction, shifted = moves.predict_features(model, alphas, get_temperature(parameters))
        return prediction, (shifted - prediction) / difference

    def compute_residuals(parameters: _FloatArray) -> _FloatArray:
        return _flatten_by_item(predict_with_derivative(*parameters)[0] - moves.next_features)

    def compute_jacobian(parameters: _FloatArray) -> _FloatArray:
        prediction, fraction_derivative = predict_with_derivative(*parameters)
        columns = [fraction_derivative]
        if parameter_count == 2:
            temperature = math.exp(parameters[1] + _DIFFERENCE_STEP)
            shifted = moves.predict_features(model, [_convert_to_alpha(parameters[0])], temperature)[0]
            columns.append((shifted - prediction) / _DIFFERENCE_STEP)
        return np.stack([_flatten_by_item(column) for column in columns], axis=1)

    initial_parameters = [1 / (1 + 2 * initial_alpha), math.log(initial_temperature)]
    bounds = np.array([(0, 1), _LOG_TEMPERATURE_BOUNDS])[:parameter_count].T
    solution = optimize.least_squares(
        compute_residuals,
        np.clip(initial_parameters[:parameter_count], bounds[0], bounds[1]),
        compute_jacobian,
        bounds=(bounds[0], bounds[1]),
        method="dogbox",  # The default method takes many steps to approach a bound, where wrong models end.
        ftol=_RELATIVE_TOLERANCE,
        gtol=1e-14,
        max_nfev=20,
    )
    fraction = solution.x[0]
    margin = _compute_margin(np.asarray(solution.jac), solution.fun, moves.features.shape[-2])
    estimates = [
        _convert_to_alpha(min(value, 1)) for value in (fraction, fraction + margin, fraction - margin)
    ]
    temperature = get_temperature(solution.x.tolist()) if model.temperature_option else None
    return _create_fit(model, moves, predict_with_derivative(*solution.x)[0], estimates, temperature)


def fit_menu_model(model: CreatorModel, moves: ObservedMoves) -> Fit:
    """Fit by grid search, since the response is not continuous in α.

    Args:
        model: One of `MENU_MODELS`.
        moves: The observed rounds.

    Returns:
        The fit, whose interval extends to the grid points around all that fit nearly as well.
    """
    predictions = moves.predict_features(model, _COST_GRID, 0.0)
    errors = moves.compute_errors(predictions)
    best_index = int(errors.argmin())
    error_limit = errors.min() + _MENU_TOLERANCE * moves.compute_squared_movement().sum()
    close_indices = (errors <= error_limit).nonzero()[:, 0].tolist()
    low_index = max(close_indices[0] - 1, 0)
    high_index = min(close_indices[-1] + 1, len(_COST_GRID) - 1)
    estimates = [_COST_GRID[index] for index in (best_index, low_index, high_index)]
    return _create_fit(model, moves, predictions[best_index], estimates, None)


def compute_menu_upper_bound(moves: ObservedMoves) -> float:
    """Return the largest `explained` that is possible if each item stays or moves to a coordinate axis."""
    staying_errors = (moves.next_features - moves.features).square().sum(-1)
    nearest_axis_errors = 2 - 2 * moves.next_features.amax(-1)
    return 1 - float(staying_errors.minimum(nearest_axis_errors).sum() / staying_errors.sum())


def _search_grids(model: CreatorModel, moves: ObservedMoves) -> tuple[float, float]:
    """Return initial values of α and τ, from the round with the most movement."""
    index = int(moves.compute_squared_movement().argmax())
    inputs = moves.inputs[index]
    next_features = moves.next_features[index]
    temperature = estimate_temperature(model, inputs, next_features)
    return estimate_shared_cost(model, inputs, next_features, temperature), temperature


def _compute_margin(jacobian: _FloatArray, residuals: _FloatArray, item_count: int) -> float:
    """Return the half-width of the first parameter's 95% interval, by the cluster-robust sandwich formula."""
    from scipy import special

    if not jacobian.any():
        return 1.0
    parameter_count = jacobian.shape[1]
    degrees_of_freedom = item_count - parameter_count
    # An item's errors are correlated over rounds and features, so each item is one cluster.
    item_gradients = (jacobian * residuals[:, None]).reshape(item_count, -1, parameter_count).sum(1)
    influences = item_gradients @ np.linalg.pinv(jacobian.T @ jacobian)[0]
    standard_error = math.sqrt(influences @ influences * item_count / degrees_of_freedom)
    return float(special.stdtrit(degrees_of_freedom, 0.975)) * standard_error + _MIN_MARGIN


def _create_fit(
    model: CreatorModel,
    moves: ObservedMoves,
    prediction: Tensor,
    estimates: Sequence[float],
    temperature: float | None,
) -> Fit:
    """Score `prediction`. `estimates` holds α and the lower and upper end of its interval."""
    alpha, low, high = map(float, estimates)
    observed_moves = compute_tangent_moves(moves.next_features, moves.features)
    predicted_directions = normalize(compute_tangent_moves(prediction, moves.features))
    projections = (predicted_directions * observed_moves).sum(-1).relu()
    return Fit(
        model.name,
        alpha,
        low,
        high,
        temperature,
        explained=1 - float(moves.compute_errors(prediction[None]) / moves.compute_squared_movement().sum()),
        directions=float(projections.square().sum() / observed_moves.square().sum()),
    )


def _convert_to_alpha(step_fraction: float) -> float:
    return (1 / step_fraction - 1) / 2 if step_fraction > 1e-30 else math.inf


def _flatten_by_item(values: Tensor) -> _FloatArray:
    return values.movedim(-2, 0).flatten().numpy()
