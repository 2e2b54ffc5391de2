"""The statistics of a run, from which the page, the plots and all tables are built."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from perfrec_agents.registry import AGENTS
from perfrec_bench.evaluation.tables import to_column_names
from perfrec_bench.plans.records import RunSettings
from perfrec_bench.report import statistics
from perfrec_bench.report.aggregate import Aggregate, aggregate_scenarios, select_shared_seeds
from perfrec_bench.report.definitions import get_applied_options
from perfrec_bench.report.style import get_metric_title
from perfrec_bench.runs.results import RunResults, read_results
from perfrec_bench.runs.schedule import Schedule
from perfrec_bench.runs.store import RunStore
from perfrec_env import checks

type RunSource = str | os.PathLike[str] | pd.DataFrame | RunSummary
"""A run's directory, a results table, or the summary that `write_report` returns."""


class RunSummary:
    """A run's results and their statistics. Agents are compared only on the seeds that they share.

    Args:
        results: The run.
        metric: The metric to rank agents by. The default is the score where a scenario has one, and otherwise
            the reward. A scenario that lacks `metric` uses the default.
        baseline: The agent that the others are compared with. The default is each scenario's leader.

    Attributes:
        compared_results: The rows of `results.table` on the seeds that each scenario's agents share.
        scenarios: The scenarios' names, in the plan's order.
        agents: The agents' names, in the plan's order.
        metric_titles: The title of each metric that some scenario has.

    Raises:
        ValueError: If no agent has finished a scenario, or if `metric` or `baseline` is not in the run.
    """

    def __init__(self, results: RunResults, metric: str | None = None, baseline: str | None = None) -> None:
        self.results = results
        if results.table.empty:
            reasons = [*self.describe_missing_cases(), "No agent has finished a scenario."]
            raise ValueError(f"{' '.join(reasons)} There is nothing to report. Run the benchmark again.")
        scenario_rows = [rows for _, rows in results.table.groupby("env", sort=False)]
        compared_index = np.concatenate([select_shared_seeds(rows, "agent").index for rows in scenario_rows])
        self.compared_results = results.table.loc[compared_index]
        self.scenarios: list[str] = list(self.compared_results["env"].unique())
        self.agents: list[str] = list(self.compared_results["agent"].unique())
        self.metric_titles = _get_metric_titles(results.table)
        self.metric = metric
        self.baseline = baseline
        missing_agents = [case.agent for case in results.missing]
        _validate_ranking(metric, baseline, list(self.metric_titles), self.agents + missing_agents)
        self._records = {record.name: record for record in results.settings.scenarios}

    def __repr__(self) -> str:
        return f"RunSummary(scenarios={self.scenarios}, agents={self.agents}, metric={self.metric!r})"

    @cached_property
    def leaderboard(self) -> pd.DataFrame:
        """The table of `perfrec_bench.leaderboard` with every metric, sorted by the ranking metric."""
        table = statistics.leaderboard(self.compared_results, list(self.metric_titles))
        scenario_tables = []
        for scenario in self.scenarios:
            rows = table[table["env"] == scenario]
            metric = self.get_ranking_metric(scenario)
            scenario_tables.append(statistics.sort_best_first(rows, metric, self.compared_results))
        return pd.concat(scenario_tables, ignore_index=True)

    @cached_property
    def differences(self) -> pd.DataFrame:
        """The table of `perfrec_bench.paired_differences` for the leaderboards' metrics."""
        shown_metrics = {name for scenario in self.scenarios for name in self.get_table_metrics(scenario)}
        ordered_metrics = dict.fromkeys(["score", *statistics.PRIMARY_METRICS, *self.metric_titles])
        metrics = [name for name in ordered_metrics if name in shown_metrics]
        return statistics.paired_differences(self.compared_results, metrics)

    @cached_property
    def aggregate(self) -> Aggregate | None:
        """The comparison across scenarios, or None if there is only one."""
        return aggregate_scenarios(self.compared_results, self._records, self.metric)

    @cached_property
    def privileged_agents(self) -> set[str]:
        """The agents that read hidden state in any scenario."""
        return set(self.compared_results.loc[self.compared_results["privileged"], "agent"])

    @cached_property
    def custom_agents(self) -> list[str]:
        """The user's own agents: code or saved policies, as opposed to built-in agents."""
        custom_entries = {entry.name for entry in self.results.settings.agents if entry.agent not in AGENTS}
        names = {
            agent
            for (_, agent), result in self.results.agent_results.items()
            if result.case.entry in custom_entries
        }
        return [agent for agent in self.agents if agent in names]

    @cached_property
    def seeds_by_scenario(self) -> dict[str, set[int]]:
        """The seeds on which each scenario's agents are compared."""
        return {str(env): set(seeds) for env, seeds in self.compared_results.groupby("env")["seed"]}

    def get_scenario_results(self, scenario: str) -> pd.DataFrame:
        """Return the rows of `compared_results` for `scenario`."""
        return self.compared_results[self.compared_results["env"] == scenario]

    def get_scenario_leaderboard(self, scenario: str) -> pd.DataFrame:
        """Return the rows of `leaderboard` for `scenario`."""
        return self.leaderboard[self.leaderboard["env"] == scenario]

    def get_scenario_options(self, scenario: str) -> dict[str, Any]:
        """Return the env options that were in effect in `scenario`."""
        return get_applied_options(self._records[scenario])

    def get_metrics(self, scenario: str) -> list[str]:
        """Return the metrics that `scenario` has."""
        return [name for name in self.metric_titles if self._metric_counts.loc[scenario, name]]

    def get_ranking_metric(self, scenario: str) -> str:
        """Return the metric that ranks the agents in `scenario`."""
        available_metrics = self.get_metrics(scenario)
        return next(name for name in (self.metric, "score", "reward") if name and name in available_metrics)

    def get_table_metrics(self, scenario: str) -> list[str]:
        """Return the columns of the leaderboard of `scenario`, starting with the ranking metric."""
        available_metrics = self.get_metrics(scenario)
        main_metrics = [*statistics.PRIMARY_METRICS, "relevance_judged"]
        if "surviving_creators" in available_metrics:
            main_metrics = ["reward", "ndcg", "diversity", "coverage", "exposure_gini", "surviving_creators"]
        names = [self.get_ranking_metric(scenario), "score", *main_metrics]
        return [name for name in dict.fromkeys(names) if name in available_metrics]

    def get_leader(self, scenario: str) -> str:
        """Return the best agent of `scenario` that reads no hidden state, or the best if all do."""
        return select_leader(self.get_scenario_leaderboard(scenario), self.get_ranking_metric(scenario))

    def get_baseline(self, scenario: str) -> str:
        """Return `baseline` if it has results in `scenario`, and otherwise the leader."""
        if self.baseline is not None and self.baseline in self.get_agents(scenario):
            return self.baseline
        return self.get_leader(scenario)

    def get_agents(self, scenario: str) -> list[str]:
        """Return the agents that have results in `scenario`, in the plan's order."""
        names = set(self.get_scenario_leaderboard(scenario)["agent"])
        return [agent for agent in self.agents if agent in names]

    def get_impact_values(self, scenario: str, agent: str, name: str) -> list[Any]:
        """Look up one of the statistics that `ImpactTracker` stored.

        Args:
            scenario: A scenario's name.
            agent: An agent's name.
            name: The statistic's key, such as `frozen`.

        Returns:
            Its value for each compared episode, or an empty list if the run did not store it.
        """
        result = self.results.agent_results.get((scenario, agent))
        if result is None:
            return []
        return [
            episode[name]
            for episode, seed in zip(result.episodes, result.seeds, strict=True)
            if seed in self.seeds_by_scenario[scenario] and name in episode
        ]

    def describe_missing_cases(self) -> list[str]:
        """Return a sentence for each element of `results.missing`."""
        sentences = []
        for case in self.results.missing:
            if case.corrupt_path:
                sentences.append(
                    f"{case.agent} on {case.env} is left out, since {case.corrupt_path} is corrupt."
                )
            elif case.error:
                sentences.append(f"{case.agent} failed on {case.env}.")
            else:
                sentences.append(f"{case.agent} has not finished on {case.env}.")
        return sentences

    def describe_omissions(self) -> list[str]:
        """Return a sentence for each thing that the tables leave out, starting with the missing cases."""
        sentences = self.describe_missing_cases()
        unshared_rows = self.results.table.drop(self.compared_results.index)
        for scenario, rows in unshared_rows.groupby("env", sort=False):
            agents = ", ".join(rows["agent"].unique())
            sentences.append(
                f"On {scenario}, {rows['seed'].nunique()} seeds of {agents} are left "
                "out, since other agents lack them. `perfrec benchmark --out DIR` runs the missing ones."
            )
        if self.aggregate is not None:
            complete_agents = set(self.aggregate.table["agent"])
            if incomplete_agents := [agent for agent in self.agents if agent not in complete_agents]:
                sentences.append(
                    f"The comparison across scenarios leaves out {', '.join(incomplete_agents)}, "
                    "for lack of a scenario."
                )
        return sentences

    @cached_property
    def _metric_counts(self) -> pd.DataFrame:
        """The number of values that are not NaN, by scenario and metric."""
        return self.compared_results.groupby("env")[list(self.metric_titles)].count()


