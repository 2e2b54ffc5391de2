"""The ridge estimate of preferences from one observation."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from perfrec_env.relevance.ridge import fit_ridge_preferences


@pytest.mark.parametrize("n_features", [3, 40], ids=["fewer features than candidates", "more"])
def test_each_users_estimate_matches_scikit_learn(n_features):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(20, n_features)).astype(np.float32)
    labels = rng.random((7, 6), np.float32)
    candidates = np.array([rng.permutation(20)[:6] for _ in range(7)])
    observed_mask = np.arange(6) < np.arange(7)[:, None]  # User i has i labels.
    slopes = fit_ridge_preferences(
        *map(torch.tensor, (features, candidates, labels, observed_mask)), strength=0.3
    )
    assert not slopes[:2].any()
    for user in range(2, 7):
        items = features[candidates[user, :user]]
        fit = Ridge(0.3 * user * items.var(0).mean()).fit(items, labels[user, :user])
        np.testing.assert_allclose(slopes[user], fit.coef_, atol=1e-5)
