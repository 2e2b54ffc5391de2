"""`perfrec train`."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from perfrec_bench.cli import options
from perfrec_bench.cli.terminal import print_message

if TYPE_CHECKING:
    from perfrec_agents.rl.tasks import Task

_METHOD_HELP = (
    "recurrent: REINFORCE with a policy that has memory. shared: PPO with the memoryless graph policy. "
    "selfish: the same, on each user's own reward. sb3-shared: SB3's PPO with the graph policy. "
    "sb3-action-noise: the same, exploring in the raw action. sb3-stock: SB3's PPO with MultiInputPolicy. "
    "knobs-ppo: SB3's PPO through Knobs-v0. knobs-constant: a search for the best constant knobs. "
    "Default: recurrent, or knobs-ppo on Knobs-v0."
)
_STEPS_HELP = (
    "Env steps in each run. Default: 4,000 episodes for recurrent, else 32,000. 0 saves it untrained."
)
_INTERVAL_HELP = "Default: a tenth of the run. 0 turns them off."
_RESERVED_SETTINGS = {"world", "test_share", "env_id", "device", "num_envs"}


def train(
    out: Annotated[
        Path, typer.Option(help="A new directory, or one to resume. --agents takes it as an entry.")
    ],
    env: Annotated[
        str | None, typer.Option(metavar="ID", help="An env id. Default: perfrec/SyntheticTopK-v0.")
    ] = None,
    world: Annotated[
        Path | None, typer.Option(help="A saved world, under the rules of --env if given.")
    ] = None,
    test_share: Annotated[
        float | None, typer.Option(help="The fraction of a world's users to hold out. Default: 0.5.")
    ] = None,
    method: Annotated[str | None, typer.Option(help=_METHOD_HELP)] = None,
    steps: Annotated[int | None, typer.Option(min=0, help=_STEPS_HELP)] = None,
    runs: Annotated[int, typer.Option(min=1, max=1000, help="Training runs, each with its own seed.")] = 1,
    seed: Annotated[int, typer.Option(min=0, help="The first run's seed.")] = 0,
    n_envs: Annotated[
        int | None, typer.Option(min=1, help="Envs in a batch. Default: 32 for recurrent, else 16.")
    ] = None,
    learning_rate: Annotated[float | None, typer.Option(help="Default: the method's own.")] = None,
    device: Annotated[str, typer.Option(help="The PyTorch device to train on, such as cuda.")] = "cpu",
    eval_interval: Annotated[
        int | None, typer.Option(min=0, help=f"Env steps between held-out evaluations. {_INTERVAL_HELP}")
    ] = None,
    checkpoint_interval: Annotated[
        int | None, typer.Option(min=0, help=f"Env steps between checkpoints. {_INTERVAL_HELP}")
    ] = None,
    tensorboard: Annotated[
        bool, typer.Option("--tensorboard", help="Log to OUT/tensorboard. Needs the tensorboard extra.")
    ] = False,
    settings: options.Settings = None,
) -> None:
    """Train a policy by reinforcement learning, and save it with its curve. The same command resumes."""
    from perfrec_agents.rl.held_out import training_seeds
    from perfrec_agents.rl.methods import DEFAULT_METHOD
    from perfrec_agents.rl.tasks import make_task
    from perfrec_bench.training import SETTINGS_FILE, TrainingConfig, train_missing_runs
    from perfrec_env.envs.registry import DEFAULT_ENV, KNOBS_ID
    from perfrec_env.files import lock_output_directory

    training_seeds(seed + runs - 1)  # Validates the last run's seed before the first run starts.
    env_options = options.parse_settings(settings)
    setting_texts = dict(zip(env_options, settings or [], strict=True))
    if env == KNOBS_ID:
        env = env_options.pop("env", None if world else DEFAULT_ENV)
        setting_texts.pop("env", None)
        method = method or "knobs-ppo"
        if not method.startswith("knobs"):
            raise ValueError(f"--method {method} does not use the knobs. Drop it, or pass --env {env}.")
    if env is None and world is None:
        env = DEFAULT_ENV
    if reserved_names := env_options.keys() & _RESERVED_SETTINGS:
        raise ValueError(
            f"{min(reserved_names)} can't be given to --set. See the options in `perfrec train --help`."
        )
    config = TrainingConfig(
        method=method or DEFAULT_METHOD,
        steps=steps,
        n_envs=n_envs,
        learning_rate=learning_rate,
        device=device,
        evaluation_interval=eval_interval,
        checkpoint_interval=checkpoint_interval,
        tensorboard=tensorboard,
    )
    with lock_output_directory(out, resume_if=SETTINGS_FILE):
        task = make_task(env, world, test_share, **env_options)
        title = f"{config.method} on {world or env}"
        train_missing_runs(task, config, range(seed, seed + runs), out, title, print_message)

    if task.test_world is not None:
        print_message(
            f"Trained on {task.options['world'].n_users} users, and held out {task.test_world.n_users}."
        )
    baselines = "ridge,strategic,constant_knobs" if method == "knobs-ppo" else "random,ridge,strategic"
    arguments = [
        *_get_scenario_arguments(task, env, world, setting_texts, out),
        "--agents",
        f"{baselines},trained={out}",
    ]
    print_message(f"Wrote {', '.join(sorted(path.name for path in out.iterdir()))} in {out}. To compare:")
    print_message(f"  perfrec benchmark {shlex.join(arguments)}")


def _get_scenario_arguments(
    task: Task, env: str | None, world: Path | None, setting_texts: Mapping[str, str], output_directory: Path
) -> list[str]:
    """Return the arguments of `perfrec benchmark` that select the held-out counterpart of `task`."""
    settings = list(setting_texts.values())
    if task.test_world is not None:
        arguments = ["--world", str(output_directory / "test.world")]
        # The test world is already built, so only the options of the rules apply to it.
        settings = [text for name, text in setting_texts.items() if name in task.options]
        if env is not None and "preset" not in setting_texts:
            settings.append(f"preset={task.options['preset']}")
    elif env is None:
        arguments = ["--world", str(world)]
    else:
        arguments = ["--env", env]
        if world is not None:
            settings.append(f"world={world}")
    for setting in settings:
        arguments += ["--set", setting]
    return arguments
