"""Checks of the equilibria of competing creators, one function per paper. `quick` omits the slow cases."""

import itertools
import math
from typing import Any

import numpy as np
from scipy.optimize import linprog

from perfrec_bench.paper.creators.harness import (
    AUTHORS_CODE,
    DERIVED,
    PUBLISHED,
    Array,
    CheckEnv,
    CheckResult,
    PlotPoint,
    Records,
    create_unit_vectors,
)

_LOG_SUM_EXP_BANDITS: dict[str, Any] = {
    "creators": "bandit",
    "payment": "log_sum_exp",
    "welfare_kind": "log_sum_exp",
}
_BACKWARD_PAYMENT: dict[str, Any] = {"creators": "better_response", "payment": "backward"}


def check_acharya(quick: bool) -> Records:
    """Check that creators who are paid for engagement specialize more as the temperature falls."""
    # The authors' users: a uniform sample of the simplex, from their seed.
    breakpoints = np.sort(np.random.RandomState(13).uniform(size=(10_000, 4)))
    preferences = np.diff(breakpoints, prepend=0, append=1)
    norms = np.linalg.norm(preferences, axis=1)
    topics = np.eye(5)

    def find_equilibrium(
        temperature: float | str, features: Array, unit_preferences: bool = False
    ) -> CheckEnv:
        # The env normalizes actions, so each user's norm goes into their temperature and weight.
        weight_option = "user_weights" if unit_preferences else "payment_weights"
        options: dict[str, Any] = {
            "creators": "menu",
            "payment": "engagement",
            "creator_steps": 100,
            "choice_temperature": temperature if isinstance(temperature, str) else temperature / norms,
            weight_option: norms / len(preferences),
        }
        env_preferences = preferences / norms[:, None] if unit_preferences else preferences
        return CheckEnv(env_preferences, features, **options).run_rounds()

    initial_features = topics[np.random.default_rng(0).integers(5, size=10)]
    expected_welfare: dict[float | str, float] = {
        "linear": 0.332940,
        0.1: 0.417726,
        0.01: 0.456361,
        1: 0.228701,
    }
    temperatures: list[float | str] = ["linear", 0.1] if quick else [*expected_welfare, 10, 100]
    for tau in temperatures:
        env = find_equilibrium(tau, initial_features)
        creators_per_topic = env.observation["item_features"][0].sum(0)
        welfare = env.get_metric("welfare").item()
        if tau in expected_welfare:
            description = f"most creators on an axis, τ={tau}"
            yield CheckResult("A1", description, creators_per_topic.max(), 2, 0, AUTHORS_CODE)
            yield CheckResult("A1", f"welfare, τ={tau}", welfare, expected_welfare[tau], 1e-6, AUTHORS_CODE)
        if not isinstance(tau, str):
            yield PlotPoint("welfare", tau, welfare)
            yield PlotPoint("share of topics made", tau, np.mean(creators_per_topic > 0).item())

    for tau, counts, expected in (10, [1, 1, 3, 0, 5], 0.203020), (100, [0, 0, 0, 0, 10], 0.201322):
        env = find_equilibrium(tau, np.repeat(topics, counts, axis=0))
        welfare = env.get_metric("welfare").item()
        yield CheckResult("A2", f"welfare of {counts}", welfare, expected, 1e-6, AUTHORS_CODE)
        yield CheckResult(
            "A2", f"Nash gap of {counts}", env.get_metric("nash_gap").item(), 0, 1e-6, AUTHORS_CODE
        )

    welfare = find_equilibrium(0.1, initial_features, unit_preferences=True).get_metric("welfare").item()
    yield CheckResult("A3", "welfare with unit preferences, τ=0.1", welfare, 0.417726, 1e-6, DERIVED)


def _compute_price_of_anarchy(creator_count: int, top_k: int, temperature: float) -> float:
    """Return the best welfare divided by that of the worst coarse correlated equilibrium."""
    topics = np.eye(creator_count)
    minority_weights = [0.5 / (creator_count - 1)] * (creator_count - 1)
    # Creators are interchangeable, so a strategy profile is the sorted tuple of their topics.
    profiles = list(itertools.combinations_with_replacement(range(creator_count), creator_count))
    welfare = []
    utility_by_topic = {}
    for profile in profiles:
        env = CheckEnv(
            topics,
            topics[list(profile)],
            alpha=math.inf,
            choice_temperature=temperature,
            choice_top_k=top_k,
            user_weights=[0.5, *minority_weights],
            **_LOG_SUM_EXP_BANDITS,
        ).run_rounds()
        welfare.append(env.get_metric("welfare").item())
        utility_by_topic[profile] = dict(zip(profile, env.envs.creator_utilities()[0], strict=True))

    def sum_deviation_gains(profile: tuple[int, ...], topic: int) -> float:
        deviations = [
            tuple(sorted([*profile[:creator], topic, *profile[creator + 1 :]]))
            for creator in range(creator_count)
        ]
        deviation_total = sum(utility_by_topic[deviation][topic] for deviation in deviations)
        current_total = sum(utility_by_topic[profile][current_topic] for current_topic in profile)
        return float(deviation_total - current_total)

    # The linear program minimizes welfare over distributions of profiles at which no deviation gains.
    gains = [[sum_deviation_gains(profile, topic) for profile in profiles] for topic in range(creator_count)]
    solution = linprog(
        welfare, A_ub=gains, b_ub=[1e-7] * creator_count, A_eq=[[1.0] * len(profiles)], b_eq=[1.0]
    )
    assert solution.fun is not None
    return float(max(welfare) / solution.fun)


