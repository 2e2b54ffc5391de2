"""Runs one episode on a world, and writes its embeddings, slates and items under the original ids."""

import json
import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd
import torch

from perfrec_bench.csv_files import append_csv, deduplicate_names
from perfrec_bench.evaluation.agent_specs import AgentSpec, resolve_agent, wrap_policy
from perfrec_bench.evaluation.episode_setup import open_episode
from perfrec_bench.evaluation.episodes import EpisodeRunner, ProgressCallback
from perfrec_bench.evaluation.policies import copy_to_numpy
from perfrec_bench.evaluation.scenarios import apply_entry_options, get_ranker_name, open_scenario
from perfrec_bench.plans.descriptions import describe_value
from perfrec_bench.plans.plan import FIRST_EVALUATION_SEED, Entry, Scenario
from perfrec_bench.plans.versions import get_versions
from perfrec_bench.runs.impact import compute_angles_in_degrees
from perfrec_env import World
from perfrec_env.files import atomic_write, lock_output_directory
from perfrec_env.users.clicks import compute_examination_probabilities

Array = npt.NDArray[Any]

_OUTPUT_FILES = ("embeddings.csv", "shown.csv", "items.csv", "rounds.csv", "settings.json")
_RESERVED_COLUMNS = ("round", "user_id", "item_id", "degrees_moved", "degrees_from_start")


def record(
    world: World | str | os.PathLike[str],
    agent: Any,
    out: str | os.PathLike[str],
    *,
    seed: int = FIRST_EVALUATION_SEED,
    agent_options: Mapping[str, Any] | None = None,
    progress: ProgressCallback | None = None,
    **env_options: Any,
) -> pd.DataFrame:
    """Run one episode, and write it under the world's ids.

    The files are `embeddings.csv`, `shown.csv`, `items.csv`, `rounds.csv` and `settings.json`. Where users
    click, `clicks.csv` has every impression with its rank, examination probability and click.

    Args:
        world: A world, or the path of a saved one.
        agent: A built-in agent's name, `"module:factory"`, a saved policy's path, or a policy as `evaluate`
            takes it.
        out: A new or empty directory. Nothing is left in it if the episode fails.
        seed: The episode's seed.
        agent_options: The options of an agent that is given by name.
        progress: Called after each round.
        **env_options: The env's rules, such as `alpha`.

    Returns:
        The table in `rounds.csv`: each round's reward and metrics, and the mean movement in degrees of the
        items that are some user's candidate.

    Raises:
        ValueError: If an option is invalid, or if the agent is incompatible with the env.
        FileExistsError: If `out` is not empty.
    """
    is_policy_object = not isinstance(agent, str | os.PathLike)
    if agent_options and is_policy_object:
        raise ValueError(
            "agent_options apply to an agent given by name. Create your policy with them instead."
        )
    with lock_output_directory(out) as directory, ExitStack() as stack:
        directory = directory.absolute()  # The policy may change the working directory.
        options, scenario = open_scenario(Scenario("world", None, {"world": world, **env_options}))
        entry = Entry("agent", agent, agent_options or {})
        spec = _create_spec(agent, options) if is_policy_object else None
        _, entry_options = apply_entry_options(options, entry, spec or resolve_agent(agent)[0])
        settings = {
            "world": scenario.world,
            "options": scenario.options,
            "rules": scenario.rules,
            "agent": describe_value(agent),
            "agent_options": describe_value(entry.options),
            "ranker": get_ranker_name(entry_options),
        }
        with open_episode(options, entry, seed, spec) as runner:
            file_names = [*_OUTPUT_FILES, *(["clicks.csv"] if "clicks" in runner.env.metrics else [])]
            paths = {name: stack.enter_context(atomic_write(directory / name)) for name in file_names}
            table = _record_rounds(runner, _EpisodeWriter(options["world"], paths), progress)
        append_csv(table, paths["rounds.csv"])
        settings |= {"privileged": runner.privileged, "seed": int(seed), "versions": get_versions()}
        paths["settings.json"].write_text(json.dumps(settings, indent=1))
    return table


def _create_spec(policy: Any, env_options: Mapping[str, Any]) -> AgentSpec:
    """Wrap a policy object. An explicit `ranker` option overrides the policy's."""
    spec = wrap_policy(policy)
    return replace(spec, ranker=None) if "ranker" in env_options else spec


