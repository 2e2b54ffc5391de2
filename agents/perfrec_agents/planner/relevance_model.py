"""The planner's relevance model, learned from one episode's labels or clicks."""

import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from perfrec_env import Rules, State
from perfrec_env.ops import edges

_LINK_RANGES = ((0.0, 1.0), (-0.4, 1.4), (-0.4, 3.0))
"""Each scaled sigmoid's range. For labels from 0 to 1, the links are S-shaped, near linear and convex."""
_PRIOR_PREFERENCE_NORM = 4.0
_PRIOR_INTERCEPT_STD = 2.0
_ISOTROPIC_PSEUDOCOUNT = 4
"""The weight of the isotropic prior on the covariance of preferences, in users for each feature."""
_INITIAL_NOISE_VARIANCE = 0.02
_MIN_MODEL_ERROR = 0.02
_MAX_LABELS_PER_USER = 160
_MAX_FEATURES = 64
_DRIFT_ERROR_RATIO = 1.3
"""Old labels lose weight once the squared error of new labels exceeds its expectation by this factor."""
_MAX_LOGIT_STEP = 2.0
_LINK_SWITCH_RATIO = 0.7
"""Another link replaces the first if its error is below this fraction of the first's."""


class _LabelBatch(NamedTuple):
    """Revealed labels. `inputs` is `[B, m, L, d + 1]` and the others `[B, m, L]`, with labels from 0 to 1."""

    inputs: Tensor
    labels: Tensor
    weights: Tensor
    examination_probabilities: Tensor


class _Linearization(NamedTuple):
    """The link linearized over the posterior, for each label."""

    residuals: Tensor
    slopes: Tensor
    label_variances: Tensor
    logit_variances: Tensor


class _Parameters(NamedTuple):
    """The fitted values, with leading axes `[links, B]`."""

    preferences: Tensor
    prior_covariance: Tensor
    posterior_covariance: Tensor
    noise_variance: Tensor
    mean_squared_error: Tensor


@dataclass(frozen=True)
class EstimatedRelevance:
    """A relevance function of preferences `[B, m, d + 1]`, whose last entry is the intercept.

    Attributes:
        label_range: The lowest and highest label.
        link_range: `[2, B, 1, 1]`, the range of each world's scaled sigmoid.
    """

    label_range: tuple[float, float]
    link_range: Tensor

    def _apply_link(self, dots: Tensor, preferences: Tensor) -> Tensor:
        low, high = self.label_range
        link_low, link_high = self.link_range
        probabilities = (dots + preferences[..., -1:]).sigmoid()
        return low + (high - low) * torch.lerp(link_low, link_high, probabilities).clamp(0, 1)

    def __call__(self, items: Tensor, preferences: Tensor) -> Tensor:
        """Return the labels `[B, m, K]` of `items [B, m, K, d]`."""
        return self._apply_link((items * preferences[..., None, :-1]).sum(-1), preferences)

    def on_edges(self, features: Tensor, preferences: Tensor, candidates: Tensor) -> Tensor:
        """Return the labels `[B, m, K]`, without gathering the items."""
        return self._apply_link(edges.compute_dots(preferences[..., :-1], features, candidates), preferences)


