"""Creates the env and the policy of an evaluation episode. Every command evaluates through this module."""

import annotationlib
import copy
import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import perfrec_agents
from perfrec_agents.base import RegisteredAgent
from perfrec_agents.public_rules import create_public_rules
from perfrec_agents.recommenders import Recommender, RecommenderAgent
from perfrec_bench.evaluation.agent_specs import AgentSpec, resolve_agent
from perfrec_bench.evaluation.episodes import EpisodeRunner
from perfrec_bench.evaluation.policies import prepare_policy
from perfrec_bench.evaluation.process_state import isolate_process_state
from perfrec_bench.evaluation.public_views import PublicEnv, PublicVectorEnv, copy_data
from perfrec_bench.evaluation.scenarios import apply_entry_options
from perfrec_bench.evaluation.training_envs import TrainingEnv, TrainingVectorEnv, derive_policy_seed
from perfrec_bench.plans.plan import Entry
from perfrec_env import PerformativeRecEnv, PerformativeRecVectorEnv, checks


@contextmanager
def open_episode(
    options: Mapping[str, Any], entry: Entry, seed: int, spec: AgentSpec | None = None
) -> Iterator[EpisodeRunner]:
    """Set up the episode of one entry and one seed, as the benchmark does.

    Args:
        options: The env options from `open_scenario`.
        entry: The entry.
        seed: The episode seed.
        spec: The entry's spec, if it is already resolved.

    Yields:
        A runner, to be used inside the block. Its env is a single env or a vector env of size 1.

    Raises:
        ValueError: If the entry is a directory of several saved policies, or does not fit the env.
    """
    seed = checks.validate_integer("seed", seed, 0)
    specs = resolve_agent(entry.agent) if spec is None else [spec]
    if len(specs) > 1:
        raise ValueError(f"{entry.agent} holds {len(specs)} training runs. Pass one of them.")
    spec, env_options = apply_entry_options(options, entry, specs[0])
    with open_batch(spec, env_options, [seed], entry.options) as runner:
        yield runner


@contextmanager
def open_batch(
    spec: AgentSpec,
    env_options: Mapping[str, Any],
    seeds: Sequence[int],
    agent_options: Mapping[str, Any],
    device: str | None = None,
) -> Iterator[EpisodeRunner]:
    """Set up one episode for each seed, inside `isolate_process_state`.

    Args:
        spec: From `apply_entry_options`.
        env_options: From `apply_entry_options`.
        seeds: The episode seeds. Only built-in agents and saved policies take more than one.
        agent_options: The keyword arguments of the agent or factory.
        device: The device of the env's tensors, or None for NumPy arrays. A policy that takes single
            observations always runs on a single env, on the CPU.

    Yields:
        A runner, to be used inside the block.
    """
    with isolate_process_state(derive_policy_seed(seeds[0])):
        env_seed: int | list[int]
        if _is_batched(spec):
            env_options = {**env_options, "num_envs": len(seeds), "device": device}
            env: Any = PerformativeRecVectorEnv(**copy_data(env_options))
            env_seed = list(seeds)
        else:
            env = PerformativeRecEnv(**copy_data(env_options))
            (env_seed,) = seeds
        policy = _create_policy(spec, env, env_options, env_seed, copy_data(agent_options))
        privileged = spec.privileged or spec.has_state_access or getattr(policy, "privileged", False) is True
        yield EpisodeRunner(prepare_policy(policy, env, seeds), env, seeds, privileged)


def _is_batched(spec: AgentSpec) -> bool:
    if spec.agent_type == "factory":
        return _is_agent_class(spec.source) or bool(getattr(spec.source, "batched", False))
    return spec.agent_type != "instance"


def _is_agent_class(factory: Any) -> bool:
    return isinstance(factory, type) and issubclass(factory, RegisteredAgent)


def _create_policy(
    spec: AgentSpec,
    env: Any,
    env_options: Mapping[str, Any],
    env_seed: int | list[int],
    agent_options: Mapping[str, Any],
) -> Any:
    if spec.agent_type == "built-in":
        return perfrec_agents.make(spec.source, env, env_seed, **agent_options)
    if spec.agent_type == "instance":
        return spec.source
    if spec.agent_type == "saved":
        return copy.deepcopy(spec.source)

    factory = spec.source
    if spec.run_name:
        agent_options = {**agent_options, "run": spec.run_argument}
    is_vector = isinstance(env_seed, list)
    policy_seed = (
        [derive_policy_seed(seed) for seed in env_seed]
        if isinstance(env_seed, list)
        else derive_policy_seed(env_seed)
    )
    if _is_agent_class(factory):
        return factory(create_public_rules(env.rules), policy_seed, **agent_options)
    if isinstance(factory, type) and issubclass(factory, Recommender):
        return RecommenderAgent(env, factory, policy_seed, **agent_options)
    if spec.privileged:
        return _call_factory(factory, env, env_seed, agent_options)
    factory_env: Any
    if env.world is None:
        training_env_class = TrainingVectorEnv if is_vector else TrainingEnv
        factory_env = training_env_class(policy_seed, **copy_data(env_options))
    else:
        public_env_class = PublicVectorEnv if is_vector else PublicEnv
        factory_env = public_env_class(env, env_seed)
    return _call_factory(factory, factory_env, policy_seed, agent_options)


def _call_factory(factory: Any, env: Any, seed: int | list[int], agent_options: Mapping[str, Any]) -> Any:
    env.action_space.seed(seed[0] if isinstance(seed, list) else seed)
    # The annotations may name types that are imported under TYPE_CHECKING only.
    signature = inspect.signature(factory, annotation_format=annotationlib.Format.FORWARDREF)
    seed_argument = {"seed": seed} if "seed" in signature.parameters else {}
    try:
        signature.bind(env, **seed_argument, **agent_options)
    except TypeError as error:
        error.add_note("A factory takes the env, and optionally `seed`, and returns the policy.")
        raise
    return factory(env, **seed_argument, **agent_options)
