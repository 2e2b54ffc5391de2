import numpy as np
import pytest
import torch

import perfrec_env
from env_helpers import sample_tensor
from oracle import create_ragged_world
from perfrec_env import METRICS, PerformativeRecEnv, PerformativeRecVectorEnv


@pytest.mark.parametrize(
    "options",
    [
        {"k": 3},
        {"k": 9},
        {"k": 2, "exit_threshold": 0.4, "drift_rate": 0.2},
        {"k": 2, "audience": "shown", "feedback": "clicks", "boredom": True},
    ],
)
def test_low_temperature_rollout_matches_the_env(options):
    rng = np.random.default_rng(0)
    env = PerformativeRecEnv(create_ragged_world(rng), alpha=1, horizon=5, **options)
    env.reset(seed=0)
    env.step(rng.normal(size=(7, 3)))
    action = torch.tensor(rng.normal(size=(7, 3)), dtype=torch.float32, requires_grad=True)
    _, outcomes = perfrec_env.rollout(env.rules, env.state, lambda _: action, temperature=1e-5)
    for round in range(4):
        info = env.step(action)[4]
        assert [getattr(outcomes, name)[round].item() for name in METRICS] == pytest.approx(
            [info[name] for name in METRICS], abs=1e-4
        )
    outcomes.reward.sum().backward()
    assert action.grad.isfinite().all()


def test_gradient_ascent_on_a_rollout_raises_the_true_reward():
    envs = PerformativeRecVectorEnv(
        2, preset="SyntheticTopK", n_users=40, n_items=60, horizon=2, device="cpu"
    )
    envs.reset(seed=0)
    action = sample_tensor(2, 40, 8).detach().float().requires_grad_()
    optimiser = torch.optim.Adam([action], lr=0.2, maximize=True)

    def compute_reward(temperature):
        return perfrec_env.rollout(envs.rules, envs.state, lambda _: action, temperature=temperature)[
            1
        ].reward.mean()

    before = compute_reward(None)
    for _ in range(25):
        optimiser.zero_grad()
        compute_reward(0.3).backward()
        optimiser.step()
    assert compute_reward(None) > before + 0.15
