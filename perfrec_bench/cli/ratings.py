"""The flag `--ratings` of the commands that compare agents."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from perfrec_bench.cli.data_options import DataOptions
from perfrec_bench.cli.terminal import print_message

if TYPE_CHECKING:
    from perfrec_bench.plans.overrides import PlanRequest
    from perfrec_bench.runs.executors import Executor


def add_ratings_scenario(
    request: PlanRequest, data_options: DataOptions, executor: Executor, output_directory: Path | None
) -> PlanRequest:
    """Build and validate the world of `--ratings`, once the rest of the command is known to be valid.

    Args:
        request: The command's other choices.
        data_options: The data flags.
        executor: Imports the user's factories.
        output_directory: `--out`, if it is given.

    Returns:
        `request` with the platform scenario, or unchanged without `--ratings`.

    Raises:
        ValueError: If the flags conflict, or an agent, an option or the data is invalid.
    """
    if not data_options.ratings:
        if data_options.get_keywords():
            raise ValueError("--items and the options for reading tables need --ratings. Pass that too.")
        return request
    if request.scenarios:
        raise ValueError("--ratings builds the scenario, so it can't go with --env or --world. Choose one.")

    from perfrec_bench.plans.overrides import build_plan
    from perfrec_bench.plans.platform_scenario import create_platform_scenario, create_trial_scenario
    from perfrec_bench.runs.schedule import create_schedule
    from perfrec_bench.runs.store import RunStore
    from perfrec_env.data.summary import format_notes

    name = data_options.ratings[0].resolve().name
    overrides = request.env_overrides
    trial_request = replace(request, scenarios=[create_trial_scenario(name, overrides)], env_overrides={})
    create_schedule(build_plan(trial_request), executor)
    if output_directory is not None:
        with RunStore(output_directory).lock():
            pass  # Taking the lock shows that the directory can hold the run.

    world = replace(data_options, full_catalog=True).build_world()
    print_message(format_notes(world.provenance))
    return replace(request, scenarios=[create_platform_scenario(name, world, overrides)], env_overrides={})
