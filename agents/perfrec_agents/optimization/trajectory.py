"""The trajectory optimizer: Adam on a relaxed return, with the relaxation annealed."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from perfrec_agents.optimization.adam import run_adam
from perfrec_agents.optimization.relaxation import Relaxation
from perfrec_agents.optimization.simulation import DynamicsModel, compute_return
from perfrec_env.ops.vectors import safe_normalize

_WARMUP_STEPS = 5
_ADAM_BETA2 = 0.99


@dataclass(frozen=True)
class OptimizerConfig:
    """The settings of `optimize_plan`. Progress runs from `initial_progress` to 1.

    Attributes:
        learning_rate: The peak learning rate, which is divided by `√d`.
        temperatures: The soft ranking's temperature at progress 0 and 1.
        hazards: The exit relaxation's hazard at progress 0 and 1.
        hard_exits_after: The progress after which exposure comes from the exact slates.
        initial_progress: The progress at the first step. Above 0 it skips the smoothest relaxations.
        has_shared_offset: Whether to also learn one offset for all actions, from all their gradients.
    """

    learning_rate: float
    temperatures: tuple[float, float]
    hazards: tuple[float, float]
    hard_exits_after: float
    initial_progress: float = 0.0
    has_shared_offset: bool = False

    def get_relaxation(self, step: int, step_count: int) -> Relaxation:
        """Return the relaxation at `step` of `step_count`."""
        progress = self.initial_progress + (1 - self.initial_progress) * step / step_count
        return Relaxation(
            temperature=_interpolate_geometrically(*self.temperatures, progress),
            hazard=_interpolate_geometrically(*self.hazards, progress),
            has_hard_exits=progress > self.hard_exits_after,
        )


def optimize_plan(
    sample_model: Callable[[int, Relaxation], DynamicsModel],
    plan: Tensor,
    step_count: int,
    config: OptimizerConfig,
    exact_model: DynamicsModel | None = None,
) -> Tensor:
    """Improve a plan by stochastic gradient ascent on its return.

    Args:
        sample_model: Maps the step index and its relaxation to the model for that step. A model's state has
            the batch axes `[B]`, or `[samples, B]` to average the return over samples.
        plan: `[depth, B, m, d]`, the initial user embeddings of each action.
        step_count: The number of Adam steps.
        config: The learning rate and the annealing schedule.
        exact_model: A model without relaxation. If given, every second iterate of the last third is
            evaluated under it, and each world keeps the best of those and `plan`.

    Returns:
        The optimized plan `[depth, B, m, d]`, not normalized.
    """
    actions = safe_normalize(plan).contiguous().requires_grad_()
    offset = torch.zeros_like(plan[0], requires_grad=True)
    parameters = [actions, offset] if config.has_shared_offset else [actions]

    def get_current_plan() -> Tensor:
        return actions + offset if config.has_shared_offset else actions

    def compute_loss(step: int) -> Tensor:
        model = sample_model(step, config.get_relaxation(step, step_count))
        return -_compute_mean_return(model, get_current_plan()).sum()

    peak_rate = config.learning_rate / math.sqrt(plan.shape[-1])
    learning_rates = [peak_rate * _get_rate_factor(step, step_count) for step in range(step_count)]
    iterates = run_adam(compute_loss, parameters, learning_rates, _ADAM_BETA2)
    if exact_model is None:
        for _ in iterates:
            pass
        return get_current_plan().detach()

    best_plan = plan
    best_return = _compute_mean_return(exact_model, plan)
    for completed_steps in iterates:
        remaining_steps = step_count - completed_steps
        if remaining_steps < step_count / 3 and remaining_steps % 2 == 0:
            current_plan = get_current_plan().detach()
            current_return = _compute_mean_return(exact_model, current_plan)
            best_plan = torch.where((current_return > best_return)[:, None, None], current_plan, best_plan)
            best_return = current_return.fmax(best_return)
    return best_plan


def _compute_mean_return(model: DynamicsModel, plan: Tensor) -> Tensor:
    """Return the return `[B]` of `plan [depth, B, m, d]`, averaged over the model's samples."""
    batch_shape = model.initial_state.key.shape
    expanded_plan = plan.movedim(0, 1).expand(*batch_shape, -1, -1, -1).movedim(-3, 0)
    return compute_return(model, expanded_plan).reshape(-1, plan.shape[1]).mean(0)


def _get_rate_factor(step: int, step_count: int) -> float:
    """Return the learning rate's factor: a linear warm-up, a plateau at 1, then a linear decay to 0."""
    return min(1, (step + 1) / _WARMUP_STEPS, 1.5 * (1 - step / step_count))


def _interpolate_geometrically(first: float, last: float, fraction: float) -> float:
    return first * math.pow(last / first, fraction)
