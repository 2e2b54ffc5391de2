"""Compares the creator models: how their items move, and what the built-in agents earn under each."""

from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from perfrec_bench.plans.plan import Entry, Plan, Scenario
from perfrec_bench.report.statistics import leaderboard, paired_differences
from perfrec_bench.report.style import assign_line_styles, plot_style, save_figure

CREATOR_MODELS: dict[str, dict[str, Any]] = {
    "Eilat & Rosenfeld 2023": {},
    "the same, shown audience": {"audience": "shown"},
    "Hron et al. 2023": {"creators": "gradient", "creator_steps": 10},
    "Acharya et al. 2024": {"creators": "menu", "payment": "engagement"},
    "Yao et al. 2023, top-K": {
        "creators": "bandit",
        "payment": "log_sum_exp",
        "choice_top_k": 5,
        "creator_steps": 100,
    },
    "Yao et al. 2023, rewards": {
        "creators": "better_response",
        "payment": "backward",
        "choice_top_k": 5,
        "creator_steps": 100,
    },
    "Yao et al. 2024": {
        "creators": "better_response",
        "payment": "engagement",
        "choice_top_k": 5,
        "creator_steps": 100,
    },
    "Lin et al. 2024": {"creators": "follow_audience", "choice_temperature": 1, "choice_top_k": 5},
    "Mladenov et al. 2020": {"alpha": float("inf"), "exit_threshold": 0.2},
}
"""The env options of each paper's model."""

_CIRCLE_WORLD: dict[str, Any] = {
    "n_users": 60,
    "n_items": 12,
    "n_candidates": 12,
    "k": 3,
    "preference_spread": 0.6,
    "item_spread": 10,
}
_PATH_ROUNDS = 30
_ANTICIPATING_AGENTS = ("strategic", "planner")
_AGENTS = ("random", "accuracy", "centered", "non_strategic", *_ANTICIPATING_AGENTS)


def simulate_item_paths(quick: bool) -> pd.DataFrame:
    """Return each active item's angle by model and round, in a 2-D world ranked by the true preferences."""
    round_count = 2 if quick else _PATH_ROUNDS
    rows = []
    for model, options in CREATOR_MODELS.items():
        env: Any = gym.make(
            "perfrec/Synthetic-v0", horizon=_PATH_ROUNDS, **_CIRCLE_WORLD, **options
        ).unwrapped
        observation, _ = env.reset(seed=0)
        for round_number in range(round_count + 1):
            if round_number > 0:
                observation, *_ = env.step(env.state.preferences)
            for item in np.unique(observation["candidates"][observation["candidate_mask"]]):
                rows.append((model, round_number, item, _compute_angle(observation["item_features"][item])))
    return pd.DataFrame(rows, columns=["model", "round", "item", "degrees"])


def _compute_angle(point: Any) -> float:
    """Return the angle of a 2-D point in degrees, within 180° of the users' mean at 45°."""
    return float((np.degrees(np.arctan2(point[1], point[0])) + 135) % 360 - 135)


def plot_item_paths(table: pd.DataFrame, path: Path) -> None:
    """Plot the table of `simulate_item_paths` to `path`, with one panel per model."""
    with plot_style():
        figure = Figure((12, 7.5), layout="constrained")
        grid = figure.subplots(3, 3, sharex=True, sharey=True)
        for axes, (model, rows) in zip(grid.flat, table.groupby("model", sort=False), strict=True):
            axes.scatter(rows["round"], rows["degrees"], s=12, c=rows["item"], cmap="tab20", alpha=0.8, lw=0)
            axes.set(title=model, yticks=range(-90, 181, 90))
        figure.supxlabel("Round")
        figure.supylabel("Item angle, degrees. The users' mean is 45°.")
        save_figure(figure, path, dpi=90)


def create_agent_plan(seed_count: int | None, quick: bool) -> Plan:
    """Plan a benchmark of the agents under every model. `strategic` and `planner` assume α=0.5."""
    sizes = {"n_users": 10, "n_items": 40, "horizon": 1} if quick else {"n_users": 100, "n_items": 100}
    scenarios = [
        Scenario(model, "perfrec/SyntheticTopK-v0", sizes | options)
        for model, options in CREATOR_MODELS.items()
    ]
    agents = [name for name in _AGENTS if not (quick and name == "planner")]
    entries = [
        Entry(name, name, {"assumed_alpha": 0.5} if name in _ANTICIPATING_AGENTS else {}) for name in agents
    ]
    default_seed_count = 1 if quick else 5
    return Plan(scenarios, entries, range(seed_count or default_seed_count), title="creator-agents")


def summarize_agent_gains(results: pd.DataFrame) -> pd.DataFrame:
    """Return each agent's metrics under each model, with its paired `gain` in reward over `non_strategic`."""
    means = leaderboard(results, ["reward", "ndcg", "diversity", "relevance", "welfare"])
    gains = paired_differences(results, ["reward"]).query("other == 'non_strategic'").drop(columns="other")
    gains.columns = gains.columns.str.replace("reward", "gain")
    return means.merge(gains, how="left").rename(columns={"env": "model"})


def plot_agent_gains(table: pd.DataFrame, path: Path) -> None:
    """Plot the gains of `summarize_agent_gains` and their intervals to `path`, with one row per model."""
    styles = assign_line_styles(_AGENTS)
    row_indices = {model: index for index, model in enumerate(CREATOR_MODELS)}
    with plot_style():
        figure = Figure((9, 5), layout="constrained")
        axes = figure.subplots()
        for agent_index, (agent, rows) in enumerate(table.dropna(subset="gain").groupby("agent")):
            color = styles[str(agent)]["color"]
            marker = styles[str(agent)]["marker"]
            y_values = rows["model"].map(row_indices) + 0.12 * (agent_index - 2)
            axes.hlines(y_values, rows["gain_low"], rows["gain_high"], color)
            axes.plot(rows["gain"], y_values, label=agent, markersize=6, ls="", marker=marker, color=color)
        axes.axvline(0, color="#222222", lw=1)
        axes.set_yticks(range(len(row_indices)), list(row_indices))
        axes.set(
            xlabel="Reward above non_strategic's, on the same worlds", ylim=(len(row_indices) - 0.5, -0.5)
        )
        figure.legend(loc="outside upper center", ncols=len(styles))
        save_figure(figure, path, dpi=90)
