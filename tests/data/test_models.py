"""The space, the ground truth and the judge, on invented data whose truth is known."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.sparse import csr_array
from scipy.special import expit
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_info, threadpool_limits

from perfrec_env import PerformativeRecEnv, World
from perfrec_env.data.summary import describe
from perfrec_env.relevance.fitting import fitting
from perfrec_env.relevance.fitting.held_out import EvaluationSamples
from perfrec_env.relevance.fitting.history import History

REFERENCE = Path(__file__).parents[1] / "reference"
SPACES = ["columns", "learned"]


def sample_tables(n_users=300, n_items=150, strength=4.0, rate=-2.5):
    """Return ratings, items, and each pair's true probability of a like."""
    rng = np.random.default_rng(0)
    item_vectors = rng.normal(size=(n_items, 5))
    item_vectors /= np.linalg.norm(item_vectors, axis=1, keepdims=True)
    preferences = rng.normal(size=(n_users, 5))
    preferences /= np.linalg.norm(preferences, axis=1, keepdims=True)
    probabilities = expit(strength * preferences @ item_vectors.T + rate)
    users, items = np.nonzero(rng.random(probabilities.shape) < probabilities)
    table = pd.DataFrame(item_vectors).add_prefix("emb_").assign(item_id=range(n_items))
    return pd.DataFrame({"user_id": users, "item_id": items}), table, probabilities


def build_world(ratings, items, **options):
    return World.from_ratings(ratings, items, **{"min_interactions": 1, "n_candidates": 150} | options)


def compute_labels(model, world, items=None):
    items = torch.tensor(world.item_features) if items is None else items
    return model(items[None], torch.tensor(world.preferences)).numpy()


def sample_random_items(world):
    directions = torch.randn(300, world.n_features, generator=torch.Generator().manual_seed(0))
    return torch.nn.functional.normalize(directions)


@pytest.fixture(scope="module", params=SPACES)
def world(request):
    return build_world(*sample_tables()[:2], space=request.param)


def test_ground_truth_and_judge_recover_the_like_probabilities(world):
    probabilities = sample_tables()[2][np.ix_(world.user_ids, world.item_ids)]
    truth = compute_labels(world.relevance_fn, world)
    judged = compute_labels(world.judge, world)
    assert np.corrcoef(truth.ravel(), probabilities.ravel())[0, 1] > 0.8
    assert np.corrcoef(judged.ravel(), probabilities.ravel())[0, 1] > 0.8
    assert np.abs(truth - judged).mean() > 0.01
    assert world.provenance["held_out_auc"] > 0.75 > 0.6 > world.provenance["popularity_auc"]


@pytest.mark.parametrize("space", SPACES)
def test_labels_are_calibrated_on_held_out_pairs(space):
    ratings, items, _ = sample_tables(n_users=600)
    rng = np.random.default_rng(1)
    held_out = ratings.sample(frac=0.2, random_state=1)
    world = build_world(ratings.drop(held_out.index), items, space=space)
    assert (world.user_ids, world.item_ids) == (tuple(range(600)), tuple(range(150)))
    liked = pd.crosstab(ratings.user_id, ratings.item_id).to_numpy() > 0
    odds = liked.sum(0) * ~liked
    negatives = [rng.choice(150, p=odds[user] / odds[user].sum()) for user in held_out.user_id]
    labels = compute_labels(world.relevance_fn, world)[
        np.tile(held_out.user_id, 2), [*held_out.item_id, *negatives]
    ]
    pairs = pd.DataFrame({"label": labels, "liked": np.repeat([1, 0], len(held_out))})
    bins = pairs.groupby(pd.qcut(pairs.label, 5), observed=True).mean()
    np.testing.assert_allclose(bins.label, bins.liked, atol=0.05)


@pytest.mark.parametrize("ground_truth", ["calibrated", "paper"])
@pytest.mark.parametrize("space", SPACES)
def test_quality_is_one_half_on_noise(space, ground_truth):
    ratings, items, _ = sample_tables(n_users=2500, strength=0, rate=-3.2)
    world = build_world(ratings, items, space=space, ground_truth=ground_truth)
    for name in ("held_out_auc", "held_out_accuracy", "popularity_auc"):
        assert world.provenance[name] == pytest.approx(0.5, abs=0.03)
    assert "not clearly above chance" in describe(world)
    assert np.abs(compute_labels(world.judge, world) - 0.5).mean() < 0.05


