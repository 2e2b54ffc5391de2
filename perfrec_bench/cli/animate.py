"""The command `perfrec animate`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from perfrec_bench.cli import options
from perfrec_bench.cli.terminal import print_message

_DEFAULT_ENV = "perfrec/Synthetic-v0"
"""Its items have two features, so they are drawn without a projection."""


def animate(
    env: Annotated[
        str | None, typer.Option(metavar="ID", help=f"An env id. Default: {_DEFAULT_ENV}.")
    ] = None,
    world: Annotated[Path | None, typer.Option(help="A saved world, in place of --env.")] = None,
    agents: Annotated[str, typer.Option(metavar="A,B", help=options.AGENTS_HELP)] = "accuracy,strategic",
    seed: options.EpisodeSeed = None,
    settings: options.Settings = None,
    agent_settings: options.AgentSettings = None,
    out: Annotated[Path, typer.Option(help="The GIF file.")] = Path("perfrec.gif"),
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Write a GIF of agents side by side, on the same world."""
    if env and world:
        raise ValueError("An animation shows one world. Pass --env or --world, not both.")
    from perfrec_bench.report import animation
    from perfrec_env.progress import show_progress

    if world:
        (scenario,) = options.parse_scenarios([], [world])
    else:
        (scenario,) = options.parse_scenarios([env or _DEFAULT_ENV], [])
    scenario = replace(scenario, options={**options.parse_settings(settings), **scenario.options})
    entries = options.apply_agent_settings(options.parse_agents(agents), agent_settings)
    with show_progress("Rendering") as progress:
        animation.animate(scenario, entries, out, options.resolve_episode_seed(seed), progress, force)
    print_message(f"Wrote {out}.")
