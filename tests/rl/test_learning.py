import random

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO, SAC

import perfrec_agents
from perfrec_agents.rl.flat_policy import FlatPolicy
from perfrec_agents.rl.graph_policy import GraphPolicy
from perfrec_agents.rl.learner import compute_paired_advantages
from perfrec_agents.rl.methods import METHODS
from perfrec_agents.rl.saved import TrainedPolicy, load_policy
from perfrec_agents.rl.sb3 import SharedPolicy
from perfrec_agents.rl.training import make_task, train_policy
from perfrec_agents.rl.vec_env import make_vec_env
from perfrec_bench import evaluate
from perfrec_env import PerformativeRecVectorEnv, World, rollout

SYNTHETIC = "perfrec/Synthetic-v0"
TINY = "perfrec/Tiny-v0"
SMALL = {"n_users": 24, "n_items": 12, "n_candidates": 6, "horizon": 4, "alpha": 0.5}


def compute_mean_reward(policy, env_id=SYNTHETIC, **options):
    envs = gym.make_vec(env_id, num_envs=32, **options)
    agent = perfrec_agents.make(policy, envs) if isinstance(policy, str) else policy
    return evaluate(agent, envs, seeds=range(32))["reward"].mean()


def test_paired_advantages_match_hand_computed_values():
    rewards = torch.tensor([[1.0, 0.0, 2.0, 0.0], [4.0, 2.0, 0.0, 0.0]])
    # At a discount of a half, the first round's returns are 3, 1, 2 and 0.
    assert compute_paired_advantages(rewards, 0.5).tolist() == [[1, 1, -1, -1], [4, 2, -4, -2]]


@pytest.mark.parametrize(("method", "steps"), [("shared", 3200), ("sb3-shared", 9600)])
def test_the_shared_policy_beats_the_baselines_also_with_twice_the_users(method, steps):
    policy = train_policy(make_task(SYNTHETIC, **SMALL), steps, method=method)
    for options in SMALL, SMALL | {"n_users": 48}:
        baselines = "random", "centered", TrainedPolicy(GraphPolicy())
        assert (
            compute_mean_reward(policy, **options)
            > max(compute_mean_reward(each, **options) for each in baselines) + 0.03
        )


def test_backpropagation_through_the_rollout_learns():
    network = GraphPolicy()
    envs = gym.make_vec(SYNTHETIC, num_envs=8, **SMALL)
    optimizer = torch.optim.Adam(network.parameters(), 0.02)
    envs.reset(seed=1000)
    for _ in range(40):
        envs.reset()
        optimizer.zero_grad()
        (-rollout(envs.rules, envs.state, network)[1].reward.mean()).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 0.1)
        optimizer.step()
    assert (
        compute_mean_reward(TrainedPolicy(network), **SMALL)
        > compute_mean_reward(TrainedPolicy(GraphPolicy()), **SMALL) + 0.1
    )


@pytest.mark.parametrize(
    ("algorithm", "settings", "steps"),
    [
        (PPO, {"n_steps": 128}, 3072),
        (SAC, {"learning_starts": 1000, "learning_rate": 3e-3, "policy_kwargs": {"net_arch": [64]}}, 3400),
    ],
    ids=["PPO", "SAC"],
)
def test_stock_learners_solve_the_tiny_id(algorithm, settings, steps):
    model = algorithm("MultiInputPolicy", make_vec_env(TINY, 8), seed=1000, **settings)
    untrained = compute_mean_reward(model, TINY)
    assert (
        compute_mean_reward(model.learn(steps), TINY)
        > max(untrained, compute_mean_reward("random", TINY)) + 0.3
    )


@pytest.mark.parametrize(
    ("algorithm", "policy", "settings"),
    [
        (PPO, "MultiInputPolicy", {"n_steps": 12, "batch_size": 12, "n_epochs": 2}),
        (PPO, SharedPolicy, {"n_steps": 12, "batch_size": 12, "n_epochs": 2}),
        (SAC, "MultiInputPolicy", {"buffer_size": 50, "learning_starts": 20, "batch_size": 8}),
    ],
    ids=["PPO", "shared PPO", "SAC"],
)
def test_sb3_models_update_on_synthetic_then_reload_and_act(algorithm, policy, settings, tmp_path):
    env = gym.make(SYNTHETIC)
    model = algorithm(policy, env, seed=0, **settings)
    observation, _ = gym.make(SYNTHETIC).reset(seed=50)
    before = model.predict(observation, deterministic=True)[0]
    model.learn(24).save(tmp_path / "model")
    action = algorithm.load(tmp_path / "model").predict(observation, deterministic=True)[0]

    np.testing.assert_array_equal(action, model.predict(observation, deterministic=True)[0])
    assert not np.array_equal(action, before)
    assert action in env.action_space
    env.reset(seed=50)
    assert 0 < env.step(action)[1] < 2


