"""Checks of the models in which users change or creators exit, one function per paper."""

import importlib.util
import math
from typing import Any, ClassVar, override

import gymnasium as gym
import numpy as np
import torch

from perfrec_bench.paper.creators.harness import (
    AUTHORS_CODE,
    DERIVED,
    PUBLISHED,
    CheckEnv,
    CheckResult,
    PlotPoint,
    Records,
    create_unit_vectors,
)
from perfrec_env import Behaviour, Outcome, PerformativeRecVectorEnv, Rules, State
from perfrec_env.users import compute_examination_probabilities

_SARDINE_POSITION_BIAS = 0.85
_UNIFORM_SPHERE_WORLD: dict[str, Any] = {
    "n_users": 100,
    "n_items": 50,
    "n_candidates": 50,
    "n_features": 10,
    "preference_spread": 10**6,
    "item_spread": 10**6,
}


def _simulate_mutual_influence(
    env_count: int, top_k: int, round_count: int, **options: Any
) -> dict[str, float]:
    """Run the model of Lin et al. under the true preferences, and return the mean of each final metric."""
    envs = PerformativeRecVectorEnv(
        env_count,
        creators="follow_audience",
        relevance_fn="dot",
        k=1,
        choice_temperature=1,
        choice_top_k=top_k,
        horizon=round_count,
        **_UNIFORM_SPHERE_WORLD,
        **options,
    )
    envs.reset(seed=0)
    for _ in range(round_count):
        envs.step(envs.state.preferences)
    return {name: float(values.mean()) for name, values in envs.extra_metrics().items()}


def check_lin(quick: bool) -> Records:
    """Check that creators and users who move towards each other polarize, unless `choice_top_k` is small."""
    env_count = 4 if quick else 20
    expectations = {
        1: ("L1", {"creator_diversity": 1.40, "polarization": 0.27}, 0.02, PUBLISHED),
        5: ("L2", {"creator_diversity": 1.31, "polarization": 0.35}, 0.04, DERIVED),
        50: ("L1", {"creator_diversity": 1.00, "polarization": 1.00}, 0.03, PUBLISHED),
    }
    for top_k in [1] if quick else [1, 5, 10, 25, 50]:
        metrics = _simulate_mutual_influence(env_count, top_k, 100 if quick else 1000)
        for name in "creator_diversity", "polarization":
            yield PlotPoint(name, top_k, metrics[name])
        if top_k in expectations:
            check, expected_metrics, tolerance, source = expectations[top_k]
            for name, expected in expected_metrics.items():
                yield CheckResult(check, f"{name}, k={top_k}", metrics[name], expected, tolerance, source)
        if top_k == 1:
            yield CheckResult("L2", "welfare at the end, k=1", metrics["welfare"], 1, 0.02, DERIVED)
    initial_metrics = _simulate_mutual_influence(
        env_count, top_k=1, round_count=1, user_rate=0, alpha=math.inf
    )
    yield CheckResult("L2", "welfare at the start, k=1", initial_metrics["welfare"], 0.66, 0.02, DERIVED)


def check_mladenov(quick: bool) -> Records:
    """Check that matching each user to their nearest creator causes exits, which lower welfare."""
    # The paper's positions on a line become angles, at 20° per unit.
    user_positions = np.array([0, 0, 0.7, 2, 2.7, 4])
    creator_positions = np.array([0, 2, 4])
    policies = {
        "nearest": (user_positions, [4.6, 2.6, 2.6]),
        "lasting": (creator_positions.repeat(2), [3.4, 3.4, 3.4]),
    }
    for policy, (target_positions, expected_totals) in policies.items():
        env = CheckEnv(
            create_unit_vectors(20 * user_positions),
            create_unit_vectors(20 * creator_positions),
            alpha=math.inf,
            exit_rate=1,
            exit_threshold=0.25,
        )
        env.action = create_unit_vectors(20 * target_positions)[None]
        for round_number, expected in enumerate(expected_totals, 1):
            shown_items = env.run_rounds().envs.shown_items()[0, :, 0]
            total = np.sum(1 - np.abs(user_positions - creator_positions[shown_items]))
            description = f"total value, {policy} matching, round {round_number}"
            yield CheckResult("M1", description, total, expected, 1e-9, DERIVED)
            yield PlotPoint(f"{policy} matching", round_number, total)


