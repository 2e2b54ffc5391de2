"""The Gymnasium contract of the single env, for every id."""

import math
import pickle
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env, data_equivalence

import perfrec_agents
from perfrec_env import PerformativeRecEnv
from perfrec_env.relevance.fitted import LearnedRelevance
from perfrec_env.relevance.labels import exponential_dot

TOP_K = "perfrec/SyntheticTopK-v0"


def sample_actions(env, count, seed=0):
    rng = np.random.default_rng(seed)
    shape = (count, *env.action_space.shape)
    if env.action_space.dtype == np.int64:
        return rng.integers(env.action_space.high, size=shape)
    return rng.uniform(-1, 1, shape).astype(np.float32)


@pytest.mark.filterwarnings("error", "ignore:.*out of date")  # Gymnasium says so of any v0 with a v1.
def test_check_env_passes_without_a_warning(make_any):
    check_env(make_any().unwrapped)


def test_an_episode_has_the_documented_types():
    env = gym.make(TOP_K, horizon=3)
    env.reset(seed=0)
    for round, action in enumerate(sample_actions(env, 3), start=1):
        observation, reward, terminated, truncated, info = env.step(action.astype(np.float64) * 5)
        assert observation in env.observation_space
        assert observation["progress"] == pytest.approx(round / 3)
        assert type(reward) is float
        assert terminated is (round == 3)
        assert truncated is False
        assert reward == pytest.approx(info["ndcg"] + info["diversity"]) == info["user_rewards"].mean()


def test_hidden_labels_are_zero_and_revealed_ones_are_resampled_and_noisy():
    env = PerformativeRecEnv(preset="SyntheticTopK")
    first = env.reset(seed=0)[0]
    second = env.step(sample_actions(env, 1)[0])[0]
    revealed = second["label_mask"]
    assert (revealed.sum(1) == 30).all()
    assert (first["label_mask"] & revealed).mean() == pytest.approx(0.75**2, abs=0.02)
    assert not second["labels"].view(np.int32)[~revealed].any()
    noise = (second["labels"] - env.state.labels.numpy())[revealed]
    assert (noise.mean(), noise.std()) == pytest.approx((0, 0.1), abs=0.005)


@pytest.mark.parametrize(
    "options", [{}, {"world_seed": 0}, {"preset": "SyntheticTopK", "exit_threshold": 0.3}]
)
def test_actions_and_results_share_no_memory_with_the_state(options):
    env = PerformativeRecEnv(**options)
    reference_env = PerformativeRecEnv(**options)
    for _ in range(2):
        results = env.reset(seed=0)
        expected = reference_env.reset(seed=0)
        for action in sample_actions(env, 3):
            assert data_equivalence(results, expected, exact=True)
            for array in (*results[0].values(), results[-1].get("user_rewards", np.zeros(1))):
                assert not any(np.shares_memory(array, field.numpy()) for field in env.state[:-1])
                array.fill(1)
            expected = reference_env.step(action.copy())
            results = env.step(action)
            action.fill(0)


def test_pickling_mid_episode_resumes_exactly(make_any):
    env = make_any(horizon=3, drift_rate=0.1, exit_threshold=0.3)
    env.reset(seed=3)
    first, *rest = sample_actions(env, 3)
    env.step(first)
    copy = pickle.loads(pickle.dumps(env))
    for action in rest:
        assert data_equivalence(env.step(action), copy.step(action), exact=True)
    assert data_equivalence(env.reset(), copy.reset(), exact=True)


def test_each_reset_samples_a_world_unless_world_seed_is_set():
    def get_initial_features(**options):
        env = PerformativeRecEnv(**options)
        return [env.reset(seed=seed)[0]["item_features"].tobytes() for seed in (0, None, 1, 0)]

    assert len(set(get_initial_features())) == 3
    assert set(get_initial_features(world_seed=0)) == {get_initial_features()[0]}


def test_each_ids_trajectory_is_pinned(make_any):
    """A change here needs a new version of the id."""
    # Training rounds differently on each processor, so the paper's network gives way to synthetic labels.
    env = make_any(horizon=3)
    if isinstance(env.unwrapped.rules.relevance_fn, LearnedRelevance):
        env = make_any(horizon=3, relevance_fn=exponential_dot)
    env.reset(seed=0)
    steps = [env.step(action) for action in sample_actions(env, 3)]
    labels = steps[-1][0]["labels"]
    actual = [reward for _, reward, *_ in steps] + [float((labels * np.arange(labels.shape[1])).mean())]
    assert actual == pytest.approx(PINNED[env.spec.id], abs=1e-4)


