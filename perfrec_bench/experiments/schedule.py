"""Validates an experiment, and divides it into jobs."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from perfrec_bench.evaluation.scenarios import apply_entry_options
from perfrec_bench.experiments.jobs import DesignJob, LaunchJob
from perfrec_bench.experiments.options import DesignOptions
from perfrec_bench.experiments.simulation import Arm
from perfrec_bench.plans.descriptions import compute_short_hash
from perfrec_bench.plans.plan import Entry, Plan, format_label
from perfrec_bench.plans.records import Json, RunSettings
from perfrec_bench.runs.executors import Executor
from perfrec_bench.runs.schedule import Case, create_schedule
from perfrec_env import Outcome, PerformativeRecVectorEnv, checks

ARM_NAMES = ("control", "treatment")
DEFAULT_SEED_COUNT = 20
FORMAT_VERSION = 1
"""Part of every job's key. It rises when the designs or their analysis change."""


@dataclass(frozen=True)
class ScenarioJobs:
    """The jobs of one scenario. Each list covers every seed, in order.

    Attributes:
        case: The control in this scenario.
        options: The design options, resolved for its horizon.
        user_metrics: The metrics that have a value for each user, which a test can measure.
        launches: The launch jobs of the control and of the treatment.
        tests: The jobs of each design.
        null_tests: The A/A tests of the control, for each design whose interval they calibrate.
    """

    case: Case
    options: DesignOptions
    user_metrics: list[str]
    launches: tuple[list[LaunchJob], list[LaunchJob]]
    tests: dict[str, list[DesignJob]]
    null_tests: dict[str, list[DesignJob]]

    @property
    def launch_jobs(self) -> list[LaunchJob]:
        """The launch jobs of both arms."""
        return [job for jobs in self.launches for job in jobs]

    @property
    def design_jobs(self) -> list[DesignJob]:
        """The jobs of all designs, with those of the A/A tests."""
        return [job for jobs in (*self.tests.values(), *self.null_tests.values()) for job in jobs]


@dataclass(frozen=True)
class ExperimentSchedule:
    """A validated experiment.

    Attributes:
        settings: Its scenarios, arms, seeds and versions.
        options: The design options, as they were given.
        labels: The names of the control and the treatment in the results.
        metric: The metric that the conclusion is about.
        scenarios: The jobs of each scenario.
    """

    settings: RunSettings
    options: DesignOptions
    labels: tuple[str, str]
    metric: str
    scenarios: list[ScenarioJobs]

    @property
    def jobs(self) -> list[LaunchJob | DesignJob]:
        """Every job."""
        launch_jobs = [job for scenario in self.scenarios for job in scenario.launch_jobs]
        return [*launch_jobs, *(job for scenario in self.scenarios for job in scenario.design_jobs)]

    def to_json(self) -> Json:
        """Return the contents of `experiment.json`."""
        return {
            "perfrec_experiment": FORMAT_VERSION,
            "settings": self.settings.to_json(),
            "design_options": asdict(self.options),
            "labels": dict(zip(ARM_NAMES, self.labels, strict=True)),
        }


def create_experiment_schedule(
    plan: Plan,
    names: Sequence[str],
    options: DesignOptions,
    metric: str,
    executor: Executor,
    device: str | None,
) -> ExperimentSchedule:
    """Validate an experiment before any episode is run or any file is written.

    Args:
        plan: The scenarios and seeds, with two entries that are named as in `ARM_NAMES`.
        names: The user's names for the two entries.
        options: The design options.
        metric: The metric that the conclusion is about.
        executor: As in `create_schedule`.
        device: As in `create_schedule`.

    Returns:
        The schedule.

    Raises:
        ValueError: If an argument is invalid, or an arm is not exactly one policy.
    """
    if len(plan.entries) != len(ARM_NAMES) or any(entry.batched for entry in plan.entries):
        raise ValueError("An arm is one policy, so its options can't be swept. Pass one value for each.")
    schedule = create_schedule(plan, executor, device)
    _validate_arms(*schedule.cases[:2])
    scenarios = []
    for cases in zip(schedule.cases[::2], schedule.cases[1::2], strict=True):
        scenario = _create_scenario_jobs(cases, options, schedule.settings, schedule.device)
        checks.validate_choice("metric", metric, scenario.user_metrics)
        scenarios.append(scenario)
    return ExperimentSchedule(
        schedule.settings, options, _create_labels(names, plan.entries), metric, scenarios
    )


