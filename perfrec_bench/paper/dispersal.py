"""Figure 3 of Eilat & Rosenfeld: in the setting of §5.3, clustered items disperse around the circle."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Circle

import perfrec_agents
from perfrec_bench.paper.experiments import OPPOSED_ITEMS_OPTIONS
from perfrec_bench.report.style import plot_style, save_figure
from perfrec_env import PerformativeRecEnv

_ROUNDS = 5


def simulate_dispersal(epochs: int | None = None) -> pd.DataFrame:
    """Return each item's coordinates at reset (round 0) and after each round, at α=1."""
    env = PerformativeRecEnv(preset="Synthetic", horizon=_ROUNDS, **OPPOSED_ITEMS_OPTIONS)
    agent = perfrec_agents.make("strategic", env, preset="paper", diversity_weight=1000, epochs=epochs)
    observations = [env.reset(seed=0)[0]]
    for _ in range(_ROUNDS):
        observations.append(env.step(agent.act(observations[-1]))[0])
    frames = [pd.DataFrame(observation["item_features"], columns=["x", "y"]) for observation in observations]
    return pd.concat(frames, keys=range(len(frames)), names=["round", "item"]).reset_index()


def plot_dispersal(table: pd.DataFrame, path: Path) -> None:
    """Plot the table of `simulate_dispersal` to `path`, with one panel per round."""
    with plot_style():
        figure = Figure((11, 2.4), layout="constrained")
        panels = figure.subplots(1, _ROUNDS + 1)
        for (round_number, items), axes in zip(table.groupby("round"), panels, strict=True):
            axes.add_patch(Circle((0, 0), 1, fill=False, color="#cccccc"))
            axes.scatter(items["x"], items["y"], s=22, color="#d55e00", alpha=0.7, zorder=2)
            axes.set(xlim=(-1.15, 1.15), ylim=(-1.15, 1.15), aspect="equal", title=f"Round {round_number}")
            axes.set_axis_off()
        figure.suptitle("§5.3 Dispersal of the items at α=1")
        save_figure(figure, path, dpi=90)
