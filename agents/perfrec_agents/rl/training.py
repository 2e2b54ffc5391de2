"""One training run, with held-out evaluation and checkpoints."""

import json
import math
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch

from perfrec_agents.rl.flat_policy import FlatPolicy
from perfrec_agents.rl.held_out import UserHashes, get_synthetic_seed, training_seeds
from perfrec_agents.rl.methods import (
    DEFAULT_METHOD,
    METHODS,
    create_learner,
    get_default_env_count,
    get_default_steps,
    get_observation_shapes,
)
from perfrec_agents.rl.saved import CHECKPOINT_PREFIX, TrainedPolicy, identify_ranker
from perfrec_agents.rl.tasks import Task, make_task
from perfrec_env import PerformativeRecVectorEnv, checks
from perfrec_env.container import load_container
from perfrec_env.ops.threads import limit_threads

__all__ = ["CurvePoint", "TrainingRun", "make_task", "train_policy"]


class CurvePoint(NamedTuple):
    """A point on the learning curve.

    Attributes:
        steps: The env steps so far.
        cpu_seconds: The CPU time so far.
        reward: The mean reward per round of the latest training episodes, with exploration noise. It is NaN
            if none has ended since the last point.
        evaluation_reward: The mean reward per round on held-out episodes, without noise. It is NaN between
            evaluations.
    """

    steps: int
    cpu_seconds: float
    reward: float
    evaluation_reward: float = math.nan


def train_policy(
    task: Task,
    steps: int | None = None,
    *,
    method: str = DEFAULT_METHOD,
    seed: int = 0,
    n_envs: int | None = None,
    learning_rate: float | None = None,
    device: str = "cpu",
    evaluation_interval: int = 0,
    checkpoint_interval: int = 0,
    checkpoint_directory: str | os.PathLike[str] | None = None,
    report: Callable[[CurvePoint], None] = lambda point: None,
) -> TrainedPolicy:
    """Train a policy.

    Args:
        task: The result of `make_task`.
        steps: The number of env steps, rounded up to whole updates. The default is 4,000 episodes for
            "recurrent", and 32,000 steps for the other methods.
        method: The algorithm and its network, as in `perfrec train --method`.
        seed: The run's seed. Each has its own env seeds, `training_seeds(seed)`.
        n_envs: The number of envs in a batch. The default is 32 for "recurrent", and otherwise 16.
        learning_rate: Replaces the method's default.
        device: The PyTorch device of the network. The envs run there too, except under SB3.
        evaluation_interval: The env steps between evaluations, or 0 for none. An evaluation runs one episode
            in each env, on seeds that training does not use, and on `task.test_world` if there is one.
        checkpoint_interval: The env steps between checkpoints, or 0 for none.
        checkpoint_directory: The directory for this run's checkpoints, which are policy files. If it holds
            some, training resumes from the latest.
        report: Called with each point of the learning curve, those before a resumed checkpoint included.

    Returns:
        The policy, which records the seeds and users that it was trained on.

    Raises:
        ValueError: If an argument is invalid, or the checkpoint is corrupt or has other settings.
    """
    run = TrainingRun(task, steps, method, seed, n_envs, learning_rate, device)
    return run.train(evaluation_interval, checkpoint_interval, checkpoint_directory, report)