@pytest.mark.parametrize("ground_truth", ["calibrated", "paper"])
def test_evaluated_model_does_not_depend_on_the_test_likes(ground_truth, monkeypatch, tmp_path):
    ratings, items, _ = sample_tables(n_users=60)
    split = History.split
    evaluate_model = fitting._evaluate_model
    recorded_labels = []

    def record_labels(model, embedding, samples):
        recorded_labels.append(
            model(torch.tensor(embedding.features[None]).float(), torch.tensor(embedding.preferences).float())
        )
        return evaluate_model(model, embedding, samples)

    def move_the_test_likes(history, fraction, rng):
        remaining, held_out = split(history, fraction, rng)
        if history.likes.nnz < len(ratings) / 3:
            held_out = History(held_out.likes[:, ::-1], held_out.dislikes)
        return remaining, held_out

    monkeypatch.setattr(fitting, "_evaluate_model", record_labels)
    first = build_world(ratings, items, space="learned", ground_truth=ground_truth)
    monkeypatch.setenv("PERFREC_CACHE", str(tmp_path / "other"))
    monkeypatch.setattr(History, "split", move_the_test_likes)
    second = build_world(ratings, items, space="learned", ground_truth=ground_truth)
    assert torch.equal(*recorded_labels)
    assert first.provenance["held_out_auc"] != second.provenance["held_out_auc"]


def test_build_seed_keeps_the_embedding_and_barely_changes_labels(world):
    space = "learned" if "popularity" in world.provenance["feature_names"] else "columns"
    other = build_world(*sample_tables()[:2], space=space, build_seed=1)
    np.testing.assert_array_equal(other.item_features, world.item_features)
    np.testing.assert_array_equal(other.preferences, world.preferences)
    first, second = (
        compute_labels(fit.relevance_fn, world, sample_random_items(world)) for fit in (world, other)
    )
    assert 0 < np.abs(first - second).mean() < 0.03


def test_labels_of_random_items_vary_as_much_as_those_of_real_items():
    ratings, items, _ = sample_tables()
    # Real items fill a small cap of the sphere, as items with tags do.
    world = build_world(ratings, items.assign(emb_5=4.5))
    for model in (world.relevance_fn, world.judge):
        real = compute_labels(model, world)
        random_labels = compute_labels(model, world, sample_random_items(world))
        assert 0.5 < random_labels.std(axis=1).mean() / real.std(axis=1).mean() < 1.3
        assert random_labels.max(axis=1).mean() < real.max(axis=1).mean() + 0.05


def test_edges_batches_and_gradients_agree_with_the_plain_call(world):
    preferences = torch.tensor(world.preferences).double()
    candidates = torch.tensor(world.candidates).long()
    features = torch.tensor(world.item_features).double()
    batch = torch.stack([features, -features])
    for model in (world.relevance_fn, world.judge):
        expected = model(batch[:, candidates], preferences)
        torch.testing.assert_close(model.on_edges(batch, preferences, candidates), expected)
        assert torch.autograd.gradcheck(model, (features[:3].clone().requires_grad_(), preferences[0]))
        moved_model = model.on_device(torch.device("meta"))
        assert all(tensor.is_meta for tensor in moved_model.to_tensors().values())


def test_the_judge_and_the_labels_survive_files_graphs_and_splits(world, tmp_path):
    world.save(tmp_path / "a")
    for copy in World.load(tmp_path / "a"), World.from_networkx(world.to_networkx()), world.split_users()[1]:
        for name in ("relevance_fn", "judge"):
            expected = compute_labels(getattr(world, name), world)[list(copy.user_ids)]
            np.testing.assert_allclose(compute_labels(getattr(copy, name), copy), expected, atol=1e-5)


def test_true_preferences_rank_well_and_drift_changes_labels(world):
    env = PerformativeRecEnv(world, alpha=np.inf, drift_rate=0.5)
    env.reset(seed=0)
    before = env.state.labels.clone()
    assert env.step(world.preferences)[4]["ndcg"] > 0.97
    assert 0 < (env.state.labels - before)[env.state.mask].abs().mean() < 0.15


