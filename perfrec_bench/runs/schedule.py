"""Validates a plan, builds its worlds once, and divides it into cases and jobs."""

import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from perfrec_agents.rl.held_out import FIRST_TRAINING_SEED
from perfrec_bench.evaluation.agent_specs import AgentSpec, is_import_path, resolve_agent
from perfrec_bench.evaluation.episode_setup import open_batch
from perfrec_bench.evaluation.policies import prepare_policy
from perfrec_bench.evaluation.scenarios import (
    apply_entry_options,
    get_ranker_name,
    has_custom_env_code,
    open_scenario,
)
from perfrec_bench.evaluation.tables import describe_metrics
from perfrec_bench.plans.descriptions import (
    compute_short_file_hash,
    compute_short_hash,
    contains_custom_code,
    describe_value,
    get_qualified_name,
)
from perfrec_bench.plans.plan import Entry, Plan, Scenario
from perfrec_bench.plans.records import SAVED_POLICY, EntryRecord, RunSettings, ScenarioRecord
from perfrec_bench.plans.versions import get_versions
from perfrec_bench.runs.evaluation_job import (
    EvaluationJob,
    FactoryDescription,
    InspectFactoryJob,
    expand_variants,
)
from perfrec_bench.runs.executors import Executor
from perfrec_bench.runs.jobs import JobFailure
from perfrec_bench.runs.records import CaseRecord, JobRecord, VariantRecord
from perfrec_bench.runs.scores import find_shipped_references
from perfrec_env import PerformativeRecVectorEnv


@dataclass(frozen=True)
class ResolvedScenario:
    """A scenario's record, and the env options from `open_scenario`."""

    record: ScenarioRecord
    options: Mapping[str, Any]

    @property
    def uses_custom_code(self) -> bool:
        """Whether its env runs code that is not perfrec's."""
        return has_custom_env_code(self.options)


@dataclass(frozen=True)
class ResolvedEntry:
    """An entry with its record, its specs, and the description of a factory's custom ranker."""

    entry: Entry
    record: EntryRecord
    specs: Sequence[AgentSpec]
    custom_ranker: str | None = None

    @property
    def uses_custom_code(self) -> bool:
        """Whether its agent or its options run code that is not perfrec's."""
        return (
            self.specs[0].is_custom_code
            or contains_custom_code([self.entry.options, self.entry.batched])
            or has_custom_env_code(self.entry.env_options)
        )


@dataclass(frozen=True)
class Case:
    """One entry in one scenario. Its `record` has no jobs: they depend on what is already stored."""

    scenario: ResolvedScenario
    agent: ResolvedEntry
    record: CaseRecord
    seeds: Sequence[int]
    block: int

    @property
    def uses_custom_code(self) -> bool:
        """Whether its scenario or its entry runs code that is not perfrec's."""
        return self.scenario.uses_custom_code or self.agent.uses_custom_code

    def plan_jobs(self, finished_jobs: Sequence[JobRecord] = ()) -> list[JobRecord]:
        """Return `finished_jobs`, and new jobs for the seeds that they lack."""
        identity = compute_short_hash(
            [self.scenario.record.identity, self.agent.record.identity, get_versions()]
        )
        # Custom code gets one seed at a time, so that no other seed can affect an episode.
        batch_size = 1 if self.uses_custom_code else self.block
        jobs = list(finished_jobs)
        for spec in self.agent.specs:
            finished_seeds = {seed for job in finished_jobs if job.run == spec.run_name for seed in job.seeds}
            for start in range(0, len(self.seeds), batch_size):
                seeds = [
                    seed for seed in self.seeds[start : start + batch_size] if seed not in finished_seeds
                ]
                if seeds:
                    key = compute_short_hash([identity, spec.run_name, seeds])
                    jobs.append(JobRecord(key, spec.run_name, seeds))
        return jobs

    def create_job(self, job: JobRecord, device: str | None) -> EvaluationJob:
        """Return the job that `job` describes, to run on `device`."""
        return EvaluationJob(
            key=job.key,
            label=f"{self.record.entry} on {self.record.env}",
            uses_custom_code=self.uses_custom_code,
            entry=self.agent.entry,
            spec=next(spec for spec in self.agent.specs if spec.run_name == job.run),
            scenario_options=self.scenario.options,
            seeds=job.seeds,
            device=device,
        )


