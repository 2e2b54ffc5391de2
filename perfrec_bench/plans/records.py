"""The JSON-compatible records of a plan and of its scenarios and entries, as a run stores them."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from perfrec_bench.plans.descriptions import compute_short_hash, restore_value, strip_hashes
from perfrec_bench.plans.plan import Entry, Scenario

Json = dict[str, Any]
SAVED_POLICY = "saved policy"
"""The `agent` of a saved policy's record, which is identified by checksum and not by path."""


@dataclass(frozen=True)
class ReferenceRewards:
    """The rewards that a scenario's normalised score maps to 0 and 1.

    Args:
        seeds: The seeds on which they were measured.
        floor: For each seed, the reward of the label-free policy that is best on average.
        ceiling: For each seed, the reward of `oracle`.
        headline: The `reference_key` of each scenario in the suite's aggregate score.
    """

    seeds: list[int]
    floor: list[float]
    ceiling: list[float]
    headline: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ScenarioRecord:
    """The stored description of a scenario.

    Args:
        name: Its label in the results.
        env: The env id, or None for a saved world.
        options: The env options, from `describe_value`, without paths.
        world: The fingerprint of a fixed world, or "" if each seed generates a world.
        rules: The sizes and the main rules, for the report.
        relevance_fn: The description of a world's custom relevance function, if it has one.
        paths: The options `world` and `data_path`, or None if one of them is an object in memory.
        quality: A sentence on the held-out accuracy of the labels, for a world from data.
        references: By suite, the reference rewards when the run was made, so that an upgrade does not
            change its scores.
        applied_options: The options in effect, defaults included, for the report.
        world_source: For a world that the id builds, a hash of its inputs. Unlike `world`, it does not
            depend on the machine's rounding.
        platform_notes: Paragraphs by title on a full-catalog world's data and creators, for the report.
    """

    name: str
    env: str | None
    options: Json
    world: str
    rules: Json
    relevance_fn: str | None = None
    paths: dict[str, str] | None = None
    quality: str = ""
    references: dict[str, ReferenceRewards] = field(default_factory=dict)
    applied_options: Json = field(default_factory=dict)
    world_source: str = ""
    platform_notes: dict[str, str] = field(default_factory=dict)

    @property
    def identity(self) -> Json:
        """The fields that results depend on."""
        identity = {name: getattr(self, name) for name in ("name", "env", "options", "world", "rules")}
        if self.relevance_fn is not None:
            identity["relevance_fn"] = self.relevance_fn
        return identity

    @property
    def reference_key(self) -> str:
        """A hash that identifies the scenario in a reference table, whatever its name."""
        options = {name: value for name, value in self.options.items() if name != "compile"}
        return compute_short_hash([self.env, options, self.world_source or self.world, self.relevance_fn])

    def to_json(self) -> Json:
        """Return the stored form."""
        references = {suite: asdict(rewards) for suite, rewards in self.references.items()}
        about = {
            "paths": self.paths,
            "quality": self.quality,
            "references": references,
            "applied_options": self.applied_options,
            "world_source": self.world_source,
            "platform_notes": self.platform_notes,
        }
        return self.identity | {"about": about}

    @classmethod
    def from_json(cls, data: Json) -> Self:
        """Parse the stored form."""
        about = data.get("about", {})
        references = {
            suite: ReferenceRewards(**rewards) for suite, rewards in about.get("references", {}).items()
        }
        return cls(
            name=data["name"],
            env=data["env"],
            options=data["options"],
            world=data["world"],
            rules=data["rules"],
            relevance_fn=data.get("relevance_fn"),
            paths=about.get("paths"),
            quality=about.get("quality", ""),
            references=references,
            applied_options=about.get("applied_options", {}),
            world_source=about.get("world_source", ""),
            platform_notes=about.get("platform_notes", {}),
        )

    def to_scenario(self) -> Scenario:
        """Rebuild the scenario, or raise ValueError if it held Python objects."""
        if self.paths is None or _describes_objects(self.options):
            raise _create_restore_error(self.name, "--env or --world")
        return Scenario(self.name, self.env, restore_value(self.options) | self.paths)


@dataclass(frozen=True)
class EntryRecord:
    """The stored description of an entry. Option values come from `describe_value`.

    Args:
        name: Its label in the results.
        agent: A built-in agent's name, `module:factory`, or "saved policy".
        options: As in `Entry`.
        env_options: As in `Entry`.
        batched: As in `Entry`.
        fingerprints: By training run, the hash of a saved policy. Under "", the hash of a factory's source
            file, or of the files that a built-in agent's options name.
        source: `Entry.agent` as text, or None if it was a Python object.
        swept: As in `Entry`.
    """

    name: str
    agent: str
    options: Json
    env_options: Json
    batched: Json
    fingerprints: dict[str, str]
    source: str | None = None
    swept: Json = field(default_factory=dict)

    @property
    def identity(self) -> Json:
        """The fields that results depend on."""
        names = ("name", "agent", "options", "env_options", "batched", "fingerprints")
        return {name: getattr(self, name) for name in names}

    def to_json(self) -> Json:
        """Return the stored form."""
        return self.identity | {"about": {"source": self.source, "swept": self.swept}}

    @classmethod
    def from_json(cls, data: Json) -> Self:
        """Parse the stored form."""
        about = data.get("about", {})
        return cls(
            name=data["name"],
            agent=data["agent"],
            options=data["options"],
            env_options=data["env_options"],
            batched=data["batched"],
            fingerprints=data["fingerprints"],
            source=about.get("source"),
            swept=about.get("swept", {}),
        )

    def to_entry(self) -> Entry:
        """Rebuild the entry, or raise ValueError if it held Python objects."""
        if self.source is None or _describes_objects([self.options, self.env_options, self.batched]):
            raise _create_restore_error(self.name, "--agents")
        is_path = self.agent == SAVED_POLICY and not self.source.startswith("sb3:")
        return Entry(
            name=self.name,
            agent=Path(self.source) if is_path else self.source,
            options=restore_value(self.options),
            env_options=restore_value(self.env_options),
            batched=restore_value(self.batched),
            swept=restore_value(self.swept),
        )


@dataclass(frozen=True)
class RunSettings:
    """The stored description of a plan.

    Args:
        title: The title of the report.
        scenarios: The scenarios' records.
        agents: The entries' records.
        seeds: Every seed of the run.
        block: As in `Plan`.
        versions: From `get_versions`.
    """

    title: str
    scenarios: list[ScenarioRecord]
    agents: list[EntryRecord]
    seeds: list[int]
    block: int
    versions: dict[str, str]

    def to_json(self) -> Json:
        """Return the stored form."""
        return vars(self) | {
            "scenarios": [record.to_json() for record in self.scenarios],
            "agents": [record.to_json() for record in self.agents],
        }

    @classmethod
    def from_json(cls, data: Json) -> Self:
        """Parse the stored form."""
        return cls(
            title=data["title"],
            scenarios=[ScenarioRecord.from_json(record) for record in data["scenarios"]],
            agents=[EntryRecord.from_json(record) for record in data["agents"]],
            seeds=data["seeds"],
            block=data["block"],
            versions=data["versions"],
        )


def _describes_objects(description: Any) -> bool:
    return bool(strip_hashes(description) != description)


def _create_restore_error(name: str, flags: str) -> ValueError:
    return ValueError(
        f"The stored {name!r} holds Python objects, so it can't be rebuilt from run.json. Name what to run "
        f"with {flags}, or add to the run from Python."
    )
