"""Resolves an entry's `agent` to a built-in agent, a factory or saved policies."""

import importlib
import os
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from safetensors import SafetensorError, safe_open

from perfrec_agents import AGENTS
from perfrec_agents.compatibility import get_policy_object
from perfrec_agents.recommenders import Recommender
from perfrec_agents.registry import get_action_types
from perfrec_agents.rl.saved import load_policy
from perfrec_bench.evaluation.process_state import isolate_process_state
from perfrec_bench.plans.descriptions import compute_short_file_hash, contains_custom_code, describe_value
from perfrec_bench.plans.plan import AgentSource
from perfrec_env import checks

DEFAULT_ACTION_TYPES = ("embeddings", "scores")
_SB3_PREFIX = "sb3:"


@dataclass(frozen=True)
class AgentSpec:
    """What is needed to create one policy.

    Args:
        agent_type: "built-in", "factory", "saved" (one training run) or "instance" (an existing policy).
        source: The built-in agent's name, the factory, or the policy.
        fingerprint: The hash of a saved policy's file, or a factory's name with the hash of its source file.
        ranker: The env's `ranker` option that the policy needs, if any.
        privileged: Whether it is given the env being evaluated, with its hidden state.
        run_name: The name of its training run: a saved policy's file stem, or `str` of `run_argument`.
        is_custom_code: Whether it runs code that the recorded versions do not identify.
        has_state_access: Whether its entry adds code to the round, which marks results as privileged.
        run_argument: The item of a factory's `training_runs` that is passed to it as `run`.
        action_types: The values of the env option `action` that it supports.
    """

    agent_type: Literal["built-in", "factory", "saved", "instance"]
    source: Any
    fingerprint: str = ""
    ranker: Any = None
    privileged: bool = False
    run_name: str = ""
    is_custom_code: bool = False
    has_state_access: bool = False
    run_argument: Any = None
    action_types: Sequence[str] = DEFAULT_ACTION_TYPES


def resolve_agent(agent: AgentSource) -> list[AgentSpec]:
    """Find, import or load what `agent` names.

    Args:
        agent: As in `Entry`.

    Returns:
        One spec, or one for each saved policy in a directory or each of a factory's `training_runs`.

    Raises:
        FileNotFoundError: If `agent` is a path at which there is no saved policy.
        ValueError: If it is an unknown name, a factory that can't be imported, or a corrupt file.
    """
    if callable(agent):
        return _create_factory_specs(agent)
    if is_import_path(agent):
        return _create_factory_specs(_import_factory(str(agent)))
    if isinstance(agent, os.PathLike) or (isinstance(agent, str) and agent not in AGENTS):
        if Path(agent).exists():
            return [_load_saved_spec(path, path) for path in _list_policy_files(Path(agent))]
        if isinstance(agent, str) and agent.startswith(_SB3_PREFIX):
            return [_load_saved_spec(agent, Path(agent.removeprefix(_SB3_PREFIX)).expanduser())]
        if isinstance(agent, os.PathLike) or os.sep in agent or "." in agent:
            raise FileNotFoundError(
                f"There is no saved policy at {agent}. Check the path, or name code as module:factory."
            )
    name = checks.validate_choice("agent", agent, AGENTS)
    agent_class = AGENTS[name]
    spec = AgentSpec(
        "built-in",
        name,
        ranker=agent_class.ranker,
        privileged=agent_class.privileged,
        is_custom_code=contains_custom_code(agent_class),
        action_types=get_action_types(name),
    )
    return [spec]


def wrap_policy(policy: Any) -> AgentSpec:
    """Return the spec of an existing policy, of any type that `evaluate` accepts."""
    policy_object = get_policy_object(policy)
    ranker = getattr(policy_object, "ranker", None)
    return AgentSpec(
        "instance",
        policy,
        ranker=ranker if isinstance(ranker, str) else None,
        privileged=bool(getattr(policy_object, "privileged", False)),
        is_custom_code=True,
    )


def is_import_path(agent: AgentSource) -> bool:
    """Return whether `agent` has the form `module:factory`."""
    if not isinstance(agent, str):
        return False
    return ":" in agent and not agent.startswith(_SB3_PREFIX) and not Path(agent).exists()


def _create_factory_specs(factory: Callable[..., Any]) -> list[AgentSpec]:
    spec = AgentSpec(
        "factory",
        factory,
        fingerprint=str(describe_value(factory)),
        ranker=getattr(factory, "ranker", None),
        privileged=bool(getattr(factory, "privileged", False)),
        is_custom_code=True,  # Even a partial of perfrec's own code can read a file of weights.
        action_types=_get_factory_action_types(factory),
    )
    if not hasattr(factory, "training_runs"):
        return [spec]
    runs = factory.training_runs
    run_names = {str(run) for run in runs} - {""} if isinstance(runs, list | tuple | range) else set()
    if not run_names or len(run_names) != len(runs):
        raise ValueError(
            f"The factory has training_runs={runs!r}. Set it to a list of distinct paths, names or numbers."
        )
    return [replace(spec, run_name=str(run), run_argument=run) for run in runs]


def _get_factory_action_types(factory: Any) -> tuple[str, ...]:
    if isinstance(factory, type) and issubclass(factory, Recommender):
        return ("slates",)
    action_types = getattr(factory, "action_types", DEFAULT_ACTION_TYPES)
    choices = (*DEFAULT_ACTION_TYPES, "slates")
    if not (isinstance(action_types, list | tuple) and action_types):
        raise ValueError(f"The factory has action_types={action_types!r}. Set it to a list of {choices}.")
    return tuple(checks.validate_choice("action type", name, choices) for name in action_types)


def _import_factory(import_path: str) -> Any:
    importlib.invalidate_caches()
    try:
        # A constant seed gives every process the same module-level random values, such as initial weights.
        with isolate_process_state(seed=0):
            factory = pkgutil.resolve_name(import_path)
    except (Exception, SystemExit) as error:  # Importing runs the user's code.
        raise ValueError(
            f"Can't import the agent {import_path!r} ({type(error).__name__}: {error}). Write "
            "module:factory, without .py, for a module in the working directory or on PYTHONPATH."
        ) from error
    if not callable(factory):
        raise ValueError(
            f"{import_path} is a {type(factory).__name__}. Name a function that takes the env and returns "
            "the policy."
        )
    return factory


def _list_policy_files(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    policy_files = [file for file in sorted(path.glob("*.safetensors")) if not _is_world_file(file)]
    if not policy_files:
        raise FileNotFoundError(
            f"{path} holds no saved policy (*.safetensors). Make one with `perfrec train`."
        )
    return policy_files


def _is_world_file(path: Path) -> bool:
    try:
        with safe_open(path, framework="numpy") as file:
            return "perfrec_world" in (file.metadata() or {})
    except SafetensorError:
        return False  # load_policy reports the error.


def _load_saved_spec(source: str | Path, path: Path) -> AgentSpec:
    policy = load_policy(source)
    return AgentSpec(
        "saved",
        policy,
        fingerprint=compute_short_file_hash(path),
        privileged=policy.privileged,
        run_name=path.stem,
        # An SB3 file holds pickles, which can refer to any code.
        is_custom_code=str(source).startswith(_SB3_PREFIX),
    )
