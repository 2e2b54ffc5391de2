"""The command `perfrec dataset`."""

from pathlib import Path
from typing import Annotated

import typer

from perfrec_bench.cli import options
from perfrec_bench.cli.terminal import print_message


def dataset(
    dataset_id: Annotated[
        str, typer.Argument(metavar="NAME", help="A Minari id, such as perfrec/centered-v0.")
    ],
    agent: options.Agent,
    env: Annotated[str | None, typer.Option(metavar="ID", help="Default: perfrec/SyntheticTopK-v0.")] = None,
    world: Annotated[
        Path | None, typer.Option(help="A saved world, under the rules of --env if given.")
    ] = None,
    episodes: Annotated[int, typer.Option(min=1, help="The number of episodes.")] = 100,
    seed: Annotated[int, typer.Option(min=0, help="Selects the range of training seeds.")] = 0,
    out: Annotated[
        Path | None, typer.Option(help="The root directory of data sets. Default: Minari's.")
    ] = None,
    settings: options.Settings = None,
    agent_settings: options.AgentSettings = None,
) -> None:
    """Record an agent's episodes as a Minari data set, for offline RL."""
    from perfrec_bench.exports.minari_dataset import record_dataset
    from perfrec_bench.plans.plan import Scenario
    from perfrec_env.envs.registry import DEFAULT_ENV
    from perfrec_env.progress import show_progress

    entry = options.parse_entry(agent, agent_settings)
    env_options = options.parse_settings(settings)
    if world:
        env_options["world"] = world
    if env is None and "world" not in env_options:
        env = DEFAULT_ENV
    scenario = Scenario(dataset_id, env, env_options)
    with show_progress("Recording") as progress:
        directory = record_dataset(dataset_id, scenario, entry, episodes, seed, out, progress)
    load_call = f"load_dataset({dataset_id!r})" if out is None else f"MinariDataset({str(directory)!r})"
    print_message(f"Wrote {episodes:,} episodes in {directory}. Open them with minari.{load_call}.")