def _record_rounds(
    runner: EpisodeRunner, writer: _EpisodeWriter, progress: ProgressCallback | None
) -> pd.DataFrame:
    env = runner.env
    rows = []
    for round_number, result in enumerate(runner.iter_rounds(runner.reset()), 1):
        writer.write_embeddings(round_number, copy_to_numpy(env.outcome.embeddings))
        state = env.state
        writer.write_slates(round_number, env.shown_items())
        if "clicks" in env.metrics:
            clicks = copy_to_numpy(state.memory["clicks"])
            writer.write_clicks(round_number, env.shown_items(), clicks, env.rules.options["position_bias"])
        if env.rules.full_catalog:
            writer.rename_entrants(copy_to_numpy(state.memory["item_ids"]))
        movement = writer.write_items(round_number, copy_to_numpy(state.features))
        columns = deduplicate_names(["round", *movement], result.scores, "metric_")
        scores = dict(zip(columns, (score.item() for score in result.scores.values()), strict=True))
        rows.append({"round": round_number, **scores, **movement})
        if progress:
            progress(round_number, env.rules.horizon, "")
    return pd.DataFrame(rows)


class _EpisodeWriter:
    """Appends one round at a time to the CSV files, so that memory does not grow with the horizon."""

    def __init__(self, world: World, paths: Mapping[str, Path]) -> None:
        self._paths = paths
        self._initial_features = world.item_features
        self._previous_features = world.item_features
        self._user_ids = np.array(list(world.user_ids), dtype=object)
        self._item_ids = np.array(list(world.item_ids), dtype=object)
        self._candidate_items = np.arange(world.n_items)
        if world.click_model is None:
            self._candidate_items = np.unique(world.candidates[world.candidate_mask])
        default_names = [f"x{index}" for index in range(world.n_features)]
        feature_names = map(str, world.provenance.get("feature_names") or default_names)
        self._feature_columns = deduplicate_names(_RESERVED_COLUMNS, feature_names, "feature_")
        self.write_items(0, world.item_features)

    def write_embeddings(self, round_number: int, embeddings: Array) -> None:
        """Append `embeddings [m, d]`."""
        self._append_rows("embeddings.csv", {"round": round_number, "user_id": self._user_ids}, embeddings)

    def write_slates(self, round_number: int, slate_items: Array) -> None:
        """Append `slate_items [m, k]`, in which -1 is an empty position."""
        self._append_rows("shown.csv", self._list_impressions(round_number, slate_items))

    def write_clicks(
        self, round_number: int, slate_items: Array, clicks: Array, position_bias: float
    ) -> None:
        """Append the impressions of `slate_items [m, k]` with their `clicks [m, k]`."""
        columns = self._list_impressions(round_number, slate_items)
        probabilities = compute_examination_probabilities(
            position_bias, clicks.shape[-1], torch.device("cpu")
        )
        columns["examination_probability"] = probabilities.numpy()[columns["rank"] - 1]
        columns["clicked"] = clicks[slate_items >= 0].astype(int)
        self._append_rows("clicks.csv", columns)

    def rename_entrants(self, catalog_ids: Array) -> None:
        """Name each entrant in the observation's `item_ids [n]` by that number, as in `entrant-1203`."""
        catalog_ids = catalog_ids.ravel()
        is_entrant = catalog_ids >= len(catalog_ids)
        self._item_ids[is_entrant] = [f"entrant-{number}" for number in catalog_ids[is_entrant]]

    def _list_impressions(self, round_number: int, slate_items: Array) -> dict[str, Any]:
        slate_items = slate_items.reshape(len(self._user_ids), -1)
        users, positions = np.nonzero(slate_items >= 0)
        return {
            "round": round_number,
            "user_id": self._user_ids[users],
            "rank": positions + 1,
            "item_id": self._item_ids[slate_items[users, positions]],
        }

    def write_items(self, round_number: int, features: Array) -> dict[str, float]:
        """Append `features [n, d]`, and return the movement columns of `rounds.csv`."""
        features = features.reshape(self._initial_features.shape)
        degrees_moved = compute_angles_in_degrees(self._previous_features, features)
        degrees_from_start = compute_angles_in_degrees(self._initial_features, features)
        columns = {
            "round": round_number,
            "item_id": self._item_ids,
            "degrees_moved": degrees_moved,
            "degrees_from_start": degrees_from_start,
        }
        self._append_rows("items.csv", columns, features)
        self._previous_features = features
        return {
            "degrees_moved": float(degrees_moved[self._candidate_items].mean()),
            "degrees_moved_max": float(degrees_moved.max()),
            "degrees_from_start": float(degrees_from_start[self._candidate_items].mean()),
        }

    def _append_rows(self, file_name: str, columns: dict[str, Any], vectors: Array | None = None) -> None:
        table = pd.DataFrame(columns)
        if vectors is not None:
            vector_table = pd.DataFrame(vectors.reshape(len(table), -1), columns=self._feature_columns)
            table = pd.concat([table, vector_table], axis=1)
        append_csv(table, self._paths[file_name])