def check_sardine(quick: bool) -> Records:
    """Check the click probabilities, and that five rounds of clicks alternate with five of boredom."""
    user_count = 40_000
    features = create_unit_vectors(np.degrees(np.arccos([0.8, 0.65, 0.5])))
    env = CheckEnv(
        [[1, 0]] * user_count, features, k=3, alpha=math.inf, relevance_fn="sigmoid", feedback="clicks"
    )
    observation = env.run_rounds().observation
    click_rates = np.bincount(observation["candidates"].ravel(), observation["labels"].ravel()) / user_count
    labels = env.envs.state.labels[0, 0].sort(descending=True).values
    probabilities = labels * compute_examination_probabilities(_SARDINE_POSITION_BIAS, 3, labels.device)
    for index, expected in enumerate((0.817574, 0.425, 0.131802)):
        rank = index + 1
        yield CheckResult(
            "S1", f"label times bias at rank {rank}", probabilities[index].item(), expected, 1e-6, DERIVED
        )
        yield CheckResult("S1", f"share who click rank {rank}", click_rates[index], expected, 0.01, DERIVED)

    env = CheckEnv([[1, 0]], [[1, 0]], relevance_fn="sigmoid", label_slope=100, boredom=True)
    clicks = [env.run_rounds().get_metric("clicks").item() for _ in range(20)]
    expected_clicks = np.tile([1] * 5 + [0] * 5, 2)
    yield CheckResult(
        "S2", "rounds out of the pattern, of 20", np.abs(clicks - expected_clicks).sum(), 0, 0, DERIVED
    )
    for round_number, click_count in enumerate(clicks, 1):
        yield PlotPoint("clicks", round_number, click_count)

    if not quick and importlib.util.find_spec("sardine"):
        for sardine_boredom_type, boredom in ("user_car", True), ("user_tloi", "topic"):
            max_error = _compare_with_sardine(sardine_boredom_type, boredom)
            yield CheckResult("S3", f"largest error, boredom={boredom}", max_error, 0, 1e-6, AUTHORS_CODE)


def _compare_with_sardine(sardine_boredom_type: str, boredom: bool | str) -> float:
    """Replay 2,000 rounds of SARDINE's clicks, and return the largest difference in click probability."""

    class ClickReplay(Behaviour):
        pending_clicks: ClassVar[list[Any]] = []

        @override
        def feedback(self, state: State, outcome: Outcome, rules: Rules) -> State:
            return state.remember(clicks=torch.tensor(self.pending_clicks.pop())[None, None] > 0)

    slate_size = 10
    sardine_id = "sardine:sardine/SlateTopK-Bored-v0"
    sardine: Any = gym.make(sardine_id, boredom_type=sardine_boredom_type, env_slope=10).unwrapped
    options: dict[str, Any] = {
        "alpha": math.inf,
        "relevance_fn": "sigmoid",
        "action": "scores",
        "boredom": boredom,
    }
    examination = compute_examination_probabilities(
        _SARDINE_POSITION_BIAS, slate_size, torch.device("cpu")
    ).numpy()
    rng = np.random.default_rng(0)
    max_error = 0.0
    for seed in range(20):
        observation, _ = sardine.reset(seed=seed)
        relevant_items = np.argsort(-sardine.item_embedd @ sardine.user_embedd)[:100]
        env = CheckEnv(
            [sardine.user_embedd], sardine.item_embedd, k=slate_size, behaviours=[ClickReplay], **options
        )
        candidate_index_by_item = env.observation["candidates"][0, 0].argsort()
        for _ in range(100):
            env.action = np.zeros((1, 1, len(candidate_index_by_item)))
            env.action[0, 0, candidate_index_by_item[observation["slate"]]] = np.arange(slate_size, 0, -1)
            ClickReplay.pending_clicks.append(observation["clicks"])
            labels = env.run_rounds().envs.state.labels[0, 0].numpy()
            observation, *_, info = sardine.step(rng.choice(relevant_items, slate_size, replace=False))
            probabilities = labels[candidate_index_by_item[observation["slate"]]] * examination
            expected_probabilities = info["relevances"] * sardine.propensities
            max_error = max(max_error, np.abs(probabilities - expected_probabilities).max())
    return max_error
