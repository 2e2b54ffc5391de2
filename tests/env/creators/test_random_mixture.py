import numpy as np
import pytest
import torch

import perfrec_agents
from env_helpers import create_reset_env, sample_action
from perfrec_env import PerformativeRecVectorEnv

GRADIENT_OPTIONS = {"creators": "gradient", "payment_weights": 0.8}
MODEL_OPTIONS = [
    {"creators": "best_response"},
    {"creators": "best_response", "audience": "shown"},
    {"creators": "best_response", "exposure_temperature": 0.1},
    GRADIENT_OPTIONS | {"payment": "exposure"},
    GRADIENT_OPTIONS | {"payment": "engagement"},
    GRADIENT_OPTIONS | {"payment": "backward"},
]


@pytest.fixture(scope="module")
def first_round():
    envs = PerformativeRecVectorEnv(60, preset="Competition", device="cpu")
    envs.reset(seed=0)
    action = sample_action(envs)
    return envs.state.memory, action, envs.step(action)[0]["item_features"]


@pytest.mark.parametrize("model", range(6))
def test_each_env_of_batch_matches_its_sampled_model(first_round, model):
    memory, action, features = first_round
    seed = memory["creator_model"].tolist().index(model)
    env = create_reset_env(
        preset="Competition", **MODEL_OPTIONS[model], alpha=memory["item_cost_factor"][seed]
    )
    env.reset(seed=seed)
    np.testing.assert_allclose(env.step(action[seed])[0]["item_features"], features[seed], atol=1e-5)


def test_costs_vary_around_alpha_between_episodes_and_creators(first_round):
    exponents = first_round[0]["item_cost_factor"].log2() / 2
    assert exponents.abs().max() <= 2
    assert exponents.mean() == pytest.approx(0, abs=0.25)
    assert exponents.mean(-1).std() == pytest.approx(3**-0.5, abs=0.12)
    assert exponents.std(-1).mean() == pytest.approx(3**-0.5, abs=0.12)


def test_rules_and_first_observation_hide_the_samples():
    mixture_env = create_reset_env(preset="Competition")
    best_response_env = create_reset_env(preset="Competition", creators="best_response")
    np.testing.assert_equal(mixture_env.reset(seed=1), best_response_env.reset(seed=1))
    rules = perfrec_agents.make("strategic", mixture_env).rules
    assert rules.alpha == 1
    assert not any(isinstance(value, torch.Tensor) for value in rules.options.values())


def test_zero_choice_temperature_is_rejected():
    with pytest.raises(ValueError, match="choice_temperature"):
        create_reset_env(preset="Competition", choice_temperature=0)
