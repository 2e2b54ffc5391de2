"""The experiments of Eilat & Rosenfeld, each as a grid of env options, a list of agents and a plot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from perfrec_bench.plans.plan import Entry, format_label
from perfrec_env import World


@dataclass(frozen=True)
class Study:
    """One benchmark run, which several experiments may share.

    Attributes:
        name: The name of the run's directory.
        options: The env options that every scenario has.
        grid: The values of the env options that vary. Each combination is a scenario.
        entries: The agents, each of which runs in every scenario.
        seed_count: The default number of seeds.
        seeds_per_job: The number of seeds that one job evaluates.
        needs_world: Whether it runs on a world that the user has built from data.
    """

    name: str
    options: Mapping[str, Any]
    grid: Mapping[str, Sequence[Any]]
    entries: Sequence[Entry]
    seed_count: int
    seeds_per_job: int = 5
    needs_world: bool = False


@dataclass(frozen=True)
class Experiment:
    """A plot of a study's results.

    Attributes:
        title: The plot's title.
        study: The run that provides the results.
        x_column: The column on the x axis. If it is an option, the plot shows the last round.
        line_column: The column that has one line per value.
        panel_column: The column that has one panel per value, if any.
        metrics: The columns on the y axes.
        filters: The values to keep, by column.
    """

    title: str
    study: Study
    x_column: str = "round"
    line_column: str = "agent"
    panel_column: str | None = None
    metrics: Sequence[str] = ("diversity_before", "ndcg_before")
    filters: Mapping[str, Sequence[Any]] = field(default_factory=dict)


def _create_paper_entries(*diversity_weights: float) -> list[Entry]:
    """Return the paper's learner, batched over `diversity_weights`."""
    return [
        Entry("strategic", "strategic", {"preset": "paper"}, batched={"diversity_weight": diversity_weights})
    ]


def _create_target_entry(agent: str, target_ndcg: float | str, **options: Any) -> Entry:
    """Return an agent that tunes its diversity weight to reach `target_ndcg`."""
    return Entry(
        format_label(f"{agent} @{target_ndcg}", options), agent, {"target_ndcg": target_ndcg, **options}
    )


def _create_constant_policy(env: Any) -> Any:
    """Return the policy of appendix C.1, which gives all users one random, fixed embedding."""
    direction = np.random.normal(size=2)
    return lambda observation: np.broadcast_to(direction, (len(observation["labels"]), 2))


_POST_RESPONSE_METRICS = ("diversity", "ndcg_before")
_ONE_ROUND_WITHOUT_COST = {"alpha": 0.0, "horizon": 1}
_PAPER_LABELS = {"exponential_labels": True}
_DIVERSITY_WEIGHTS = (0.0, 0.025, 0.05, 0.1, 1.0, 1000.0)
_RANDOM_AGENT = Entry("random", "random")
_RANDOM_RANKER = Entry("random ranker", "accuracy", {"target_ndcg": "base"}, {"ranker": "random"})
_ACCURACY_AGENT = _create_target_entry("accuracy", "base")
_STRATEGIC_AGENTS = [_create_target_entry("strategic", target) for target in ("base", 0.9, 0.85)]

OPPOSED_ITEMS_OPTIONS: dict[str, Any] = {"graph": "blocks", "item_center": -1.0, "item_spread": 0.25}
_OPPOSED_PAIR_WORLD = World.from_arrays([[1, 0], [-1, 0]], candidates=[[0, 1]], preferences=[[1, 0]])

_DATA_STUDY = Study(
    "rounds",
    _PAPER_LABELS,
    {"alpha": (0.1, 0.5, 2.0)},
    [
        _RANDOM_AGENT,
        _RANDOM_RANKER,
        _ACCURACY_AGENT,
        _create_target_entry("mmr", "base"),
        _create_target_entry("non_strategic", "base"),
        _create_target_entry("non_strategic", 0.9),
        *_STRATEGIC_AGENTS,
        _create_target_entry("hybrid", 0.9),
    ],
    seed_count=3,
    needs_world=True,
)

