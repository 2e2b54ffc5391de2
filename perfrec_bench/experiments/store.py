"""The directory of an experiment: `experiment.json`, the jobs' outcomes in `jobs/`, and the report."""

import itertools
import sys
from contextlib import AbstractContextManager
from pathlib import Path

from perfrec_bench.experiments.schedule import ExperimentSchedule
from perfrec_bench.plans.descriptions import compute_short_hash
from perfrec_bench.runs.store import JobStore, write_json
from perfrec_env.files import lock_output_directory

_MANIFEST_FILE = "experiment.json"
_REPORT_FILES = ("report.html", "effects.csv", "tests.csv", "launch.csv", "figures")
_JOB_DIRECTORY = "jobs"


def get_default_experiment_directory(schedule: ExperimentSchedule) -> Path:
    """Return a directory named after the jobs, so that the same command finds the same experiment."""
    identifier = compute_short_hash([job.key for job in schedule.jobs])[:8]
    return Path("perfrec-results", f"experiment-{identifier}")


def lock_experiment_directory(directory: Path) -> AbstractContextManager[Path]:
    """Create `directory` and keep other commands out of it. Raises OSError if it holds other files."""
    return lock_output_directory(directory, _MANIFEST_FILE)


def prepare_job_store(directory: Path, schedule: ExperimentSchedule, resume: bool) -> JobStore:
    """Archive the stored results that `schedule` does not reuse, and write `experiment.json`.

    Args:
        directory: The experiment's directory, which must be locked.
        schedule: What is about to run.
        resume: Whether the results of custom code may be reused.

    Returns:
        The store of the jobs' outcomes.
    """
    store = JobStore(directory / _JOB_DIRECTORY)
    reusable_keys = {job.key for job in schedule.jobs if resume or not job.uses_custom_code}
    stored_paths = store.get_result_path("any").parent.glob("*.json")
    stale_paths = [path for path in stored_paths if path.stem not in reusable_keys]
    if stale_paths:
        candidates = (directory / "replaced" / str(number) for number in itertools.count(1))
        archive_directory = next(path for path in candidates if not path.exists())
        report_paths = [directory / name for name in _REPORT_FILES]
        for path in filter(Path.exists, [*report_paths, *stale_paths]):
            destination = archive_directory / path.relative_to(directory)
            destination.parent.mkdir(parents=True, exist_ok=True)
            path.replace(destination)
        (directory / _MANIFEST_FILE).copy_into(archive_directory)
        print(
            "Some stored results have other settings, or come from custom code and --resume was not given. "
            f"They are now in {archive_directory}, with their report.",
            file=sys.stderr,
        )
    write_json(directory / _MANIFEST_FILE, schedule.to_json(), indent=1)
    return store
