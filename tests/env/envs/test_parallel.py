import math

import gymnasium as gym
import numpy as np
import pytest

from perfrec_env import World, parallel_env

pettingzoo_tests = pytest.importorskip("pettingzoo.test")
SMALL = {"n_users": 6, "n_items": 5, "n_candidates": 3, "k": 2}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("options", [{}, {"feedback": "clicks", "exit_threshold": 0.5, "entry_rate": 0.5}])
def test_pettingzoos_own_tests_pass(options):
    pettingzoo_tests.parallel_api_test(
        parallel_env("perfrec/SyntheticTopK-v0", **SMALL, **options), num_cycles=25
    )
    pettingzoo_tests.parallel_seed_test(
        lambda: parallel_env("perfrec/SyntheticTopK-v0", **SMALL, **options), 5
    )


def test_creators_earn_their_payment_less_their_cost():
    world = World.from_arrays([[0, 1]] * 3, [range(3)] * 2, np.eye(2))
    env = parallel_env("perfrec/World-v0", world=world, choice_temperature=0, alpha=[0.1, 0.1, math.inf], k=1)
    env.reset(seed=0)
    actions = {"platform": np.eye(2), "creator_0": [5, 0], "creator_1": [0, 0], "creator_2": [1, 0]}
    observations, rewards, *_ = env.step(actions)
    assert rewards == pytest.approx(
        {"platform": 1, "creator_0": 0.5 - 0.1 * 2, "creator_1": 0.25, "creator_2": 0.25}
    )
    assert all(observations[agent] in env.observation_space(agent) for agent in env.agents)
    assert {name: value.tolist() for name, value in observations["creator_0"].items()} == {
        "audience": [0.5, 0.5],
        "exposure": [0.5],
        "features": [1, 0],
        "listed": [1],
        "progress": [pytest.approx(0.1)],
    }
    for invalid_actions, message in (
        ({"creator_1": [1]}, "creator_1 is"),
        ({"creator_9": [1, 0]}, "'creator_9'"),
    ):
        with pytest.raises(ValueError, match=message):
            env.step(actions | invalid_actions)


def test_best_responding_creators_reproduce_the_single_env():
    single = gym.make("perfrec/SyntheticTopK-v0", **SMALL)
    env = parallel_env("perfrec/SyntheticTopK-v0", **SMALL)
    single.reset(seed=1)
    env.reset(seed=1)
    for action in np.random.default_rng(0).normal(size=(3, 6, 8)):
        expected, reward, *_ = single.step(action)
        observations, rewards, *_ = env.step(
            dict(zip(env.agents, [action, *expected["item_features"]], strict=True))
        )
        assert rewards["platform"] == pytest.approx(reward, abs=1e-6)
        np.testing.assert_allclose(observations["platform"]["labels"], expected["labels"], atol=1e-6)


def test_step_limit_truncates_every_agent():
    env = parallel_env("perfrec/SyntheticTopK-v0", max_episode_steps=2, **SMALL)
    env.reset(seed=0)
    for expected in (False, True):
        actions = {agent: env.action_space(agent).sample() for agent in env.agents}
        _, _, terminations, truncations, _ = env.step(actions)
        assert set(terminations.values()) == {False}
        assert set(truncations.values()) == {expected}
    assert env.agents == []
