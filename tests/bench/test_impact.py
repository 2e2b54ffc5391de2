"""The impact statistics of an episode, against hand-computed values."""

import numpy as np
import pytest

from perfrec_bench import Entry, Plan, Scenario, record, run
from perfrec_bench.report.summary import load_summary
from perfrec_env import World
from perfrec_env.envs.registry import get_standard_env_ids

SIZES = {"n_users": 6, "n_items": 12, "n_candidates": 5, "k": 2, "horizon": 3}


def create_unit_vectors(*degrees):
    return np.column_stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])


def compute_labels(degrees):
    return 2 ** np.cos(np.radians(degrees))


def test_gains_losses_and_item_movement(tmp_path):
    # Users are embedded at 90°. At α = 1/2 an item covers half of the angle to them in each round.
    # So "mover" goes from 0° to 45° and 67.5°, and in the second round passes "fixed", which is at 60°.
    ids = {"user_ids": ["north", "east"], "item_ids": ["mover", "fixed", "unlisted"]}
    features = create_unit_vectors(0, 60, 180)
    world = World.from_arrays(features, [[0, 1], [0, 1]], create_unit_vectors(90, 0), **ids)
    options = {"world": world, "alpha": [0.5, np.inf, 0.5], "k": 1, "horizon": 2}
    embeddings = create_unit_vectors(90, 90)
    entry = Entry("mine", lambda env: lambda observation: embeddings)
    run(Plan([Scenario("shop", None, options)], [entry], [0]), tmp_path, workers=1)
    summary = load_summary(tmp_path)

    def get_statistic(name):
        return summary.get_impact_values("shop", "mine", name)[0]

    assert get_statistic("frozen")[3] == pytest.approx([compute_labels([30, 60]).mean()] * 2, abs=1e-5)
    for name in "users_gain", "users_lose", "items_gain", "items_lose":
        assert get_statistic(name) == 0.5
    assert get_statistic("degrees") == pytest.approx(67.5 / 2, abs=1e-3)
    assert get_statistic("item_fifths") == pytest.approx([-0.4, -0.4, 0, 0.4, 0.4])
    largest_changes = get_statistic("named")
    assert largest_changes["items"] == {"gain": [["mover", 0, 2]], "lose": [["fixed", 2, 0]]}
    for direction, user, degrees in ("gain", "north", [30, 22.5]), ("lose", "east", [60, 67.5]):
        assert largest_changes["users"][direction] == [[user, *map(pytest.approx, compute_labels(degrees))]]


@pytest.mark.parametrize("options", [{}, {"reward": "clicks"}])
def test_frozen_metrics_equal_those_at_infinite_alpha(tmp_path, options):
    options = SIZES | options
    scenarios = [
        Scenario("live", "perfrec/SyntheticTopK-v0", options | {"drift_rate": 0.5, "exit_threshold": 0.5}),
        Scenario("frozen", "perfrec/SyntheticTopK-v0", options | {"alpha": np.inf}),
    ]
    results = run(Plan(scenarios, [Entry("random", "random")], range(2)), tmp_path, workers=1)
    frozen = np.array(load_summary(tmp_path).get_impact_values("live", "random", "frozen"))
    expected = results[results["env"] == "frozen"][["reward", "ndcg", "diversity", "relevance"]]
    np.testing.assert_allclose(frozen.transpose(0, 2, 1).reshape(6, 4), expected, atol=1e-5)


def test_round_zero_matches_the_metrics_before_the_first_response(tmp_path):
    excluded = ("Movie", "Yelp", "World", "Platform")
    env_ids = [name for name in get_standard_env_ids() if not any(word in name for word in excluded)]
    scenarios = [Scenario(env_id, env_id, {"horizon": 2}) for env_id in env_ids]
    scenarios.append(Scenario("scores", "perfrec/Tiny-v0", {"action": "scores"}))
    results = run(Plan(scenarios, [Entry("random", "random")], range(2)), tmp_path / "run", workers=1)
    summary = load_summary(tmp_path / "run")
    for env, rows in results.query("round == 1").groupby("env"):
        round_zero = np.array(summary.get_impact_values(env, "random", "frozen"))[:, :, 0]
        np.testing.assert_allclose(round_zero[:, 1:3], rows[["ndcg_before", "diversity_before"]], atol=1e-5)
    assert len(record(World.synthetic(0), "random", tmp_path / "episode", action="scores", horizon=1)) == 1
