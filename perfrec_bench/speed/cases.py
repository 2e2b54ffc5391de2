"""The cases whose rates are measured, in groups."""

import importlib.util
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from perfrec_agents.registry import AGENTS, REFERENCE_AGENTS
from perfrec_bench.speed import file_workloads, peers, platform_workloads, workloads
from perfrec_bench.speed.episodes import (
    create_agent_workload,
    create_single_env_workload,
    create_vector_env_workload,
)
from perfrec_bench.speed.timing import Case, Workload
from perfrec_bench.speed.workloads import SKILL_ENV_NAMES, SYNTHETIC_ID, TOP_K_ID
from perfrec_env.ranking import RANKERS

_SIZE_OPTIONS: dict[str, dict[str, Any]] = {
    "small": {},
    "large": {"n_users": 5000, "n_items": 2000, "n_features": 32},
}
_PLATFORM_SIZE_OPTIONS: dict[str, dict[str, Any]] = {"small": {}, "large": {"n_users": 3000, "n_items": 2000}}
_INTERVENTION_OPTIONS = {
    "mmr_weight": 0.5,
    "popularity_penalty": 0.5,
    "exploration_slots": 1,
    "exposure_floor": 0.5,
}
_COMPILE_BY_MODE = {"eager": False, "compiled": True}
_CREATOR_MODELS = ("gradient", "better_response", "menu", "bandit", "follow_audience", "drawn")
_BEHAVIOUR_OPTIONS: dict[str, dict[str, Any]] = {
    "exposure competition": {"exposure_temperature": 0.1},
    "exit": {"exit_threshold": 0.3},
    "drift": {"drift_rate": 0.3},
    "entry": {"exit_threshold": 0.3, "entry_rate": 0.3},
    "boredom": {"boredom": True},
    "welfare in the reward": {"welfare_weight": 1},
    "scores as actions": {"action": "scores"},
    **{f"audience {name}": {"audience": name} for name in ("shown", "clicked")},
    **{f"feedback {name}": {"feedback": name} for name in ("shown", "clicks")},
    **{f"creators {name}": {"creators": name} for name in _CREATOR_MODELS},
}
_RECSIM_OPTIONS: dict[str, Any] = {"n_users": 2000, "n_items": 400, "n_candidates": 400, "k": 3}
"""The sizes of RecSim NG's ecosystem demo."""
_SARDINE_TOP_K_OPTIONS: dict[str, Any] = {"n_items": 1000, "n_candidates": 1000, "n_features": 10}
_YELP_OPTIONS = {"n_users": 236, "n_items": 1520, "n_features": 43, "n_candidates": 20, "alpha": 0.5}
"""The sizes of the paper's experiment on Yelp data."""


def iter_headline_cases() -> Iterator[Case]:
    """Yield the cases that are compared with other libraries and with release 0.1.0."""
    for mode, compile in _COMPILE_BY_MODE.items():
        yield from _iter_headline_cases_of_mode(mode, compile)
    top_10 = partial(create_single_env_workload, SYNTHETIC_ID, **_SARDINE_TOP_K_OPTIONS)
    yield Case("Top 10 of all 1,000 items, eager", "slates", top_10, peers.SARDINE_TOP_K, 4)
    planner = partial(create_agent_workload, TOP_K_ID, "planner")
    yield Case("planner's episode", "episodes", planner, peers.RELEASE_PLANNER, 3, is_slow=True)
    build = file_workloads.create_million_ratings_workload
    yield Case("A world from a million ratings", "builds", build, peers.IMPLICIT_FIT, 1, is_slow=True)
    estimate = workloads.create_estimate_workload
    yield Case("estimate, 300 users, 1,600 items", "estimates", estimate, thread_count=1, is_slow=True)