class RelevanceModel:
    """The hierarchical model `label = link(preference · [x, 1])`, fitted under several links at once.

    Preferences share one Gaussian prior, whose mean and covariance are learned, so every label informs every
    user. Each preference has a Gaussian posterior, computed by linearizing the link over that posterior.

    Args:
        rules: The public rules.
        state: The public state of `B` worlds.
    """

    def __init__(self, rules: Rules, state: State) -> None:
        self._has_clicks = rules.options["feedback"] == "clicks"
        self._label_range = rules.relevance_fn.label_range
        low, high = self._label_range
        self._min_noise_variance = (rules.label_noise / (high - low)) ** 2 + _MIN_MODEL_ERROR**2
        features = state.features
        world_count, user_count, feature_count = state.preferences.shape
        link_ranges = _LINK_RANGES[:1] if self._has_clicks else _LINK_RANGES
        self._link_ranges = features.new_tensor(link_ranges).T[..., None, None, None]
        basis_size = min(feature_count, _MAX_FEATURES)
        variances = [_PRIOR_PREFERENCE_NORM**2 / basis_size] * basis_size + [_PRIOR_INTERCEPT_STD**2]
        self._initial_covariance = torch.diag(features.new_tensor(variances))
        self._basis = features.new_zeros(world_count, feature_count, basis_size)
        self._history: deque[_LabelBatch] = deque()
        self._parameters = _Parameters(
            preferences=features.new_zeros(len(link_ranges), world_count, user_count, basis_size + 1),
            prior_covariance=self._initial_covariance,
            posterior_covariance=self._initial_covariance,
            noise_variance=features.new_zeros(()),
            mean_squared_error=features.new_zeros(()),
        )

    def reset(self, world_mask: Tensor, state: State) -> None:
        """Return to the prior where `world_mask [B]` is true, with a basis for the items of `state`."""
        mask = world_mask[:, None, None]
        self._history = deque(batch._replace(weights=batch.weights * ~mask) for batch in self._history)
        # A posterior's cost is quadratic in its size, so features are projected on principal directions.
        eigenvectors = torch.linalg.eigh(state.features.mT @ state.features).eigenvectors
        self._basis = torch.where(mask, eigenvectors[..., -_MAX_FEATURES:], self._basis)
        old = self._parameters
        self._parameters = old._replace(
            preferences=old.preferences * ~mask,
            prior_covariance=torch.where(mask, self._initial_covariance, old.prior_covariance),
            posterior_covariance=torch.where(
                mask[..., None], self._initial_covariance, old.posterior_covariance
            ),
            noise_variance=torch.where(mask, _INITIAL_NOISE_VARIANCE, old.noise_variance),
        )

    def add_labels(self, state: State, labels: Tensor, examination: Tensor, keep_history: bool) -> None:
        """Store new labels, and lower the weight of older ones if the new ones are predicted badly.

        Args:
            state: A state whose `candidates [B, m, L]` are the labeled items.
            labels: `[B, m, L]`, their labels.
            examination: The probability that each was examined, which broadcasts to `labels`.
            keep_history: Whether older labels are kept at all.
        """
        low, high = self._label_range
        items = edges.gather_item_vectors(state.features @ self._basis, state.candidates)
        new_batch = _LabelBatch(
            inputs=functional.pad(items, (0, 1), value=1),
            labels=(labels - low) / (high - low),
            weights=state.mask.float(),
            examination_probabilities=examination.expand_as(labels),
        )
        residuals, slopes, label_variances, logit_variances = self._linearize_link(
            new_batch, self._parameters
        )
        expected_error = _sum_per_world(
            (label_variances + slopes.square() * logit_variances) * new_batch.weights
        )
        actual_error = _sum_per_world(residuals.square() * new_batch.weights).clamp_min(1e-9)
        decay = (_DRIFT_ERROR_RATIO * expected_error / actual_error).amax(0).clamp(0.3, 1) * keep_history
        decayed = (batch._replace(weights=batch.weights * decay) for batch in self._history)
        self._history = deque(batch for batch in decayed if batch.weights.any())
        self._history.append(new_batch)
        while len(self._history) > 2 and self._count_labels() > _MAX_LABELS_PER_USER:
            self._history.popleft()

    def _count_labels(self) -> int:
        return sum(batch.labels.shape[-1] for batch in self._history)

    def fit(self, step_count: int, world_mask: Tensor) -> None:
        """Take `step_count` Gauss-Newton steps on the stored labels, where `world_mask [B]` is true."""
        batch = _LabelBatch(*(torch.cat(tensors, 2) for tensors in zip(*self._history, strict=True)))
        parameters = self._parameters
        for _ in range(step_count):
            parameters = self._apply_gauss_newton_step(batch, parameters)
        self._parameters = _Parameters._make(
            torch.where(world_mask.view(-1, *[1] * (new.ndim - 2)), new, old)
            for new, old in zip(parameters, self._parameters, strict=True)
        )

    def _linearize_link(self, batch: _LabelBatch, parameters: _Parameters) -> _Linearization:
        logit_variances = ((batch.inputs @ parameters.posterior_covariance) * batch.inputs).sum(-1)
        logit_scales = _compute_logit_scale(logit_variances)
        logits = (batch.inputs @ parameters.preferences[..., None])[..., 0]
        means = (logit_scales * logits).sigmoid()
        slopes = logit_scales * means * (1 - means)
        if self._has_clicks:
            means = means * batch.examination_probabilities
            slopes = slopes * batch.examination_probabilities
            label_variances = means * (1 - means) - slopes.square() * logit_variances
            return _Linearization(
                batch.labels - means, slopes, label_variances.clamp_min(1e-6), logit_variances
            )
        link_low, link_high = self._link_ranges
        link_width = link_high - link_low
        nonlinear_variances = (means * (1 - means) - slopes - slopes.square() * logit_variances).relu()
        return _Linearization(
            residuals=batch.labels - link_low - link_width * means,
            slopes=slopes * link_width,
            label_variances=parameters.noise_variance + nonlinear_variances * link_width.square(),
            logit_variances=logit_variances,
        )

    def _apply_gauss_newton_step(self, batch: _LabelBatch, parameters: _Parameters) -> _Parameters:
        residuals, slopes, label_variances, _ = self._linearize_link(batch, parameters)
        preferences = parameters.preferences
        prior_precision = torch.linalg.inv(parameters.prior_covariance)[..., None, :, :]
        weighted_slopes = slopes * batch.weights / label_variances
        hessian = batch.inputs.mT @ (batch.inputs * (weighted_slopes * slopes)[..., None])
        covariance = torch.linalg.inv(hessian + prior_precision)
        gradient = (weighted_slopes * residuals)[..., None, :] @ batch.inputs
        information = gradient + preferences[..., None, :] @ hessian

        # The prior mean that is optimal with each user's preference marginalized out.
        shrinkage = prior_precision @ covariance
        mean_precision = (shrinkage @ hessian).sum(-3) + torch.linalg.inv(4 * self._initial_covariance)
        prior_mean = torch.linalg.solve(mean_precision, (shrinkage @ information.mT).sum(-3)).mT

        posterior_mean = (information + prior_mean[..., None, :, :] @ prior_precision) @ covariance
        change = posterior_mean[..., 0, :] - preferences
        logit_changes = (batch.inputs @ change[..., None]).abs() * (batch.weights > 0)[..., None]
        preferences = preferences + change / (logit_changes.amax(-2) / _MAX_LOGIT_STEP).clamp_min(1)

        effective_parameter_count = _sum_per_world((covariance * hessian).sum(-1))
        degrees_of_freedom = (_sum_per_world(batch.weights) - effective_parameter_count).clamp_min(1)
        squared_errors = residuals.square() * batch.weights
        standardized_error = _sum_per_world(squared_errors / label_variances)
        noise_variance = parameters.noise_variance * standardized_error / degrees_of_freedom
        return _Parameters(
            preferences=preferences,
            prior_covariance=self._estimate_prior_covariance(batch, preferences - prior_mean, covariance),
            posterior_covariance=covariance,
            noise_variance=noise_variance.clamp(self._min_noise_variance, self._min_noise_variance + 1),
            mean_squared_error=_sum_per_world(squared_errors) / degrees_of_freedom,
        )

    def _estimate_prior_covariance(
        self, batch: _LabelBatch, deviations: Tensor, covariance: Tensor
    ) -> Tensor:
        """Return the EM estimate from the labeled users, shrunk towards an isotropic covariance."""
        has_labels = batch.weights.any(-1, keepdim=True)
        user_count = _sum_per_world(has_labels)
        deviations = deviations * has_labels
        scatter = deviations.mT @ deviations + (covariance * has_labels[..., None]).sum(-3)
        variances = scatter.diagonal(dim1=-2, dim2=-1) / user_count.clamp_min(1)[..., 0]
        variances[..., :-1] = variances[..., :-1].mean(-1, keepdim=True)
        pseudocount = _ISOTROPIC_PSEUDOCOUNT * deviations.shape[-1]
        isotropic_scatter = pseudocount * torch.diag_embed(variances) + self._initial_covariance / 100
        estimate = (scatter + isotropic_scatter) / (user_count + pseudocount)
        return torch.where(user_count > 0, estimate, self._initial_covariance)

    def predict(self, noise: Tensor) -> tuple[EstimatedRelevance, Tensor]:
        """Select each world's best link, and the preferences that give its expected labels.

        Args:
            noise: `[B, m, d + 1]`, an offset for each preference, in posterior standard deviations.

        Returns:
            The relevance function, and the preferences `[B, m, d + 1]`.
        """
        errors = self._parameters.mean_squared_error.flatten(1)
        link_indices = torch.cat([errors[:1] * _LINK_SWITCH_RATIO, errors[1:]]).argmin(0)
        world_indices = torch.arange(len(link_indices), device=link_indices.device)
        preferences = self._parameters.preferences[link_indices, world_indices]
        covariance = self._parameters.posterior_covariance[link_indices, world_indices]
        variances = covariance.diagonal(dim1=-2, dim2=-1)
        logit_variances = variances[..., :-1].mean(-1, keepdim=True) + variances[..., -1:]
        preferences = preferences * _compute_logit_scale(logit_variances)
        if noise.any():
            cholesky_factor = torch.linalg.cholesky_ex(covariance).L
            preferences += (cholesky_factor @ noise[..., : covariance.shape[-1], None])[..., 0]
        preferences = torch.cat([preferences[..., :-1] @ self._basis.mT, preferences[..., -1:]], -1)
        return EstimatedRelevance(self._label_range, self._link_ranges[:, link_indices, 0]), preferences


def _compute_logit_scale(variance: Tensor) -> Tensor:
    """Return the κ for which a Gaussian logit's mean sigmoid is about `sigmoid(κ·mean)` (MacKay 1992)."""
    return (1 + math.pi / 8 * variance.relu()).rsqrt()


def _sum_per_world(values: Tensor) -> Tensor:
    return values.sum((-2, -1), keepdim=True)
