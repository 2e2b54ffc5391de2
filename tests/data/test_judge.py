"""The judge's metrics, and the ids whose worlds come from data."""

import pickle
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch

import perfrec_agents
from perfrec_env import PerformativeRecEnv, PerformativeRecVectorEnv, World
from perfrec_env.metrics import ndcg

JUDGE_METRICS = {"ndcg_judged", "relevance_judged", "degrees_from_real"}
GENRES = ["Action", "Comedy", "Drama", "Horror"]


def create_tables():
    """Return the ratings of 40 users who mostly like one of four genres, and 60 movies."""
    rng = np.random.default_rng(0)
    users, items = np.nonzero(
        rng.random((40, 60)) < np.where(np.equal.outer(np.arange(40) % 4, np.arange(60) % 4), 0.7, 0.15)
    )
    ratings = pd.DataFrame(
        {"userId": users, "movieId": items, "rating": rng.choice([1, 4, 4, 5, 5], len(users))}
    )
    genres = [f"{GENRES[item % 4]}|{GENRES[item // 15]}" for item in range(60)]
    return ratings, pd.DataFrame({"movieId": range(60), "title": "A film", "genres": genres})


@pytest.fixture(scope="module")
def world():
    return World.from_ratings(*create_tables(), min_interactions=5, n_candidates=15)


def sample_action(world, seed=0):
    return np.random.default_rng(seed).normal(size=world.preferences.shape)


def test_the_metrics_match_a_plain_loop(world):
    env = PerformativeRecEnv(world, k=3)
    env.reset(seed=0)
    features = env.step(sample_action(world))[0]["item_features"]
    ndcgs = []
    relevances = []
    for user, slate in enumerate(env.shown_items().tolist()):
        items = world.candidates[user][world.candidate_mask[user]].tolist()
        labels = world.judge(torch.tensor(features[items]), torch.tensor(world.preferences[user])).numpy()
        ndcgs.append(ndcg([-slate.index(item) if item in slate else -9 for item in items], labels, 3))
        relevances.append(np.mean([labels[items.index(item)] for item in slate]))
    degrees = np.degrees(np.arccos((features @ world.item_features.T).max(axis=1))).mean()
    expected = {
        "ndcg_judged": np.mean(ndcgs),
        "relevance_judged": np.mean(relevances),
        "degrees_from_real": degrees,
    }
    assert env.extra_metrics(*JUDGE_METRICS) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("options", [{}, {"exponential_labels": True}, {"exit_threshold": 0.4}])
def test_a_judge_that_is_the_ground_truth_agrees_with_it(world, options):
    env = PerformativeRecEnv(replace(world, judge=world.relevance_fn), k=3, **options)
    env.reset(seed=0)
    for seed in range(3):
        *_, info = env.step(sample_action(world, seed))
        judged = env.extra_metrics()
        for name in ("ndcg", "relevance"):
            assert judged[f"{name}_judged"] == pytest.approx(info[name], abs=1e-5)


def test_unmoved_items_are_zero_degrees_from_real(world):
    env = PerformativeRecEnv(world, alpha=np.inf)
    env.reset(seed=0)
    env.step(sample_action(world))
    assert env.extra_metrics()["degrees_from_real"] == pytest.approx(0, abs=1e-3)


@pytest.mark.parametrize("compile", [False, pytest.param(True, marks=pytest.mark.compiles)])
def test_a_vector_env_scores_as_a_single_one_does(world, compile):
    single = PerformativeRecEnv(world)
    batch = PerformativeRecVectorEnv(num_envs=2, world=world, compile=compile)
    single.reset(seed=0)
    batch.reset(seed=0)
    reward = single.step(sample_action(world, 1))[1]
    assert batch.step(np.stack([sample_action(world, 0), sample_action(world, 1)]))[1][1] == pytest.approx(
        reward, abs=1e-4
    )
    judged = {name: float(values[1]) for name, values in batch.extra_metrics(*JUDGE_METRICS).items()}
    assert judged == pytest.approx(single.extra_metrics(*JUDGE_METRICS), abs=1e-3)


def test_observations_do_not_depend_on_the_judge(world):
    def serialize_step(world):
        env = PerformativeRecEnv(world)
        env.reset(seed=0)
        return pickle.dumps(
            (env.step(sample_action(world)), perfrec_agents.make("centered", env).rules.metrics)
        )

    assert serialize_step(world) == serialize_step(replace(world, judge=None))


def test_custom_relevance_fn_disables_the_judge(world):
    def label_one_half(items, preferences):
        return items[..., 0] * 0 + 0.5

    label_one_half.label_range = (0, 1)
    assert set(PerformativeRecEnv(world).metrics) >= JUDGE_METRICS
    assert not JUDGE_METRICS & set(PerformativeRecEnv(world, relevance_fn=label_one_half).metrics)
    assert not JUDGE_METRICS & set(PerformativeRecEnv().metrics)


@pytest.fixture
def data_directory(tmp_path):
    ratings, movies = create_tables()
    ratings.assign(timestamp=0).to_csv(tmp_path / "ratings.csv", index=False)
    movies.to_csv(tmp_path / "movies.csv", index=False)
    cuisines = ["Pizza", "Chinese", "Mexican", "Sushi Bars"]
    businesses = [
        {"business_id": f"b{item}", "stars": 1 + item % 9 / 2, "attributes": {"HasTV": str(item % 3 == 0)}}
        | {"categories": f"Restaurants, {cuisines[item % 4]}", "latitude": item / 9, "longitude": 0.5}
        for item in range(60)
    ]
    pd.DataFrame(businesses).to_json(tmp_path / "business.json", orient="records", lines=True)
    reviews = {"user_id": "u" + ratings.userId.astype(str), "business_id": "b" + ratings.movieId.astype(str)}
    pd.DataFrame(reviews | {"stars": ratings.rating}).to_json(
        tmp_path / "review.json", orient="records", lines=True
    )
    return tmp_path


@pytest.mark.filterwarnings("ignore:.*out of date")
@pytest.mark.parametrize("name", ["MovieLens", "Yelp"])
def test_v0_is_the_papers_world_and_v1_the_default(name, data_directory):
    build_world = World.from_movielens if name == "MovieLens" else World.from_yelp
    for version, options in enumerate([{"ground_truth": "paper"}, {}]):
        env = gym.make(f"perfrec/{name}-v{version}", data_path=data_directory, min_interactions=5).unwrapped
        assert env.world.fingerprint == build_world(data_directory, min_interactions=5, **options).fingerprint
        assert set(env.metrics) >= JUDGE_METRICS
