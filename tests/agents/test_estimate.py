import math

import numpy as np
import pytest
import torch

import perfrec_agents
from perfrec_agents import estimate_creators
from perfrec_env import PerformativeRecEnv, best_response

WORLD = {"preset": "SyntheticTopK", "n_users": 30, "n_items": 30, "n_candidates": 12, "k": 4}


def simulate_and_estimate(rounds=2, seed=0, **options):
    env = PerformativeRecEnv(**WORLD | options, world_seed=seed)
    agent = perfrec_agents.make("centered", env)
    observations = [env.reset(seed=0)[0]]
    actions = []
    for _ in range(rounds):
        actions.append(agent.act(observations[-1]))
        observations.append(env.step(actions[-1])[0])
    return estimate_creators(
        [observation["item_features"] for observation in observations], actions, env.world, k=4
    )


def make_noisy_creators(noise_std, seed=0):
    generator = torch.Generator().manual_seed(seed)

    def creators(state, embeddings, rules):
        noise = noise_std * torch.randn(state.features.shape, generator=generator)
        return torch.nn.functional.normalize(best_response(state, embeddings, rules) + noise, dim=-1)

    return creators


@pytest.mark.parametrize(
    ("options", "model", "alpha", "temperature"),
    [
        ({"alpha": 0.7}, "best_response", 0.7, None),
        ({"alpha": 0, "rounds": 1}, "best_response", 0, None),
        ({"alpha": 6, "audience": "shown"}, "best_response, shown", 6, None),
        (
            {"alpha": 1.3, "exposure_temperature": 0.17, "n_features": 2},
            "best_response, competing",
            1.3,
            0.17,
        ),
        # With as many users as items, a step of η is that of a cost of n/(2η).
        (
            {"creators": "gradient", "payment": "engagement", "choice_temperature": 0.3, "creator_rate": 5},
            "gradient, engagement",
            3,
            0.3,
        ),
    ],
)
def test_true_parameters_are_recovered(options, model, alpha, temperature):
    best = simulate_and_estimate(**options).best
    assert (best.model, best.temperature) == (model, temperature and pytest.approx(temperature, rel=1e-3))
    assert best.low <= alpha <= best.high < best.low + 0.01
    assert best.explained > 0.9999


def test_the_interval_covers_the_cost_of_noisy_creators():
    fits = [
        simulate_and_estimate(1, seed, alpha=2, creators=make_noisy_creators(0.03, seed)).best
        for seed in range(6)
    ]
    assert {fit.model for fit in fits} == {"best_response"}
    assert sum(fit.low < 2 < fit.high for fit in fits) >= 5
    assert max(fit.high - fit.low for fit in fits) < 0.5


@pytest.mark.parametrize(
    "options", [{"alpha": math.inf, "creators": make_noisy_creators(0.1)}, {"creators": "bandit"}]
)
def test_estimate_reports_that_no_model_fits(options):
    estimate = simulate_and_estimate(**options)
    assert estimate.best is None
    assert "No model explains half" in str(estimate)


def test_estimate_reports_unequal_costs_and_no_movement():
    assert "directions of best_response, but their costs differ" in str(
        simulate_and_estimate(alpha=[0.1, 2, 50] * 10)
    )
    assert str(simulate_and_estimate(alpha=math.inf)) == "No item moved, so α is infinite under every model."


def test_menu_models_are_simulated_only_if_they_could_be_best():
    assert simulate_and_estimate().excluded_models == ["menu, exposure", "menu, engagement"]
    estimate = simulate_and_estimate(1, creators="menu", payment="engagement")
    assert estimate.excluded_models == []
    assert {"menu, exposure", "menu, engagement"} < {fit.model for fit in estimate.fits}


def test_progress_is_reported_for_each_model():
    calls = []
    estimate = estimate_creators(
        [np.eye(3), np.eye(3) + 0.1], np.ones((2, 3)), progress=lambda *arguments: calls.append(arguments)
    )
    assert calls[0] == (0, 10, "best_response")
    assert [completed for completed, _, _ in calls] == list(range(11))
    assert repr(estimate).startswith(f"<Estimate: {estimate.best.model}, α = ")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([np.eye(3)], np.eye(3)), "two or more snapshots"),
        (([np.eye(3), np.ones((4, 3))], np.eye(3)), "one shape"),
        (([np.eye(3), np.zeros((3, 3))], np.eye(3)), "all zeros"),
        (([np.eye(3)] * 2, np.eye(2)), "3 features"),
        (([np.eye(3)] * 2, [np.eye(3)] * 2), "1 of one shape"),
        (([np.eye(3)] * 2, np.eye(3), [[0]]), "1 lists for 3"),
    ],
)
def test_invalid_input_is_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        estimate_creators(*arguments)
