"""A step must never synchronize with a GPU. Meta tensors have no values, so any read of one fails."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import perfrec_env  # noqa: F401 (registers the ids)

TOP_K_ID = "perfrec/SyntheticTopK-v0"
SMALL_OPTIONS = {"n_users": 9, "n_items": 60, "n_candidates": 6, "k": 3, "horizon": 3}
COMPILED_NAMES = ("Synthetic", "SyntheticTopK", "SlowCreators")
OTHER_NAMES = ("Tiny", "Knobs", "Niches", "Clicks", "Competition")
BEHAVIOUR_OPTIONS = [
    {"world_seed": 0, "vector_reward": True},
    {"n_items": 6, "exposure_temperature": 0.1, "diversity_fn": "beta_entropy"},
    {"exit_threshold": 0.6, "entry_rate": 0.7, "drift_rate": 0.1, "boredom": True},
    {"audience": "clicked", "feedback": "clicks", "action": "scores"},
    {"creators": "gradient", "feedback": "shown", "choice_top_k": 3, "welfare_weight": 1},
    *({"creators": name} for name in ("better_response", "bandit", "follow_audience")),
    *({"ranker": name} for name in ("random", "mmr", "bounded_greedy")),
]
COMPILED_CASES = [(f"perfrec/{name}-v0", {"horizon": 3}) for name in COMPILED_NAMES]
META_CASES = [
    *COMPILED_CASES,
    *((f"perfrec/{name}-v0", {"horizon": 3}) for name in OTHER_NAMES),
    *((TOP_K_ID, SMALL_OPTIONS | options) for options in BEHAVIOUR_OPTIONS),
]
# Making an env reads its per-item costs, which the meta device doesn't allow.
CUDA_CASES = [*META_CASES, (TOP_K_ID, SMALL_OPTIONS | {"alpha": [0.1, 2] * 30})]
SYNCHRONIZING_CASES = [(TOP_K_ID, SMALL_OPTIONS | {"creators": "menu"})]

requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
aten = torch.ops.aten


class ForbidBlockingCopies(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        assert operation is not aten._linalg_check_errors.default
        if operation is aten._to_copy.default and args[0].is_cpu and str(kwargs.get("device")) == "meta":
            assert kwargs.get("non_blocking")
        if operation is aten.copy_.default and args[0].device != args[1].device:
            is_non_blocking = args[2:] == (True,)
            assert is_non_blocking
            return args[0]
        return operation(*args, **kwargs)


class ForbidImplicitHostCopies(TorchFunctionMode):
    """A device tensor must not be created from, or indexed with, Python or NumPy values."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if function in (torch.tensor, torch.as_tensor, torch.Tensor.new_tensor):
            assert result.is_cpu or result is args[0]
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and not args[0].is_cpu:
            indices = args[1] if isinstance(args[1], tuple) else (args[1],)
            assert not any(isinstance(index, list | np.ndarray) for index in indices)
        return result


def step_through_resets(envs, action):
    """Pass an autoreset of all envs, and then autoresets of envs that are out of phase."""
    for index in range(10):
        envs.step(action)
        if index == 4:
            envs.reset(options={"reset_mask": np.array([True, False])})


def assert_steps_never_block(envs, action):
    envs.reset(seed=0)
    with ForbidBlockingCopies(), ForbidImplicitHostCopies():
        step_through_resets(envs, action)
        rewards = envs.step(action)[1]
    assert rewards.is_meta


def start_cuda_envs(env_id, options):
    envs = gym.make_vec(env_id, 2, device="cuda", **options)
    action = torch.ones(envs.action_space.shape, device="cuda")
    envs.reset(seed=0)
    envs.step(action)
    return envs, action


@pytest.mark.parametrize(("env_id", "options"), META_CASES)
def test_step_never_reads_the_device_or_blocks_on_a_copy(env_id, options):
    envs = gym.make_vec(env_id, 2, device="meta", **options)
    assert_steps_never_block(envs, torch.ones(envs.action_space.shape, device="meta"))


def test_same_step_autoreset_with_a_host_action_never_blocks():
    envs = gym.make_vec(TOP_K_ID, 2, device="meta", autoreset_mode=AutoresetMode.SAME_STEP, **SMALL_OPTIONS)
    assert_steps_never_block(envs, np.ones(envs.action_space.shape))


def test_indexing_a_device_tensor_with_a_list_is_detected():
    with ForbidImplicitHostCopies(), pytest.raises(AssertionError):
        torch.ones(3, device="meta")[[0, 2]]


@requires_cuda
@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
@pytest.mark.parametrize(("env_id", "options"), CUDA_CASES)
def test_cuda_reports_no_synchronization(env_id, options):
    envs, action = start_cuda_envs(env_id, options)
    torch.cuda.set_sync_debug_mode("error")
    try:
        step_through_resets(envs, action)
    finally:
        torch.cuda.set_sync_debug_mode("default")


@requires_cuda
@pytest.mark.parametrize(
    ("env_id", "options", "compile"),
    [
        *((*case, False) for case in CUDA_CASES + SYNCHRONIZING_CASES),
        *((*case, True) for case in COMPILED_CASES),
    ],
)
def test_cuda_matches_cpu(env_id, options, compile):
    cpu_envs = gym.make_vec(env_id, 2, device="cpu", **options)
    cuda_envs = gym.make_vec(env_id, 2, device="cuda", compile=compile, **options)
    cpu_envs.reset(seed=0)
    cuda_envs.reset(seed=0)
    for action in torch.tensor(np.random.default_rng(0).normal(size=(6, *cpu_envs.action_space.shape))):
        transitions = cuda_envs.step(action.cuda()), cpu_envs.step(action)
        assert all(tensor.is_cuda for tensor in tree_leaves(transitions[0]))
        actual, expected = tree_map_only(torch.Tensor, lambda tensor: tensor.cpu().double(), transitions)
        torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


@requires_cuda
@pytest.mark.parametrize("env_id", [TOP_K_ID, "perfrec/Knobs-v0"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_cuda_action_gives_nan_reward_and_later_raises(env_id, value):
    envs, action = start_cuda_envs(env_id, SMALL_OPTIONS)
    invalid_action = action.clone()
    invalid_action[1, 0] = value
    assert envs.step(invalid_action)[1].isnan().tolist() == [False, True]
    with pytest.raises(ValueError, match=r"not finite in envs \[1\]"):
        envs.step(action)
    envs.reset()
    assert envs.step(action)[1].isfinite().all()
