"""The shipped tables of `standard-v3` match the current code, and no label-free policy scores on it."""

import os
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from perfrec_bench import Entry, load_shipped_results, run, suite
from perfrec_bench.plans.suites import SUITES
from perfrec_bench.runs import scores

FIRST_SEED = 10**9
TABLE = pd.read_csv(scores.REFERENCE_DIRECTORY / "standard-v3.csv", dtype={"key": str})
SHIPPED = load_shipped_results()


def assert_run_matches_shipped_results(plan, directory):
    results = run(replace(plan, seeds=[FIRST_SEED]), directory, workers=1)
    means = results.groupby(["env", "agent", "seed"])[["reward", "score"]].mean()
    expected = SHIPPED.set_index(["env", "agent", "seed"]).loc[means.index, ["reward", "score"]]
    # Rounding can move a near tie, and creators who compete amplify that.
    np.testing.assert_allclose(means, expected, atol=0.03, equal_nan=False)
    return means.index.droplevel("seed")


def test_a_run_reproduces_the_shipped_results(tmp_path):
    plan = replace(suite("standard-v3"), entries=[Entry(name, name) for name in ("pretrained", "ease")])
    cases = assert_run_matches_shipped_results(plan, tmp_path)
    skills = ["slow creators", "niches", "clicks", "competition"]
    assert set(cases) == {("platform", "ease"), *((scenario, "pretrained") for scenario in skills)}


@pytest.mark.skipif("PERFREC_TEST_DATA" not in os.environ, reason="PERFREC_TEST_DATA is not set")
def test_a_run_on_real_data_reproduces_the_shipped_results(tmp_path):
    plan = suite("standard-v3", os.environ["PERFREC_TEST_DATA"])
    scenarios = [scenario for scenario in plan.scenarios if scenario.name == "ml-100k"]
    assert_run_matches_shipped_results(
        replace(plan, scenarios=scenarios, entries=[Entry("ridge", "ridge")]), tmp_path
    )


@pytest.mark.parametrize("seed_count", [5, 10])
def test_no_label_free_policy_scores_above_the_limit(seed_count):
    policies = [*scores.FLOOR_AGENTS, *(entry.name for entry in SUITES["standard-v3"].probes)]
    references = scores.read_reference_table("standard-v3")
    for key, rows in TABLE[TABLE["seed"] < FIRST_SEED + seed_count].groupby("key"):
        for policy in rows[policies].dropna(axis="columns"):
            policy_scores = scores.normalize_rewards(rows.assign(reward=rows[policy]), references[key])
            assert policy_scores.mean() <= 0.05, (rows["scenario"].iloc[0], policy)


def test_the_oracle_scores_1_on_every_seed_of_every_scenario():
    oracle = SHIPPED[SHIPPED["agent"] == "oracle"]
    assert set(oracle["env"]) == set(TABLE["scenario"])
    np.testing.assert_allclose(oracle["score"], 1, atol=1e-4)