def check_yao_top_k(quick: bool) -> Records:
    """Check that the price of anarchy falls as users choose among more items."""
    cases = [
        (2, 1, 0.1, 4 / 3),
        (2, 1, 0.5, 4 / 3),
        (3, 1, 0.1, 1.5263),
        (3, 3, 0.1, 1.4128),
        (3, 3, 0.5, 1.0672),
    ]
    if not quick:
        cases += [(4, 1, 0.1, 1.6471), (5, 1, 0.1, 1.7209)]
    for creator_count, top_k, tau, expected in cases:
        description = f"price of anarchy, n={creator_count}, K={top_k}, τ={tau}"
        price = _compute_price_of_anarchy(creator_count, top_k, tau)
        if creator_count == 2:
            yield CheckResult("T1", description, price, expected, 1e-6, PUBLISHED)
        else:
            yield CheckResult("T3", description, price, expected, 1e-4, DERIVED)
    if not quick:
        for tau, top_k in itertools.product((0.1, 0.5), range(1, 5)):
            yield PlotPoint(f"τ={tau}", top_k, _compute_price_of_anarchy(4, top_k, tau))

    env = CheckEnv(
        np.eye(2), np.eye(2), env_count=200, choice_top_k=1, creator_steps=10, **_LOG_SUM_EXP_BANDITS
    )
    env.run_rounds(50 if quick else 400)
    welfare = np.mean([env.run_rounds().get_metric("welfare") for _ in range(100)]).item()
    yield CheckResult("T4", "welfare under Exp3", welfare, 0.9525, 0.005, DERIVED)


def check_yao_backward(quick: bool) -> Records:
    """Check that backward payment maximizes welfare, while other payments favor the largest user group."""
    rng = np.random.default_rng(0)
    yield from _check_equilibrium_welfare(rng, [3] if quick else [3, 5, 10])

    # The scores (1 + u·x)/2 of these items are 0.9, 0.5, 0.5 and 0.2.
    features = create_unit_vectors(np.degrees(np.arccos([0.8, 0, 0, -0.6])))
    env = CheckEnv([[1, 0]], features, alpha=math.inf, attention=[1, 0.5, 0.25], **_BACKWARD_PAYMENT)
    payments = env.run_rounds().envs.creator_utilities()[0]
    for index, expected in enumerate((0.475, 0.075, 0.075, 0)):
        yield CheckResult("B2", f"payment at rank {index + 1}", payments[index], expected, 1e-6, DERIVED)

    yield from _check_welfare_is_potential(rng, 100 if quick else 2000)


def _check_equilibrium_welfare(rng: np.random.Generator, creator_counts: list[int]) -> Records:
    """Check ranked welfare at equilibrium, with one large user group and one user for each other topic."""
    payments = ["exposure", "engagement", "log_sum_exp", "backward"]
    options: dict[str, Any] = {
        "creators": "menu",
        "creator_steps": 100,
        "choice_top_k": 1,
        "welfare_kind": "ranked",
    }
    for creator_count, payment in itertools.product(creator_counts, payments):
        topics = np.eye(creator_count)
        all_on_first_topic = topics[[0] * creator_count]
        preferences = np.concatenate([all_on_first_topic, topics])
        random_profiles = topics[rng.integers(creator_count, size=(5, creator_count))]
        welfare = np.array(
            [
                CheckEnv(preferences, features, payment=payment, **options)
                .run_rounds()
                .get_metric("welfare")
                .item()
                for features in (all_on_first_topic, topics, *random_profiles)
            ]
        )
        expected = 1 if payment == "backward" else (creator_count + 1) / (2 * creator_count)
        furthest = welfare[np.abs(welfare - expected).argmax()].item()
        description = f"ranked welfare from 7 starts, n={creator_count}, {payment}"
        yield CheckResult(
            "B1", description, furthest, expected, 1e-6, PUBLISHED if payment == "backward" else DERIVED
        )
        yield PlotPoint(payment, creator_count, furthest)


