"""The benchmark's jobs: evaluating an entry, and inspecting a factory without importing it here."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from gymnasium.error import ResetNeeded

from perfrec_bench.evaluation.agent_specs import DEFAULT_ACTION_TYPES, AgentSpec, resolve_agent
from perfrec_bench.evaluation.episode_setup import open_batch
from perfrec_bench.evaluation.episodes import EpisodeRunner
from perfrec_bench.evaluation.scenarios import apply_entry_options
from perfrec_bench.evaluation.tables import stack_rounds
from perfrec_bench.plans.descriptions import describe_value
from perfrec_bench.plans.plan import Entry
from perfrec_bench.runs.impact import ImpactTracker
from perfrec_bench.runs.records import EvaluationResult


@dataclass(frozen=True)
class EvaluationJob:
    """Evaluates one policy on one scenario for a batch of seeds.

    Args:
        key: As in `Job`.
        label: As in `Job`.
        uses_custom_code: As in `Job`.
        entry: The entry.
        spec: One of its specs. A factory's `source` may be an import path, which `run` imports.
        scenario_options: The env options from `open_scenario`.
        seeds: The episode seeds, which are repeated for each variant of the entry.
        device: The device of the env's tensors, or None for NumPy arrays on the CPU.
    """

    key: str
    label: str
    uses_custom_code: bool
    entry: Entry
    spec: AgentSpec
    scenario_options: Mapping[str, Any]
    seeds: Sequence[int]
    device: str | None = None

    def run(self) -> EvaluationResult:
        """Run the episodes, and return their scores."""
        spec = self.spec
        if spec.agent_type == "factory":
            spec = {each.run_name: each for each in resolve_agent(spec.source)}[spec.run_name]
        spec, env_options = apply_entry_options(self.scenario_options, self.entry, spec)
        env_seeds, agent_options = expand_variants(self.entry, self.seeds)
        start_time = time.thread_time()
        try:
            with open_batch(spec, env_options, env_seeds, agent_options, self.device) as runner:
                return _run_episodes(runner, start_time)
        except ResetNeeded as error:
            error.add_note("A policy that reads the env's state needs `factory.privileged = True`.")
            raise


@dataclass(frozen=True)
class FactoryDescription:
    """The plain-data attributes of a factory.

    Args:
        fingerprint: As in `AgentSpec`.
        privileged: As in `AgentSpec`.
        ranker: The name of the built-in ranker that it needs, if any.
        custom_ranker: The description of its ranker, if that is an object.
        run_names: The `run_name` of each of its specs.
        action_types: As in `AgentSpec`.
    """

    fingerprint: str = ""
    privileged: bool = False
    ranker: str | None = None
    custom_ranker: str | None = None
    run_names: Sequence[str] = ("",)
    action_types: Sequence[str] = DEFAULT_ACTION_TYPES


@dataclass(frozen=True)
class InspectFactoryJob:
    """Imports the factory `key`, given as `module:factory`, and describes it."""

    key: str
    label: str
    uses_custom_code: ClassVar[bool] = True

    def run(self) -> FactoryDescription:
        """Import the factory, and return its description."""
        specs = resolve_agent(self.key)
        spec = specs[0]
        has_custom_ranker = not isinstance(spec.ranker, str | None)
        return FactoryDescription(
            fingerprint=spec.fingerprint,
            privileged=spec.privileged,
            ranker=None if has_custom_ranker else spec.ranker,
            custom_ranker=describe_value(spec.ranker) if has_custom_ranker else None,
            run_names=[each.run_name for each in specs],
            action_types=spec.action_types,
        )


def expand_variants(entry: Entry, seeds: Sequence[int]) -> tuple[list[int], dict[str, Any]]:
    """Lay out one env for each variant of `entry` and each seed.

    Args:
        entry: The entry.
        seeds: The episode seeds.

    Returns:
        The seed of each env, and the agent's options, in which each batched option has a value for each env.
    """
    variants = [values for _, values in entry.list_variants()]
    options = dict(entry.options)
    for name in entry.batched:
        options[name] = [values[name] for values in variants for _ in seeds]
    if "assumed_alpha" in entry.batched:
        # Costs have the shape [env, item], so a flat list would be read as one cost for each item.
        rows = [np.atleast_1d(cost) for cost in options["assumed_alpha"]]
        options["assumed_alpha"] = np.stack(np.broadcast_arrays(*rows))
    return list(seeds) * len(variants), options


def _run_episodes(runner: EpisodeRunner, start_time: float) -> EvaluationResult:
    observation = runner.reset()
    impact = ImpactTracker(runner.env)
    impact_seconds = 0.0
    round_scores = []
    for result in runner.iter_rounds(observation):
        round_scores.append(result.scores)
        impact_start_time = time.thread_time()
        impact.record_action(result.action)
        impact_seconds += time.thread_time() - impact_start_time
    seconds = time.thread_time() - start_time - impact_seconds
    return EvaluationResult(
        scores={name: values.tolist() for name, values in stack_rounds(round_scores).items()},
        episodes=impact.summarize_episodes(),
        privileged=runner.privileged,
        seconds=seconds,
    )