PINNED = {
    "perfrec/Synthetic-v0": [1.15689, 1.12946, 1.15156, 7.48913],
    "perfrec/SyntheticTopK-v0": [0.96513, 0.98684, 0.98747, 15.79978],
    "perfrec/Tiny-v0": [1.04202, 1.015, 0.95089, 1.39412],
    "perfrec/SlowCreators-v0": [0.03836, 0.03586, 0.02326, 0.0918],
    "perfrec/Niches-v0": [0.13166, 0.11823, 0.11304, 0.27019],
    "perfrec/Clicks-v0": [0.07172, 0.14484, 0.12287, 0.33177],
    "perfrec/Competition-v0": [0.17107, 0.11709, 0.16164, 0.21261],
    "perfrec/MovieLens-v0": [1.05301, 1.02823, 0.97378, 5.28989],
    "perfrec/Yelp-v0": [1.11068, 1.09263, 1.10918, 8.00791],
    "perfrec/MovieLens-v1": [1.28381, 1.20338, 1.13674, 3.30655],
    "perfrec/Yelp-v1": [1.14044, 1.13009, 1.1809, 3.29955],
    "perfrec/Platform-v0": [0.51671, 0.51981, 0.51824, 0.058],
}

INVALID_ACTIONS = [
    (np.ones((2, 200)), r"shape \(2, 200\), not \(200, 2\). Transpose"),
    (np.ones(400), r"shape \(400,\), not \(200, 2\)"),
    (np.ones((1, 200, 2)), "shape"),
    (np.where(np.arange(400).reshape(200, 2) == 7, np.nan, 1), r"action\[3, 1\] is nan"),
    (np.full((200, 2), np.inf, np.float32), "is inf"),
    (np.full((200, 2), "1"), "Pass numbers"),
    ([[1, 2], [3]], "differ in length"),
    (None, "Pass numbers"),
]


@pytest.mark.parametrize(("action", "message"), INVALID_ACTIONS)
def test_invalid_action_raises_and_changes_nothing(action, message):
    env = PerformativeRecEnv()
    reference_env = PerformativeRecEnv()
    env.reset(seed=0)
    reference_env.reset(seed=0)
    with pytest.raises(ValueError, match=message):
        env.step(action)
    good = sample_actions(env, 1)[0]
    assert data_equivalence(env.step(good), reference_env.step(good), exact=True)


def test_step_outside_an_episode_raises():
    env = PerformativeRecEnv(horizon=1)
    with pytest.raises(ResetNeeded, match="Call reset"):
        env.step(sample_actions(env, 1)[0])
    env.reset()
    env.step(sample_actions(env, 1)[0])
    with pytest.raises(ResetNeeded, match="ended after 1"):
        env.step(sample_actions(env, 1)[0])


INVALID_COMPONENTS = [
    ({"diversity_fn": lambda items, weights: weights.sum(-1) * math.nan}, "not finite"),
    ({"creators": lambda state, *_: state.features * 2}, "unit"),
    ({"creators": lambda state, *_: state.features * math.nan}, "unit"),
    ({"creators": lambda state, *_: state.features[..., :1]}, "shape"),
    ({"ranker": lambda scores, *_: scores.argsort(-1), "k": 3}, r"ranker returned shape \(200, 10\)"),
    ({"ranker": lambda scores, *_: scores.long() * 0}, "distinct candidate indices"),
    ({"ranker": lambda scores, *_: scores.long() * 0 - 1}, "only once a list has run out"),
    ({"diversity_fn": lambda items, weights: weights.sum()}, r"diversity_fn returned shape \(\)"),
    ({"updates": [lambda *_: None]}, "returned a NoneType"),
    ({"updates": [lambda state, *_: state._replace(features=state.features * 2)]}, "unit"),
]


@pytest.mark.parametrize(("options", "message"), INVALID_COMPONENTS)
def test_invalid_component_raises_and_changes_nothing(options, message):
    env = PerformativeRecEnv(**options)
    env.reset()
    with pytest.raises(ValueError, match=message):
        env.step(sample_actions(env, 1)[0])
    assert env.state.round == 0


def test_in_place_update_does_not_affect_later_episodes():
    def remove_first_candidate(state, outcome, rules):
        state.mask[..., 0] = False
        return state

    env = PerformativeRecEnv(world_seed=0, updates=[remove_first_candidate])
    env.reset()
    assert not env.step(sample_actions(env, 1)[0])[0]["candidate_mask"].all()
    assert env.reset()[0]["candidate_mask"].all()


