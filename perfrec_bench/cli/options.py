"""Options that several commands share, and the parsers of their values."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from perfrec_bench.plans.plan import Entry, Scenario

Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="An env option, such as alpha=0.5. Repeat for more."),
]
AgentSettings = Annotated[
    list[str] | None,
    typer.Option(
        "--agent-set",
        metavar="[AGENT.]KEY=VALUE",
        help="An agent's option, such as strategic.diversity_weight=0.3. Without a name, every agent's.",
    ),
]
Agent = Annotated[str, typer.Option("--agent", help="A built-in name, module:factory, or a saved policy.")]
EpisodeSeed = Annotated[
    int | None, typer.Option("--seed", min=0, help="The episode's seed. Default: 1000000000.")
]
Workers = Annotated[int | None, typer.Option(min=1, help="Local processes. Default: one for each core.")]
Cluster = Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler to run on.")]
RankingMetric = Annotated[
    str | None,
    typer.Option(
        "--metric",
        metavar="NAME",
        help="The metric to rank agents by, such as clicks. Default: the score, or else the reward.",
    ),
]
Baseline = Annotated[
    str | None,
    typer.Option(
        "--baseline", metavar="AGENT", help="The agent to compare the others with. Default: the leader."
    ),
]
AGENTS_HELP = (
    "Comma-separated built-in names, module:factory, saved policies or directories of them. "
    "LABEL=AGENT renames one."
)

_PATH_SETTINGS = ("data_path", "world")
_KEYWORD_VALUES = {"none": None, "null": None, "true": True, "false": False}


def parse_settings(assignments: Sequence[str] | None) -> dict[str, Any]:
    """Parse the values of `--set`.

    Args:
        assignments: Texts of the form `KEY=VALUE`. A value is a number, JSON, true, false, none, or text.

    Returns:
        The values by key.

    Raises:
        ValueError: If a text has another form, or if a key is repeated.
    """
    settings: dict[str, Any] = {}
    for assignment in assignments or ():
        key, _, text = (part.strip() for part in assignment.partition("="))
        if not key or not text:
            raise ValueError(f"{assignment!r} is not a setting. Write KEY=VALUE, such as alpha=0.5.")
        if key in settings:
            raise ValueError(f"{key} is set twice. Remove one.")
        settings[key] = str(Path(text).expanduser()) if key in _PATH_SETTINGS else _parse_value(text)
    return settings


def _parse_value(text: str) -> Any:
    for parse in int, float, json.loads:
        with suppress(ValueError, RecursionError):
            return parse(text)
    return _KEYWORD_VALUES.get(text.lower(), text)


def parse_agents(text: str) -> list[Entry]:
    """Parse the value of `--agents`: a comma-separated list of `AGENT` or `LABEL=AGENT`."""
    from perfrec_bench.plans.plan import Entry

    entries = []
    for item in filter(None, map(str.strip, text.split(","))):
        if Path(item).exists():  # A path may contain "=".
            entries.append(Entry(item, item))
        else:
            label, _, agent = item.rpartition("=")
            entries.append(Entry(label or agent, agent))
    return entries


def apply_agent_settings(entries: Sequence[Entry], assignments: Sequence[str] | None) -> list[Entry]:
    """Return `entries` with the `assignments` of `--agent-set`. Raises `ValueError` for an unknown agent."""
    from perfrec_env import checks

    options_by_name = {entry.name: dict(entry.options) for entry in entries}
    for key, value in parse_settings(assignments).items():
        name, _, option = key.rpartition(".")
        if name:
            checks.validate_choice("agent in --agent-set", name, options_by_name)
        for target_name in [name] if name else options_by_name:
            options_by_name[target_name][option] = value
    return [replace(entry, options=options_by_name[entry.name]) for entry in entries]


def parse_entry(agent: str, assignments: Sequence[str] | None) -> Entry:
    """Return the entry for `--agent`, with the `assignments` of `--agent-set`."""
    from perfrec_bench.plans.plan import Entry

    return apply_agent_settings([Entry(agent, agent)], assignments)[0]


def parse_scenarios(env_ids: Sequence[str], world_paths: Sequence[Path]) -> list[Scenario]:
    """Return a scenario for each `--env` and `--world`. Worlds with the same file name are named by path."""
    from perfrec_bench.plans.plan import Scenario, get_scenario_name

    world_names = [get_scenario_name(None, path) for path in world_paths]
    if len(set(world_names)) < len(world_names):
        world_names = [str(path) for path in world_paths]
    scenarios = [Scenario(env_id, env_id) for env_id in env_ids]
    for name, path in zip(world_names, world_paths, strict=True):
        scenarios.append(Scenario(name, None, {"world": path}))
    return scenarios


def resolve_episode_seed(seed: int | None) -> int:
    """Return the value of `--seed`, or else the benchmark's first seed."""
    from perfrec_bench.plans.plan import FIRST_EVALUATION_SEED

    return FIRST_EVALUATION_SEED if seed is None else seed
