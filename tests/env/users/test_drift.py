import math

import numpy as np
import pytest

from env_helpers import create_reset_env
from perfrec_env import World


def test_drift_moves_user_towards_liked_item_and_keeps_norm():
    env = create_reset_env(World.from_arrays([[1, 1]], [[0]], [[2, 0]]), alpha=math.inf, drift_rate=1.0)
    observation, _, _, _, info = env.step([[1, 0]])
    expected_direction = np.array([1.5, 0.5]) / math.hypot(1.5, 0.5)
    np.testing.assert_allclose(env.state.preferences[0], 2 * expected_direction, atol=1e-6)
    assert info["relevance"] == pytest.approx(2 ** (0.5**0.5))
    assert observation["labels"][0, 0] == pytest.approx(2 ** (expected_direction.sum() * 0.5**0.5))
