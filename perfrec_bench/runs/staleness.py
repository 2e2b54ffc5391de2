"""Decides which stored results a command reuses, and which it archives and computes again.

Nothing identifies all that custom code depends on, so its results are reused only with `resume`.
"""

from dataclasses import replace

from perfrec_bench.runs.executors import Executor
from perfrec_bench.runs.manifest import find_changed_names
from perfrec_bench.runs.records import CaseName, CaseRecord, Manifest
from perfrec_bench.runs.schedule import Case, Schedule, create_case, resolve_entries, resolve_scenario

_FILE_CHANGED = "its source file or saved policy has changed"
_CUSTOM_CODE = "it runs custom code, and --resume was not given"


def find_stale_cases(stored: Manifest, schedule: Schedule, resume: bool) -> dict[CaseName, str]:
    """Find the stored cases whose results can't be reused.

    Args:
        stored: The stored manifest.
        schedule: What the command runs.
        resume: Whether the user states that custom code and its inputs are unchanged.

    Returns:
        The reason for each such case. It includes cases outside the schedule that share a scenario or an
        entry with it, since one name must not hold results of two versions.
    """
    scenario_reasons = {}
    entry_reasons = {}
    if not resume:
        for case in schedule.cases:
            if case.scenario.uses_custom_code:
                scenario_reasons[case.record.env] = _CUSTOM_CODE
            if case.agent.uses_custom_code:
                entry_reasons[case.record.entry] = _CUSTOM_CODE
    for name in find_changed_names(stored.settings.scenarios, schedule.settings.scenarios):
        scenario_reasons[name] = _FILE_CHANGED
    for name in find_changed_names(stored.settings.agents, schedule.settings.agents):
        entry_reasons[name] = _FILE_CHANGED
    reasons = {}
    for record in stored.cases:
        reason = entry_reasons.get(record.entry) or scenario_reasons.get(record.env)
        if reason:
            reasons[record.name] = reason
    return reasons


def add_stale_cases(
    schedule: Schedule, stored: Manifest, stale_cases: list[CaseRecord], executor: Executor
) -> list[Case]:
    """Extend a schedule so that it recomputes the stale results that its plan does not name.

    Args:
        schedule: What the command runs.
        stored: The stored manifest.
        stale_cases: The stored cases that are archived.
        executor: For `resolve_entries`.

    Returns:
        The schedule's cases with the stale cases' seeds added, and each other stale case that can be rebuilt.
    """
    cases = {case.record.name: case for case in schedule.cases}
    for record in stale_cases:
        case = cases.get(record.name)
        seeds = [seed for job in record.jobs for seed in job.seeds]
        if case is not None:
            seeds = [*case.seeds, *seeds]
        try:
            cases[record.name] = _rebuild_case(record, list(dict.fromkeys(seeds)), schedule, stored, executor)
        except ValueError, OSError:
            continue  # Its results stay in the archive, and the runner says so.
    return list(cases.values())


def _rebuild_case(
    record: CaseRecord, seeds: list[int], schedule: Schedule, stored: Manifest, executor: Executor
) -> Case:
    """Rebuild a stored case from the schedule, and from `stored` for the part that the schedule lacks."""
    scenario = next((case.scenario for case in schedule.cases if case.record.env == record.env), None)
    agent = next((case.agent for case in schedule.cases if case.record.entry == record.entry), None)
    if scenario is None:
        scenario_record = next(item for item in stored.settings.scenarios if item.name == record.env)
        scenario = resolve_scenario(scenario_record.to_scenario())
        if scenario.uses_custom_code or scenario.record.identity != scenario_record.identity:
            raise ValueError(f"The scenario {record.env!r} may have changed.")
        scenario = replace(scenario, record=scenario_record)
    if agent is None:
        entry_record = next(item for item in stored.settings.agents if item.name == record.entry)
        (agent,) = resolve_entries([entry_record.to_entry()], executor)
        if agent.uses_custom_code or agent.record.identity != entry_record.identity:
            raise ValueError(f"The entry {record.entry!r} may have changed.")
    return create_case(scenario, agent, seeds, schedule.settings.block)
