"""The agent that retrains a recommender on `Platform-v0`, its interventions and the library adapters."""

import math
import runpy
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from scipy.sparse import csr_matrix

import perfrec_agents
import perfrec_bench
from perfrec_agents.recommenders import EASE, LensKitRecommender, PopularRecommender, RecommenderAgent
from perfrec_env import World

PLATFORM = "perfrec/Platform-v0"
EXAMPLES = Path(__file__).parents[2] / "examples"
K = 5
TURNOVER = {"exit_threshold": 0.3, "exit_rate": 0.5, "entry_rate": 0.5}


@pytest.fixture(scope="module")
def world():
    return World.synthetic_platform(2, n_users=60, n_items=90)


def create_env(world, **options):
    return gym.make(PLATFORM, world=world, **{"k": K, "horizon": 8} | options)


def run_episode(agent, env):
    """Return each round's observation, slates and next observation."""
    observation, _ = env.reset(seed=0)
    agent.reset()
    rounds = []
    for _ in range(env.unwrapped.rules.horizon):
        slates = agent.act(observation)
        next_observation = env.step(slates)[0]
        rounds.append((observation, slates, next_observation))
        observation = next_observation
    return rounds


def get_first_slates(agent, env):
    return agent.act(env.reset(seed=0)[0])


@pytest.mark.parametrize(("interval", "window"), [(1, None), (3, None), (1, 2)])
def test_training_data_and_exclusions_agree_with_a_plain_loop(world, interval, window):
    training_matrices = []

    class RecordingRecommender(PopularRecommender):
        def fit(self, interactions):
            training_matrices.append(interactions.toarray())
            super().fit(interactions)

    env = create_env(world, publish_rate=0.3, **TURNOVER)
    rounds = run_episode(
        RecommenderAgent(env, RecordingRecommender, retrain_interval=interval, window=window), env
    )
    history = [(-1, user, item, item, 0) for user, item in zip(*world.interactions.nonzero(), strict=True)]
    clicks = []
    for index, (observation, slates, next_observation) in enumerate(rounds):
        ids = observation["item_ids"]
        versions = observation["item_versions"]
        if index % interval == 0:
            fitted_ids = ids
            recent_clicks = [click for click in clicks if window is None or click[0] >= index - window]
            expected = {(user, item) for _, user, item, id_, _ in history + recent_clicks if id_ == ids[item]}
            assert set(zip(*training_matrices.pop(0).nonzero(), strict=True)) == expected
        consumed = {
            (user, item) for _, user, item, _, version in history + clicks if version == versions[item]
        }
        for user, slate in enumerate(slates):
            for item in slate[slate >= 0]:
                assert (user, item) not in consumed
                assert observation["item_mask"][item]
                assert ids[item] == fitted_ids[item]
        for user, rank in zip(*next_observation["labels"].nonzero(), strict=True):
            item = next_observation["candidates"][user, rank]
            clicks.append((index, user, item, ids[item], versions[item]))
    assert (ids >= world.n_items).any()
    assert not training_matrices


@pytest.mark.parametrize(
    ("options", "metric"),
    [
        ({"mmr_weight": 0.9}, "diversity"),
        ({"popularity_penalty": 0.6}, "long_tail_share"),
        ({"exploration_slots": 1}, "coverage"),
        ({"exposure_floor": 0.3}, "coverage"),
    ],
)
@pytest.mark.parametrize("has_scores", [True, False])
def test_intervention_raises_its_metric(world, options, metric, has_scores):
    class RankingOnly:
        def fit(self, interactions):
            self.model = PopularRecommender()
            self.model.fit(interactions)

        def recommend(self, k, exclude):
            return self.model.recommend(k, exclude)

    env = create_env(world)
    recommender = PopularRecommender() if has_scores else RankingOnly()
    agents = [RecommenderAgent(env, recommender), RecommenderAgent(env, recommender, **options)]
    baseline, modified = (perfrec_bench.evaluate(agent, env, [0])[metric].mean() for agent in agents)
    assert modified > baseline + 0.02


def test_exposure_floor_is_met_for_every_item(world):
    env = create_env(world, horizon=20, publish_rate=0.5)
    rounds = run_episode(perfrec_agents.make("popular", env, exposure_floor=0.4), env)
    impressions = np.bincount(np.concatenate([slates.ravel() for _, slates, _ in rounds]))
    assert impressions.min() >= 0.4 * 20 * world.n_users * K / world.n_items - 3


