"""The definition of a benchmark: every entry, in every scenario, on the same seeds."""

import itertools
import math
import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import gymnasium as gym

from perfrec_agents.registry import get_default_agents
from perfrec_env import PerformativeRecEnv, checks
from perfrec_env.envs.registry import KNOBS_ID, get_standard_env_ids

FIRST_EVALUATION_SEED = 10**9
"""The first default seed. It is far above the seeds that training scripts use, such as 0 or 42."""
DEFAULT_SEED_COUNT = 5
MAX_SEED_COUNT = 100_000
MAX_COMBINATION_COUNT = 10_000

AgentSource = str | os.PathLike[str] | Callable[..., Any]


def get_evaluation_seeds(count: int = DEFAULT_SEED_COUNT) -> range:
    """Return the first `count` default evaluation seeds."""
    return range(FIRST_EVALUATION_SEED, FIRST_EVALUATION_SEED + count)


@dataclass(frozen=True)
class Scenario:
    """An env with its options, on which agents are compared.

    Args:
        name: Its label in the results.
        env: A registered env id. It may be None if `options` has `world`, a `World` or the path of one.
        options: The keyword arguments of the env.
    """

    name: str
    env: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)

    def resolve_options(self) -> dict[str, Any]:
        """Return the keyword arguments of `PerformativeRecEnv`: those of the id, updated with `options`."""
        if self.env is None:
            if self.options.get("world") is None:
                raise ValueError(f"The scenario {self.name!r} has neither an env nor a world. Give it one.")
            return dict(self.options)
        if self.env == KNOBS_ID:
            raise ValueError(
                f"{KNOBS_ID} can't be a scenario. Benchmark on the id that the knobs wrap, with the trained "
                "policy as an agent."
            )
        spec = gym.spec(checks.validate_choice("env", self.env, get_standard_env_ids()))
        return {**spec.kwargs, **self.options}


@dataclass(frozen=True)
class Entry:
    """An agent with its options: a row of the leaderboard.

    Args:
        name: Its label in the results.
        agent: A built-in agent's name, `"module:factory"`, the factory itself, or the path of a saved
            policy or of a directory of saved policies.
        options: The keyword arguments of the agent or factory.
        env_options: Env options that apply to this entry alone, such as `ranker`.
        batched: Options of a built-in agent that take one value per env, each with the values to try. All
            combinations are fitted in one batch. Each gets its own label, and each option a result column.
        swept: The options in which it differs from the other entries that `sweep` returned.
    """

    name: str
    agent: AgentSource
    options: Mapping[str, Any] = field(default_factory=dict)
    env_options: Mapping[str, Any] = field(default_factory=dict)
    batched: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    swept: Mapping[str, Any] = field(default_factory=dict, compare=False)

    @property
    def base_name(self) -> str:
        """The name without the option values that `sweep` appended."""
        return self.name.removesuffix(format_label("", self.swept))

    def sweep(self, grid: Mapping[str, Sequence[Any]]) -> list[Entry]:
        """Create an entry for each combination of option values.

        Args:
            grid: The values to try, by option. Each option gets a result column and a chart.

        Returns:
            The entries, each with its values appended to its name.
        """
        return [
            replace(
                self,
                name=format_label(self.name, values),
                options={**self.options, **values},
                swept={**self.swept, **values},
            )
            for values in expand_grid(grid)
        ]

    def list_variants(self) -> list[tuple[str, dict[str, Any]]]:
        """Return the label and the option values of each combination in `batched`."""
        return [(format_label(self.name, values), values) for values in expand_grid(self.batched)]


@dataclass(frozen=True)
class Plan:
    """Every entry in every scenario, on the same seeds.

    Args:
        scenarios: The envs, with distinct names.
        entries: The agents, with distinct names.
        seeds: The episode seeds. The default is the five from 10**9.
        block: How many seeds a built-in agent or saved policy evaluates as one batch. Rounding depends on
            the batch, so a run's directory accepts one value only.
        title: The title of the report.

    Raises:
        ValueError: If a name or seed is invalid or repeated.
    """

    scenarios: Sequence[Scenario]
    entries: Sequence[Entry]
    seeds: Sequence[int] = get_evaluation_seeds()
    block: int = 5
    title: str = "Benchmark"

    def __post_init__(self) -> None:
        object.__setattr__(self, "seeds", validate_seeds(self.seeds))
        object.__setattr__(self, "block", checks.validate_integer("block", self.block))
        _validate_names("scenario", [scenario.name for scenario in self.scenarios])
        _validate_names("agent", [name for entry in self.entries for name, _ in entry.list_variants()])


def get_default_entries(scenarios: Sequence[Scenario] = ()) -> list[Entry]:
    """Return an entry for each default agent that supports all `scenarios`, whose worlds are built."""
    all_rules = [PerformativeRecEnv(**scenario.resolve_options()).rules for scenario in scenarios]
    name_lists = [get_default_agents(rules) for rules in all_rules] or [get_default_agents()]
    return [Entry(name, name) for name in name_lists[0] if all(name in names for names in name_lists)]


def get_scenario_name(env: str | None, world: str | os.PathLike[str] | None = None) -> str:
    """Return the stem of the path `world` if there is one, and otherwise the id `env`."""
    return str(env) if world is None else Path(world).stem


def validate_seeds(seeds: Iterable[int]) -> tuple[int, ...]:
    """Return `seeds` as a tuple, or raise ValueError unless they are distinct non-negative integers."""
    if not isinstance(seeds, Iterable):
        raise ValueError(f"seeds={seeds!r} is not iterable. Pass the seeds themselves, such as range(10).")
    values = list(itertools.islice(seeds, MAX_SEED_COUNT + 1))
    if len(values) > MAX_SEED_COUNT:
        raise ValueError(
            f"There are more than {MAX_SEED_COUNT:,} seeds. Pass fewer: a hundred give a narrow interval."
        )
    validated = tuple(checks.validate_integer("seed", seed, 0) for seed in values)
    _validate_distinct("seed", validated)
    return validated


def expand_grid(grid: Mapping[str, Sequence[Any]]) -> list[dict[str, Any]]:
    """Return every combination of one value for each option of `grid`."""
    for name, values in grid.items():
        if isinstance(values, str | Mapping) or not isinstance(values, Iterable) or len(values) == 0:
            raise ValueError(f"{name}={values!r} can't be swept. Pass a list with at least one value.")
    count = math.prod(map(len, grid.values()))
    if count > MAX_COMBINATION_COUNT:
        raise ValueError(f"The sweep has {count:,} combinations. The limit is {MAX_COMBINATION_COUNT:,}.")
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def format_label(name: str, values: Mapping[str, Any]) -> str:
    """Append option `values` to `name`, as in `strategic diversity_weight=0.1`."""
    assignments = [
        f"{option}={value:.12g}" if isinstance(value, float) else f"{option}={value}"
        for option, value in values.items()
    ]
    return " ".join([name, *assignments])


def _validate_names(category: str, names: Sequence[str]) -> None:
    if not all(isinstance(name, str) and name.strip() for name in names):
        raise ValueError(f"The {category} names {names!r} aren't all text. Give each {category} a name.")
    _validate_distinct(category, names)


def _validate_distinct(category: str, values: Sequence[Hashable]) -> None:
    if not values:
        raise ValueError(f"There is no {category} to run. Pass at least one.")
    value, count = Counter(values).most_common(1)[0]
    if count > 1:
        raise ValueError(
            f"The {category} {value!r} appears {count} times. List it once, or give each its own name."
        )