def test_dislikes_lower_the_labels_of_similar_items():
    ratings, items, _ = sample_tables()
    first = ratings[ratings.user_id == 0].item_id
    disliked = items.drop(first).nlargest(20, "emb_0").item_id
    rows = pd.concat(
        [ratings.assign(rating=5), pd.DataFrame({"user_id": 0, "item_id": disliked, "rating": 1})]
    )
    without_dislikes = build_world(ratings, items)
    with_dislikes = build_world(rows, items, positive_above=2)
    assert with_dislikes.preferences[0, 0] < without_dislikes.preferences[0, 0] - 0.3


@pytest.mark.parametrize("ground_truth", ["calibrated", "paper"])
def test_a_user_whose_items_cancel_has_a_direction(ground_truth):
    ratings, items, _ = sample_tables(n_users=20)
    items.iloc[1, :5] = -items.iloc[0, :5]
    ratings = pd.concat([ratings, pd.DataFrame({"user_id": 20, "item_id": [0, 1]})])
    assert np.linalg.norm(build_world(ratings, items, ground_truth=ground_truth).preferences[20]) > 1e-7


@pytest.mark.parametrize("seed", range(12))
def test_tiny_dense_and_disconnected_data_builds_or_raises(seed):
    rng = np.random.default_rng(seed)
    n_users = rng.integers(2, 9)
    n_items = rng.integers(3, 14)
    interactions = rng.random((n_users, n_items)) < [0.5, 0.9, 1][seed % 3]
    if seed % 3 == 2:
        interactions &= np.equal.outer(np.arange(n_users) % 2, np.arange(n_items) % 2)
    ratings = pd.DataFrame(np.argwhere(interactions), columns=["user_id", "item_id"])
    items = sample_tables(n_items=n_items)[1]
    for space in SPACES:
        if interactions[~interactions[:, interactions.any(0)].all(1)].sum() < 10:
            with pytest.raises(ValueError, match="too small"):
                build_world(ratings, items, space=space)
        else:
            world = build_world(ratings, items, space=space)
            assert (
                0
                < compute_labels(world.relevance_fn, world).min()
                < compute_labels(world.relevance_fn, world).max()
                < 1
            )
            assert "Ground-truth" in describe(world)


@pytest.mark.parametrize("seed", range(5))
def test_residuals_match_a_plain_loop(seed):
    rng = np.random.default_rng(seed)
    outcomes = rng.choice(["like", "dislike", "unseen"], (8, 6), p=[0.5, 0.3, 0.2])
    likes = outcomes == "like"
    dislikes = outcomes == "dislike"
    expected = np.zeros(outcomes.shape)
    for user, (liked, disliked) in enumerate(zip(likes, dislikes, strict=True)):
        unseen = likes.sum(0) * (outcomes[user] == "unseen")
        if unseen.any() or disliked.any():
            weight = min(liked.sum(), disliked.sum()) / 2 if unseen.any() else liked.sum()
            rest = (liked.sum() - weight) * unseen / max(unseen.sum(), 1)
            expected[user] = liked - weight * disliked / max(disliked.sum(), 1) - rest
    history = History(csr_array(likes * 1.0), csr_array(dislikes * 1.0))
    np.testing.assert_allclose(history.sum_residuals_by_user(np.eye(6)), expected, atol=1e-12)
    np.testing.assert_allclose(history.sum_residuals_by_item(np.arange(8), np.eye(8)), expected.T, atol=1e-12)


def test_auc_is_a_mean_over_users_and_ties_count_half():
    scores = np.array([[2, 1, 2], [0, 1, -1], [3, 1, 9]])
    samples = EvaluationSamples(
        np.array([0, 1, 2]), scores * 0, np.array([[1, 0.5, 0.5], [1, 0.5, 0.5], [1, 1, 0]])
    )
    aucs = [
        roc_auc_score([1, 0, 0], row, sample_weight=w) for row, w in zip(scores, samples.weights, strict=True)
    ]
    assert samples.compute_auc(scores) == pytest.approx(np.mean(aucs))
    assert samples._replace(users=np.array([0, 0, 1])).compute_auc(scores) == pytest.approx(
        ((0.75 + 0.5) / 2 + 1) / 2
    )


