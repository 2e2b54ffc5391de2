"""Trains the runs that an output directory lacks."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from perfrec_agents.rl.saved import TrainedPolicy, load_policy
from perfrec_agents.rl.tasks import Task
from perfrec_agents.rl.training import CurvePoint, TrainingRun
from perfrec_bench.training.curves import open_tensorboard_log, save_curve
from perfrec_env.files import atomic_write, is_output_file
from perfrec_env.progress import show_progress

SETTINGS_FILE = "train.json"
"""The file that records a directory's settings, and marks it as one that training can resume in."""

_DEFAULT_INTERVAL_COUNT = 10


@dataclass(frozen=True)
class TrainingConfig:
    """The settings of `perfrec train`. None selects a default.

    Attributes:
        method: The name of the training method.
        steps: The env steps in a run.
        n_envs: The number of envs in a batch.
        learning_rate: The optimizer's learning rate.
        device: The PyTorch device of the envs and the policy.
        evaluation_interval: The steps between held-out evaluations. The default is a tenth of the run.
        checkpoint_interval: The steps between checkpoints. The default is a tenth of the run.
        tensorboard: Whether to write TensorBoard logs.
    """

    method: str
    steps: int | None = None
    n_envs: int | None = None
    learning_rate: float | None = None
    device: str = "cpu"
    evaluation_interval: int | None = None
    checkpoint_interval: int | None = None
    tensorboard: bool = False


def train_missing_runs(
    task: Task,
    config: TrainingConfig,
    runs: range,
    output_directory: Path,
    title: str,
    print_message: Callable[[str], None],
) -> None:
    """Train each run that has no policy file, from its latest checkpoint if it has one.

    Args:
        task: What to train on.
        config: How to train.
        runs: The runs' seeds.
        output_directory: A directory that the caller has locked.
        title: The title of the learning curve's figure.
        print_message: Called with one line about each run.

    Raises:
        FileExistsError: If the directory holds training with other settings.
    """
    for seed in runs:
        run = TrainingRun(
            task, config.steps, config.method, seed, config.n_envs, config.learning_rate, config.device
        )
        # The directory records the first run's seed, so that a larger number of runs can be added to it.
        settings = json.dumps(run.settings | {"seed": runs.start}, indent=1, sort_keys=True).encode()
        _validate_settings(output_directory, settings)
        policy_path = output_directory / f"run-{seed}.safetensors"
        if policy_path.exists():
            load_policy(policy_path)
            print_message(f"Run {seed} is already there.")
            continue
        log_directory = output_directory / "tensorboard" / f"run-{seed}" if config.tensorboard else None
        with open_tensorboard_log(log_directory) as log_point:
            with atomic_write(output_directory / SETTINGS_FILE) as temporary_path:
                temporary_path.write_bytes(settings)
            if task.test_world is not None:
                task.test_world.save(output_directory / "test.world")
            checkpoint_directory = output_directory / "checkpoints" / f"run-{seed}"
            try:
                policy = _train_with_progress(run, config, checkpoint_directory, log_point)
            except BaseException:
                _remove_unused_setup_files(output_directory)
                raise
        if run.curve:
            print_message(_describe_run(seed, run.curve))
            save_curve(output_directory, seed, run.curve, title)
        # The policy is written last, so its file marks the run as finished.
        policy.save(policy_path)


def _remove_unused_setup_files(output_directory: Path) -> None:
    """Leave nothing behind if training stopped before it wrote a checkpoint, a log or a policy."""
    setup_paths = {output_directory / SETTINGS_FILE, output_directory / "test.world"}
    if set(filter(is_output_file, output_directory.iterdir())) <= setup_paths:
        for path in setup_paths:
            path.unlink(missing_ok=True)


def _validate_settings(output_directory: Path, settings: bytes) -> None:
    """Raise `FileExistsError` if the directory has a policy or a checkpoint from other settings."""
    settings_path = output_directory / SETTINGS_FILE
    if any(output_directory.rglob("*.safetensors")) and settings_path.read_bytes() != settings:
        raise FileExistsError(
            f"{output_directory} holds training with other settings: see {SETTINGS_FILE}. Pass another --out."
        )


def _train_with_progress(
    run: TrainingRun,
    config: TrainingConfig,
    checkpoint_directory: Path,
    log_point: Callable[[CurvePoint], None],
) -> TrainedPolicy:
    default_interval = math.ceil(run.total_steps / _DEFAULT_INTERVAL_COUNT)
    evaluation_interval = (
        default_interval if config.evaluation_interval is None else config.evaluation_interval
    )
    checkpoint_interval = (
        default_interval if config.checkpoint_interval is None else config.checkpoint_interval
    )
    with show_progress(f"Run {run.settings['seed']}") as update_progress:

        def report(point: CurvePoint) -> None:
            log_point(point)
            label = "" if math.isnan(point.reward) else f"reward {point.reward:.3f}"
            update_progress(point.steps, run.total_steps, label)

        return run.train(evaluation_interval, checkpoint_interval, checkpoint_directory, report)


def _describe_run(run: int, curve: list[CurvePoint]) -> str:
    last_point = curve[-1]
    is_evaluated = not math.isnan(last_point.evaluation_reward)
    reward = (
        f"held-out reward {last_point.evaluation_reward:.3f}"
        if is_evaluated
        else f"reward {last_point.reward:.3f}"
    )
    return f"Run {run}: {reward} after {last_point.steps:,} steps and {last_point.cpu_seconds:.0f} s of CPU."