def load_summary(source: RunSource, metric: str | None = None, baseline: str | None = None) -> RunSummary:
    """Create the summary of a run.

    Args:
        source: A run's directory, or a results table. A summary is returned as it is.
        metric: The metric to rank agents by.
        baseline: The agent that the others are compared with.

    Returns:
        The summary. That of a table has no settings and no impact statistics.
    """
    if isinstance(source, RunSummary):
        return source
    if not isinstance(source, pd.DataFrame):
        return RunSummary(read_results(RunStore(Path(source))), metric, baseline)
    defaults: dict[str, str | bool] = {"env": "", "agent": "agent", "run": "", "privileged": False}
    table = source.assign(**{name: value for name, value in defaults.items() if name not in source})
    settings = RunSettings(title="", scenarios=[], agents=[], seeds=[], block=1, versions={})
    results = RunResults(settings, [], table.reset_index(drop=True), agent_results={}, missing=[])
    return RunSummary(results, metric, baseline)


def validate_planned_ranking(
    schedule: Schedule, store: RunStore, metric: str | None, baseline: str | None
) -> None:
    """Check the ranking options before a benchmark starts, so that a typo does not surface after it.

    Args:
        schedule: The cases that will be run.
        store: The run's directory, whose stored cases count too.
        metric: The requested ranking metric.
        baseline: The requested baseline.

    Raises:
        ValueError: If no case has `metric`, or if no agent is named `baseline`.
    """
    if metric is None and baseline is None:
        return
    cases = [case.record for case in schedule.cases]
    if store.has_manifest():
        cases += store.read_manifest().cases
    metrics = [name for case in cases for name in to_column_names(case.columns)]
    agents = [variant.agent for case in cases for variant in case.variants]
    _validate_ranking(metric, baseline, list(dict.fromkeys([*metrics, "score"])), list(dict.fromkeys(agents)))


def _validate_ranking(
    metric: str | None, baseline: str | None, metrics: Sequence[str], agents: Sequence[str]
) -> None:
    """Raise `ValueError` unless `metric` is None or in `metrics`, and `baseline` is None or in `agents`."""
    if metric is not None:
        checks.validate_choice("metric", metric, metrics)
    if baseline is not None:
        checks.validate_choice("baseline", baseline, agents)


def select_leader(table: pd.DataFrame, column: str) -> str:
    """Return the first agent of a sorted `table` with a value in `column`, preferring unprivileged ones."""
    return str(table.dropna(subset=column).sort_values("privileged", kind="stable")["agent"].iloc[0])


def _get_metric_titles(table: pd.DataFrame) -> dict[str, str]:
    declared_metrics = table.attrs.get("metrics", {}).values()
    titles = {name: each["title"] for metrics in declared_metrics for name, each in metrics.items()}
    if not titles:  # A table that was read from a file or concatenated has lost its `attrs`.
        numeric_columns = table.select_dtypes("float").columns.drop("run", errors="ignore")
        titles = {name: get_metric_title(name) for name in numeric_columns}
    titles["score"] = "Score"
    return {name: title for name, title in titles.items() if name in table}
