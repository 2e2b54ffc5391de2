"""`Knobs-v0`, its baselines, and its policies as benchmark entries."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode
from stable_baselines3 import PPO, SAC, TD3
from torch import nn

import perfrec_agents
from perfrec_agents.knobs import TUNED
from perfrec_agents.rl.knob_policy import KnobPolicy
from perfrec_agents.rl.saved import TrainedPolicy, load_policy
from perfrec_agents.rl.training import make_task, train_policy
from perfrec_bench import evaluate
from perfrec_env import World
from perfrec_env.envs.recommender import KnobRecommender

KNOBS = "perfrec/Knobs-v0"
TOP_K = "perfrec/SyntheticTopK-v0"
SMALL = {"n_users": 20, "n_items": 20, "n_features": 3, "n_candidates": 8, "k": 3, "horizon": 3}
ACTIONS = np.random.default_rng(0).uniform(-1, 1, (7, 2, 3)).astype(np.float32)
PLAIN_IDS = [name for name in gym.registry if name.startswith("perfrec/")]
PLAIN_IDS = [
    name
    for name in PLAIN_IDS
    if not any(word in name for word in ("Knobs", "World", "Movie", "Yelp", "Platform"))
]


def compute_mean_reward(policy, env_id=TOP_K, **options):
    envs = gym.make_vec(env_id, 8, **SMALL | options)
    agent = perfrec_agents.make(policy, envs) if isinstance(policy, str) else policy
    return evaluate(agent, envs, range(8))["reward"].mean()


def test_recommender_matches_hand_computed_values():
    # Users like (1, 0) and (0, 1); the third has no candidates. The candidate means are 0 and (0, 1/2).
    observation = {
        "item_features": [[1.0, 0], [-1, 0], [0, 1], [0, 0]],
        "candidates": [[0, 1], [2, 3], [0, 0]],
        "candidate_mask": [[True, True], [True, True], [False, False]],
        "labels": [[2.0, 1], [2, 1], [0, 0]],
        "progress": [0.25],
    }
    observation = {name: torch.tensor(value) for name, value in observation.items()}
    recommender = KnobRecommender.fit(observation | {"label_mask": observation["candidate_mask"]})
    half = 0.5**0.5
    for knobs, expected in {
        (0, 0, 0): [[half, -half], [-half, half]],
        (-0.5, 0, 0): [[1, 0], [0, 1]],
        (0, 9, 0): [[0.2**0.5, -(0.8**0.5)], [-1, 0]],
        (-0.5, 0, 1): [[1, 0.5], [0, 0.5]],
    }.items():
        np.testing.assert_allclose(
            recommender.compute_embeddings(torch.tensor(knobs))[:2], expected, atol=1e-6
        )
    summary = [-0.5, 2 * half - 1, -0.5, half / 4, -0.5, half, np.tanh(0.5), 2 * np.tanh(0.5) - 1]
    np.testing.assert_allclose(recommender.summary, summary, atol=1e-6)


@pytest.mark.parametrize("env_id", PLAIN_IDS)
def test_knobs_env_matches_an_agent_that_reads_only_observations(env_id):
    knobs = gym.make(KNOBS, env=env_id, horizon=2)
    plain = gym.make(env_id, horizon=2)
    agent = perfrec_agents.make("constant_knobs", plain, knobs=[0.1, 0.3, -0.2])
    summary, _ = knobs.reset(seed=3)
    observation, _ = plain.reset(seed=3)
    for _ in range(2):
        fitted = KnobRecommender.fit({name: torch.tensor(value) for name, value in observation.items()})
        np.testing.assert_allclose(summary, fitted.summary, atol=0.02)
        summary, reward, *_ = knobs.step([0.1, 0.3, -0.2])
        observation, expected, *_ = plain.step(agent.act(observation))
        assert reward == pytest.approx(expected, abs=0.002)
        assert summary in knobs.observation_space


def test_env_passes_gymnasiums_checker_and_is_remade_from_json():
    env = gym.make(KNOBS, env="perfrec/Synthetic-v0", alpha=np.float32(2), **SMALL)
    check_env(env.unwrapped, skip_render_check=True)
    restored = gym.make(type(env.spec).from_json(env.spec.to_json()))
    np.testing.assert_array_equal(restored.reset(seed=1)[0], env.reset(seed=1)[0])


@pytest.mark.parametrize(
    "options", [{}, {"labels_per_user": 0}, {"alpha": 0.0, "exit_threshold": 1.0}], ids=str
)
@pytest.mark.parametrize("lists", [[[0]], [[0, 1, 2], [], [1]]], ids=str)
def test_degenerate_worlds_stay_in_the_space(lists, options):
    env = gym.make(KNOBS, world=World.from_arrays(np.eye(4), lists, np.ones((len(lists), 4))), **options)
    assert env.reset(seed=0)[0] in env.observation_space
    assert all(env.step(action)[0] in env.observation_space for action in ACTIONS[:, 0])


@pytest.mark.parametrize("device", [None, "cpu"])
@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_the_vector_env_matches_single_envs_across_episodes(mode, device):
    native = gym.make_vec(KNOBS, 2, autoreset_mode=mode, device=device, **SMALL)
    reference = gym.make_vec(KNOBS, 2, "sync", {"autoreset_mode": mode}, **SMALL)
    np.testing.assert_allclose(native.reset(seed=5)[0], reference.reset(seed=5)[0], atol=1e-4)
    for action in ACTIONS:
        actual = native.step(torch.tensor(action) if device else action)
        expected = reference.step(action)
        for part in range(4):
            np.testing.assert_allclose(actual[part], expected[part], atol=1e-3)
        for index, final in enumerate(expected[4].get("final_obs", ())):
            np.testing.assert_allclose(actual[4]["final_obs"][index], final, atol=1e-3)


def test_restored_state_repeats_the_same_step():
    env = gym.make(KNOBS, **SMALL).unwrapped
    env.reset(seed=0)
    snapshot = env.get_state()
    first = env.step(ACTIONS[0, 0])
    env.step(ACTIONS[1, 0])
    env.set_state(snapshot)
    np.testing.assert_array_equal(env.step(ACTIONS[0, 0])[0], first[0])


def test_invalid_input_raises_a_descriptive_error():
    for options, message in [
        ({"env": "perfrec/Syntetic-v0"}, "Did you mean 'perfrec/Synthetic-v0'"),
        ({"env": KNOBS}, "Unknown env"),
        ({"alhpa": 1}, "Did you mean 'alpha'"),
        ({"action": "scores"}, "Drop action"),
    ]:
        with pytest.raises(ValueError, match=message):
            gym.make(KNOBS, **options)
    env = gym.make(KNOBS, **SMALL).unwrapped
    env.reset()
    for action, message in (np.ones((20, 3)), r"shape \(20, 3\)"), ([0, np.nan, 0], "finite"):
        with pytest.raises(ValueError, match=message):
            env.step(action)
    with pytest.raises(ValueError, match="mean_preference, mean_item, candidate_offset"):
        perfrec_agents.make("constant_knobs", env, knobs=[1, 2])
    for layers in [nn.Linear(8, 3), nn.ELU(alpha=2)], [nn.Linear(8, 4)]:
        with pytest.raises(ValueError, match=r"can't be saved|8 numbers to 3"):
            KnobPolicy(layers)


def test_the_baselines_are_centered_and_better():
    envs = gym.make_vec(TOP_K, 2)
    observation = envs.reset(seed=0)[0]
    zero = perfrec_agents.make("constant_knobs", envs, knobs=[0, 0, 0])
    centered = perfrec_agents.make("centered", envs)
    np.testing.assert_allclose(zero.act(observation), centered.act(observation), atol=1e-4)
    rewards = {
        name: evaluate(perfrec_agents.make(name, envs), envs, range(2))["reward"].mean()
        for name in ("centered", "contrarian", "constant_knobs")
    }
    assert min(rewards["contrarian"], rewards["constant_knobs"]) > rewards["centered"] + 0.025


def test_each_tuned_setting_is_the_default_of_its_env():
    envs = (
        gym.make(TOP_K),
        gym.make("perfrec/Synthetic-v0"),
        gym.make(TOP_K, alpha=np.inf),
        gym.make(TOP_K, reward="useful"),
    )
    defaults = [tuple(perfrec_agents.make("constant_knobs", env).knobs) for env in envs]
    assert defaults == [knobs for by_alpha in TUNED.values() for knobs in by_alpha.values()]


@pytest.mark.parametrize("method", ["knobs-ppo", "knobs-constant"])
def test_training_beats_centered_when_only_ndcg_is_rewarded(method):
    task = make_task(TOP_K, diversity_weight=0, **SMALL)
    assert (
        compute_mean_reward(train_policy(task, 2400, method=method), diversity_weight=0)
        > compute_mean_reward("centered", diversity_weight=0) + 0.03
    )


@pytest.mark.parametrize("algorithm", [PPO, SAC, TD3])
def test_a_model_earns_the_same_through_the_knobs_and_from_either_file(algorithm, tmp_path):
    model = algorithm("MlpPolicy", gym.make(KNOBS, **SMALL), seed=1000, policy_kwargs={"net_arch": [16]})
    for weight in model.policy.parameters():
        nn.init.normal_(weight, std=0.3)
    model.save(tmp_path / "model.zip")
    TrainedPolicy(KnobPolicy.from_sb3(model)).save(tmp_path / "model.safetensors")
    expected = compute_mean_reward(model, KNOBS, n_users=30)
    assert np.abs(model.predict(np.ones(8, "f"), deterministic=True)[0]).max() > 0.1
    for name in f"sb3:{tmp_path / 'model.zip'}", tmp_path / "model.safetensors":
        assert compute_mean_reward(load_policy(name), n_users=30) == pytest.approx(expected, abs=1e-3)