def test_numpy_scalars_reversed_arrays_and_float64_default_are_accepted():
    torch.set_default_dtype(torch.float64)
    try:
        sizes = {"n_users": np.int64(3), "n_items": np.int64(40), "n_candidates": np.int64(40)}
        env = PerformativeRecEnv(**sizes, alpha=np.linspace(0, 2, 40)[::-1], k=np.int32(5))
        gradient_env = PerformativeRecEnv(**sizes, creators="gradient")
        gradient_env.reset(seed=0)
        assert gradient_env.step(gradient_env.action_space.sample())[0] in gradient_env.observation_space
        observation = env.reset(seed=np.int64(1))[0]
        planner, *others = (perfrec_agents.make(name, env) for name in ("planner", "strategic", "pretrained"))
        for agent in planner, planner, *others:
            observation = env.step(agent.act(observation)[::-1])[0]
            assert observation in env.observation_space
    finally:
        torch.set_default_dtype(torch.float32)


INVALID_OPTIONS = [
    ({"alhpa": 1}, "Unknown option 'alhpa'. Did you mean 'alpha'"),
    ({"alpha": -1}, "alpha=-1 is not allowed"),
    ({"alpha": math.nan}, "alpha=nan"),
    ({"alpha": "1"}, "alpha='1'"),
    ({"alpha": [1, 2]}, r"shape \(2,\).*\(200,\)"),
    ({"k": 0}, "k=0 .* at least 1"),
    ({"k": 2.5}, "k=2.5"),
    ({"horizon": 0}, "horizon=0"),
    ({"diversity_weight": math.inf}, "diversity_weight=inf"),
    ({"ranker": "best"}, "Choose from: top_k"),
    ({"reward_ndcg": "both"}, "after, before"),
    ({"render_mode": "ansi"}, "rgb_array"),
    ({"n_candidates": 201}, "Lower n_candidates"),
    ({"swaps": 3}, "graph='blocks'"),
    ({"graph": "blocks", "n_items": 201}, "multiple"),
    ({"data_path": "x"}, "Unknown option 'data_path'"),
    ({"n_users": 10**9}, r"would need about [\d,.]+ GB"),
    ({"n_users": 10**9, "world_seed": 0}, "would need about"),
    ({"ranker": "max_flow", "compile": True}, "compile=False"),
]


@pytest.mark.filterwarnings("ignore:.*render_mode")
@pytest.mark.parametrize(("options", "message"), INVALID_OPTIONS)
def test_invalid_option_raises_with_its_fix(options, message):
    with pytest.raises(ValueError, match=message):
        gym.make(TOP_K, **options)


def test_compile_without_a_compiler_raises():
    with (
        torch._inductor.config.patch({"cpp.cxx": (None, "no-such-compiler")}),
        pytest.raises(ValueError, match=r"C\+\+ compiler"),
    ):
        PerformativeRecEnv(compile=True)


def test_frames_follow_the_episode(make_any):
    env = make_any(render_mode="rgb_array")
    env.reset(seed=0)
    first = env.render()
    env.step(sample_actions(env, 1)[0])
    assert (first.shape, first.dtype) == ((368, 720, 3), np.uint8)
    assert (env.render() != first).any()
    env.reset(seed=0)
    np.testing.assert_array_equal(env.render(), first)


def test_extreme_actions_keep_items_on_the_sphere_and_observations_in_their_space():
    env = PerformativeRecEnv(
        n_users=6, n_items=8, n_candidates=4, k=2, alpha=0.5, label_noise=1, horizon=1000
    )
    rng = np.random.default_rng(0)
    env.reset(seed=0)
    for _ in range(1000):
        observation = env.step(rng.choice([0, 1, -1, 1e-44, 3e38, -3e38, 0.3], (6, 2)).astype(np.float32))[0]
        assert observation in env.observation_space
        np.testing.assert_allclose(np.linalg.norm(observation["item_features"], axis=1), 1, atol=1e-6)


def test_stepping_loads_nothing_heavy_and_leaves_global_state_alone():
    program = """
import sys, gymnasium, numpy, torch
state = lambda: (torch.get_num_threads(), torch.get_rng_state().tolist(), [*numpy.random.get_state()[1]])
before = state()
import perfrec_env
env = gymnasium.make("perfrec/SyntheticTopK-v0")
env.reset()
env.step(env.action_space.sample())
assert state() == before
heavy = {"pandas", "matplotlib", "scipy", "duckdb", "networkx", "stable_baselines3"} & set(sys.modules)
assert not heavy, heavy
"""
    subprocess.run([sys.executable, "-c", program], check=True)
