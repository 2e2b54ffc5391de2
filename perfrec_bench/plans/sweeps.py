"""Reads a plan from a TOML file."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from perfrec_agents import AGENTS
from perfrec_bench.plans.plan import (
    DEFAULT_SEED_COUNT,
    Entry,
    Plan,
    Scenario,
    expand_grid,
    format_label,
    get_default_entries,
    get_evaluation_seeds,
    get_scenario_name,
)
from perfrec_env import checks
from perfrec_env.envs.registry import DEFAULT_ENV
from perfrec_env.parsing import read_toml

Table = dict[str, Any]

_FILE_SCHEMA = {"title": str, "seeds": int | float | list, "block": int, "scenarios": list, "agents": list}
_SCENARIO_SCHEMA = {"name": str, "env": str, "world": str, "options": dict, "sweep": dict}
_AGENT_SCHEMA = {"name": str, "agent": str, "options": dict, "env_options": dict, "sweep": dict}


def read_sweep(path: str | os.PathLike[str]) -> Plan:
    """Read a sweep file, whose format docs/benchmark.md describes.

    Args:
        path: The TOML file. Paths in it are relative to its directory.

    Returns:
        The plan, with a scenario or an entry for each combination of swept values.

    Raises:
        FileNotFoundError: If `path` is not a file.
        ValueError: If its contents are invalid.
    """
    path = Path(path)
    if not path.is_file():
        raise FileNotFoundError(f"There is no sweep file at {path}. Check the path.")
    contents = read_toml(path)
    try:
        return _parse_plan(contents, path)
    except ValueError as error:
        raise ValueError(f"Can't use {path}. {error}") from None


def _parse_plan(contents: Table, path: Path) -> Plan:
    _validate_table(contents, _FILE_SCHEMA, "the file")
    scenarios: list[Scenario] = []
    for table in contents.get("scenarios", [{}]):
        scenarios += _parse_scenarios(table, path.parent)
    entries = [] if "agents" in contents else get_default_entries(scenarios)
    for table in contents.get("agents", []):
        entries += _parse_entries(table, path.parent)
    seeds = contents.get("seeds", DEFAULT_SEED_COUNT)
    if not isinstance(seeds, list):
        seeds = get_evaluation_seeds(checks.validate_integer("seeds", seeds))
    return Plan(
        scenarios, entries, seeds, contents.get("block", Plan.block), contents.get("title", path.stem)
    )


def _parse_scenarios(table: Any, base_directory: Path) -> Iterator[Scenario]:
    _validate_table(table, _SCENARIO_SCHEMA, "a scenario")
    env = table.get("env", None if "world" in table else DEFAULT_ENV)
    name = table.get("name", get_scenario_name(env, table.get("world")))
    fixed_options, grid = _parse_options(table)
    for values in expand_grid(grid):
        options = fixed_options | values
        if "world" in table:
            options["world"] = table["world"]
        for key in options.keys() & {"world", "data_path"}:
            options[key] = base_directory / Path(str(options[key])).expanduser()
        yield Scenario(format_label(name, values), env, options)


def _parse_entries(table: Any, base_directory: Path) -> list[Entry]:
    if isinstance(table, str):
        table = {"agent": table}
    _validate_table(table, _AGENT_SCHEMA, "an agent")
    if "agent" not in table:
        raise ValueError(
            f'The agent {table} doesn\'t say what to run. Add a key such as agent = "strategic".'
        )
    agent = table["agent"]
    is_path = agent not in AGENTS and (base_directory / agent).exists()
    fixed_options, grid = _parse_options(table)
    entry = Entry(
        name=table.get("name", agent),
        agent=base_directory / agent if is_path else agent,
        options=fixed_options,
        env_options=_convert_nulls(table.get("env_options", {})),
    )
    return entry.sweep(grid)


def _parse_options(table: Table) -> tuple[Table, Table]:
    """Return the fixed options and the swept options of a scenario or agent."""
    fixed_options = table.get("options", {})
    grid = table.get("sweep", {})
    if duplicates := fixed_options.keys() & grid.keys():
        raise ValueError(f"{min(duplicates)} is under both options and sweep. Drop one.")
    return _convert_nulls(fixed_options), _convert_nulls(grid)


def _convert_nulls(value: Any) -> Any:
    """Replace the text "none" with None, since TOML has no null."""
    if isinstance(value, dict):
        return {name: _convert_nulls(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_convert_nulls(item) for item in value]
    return None if value in ("none", "None") else value


def _validate_table(table: Any, schema: Mapping[str, Any], subject: str) -> None:
    if not isinstance(table, dict):
        raise ValueError(
            f"{table!r} can't describe {subject}. Write a table with the keys {', '.join(schema)}."
        )
    checks.validate_option_names(table, schema, f"key for {subject}:")
    for name, value in table.items():
        if not isinstance(value, schema[name]):
            type_names = {
                str: "text",
                int: "an integer",
                list: f"a list, or [[{name}]] tables",
                dict: "a table",
            }
            expected = type_names.get(schema[name], "a count or a list")
            raise ValueError(f"{name} = {value!r} is not allowed. Write {expected}.")
