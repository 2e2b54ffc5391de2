"""The tensor side of every env: creating states, running rounds, and compiling them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import torch
from torch import Tensor
from torch.nn import functional

from perfrec_env import checks
from perfrec_env.dynamics.guards import has_user_code
from perfrec_env.dynamics.observation import observe
from perfrec_env.dynamics.step import create_initial_state, initialize_behaviours, step
from perfrec_env.envs.actions import convert_action
from perfrec_env.envs.options import resolve_world_and_rules
from perfrec_env.envs.spaces import create_action_space, get_list_length
from perfrec_env.ops import draws, masks, threads
from perfrec_env.ops.compilation import compile_function, require_compiler
from perfrec_env.ops.devices import DeferredErrorFlags, copy_to_device
from perfrec_env.ops.inductor import make_contiguous, store_rows_innermost
from perfrec_env.ops.memory import reserve_heap_memory, retain_freed_memory
from perfrec_env.state import TENSOR_FIELDS, Outcome, State
from perfrec_env.types import Behaviour, Rules
from perfrec_env.worlds.memory_limits import validate_memory
from perfrec_env.worlds.synthetic import SyntheticGenerator
from perfrec_env.worlds.world import World

type Observation = dict[str, Tensor]


class StepResult(NamedTuple):
    """The results of one round.

    Attributes:
        state: The state after the round.
        outcome: The round's outcome.
        metric_values: The reward and then the metrics of `info`, stacked on a first axis.
        observation: The observation of `state`.
    """

    state: State
    outcome: Outcome
    metric_values: Tensor
    observation: Observation


def _run_round(rules: Rules, state: State, action: Tensor) -> tuple[State, Outcome, Tensor]:
    """Return the next state, the outcome and the metric values, which are NaN for a non-finite action."""
    finite_action = action if action.is_cpu else action.nan_to_num()
    state, outcome = step(rules, state, store_rows_innermost(finite_action))
    info_metrics = [metric for metric in rules.metrics.values() if not metric.on_request]
    metric_values = torch.stack([metric.compute_mean(state, outcome, rules) for metric in info_metrics])
    if not action.is_cpu:  # On a CPU, `convert_action` has rejected such an action.
        metric_values = metric_values.where(action.isfinite().flatten(1).all(1), math.nan)
    return state, outcome, metric_values


def _run_static_round(rules: Rules, state: State, action: Tensor) -> tuple[State, Outcome, Tensor]:
    """Make the next state contiguous, but for unchanged masks, so that the same graph accepts it."""

    def normalize_strides(tensor: Tensor) -> Tensor:
        return tensor if tensor is state.mask or tensor is state.start_mask else make_contiguous(tensor)

    next_state, outcome, metric_values = _run_round(rules, state, action)
    return next_state.map(normalize_strides), outcome, metric_values


def _run_and_observe_static_round(rules: Rules, state: State, action: Tensor) -> StepResult:
    next_state, outcome, metric_values = _run_static_round(rules, state, action)
    return StepResult(next_state, outcome, metric_values, observe(rules, next_state))


def _is_compilable(rules: Rules) -> bool:
    """Return whether the round fits one graph of fixed shapes."""
    methods = [getattr(function, "component", function) for function in rules.stages.respond]
    owners = [getattr(method, "__self__", None) for method in methods]
    behaviours = [owner for owner in owners if isinstance(owner, Behaviour)]
    return not rules.full_catalog and all(behaviour.compilable for behaviour in behaviours)


class Engine:
    """Holds what never changes in an env, and computes its states.

    Args:
        world: The env's `world` argument.
        preset: The name of the id whose defaults apply.
        options: The user's options.
        n_envs: The batch size, or None for a single env, which has no batch axis.
        device: Where to compute.
        compile: Whether to compile the round, where it can be.
    """

    def __init__(
        self,
        world: Any,
        preset: str | None,
        options: Mapping[str, Any],
        n_envs: int | None,
        device: torch.device,
        compile: bool,
    ) -> None:
        self.device = device
        self.compile = checks.validate_flag("compile", compile)
        source, rules = resolve_world_and_rules(world, preset, options, n_envs, device)
        self.source = source
        self.rules = rules
        list_length = get_list_length(source, rules)
        validate_memory(source.n_users, source.n_items, source.n_features, list_length, n_envs or 1, device)
        self.batch_shape: tuple[int, ...] = () if n_envs is None else (n_envs,)
        self.action_shape = (*self.batch_shape, *create_action_space(source, rules).shape)
        self.info_metrics = [
            name for name, metric in rules.metrics.items() if not metric.on_request and name != "reward"
        ]
        self._has_user_code = has_user_code(rules)
        self._element_count = (n_envs or 1) * source.n_users * list_length * source.n_features
        self._is_large = self._element_count >= threads.MIN_PARALLEL_ELEMENTS
        if self._is_large and device.type == "cpu":
            reserve_heap_memory(self._element_count)
            row_length = max(list_length, source.n_features)
            retain_freed_memory(self, torch.float32.itemsize * (n_envs or 1) * source.n_users * row_length)
        if compile:
            if not getattr(rules.ranker, "compilable", True):
                raise ValueError(f"The ranker {rules.ranker} runs outside PyTorch. Pass compile=False.")
            require_compiler(device)
            self.compile = _is_compilable(rules)

    @contextmanager
    def inference_context(self) -> Iterator[None]:
        """Disable gradients, and use as many threads as the work's size justifies.

        Inference mode saves a tenth of a small step, but autograd rejects its tensors. It is used only in a
        single env without user code, which returns arrays and copies alone.
        """
        exposes_tensors = self.batch_shape or self._has_user_code
        gradient_mode = torch.no_grad() if exposes_tensors else torch.inference_mode()
        with threads.limit_threads(self._element_count), gradient_mode:
            yield

    def reset(
        self, seeds: Sequence[int] | npt.NDArray[np.uint64], episode_indices: npt.ArrayLike
    ) -> tuple[State, Observation]:
        """Return the state at round 0 of one episode of each seed, and its observation."""
        key = draws.create_episode_keys(seeds, episode_indices).reshape(self.batch_shape)
        state = self.normalize_layout(self._create_state(copy_to_device(key, self.device)))
        return state, self.observe(state)

    def _create_state(self, key: Tensor) -> State:
        if isinstance(self.source, SyntheticGenerator):
            state = create_initial_state(self.rules, *self.source.draw(key), key)
        else:
            state = self._fixed_world_state._replace(key=key)
        if self._has_user_code:  # It might modify tensors that other envs or later episodes share.
            state = state.map(Tensor.clone)
        return initialize_behaviours(self.rules, state)

    @cached_property
    def _fixed_world_state(self) -> State:
        world = self.source
        assert isinstance(world, World)
        features = torch.tensor(world.item_features, device=self.device)
        preferences = torch.tensor(world.preferences, device=self.device)
        key = torch.zeros(self.batch_shape, dtype=torch.int64, device=self.device)
        if self.rules.full_catalog:
            labels = features.new_zeros(world.n_users, self.rules.k)
            mask = masks.create_full_mask(labels.shape, self.device)
            return create_initial_state(self.rules, features, preferences, labels.long(), mask, key, labels)
        candidates = torch.tensor(world.candidates, device=self.device).long()
        mask = torch.tensor(world.candidate_mask, device=self.device)
        if world.candidate_mask.all():
            mask = masks.create_full_mask(mask.shape, self.device)
        return create_initial_state(self.rules, features, preferences, candidates, mask, key)

    def validate_action(self, action: Any) -> Tensor:
        """Convert a user's action for `step`.

        Args:
            action: An array, a tensor or nested lists.

        Returns:
            A contiguous tensor on the env's device.

        Raises:
            ValueError: If the action is invalid, or if an earlier action on a GPU was not finite.
        """
        on_cpu = self.device.type == "cpu"
        if not on_cpu and (env_indices := self._invalid_action_flags.pop_indices()):
            raise ValueError(
                f"An earlier action was not finite in envs {env_indices}, so that round's rewards were NaN. "
                "Pass finite numbers, and reset those envs."
            )
        tensor = convert_action(action, self.rules, self.action_shape, self.source.n_items, on_cpu)
        if tensor.device != self.device:
            tensor = copy_to_device(tensor, self.device)
        return tensor.contiguous()

    @cached_property
    def _invalid_action_flags(self) -> DeferredErrorFlags:
        return DeferredErrorFlags(math.prod(self.batch_shape), self.device)

    def step(self, state: State, action: Tensor) -> StepResult:
        """Run one round.

        Args:
            state: A state from `reset`, `normalize_layout` or an earlier step.
            action: A result of `validate_action`.

        Returns:
            The round's results.

        Raises:
            ValueError: If the reward or a metric is not finite.
        """
        result = self._round_function(state, action)
        metric_values = result.metric_values
        # On a GPU this check would synchronise, and built-in components don't need it.
        should_check = metric_values.is_cpu or (self._has_user_code and bool(action.isfinite().all()))
        if should_check and not math.isfinite(metric_values.sum().item()):
            metric_index = int((~metric_values.isfinite()).nonzero()[0, 0])
            name = ["reward", *self.info_metrics][metric_index]
            raise ValueError(
                f"The {name} is not finite, so the round was discarded. Check that your own functions "
                "return finite values, also for padding."
            )
        if not action.is_cpu:
            self._invalid_action_flags.set(metric_values[0].isnan())
        return result

    def observe(self, state: State) -> Observation:
        """Return the observation of `state`."""
        return observe(self.rules, state)

    def _compile_function[Function: Callable[..., Any]](self, function: Function) -> Function:
        return compile_function(
            function, skip_checks=not self._has_user_code, single_threaded=not self._is_large
        )

    @cached_property
    def _round_function(self) -> Callable[[State, Tensor], StepResult]:
        """The round and its observation. Without user code, both are one graph."""
        rules = self.rules
        if self.compile and not self._has_user_code:
            return partial(self._compile_function(_run_and_observe_static_round), rules)
        run_round = self._compile_function(_run_static_round) if self.compile else _run_round

        def run_and_observe_round(state: State, action: Tensor) -> StepResult:
            next_state, outcome, metric_values = run_round(rules, state, action)
            return StepResult(next_state, outcome, metric_values, observe(rules, next_state))

        return run_and_observe_round

    @cached_property
    def _changing_fields(self) -> list[str]:
        """The tensor fields of `State` that a round replaces."""
        if self._has_user_code:
            return list(TENSOR_FIELDS)
        state = self._create_state(torch.zeros(self.batch_shape, dtype=torch.int64, device=self.device))
        next_state, _ = step(self.rules, state, torch.ones(self.action_shape, device=self.device))
        return [name for name in TENSOR_FIELDS if getattr(next_state, name) is not getattr(state, name)]

    def normalize_layout(self, state: State) -> State:
        """Give `state` the shapes and strides that a step returns, so that one graph serves every round."""
        if not self.compile:
            return state
        # The graph treats aliased inputs as one, so fields that will diverge must not alias at the start.
        batched_state = state.expand_to_batch()
        contiguous = torch.contiguous_format
        fields = {
            name: getattr(batched_state, name).clone(memory_format=contiguous)
            for name in self._changing_fields
        }
        memory = {name: value.clone(memory_format=contiguous) for name, value in state.memory.items()}
        return state._replace(memory=memory, **fields)

    def __getstate__(self) -> dict[str, Any]:
        unpicklable_names = ("_round_function", "_invalid_action_flags")
        return {name: value for name, value in vars(self).items() if name not in unpicklable_names}


def select_states(is_new: Tensor, new_state: State, old_state: State) -> State:
    """Combine two batches of states. A tensor that all envs share stays shared.

    Args:
        is_new: A mask `[B]` of the envs that take `new_state`.
        new_state: States at reset.
        old_state: The current states. A memory entry may have grown along its last axis, in which case the
            new one is padded with leading zeros.

    Returns:
        The combined batch.
    """

    def select_tensor(new: Tensor, old: Tensor, batched: Tensor) -> Tensor:
        if new.ndim == old.ndim < batched.ndim:
            return new
        if new.shape[-1] < old.shape[-1]:
            new = functional.pad(new, (old.shape[-1] - new.shape[-1], 0))
        return torch.where(is_new.reshape(-1, *[1] * (batched.ndim - 1)), new, old)

    return new_state.map(select_tensor, old_state, new_state.expand_to_batch())
