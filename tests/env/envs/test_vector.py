import pickle

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode

from perfrec_env import PerformativeRecEnv, PerformativeRecVectorEnv

TOP_K = "perfrec/SyntheticTopK-v0"
SMALL = {"n_users": 9, "n_items": 20, "n_candidates": 6, "k": 3, "horizon": 3}
EXTRAS = {
    "exit_threshold": 0.6,
    "entry_rate": 0.7,
    "drift_rate": 0.1,
    "boredom": True,
    "boredom_threshold": 2,
}
CREATOR_MODEL_OPTIONS = {
    "best_response": {"audience": "clicked", "feedback": "clicks", "action": "embeddings", **EXTRAS},
    "gradient": {"creators": "gradient", "feedback": "shown", "choice_top_k": 3, "welfare_weight": 1},
    "better_response": {
        "creators": "better_response",
        "payment": "backward",
        "creator_steps": 2,
        "world_seed": 0,
    },
    "menu": {"creators": "menu", "payment": "engagement", "alpha": [0, 0.01] * 10, **EXTRAS},
    "bandit": {
        "creators": "bandit",
        "payment": "log_sum_exp",
        "world_seed": 0,
        "exit_threshold": 0.6,
        "entry_rate": 1,
    },
    "follow_audience": {"creators": "follow_audience", "world_seed": 0},
}


def make_small_options(options):
    return SMALL | ({} if "feedback" in options else {"labels_per_user": 4}) | options


def rotate_preferences(state, outcome, rules):
    return state._replace(preferences=state.preferences.roll(1, -1))


def assert_close(actual, expected):
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        actual = [actual[name] for name in expected]
        expected = list(expected.values())
    if expected is None:
        assert actual is None
    elif isinstance(expected, tuple | list) or np.asarray(expected).dtype == object:
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair)
    else:
        np.testing.assert_allclose(
            np.asarray(actual, float), np.asarray(expected, float), atol=1e-5, strict=True
        )


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"world_seed": 1},
        {"world_seed": 1, "updates": [rotate_preferences]},
        {"world_seed": 1, "drift_rate": 0.2, "exit_threshold": 0.4},
        *CREATOR_MODEL_OPTIONS.values(),
    ],
)
def test_envs_match_single_envs_across_episode_ends(mode, options):
    native = gym.make_vec(TOP_K, 3, autoreset_mode=mode, **make_small_options(options))
    singles = gym.make_vec(TOP_K, 3, "sync", {"autoreset_mode": mode}, **make_small_options(options))
    assert isinstance(native, PerformativeRecVectorEnv)
    assert native.metadata["autoreset_mode"] is native.autoreset_mode is mode
    assert_close(native.reset(seed=5), singles.reset(seed=5))
    for index, action in enumerate(np.random.default_rng(0).normal(size=(16, 3, 9, 8))):
        result = native.step(action)
        assert_close(result, singles.step(action))
        assert result[0] in native.observation_space
        # From step 7 on, the envs are in different rounds.
        mask = np.array([False, True, False]) if index == 6 else result[2] & (mode is AutoresetMode.DISABLED)
        if mask.any():
            assert_close(*(envs.reset(options={"reset_mask": mask.copy()}) for envs in (native, singles)))


@pytest.mark.parametrize("seed", range(18))
def test_random_step_limits_and_partial_resets_match_sync_vector_env(seed):
    rng = np.random.default_rng(seed)
    mode = list(AutoresetMode)[seed % 3]
    options = SMALL | {"horizon": int(rng.integers(1, 5)), "max_episode_steps": int(rng.integers(1, 6))}
    native = gym.make_vec(TOP_K, 3, autoreset_mode=mode, **options)
    singles = gym.make_vec(TOP_K, 3, "sync", {"autoreset_mode": mode}, **options)
    assert_close(native.reset(seed=seed), singles.reset(seed=seed))
    for action in rng.normal(size=(14, 3, 9, 8)):
        result = native.step(action)
        assert_close(result, singles.step(action))
        mask = rng.random(3) < 0.15
        if mode is AutoresetMode.DISABLED:
            mask |= result[2] | result[3]
        if mask.any():
            assert_close(*(envs.reset(options={"reset_mask": mask.copy()}) for envs in (native, singles)))


def test_the_mode_is_per_instance():
    PerformativeRecVectorEnv(autoreset_mode="SameStep")
    assert PerformativeRecVectorEnv().metadata["autoreset_mode"] is AutoresetMode.NEXT_STEP


@pytest.mark.parametrize(
    "options",
    [
        {"n_items": 60},
        {"n_features": 2, "world_seed": 0, "ranker": "random"},
        *CREATOR_MODEL_OPTIONS.values(),
    ],
)
@pytest.mark.compiles
def test_compiled_matches_eager_in_one_graph_across_resets(options):
    eager, compiled = (
        gym.make_vec(TOP_K, 3, compile=compile, **make_small_options(options)) for compile in (False, True)
    )
    assert_close(compiled.reset(seed=0), eager.reset(seed=0))
    with torch._dynamo.config.patch(error_on_recompile=True):
        for index, action in enumerate(np.random.default_rng(0).normal(size=(14, 3, 9, 8))):
            action = action[..., : eager.action_space.shape[-1]]
            assert_close(compiled.step(action), eager.step(action))
            if index == 5:
                for envs in eager, compiled:
                    envs.reset(options={"reset_mask": np.array([True, False, False])})


