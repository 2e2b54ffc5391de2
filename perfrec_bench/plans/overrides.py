"""Builds a plan from command-line choices, and from the stored run that they add to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from perfrec_bench.plans import suites, sweeps
from perfrec_bench.plans.plan import Entry, Plan, Scenario, get_default_entries
from perfrec_bench.plans.records import RunSettings
from perfrec_env import checks
from perfrec_env.envs.registry import DEFAULT_ENV


@dataclass(frozen=True)
class AgentOverride:
    """One `--agent-set`.

    Args:
        entry_name: The entry that it applies to, or "" for every entry.
        option: The option's name.
        values: One value to set, or several to sweep.
    """

    entry_name: str
    option: str
    values: Sequence[Any]


@dataclass(frozen=True)
class PlanRequest:
    """What a command asks for. An empty or None field is taken from the stored run, or has its default.

    Args:
        scenarios: The scenarios of `--env` and `--world`.
        suite: The name of a suite.
        data_directory: The directory of the suite's data sets.
        sweep_path: A sweep file.
        env_overrides: Env options for every scenario.
        entries: The entries of `--agents`.
        agent_overrides: Agent options. A later one replaces an earlier one.
        seed_count: The number of seeds.
        first_seed: The first seed.
        block: As in `Plan`.
    """

    scenarios: Sequence[Scenario] = ()
    suite: str | None = None
    data_directory: Path | None = None
    sweep_path: Path | None = None
    env_overrides: Mapping[str, Any] = field(default_factory=dict)
    entries: Sequence[Entry] | None = None
    agent_overrides: Sequence[AgentOverride] = ()
    seed_count: int | None = None
    first_seed: int | None = None
    block: int | None = None


def build_plan(request: PlanRequest, stored: RunSettings | None = None) -> Plan:
    """Build the plan that a command asks for.

    Args:
        request: The command's choices.
        stored: The settings of the run that it adds to. A sweep file ignores them.

    Returns:
        The plan, with the overrides applied to the requested or stored scenarios and entries.

    Raises:
        ValueError: If the choices conflict, or a stored scenario or entry can't be rebuilt.
    """
    plan = _create_base_plan(request)
    if stored is not None and request.sweep_path is None:
        plan = _apply_stored_settings(plan, request, stored)
    scenarios = [
        replace(scenario, options={**scenario.options, **request.env_overrides})
        for scenario in plan.scenarios
    ]
    if request.entries is not None:
        entries = request.entries
    elif stored is not None or request.suite or request.sweep_path:
        entries = plan.entries
    else:
        entries = get_default_entries(scenarios)
    seeds = plan.seeds
    if request.seed_count is not None or request.first_seed is not None:
        first_seed = seeds[0] if request.first_seed is None else request.first_seed
        seeds = range(first_seed, first_seed + (request.seed_count or len(seeds)))
    is_modified_suite = request.suite and request.env_overrides
    return Plan(
        scenarios=scenarios,
        entries=_apply_agent_overrides(entries, request.agent_overrides),
        seeds=seeds,
        block=request.block or plan.block,
        title=f"{plan.title}, modified" if is_modified_suite else plan.title,
    )


def _create_base_plan(request: PlanRequest) -> Plan:
    if sum(map(bool, (request.scenarios, request.suite, request.sweep_path))) > 1:
        raise ValueError(
            "Scenarios come from --env and --world, or from --ratings, --suite or --sweep. Choose one."
        )
    if request.data_directory and not request.suite:
        raise ValueError("--data is for a suite's real-data track. For an id, pass --set data_path=PATH.")
    if request.suite:
        plan = suites.suite(request.suite, request.data_directory)
    elif request.sweep_path:
        plan = sweeps.read_sweep(request.sweep_path)
    else:
        plan = Plan(request.scenarios or [Scenario(DEFAULT_ENV, DEFAULT_ENV)], get_default_entries())
    for scenario in plan.scenarios:
        if duplicates := request.env_overrides.keys() & scenario.options.keys():
            raise ValueError(
                f"The scenario {scenario.name!r} sets {min(duplicates)} itself. Drop it from --set."
            )
    return plan


def _apply_stored_settings(plan: Plan, request: PlanRequest, stored: RunSettings) -> Plan:
    plan = replace(plan, block=stored.block, seeds=stored.seeds)
    if not (request.scenarios or request.suite):
        scenarios = [record.to_scenario() for record in stored.scenarios]
        plan = replace(plan, scenarios=scenarios, title=stored.title)
    if request.entries is None:
        plan = replace(plan, entries=[record.to_entry() for record in stored.agents])
    return plan


def _apply_agent_overrides(entries: Sequence[Entry], overrides: Sequence[AgentOverride]) -> list[Entry]:
    known_names = dict.fromkeys(name for entry in entries for name in (entry.name, entry.base_name))
    for override in overrides:
        if override.entry_name:
            checks.validate_choice("agent in --agent-set", override.entry_name, known_names)
    results: list[Entry] = []
    for entry in entries:
        values = {
            override.option: override.values
            for override in overrides
            if override.entry_name in ("", entry.name, entry.base_name)
        }
        for overridden in _override_entry(entry, values):
            # The entries of an earlier sweep become identical when their swept option is overridden.
            if not (entry.swept and overridden in results):
                results.append(overridden)
    return results


def _override_entry(entry: Entry, values_by_option: Mapping[str, Sequence[Any]]) -> list[Entry]:
    """Set or sweep options. An option that was swept stays swept, so that the name shows its new value."""
    if not values_by_option:
        return [entry]
    options = dict(entry.options)
    grid: dict[str, Sequence[Any]] = {option: [value] for option, value in entry.swept.items()}
    for option, values in values_by_option.items():
        if len(values) > 1 or option in grid:
            grid[option] = values
        else:
            options[option] = values[0]
    return replace(entry, name=entry.base_name, options=options, swept={}).sweep(grid)