EXPERIMENTS = {
    "overlap": Experiment(
        "§5.1 Overlap between lists",
        Study(
            "overlap",
            {**_ONE_ROUND_WITHOUT_COST, "graph": "blocks"},
            {"swaps": (0, 16, 64, 256, 1024)},
            _create_paper_entries(0.05, 0.1, 1.0),
            seed_count=100,
            seeds_per_job=10,
        ),
        x_column="swaps",
        metrics=_POST_RESPONSE_METRICS,
    ),
    "spread": Experiment(
        "§5.2 Spread of preferences",
        Study(
            "spread",
            _ONE_ROUND_WITHOUT_COST,
            {"preference_spread": (0.1, 1.0, 5.0)},
            _create_paper_entries(*_DIVERSITY_WEIGHTS),
            seed_count=100,
        ),
        x_column="diversity_weight",
        line_column="preference_spread",
        metrics=_POST_RESPONSE_METRICS,
    ),
    "costs": Experiment(
        "§5.3 Costs over time",
        Study(
            "costs",
            {**OPPOSED_ITEMS_OPTIONS, "horizon": 30},
            {"alpha": (0.1, 0.5, 1.0, 2.0, 5.0)},
            _create_paper_entries(1000.0),
            seed_count=5,
        ),
        line_column="alpha",
        metrics=_POST_RESPONSE_METRICS,
    ),
    "full-overlap": Experiment(
        "C.1 Two items with the same users",
        Study(
            "full-overlap",
            {"world": _OPPOSED_PAIR_WORLD, "horizon": 60},
            {"alpha": (0.1, 0.5, 1.0, 2.0, 5.0)},
            [Entry("fixed", _create_constant_policy)],
            seed_count=20,
        ),
        line_column="alpha",
        metrics=("diversity",),
    ),
    "free-moves": Experiment(
        "C.2 Free moves over time",
        Study(
            "free-moves",
            {"horizon": 8},
            {"alpha": (0.0,)},
            _create_paper_entries(*_DIVERSITY_WEIGHTS),
            seed_count=5,
        ),
        metrics=_POST_RESPONSE_METRICS,
    ),
    "list-length": Experiment(
        "C.3 The number of items shown",
        Study(
            "list-length",
            {"alpha": 0.0, "horizon": 8},
            {"k": (2, 5, 10)},
            _create_paper_entries(0.025, 1.0),
            seed_count=5,
        ),
        line_column="k",
        panel_column="diversity_weight",
        metrics=("diversity",),
    ),
    "rounds": Experiment("§6.1 Diversity over time", _DATA_STUDY, panel_column="alpha"),
    "data-costs": Experiment("§6.2 Costs, at the last round", _DATA_STUDY, x_column="alpha"),
    "pareto": Experiment(
        "§6.3 Trade-offs over time",
        _DATA_STUDY,
        x_column="ndcg_before",
        panel_column="alpha",
        metrics=("diversity_before",),
        filters={"agent": [entry.name for entry in (_RANDOM_AGENT, _ACCURACY_AGENT, *_STRATEGIC_AGENTS)]},
    ),
    "wrong-alpha": Experiment(
        "E.3 A misspecified α",
        Study(
            "wrong-alpha",
            _PAPER_LABELS,
            {"alpha": (0.1, 1.0)},
            [
                _RANDOM_AGENT,
                *(_create_target_entry("strategic", 0.9, assumed_alpha=alpha) for alpha in (0.1, 0.5, 1.0)),
            ],
            seed_count=3,
            needs_world=True,
        ),
        panel_column="alpha",
    ),
    "entropy": Experiment(
        "E.4 Entropy as the regulariser",
        Study(
            "entropy",
            _PAPER_LABELS,
            {"alpha": (0.1, 2.0)},
            [
                _RANDOM_AGENT,
                _ACCURACY_AGENT,
                *(
                    _create_target_entry(agent, 0.9, diversity_fn=diversity_fn)
                    for agent in ("non_strategic", "strategic")
                    for diversity_fn in ("cosine", "beta_entropy")
                ),
            ],
            seed_count=3,
            needs_world=True,
        ),
        panel_column="alpha",
        metrics=("beta_entropy", "diversity", "ndcg_before"),
    ),
}
"""The experiments that run as benchmarks, by name."""
