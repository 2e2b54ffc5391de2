"""The sentences of a report: which agent leads, what it does to the catalog, and how to read the tables."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from perfrec_bench.report import statistics
from perfrec_bench.report.aggregate import Aggregate
from perfrec_bench.report.bootstrap import MIN_SEEDS
from perfrec_bench.report.definitions import REWARD_OPTIONS, describe_creator_signal, format_reward_formula
from perfrec_bench.report.summary import RunSummary, select_leader
from perfrec_bench.report.summary_tables import compute_impact_means, format_metric_name
from perfrec_bench.report.tables import format_agent, format_estimate, format_metric
from perfrec_bench.runs.scores import select_references

_UNPRIVILEGED_QUALIFIER = " among the agents that read no hidden state"


def describe_scenario_ranking(summary: RunSummary, scenario: str) -> list[str]:
    """Name the leader of `scenario` in the first element, and compare the user's agents in the others."""
    differences = summary.differences
    return _describe_ranking(
        summary,
        summary.get_scenario_leaderboard(scenario),
        differences[differences["env"] == scenario],
        summary.get_ranking_metric(scenario),
    )


def describe_aggregate_ranking(summary: RunSummary, aggregate: Aggregate) -> list[str]:
    """Name the leader across scenarios in the first element, and qualify that in the others."""
    if not aggregate.is_averaged:
        return _describe_mean_ranks(summary, aggregate)
    metric = aggregate.metric
    differences = statistics.compute_interquartile_differences(aggregate.results, [metric])
    scope = f" across {len(aggregate.scenarios)} scenarios"
    headline, *comparisons = _describe_ranking(summary, aggregate.table, differences, metric, scope)
    leader = select_leader(aggregate.table, metric)
    row = aggregate.table.set_index("agent").to_dict("index")[leader]
    qualification = (
        "That is the interquartile mean, which ignores the best and the worst quarter of the episodes. "
        f"The plain mean of {leader} is {format_estimate(row[f'{metric}_mean'])}, and its worst scenario is "
        f"{row['worst_scenario']}, with {format_estimate(row[f'{metric}_worst'])}."
    )
    higher_is_better = statistics.is_higher_better(aggregate.results, metric)
    by_mean = aggregate.table.sort_values(f"{metric}_mean", ascending=not higher_is_better, kind="stable")
    leader_by_mean = select_leader(by_mean, metric)
    if leader_by_mean != leader:
        qualification += f" By the plain mean, {leader_by_mean} leads."
    return [headline, qualification, *comparisons]


def describe_impact(summary: RunSummary, scenario: str, agent: str) -> list[str]:
    """Describe what `agent` does to the catalog of `scenario`. Empty if the run has no impact statistics."""
    impact = compute_impact_means(summary, scenario, agent)
    if impact is None:
        return []
    scalars = impact.scalars
    reward = summary.get_scenario_leaderboard(scenario).set_index("agent")["reward"][agent]
    relevance_change = _describe_change(impact.initial["relevance"], impact.final["relevance"])
    diversity_change = _describe_change(impact.initial["diversity"], impact.final["diversity"])
    sentences = [
        f"From the start to the last round, relevance {relevance_change} and diversity {diversity_change}. "
        f"Items move {scalars['degrees']:.0f}° on average.",
        f"{scalars['users_gain']:.0%} of users end with more relevant slates, and "
        f"{scalars['users_lose']:.0%} with less relevant ones.",
        f"{scalars['items_gain']:.0%} of items gain exposure, and {scalars['items_lose']:.0%} lose some.",
    ]
    if impact.frozen:
        sentences.append(
            f"With frozen creators, the same actions would earn a reward of {impact.frozen['reward']:.3f}, "
            f"against {reward:.3f}."
        )
    if "surviving_creators" in summary.get_metrics(scenario):
        rows = summary.get_scenario_results(scenario)
        is_final = (rows["agent"] == agent) & (rows["round"] == rows["round"].max())
        surviving = rows.loc[is_final, "surviving_creators"].mean()
        sentences.append(f"{surviving:.0%} of the initial creators are still active at the end.")
    return sentences