def test_fixed_recommender_reaches_a_steady_state():
    env = gym.make(PLATFORM, horizon=100, n_users=200, n_items=150)
    relevance = []
    agent = perfrec_agents.make("ease", env, retrain_interval=None)
    observation, _ = env.reset(seed=0)
    for _ in range(100):
        observation, _, _, _, info = env.step(agent.act(observation))
        relevance.append(info["relevance"])
    assert np.mean(relevance[80:]) == pytest.approx(np.mean(relevance[60:80]), rel=0.1)
    changes = np.diff(relevance[50:])
    assert np.corrcoef(changes[1:], changes[:-1])[0, 1] > -0.7


def test_batch_matches_single_envs(world):
    options = {"world": world, "k": K, "horizon": 6, **TURNOVER}
    tables = []
    for seed in (3, 4):
        env = gym.make(PLATFORM, **options)
        tables.append(perfrec_bench.evaluate(perfrec_agents.make("random", env, seed), env, [seed]))
    envs = gym.make_vec(PLATFORM, 2, **options)
    batch = perfrec_bench.evaluate(perfrec_agents.make("random", envs, 3), envs, [3, 4])
    np.testing.assert_allclose(batch.query("seed == 4").clicks, tables[1].clicks)


def test_implicit_slates_equal_the_librarys_own(world):
    als = pytest.importorskip("implicit.cpu.als")
    env = create_env(world, alpha=math.inf)
    model = als.AlternatingLeastSquares(factors=8, regularization=20, alpha=3, random_state=7, num_threads=1)
    history = csr_matrix(world.interactions)
    model.fit(history, show_progress=False)
    expected, _ = model.recommend(np.arange(world.n_users), history, N=K)
    np.testing.assert_array_equal(
        get_first_slates(perfrec_agents.make("als", env, 7, factors=8), env), expected
    )


def test_lenskit_slates_equal_the_librarys_own(world):
    lenskit = pytest.importorskip("lenskit")
    from lenskit.knn import ItemKNNScorer
    from pandas import DataFrame

    users, items = world.interactions.nonzero()
    pipeline = lenskit.topn_pipeline(ItemKNNScorer(feedback="implicit"))
    pipeline.train(lenskit.data.from_interactions_df(DataFrame({"user_id": users, "item_id": items})))
    expected = [lenskit.recommend(pipeline, user, K).ids() for user in range(world.n_users)]
    env = create_env(world, alpha=math.inf)
    agent = RecommenderAgent(env, LensKitRecommender(ItemKNNScorer(feedback="implicit")))
    np.testing.assert_array_equal(get_first_slates(agent, env), expected)


def test_cornac_recommender_example_gives_the_librarys_slates(world):
    pytest.importorskip("cornac")
    recommender = runpy.run_path(str(EXAMPLES / "cornac_recommender.py"))["CornacBPR"](epochs=20)
    history = world.interactions
    recommender.fit(history)
    for user, slate in enumerate(recommender.recommend(K, history)):
        unseen_items = np.flatnonzero(history[[user]].toarray()[0] == 0)
        assert recommender.model.rank(user, unseen_items)[0][:K].tolist() == slate.tolist()


def test_own_recommender_example_can_be_swept_in_a_benchmark(world, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    entry = perfrec_bench.Entry("mine", "own_recommender:CoOccurrence", {"popularity_exponent": 0})
    scenario = perfrec_bench.Scenario("shop", PLATFORM, {"world": world, "horizon": 3})
    plan = perfrec_bench.Plan([scenario], entry.sweep({"exposure_floor": [0, 0.5]}), seeds=[0])
    table = perfrec_bench.run(plan, tmp_path, workers=1)
    without_floor, with_floor = table.groupby("exposure_floor").coverage.mean()
    assert with_floor > without_floor
    assert not table.privileged.any()


def test_invalid_use_raises(world):
    class IdRecommender(PopularRecommender):
        def recommend_with_scores(self, k, exclude):
            slates = super().recommend_with_scores(k, exclude)
            return slates._replace(items=slates.items + 1000)

    env = create_env(world)
    with pytest.raises(ValueError, match="Return column indices"):
        get_first_slates(RecommenderAgent(env, IdRecommender), env)
    with pytest.raises(ValueError, match="Did you mean 'mmr_weight'"):
        RecommenderAgent(env, EASE, mmr_wieght=0.5)
    with pytest.raises(ValueError, match="is not a recommender"):
        RecommenderAgent(env, object())
    with pytest.raises(ValueError, match="needs a full-catalog world"):
        perfrec_agents.make("ease", gym.make("perfrec/Tiny-v0"))
    with pytest.raises(ValueError, match="history of another world"):
        perfrec_bench.evaluate(perfrec_agents.make("ease", env), gym.make(PLATFORM, k=K, horizon=8), [0])
