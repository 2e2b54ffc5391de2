"""Comparing the simulator with held-out likes."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

from perfrec_agents.recommenders import EASE, PopularRecommender, RandomRecommender
from perfrec_bench import validation
from perfrec_bench.validation import RecommenderPrecision, ValidationResult, validate_world
from perfrec_env import World
from perfrec_env.data.ratings import create_ratings_spec

PLATFORM = World.synthetic_platform(seed=0, n_users=150, n_items=120)
LIKES = PLATFORM.interactions.toarray()
RATINGS = pd.DataFrame(np.argwhere(LIKES), columns=["user_id", "item_id"])
PANEL = {"random": RandomRecommender, "popular": PopularRecommender, "ease": lambda: EASE(100)}


def test_only_pairs_that_differ_by_over_10_percent_count_and_a_tie_disagrees():
    rows = [("a", 0.30, 0.5, 0.1), ("b", 0.28, 0.2, 0.2), ("c", 0.20, 0.3, 0.3), ("d", 0.10, 0.3, 0.0)]
    result = ValidationResult(tuple(RecommenderPrecision(*row) for row in rows), 10, 0, 1000)
    assert result.separated_pairs == 5
    assert result.find_disagreements() == [("b", "c"), ("b", "d"), ("c", "d")]
    assert result.agreement == 0.4
    assert "2 of the 5 pairs" in result.format_summary()
    assert "popularity alone agrees on 3" in result.format_summary()
    assert ValidationResult.from_json(json.loads(json.dumps(result.to_json()))) == result
    unseparated = ValidationResult(result.precisions[:2], 10, 0, 1000)
    assert unseparated.agreement is None
    assert "could not be validated" in unseparated.format_summary()


def test_precisions_match_a_plain_loop_on_a_world_that_lacks_the_held_out_likes(monkeypatch):
    worlds = []
    build_world = validation.build_world

    def record_world(*arguments):
        worlds.append(build_world(*arguments))
        return worlds[-1]

    monkeypatch.setattr(validation, "build_world", record_world)
    spec = create_ratings_spec(RATINGS, full_catalog=True)
    result = validate_world(spec, k=4, panel=PANEL)
    assert [row.name for row in result.precisions] == ["ease", "popular", "random"]
    assert result.agreement == 1

    [world] = worlds
    assert "features are learned" not in spec.read().log.format_notes()
    held_out = LIKES[np.ix_(world.user_ids, world.item_ids)] - world.interactions.toarray()
    assert held_out.min() == 0
    assert held_out.sum() == result.held_out_likes == pytest.approx(0.25 * world.interactions.nnz, rel=0.2)
    model = world.click_model
    user_factors = model.compute_user_factors(torch.tensor(world.preferences))
    item_factors = model.compute_item_factors(torch.tensor(world.item_features), model.item_attributes)
    for row in result.precisions:
        recommender = PANEL[row.name]()
        recommender.fit(world.interactions)
        slates = recommender.recommend(4, world.interactions)
        pairs = [(user, item) for user, slate in enumerate(slates) for item in slate]
        probabilities = [(user_factors[user] @ item_factors[item]).sigmoid() for user, item in pairs]
        assert row.held_out == pytest.approx(np.mean([held_out[pair] for pair in pairs]))
        assert row.simulated == pytest.approx(np.mean(probabilities), rel=1e-4)


def test_command_validates_ratings_and_world_files(perfrec):
    RATINGS.to_csv("ratings.csv", index=False)
    PLATFORM.save("platform.world")
    for arguments in (["--ratings", "ratings.csv"], ["platform.world"]):
        result = perfrec("world", "validate", *arguments, "--k", 5)
        assert result.status == 0
        assert "item_knn" in result.out
        assert "pairs of recommenders whose held-out precision@5" in result.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name one source"),
        (["lists.world"], "Only a full-catalog world"),
        (["lists.world", "--min-interactions", 3], "its own build settings"),
        (["lists.world", "--k", 0], "k=0"),
    ],
)
def test_command_rejects_bad_arguments(perfrec, arguments, message):
    World.synthetic().save("lists.world")
    result = perfrec("world", "validate", *arguments)
    assert result.status != 0
    assert message in result.err
