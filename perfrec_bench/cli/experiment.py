"""The command `perfrec experiment`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from perfrec_bench.cli import options
from perfrec_bench.cli.benchmark import (
    DataDirectory,
    Device,
    EnvIds,
    FirstSeed,
    Resume,
    SuiteName,
    Timeout,
    WorldPaths,
    parse_agent_overrides,
)
from perfrec_bench.cli.data_options import DataOptions, add_data_options
from perfrec_bench.cli.ratings import add_ratings_scenario
from perfrec_bench.cli.terminal import print_error, print_message, print_table

if TYPE_CHECKING:
    from perfrec_bench.plans.overrides import AgentOverride
    from perfrec_bench.plans.plan import Entry

_AGENT_HELP = "a built-in name, module:factory, or a saved policy. LABEL=AGENT renames it."
_AGENT_SET_HELP = (
    "An agent's option, such as treatment.mmr_weight=0.3. ARM is control, treatment or an agent's name. "
    "Without it, both arms'."
)
_DESIGNS_HELP = "Some of user, cluster, catalog and switchback. Default: all."
_LOGS_HELP = "shared, or separate: each arm learns only from the feedback of its own users."
_OUT_HELP = "The experiment's directory. Default: one in perfrec-results/, named by the settings."


@add_data_options
def experiment(
    control: Annotated[str, typer.Option(metavar="AGENT", help=f"The current policy: {_AGENT_HELP}")],
    treatment: Annotated[str, typer.Option(metavar="AGENT", help="The policy that would replace it.")],
    env_ids: EnvIds = None,
    world_paths: WorldPaths = None,
    suite: SuiteName = None,
    data_directory: DataDirectory = None,
    settings: options.Settings = None,
    agent_settings: Annotated[
        list[str] | None, typer.Option("--agent-set", metavar="[ARM.]KEY=VALUE", help=_AGENT_SET_HELP)
    ] = None,
    designs: Annotated[str | None, typer.Option(metavar="A,B", help=_DESIGNS_HELP)] = None,
    treated_fraction: Annotated[float, typer.Option(help="The fraction of units that is treated.")] = 0.5,
    duration: Annotated[int | None, typer.Option(help="The rounds of a test. Default: the horizon.")] = None,
    logs: Annotated[str, typer.Option(help=_LOGS_HELP)] = "shared",
    cluster_count: Annotated[
        int | None, typer.Option(help="The number of clusters. Default: the connected components, or 10.")
    ] = None,
    period: Annotated[
        int | None, typer.Option(help="The rounds of a switchback's period. Default: a tenth of the test.")
    ] = None,
    washout: Annotated[
        int | None, typer.Option(help="A period's first rounds, which are not measured. Default: half.")
    ] = None,
    metric: Annotated[str, typer.Option(metavar="NAME", help="The metric of the conclusion.")] = "reward",
    seed_count: Annotated[
        int | None, typer.Option("--seeds", min=1, help="The number of tests of each design. Default: 20.")
    ] = None,
    first_seed: FirstSeed = None,
    block: Annotated[int | None, typer.Option(min=1, help="Seeds in one batch. Default: 5.")] = None,
    out: Annotated[Path | None, typer.Option(help=_OUT_HELP)] = None,
    resume: Resume = False,
    workers: options.Workers = None,
    cluster: options.Cluster = None,
    timeout: Timeout = None,
    device: Device = "cpu",
    *,
    data_options: DataOptions,
) -> None:
    """Simulate A/B tests of two policies, and compare what they measure with the effect of a launch."""
    from perfrec_bench.experiments import narrative
    from perfrec_bench.experiments.options import DESIGNS, DesignOptions
    from perfrec_bench.experiments.page import write_experiment_report
    from perfrec_bench.experiments.runner import JobFailedError, run_experiment_jobs
    from perfrec_bench.experiments.schedule import ARM_NAMES, DEFAULT_SEED_COUNT, create_experiment_schedule
    from perfrec_bench.experiments.store import get_default_experiment_directory, lock_experiment_directory
    from perfrec_bench.plans.overrides import PlanRequest, build_plan
    from perfrec_bench.runs.executors import Executor
    from perfrec_env.progress import show_progress

    executor = Executor(workers, cluster, timeout)
    design_names = DESIGNS if designs is None else designs.replace(",", " ").split()
    design_options = DesignOptions(
        design_names, treated_fraction, duration, logs, cluster_count, period, washout
    )
    entries = [_parse_arm("--control", control), _parse_arm("--treatment", treatment)]
    names = [entry.name for entry in entries]
    request = PlanRequest(
        scenarios=options.parse_scenarios(env_ids or [], world_paths or []),
        suite=suite,
        data_directory=data_directory,
        env_overrides=options.parse_settings(settings),
        entries=[replace(entry, name=arm) for entry, arm in zip(entries, ARM_NAMES, strict=True)],
        agent_overrides=_parse_arm_overrides(agent_settings or [], names),
        seed_count=seed_count or DEFAULT_SEED_COUNT,
        first_seed=first_seed,
        block=block,
    )
    if out is not None:
        with lock_experiment_directory(out):
            pass  # Taking the lock shows that the directory is usable, before any data is read.
    plan = build_plan(add_ratings_scenario(request, data_options, executor, None))
    schedule = create_experiment_schedule(plan, names, design_options, metric, executor, device)
    directory = out or get_default_experiment_directory(schedule)
    with lock_experiment_directory(directory):
        try:
            with show_progress("Simulating") as progress:
                results = run_experiment_jobs(schedule, directory, executor, resume, progress)
        except JobFailedError as error:
            error.add_note(f"The traceback is in {error.path}.")
            raise
        except KeyboardInterrupt:
            print_error(f"Stopped. To continue in {directory}, repeat the command with --resume.")
            raise
        write_experiment_report(schedule, results, directory)
    for result in results:
        table = narrative.create_design_table(result, metric)
        print_table(table._replace(title=f"{result.jobs.case.record.env}. {table.title}"))
        sentences = [
            *narrative.describe_notes(result, metric),
            narrative.describe_conclusion(schedule, result),
        ]
        print_message("\n" + "\n".join(sentences))
    print_message(f"Open {directory / 'report.html'}. Beside it are effects.csv, tests.csv and figures/.")


def _parse_arm(flag: str, text: str) -> Entry:
    entries = options.parse_agents(text)
    if len(entries) != 1:
        raise ValueError(f"{flag} takes one agent, and {text!r} names {len(entries)}.")
    return entries[0]


def _parse_arm_overrides(assignments: list[str], names: Sequence[str]) -> list[AgentOverride]:
    """Parse `--agent-set`, in which an agent's name stands for each arm that has that name."""
    from perfrec_bench.experiments.schedule import ARM_NAMES

    overrides = []
    for override in parse_agent_overrides(assignments):
        arms = [arm for arm, name in zip(ARM_NAMES, names, strict=True) if name == override.entry_name]
        if override.entry_name in ARM_NAMES or not arms:
            arms = [override.entry_name]
        overrides += [replace(override, entry_name=arm) for arm in arms]
    return overrides