def _validate_arms(control: Case, treatment: Case) -> None:
    for agent in (control.agent, treatment.agent):
        if len(agent.specs) > 1:
            raise ValueError(
                f"The {agent.entry.name} {agent.entry.agent} holds {len(agent.specs)} training runs, and an "
                "arm is one policy. Pass one of them."
            )
    control_options = control.agent.record.env_options
    treatment_options = treatment.agent.record.env_options
    for name in sorted((control_options.keys() | treatment_options.keys()) - {"ranker"}):
        if control_options.get(name) != treatment_options.get(name):
            raise ValueError(
                f"The arms share one env, so only ranker may differ in their env_options, but {name} does. "
                "Set it in the scenario."
            )


def _create_labels(names: Sequence[str], entries: Sequence[Entry]) -> tuple[str, str]:
    """Append each arm's options to its name if the names are equal."""
    if names[0] != names[1]:
        return names[0], names[1]
    control, treatment = (format_label(names[0], {**entry.options, **entry.env_options}) for entry in entries)
    return control, treatment


def _create_scenario_jobs(
    cases: tuple[Case, Case], options: DesignOptions, settings: RunSettings, device: str | None
) -> ScenarioJobs:
    control, treatment = cases
    _, env_options = apply_entry_options(
        control.scenario.options, control.agent.entry, control.agent.specs[0]
    )
    rules = PerformativeRecVectorEnv(**env_options).rules
    options = options.resolve_rounds(rules.horizon)
    user_metrics = [
        name
        for name, metric in rules.metrics.items()
        if metric.scope == "user" and not metric.on_request
        if metric.compute or name == "reward" or f"user_{name}" in Outcome._fields
    ]
    tests = {
        design: _create_design_jobs(cases, options.select_design(design), design, settings, device)
        for design in options.designs
    }
    # All users of an arm share its catalog and, with separate logs, the errors of its model.
    calibrated_designs = ("user", "cluster", "catalog") if options.logs == "separate" else ("catalog",)
    null_tests = {
        design: _create_design_jobs(
            (control, control), options.select_design(design), f"{design} A/A", settings, device
        )
        for design in options.designs
        if design in calibrated_designs
    }
    launches = (_create_launch_jobs(control, device), _create_launch_jobs(treatment, device))
    return ScenarioJobs(control, options, user_metrics, launches, tests, null_tests)


def _create_arm(case: Case) -> Arm:
    return Arm(case.agent.entry, case.agent.specs[0], case.scenario.options)


def _create_launch_jobs(case: Case, device: str | None) -> list[LaunchJob]:
    return [
        LaunchJob(
            key=compute_short_hash([FORMAT_VERSION, record.key]),
            label=f"launch of the {case.record.entry} on {case.record.env}",
            uses_custom_code=case.uses_custom_code,
            arm=_create_arm(case),
            seeds=record.seeds,
            device=device,
        )
        for record in case.plan_jobs()
    ]


def _create_design_jobs(
    cases: tuple[Case, Case], options: DesignOptions, stream: str, settings: RunSettings, device: str | None
) -> list[DesignJob]:
    control, treatment = cases
    identities = [control.scenario.record.identity, *(case.agent.record.identity for case in cases)]
    identity = compute_short_hash([FORMAT_VERSION, identities, settings.versions, asdict(options), stream])
    smallest_batches = max((case.plan_jobs() for case in cases), key=len)
    return [
        DesignJob(
            key=compute_short_hash([identity, record.seeds]),
            label=f"{stream} test on {control.record.env}",
            uses_custom_code=control.uses_custom_code or treatment.uses_custom_code,
            arms=(_create_arm(control), _create_arm(treatment)),
            options=options,
            seeds=record.seeds,
            stream=stream,
            device=device,
        )
        for record in smallest_batches
    ]
