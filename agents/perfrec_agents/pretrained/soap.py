"""SOAP (Vyas et al. 2024, arXiv 2409.11321): Adam in the eigenbasis of each matrix's gradients.

Plain Adam follows the gradient components that all worlds share, and is slow to learn those that differ.
"""

import torch
from torch import Tensor

_FIRST_MOMENT_DECAY = 0.95
_SECOND_MOMENT_DECAY = 0.99
_BASIS_UPDATE_INTERVAL = 20


class Soap:
    """Optimizes one parameter.

    Args:
        parameter: The tensor to update. Its last two axes are the matrix, and a vector counts as one row.
    """

    def __init__(self, parameter: Tensor) -> None:
        self.parameter = parameter
        self.step_count = 0
        self.first_moment = torch.zeros_like(torch.atleast_2d(parameter))
        self.second_moment = torch.zeros_like(self.first_moment)
        self.left_covariance = self.first_moment @ self.first_moment.mT
        self.right_covariance = self.first_moment.mT @ self.first_moment
        self.left_basis = torch.eye(self.left_covariance.shape[-1])
        self.right_basis = torch.eye(self.right_covariance.shape[-1])

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """Move against the parameter's gradient by at most `learning_rate` in each basis direction."""
        assert self.parameter.grad is not None
        gradient = torch.atleast_2d(self.parameter.grad)
        self.step_count += 1
        self.first_moment.lerp_(gradient, 1 - _FIRST_MOMENT_DECAY)
        self.second_moment.lerp_(self._to_eigenbasis(gradient).square(), 1 - _SECOND_MOMENT_DECAY)
        scale = (self.second_moment / (1 - _SECOND_MOMENT_DECAY**self.step_count)).sqrt() + 1e-6
        rotated_update = (self._to_eigenbasis(self.first_moment) / scale).clamp(-1, 1)
        update = self.left_basis @ rotated_update @ self.right_basis.mT
        self.parameter.sub_(update.view_as(self.parameter), alpha=learning_rate)

        self.left_covariance.lerp_(gradient @ gradient.mT, 1 - _SECOND_MOMENT_DECAY)
        self.right_covariance.lerp_(gradient.mT @ gradient, 1 - _SECOND_MOMENT_DECAY)
        if self.step_count % _BASIS_UPDATE_INTERVAL == 0:
            self._update_bases()

    def _to_eigenbasis(self, matrix: Tensor) -> Tensor:
        return self.left_basis.mT @ matrix @ self.right_basis

    def _update_bases(self) -> None:
        left_basis = torch.linalg.eigh(self.left_covariance.double()).eigenvectors.float()
        right_basis = torch.linalg.eigh(self.right_covariance.double()).eigenvectors.float()
        # Each new direction takes the variance of the old directions that it is a combination of.
        left_overlap = (self.left_basis.mT @ left_basis).square()
        right_overlap = (self.right_basis.mT @ right_basis).square()
        self.second_moment = left_overlap.mT @ self.second_moment @ right_overlap
        self.left_basis = left_basis
        self.right_basis = right_basis