def _check_welfare_is_potential(rng: np.random.Generator, round_count: int) -> Records:
    """Check that under backward payment a creator's gain from a move equals the gain in welfare."""
    preferences = rng.normal(size=(52, 10))
    preferences /= np.linalg.norm(preferences, axis=1, keepdims=True)
    options: dict[str, Any] = {"choice_top_k": 5, "welfare_kind": "ranked", "relevance_fn": "affine"}
    env = CheckEnv(preferences, rng.normal(size=(10, 10)), **options, **_BACKWARD_PAYMENT)
    features = []
    utilities = []
    welfare = []
    for _ in range(round_count):
        env.run_rounds()
        features.append(env.observation["item_features"][0])
        utilities.append(env.envs.creator_utilities()[0])
        welfare.append(env.get_metric("welfare").item())
    has_moved = np.diff(features, axis=0).any(-1)
    creator_gains = (np.diff(utilities, axis=0) * has_moved).sum(-1)
    welfare_gains = np.diff(welfare)
    max_difference = np.abs(creator_gains - welfare_gains).max()
    yield CheckResult("B3", "largest |ΔU − Δwelfare| of a mover", max_difference, 0, 1e-6, PUBLISHED)
    yield CheckResult("B3", "largest fall in welfare", max(0, -welfare_gains.min()), 0, 1e-6, PUBLISHED)


def check_hron(quick: bool) -> Records:
    """Check that creators who compete for exposure split into clusters as the temperature falls."""
    yield from _check_critical_temperatures()

    preferences = np.eye(2)
    options: dict[str, Any] = {"creators": "gradient", "menu": create_unit_vectors(np.arange(0, 360, 0.25))}
    features = create_unit_vectors([20, 35, 55, 70])
    temperatures = np.array([0.49, 0.45, 0.6, 0.55, 0.47, 0.43, 0.4, 0.35, 0.3, 0.2])
    env = CheckEnv(
        preferences,
        features,
        len(temperatures),
        creator_steps=5000,
        choice_temperature=temperatures[:, None],
        **options,
    ).run_rounds()
    expected_angles = {0.49: [45, 45, 45, 45], 0.45: [28.3, 28.3, 61.7, 61.7]}
    for env_index, (tau, expected) in enumerate(expected_angles.items()):
        angles_by_method = {"gradient": env.get_angles()[env_index]}
        if not quick:
            closed_form_env = CheckEnv(preferences, features, exposure_temperature=tau, alpha=0.5)
            angles_by_method["closed form"] = closed_form_env.run_rounds(5000).get_angles()[0]
        for method, angles in angles_by_method.items():
            max_error = np.abs(angles - expected).max()
            yield CheckResult("H2", f"degrees off, τ={tau}, {method}", max_error, 0, 0.05, DERIVED)
        yield CheckResult("H2", f"Nash gap, τ={tau}", env.get_metric("nash_gap")[env_index], 0, 1e-9, DERIVED)
    for tau, angles in zip(temperatures, env.get_angles(), strict=True):
        for creator, angle in enumerate(angles, 1):
            yield PlotPoint(f"creator {creator}", tau, angle)

    env = CheckEnv(
        preferences, create_unit_vectors([45] * 4), choice_temperature=0.45, **options
    ).run_rounds()
    yield CheckResult(
        "H3", "Nash gap with all at 45°, τ=0.45", env.get_metric("nash_gap").item(), 0, 1e-9, DERIVED
    )


def _check_critical_temperatures() -> Records:
    """Check the temperatures above which a perturbation of four creators at 45° decays."""
    temperatures = np.linspace(0.3, 0.5, 101)
    cases = ("a local equilibrium", [1, 0, 0, 0], 0.3536), ("jointly stable", [1, 1, -1, -1], 0.4714)
    for stability, perturbation, expected in cases:
        env = CheckEnv(
            np.eye(2),
            create_unit_vectors(45 + 0.2 * np.array(perturbation)),
            env_count=len(temperatures),
            creators="gradient",
            creator_rate=100,
            choice_temperature=temperatures[:, None],
        )
        initial_angles = env.get_angles()[:, 0]
        decay = initial_angles - env.run_rounds().get_angles()[:, 0]
        # The decay changes sign between these two temperatures.
        nearest = np.abs(decay).argsort()[:2]
        _, critical_temperature = np.polyfit(decay[nearest], temperatures[nearest], 1)
        description = f"τ above which all at 45° is {stability}"
        yield CheckResult("H1", description, critical_temperature, expected, 1e-4, DERIVED)


def check_yao_steering(quick: bool) -> Records:
    """Measure how a higher payment weight for minority users changes the true welfare."""
    seed_count = 10
    minority_weights = np.array([1, 2, 4, 8, 16])
    preferences = np.eye(4)[[0] * 12 + [1, 2, 3]]
    is_majority = preferences[:, 0] == 1
    payment_weights = np.where(is_majority, 1, minority_weights.repeat(seed_count)[:, None]) / len(
        preferences
    )
    env = CheckEnv(
        preferences,
        np.ones((6, 4)),
        env_count=len(payment_weights),
        creators="better_response",
        choice_temperature=0.3,
        creator_steps=10 if quick else 2000,
        payment_weights=payment_weights,
    ).run_rounds()
    welfare_by_weight = env.get_metric("welfare").reshape(-1, seed_count)
    for weight, welfare in zip(minority_weights, welfare_by_weight, strict=True):
        yield PlotPoint("welfare", float(weight), welfare.mean())
