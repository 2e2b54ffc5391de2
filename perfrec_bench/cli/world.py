"""`perfrec world`: build a world from data, describe one, or validate one."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer

from perfrec_bench.cli.data_options import DataOptions, add_data_options, suggest_command

app = typer.Typer(help="Build a world from data, describe one, or validate one.", no_args_is_help=True)

_MovieLensPath = Annotated[
    Path | None, typer.Option(help="Instead of --ratings: a MovieLens directory or zip.")
]
_YelpPath = Annotated[
    Path | None, typer.Option(help="Instead of --ratings: the Yelp Open Dataset's directory.")
]


@app.command()
@add_data_options
def build(
    out: Annotated[Path, typer.Option(help="The world file to write.")],
    data_options: DataOptions,
    movielens: _MovieLensPath = None,
    yelp: _YelpPath = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace --out if it exists.")] = False,
) -> None:
    """Build a world from CSV, TSV, Parquet, JSON or RecBole files, from MovieLens, or from Yelp."""
    if sum(map(bool, (data_options.ratings, movielens, yelp))) != 1:
        raise ValueError(
            "Name one source: --ratings FILE (and --items FILE), --movielens PATH or --yelp PATH."
        )
    is_among_parts = any(out.resolve().is_relative_to(path.resolve()) for path in data_options.input_paths)
    inputs = [path for path in (*data_options.input_paths, movielens, yelp) if path and path.exists()]
    if is_among_parts or (out.exists() and any(map(out.samefile, inputs))):
        raise FileExistsError(f"--out {out} is one of the inputs, or lies among their parts. Choose another.")

    from perfrec_env import World
    from perfrec_env.data.summary import describe
    from perfrec_env.files import lock_output_file

    keywords = _get_source_keywords(data_options)
    with lock_output_file(out, overwrite):
        if movielens is not None:
            world = World.from_movielens(movielens, print_notes=False, **keywords)
        elif yelp is not None:
            world = World.from_yelp(yelp, print_notes=False, **keywords)
        else:
            world = data_options.build_world()
        world.save(out)
    typer.echo(f"{describe(world)}\n\nSaved {out}")


@app.command()
def show(world: Annotated[Path, typer.Argument(help="A world file.")]) -> None:
    """Print a world's sizes, degrees, overlap, starting diversity and ground-truth accuracy."""
    from perfrec_env import World
    from perfrec_env.data.summary import describe

    typer.echo(describe(World.load(world)))


@app.command()
@add_data_options
def validate(
    data_options: DataOptions,
    world: Annotated[
        Path | None, typer.Argument(help="Instead of --ratings: a full-catalog world file.")
    ] = None,
    movielens: _MovieLensPath = None,
    yelp: _YelpPath = None,
    k: Annotated[int, typer.Option(help="The slate size.")] = 10,
    seed: Annotated[int, typer.Option(help="Determines which interactions are hidden.")] = 0,
) -> None:
    """Hide a fifth of the interactions, and compare how they and the simulator order recommenders."""
    if sum(map(bool, (data_options.ratings, movielens, yelp, world))) != 1:
        raise ValueError("Name one source: --ratings FILE, --movielens PATH, --yelp PATH or a world file.")
    if world is not None and data_options.get_keywords().keys() - {"full_catalog"}:
        raise ValueError("A world file has its own build settings. Remove the flags that read or build data.")

    from perfrec_bench.validation import validate_world
    from perfrec_env import World
    from perfrec_env.data.dataset import DatasetSpec
    from perfrec_env.data.movielens import create_movielens_spec
    from perfrec_env.data.ratings import create_ratings_spec
    from perfrec_env.data.yelp import create_yelp_spec

    keywords: dict[str, Any] = _get_source_keywords(data_options) | {"full_catalog": True}
    source: DatasetSpec | World
    with suggest_command():
        if world is not None:
            source = World.load(world)
        elif movielens is not None:
            source = create_movielens_spec(movielens, **keywords)
        elif yelp is not None:
            source = create_yelp_spec(yelp, **keywords)
        else:
            source = create_ratings_spec(**keywords)
        result = validate_world(source, k=k, seed=seed)
    typer.echo(f"{result.format_table()}\n\n{result.format_summary()}")
    for better, worse in result.find_disagreements():
        typer.echo(f"Held-out likes put {better} above {worse}, and the simulator does not.")


def _get_source_keywords(data_options: DataOptions) -> dict[str, Any]:
    """Return the data flags as keywords. Without `--ratings`, only build settings are allowed."""
    from perfrec_env.data.settings import BuildSettings

    keywords = data_options.get_keywords()
    if not data_options.ratings and set(keywords) - {field.name for field in fields(BuildSettings)}:
        raise ValueError("--items, --candidates and the options for reading tables go with --ratings only.")
    return keywords