@dataclass(frozen=True)
class Schedule:
    """A validated plan: its settings, its cases, and the device of its envs (None for the CPU).

    An entry has no case in a scenario whose action type it lacks, if it supports another of the scenarios.
    """

    settings: RunSettings
    cases: list[Case]
    device: str | None

    def describe_skipped_cases(self) -> list[str]:
        """Return a sentence for each action type, naming the entries that are skipped for lack of it."""
        scheduled_names = {case.record.name for case in self.cases}
        skipped: dict[str, list[tuple[str, str]]] = {}
        for scenario, entry in itertools.product(self.settings.scenarios, self.settings.agents):
            if (scenario.name, entry.name) not in scheduled_names:
                skipped.setdefault(scenario.applied_options["action"], []).append((scenario.name, entry.name))
        sentences = []
        for action_type, case_names in skipped.items():
            scenarios, entries = (", ".join(dict.fromkeys(names)) for names in zip(*case_names, strict=True))
            sentences.append(
                f"Skipped on {scenarios}, for lack of the action type {action_type!r}: {entries}."
            )
        return sentences


def create_schedule(plan: Plan, executor: Executor, device: str | None = None) -> Schedule:
    """Validate a plan before any episode is run or any file is written.

    Args:
        plan: The plan.
        executor: Imports the factories, so that a crash on import does not end this process.
        device: The PyTorch device of the envs. None and "cpu" are equivalent.

    Returns:
        The schedule.

    Raises:
        ValueError: If a seed, scenario, entry or the device is invalid, or an entry does not fit a scenario.
    """
    if max(plan.seeds) >= FIRST_TRAINING_SEED:
        raise ValueError(
            f"The seed {max(plan.seeds)} is a training seed, as are all from 2**62 up. Pass smaller ones."
        )
    device = None if device in (None, "cpu") else device
    if device is not None:
        PerformativeRecVectorEnv(device=device)  # Raises ValueError for a device that is not available.
    agents = resolve_entries(plan.entries, executor)
    scenarios = [resolve_scenario(scenario) for scenario in plan.scenarios]
    cases = [
        create_case(scenario, agent, plan.seeds, plan.block)
        for scenario, agent in itertools.product(scenarios, agents)
        # An entry that supports no scenario is not skipped, so that it fails with the cause.
        if _supports_action(agent, scenario) or not any(_supports_action(agent, each) for each in scenarios)
    ]
    settings = RunSettings(
        title=plan.title,
        scenarios=[scenario.record for scenario in scenarios],
        agents=[agent.record for agent in agents],
        seeds=list(plan.seeds),
        block=plan.block,
        versions=get_versions(),
    )
    return Schedule(settings, cases, device)


def resolve_scenario(scenario: Scenario) -> ResolvedScenario:
    """Open a scenario, and look up its reference rewards."""
    options, record = open_scenario(scenario)
    return ResolvedScenario(replace(record, references=find_shipped_references(record)), options)


def resolve_entries(entries: Sequence[Entry], executor: Executor) -> list[ResolvedEntry]:
    """Resolve each entry's agent. Factories that are named as `module:factory` are imported by `executor`."""
    import_paths = [str(entry.agent) for entry in entries if is_import_path(entry.agent)]
    # The main module is already imported here, and a worker may be unable to import it.
    factories = _inspect_factories(
        (path for path in import_paths if not path.startswith("__main__:")), executor
    )
    resolved = []
    for entry in entries:
        factory = factories.get(entry.agent) if isinstance(entry.agent, str) else None
        if factory is None:
            specs = resolve_agent(entry.agent)
            resolved.append(ResolvedEntry(entry, _describe_entry(entry, specs), specs))
        else:
            spec = AgentSpec(
                "factory",
                entry.agent,
                factory.fingerprint,
                factory.ranker,
                factory.privileged,
                is_custom_code=True,
                action_types=factory.action_types,
            )
            specs = [replace(spec, run_name=run_name) for run_name in factory.run_names]
            resolved.append(ResolvedEntry(entry, _describe_entry(entry, specs), specs, factory.custom_ranker))
    return resolved


