"""Filters, merges and compares manifests."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from perfrec_bench.plans.descriptions import strip_hashes
from perfrec_bench.plans.records import EntryRecord, RunSettings, ScenarioRecord
from perfrec_bench.runs.records import CaseRecord, Manifest


def replace_cases(manifest: Manifest, cases: Iterable[CaseRecord]) -> Manifest:
    """Return `manifest` with `cases`, and with only the scenarios, entries and seeds that they use."""
    cases = list(cases)
    scenario_names = {case.env for case in cases}
    entry_names = {case.entry for case in cases}
    seeds = {seed for case in cases for job in case.jobs for seed in job.seeds}
    settings = replace(
        manifest.settings,
        scenarios=[record for record in manifest.settings.scenarios if record.name in scenario_names],
        agents=[record for record in manifest.settings.agents if record.name in entry_names],
        seeds=[seed for seed in manifest.settings.seeds if seed in seeds],
    )
    return replace(manifest, settings=settings, cases=cases)


def merge_manifests(old: Manifest, new: Manifest) -> Manifest:
    """Return the union of two manifests. For a name that both have, the record of `new` is kept."""
    settings = replace(
        new.settings,
        scenarios=_merge_ordered(
            _index_by_name(old.settings.scenarios), _index_by_name(new.settings.scenarios)
        ),
        agents=_merge_ordered(_index_by_name(old.settings.agents), _index_by_name(new.settings.agents)),
        seeds=_merge_ordered(
            {seed: seed for seed in old.settings.seeds}, {seed: seed for seed in new.settings.seeds}
        ),
    )
    cases = _index_by_name(old.cases + new.cases)
    names = [(scenario.name, entry.name) for scenario in settings.scenarios for entry in settings.agents]
    machines = old.machines + [machine for machine in new.machines if machine not in old.machines]
    return replace_cases(Manifest(settings, machines, []), (cases[name] for name in names if name in cases))


def find_conflict(old: RunSettings, new: RunSettings) -> str | None:
    """Return the first reason why two runs can't share a directory. A changed file is not a conflict."""
    differences = [
        *_list_differences("versions", old.versions, new.versions),
        *_list_differences("block", old.block, new.block),
    ]
    for old_record, new_record in _pair_by_name(old.scenarios, new.scenarios) + _pair_by_name(
        old.agents, new.agents
    ):
        old_identity = strip_hashes(old_record.identity | {"fingerprints": None})
        new_identity = strip_hashes(new_record.identity | {"fingerprints": None})
        differences += _list_differences(f"{old_record.name}:", old_identity, new_identity)
    return differences[0] if differences else None


def find_changed_names[Record: (ScenarioRecord, EntryRecord)](
    old: list[Record], new: list[Record]
) -> set[str]:
    """Return the names that are in both lists with different identities, as after an edit to a file."""
    return {
        old_record.name
        for old_record, new_record in _pair_by_name(old, new)
        if old_record.identity != new_record.identity
    }


def _index_by_name(records: Iterable[Any]) -> dict[Hashable, Any]:
    return {record.name: record for record in records}


def _merge_ordered(old: dict[Any, Any], new: dict[Any, Any]) -> list[Any]:
    """Return the values of the union, in the order of `new` if that has every key."""
    merged = new if new.keys() >= old.keys() else old | new
    return list(merged.values())


def _pair_by_name(old: Iterable[Any], new: Iterable[Any]) -> list[tuple[Any, Any]]:
    old_records = _index_by_name(old)
    return [(old_records[record.name], record) for record in new if record.name in old_records]


def _list_differences(prefix: str, old: Any, new: Any) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _list_differences(
                f"{prefix} {name}", old.get(name, "not set"), new.get(name, "not set")
            )
    elif old != new:
        yield f"{prefix} was {old!s:.80} and is now {new!s:.80}"
