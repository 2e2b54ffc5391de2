import numpy as np
import pytest
import torch
from scipy.special import expit

from perfrec_env.relevance.preference_filter import LabelModel, PreferencePosterior
from perfrec_env.relevance.user_statistics import UserStatistics


@pytest.mark.parametrize(("label", "noise_std"), [(0.8, 0.3), (0.0, 0.3), (1.0, None), (0.0, None)])
def test_one_label_gives_the_exact_posterior_moments(label, noise_std):
    statistics = UserStatistics(
        features=torch.eye(4),
        candidates=torch.tensor([[0, 1]]),
        valid_mask=torch.ones(1, 2),
        labels=torch.tensor([[label, 0.0]]),
        observed_mask=torch.tensor([[1.0, 0.0]]),
    )
    model = LabelModel(low=0, high=1, slope=4, offset=0.3, noise_std=noise_std)
    posterior, _ = PreferencePosterior.create_prior(statistics).add_labels(statistics, model)

    # The prior variance is 1/d, and only the first coordinate is observed.
    grid = np.linspace(-3, 3, 2001)
    expected_labels = expit(4 * (grid - 0.3))
    if noise_std is None:
        likelihood = expected_labels if label else 1 - expected_labels
    else:
        likelihood = np.exp(-0.5 * ((label - expected_labels) / noise_std) ** 2)
    weights = likelihood * np.exp(-2 * grid**2)
    mean = np.average(grid, weights=weights)
    variance = np.average((grid - mean) ** 2, weights=weights)
    np.testing.assert_allclose(posterior.covariance[0], np.diag([variance, 0.25, 0.25, 0.25]), atol=0.003)
    np.testing.assert_allclose(posterior.prior_mean[0], [mean, 0, 0, 0], atol=0.003)
    np.testing.assert_allclose(posterior.mean[0], [mean + 4 * variance * mean, 0, 0, 0], atol=0.006)
