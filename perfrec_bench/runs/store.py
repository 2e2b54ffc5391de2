"""The directory of a run: `run.json`, a result file for each job in `pieces/`, and `failures/`.

The manifest and the result files each hold a `checksum` of the rest of their contents.
"""

import itertools
import json
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from perfrec_bench.plans.descriptions import compute_short_hash
from perfrec_bench.plans.records import Json, RunSettings
from perfrec_bench.runs import format_1
from perfrec_bench.runs.jobs import JobFailure
from perfrec_bench.runs.manifest import replace_cases
from perfrec_bench.runs.records import CaseName, CaseRecord, EvaluationResult, JobRecord, Manifest
from perfrec_env.files import atomic_write, lock_output_directory
from perfrec_env.parsing import read_json, validate_nesting

FORMAT_VERSION = 2
REPORT_FILES = (
    "report.html",
    "results.csv",
    "differences.csv",
    "headline.csv",
    "rounds.png",
    "leaderboard.csv",
    "leaderboard.md",
    "leaderboard.tex",
    "scenarios.tex",
    "figures",
)
"""The files and directories of a report, which are archived with the results that they show."""
_VERSION_KEY = "perfrec_run"
_MALFORMED_ERRORS = (KeyError, TypeError, ValueError, AttributeError)


@dataclass(frozen=True)
class JobStore:
    """Stores the outcomes of any type of job.

    Args:
        directory: The directory that holds `pieces/` and `failures/`.
    """

    directory: Path

    def get_result_path(self, key: str) -> Path:
        """Return the path of a job's result."""
        return self.directory / "pieces" / f"{Path(key).name}.json"

    def get_failure_path(self, key: str) -> Path:
        """Return the path of a job's failure."""
        return self.directory / "failures" / f"{Path(key).name}.json"

    def read_result[Result](self, key: str, result_type: type[Result]) -> Result | None:
        """Return a job's result as the dataclass `result_type`, or None if it is absent or corrupt."""
        data = _read_object_or_empty(self.get_result_path(key))
        if not has_valid_checksum(data) or data.get("key") != key:
            return None
        return result_type(**{field.name: data[field.name] for field in fields(result_type)})  # type: ignore[arg-type]

    def read_failure(self, key: str) -> JobFailure | None:
        """Return a job's failure, or None if none is stored."""
        data = _read_object_or_empty(self.get_failure_path(key))
        return JobFailure(str(data.get("error", "")), str(data.get("traceback", ""))) if data else None

    def write_outcome(self, key: str, outcome: Any) -> None:
        """Atomically store a job's result, which is a dataclass of JSON values, or its `JobFailure`."""
        if isinstance(outcome, JobFailure):
            write_json(self.get_failure_path(key), asdict(outcome), indent=1)
        else:
            write_json(self.get_result_path(key), add_checksum(asdict(outcome) | {"key": key}))
            self.get_failure_path(key).unlink(missing_ok=True)


