"""`perfrec benchmark --ratings`, and the click log of `perfrec run`."""

import numpy as np
import pandas as pd
import pytest

import perfrec_bench
from perfrec_env import World

QUICK = ("--set", "horizon=3", "--seeds", "2", "--workers", "1")


@pytest.fixture(scope="module")
def world():
    return World.synthetic_platform(3, n_users=60, n_items=50)


@pytest.fixture
def ratings_path(world, tmp_path):
    users, items = world.interactions.nonzero()
    path = tmp_path / "shop.csv"
    pd.DataFrame({"user_id": users, "item_id": items}).to_csv(path, index=False)
    return path


def test_one_command_compares_recommenders_and_states_its_assumptions(perfrec, ratings_path, tmp_path):
    run_directory = tmp_path / "run"
    result = perfrec("benchmark", "--ratings", ratings_path, *QUICK, "--out", run_directory)
    assert result.status == 0, result.err
    table = perfrec_bench.load_results(run_directory)
    assert set(table.agent) == {"random", "popular", "item_knn", "ease"}
    np.testing.assert_allclose(table.reward, table.clicks)
    page = (run_directory / "report.html").read_text("utf-8")
    for expected in (
        "The world keeps",
        "held-out likes",
        "publishes a new version",
        "creator_signal=",
        "still active",
    ):
        assert expected in page

    arguments = ("--agents", "floor=ease", "--agent-set", "exposure_floor=0.2", "--workers", "1")
    assert perfrec("benchmark", *arguments, "--out", run_directory).status == 0
    assert set(perfrec_bench.load_results(run_directory).env) == {"shop.csv"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--agents", "easy"), "Did you mean 'ease'"),
        (("--agents", "planner"), "outputs embeddings"),
        (("--set", "publish_rate=2"), "publish_rate=2"),
        (("--agents", "ease", "--agent-set", "mmr_weight=3"), "mmr_weight=3"),
        (("--suite", "standard-v1"), "Choose one"),
    ],
)
def test_invalid_arguments_are_reported_before_the_data_is_read(perfrec, tmp_path, arguments, message):
    result = perfrec(
        "benchmark", "--ratings", tmp_path / "missing.csv", *arguments, "--out", tmp_path / "run"
    )
    assert result.status != 0
    assert message in " ".join(result.err.split())
    assert not (tmp_path / "run").exists()


def test_click_log_has_ranks_examination_probabilities_and_entrant_ids(world, tmp_path):
    options = {"horizon": 6, "k": 3, "position_bias": 0.5, "exit_threshold": 0.8, "entry_rate": 1}
    rounds = perfrec_bench.record(world, "ease", tmp_path, agent_options={"exploration_slots": 1}, **options)
    log = pd.read_csv(tmp_path / "clicks.csv", dtype={"item_id": str})
    assert log.groupby("rank").examination_probability.first().tolist() == [1, 0.5, 0.25]
    np.testing.assert_allclose(log.groupby("round").clicked.sum() / world.n_users, rounds.clicks, rtol=1e-6)
    assert log.item_id.str.startswith("entrant-").any()
    assert set(log.item_id) <= set(pd.read_csv(tmp_path / "items.csv", dtype=str).item_id)
