"""The Adam loop of the paper's learners and the trajectory optimizer."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import torch
from torch import Tensor

from perfrec_env.ops import threads


def run_adam(
    compute_loss: Callable[[int], Tensor],
    parameters: Sequence[Tensor],
    learning_rates: Iterable[float],
    beta2: float = 0.999,
) -> Iterator[int]:
    """Minimize a loss with one Adam step for each learning rate.

    Args:
        compute_loss: Maps the step index to a scalar loss.
        parameters: The leaf tensors, which are updated in place.
        learning_rates: The learning rate of each step.
        beta2: The decay rate of Adam's second moment.

    Yields:
        The number of completed steps, after each step.
    """
    optimizer = torch.optim.Adam(parameters, betas=(0.9, beta2), fused=True)
    for step, learning_rate in enumerate(learning_rates):
        optimizer.param_groups[0]["lr"] = learning_rate
        # A small workload already has one thread. A large one drops to one here if the machine is busy.
        with threads.limit_threads(threads.MIN_PARALLEL_ELEMENTS), torch.enable_grad():
            compute_loss(step).backward()
            optimizer.step()
            optimizer.zero_grad()
        yield step + 1
