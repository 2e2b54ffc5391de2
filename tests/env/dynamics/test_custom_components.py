import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import perfrec_bench as bench
from env_helpers import create_reset_env, sample_action
from perfrec_env import Behaviour, PerformativeRecVectorEnv, World


def test_behaviour_does_not_change_other_random_streams():
    default_env = create_reset_env(preset="SyntheticTopK")
    modified_env = create_reset_env(preset="SyntheticTopK", drift_rate=0.5, ranker="random")
    masks = [env.step(sample_action(env))[0]["label_mask"] for env in (default_env, modified_env)]
    np.testing.assert_array_equal(*masks)


def test_custom_functions_replace_the_built_in_ones():
    env = create_reset_env(
        creators=lambda state, embeddings, rules: -state.features,
        ranker=lambda scores, state, rules: scores.argsort(-1)[..., : rules.k],
        diversity_fn=lambda items, weights: weights.sum(-1),
        k=3,
    )
    before = env.state.features.numpy()
    observation, _, _, _, info = env.step(env.state.preferences.numpy())
    np.testing.assert_array_equal(observation["item_features"], -before)
    assert info["diversity"] == 3
    assert info["ndcg"] < 0.7


def test_creators_may_use_autograd():
    def follow_gradient(state, embeddings, rules):
        with torch.enable_grad():
            features = state.features.clone().requires_grad_()
            (gradient,) = torch.autograd.grad((features @ embeddings[0]).sum(), features)
        return gradient

    env = create_reset_env(World.from_arrays([[1, 0]], [[0]], [[1, 0]]), creators=follow_gradient)
    assert env.step([[0, 3]])[0]["item_features"].tolist() == [[0, 1]]


def create_three_item_env(**options):
    return create_reset_env(
        World.from_arrays([[1, 0], [0, 1], [-1, 0]], [[0, 1]], [[1, 0]]), k=1, alpha=math.inf, **options
    )


def create_candidate_update(*items):
    return lambda state, outcome, rules: state._replace(candidates=torch.tensor([items]))


def test_shown_items_ignore_candidate_changes_by_an_update():
    env = create_three_item_env(updates=[create_candidate_update(2, 1)])
    assert env.step([[1, 0]])[0]["candidates"].tolist() == [[2, 1]]
    assert (env.shown_items().tolist(), env.exposure_counts().tolist()) == ([[0]], [1, 0, 0])


@pytest.mark.parametrize(("items", "message"), [((0, 3), "no item"), ((0, -1), "no item"), ((1, 1), "twice")])
def test_the_candidates_that_an_update_returns_are_checked(items, message):
    with pytest.raises(ValueError, match=message):
        create_three_item_env(updates=[create_candidate_update(*items)]).step([[1, 0]])


def test_an_update_that_does_nothing_changes_nothing():
    for updates in [], [lambda state, *_: state]:
        env = create_three_item_env(
            updates=updates, diversity_fn=lambda items, weights: 0.643 * weights.sum(-1)
        )
        assert [env.step([[1, 0]])[1] for _ in range(2)] == pytest.approx([1.643] * 2)


@pytest.mark.compiles
def test_guards_hold_under_compilation():
    with pytest.raises(RuntimeError, match="unit-length"):
        create_three_item_env(creators=lambda state, *_: state.features * 2, compile=True).step([[1, 0]])


@pytest.fixture
def burnout(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "examples")
    return {"behaviours": ["own_behaviour:Burnout"], "burnout_rate": 0.25}


def test_custom_behaviour_adds_its_option_memory_and_metric(burnout):
    env = create_reset_env(World.from_arrays([[0, 1], [1, 0]], [[0, 1]], [[1, 0]]), alpha=0, **burnout)
    assert env.step([[1, 0]])[4]["fatigue"] == pytest.approx((0.25 * math.sqrt(2) + 0) / 2)
    assert env.reset()[1]["fatigue"] == 0
    with pytest.raises(ValueError, match="burnout_rate=-1"):
        create_reset_env(**burnout | {"burnout_rate": -1})
    with pytest.raises(ValueError, match="Unknown option 'burnout_rate'"):
        create_reset_env(burnout_rate=1)


def test_custom_metric_reaches_the_results_and_the_report(burnout, tmp_path):
    plan = bench.Plan([bench.Scenario("tired", "perfrec/Tiny-v0", burnout)], [bench.Entry("a", "random")])
    bench.run(plan, tmp_path, workers=1)
    bench.write_report(tmp_path)
    assert (pd.read_csv(tmp_path / "results.csv")["fatigue"] > 0).all()
    assert "Fatigue" in (tmp_path / "report.html").read_text("utf-8")


class UnbatchedMemory(Behaviour):
    def start(self, state, rules):
        return state.remember(count=torch.zeros(3))


def test_invalid_behaviour_raises():
    with pytest.raises(ValueError, match=r"memory\['count'\].* shape \(2,\)"):
        PerformativeRecVectorEnv(2, behaviours=[UnbatchedMemory]).reset()
    for value, message in ("absent:Thing", "Can't import"), (dict, "subclasses"):
        with pytest.raises(ValueError, match=message):
            create_reset_env(behaviours=[value])