def create_case(scenario: ResolvedScenario, agent: ResolvedEntry, seeds: Sequence[int], block: int) -> Case:
    """Check that an entry fits a scenario.

    Args:
        scenario: From `resolve_scenario`.
        agent: From `resolve_entries`.
        seeds: The episode seeds.
        block: As in `Plan`.

    Returns:
        The case.

    Raises:
        ValueError: If the options are invalid, or a saved policy can't be evaluated on this env or seeds.
    """
    entry = agent.entry
    try:
        spec, env_options = apply_entry_options(scenario.options, entry, agent.specs[0])
        env_seeds, agent_options = expand_variants(entry, seeds[:block])
        env = PerformativeRecVectorEnv(len(env_seeds), **env_options)
        if spec.agent_type == "built-in":
            with open_batch(spec, env_options, env_seeds, agent_options):
                pass  # Creating the agent validates its options.
        elif spec.agent_type == "saved":
            for saved_spec in agent.specs:
                prepare_policy(saved_spec.source, env, seeds)
    except ValueError as error:
        raise ValueError(f"{entry.name} on {scenario.record.name}: {error}") from None
    custom_ranker = None if "ranker" in entry.env_options else agent.custom_ranker
    record = CaseRecord(
        env=scenario.record.name,
        entry=entry.name,
        family=entry.base_name,
        variants=[
            VariantRecord(name, describe_value({**entry.swept, **values}))
            for name, values in entry.list_variants()
        ],
        ranker=custom_ranker or get_ranker_name(env_options),
        privileged=any(spec.privileged for spec in agent.specs),
        world=scenario.record.world,
        columns=describe_metrics(env.metrics.values()),
        jobs=[],
    )
    return Case(scenario, agent, record, seeds, block)


def _supports_action(agent: ResolvedEntry, scenario: ResolvedScenario) -> bool:
    action_type = agent.entry.env_options.get("action", scenario.record.applied_options["action"])
    return action_type in agent.specs[0].action_types


def _inspect_factories(import_paths: Iterable[str], executor: Executor) -> dict[str, FactoryDescription]:
    jobs = [InspectFactoryJob(path, path) for path in dict.fromkeys(import_paths)]
    descriptions = {}
    for job, outcome in list(executor.run_jobs(jobs)):
        if isinstance(outcome, JobFailure) and outcome.traceback:
            raise ValueError(outcome.error.removeprefix("ValueError: "))
        # After a crash or a timeout on import, the entry's own jobs fail likewise and the other entries run.
        descriptions[job.key] = FactoryDescription() if isinstance(outcome, JobFailure) else outcome
    return descriptions


def _describe_entry(entry: Entry, specs: Sequence[AgentSpec]) -> EntryRecord:
    agent_type = specs[0].agent_type
    if entry.batched and agent_type != "built-in":
        raise ValueError(
            f"{entry.name!r} is not a built-in agent, so it can't batch options. List each value."
        )
    if entry.options and agent_type == "saved":
        raise ValueError(
            f"{entry.name!r} is a saved policy, which takes no options. Drop {dict(entry.options)}."
        )
    if duplicates := entry.options.keys() & entry.batched.keys():
        raise ValueError(f"{entry.name!r} has {min(duplicates)} both fixed and batched. Drop one.")
    fingerprints = {spec.run_name: spec.fingerprint for spec in specs if spec.fingerprint}
    if agent_type == "built-in":
        paths = [value for value in entry.options.values() if isinstance(value, str | os.PathLike)]
        if file_hashes := "".join(map(compute_short_file_hash, paths)):
            fingerprints[""] = file_hashes
    source = None if callable(entry.agent) else os.fspath(entry.agent)
    return EntryRecord(
        name=entry.name,
        agent=SAVED_POLICY if agent_type == "saved" else source or get_qualified_name(entry.agent),
        options=describe_value(entry.options),
        env_options=describe_value(entry.env_options),
        batched=describe_value(entry.batched),
        fingerprints=fingerprints,
        source=source,
        swept=describe_value(entry.swept),
    )