@pytest.mark.parametrize("method", ["sb3-stock", "sb3-shared"])
def test_an_exported_policy_acts_as_the_sb3_model_did(method, monkeypatch):
    models = []
    learn = PPO.learn
    monkeypatch.setattr(PPO, "learn", lambda self, *args, **kw: models.append(learn(self, *args, **kw)))
    policy = train_policy(make_task(SYNTHETIC, **SMALL), 1, method=method)
    observation, _ = gym.make(SYNTHETIC, **SMALL).reset(seed=0)
    action = models[0].predict(observation, deterministic=True)[0]
    assert isinstance(policy.network, FlatPolicy if method == "sb3-stock" else GraphPolicy)
    expected = action / np.linalg.norm(action, axis=-1, keepdims=True)
    np.testing.assert_allclose(policy.act(observation), expected, atol=1e-4)


@pytest.mark.parametrize("method", [each for each in METHODS if each != "sb3-stock"])
def test_training_is_reproducible_uses_its_own_seeds_and_preserves_global_state(method, monkeypatch):
    used_seeds = []
    reset = PerformativeRecVectorEnv.reset

    def record_reset(self, *, seed=None, options=None):
        used_seeds.extend(seed or [])
        return reset(self, seed=seed, options=options)

    def get_weights(policy):
        return torch.nn.utils.parameters_to_vector(policy.network.parameters())

    def get_global_state():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    monkeypatch.setattr(PerformativeRecVectorEnv, "reset", record_reset)
    before = get_global_state()
    task = make_task(SYNTHETIC, **SMALL)
    first, repeated = (train_policy(task, 32, method=method, n_envs=4, seed=1) for _ in range(2))
    assert used_seeds
    assert all(seed in first.seeds for seed in used_seeds)
    other = train_policy(task, 32, method=method, n_envs=4, seed=2)

    assert get_global_state() == before
    assert torch.equal(get_weights(first), get_weights(repeated))
    assert not torch.equal(get_weights(first), get_weights(other))
    assert other.seeds.start >= first.seeds.stop


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "shard"}, "Did you mean 'shared'"),
        ({"n_envs": 3}, "even number"),
        ({"learning_rate": 0}, "learning_rate=0"),
        ({"device": "nowhere"}, "device='nowhere'"),
        ({"checkpoint_interval": 5}, "needs a checkpoint_directory"),
        ({"seed": 2**40}, "too large"),
    ],
)
def test_invalid_training_options_raise_descriptive_errors(options, message):
    with pytest.raises(ValueError, match=message):
        train_policy(make_task(SYNTHETIC, **SMALL), 10, **options)


def test_task_with_another_action_type_is_rejected():
    with pytest.raises(ValueError, match="action='scores'"):
        make_task(action="scores")


class InterruptError(Exception):
    pass


@pytest.mark.parametrize("method", ["recurrent", "shared", "knobs-constant", "knobs-ppo"])
def test_training_resumes_from_its_latest_checkpoint(method, tmp_path):
    task = make_task(SYNTHETIC, **SMALL)
    update_steps = 60 if method == "knobs-ppo" else 8
    options = {"steps": 4 * update_steps, "method": method, "n_envs": 2}
    checkpoints = {"checkpoint_interval": 2 * update_steps, "checkpoint_directory": tmp_path}
    first_curve = []

    def interrupt_third_update(point):
        first_curve.append(point)
        if len(first_curve) == 3:
            raise InterruptError

    with pytest.raises(InterruptError):
        train_policy(task, report=interrupt_third_update, **options, **checkpoints)
    assert [path.name for path in tmp_path.iterdir()] == [f"step-{2 * update_steps}.safetensors"]
    with pytest.raises(ValueError, match="other settings"):
        train_policy(task, seed=1, **options, **checkpoints)
    curve = []
    resumed = train_policy(task, report=curve.append, **options, **checkpoints)

    np.testing.assert_array_equal(curve[:2], first_curve[:2])  # The CPU times show that they were not rerun.
    assert [point.steps // update_steps for point in curve] == [1, 2, 3, 4]
    last_checkpoint = load_policy(tmp_path / f"step-{4 * update_steps}.safetensors")
    torch.testing.assert_close(last_checkpoint.network.state_dict(), resumed.network.state_dict())
    if method != "knobs-ppo":  # SB3 resumes with new episodes.
        expected = train_policy(task, **options).network.state_dict()
        torch.testing.assert_close(resumed.network.state_dict(), expected, rtol=0, atol=0)


def test_evaluation_runs_on_held_out_users_and_does_not_change_training():
    task = make_task(world=World.synthetic(0, n_users=20), test_share=0.25, horizon=2)
    curve = []
    policy = train_policy(task, 20, n_envs=2, evaluation_interval=8, report=curve.append)
    assert [point.steps for point in curve if not np.isnan(point.evaluation_reward)] == [8, 16, 20]

    envs = PerformativeRecVectorEnv(2, **{**task.options, "world": task.test_world})
    expected = evaluate(TrainedPolicy(policy.network), envs, policy.seeds[-2:])["reward"].mean()
    assert curve[-1].evaluation_reward == pytest.approx(expected, abs=1e-5)
    unevaluated = train_policy(task, 20, n_envs=2)
    torch.testing.assert_close(policy.network.state_dict(), unevaluated.network.state_dict(), rtol=0, atol=0)