class RunStore(JobStore):
    """Stores a benchmark's manifest and the outcomes of its jobs."""

    @property
    def manifest_path(self) -> Path:
        """The path of `run.json`."""
        return self.directory / "run.json"

    def has_manifest(self) -> bool:
        """Return whether there is a manifest, valid or not."""
        return self.manifest_path.is_file()

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Create the directory and keep other commands out of it. Raises OSError if it holds other files."""
        # Result files identify a run's directory after a corrupt manifest has been deleted.
        pattern = "run.json" if self.has_manifest() else f"pieces/{'[0-9a-f]' * 16}.json"
        with lock_output_directory(self.directory, pattern):
            yield

    def read_manifest(self) -> Manifest:
        """Read `run.json`, of any format.

        Returns:
            The manifest.

        Raises:
            FileNotFoundError: If there is none.
            ValueError: If it is corrupt, exceeds the parser's limits, or has a newer format.
        """
        if not self.has_manifest():
            raise FileNotFoundError(
                f"{self.directory} holds no run. Pass a directory that `perfrec benchmark` wrote."
            )
        cause = ""
        try:
            data = read_json(self.manifest_path)
        except ValueError as error:
            data = None
            cause = f" {error}"
        version = data.get(_VERSION_KEY) if isinstance(data, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise ValueError(f"{self.manifest_path} has the newer format version {version}. Upgrade perfrec.")
        with suppress(*_MALFORMED_ERRORS):
            if version == 1:
                return format_1.migrate_manifest(data)
            if version == FORMAT_VERSION and has_valid_checksum(data):
                return Manifest.from_json(data)
        raise ValueError(
            f"{self.manifest_path} is corrupt, or not from `perfrec benchmark`. Pass another directory, or "
            f"delete that file and repeat the run's commands, which will reuse the finished jobs.{cause}"
        )

    def read_settings(self) -> RunSettings | None:
        """Return the settings of the stored run, or None if there is no run that can be added to."""
        if not self.has_manifest():
            return None
        manifest = self.read_manifest()
        return manifest.settings if manifest.cases and not manifest.is_format_1 else None

    def write_manifest(self, manifest: Manifest) -> None:
        """Atomically write `run.json`."""
        data = {_VERSION_KEY: FORMAT_VERSION} | manifest.to_json()
        write_json(self.manifest_path, add_checksum(data), indent=1)

    def read_format_1_result(self, key: str, episode_count: int) -> EvaluationResult | None:
        """Return a format-1 result of `episode_count` episodes, or None if it is absent or malformed."""
        try:
            return format_1.migrate_result(_read_object_or_empty(self.get_result_path(key)), episode_count)
        except _MALFORMED_ERRORS:
            return None

    def filter_finished(self, jobs: Collection[JobRecord]) -> list[JobRecord]:
        """Return the jobs whose results are stored and valid."""
        return [job for job in jobs if self.read_result(job.key, EvaluationResult)]

    def find_failure(self, case: CaseRecord) -> JobFailure | None:
        """Return the failure of the first failed job of `case`, if there is one."""
        return next(filter(None, (self.read_failure(job.key) for job in case.jobs)), None)

    def archive_cases(self, manifest: Manifest, names: Collection[CaseName]) -> Path:
        """Move cases and the report into a new run under `replaced/`.

        Args:
            manifest: The current manifest.
            names: The cases to move.

        Returns:
            The directory of the new run.
        """
        directories = (self.directory / "replaced" / str(number) for number in itertools.count(1))
        archive = RunStore(next(directory for directory in directories if not directory.exists()))
        cases = [case for case in manifest.cases if case.name in names]
        archive.write_manifest(replace_cases(manifest, cases))
        for name in REPORT_FILES:
            if (self.directory / name).exists():
                (self.directory / name).replace(archive.directory / name)
        # Copy, then update the manifest, then delete: an interruption at any point loses no result.
        keys = [job.key for case in cases for job in self.filter_finished(case.jobs)]
        (archive.directory / "pieces").mkdir()
        for key in keys:
            shutil.copyfile(self.get_result_path(key), archive.get_result_path(key))
        self.write_manifest(
            replace_cases(manifest, (case for case in manifest.cases if case.name not in names))
        )
        for key in keys:
            self.get_result_path(key).unlink()
        return archive.directory


def add_checksum(data: Json) -> Json:
    """Return `data` with a `checksum` of its other keys."""
    return data | {"checksum": _compute_checksum(data)}


def has_valid_checksum(data: Json) -> bool:
    """Return whether the `checksum` of `data` matches its other keys."""
    return data.get("checksum") == _compute_checksum(data)


def write_json(path: Path, data: Json, indent: int | None = None) -> None:
    """Atomically write `data` to `path`."""
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(json.dumps(data, indent=indent))


def _compute_checksum(data: Json) -> str:
    contents = {name: value for name, value in data.items() if name != "checksum"}
    return compute_short_hash(json.dumps(contents).encode())


def _read_object_or_empty(path: Path) -> Json:
    """Read a job's file. Its size is not limited, since it grows with the horizon and the batch."""
    try:
        data = json.loads(path.read_bytes())
        validate_nesting(data, str(path))
    except FileNotFoundError, ValueError, RecursionError:
        return {}
    return data if isinstance(data, dict) else {}