def test_a_build_runs_on_one_thread_and_restores_the_callers(monkeypatch):
    def get_thread_counts():
        blas_counts = {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}
        return torch.get_num_threads(), blas_counts

    def record_thread_counts(*arguments):
        during.append(get_thread_counts())
        return evaluate_model(*arguments)

    during = []
    evaluate_model = fitting._evaluate_model
    monkeypatch.setattr(fitting, "_evaluate_model", record_thread_counts)
    torch.set_num_threads(2)
    try:
        with threadpool_limits(2, user_api="blas"):
            before = get_thread_counts()
            build_world(*sample_tables(n_users=20)[:2])
            assert (during, get_thread_counts()) == ([(1, {1})], before)
    finally:
        torch.set_num_threads(1)


def test_format_1_world_keeps_its_labels_and_the_paper_setting_rebuilds_it(full_training, tmp_path):
    saved = json.loads((REFERENCE / "format-1-data.json").read_text())
    old = World.load(REFERENCE / "format-1-data.world")
    old.save(tmp_path / "new")
    assert old.fingerprint == World.load(tmp_path / "new").fingerprint == saved["fingerprint"]
    assert "overestimated" in describe(old)
    tables = pd.DataFrame(saved["ratings"]), pd.DataFrame(saved["items"])
    rebuilt = build_world(*tables, min_interactions=5, n_candidates=4, ground_truth="paper")
    for world, tolerance in (old, 1e-5), (rebuilt, 1e-3):  # Training rounds differently on other machines.
        env = PerformativeRecEnv(world, k=2)
        env.reset(seed=0)
        np.testing.assert_allclose(env.state.labels, saved["labels"], atol=tolerance)
        env.step(world.preferences[::-1].copy())
        np.testing.assert_allclose(env.state.labels, saved["labels_after_a_step"], atol=tolerance)


def test_format_2_world_keeps_its_labels_and_the_default_settings_rebuild_it():
    tables = json.loads((REFERENCE / "format-1-data.json").read_text())
    expected = json.loads((REFERENCE / "format-2-data.json").read_text())
    loaded = World.load(REFERENCE / "format-2-data.world")
    assert loaded.fingerprint == expected["fingerprint"]
    ratings = pd.DataFrame(tables["ratings"])
    rebuilt = build_world(ratings, pd.DataFrame(tables["items"]), min_interactions=5, n_candidates=4)
    for world in (loaded, rebuilt):
        assert world.provenance["held_out_auc"] == pytest.approx(expected["held_out_auc"])
        for name in ("relevance_fn", "judge"):
            candidate_labels = np.take_along_axis(
                compute_labels(getattr(world, name), world), world.candidates, axis=1
            )
            np.testing.assert_allclose(candidate_labels, expected[name], atol=1e-4)


def test_flipped_bits_in_a_world_file_are_detected(tmp_path):
    world = build_world(*sample_tables(n_users=10, n_items=20, rate=0)[:2])
    path = tmp_path / "a"
    world.save(path)
    contents = path.read_bytes()
    in_provenance = contents.index(b"held_out_examples") + len(b'held_out_examples\\": ')
    for offset in [in_provenance, *range(len(contents) - 1, 4000, -97)]:
        path.write_bytes(contents[:offset] + bytes([contents[offset] ^ 1]) + contents[offset + 1 :])
        with pytest.raises(ValueError, match=r"damaged|Can't open"):
            World.load(path)


def test_learned_features_match_popularity_on_unpersonalized_data():
    rng = np.random.default_rng(0)
    odds = 1 / np.arange(1, 151)
    items = np.concatenate([rng.choice(150, 40, replace=False, p=odds / odds.sum()) for _ in range(300)])
    ratings = pd.DataFrame({"user_id": np.repeat(range(300), 40), "item_id": items})
    provenance = build_world(ratings, sample_tables()[1], space="learned").provenance
    assert provenance["held_out_auc"] > provenance["popularity_auc"] - 0.015 > 0.6
