"""The `perfrec` command. Each command imports its heavy dependencies when it runs, so `--help` is fast."""

import io
import signal
import sys
from collections import Counter
from pathlib import Path
from typing import Any, override

import typer
from typer.core import TyperGroup, TyperOption

from perfrec_bench.cli.animate import animate
from perfrec_bench.cli.benchmark import benchmark, merge, references
from perfrec_bench.cli.dataset import dataset
from perfrec_bench.cli.estimate import estimate
from perfrec_bench.cli.experiment import experiment
from perfrec_bench.cli.leaderboard import leaderboard
from perfrec_bench.cli.paper import paper
from perfrec_bench.cli.pretrain import pretrain
from perfrec_bench.cli.report import report
from perfrec_bench.cli.run import run
from perfrec_bench.cli.speed import speed
from perfrec_bench.cli.terminal import print_error
from perfrec_bench.cli.train import train
from perfrec_bench.cli.world import app as world

__all__ = ["app", "main"]


class _CommandGroup(TyperGroup):
    """Rejects a repeated option that takes one value. Typer would silently keep the last."""

    @override
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, command, command_arguments = super().resolve_command(ctx, args)
        if command is not None:
            _validate_no_repeated_options(command, ctx, command_arguments)
        return name, command, command_arguments


def _validate_no_repeated_options(command: Any, parent_context: Any, arguments: list[str]) -> None:
    context = command.context_class(command, parent=parent_context, resilient_parsing=True)
    _, _, parsed_parameters = command.make_parser(context).parse_args(list(arguments))
    for parameter, count in Counter(parsed_parameters).items():
        if count > 1 and isinstance(parameter, TyperOption) and not (parameter.multiple or parameter.is_flag):
            raise ValueError(
                f"{parameter.opts[0]} is given {count} times, and takes one value. Give it once."
            )


app = typer.Typer(
    cls=_CommandGroup,
    help="Recommendation when creators respond: build worlds, and compare policies on them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(benchmark)
app.command()(experiment)
app.command()(report)
app.command()(leaderboard)
app.command()(merge)
app.command()(references)
app.command()(run)
app.command()(estimate)
app.command()(train)
app.command()(pretrain)
app.command()(dataset)
app.command()(animate)
app.command()(paper)
app.command()(speed)
app.add_typer(world, name="world", cls=_CommandGroup)


def main() -> None:
    """Run the command in `sys.argv`. Invalid input gives a one-line error and exit status 1."""
    sys.path.append(str(Path.cwd()))  # For module:factory. Appended, so that it shadows no library.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # The console's encoding may lack a character.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)  # Clean up as after Ctrl-C.
    try:
        app()
    except (ValueError, OSError, ModuleNotFoundError) as error:
        print_error(" ".join([f"Error: {error}", *getattr(error, "__notes__", [])]))
        sys.exit(1)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