def _iter_headline_cases_of_mode(mode: str, compile: bool) -> Iterator[Case]:
    create_case = partial(Case, is_slow=compile)
    single_env = partial(create_single_env_workload, SYNTHETIC_ID, compile=compile)
    target_ratio: float = 50 if compile else 20
    yield create_case(
        f"Synthetic, single env, {mode}", "slates", single_env, peers.SARDINE_RERANK, target_ratio
    )
    batch = partial(create_vector_env_workload, SYNTHETIC_ID, 256, compile=compile)
    yield create_case(f"Synthetic, 256 envs, {mode}", "slates", batch, peers.SARDINE_RERANK, 200)
    batch = partial(create_vector_env_workload, TOP_K_ID, 64, compile=compile)
    yield create_case(f"SyntheticTopK, 64 envs, {mode}", "slates", batch, peers.RELEASE_BATCH, 3)
    target_ratio = 2.5 if compile else 1
    for thread_count, peer in peers.RECSIM_BY_THREAD_COUNT.items():
        name = f"Top 3 of all 400 items, threads={thread_count}, {mode}"
        yield create_case(
            name, "slates", partial(single_env, **_RECSIM_OPTIONS), peer, target_ratio, thread_count
        )
    epochs = partial(workloads.create_epoch_workload, 32, "paper", compile)
    yield create_case(f"strategic, batch of 32, {mode}", "world-epochs", epochs, peers.AUTHORS_SYNTHETIC, 100)
    epochs = partial(workloads.create_epoch_workload, 1, "paper_real", compile, **_YELP_OPTIONS)
    yield create_case(f"strategic, 236 users, {mode}", "world-epochs", epochs, peers.AUTHORS_REAL, 200)


def iter_skill_cases() -> Iterator[Case]:
    """Yield the skill ids on one thread, single and batched. `SlowCreators` is compared with a C loop."""
    target_ratios = {"single env, eager": 1 / 50, "single env, compiled": 1 / 10, "256 envs, compiled": 1}
    for env_name, (mode, compile) in itertools.product(SKILL_ENV_NAMES, _COMPILE_BY_MODE.items()):
        env_id = f"perfrec/{env_name}-v0"
        factories = {
            f"single env, {mode}": partial(create_single_env_workload, env_id),
            f"256 envs, {mode}": partial(create_vector_env_workload, env_id, 256),
        }
        for label, factory in factories.items():
            yield Case(
                f"{env_name}, {label}",
                "env-steps",
                partial(factory, count_slates=False, compile=compile),
                peer=peers.C_LOOP if env_name == "SlowCreators" else None,
                target_ratio=target_ratios.get(label),
                thread_count=1,
                is_slow=compile,
            )


def iter_interface_cases() -> Iterator[Case]:
    """Yield every interface, ranker, behaviour and costly metric, at a small and a large size."""
    factories_by_unit: dict[str, dict[str, Callable[..., Workload]]] = {
        "slates": _get_slate_workload_factories(),
        "resets": {"reset": workloads.create_reset_workload},
        "rounds": {
            f"metric {name}": partial(workloads.create_metric_workload, name)
            for name in ("welfare", "nash_gap", "creator_diversity")
        },
        "frames": {"render": workloads.create_render_workload},
        "worlds": {
            "World.from_arrays": file_workloads.create_from_arrays_workload,
            "save and load": file_workloads.create_save_and_load_workload,
        },
        "experiments": {"experiment, 2 seeds": file_workloads.create_experiment_workload},
        "ratings": {"World.from_ratings": file_workloads.create_from_ratings_workload},
    }
    for unit, factories in factories_by_unit.items():
        for (name, factory), (size, options) in itertools.product(factories.items(), _SIZE_OPTIONS.items()):
            yield Case(f"{name}, {size}", unit, partial(factory, **options), is_slow=size == "large")
    yield Case("report, small", "reports", partial(file_workloads.create_report_workload, 1, 5))
    yield Case(
        "report, large", "reports", partial(file_workloads.create_report_workload, 10, 50), is_slow=True
    )


