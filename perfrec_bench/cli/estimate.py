"""`perfrec estimate`: infer the creators' model from snapshots of a catalog."""

from pathlib import Path
from typing import Annotated

import typer

from perfrec_bench.cli import data_options
from perfrec_bench.cli.terminal import print_message


def estimate(
    items: Annotated[
        list[Path],
        typer.Option(help="item_id and features. Repeat it for each snapshot, or add a round column."),
    ],
    embeddings: Annotated[
        list[Path], typer.Option(help="user_id and the same features: one set, or those of each round.")
    ],
    world: Annotated[Path | None, typer.Option(help="A saved world that has the users' lists.")] = None,
    candidates: Annotated[
        Path | None, typer.Option(help="Instead: user_id, item_id rows. Default: every user has every item.")
    ] = None,
    k: Annotated[int, typer.Option(min=1, help="How many items a user was shown.")] = 10,
    user_column: Annotated[
        str | None, typer.Option(help="The users in --embeddings and --candidates.", metavar="COLUMN")
    ] = None,
    item_column: Annotated[
        str | None, typer.Option(help="The items in --candidates.", metavar="COLUMN")
    ] = None,
    item_id_column: data_options.ItemIdColumn = None,
    feature: data_options.Features = None,
    ignore: data_options.IgnoredColumns = None,
    encoding: data_options.Encoding = None,
    delimiter: data_options.Delimiter = None,
    decimal: data_options.DecimalMark = None,
) -> None:
    """Estimate the creators' cost α from snapshots of a catalog, and say which creator model fits."""
    if world and candidates:
        raise ValueError("The lists come from --world or from --candidates. Drop one.")
    from perfrec_agents import estimate_creators
    from perfrec_bench.snapshots import read_history
    from perfrec_env import World
    from perfrec_env.data.log import format_examples
    from perfrec_env.data.tables import ReadOptions
    from perfrec_env.progress import show_progress

    options = ReadOptions(
        user_column=user_column,
        item_column=item_column,
        item_id_column=item_id_column,
        features=feature or (),
        ignore=ignore or (),
        encoding=encoding or "utf-8",
        delimiter=delimiter,
        decimal=decimal,
    )
    with data_options.suggest_command():
        history = read_history(items, embeddings, World.load(world) if world else candidates, options)
    for note in history.dropped:
        print_message(f"Left out {note}.")
    print_message(f"Features ({len(history.feature_names)}): {format_examples(history.feature_names, 20)}.")
    with show_progress("Fitting creator models") as update:
        result = estimate_creators(
            history.snapshots, history.embeddings, history.candidates, k=k, progress=update
        )
    print_message(str(result))
