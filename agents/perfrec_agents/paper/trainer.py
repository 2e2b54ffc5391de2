"""The training loop of the paper's learners."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from perfrec_agents.observation import NOISE_STREAM
from perfrec_agents.optimization import run_adam
from perfrec_agents.paper.objectives import AnnealedTopK, LearningProblem, NeuralSort, compute_objective
from perfrec_env import State
from perfrec_env.ops import draws
from perfrec_env.ops.compilation import compile_function, require_compiler
from perfrec_env.ops.vectors import normalize
from perfrec_env.relevance.ridge import fit_ridge_preferences


@dataclass(frozen=True)
class LearnerConfig:
    """A learner's training settings. `use_ridge_init` starts from ridge estimates, not from noise."""

    relaxation: NeuralSort | AnnealedTopK
    learning_rate: float
    epochs: int
    use_ridge_init: bool = False
    compile: bool = False


PRESETS = {
    "default": LearnerConfig(AnnealedTopK(3.0, 0.4), learning_rate=0.3, epochs=50, use_ridge_init=True),
    "paper": LearnerConfig(NeuralSort(5.0, 5.0), learning_rate=0.01, epochs=500),
    "paper_real": LearnerConfig(NeuralSort(0.1, 1.0), learning_rate=0.1, epochs=200),
}


_compiled_objectives: dict[tuple[Any, ...], Callable[..., Tensor]] = {}
"""The compiled objective for each cache key, shared by all agents in the process."""


def iterate_epochs(problem: LearningProblem, config: LearnerConfig) -> Iterator[Tensor]:
    """Train user embeddings with Adam. The worlds of a batch are independent.

    Args:
        problem: The rules and candidates.
        config: The training settings.

    Yields:
        The embeddings `[B, m, d]` after each epoch, not normalized. The next epoch overwrites them.
    """
    parameters = _initialize_embeddings(problem.accuracy_state, config).contiguous().requires_grad_()
    objective = _get_compiled_objective(parameters, problem, config) if config.compile else compute_objective
    progress = torch.linspace(0, 1, config.epochs, dtype=parameters.dtype, device=parameters.device)

    def compute_loss(epoch: int) -> Tensor:
        return -objective(parameters, problem, config.relaxation, progress[epoch]).sum()

    for _ in run_adam(compute_loss, [parameters], [config.learning_rate] * config.epochs):
        yield parameters.detach()


def fit_embeddings(problem: LearningProblem, config: LearnerConfig) -> Tensor:
    """Return the embeddings `[B, m, d]` after the last epoch of `iterate_epochs`."""
    *_, embeddings = iterate_epochs(problem, config)
    return embeddings


def _initialize_embeddings(state: State, config: LearnerConfig) -> Tensor:
    user_count, feature_count = state.preferences.shape[-2:]
    noise = draws.sample_signed_uniform(state.key, NOISE_STREAM, (user_count, feature_count), state.round)
    if not config.use_ridge_init:
        return noise / math.sqrt(user_count)
    slopes = fit_ridge_preferences(state.features, state.candidates, state.labels, state.mask)
    # The noise separates users with equal estimates, and gives a direction to users without labels.
    return normalize(slopes) + noise * (0.1 / math.sqrt(feature_count))


def _get_compiled_objective(
    parameters: Tensor, problem: LearningProblem, config: LearnerConfig
) -> Callable[..., Tensor]:
    cache_key = (
        problem.accuracy_state.mask.shape,
        problem.accuracy_state.features.shape,
        None if problem.diversity_state is None else problem.diversity_state.mask.shape,
        problem.rules.k,
        problem.anticipate_response,
        id(problem.rules.diversity_fn),
        config.relaxation,
    )
    if cache_key not in _compiled_objectives:
        require_compiler(parameters.device)
        compiled_objective = compile_function(compute_objective)
        arguments = (parameters, problem, config.relaxation, parameters.new_zeros(()))
        # A miscompiled gradient would show only as a low reward, so each new graph is verified once.
        with torch.enable_grad():
            (expected,) = torch.autograd.grad(compute_objective(*arguments).sum(), parameters)
            (actual,) = torch.autograd.grad(compiled_objective(*arguments).sum(), parameters)
        if not (expected - actual).norm() <= 0.01 * expected.norm() + 1e-8:
            raise ValueError("PyTorch compiled this objective to a wrong gradient. Pass compile=False.")
        _compiled_objectives[cache_key] = compiled_objective
    return _compiled_objectives[cache_key]
