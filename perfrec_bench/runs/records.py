"""The records that pass between the runner, the store and the report.

A case is one entry in one scenario. The stored JSON calls a case a "cell" and a job a "piece".
"""

from dataclasses import asdict, dataclass
from typing import Self

from perfrec_bench.evaluation.tables import MetricDescription
from perfrec_bench.plans.records import Json, RunSettings

CaseName = tuple[str, str]
"""The names of a case's scenario and entry."""


@dataclass(frozen=True)
class EvaluationResult:
    """The result of an `EvaluationJob`. Its envs are ordered by variant, and then by seed.

    Args:
        scores: The reward and each metric by name, as nested lists `[env][round]`.
        episodes: The impact statistics of each env. Format 1 has `exposure` only.
        privileged: Whether the policy could read hidden state.
        seconds: The CPU time of all the episodes.
    """

    scores: dict[str, list[list[float]]]
    episodes: list[Json]
    privileged: bool
    seconds: float


@dataclass(frozen=True)
class JobRecord:
    """One job of a case.

    Args:
        key: The name of its result's file.
        run: The training run of a saved policy, or "".
        seeds: Its episode seeds.
    """

    key: str
    run: str
    seeds: list[int]


@dataclass(frozen=True)
class VariantRecord:
    """One row of the leaderboard. An entry has several if it has batched options.

    Args:
        agent: Its label in the results.
        values: Its swept and batched options.
    """

    agent: str
    values: Json


@dataclass(frozen=True)
class CaseRecord:
    """One entry in one scenario.

    Args:
        env: The scenario's name.
        entry: The entry's name.
        family: The entry's name without its swept values.
        variants: Its rows of the leaderboard.
        ranker: The name of the env's ranker.
        privileged: Whether the agent declares that it reads hidden state.
        world: The fingerprint of a fixed world, or "".
        columns: The env's metrics by name.
        jobs: Its jobs, finished or not.
    """

    env: str
    entry: str
    family: str
    variants: list[VariantRecord]
    ranker: str
    privileged: bool
    world: str
    columns: dict[str, MetricDescription]
    jobs: list[JobRecord]

    @property
    def name(self) -> CaseName:
        """The names of its scenario and entry."""
        return self.env, self.entry

    def to_json(self) -> Json:
        """Return the stored form."""
        data = asdict(self)
        data["pieces"] = data.pop("jobs")
        return data

    @classmethod
    def from_json(cls, data: Json) -> Self:
        """Parse the stored form."""
        return cls(
            env=data["env"],
            entry=data["entry"],
            family=data["family"],
            variants=[VariantRecord(variant["agent"], variant["values"]) for variant in data["variants"]],
            ranker=data["ranker"],
            privileged=data["privileged"],
            world=data["world"],
            columns=data["columns"],
            jobs=[JobRecord(job["key"], job["run"], job["seeds"]) for job in data["pieces"]],
        )


@dataclass(frozen=True)
class Manifest:
    """The contents of `run.json`.

    Args:
        settings: The scenarios, entries and seeds.
        machines: The `python`, `platform` and any `device` of each command that added to the run.
        cases: The cases, with their jobs.
        is_format_1: Whether it was read from format 1, which can't be added to.
    """

    settings: RunSettings
    machines: list[dict[str, str]]
    cases: list[CaseRecord]
    is_format_1: bool = False

    def to_json(self) -> Json:
        """Return the stored form."""
        cases = [case.to_json() for case in self.cases]
        return {"settings": self.settings.to_json(), "machines": self.machines, "cells": cases}

    @classmethod
    def from_json(cls, data: Json) -> Self:
        """Parse the stored form."""
        cases = [CaseRecord.from_json(case) for case in data["cells"]]
        return cls(RunSettings.from_json(data["settings"]), data["machines"], cases)