def describe_tables(summary: RunSummary) -> list[str]:
    """Return all the notes that a table needs when it is shown without the page."""
    return [*describe_rewards(summary), *describe_creator_signals(summary), *describe_statistics(summary)]


def describe_rewards(summary: RunSummary) -> list[str]:
    """Give the reward's formula in each scenario, and name the agents that were run with another."""
    scenarios_by_formula: dict[str, list[str]] = {}
    for scenario in summary.scenarios:
        formula = format_reward_formula(summary.get_scenario_options(scenario))
        scenarios_by_formula.setdefault(formula, []).append(scenario)
    sentences = []
    for formula, scenarios in scenarios_by_formula.items():
        scope = f" in {', '.join(scenarios)}" if len(scenarios_by_formula) > 1 else ""
        sentences.append(f"Reward = {formula}{scope}.")
    for entry in summary.results.settings.agents:
        if changed_options := sorted(REWARD_OPTIONS & entry.env_options.keys()):
            sentences.append(
                f"{entry.name} sets {', '.join(changed_options)}, so its reward is not comparable."
            )
    return sentences


def describe_creator_signals(summary: RunSummary) -> list[str]:
    """Name the `creator_signal` of each scenario in which creators don't respond to embeddings."""
    sentences = []
    for scenario in summary.scenarios:
        if sentence := describe_creator_signal(summary.get_scenario_options(scenario), scenario):
            sentences.append(sentence)
    return sentences


def describe_statistics(summary: RunSummary) -> list[str]:
    """Explain the numbers, intervals and marks in the tables."""
    results = summary.compared_results
    seed_counts = sorted({len(seeds) for seeds in summary.seeds_by_scenario.values()})
    max_seed_count = seed_counts[-1]
    noun = "seeds" if max_seed_count > 1 else "seed"
    sentences = [f"Means over rounds and {' or '.join(map(str, seed_counts))} {noun}."]
    if summary.aggregate is not None:
        shared_count = summary.aggregate.results["seed"].nunique()
        if shared_count != max_seed_count:
            sentences.append(f"The comparison across scenarios uses the {shared_count} that they share.")
    if max_seed_count < MIN_SEEDS:
        sentences.append(f"That is too few seeds for an interval, which needs at least {MIN_SEEDS}.")
    else:
        sentences.append("Brackets hold 95% bootstrap intervals, where seeds make a difference.")
        for agent, run_count in results[results["run"] != ""].groupby("agent")["run"].nunique().items():
            if run_count > 1:
                sentences.append(f"Those of {agent} cover its {run_count} training runs too.")
            else:
                sentences.append(
                    f"{agent} is one training run, so its intervals omit the variance of training."
                )
    if "score" in results:
        sentences.append(
            "Score is the reward, rescaled to 0 for the best label-free policy and 1 for oracle."
        )
        if _has_seeds_without_references(summary):
            sentences.append("Seeds that the reference table lacks are scored against its means.")
    if summary.metric is not None:
        sentences += _describe_chosen_metric(summary, summary.metric)
    if summary.privileged_agents:
        sentences.append("† marks a privileged agent, which reads hidden state.")
    return sentences


def _describe_chosen_metric(summary: RunSummary, metric: str) -> list[str]:
    name = format_metric_name(summary, metric)
    direction = "higher" if statistics.is_higher_better(summary.compared_results, metric) else "lower"
    sentences = [f"Agents are ranked by {name}, where {direction} is better."]
    for scenario in summary.scenarios:
        ranking_metric = summary.get_ranking_metric(scenario)
        if ranking_metric != metric:
            sentences.append(f"{scenario} lacks it, and is ranked by {ranking_metric}.")
    return sentences


def _has_seeds_without_references(summary: RunSummary) -> bool:
    settings = summary.results.settings
    return any(
        not summary.seeds_by_scenario.get(scenario, set()) <= set(references.seeds)
        for scenario, (_, references) in select_references(settings.scenarios, settings.seeds).items()
    )


