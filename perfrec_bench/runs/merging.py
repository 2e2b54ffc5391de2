"""Merges the runs of several directories, such as those of several machines."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from perfrec_bench.runs.manifest import find_changed_names, find_conflict, merge_manifests, replace_cases
from perfrec_bench.runs.records import CaseName, CaseRecord, EvaluationResult, JobRecord, Manifest
from perfrec_bench.runs.store import RunStore
from perfrec_env.files import lock_output_directory


def merge(folders: Iterable[str | os.PathLike[str]], out: str | os.PathLike[str]) -> None:
    """Copy the finished jobs of several runs into one. An episode that several hold counts once.

    Args:
        folders: The runs' directories, which are not changed.
        out: A new directory, or one with a run to add to. Nothing is written unless all runs can be merged.

    Raises:
        ValueError: If a run has format 1 or a corrupt file, or the runs differ in versions, in `block`, or in
            the options, source file or saved policy behind a name.
    """
    with lock_output_directory(out, "run.json") as directory:
        target = RunStore(directory)
        stores = [RunStore(Path(path)) for path in folders]
        if target.has_manifest():
            stores.insert(0, target)
        manifest, stores_by_key = _merge_stores(stores)
        # The manifest is written first, so that an interrupted merge can be repeated.
        target.write_manifest(manifest)
        for key, store in stores_by_key.items():
            if store is not target:
                target.write_outcome(key, store.read_result(key, EvaluationResult))


def _merge_stores(stores: list[RunStore]) -> tuple[Manifest, dict[str, RunStore]]:
    """Return the merged manifest, and the first store that holds each job's result."""
    merged: Manifest | None = None
    cases: dict[CaseName, CaseRecord] = {}
    stores_by_key: dict[str, RunStore] = {}
    for store in stores:
        manifest = store.read_manifest()
        _validate_mergeable(store, manifest, merged)
        for case in manifest.cases:
            merged_case = cases.setdefault(case.name, replace(case, jobs=[]))
            for job in _list_finished_jobs(store, case):
                if job.key not in stores_by_key:
                    merged_case.jobs.append(job)
                    stores_by_key[job.key] = store
        merged = merge_manifests(merged or manifest, replace(manifest, cases=list(cases.values())))
    if merged is None or not stores_by_key:
        raise ValueError(
            "There is no finished job to merge. Pass directories that `perfrec benchmark` wrote."
        )
    merged.settings.seeds.sort()
    return replace_cases(merged, (case for case in merged.cases if case.jobs)), stores_by_key


def _list_finished_jobs(store: RunStore, case: CaseRecord) -> list[JobRecord]:
    finished_jobs = store.filter_finished(case.jobs)
    finished_keys = {job.key for job in finished_jobs}
    for job in case.jobs:
        path = store.get_result_path(job.key)
        if job.key not in finished_keys and path.exists():
            raise ValueError(f"{path} is corrupt. Copy it again, or rerun its command.")
    return finished_jobs


def _validate_mergeable(store: RunStore, manifest: Manifest, merged: Manifest | None) -> None:
    if manifest.is_format_1:
        raise ValueError(f"{store.directory} has format 1, which can't be merged. Run its command again.")
    if merged is None:
        return
    reason = find_conflict(merged.settings, manifest.settings)
    changed_names = find_changed_names(merged.settings.scenarios, manifest.settings.scenarios)
    changed_names |= find_changed_names(merged.settings.agents, manifest.settings.agents)
    if changed_names and not reason:
        reason = f"{min(changed_names)} has another source file or saved policy"
    if reason:
        raise ValueError(f"{store.directory} can't be merged with the others: {reason}. Leave it out.")
