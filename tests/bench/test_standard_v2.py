"""The shipped table matches the current suite."""

from dataclasses import replace

import numpy as np
import pandas as pd

from perfrec_bench import Entry, run, suite
from perfrec_bench.runs.scores import REFERENCE_DIRECTORY

TABLE = pd.read_csv(REFERENCE_DIRECTORY / "standard-v2.csv").set_index(["scenario", "seed"])


def test_every_scenario_is_scored_and_random_matches_the_table(tmp_path):
    plan = replace(suite("standard-v2"), entries=[Entry("random", "random")], seeds=[0, 10**9])
    assert {*suite("standard-v2").seeds} <= {*TABLE.index.unique("seed")}
    means = run(plan, tmp_path, workers=1).groupby(["env", "seed"])[["reward", "score"]].mean()
    rows = TABLE.loc[means.index]
    # Rounding can move a near tie, and creators who compete amplify that.
    np.testing.assert_allclose(means["reward"], rows["random"], atol=0.01)
    assert means["score"].notna().all()
    assert {*TABLE.index.unique("scenario")} == {scenario.name for scenario in plan.scenarios}


def test_the_oracle_leads_both_floors_widely_on_every_seed_of_the_skill_ids():
    skills = TABLE.loc[["slow creators", "niches", "clicks", "competition"]]
    assert (skills["oracle"] - skills[["random", "blind"]].max(axis=1)).min() > 0.2
