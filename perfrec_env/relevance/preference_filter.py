"""A Gaussian posterior over each user's preferences, for labels that are a sigmoid of `preference·item`.

This is assumed-density filtering (Opper 1998): each label's exact effect on the mean and the variance of
`preference·item` is computed by quadrature, and is kept as a Gaussian factor. Unlike ridge regression, it
treats a saturated label as a bound on that product, and not as a measurement of it.
"""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from perfrec_env.ops import edges
from perfrec_env.relevance.ridge import average_similar_users
from perfrec_env.relevance.user_statistics import UserStatistics

_QUADRATURE_POINT_COUNT = 16
_QUADRATURE_LIMIT = 3.3
"""The quadrature covers this many standard deviations on each side of the mean."""

_MIN_VARIANCE_RATIO = 0.03
"""One label shrinks a variance to no less than this fraction, which is what the quadrature resolves."""

_NEIGHBOR_TEMPERATURE = 0.2


class LabelBatch(NamedTuple):
    """Observed labels, with the Gaussian prediction of `preference·item` that preceded each.

    Attributes:
        labels: The labels, scaled so that the top label is 1, `[...]`.
        weights: 1 for a label and 0 for padding, `[...]`.
        propensities: The factor by which each label's expectation is scaled, as by position bias, `[...]`.
        means: The predicted means, `[...]`.
        stds: The predicted standard deviations, `[...]`.
    """

    labels: Tensor
    weights: Tensor
    propensities: Tensor
    means: Tensor
    stds: Tensor


class LabelModel(NamedTuple):
    """The likelihood of a label: its expectation is `low + (high − low)·sigmoid(slope·(u·x − offset))`.

    Attributes:
        low: The lower asymptote.
        high: The upper asymptote.
        slope: The steepness.
        offset: The value of `u·x` at the midpoint.
        noise_std: The standard deviation of Gaussian label noise, or None for labels that are 0 or 1.
    """

    low: Tensor | float
    high: Tensor | float
    slope: Tensor | float
    offset: Tensor | float
    noise_std: Tensor | float | None

    def compute_log_joint(self, batch: LabelBatch) -> Tensor:
        """Return `log p(label, u·x)` at each quadrature point, up to a constant, `[points, ...]`."""
        points = _create_quadrature_points(batch.means)
        responses = torch.sigmoid(self.slope * (batch.means + batch.stds * points - self.offset))
        expected: Tensor = (self.low + (self.high - self.low) * responses) * batch.propensities
        if self.noise_std is None:
            expected = expected.clamp(1e-3, 1 - 1e-3)
            log_likelihood = torch.where(batch.labels > 0.5, expected, 1 - expected).log()
        else:
            noise_std = torch.as_tensor(self.noise_std)
            log_likelihood = -0.5 * ((batch.labels - expected) / noise_std).square() - noise_std.log()
        return log_likelihood - 0.5 * points.square()


class PreferencePosterior(NamedTuple):
    """Each user's posterior. The prior has the covariance `I/d`, and the mean of similar users.

    Attributes:
        precision: The inverse of `covariance`, `[..., m, d, d]`.
        information: The sum of the labels' natural parameters, `[..., m, d]`.
        covariance: The posterior covariance, `[..., m, d, d]`.
        mean: The posterior mean, `[..., m, d]`.
        prior_mean: The mean over similar users, `[..., m, d]`.
    """

    precision: Tensor
    information: Tensor
    covariance: Tensor
    mean: Tensor
    prior_mean: Tensor

    @classmethod
    def create_prior(cls, statistics: UserStatistics) -> Self:
        """Return the posterior before any label, for the users of `statistics`."""
        feature_count = statistics.features.shape[-1]
        zeros = statistics.features.new_zeros(*statistics.candidates.shape[:-1], feature_count)
        identity = torch.diag_embed(zeros + 1)
        return cls(identity * feature_count, zeros, identity / feature_count, zeros, zeros)

    def add_labels(
        self, statistics: UserStatistics, label_model: LabelModel, propensities: Tensor | None = None
    ) -> tuple[PreferencePosterior, LabelBatch]:
        """Condition on one round's labels.

        Args:
            statistics: The observation, with labels scaled so that the top label is 1.
            label_model: The labels' likelihood.
            propensities: The factor by which each label's expectation is scaled, `[..., m, K]`. Default: 1.

        Returns:
            The new posterior, and the labels with the predictions that preceded them, `[..., m, L]`, where
            `L` is the most labels of any user. `label_model` can be fitted to those.
        """
        observed_mask = statistics.observed_mask
        max_label_count = max(1, int(observed_mask.sum(-1).max()))
        weights, indices = observed_mask.topk(max_label_count, sorted=False)
        items = edges.gather_item_vectors(statistics.features, statistics.candidates.gather(-1, indices))
        batch = LabelBatch(
            labels=statistics.labels.gather(-1, indices),
            weights=weights,
            propensities=weights if propensities is None else propensities.gather(-1, indices),
            means=_multiply_vectors(items, self.mean),
            stds=((items @ self.covariance) * items).sum(-1).clamp_min(1e-8).sqrt(),
        )
        label_precisions, label_information = _match_moments(batch, label_model)
        precision = self.precision + (items * label_precisions[..., None]).mT @ items
        information = self.information + (label_information[..., None] * items).sum(-2)
        covariance = torch.linalg.inv_ex(precision).inverse
        prior_mean = average_similar_users(_multiply_vectors(covariance, information), _NEIGHBOR_TEMPERATURE)
        mean = _multiply_vectors(covariance, information + prior_mean * items.shape[-1])
        return PreferencePosterior(precision, information, covariance, mean, prior_mean), batch


def _create_quadrature_points(like: Tensor) -> Tensor:
    """Return standard scores on a new first axis, which broadcast against `like`."""
    points = torch.linspace(
        -_QUADRATURE_LIMIT, _QUADRATURE_LIMIT, _QUADRATURE_POINT_COUNT, dtype=like.dtype, device=like.device
    )
    return points.view(-1, *[1] * like.ndim)


def _match_moments(batch: LabelBatch, label_model: LabelModel) -> tuple[Tensor, Tensor]:
    """Return the precision and the natural mean of the Gaussian factor that stands for each label."""
    points = _create_quadrature_points(batch.means)
    probabilities = label_model.compute_log_joint(batch).softmax(0)
    shifts = (probabilities * points).sum(0)
    second_moments = (probabilities * points.square()).sum(0)
    variance_ratios = (second_moments - shifts.square()).clamp(_MIN_VARIANCE_RATIO, 1)
    precisions = (1 / variance_ratios - 1) / batch.stds.square()
    information = precisions * batch.means + shifts / (batch.stds * variance_ratios)
    return precisions * batch.weights, information * batch.weights


def _multiply_vectors(matrices: Tensor, vectors: Tensor) -> Tensor:
    """Return `matrices @ vectors`. For many small matrices this is faster than `matmul`."""
    return (matrices * vectors[..., None, :]).sum(-1)