@pytest.mark.parametrize(
    "options",
    [
        {"n_users": 150, "k": 4},
        {
            "n_users": 120,
            "n_items": 200,
            "n_candidates": 200,
            "n_features": 4,
            "k": 2,
            "labels_per_user": None,
        },
    ],
    ids=["short lists", "complete lists"],
)
@pytest.mark.compiles
def test_a_large_compiled_batch_matches_eager(options):
    eager, compiled = (
        gym.make_vec(TOP_K, 3, compile=compile, horizon=2, **options) for compile in (False, True)
    )
    assert_close(compiled.reset(seed=0), eager.reset(seed=0))
    with torch._dynamo.config.patch(error_on_recompile=True):
        for action in np.random.default_rng(0).normal(size=(4, *eager.action_space.shape)):
            assert_close(compiled.step(action), eager.step(action))


@pytest.mark.compiles
def test_a_compiled_update_may_start_a_memory_of_its_own():
    def remember_reward(state, outcome, rules):
        return state.remember(last_reward=outcome.reward)

    env = gym.make("perfrec/Tiny-v0", compile=True, updates=[remember_reward])
    env.reset(seed=0)
    reward = env.step(np.ones(env.action_space.shape, np.float32))[1]
    assert env.unwrapped.state.memory["last_reward"].item() == reward


@pytest.mark.compiles
def test_a_compiled_single_env_matches_eager_and_pickles():
    eager = PerformativeRecEnv(horizon=2)
    compiled = PerformativeRecEnv(horizon=2, compile=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for seed in range(2):
            assert_close(compiled.reset(seed=seed), eager.reset(seed=seed))
            for action in np.random.default_rng(seed).normal(size=(2, 200, 2)):
                transition = compiled.step(action)
                assert_close(transition, eager.step(action))
                for array in transition[0].values():
                    array.fill(0)  # The observation must share no memory with the state.
    assert_close(pickle.loads(pickle.dumps(compiled)).reset(), eager.reset())


def test_alpha_and_diversity_weight_may_differ_by_env():
    envs = gym.make_vec(TOP_K, 2, alpha=[[0.1], [2]], diversity_weight=[0, 3], **SMALL)
    envs.reset(seed=0)
    action = np.random.default_rng(0).normal(size=(2, 9, 8))
    for index, reward in enumerate(envs.step(action)[1]):
        env = gym.make(TOP_K, alpha=[0.1, 2][index], diversity_weight=[0, 3][index], **SMALL)
        env.reset(seed=index)
        assert reward == pytest.approx(env.step(action[index])[1], abs=1e-5)


@pytest.mark.parametrize(
    "device",
    ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))],
)
def test_tensors_stay_on_the_device_and_agree_with_numpy(device):
    arrays = gym.make_vec(TOP_K, 2, **SMALL)
    tensors = gym.make_vec(TOP_K, 2, device=device, **SMALL)
    arrays.reset(seed=0)
    tensors.reset(seed=0)
    for action in np.random.default_rng(0).normal(size=(5, 2, 9, 8)):
        actual = tensors.step(torch.tensor(action, device=device))
        assert all(tensor.device.type == device for tensor in torch.utils._pytree.tree_leaves(actual))
        assert_close(torch.utils._pytree.tree_map(torch.Tensor.cpu, actual), arrays.step(action))


def test_pickled_env_resumes_and_renders_a_frame_for_each_env():
    envs = gym.make_vec(TOP_K, 2, render_mode="rgb_array", **SMALL)
    envs.reset()
    action = envs.action_space.sample()
    envs.step(action)
    copy = pickle.loads(pickle.dumps(envs))
    for _ in range(4):
        assert_close(copy.step(action), envs.step(action))
    assert [frame.shape for frame in envs.render()] == [(368, 720, 3)] * 2


def test_invalid_calls_raise():
    envs = PerformativeRecVectorEnv(2, autoreset_mode=AutoresetMode.DISABLED, horizon=1)
    action = envs.action_space.sample()
    with pytest.raises(ResetNeeded):
        envs.step(action)
    with pytest.raises(ValueError, match="3 seeds for 2 envs"):
        envs.reset(seed=[1, 2, 3])
    envs.reset()
    with pytest.raises(ValueError, match=r"not \(2, 200, 2\)"):
        envs.step(action[0])
    with pytest.raises(ValueError, match="Pass 2 booleans"):
        envs.reset(options={"reset_mask": [0, 1]})
    envs.step(action)
    with pytest.raises(ResetNeeded, match=r"Envs \[0, 1\] have ended"):
        envs.step(action)
    with pytest.raises(ValueError, match="device='nowhere'"):
        PerformativeRecVectorEnv(device="nowhere")


def test_a_batch_large_enough_for_chunks_matches_a_single_env():
    envs = gym.make_vec(TOP_K, 70)
    env = gym.make(TOP_K)
    envs.reset(seed=0)
    env.reset(seed=69)
    action = np.random.default_rng(0).normal(size=(70, 200, 8))
    observations, rewards, *_ = envs.step(action)
    assert_close(
        ({name: value[-1] for name, value in observations.items()}, rewards[-1]), env.step(action[-1])[:2]
    )
