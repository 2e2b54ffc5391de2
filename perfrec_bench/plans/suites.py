"""Named sets of scenarios. A suite never changes: any change makes a new version."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from perfrec_agents.reference.label_free import GUESSES, Cancelling, Guess, ListPlanner
from perfrec_bench.plans.plan import Entry, Plan, Scenario, get_default_entries
from perfrec_env import checks
from perfrec_env.envs.registry import PLATFORM_ID

_TOP_K = "perfrec/SyntheticTopK-v0"
_UNEQUAL_COSTS = {"alpha": [0.1, 0.5, 2.0, math.inf] * 50}
_COMPETITION = {"exposure_temperature": 0.1}
_EXIT = {"exit_threshold": 0.3}
_DRIFT = {"drift_rate": 0.3}
_ALL_BEHAVIOURS = {**_UNEQUAL_COSTS, **_COMPETITION, **_EXIT, **_DRIFT}
_USEFUL = {"reward": "useful"}
_SKILL_SCENARIOS = (
    Scenario("slow creators", "perfrec/SlowCreators-v0"),
    Scenario("niches", "perfrec/Niches-v0"),
    Scenario("clicks", "perfrec/Clicks-v0"),
    Scenario("competition", "perfrec/Competition-v0"),
)
_DATA_SETS = ("ml-100k", "ml-latest-small")


class Suite(NamedTuple):
    """The definition of a suite. If it has a normalized score, `references/NAME.csv` holds its table.

    Args:
        scenarios: The scenarios that its aggregate score covers.
        agents: Its default agents. If empty, those of `get_default_entries`.
        data_track: Further scenarios, each with a `data_path` relative to the user's data directory.
        platform_track: Further scenarios, which take slates.
        probes: The label-free policies that compete with `random` and `blind` for a scenario's floor.
    """

    scenarios: Sequence[Scenario]
    agents: Sequence[str] = ()
    data_track: Sequence[Scenario] = ()
    platform_track: Sequence[Scenario] = ()
    probes: Sequence[Entry] = ()


SUITES = {
    "standard-v1": Suite(
        (
            Scenario("synthetic", "perfrec/Synthetic-v0"),
            Scenario("top-k", _TOP_K),
            Scenario("low cost", _TOP_K, {"alpha": 0.1}),
            Scenario("high cost", _TOP_K, {"alpha": 2.0}),
            Scenario("unequal costs", _TOP_K, _UNEQUAL_COSTS),
            Scenario("exposure competition", _TOP_K, _COMPETITION),
            Scenario("creator exit", _TOP_K, _EXIT),
            Scenario("preference drift", _TOP_K, _DRIFT),
            Scenario("all behaviours", _TOP_K, _ALL_BEHAVIOURS),
        )
    ),
    "standard-v2": Suite(
        (
            *_SKILL_SCENARIOS,
            Scenario("exposure competition", _TOP_K, _COMPETITION),
            Scenario("all behaviours", _TOP_K, _ALL_BEHAVIOURS),
        ),
        agents=("random", "true_preferences", "centered", "accuracy", "non_strategic", "strategic", "mmr"),
        data_track=[Scenario(name, "perfrec/MovieLens-v1", {"data_path": name}) for name in _DATA_SETS],
    ),
    "standard-v3": Suite(
        _SKILL_SCENARIOS,
        agents=("random", "true_preferences", "centered", "ridge", "popular", "item_knn", "ease"),
        data_track=[
            Scenario(name, "perfrec/MovieLens-v1", {"data_path": name, **_USEFUL}) for name in _DATA_SETS
        ],
        platform_track=[Scenario("platform", PLATFORM_ID, _USEFUL)],
        probes=[
            Entry("cancelling", Cancelling),
            Entry("list_planner", ListPlanner),
            *(Entry(name, Guess, {"guess": name}) for name in GUESSES),
        ],
    ),
}


def suite(name: str = "standard-v1", data: str | os.PathLike[str] | None = None) -> Plan:
    """Create the plan of a suite, with its default agents and seeds.

    Args:
        name: The suite's name.
        data: A directory of data sets. The plan then also has each scenario of the suite's real-data track
            whose files are there.

    Returns:
        The plan. Change its entries or seeds with `dataclasses.replace`.

    Raises:
        ValueError: If `name` is unknown, or `data` holds none of the suite's data sets.
    """
    definition = SUITES[checks.validate_choice("suite", name, SUITES)]
    data_scenarios = [] if data is None else _find_data_scenarios(definition, Path(data))
    if data is not None and not data_scenarios:
        expected = ", ".join(scenario.options["data_path"] for scenario in definition.data_track)
        raise ValueError(
            f"{data} holds none of {name}'s data sets ({expected or 'it has none'}). Drop --data."
        )
    entries = [Entry(agent, agent) for agent in definition.agents] or get_default_entries()
    scenarios = [*definition.scenarios, *definition.platform_track, *data_scenarios]
    return Plan(scenarios, entries, title=f"Suite {name}")


def _find_data_scenarios(definition: Suite, data_directory: Path) -> list[Scenario]:
    scenarios = []
    for scenario in definition.data_track:
        path = data_directory / scenario.options["data_path"]
        if path.exists():
            scenarios.append(replace(scenario, options={**scenario.options, "data_path": path}))
    return scenarios