def _describe_ranking(
    summary: RunSummary, table: pd.DataFrame, differences: pd.DataFrame, metric: str, scope: str = ""
) -> list[str]:
    """Describe the leader of a sorted `table`, and then each of the user's agents."""
    rows = {row["agent"]: row for row in table.dropna(subset=metric).to_dict("records")}
    leader = select_leader(table, metric)
    label = format_agent(leader, rows[leader]["privileged"])
    name = format_metric_name(summary, metric)
    value = format_metric(rows[leader], metric)
    if len(rows) == 1:
        return [f"The {name} of {label}{scope} is {value}."]

    higher_is_better = statistics.is_higher_better(summary.compared_results, metric)
    differences_by_pair = differences.set_index(["agent", "other"]).to_dict("index")

    def compare_agents(agent: str, other: str) -> str:
        return _describe_difference(differences_by_pair[agent, other], metric, other, higher_is_better)

    superlative = "highest" if higher_is_better else "lowest"
    qualifier = "" if leader == next(iter(rows)) else _UNPRIVILEGED_QUALIFIER
    headline = f"{label} has the {superlative} {name}{scope}{qualifier}: {value}."
    # Without a baseline, the leader is compared with the runner-up, and other agents with the leader.
    baseline = summary.baseline if summary.baseline in rows else None
    rivals = [agent for agent in rows if agent != leader and not rows[agent]["privileged"]]
    if baseline and baseline != leader:
        rivals.insert(0, baseline)
    if rivals:
        headline += f" It {compare_agents(leader, rivals[0])}."

    sentences = [headline]
    for rank, (agent, row) in enumerate(rows.items(), 1):
        if agent in summary.custom_agents and agent != leader:
            other = baseline if baseline and baseline != agent else leader
            sentences.append(
                f"{format_agent(agent, row['privileged'])} ranks {rank} of {len(rows)}, with "
                f"{format_metric(row, metric)}. It {compare_agents(agent, other)}."
            )
    return sentences


def _describe_difference(row: Mapping[Any, Any], metric: str, other: str, higher_is_better: bool) -> str:
    """Return a predicate such as "is ahead of OTHER by 0.120 [0.100, 0.140]", from a paired difference."""
    difference = row[metric]
    low = row[f"{metric}_low"]
    high = row[f"{metric}_high"]
    margin = format_estimate(difference, low, high)
    if difference < 0:
        margin = format_estimate(-difference, -high, -low)
    if str(margin) == "0.000":
        return f"ties with {other}"
    relation = "ahead of" if (difference > 0) == higher_is_better else "behind"
    caveat = ", which is no clear difference" if low <= 0 <= high else ""
    return f"is {relation} {other} by {margin}{caveat}"


def _describe_mean_ranks(summary: RunSummary, aggregate: Aggregate) -> list[str]:
    table = aggregate.table
    rows = table.set_index("agent").to_dict("index")
    leader = select_leader(table, "mean_rank")
    name = format_metric_name(summary, aggregate.metric)
    qualifier = "" if leader == table["agent"].iloc[0] else _UNPRIVILEGED_QUALIFIER
    mean_rank = rows[leader]["mean_rank"]
    headline = (
        f"{format_agent(leader, rows[leader]['privileged'])} has the best mean rank by {name} across "
        f"{len(aggregate.scenarios)} scenarios{qualifier}: {mean_rank:.2f}."
    )
    if tied_agents := [
        str(agent) for agent, row in rows.items() if agent != leader and row["mean_rank"] == mean_rank
    ]:
        headline += f" It ties with {', '.join(tied_agents)}."
    return [headline, f"The scale of {name} differs between these scenarios, so it is not averaged."]


def _describe_change(initial: float, final: float) -> str:
    if f"{initial:.2f}" == f"{final:.2f}":
        return f"stays at {final:.2f}"
    return f"{'rises' if final > initial else 'falls'} from {initial:.2f} to {final:.2f}"
