"""Records an agent's episodes as a Minari data set, for offline RL."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import numpy.typing as npt
from gymnasium.vector import VectorEnv

from perfrec_agents.rl.extra import require_extra
from perfrec_agents.rl.held_out import MAX_RUN_COUNT, training_seeds
from perfrec_bench.evaluation.agent_specs import resolve_agent
from perfrec_bench.evaluation.episode_setup import open_episode
from perfrec_bench.evaluation.episodes import EpisodeRunner, ProgressCallback
from perfrec_bench.evaluation.policies import copy_to_numpy
from perfrec_bench.evaluation.scenarios import open_scenario
from perfrec_bench.plans.plan import Entry, Scenario
from perfrec_env import checks
from perfrec_env.files import atomic_write, lock_output_directory

with require_extra("minari"):
    import minari
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_dataset import DATASET_ID_RE
    from minari.dataset.minari_storage import MinariStorage
    from minari.storage import get_dataset_path

MAX_EPISODES = 10**6

Array = npt.NDArray[Any]


def record_dataset(
    dataset_id: str,
    scenario: Scenario,
    entry: Entry,
    episodes: int = 100,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    progress: ProgressCallback | None = None,
) -> Path:
    """Record episodes on training seeds, and write them atomically as a Minari data set.

    Args:
        dataset_id: A Minari id with a version, such as `perfrec/centered-v0`.
        scenario: The env and its options.
        entry: The agent.
        episodes: The number of episodes.
        seed: Selects the range of training seeds. Different values give different episodes.
        out: The root directory of data sets. The default is where `minari.load_dataset` looks.
        progress: Called after each episode.

    Returns:
        The directory that `minari.MinariDataset` opens.

    Raises:
        ValueError: If an argument is invalid, or if the agent is incompatible with the env.
        FileExistsError: If the data set exists.
    """
    id_match = DATASET_ID_RE.fullmatch(dataset_id)
    if id_match is None or id_match["version"] is None:
        raise ValueError(f"dataset_id={dataset_id!r} is not a Minari id. Write it like perfrec/centered-v0.")
    episodes = checks.validate_integer("episodes", episodes, 1, MAX_EPISODES)
    seed = checks.validate_integer("seed", seed, 0, MAX_RUN_COUNT // 2)
    # Counted from the last training run, since a saved policy rejects the seeds of its own run.
    episode_seeds = training_seeds(MAX_RUN_COUNT - 1 - seed)[:episodes]
    directory = get_dataset_path(dataset_id) if out is None else Path(out, dataset_id)
    directory = directory.absolute()  # Minari resolves relative paths incorrectly.

    with lock_output_directory(directory), atomic_write(directory / "data") as temporary_path:
        env_options, _ = open_scenario(scenario)
        env = _create_recoverable_env(scenario, entry)
        storage = MinariStorage.new(temporary_path, env.observation_space, env.action_space, env.spec)
        privileged = False
        for completed, episode_seed in enumerate(episode_seeds, 1):
            with open_episode(env_options, entry, episode_seed) as runner:
                storage.update_episodes([_record_episode(runner)])
            privileged |= runner.privileged
            if progress:
                progress(completed, episodes, entry.name)
        metadata = {
            "dataset_id": dataset_id,
            "algorithm_name": entry.name,
            "privileged": privileged,
            "minari_version": minari.__version__,
        }
        storage.update_metadata(metadata)
    return directory / "data"


def _create_recoverable_env(scenario: Scenario, entry: Entry) -> gym.Env[Any, Any]:
    """Create the env whose spec Minari stores. Paths are absolute, so it can be recovered from anywhere."""
    options = dict(scenario.options)
    ranker = resolve_agent(entry.agent)[0].ranker
    if ranker is not None:
        options["ranker"] = ranker
    options.update(entry.env_options)
    for name in "world", "data_path":
        if isinstance(options.get(name), str | Path):
            options[name] = Path(options[name]).resolve()
    return gym.make(scenario.env or "perfrec/World-v0", **options)


def _record_episode(runner: EpisodeRunner) -> Any:
    """Run one episode, and return its `EpisodeBuffer`."""

    def stack(values: Sequence[Any]) -> Array:
        array = np.stack([copy_to_numpy(value) for value in values])
        return array[:, 0] if isinstance(runner.env, VectorEnv) else array

    def stack_by_key(steps: Sequence[Mapping[str, Any]]) -> dict[str, Array]:
        return {key: stack([step[key] for step in steps]) for key in steps[0]}

    # Observations and actions are copied at once, since a policy may modify the arrays that it holds.
    initial_observation = runner.reset()
    observations = [_copy_observation(initial_observation)]
    actions = []
    rewards = []
    infos = []
    for result in runner.iter_rounds(initial_observation):
        observations.append(_copy_observation(result.observation))
        actions.append(copy_to_numpy(result.action))
        rewards.append(result.reward)
        infos.append({key: value for key, value in result.info.items() if not key.startswith("_")})
    reset_info = {key: np.zeros_like(value) for key, value in infos[0].items()}
    round_count = len(rewards)
    return EpisodeBuffer(
        seed=runner.seeds[0],
        observations=stack_by_key(observations),
        actions=_fit_to_action_space(stack(actions), runner.env.action_space.dtype),
        rewards=stack(rewards),
        terminations=np.arange(round_count) == round_count - 1,
        truncations=np.zeros(round_count, bool),
        infos=stack_by_key([reset_info, *infos]),
    )


def _copy_observation(observation: Mapping[str, Any]) -> dict[str, Array]:
    return {key: copy_to_numpy(value) for key, value in observation.items()}


def _fit_to_action_space(actions: Array, dtype: np.dtype[Any]) -> Array:
    """Scale each user's embedding or scores into [-1, 1], which the env ignores. Item indices are kept."""
    if np.issubdtype(dtype, np.integer):
        return actions.astype(dtype)
    actions = actions.astype(np.float64)
    scale = np.abs(actions).max(-1, keepdims=True).clip(min=1)
    return np.asarray(actions / scale, dtype)