def _get_slate_workload_factories() -> dict[str, Callable[..., Workload]]:
    """Return, by name, the interface workloads that count slates."""
    top_k_env = partial(create_single_env_workload, TOP_K_ID)
    factories: dict[str, Callable[..., Workload]] = {
        "single env": top_k_env,
        "vector env, 8 envs": partial(create_vector_env_workload, TOP_K_ID, 8),
    }
    for name in (*SKILL_ENV_NAMES, "Knobs"):
        factories[name] = partial(create_single_env_workload, f"perfrec/{name}-v0")
    for name in RANKERS:
        if name != "top_k":
            factories[f"ranker {name}"] = partial(top_k_env, ranker=name)
    for name, options in _BEHAVIOUR_OPTIONS.items():
        factories[name] = partial(top_k_env, **options)
    factories["unequal costs"] = workloads.create_item_costs_workload
    factories["recurrent training, 2 envs"] = partial(workloads.create_recurrent_training_workload, 2)
    if importlib.util.find_spec("pettingzoo"):
        factories["PettingZoo view"] = workloads.create_pettingzoo_workload
    if importlib.util.find_spec("stable_baselines3"):
        factories["SB3 adapter, 8 envs"] = partial(workloads.create_sb3_workload, 8)
        factories["per-user view, 2 envs"] = partial(workloads.create_per_user_workload, 2)
    return factories


def iter_agent_cases() -> Iterator[Case]:
    """Yield each built-in agent's first action, at a small and a large size."""
    names = [name for name, agent_class in AGENTS.items() if "embeddings" in agent_class.action_types]
    for name, (size, options) in itertools.product(names, _SIZE_OPTIONS.items()):
        if name in REFERENCE_AGENTS:
            options = {"horizon": 2, **options}  # They plan the whole episode in the first round.
        factory = partial(workloads.create_first_action_workload, name, **options)
        yield Case(f"{name}, {size}", "first rounds", factory, is_slow=size == "large")


def iter_platform_cases() -> Iterator[Case]:
    """Yield a round beside `implicit`, and each recommender and intervention at a small and a large size."""
    yield Case(
        "round, 6,000 users, 3,700 items",
        "rounds",
        platform_workloads.create_round_workload,
        peer=peers.IMPLICIT_RECOMMEND,
        target_ratio=1,
        thread_count=1,
        is_slow=True,
    )
    recommender_names = ["popular", "item_knn", "ease"]
    if "implicit" not in peers.get_missing_packages():
        recommender_names += ["als", "bpr"]
    create_workload = platform_workloads.create_recommender_workload
    factories = {name: partial(create_workload, name, {}) for name in recommender_names}
    for option, value in _INTERVENTION_OPTIONS.items():
        factories[f"item_knn, {option}={value}"] = partial(create_workload, "item_knn", {option: value})
    for (name, factory), (size, options) in itertools.product(
        factories.items(), _PLATFORM_SIZE_OPTIONS.items()
    ):
        yield Case(f"{name}, {size}", "rounds", partial(factory, **options), is_slow=size == "large")


def iter_contention_cases() -> Iterator[Case]:
    """Yield small and large cases to run beside copies of themselves."""
    for size, options in _SIZE_OPTIONS.items():
        single_env = partial(create_single_env_workload, TOP_K_ID, **options)
        yield Case(f"single env, {size}", "slates", single_env, is_slow=size == "large")
        first_action = partial(workloads.create_first_action_workload, "strategic", **options)
        yield Case(f"strategic, {size}", "first rounds", first_action, is_slow=size == "large")
    batch = partial(create_vector_env_workload, SYNTHETIC_ID, 256)
    yield Case("Synthetic, 256 envs, large", "slates", batch, is_slow=True)
    build = partial(file_workloads.create_from_ratings_workload, 1000, 1000, 20)
    yield Case("World.from_ratings, large", "ratings", build, is_slow=True)


def iter_gpu_cases() -> Iterator[Case]:
    """Yield small and large batches on a CUDA device.

    Raises:
        ValueError: If there is no CUDA device.
    """
    if not torch.cuda.is_available():
        raise ValueError("PyTorch sees no GPU here. Leave out the gpu group.")
    batches = [("Synthetic", 32768), ("SyntheticTopK", 4096), *itertools.product(SKILL_ENV_NAMES, (4096, 64))]
    for (env_name, n_envs), (mode, compile) in itertools.product(batches, _COMPILE_BY_MODE.items()):
        env_id = f"perfrec/{env_name}-v0"
        factory = partial(
            create_vector_env_workload, env_id, n_envs, count_slates=False, device="cuda", compile=compile
        )
        yield Case(f"{env_name}, {n_envs:,} envs, {mode}", "env-steps", factory, is_slow=compile)