class TrainingRun:
    """A validated run that has not started. `train_policy` describes the arguments.

    Attributes:
        settings: The arguments that determine the result, with their defaults filled in.
        total_steps: The number of env steps in the whole run.
        curve: The learning curve so far, with one point for each update.
    """

    def __init__(
        self,
        task: Task,
        steps: int | None,
        method: str,
        seed: int,
        env_count: int | None,
        learning_rate: float | None,
        device: str,
    ) -> None:
        self.start_time = time.process_time()
        self.task = task
        self.seeds = training_seeds(seed)
        checks.validate_choice("method", method, METHODS)
        if learning_rate is not None:
            checks.validate_number("learning_rate", learning_rate, above=True)
        if env_count is None:
            env_count = get_default_env_count(method)
        self.envs = PerformativeRecVectorEnv(env_count, device=device, **task.options)
        if steps is None:
            steps = get_default_steps(method, self.envs.rules.horizon)
        steps = checks.validate_integer("steps", steps, 0)
        self.learner = create_learner(method, self.envs, task.options, steps, seed, learning_rate)
        self.total_steps = self.learner.update_count * self.learner.steps_per_update
        self.curve: list[CurvePoint] = []

        self.shapes = get_observation_shapes(self.envs)
        edge_count = math.prod(self.shapes["candidates"])
        self.element_count = env_count * edge_count * self.shapes["item_features"][1]
        recorded_options = dict(task.options)
        if self.envs.world is not None:
            recorded_options["world"] = self.envs.world.fingerprint
        self.settings = {
            "method": method,
            "steps": steps,
            "seed": seed,
            "n_envs": env_count,
            "learning_rate": learning_rate,
            "env": recorded_options,
        }

    def train(
        self,
        evaluation_interval: int,
        checkpoint_interval: int,
        checkpoint_directory: str | os.PathLike[str] | None,
        report: Callable[[CurvePoint], None],
    ) -> TrainedPolicy:
        """Run the remaining updates, and return the policy with its network on the CPU."""
        checks.validate_integer("evaluation_interval", evaluation_interval, 0)
        checks.validate_integer("checkpoint_interval", checkpoint_interval, 0)
        if checkpoint_directory is not None:
            self._load_latest_checkpoint(Path(checkpoint_directory))
        elif checkpoint_interval:
            raise ValueError(f"checkpoint_interval={checkpoint_interval} needs a checkpoint_directory.")
        for point in self.curve:
            report(point)
        for index in range(len(self.curve), self.learner.update_count):
            with limit_threads(self.element_count):
                reward = self.learner.run_update(index)
            steps = (index + 1) * self.learner.steps_per_update
            evaluation_reward = (
                self._evaluate_held_out() if self._is_due(steps, evaluation_interval) else math.nan
            )
            cpu_seconds = time.process_time() - self.start_time
            point = CurvePoint(steps, cpu_seconds, math.nan if reward is None else reward, evaluation_reward)
            self.curve.append(point)
            if checkpoint_directory is not None and self._is_due(steps, checkpoint_interval):
                self._save_checkpoint(Path(checkpoint_directory))
            report(point)
        policy = self._create_policy()
        policy.network.cpu()
        return policy

    def _is_due(self, steps: int, interval: int) -> bool:
        """Return whether the update that reached `steps` passed a multiple of `interval`, or was the last."""
        if not interval:
            return False
        previous_steps = steps - self.learner.steps_per_update
        return steps // interval > previous_steps // interval or steps == self.total_steps

    def _evaluate_held_out(self) -> float:
        """Return the current policy's mean reward per round on the last seeds of the run's range."""
        envs = self.envs
        if self.task.test_world is not None:
            options = {**self.task.options, "world": self.task.test_world}
            envs = PerformativeRecVectorEnv(envs.num_envs, device=envs.device, **options)
        policy = TrainedPolicy(self.learner.get_network())
        if isinstance(policy.network, FlatPolicy) and get_observation_shapes(envs) != self.shapes:
            return math.nan  # It serves only the size of the training world.
        observation, _ = envs.reset(seed=list(self.seeds[-envs.num_envs :]))
        total_reward = 0.0
        for _ in range(envs.rules.horizon):
            observation, rewards, _, _, _ = envs.step(policy.act(observation))
            total_reward += float(rewards.mean())
        return total_reward / envs.rules.horizon

    def _create_policy(self) -> TrainedPolicy:
        network = self.learner.get_network()
        world = self.envs.world
        return TrainedPolicy(
            network,
            seeds=self.seeds,
            world_seed=None if world is None else get_synthetic_seed(world),
            users=UserHashes.from_world(world)
            if world is not None and self.task.test_world is not None
            else UserHashes(),
            shapes=self.shapes if isinstance(network, FlatPolicy) else {},
            settings=self.settings,
            training_ranker=identify_ranker(self.envs.rules),
        )

    def _save_checkpoint(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        state = self.learner.get_state() | {"curve": torch.tensor(self.curve, dtype=torch.float64)}
        self._create_policy().save(directory / f"step-{self.curve[-1].steps}.safetensors", state)

    def _load_latest_checkpoint(self, directory: Path) -> None:
        """Continue from the checkpoint in `directory` with the most steps, if there is any."""
        paths = list(directory.glob("step-*.safetensors"))
        if not paths:
            return
        # With a shared prefix and no leading zeros, this orders the names by their step counts.
        path = max(paths, key=lambda path: (len(path.name), path.name))
        header, arrays = load_container(path, "policy")
        if header["settings"] != json.loads(json.dumps(self.settings, default=str)):
            raise ValueError(
                f"{path} is from training with other settings. Pass another checkpoint_directory."
            )
        state = {
            key.removeprefix(CHECKPOINT_PREFIX): torch.tensor(array)
            for key, array in arrays.items()
            if key.startswith(CHECKPOINT_PREFIX)
        }
        self.curve = [CurvePoint(int(steps), *values) for steps, *values in state.pop("curve").tolist()]
        self.learner.set_state(state, len(self.curve))
        self.start_time -= self.curve[-1].cpu_seconds
