"""The commands `perfrec benchmark`, `merge` and `references`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from perfrec_bench.cli import options
from perfrec_bench.cli.data_options import DataOptions, add_data_options
from perfrec_bench.cli.ratings import add_ratings_scenario
from perfrec_bench.cli.report import print_report
from perfrec_bench.cli.terminal import print_error, print_message

if TYPE_CHECKING:
    from perfrec_bench.plans.overrides import AgentOverride

EnvIds = Annotated[
    list[str] | None,
    typer.Option(
        "--env", metavar="ID", help="An env id. Repeat for more. Default: perfrec/SyntheticTopK-v0."
    ),
]
WorldPaths = Annotated[list[Path] | None, typer.Option("--world", help="A saved world. Repeat for more.")]
SuiteName = Annotated[
    str | None, typer.Option("--suite", metavar="NAME", help="A suite, such as standard-v3.")
]
DataDirectory = Annotated[
    Path | None,
    typer.Option("--data", metavar="DIR", help="A directory of data sets, for the suite's real-data track."),
]
SeedCount = Annotated[int | None, typer.Option("--seeds", min=1, help="The number of seeds. Default: 5.")]
FirstSeed = Annotated[
    int | None, typer.Option("--first-seed", min=0, help="The first seed. Default: 1000000000.")
]
Resume = Annotated[
    bool,
    typer.Option(
        "--resume", help="Reuse stored results of your own code, if it and all its inputs are unchanged."
    ),
]
Timeout = Annotated[
    float | None,
    typer.Option("--timeout", metavar="SECONDS", help="Fail a job that runs longer. Default: no limit."),
]
Device = Annotated[str, typer.Option("--device", help="The PyTorch device of the envs, such as cuda.")]
_AGENT_SET_HELP = (
    "An agent's option, such as strategic.diversity_weight=0.3. Without a name, every agent's. "
    "Comma-separated values are swept."
)
_OUT_HELP = (
    "The run's directory. A run in it is added to, and supplies the options that you leave out. "
    "Default: one in perfrec-results/, named by the settings."
)


@add_data_options
def benchmark(
    env_ids: EnvIds = None,
    world_paths: WorldPaths = None,
    suite: SuiteName = None,
    data_directory: DataDirectory = None,
    sweep: Annotated[Path | None, typer.Option(help="A TOML file of scenarios and agents.")] = None,
    agents: Annotated[str | None, typer.Option(metavar="A,B", help=options.AGENTS_HELP)] = None,
    seed_count: SeedCount = None,
    first_seed: FirstSeed = None,
    block: Annotated[int | None, typer.Option(min=1, help="Seeds in one batch. Default: 5.")] = None,
    settings: options.Settings = None,
    agent_settings: Annotated[
        list[str] | None, typer.Option("--agent-set", metavar="[AGENT.]KEY=VALUE", help=_AGENT_SET_HELP)
    ] = None,
    out: Annotated[Path | None, typer.Option(help=_OUT_HELP)] = None,
    resume: Resume = False,
    workers: options.Workers = None,
    cluster: options.Cluster = None,
    timeout: Timeout = None,
    device: Device = "cpu",
    metric: options.RankingMetric = None,
    baseline: options.Baseline = None,
    *,
    data_options: DataOptions,
) -> None:
    """Compare agents on the same worlds, or recommenders on your --ratings, and write a report."""
    from perfrec_bench.plans.overrides import PlanRequest, build_plan
    from perfrec_bench.report.summary import validate_planned_ranking
    from perfrec_bench.runs.executors import Executor
    from perfrec_bench.runs.references import get_results_path
    from perfrec_bench.runs.runner import RunFailed, get_default_directory, run_schedule
    from perfrec_bench.runs.schedule import create_schedule
    from perfrec_bench.runs.store import RunStore
    from perfrec_env.progress import show_progress

    executor = Executor(workers, cluster, timeout)
    request = PlanRequest(
        scenarios=options.parse_scenarios(env_ids or [], world_paths or []),
        suite=suite,
        data_directory=data_directory,
        sweep_path=sweep,
        env_overrides=options.parse_settings(settings),
        entries=None if agents is None else options.parse_agents(agents),
        agent_overrides=parse_agent_overrides(agent_settings or []),
        seed_count=seed_count,
        first_seed=first_seed,
        block=block,
    )
    stored_settings = RunStore(out).read_settings() if out else None
    request = add_ratings_scenario(request, data_options, executor, out)
    plan = build_plan(request, stored_settings)
    schedule = create_schedule(plan, executor, device)
    store = RunStore(out or get_default_directory(schedule))
    validate_planned_ranking(schedule, store, metric, baseline)
    with store.lock():
        try:
            with show_progress("Evaluating") as progress:
                run_schedule(schedule, store, executor, resume, progress)
        except RunFailed as error:
            if not error.results.empty:
                print_report(store.directory, metric, baseline)
            failure_directory = store.directory / "failures"
            print_error(
                f"{error}\nThe tracebacks are in {failure_directory}. The same command retries these."
            )
            raise typer.Exit(1) from None
        except KeyboardInterrupt:
            print_error(f"Stopped. To continue in {store.directory}, repeat the command with --resume.")
            raise
        print_report(store.directory, metric, baseline)
    if suite and not settings and get_results_path(suite).exists():
        print_message(f"Compare it with the shipped results: perfrec leaderboard {store.directory}")


def merge(
    directories: Annotated[list[Path], typer.Argument(help="Directories that `perfrec benchmark` wrote.")],
    out: Annotated[Path, typer.Option(help="A new directory, or one with a run to add them to.")],
) -> None:
    """Merge runs, such as those of several machines, and write their report."""
    from perfrec_bench.runs import merging

    merging.merge(directories, out)
    print_report(out)


def references(
    suite: Annotated[str, typer.Argument(help="A suite with a normalized score.")],
    out: Annotated[Path, typer.Option(help="The run's directory. The table is SUITE.csv in it.")],
    seed_count: Annotated[int, typer.Option("--seeds", min=1, help="The number of seeds.")] = 20,
    first_seed: FirstSeed = None,
    data_directory: DataDirectory = None,
    workers: options.Workers = None,
    cluster: options.Cluster = None,
    device: Device = "cpu",
) -> None:
    """Recompute a suite's table of reference rewards: those of the label-free policies and oracle."""
    from perfrec_bench.plans.plan import FIRST_EVALUATION_SEED
    from perfrec_bench.runs.references import make_references
    from perfrec_env.progress import show_progress

    if first_seed is None:
        first_seed = FIRST_EVALUATION_SEED
    with show_progress("Evaluating") as progress:
        table = make_references(
            suite,
            out,
            seed_count,
            data_directory,
            workers,
            cluster,
            progress,
            first_seed=first_seed,
            device=device,
        )
    means = table.drop(columns=["key", "headline", "seed"]).groupby("scenario", sort=False).mean()
    print_message(means.reset_index().to_string(index=False, float_format="{:.3f}".format))
    print_message(f"Wrote {out / f'{suite}.csv'}. The shipped tables are in perfrec_bench/plans/references/.")


def parse_agent_overrides(assignments: list[str]) -> list[AgentOverride]:
    """Parse the values of `--agent-set`, in which comma-separated values are swept."""
    from perfrec_bench.plans.overrides import AgentOverride

    overrides = []
    for assignment, (key, value) in zip(
        assignments, options.parse_settings(assignments).items(), strict=True
    ):
        entry_name, _, option = key.rpartition(".")
        swept_values = _parse_swept_values(assignment.partition("=")[2])
        overrides.append(AgentOverride(entry_name, option, swept_values or [value]))
    return overrides


def _parse_swept_values(text: str) -> list[Any]:
    """Parse `0.1,0.3` or `"a","b"`. Return [] for a single value, such as a JSON list or unquoted text."""
    parts = [part.strip() for part in text.split(",")]
    if len(parts) == 1 or not all(parts):
        return []
    values = [options.parse_settings([f"value={part}"])["value"] for part in parts]
    has_unquoted_text = any(value == part for value, part in zip(values, parts, strict=True))
    return [] if has_unquoted_text else values
