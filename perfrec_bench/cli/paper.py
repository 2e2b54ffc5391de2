"""`perfrec paper`."""

from pathlib import Path
from typing import Annotated

import typer

from perfrec_bench.cli.options import Cluster, Workers
from perfrec_bench.cli.terminal import print_message

_NAMES_HELP = (
    "Synthetic: overlap, spread, costs, dispersal, full-overlap, free-moves, list-length. "
    "On --world: rounds, data-costs, pareto, wrong-alpha, entropy. Default: all of those that can run. "
    "On other papers' creators: creator-checks, creator-paths, creator-agents, or creators for all three."
)


def paper(
    out: Annotated[Path, typer.Option(help="The output directory for plots and tables.")],
    names: Annotated[list[str] | None, typer.Argument(metavar="[NAME]...", help=_NAMES_HELP)] = None,
    world: Annotated[Path | None, typer.Option(help="A saved world, for §6 and appendix E.")] = None,
    seeds: Annotated[int | None, typer.Option(min=1, help="Overrides each experiment's seed count.")] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="A smoke test, whose numbers are not meaningful.")
    ] = False,
    compile: Annotated[
        bool, typer.Option("--compile", help="Compile the published learner. Needs a C++ compiler.")
    ] = False,
    workers: Workers = None,
    cluster: Cluster = None,
) -> None:
    """Reproduce the paper's experiments: a plot and a CSV file for each."""
    from perfrec_bench.paper.reproduce import (
        CREATOR_EXPERIMENT_NAMES,
        PAPER_EXPERIMENT_NAMES,
        needs_world,
        reproduce,
    )
    from perfrec_env import World
    from perfrec_env.progress import show_progress

    requested_names = []
    for name in names or PAPER_EXPERIMENT_NAMES:
        requested_names += CREATOR_EXPERIMENT_NAMES if name == "creators" else [name]
    loaded_world = None if world is None else World.load(world)
    skipped_names = [name for name in requested_names if needs_world(name) and loaded_world is None]
    if names and skipped_names:
        raise ValueError(
            f"{skipped_names[0]} runs on data. "
            "Pass a --world from `perfrec world build --ground-truth paper`."
        )
    suffix = "-quick" if quick else ""
    for name in requested_names:
        if name in skipped_names:
            continue
        with show_progress(name) as progress:
            table = reproduce(
                name,
                out,
                world=loaded_world,
                seeds=seeds,
                quick=quick,
                compile=compile,
                workers=workers,
                cluster=cluster,
                progress=progress,
            )
        if name == "creator-checks":
            check_rows = table.dropna(subset="check")[
                ["check", "what", "value", "expected", "source", "holds"]
            ]
            print_message(check_rows.to_string(index=False, float_format="{:.7g}".format))
        elif name == "creator-agents":
            rewards = table.pivot_table("reward", "model", "agent", sort=False)
            print_message(rewards.to_string(float_format="{:.3f}".format))
        print_message(f"Wrote {out / name}{suffix}.png and .csv")
    if skipped_names:
        print_message(f"Pass --world to run the rest: {', '.join(skipped_names)}.")
