"""`perfrec speed`."""

import platform
from pathlib import Path
from typing import Annotated

import typer

from perfrec_bench.cli.terminal import print_message

_GROUPS_HELP = (
    "headline (beside the peers), interfaces, agents, skills, platform, gpu, busy, growth or scale. "
    "Default: the first three."
)
_AUTHORS_HELP = "Milliseconds per epoch of the paper's own code on this machine, at the two headline sizes."
_RECSIM_HELP = "Slates per second of RecSim NG's ecosystem demo on this machine, on one and on two threads."
_C_LOOP_HELP = "Microseconds per SlowCreators round of a plain C loop on this machine."


def speed(
    groups: Annotated[list[str] | None, typer.Argument(metavar="[GROUP]...", help=_GROUPS_HELP)] = None,
    only: Annotated[str, typer.Option(metavar="TEXT", help="Time only cases with this in their name.")] = "",
    seconds: Annotated[float, typer.Option(min=0, help="How long to time each case.")] = 2.0,
    quick: Annotated[bool, typer.Option("--quick", help="Omit large and compiled cases.")] = False,
    authors_ms: Annotated[tuple[float, float] | None, typer.Option(help=_AUTHORS_HELP)] = None,
    recsim: Annotated[tuple[float, float] | None, typer.Option(help=_RECSIM_HELP)] = None,
    c_loop_us: Annotated[float | None, typer.Option(help=_C_LOOP_HELP)] = None,
    release: Annotated[Path | None, typer.Option(help="A checkout of 0.1.0 to compare with.")] = None,
    out: Annotated[Path | None, typer.Option(help="A directory for a CSV file of each group.")] = None,
) -> None:
    """Time every interface, at small and large sizes, beside the peers that are installed."""
    import pandas as pd
    import torch

    from perfrec_bench.csv_files import write_csv
    from perfrec_bench.speed import DEFAULT_GROUPS, GROUP_NAMES, SpeedSettings, get_measurements, peers
    from perfrec_env import checks
    from perfrec_env.progress import show_progress

    group_names = [checks.validate_choice("group", name, GROUP_NAMES) for name in groups or DEFAULT_GROUPS]
    if release is not None and not (release / "perfrec_env").is_dir():
        raise ValueError(f"--release {release} has no directory perfrec_env. Pass the root of a checkout.")
    settings = SpeedSettings(
        seconds, only, quick, _convert_peer_rates(authors_ms, recsim, c_loop_us), release
    )
    measurements_by_group = {name: get_measurements(name, settings) for name in group_names}

    print_message(f"{platform.platform()}, PyTorch {torch.__version__} on {torch.get_num_threads()} threads")
    for group_name, measurements in measurements_by_group.items():
        if not measurements:
            print_message(f"\n{group_name}\nNo case has {only!r} in its name.")
            continue
        rows = []
        with show_progress(group_name) as update_progress:
            for case_name, measure in measurements.items():
                rows.append(measure())
                update_progress(len(rows), len(measurements), case_name)
        table = pd.DataFrame(rows)
        print_message(
            f"\n{group_name}\n{table.to_string(index=False, na_rep='', float_format=_format_number)}"
        )
        if group_name == "headline" and (missing_packages := peers.get_missing_packages()):
            print_message(f"Install {' and '.join(missing_packages)} for more peers.")
        if out is not None:
            write_csv(table, out / f"speed-{group_name}.csv")


def _convert_peer_rates(
    authors_ms: tuple[float, float] | None, recsim: tuple[float, float] | None, c_loop_us: float | None
) -> dict[str, float]:
    """Validate the peers' measurements, and return them in units per second by peer name."""
    from perfrec_bench.speed import peers
    from perfrec_env.checks import validate_number

    rates = {}
    if authors_ms is not None:
        for name, milliseconds in zip((peers.AUTHORS_SYNTHETIC, peers.AUTHORS_REAL), authors_ms, strict=True):
            rates[name] = 1e3 / validate_number("--authors-ms", milliseconds, above=True)
    if recsim is not None:
        for name, rate in zip(peers.RECSIM_BY_THREAD_COUNT.values(), recsim, strict=True):
            rates[name] = validate_number("--recsim", rate, above=True)
    if c_loop_us is not None:
        rates[peers.C_LOOP] = 1e6 / validate_number("--c-loop-us", c_loop_us, above=True)
    return rates


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
