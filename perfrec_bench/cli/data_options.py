"""The flags that read a table of ratings and build a world from it, for every command that needs them."""

import functools
import inspect
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from perfrec_env import World


def _create_option(help_text: str, metavar: str | None = None, default: str | bool = False) -> Any:
    return typer.Option(help=help_text, metavar=metavar, show_default=default)


Encoding = Annotated[str | None, _create_option("The encoding of text files.", "NAME", "utf-8")]
Delimiter = Annotated[str | None, _create_option("The text between cells, such as ';' or 'tab'.", "TEXT")]
DecimalMark = Annotated[str | None, _create_option("'.' or ',', where 1,234 is ambiguous.", "MARK")]
ItemIdColumn = Annotated[str | None, _create_option("The column of ids in --items.", "COLUMN")]
Features = Annotated[
    list[str] | None, _create_option("Use only this column of --items. Repeatable.", "COLUMN")
]
IgnoredColumns = Annotated[
    list[str] | None, _create_option("Leave out a column of --items. Repeatable.", "COLUMN")
]


@dataclass(frozen=True)
class DataOptions:
    """The values of the data flags. Each field is one flag, and is `None` if the flag is not given."""

    ratings: Annotated[
        list[Path] | None,
        _create_option(
            "A table of user, item and, optionally, rating. Repeat it, or name a directory, for parts."
        ),
    ] = None
    items: Annotated[
        Path | None, _create_option("A table of item ids and features. Without it, features are learned.")
    ] = None
    candidates: Annotated[Path | None, _create_option("Your own candidate lists, as user-item rows.")] = None
    user_column: Annotated[
        str | None, _create_option("The users in --ratings: a name, or a number from 1.", "COLUMN")
    ] = None
    item_column: Annotated[str | None, _create_option("The items in --ratings.", "COLUMN")] = None
    rating_column: Annotated[str | None, _create_option("The outcome in --ratings, or 'none'.", "COLUMN")] = (
        None
    )
    item_id_column: ItemIdColumn = None
    feature: Features = None
    kind: Annotated[
        list[str] | None,
        _create_option("Read a column as number, flag, category, tags or embedding.", "COLUMN=KIND"),
    ] = None
    ignore: IgnoredColumns = None
    encoding: Encoding = None
    delimiter: Delimiter = None
    decimal: DecimalMark = None
    min_interactions: Annotated[
        int | None,
        _create_option("Users with this many get a list.", default="from the data; 5 with --full-catalog"),
    ] = None
    min_training_interactions: Annotated[
        int | None,
        _create_option(
            "Users with this many train the ground truth.", default="50, at most --min-interactions"
        ),
    ] = None
    n_candidates: Annotated[int | None, _create_option("The length of a list.", default="40")] = None
    max_features: Annotated[
        int | None, _create_option("Keep this many of the commonest features.", default="43")
    ] = None
    positive_above: Annotated[
        float | None, _create_option("Rows rated at or below this are dislikes.", default="two stars of five")
    ] = None
    build_seed: Annotated[int | None, _create_option("The seed of the ground truth.", default="0")] = None
    space: Annotated[
        str | None,
        _create_option(
            "Items are their 'columns', or 'learned' from the ratings.", default="columns, with --items"
        ),
    ] = None
    ground_truth: Annotated[
        str | None,
        _create_option("The relevance model: 'calibrated', or the 'paper' network.", default="calibrated"),
    ] = None

    full_catalog: Annotated[
        bool | None,
        typer.Option(
            "--full-catalog",
            help="Build a history and a click model in place of candidate lists.",
            show_default=False,
        ),
    ] = None

    @property
    def input_paths(self) -> list[Path]:
        """The files and directories that hold the tables."""
        return [path for path in (*(self.ratings or []), self.items, self.candidates) if path is not None]

    def get_keywords(self) -> dict[str, Any]:
        """Return the given flags as keyword arguments of `World.from_ratings`."""
        keywords = {name: value for name, value in vars(self).items() if value is not None and value != []}
        if "feature" in keywords:
            keywords["features"] = keywords.pop("feature")
        if "kind" in keywords:
            keywords["kinds"] = dict(map(_parse_kind, keywords.pop("kind")))
        return keywords

    def build_world(self) -> World:
        """Build the world of `--ratings`, or load it from the cache, without printing its notes."""
        from perfrec_env import World

        with suggest_command():
            return World.from_ratings(**self.get_keywords(), print_notes=False)


def add_data_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a Typer command the data flags. It receives them in its parameter `data_options: DataOptions`."""
    flag_parameters = list(inspect.signature(DataOptions).parameters.values())
    parameters = []
    for parameter in inspect.signature(command).parameters.values():
        parameters += flag_parameters if parameter.name == "data_options" else [parameter]

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        data_options = DataOptions(**{field.name: arguments.pop(field.name) for field in fields(DataOptions)})
        command(data_options=data_options, **arguments)

    # Typer reads the flags from these two attributes.
    keyword_parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    run_command.__signature__ = inspect.Signature(keyword_parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


@contextmanager
def suggest_command() -> Iterator[None]:
    """Extend a `ColumnRoleError` with the running command and the proposed flags, ready to paste."""
    from perfrec_env.data.roles import ColumnRoleError

    try:
        yield
    except ColumnRoleError as error:
        arguments = sys.argv[1:]
        present_flags = {argument.partition("=")[0] for argument in arguments}
        for name, value in error.proposed_options.items():
            flag = f"--{name.replace('_', '-')}"
            if flag not in present_flags:
                arguments += [flag, value]
        if arguments != sys.argv[1:]:
            error.args = (f"{error}\nIf that is right, run:\n  {shlex.join(['perfrec', *arguments])}",)
        raise


def _parse_kind(text: str) -> tuple[str, str]:
    name, equals, kind = text.rpartition("=")
    if not equals:
        raise ValueError(f"--kind {text} lacks a column or a kind. Write it like --kind year=number.")
    return name, kind.lower()
