"""`Platform-v0`: slates from the whole catalog, consumption, publishing and turnover."""

import math

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import data_equivalence

from oracle import compute_dcg, normalize_vector
from perfrec_env import PerformativeRecEnv, World

PLATFORM = "perfrec/Platform-v0"
USER_COUNT = 20
ITEM_COUNT = 150
K = 4
TURNOVER = {"exit_threshold": 0.5, "exit_rate": 0.5, "entry_rate": 0.5}


@pytest.fixture(scope="module")
def world():
    return World.synthetic_platform(1, n_users=USER_COUNT, n_items=ITEM_COUNT)


def create_env(world, **options):
    env = gym.make(PLATFORM, world=world, k=K, **options).unwrapped
    env.reset(seed=0)
    return env


def compute_click_probabilities(env):
    """Return the dense users × items matrix that the env never builds."""
    model = env.world.click_model
    state = env.state
    user_factors = model.compute_user_factors(state.preferences)
    item_factors = model.compute_item_factors(state.features, state.memory["item_attributes"])
    return model.compute_probabilities(user_factors @ item_factors.T).double().numpy()


def select_best_items(scores):
    return np.argsort(-scores, axis=-1)[:, :K]


@pytest.mark.parametrize("options", [{"publish_rate": 0}, {"publish_rate": 0.4}, TURNOVER])
def test_rounds_agree_with_a_plain_loop(world, options):
    env = create_env(world, **options)
    rng = np.random.default_rng(0)
    is_consumed = world.interactions.toarray() > 0
    previous = env.reset(seed=0)[0]
    for _ in range(8):
        probabilities = compute_click_probabilities(env)
        slates = select_best_items(probabilities + rng.normal(0, 0.05, probabilities.shape))
        slates[0, 1] = slates[0, 0]
        slates[1, 0] = -1
        observation, _, _, _, info = env.step(slates)
        available = probabilities * ~is_consumed * previous["item_mask"]
        clicked_users = {item: [] for item in range(ITEM_COUNT)}
        ndcgs = []
        for user, slate in enumerate(slates.tolist()):
            shown = [item for item in dict.fromkeys(slate) if item >= 0 and previous["item_mask"][item]]
            assert observation["candidates"][user][observation["candidate_mask"][user]].tolist() == shown
            ndcgs.append(compute_dcg(available[user, shown]) / compute_dcg(sorted(available[user])[::-1][:K]))
            for item, is_clicked in zip(shown, observation["labels"][user], strict=False):
                if is_clicked:
                    assert not is_consumed[user, item]
                    is_consumed[user, item] = True
                    clicked_users[item].append(user)
        assert info["ndcg"] == pytest.approx(np.mean(ndcgs), abs=1e-5)
        assert info["clicks"] == pytest.approx(sum(map(len, clicked_users.values())) / USER_COUNT)

        is_published = observation["item_versions"] > previous["item_versions"]
        is_consumed[:, is_published] = False
        for item in np.flatnonzero(observation["item_ids"] == previous["item_ids"]):
            expected = previous["item_features"][item]
            if is_published[item] and clicked_users[item]:
                expected = normalize_vector(
                    normalize_vector(
                        sum(normalize_vector(world.preferences[user]) for user in clicked_users[item])
                    )
                    + expected
                )
            np.testing.assert_allclose(observation["item_features"][item], expected, atol=1e-5)
        previous = observation


def test_history_earns_nothing_until_the_creator_publishes(world):
    env = create_env(world, publish_rate=1, alpha=math.inf)
    slates = np.full((USER_COUNT, K), -1)
    slates[:, 0] = world.interactions.indices[world.interactions.indptr[:-1]]
    assert env.step(slates)[4]["relevance"] == 0
    assert env.step(slates)[4]["relevance"] > 0


def test_embeddings_retrieve_the_best_unconsumed_items(world):
    env = create_env(world, action="embeddings")
    embeddings = np.random.default_rng(0).normal(size=env.action_space.shape)
    env.step(embeddings)
    scores = np.where(world.interactions.toarray(), -np.inf, embeddings @ world.item_features.T)
    np.testing.assert_array_equal(env.shown_items(), select_best_items(scores))


def test_entrant_has_a_new_id_and_no_past(world):
    env = create_env(world, publish_rate=0, exit_threshold=0.9, exit_rate=0.5, entry_rate=1)
    liked_item = world.interactions.indices[0]
    other_items = np.full((USER_COUNT, K), (liked_item + 1) % ITEM_COUNT)
    observation, _, _, _, info = env.step(other_items)
    assert observation["item_mask"].sum() == 1
    assert info["surviving_creators"] == pytest.approx(1 / ITEM_COUNT)
    observation, _, _, _, info = env.step(other_items)
    assert observation["item_mask"].all()
    assert observation["item_ids"][liked_item] >= ITEM_COUNT
    assert len(set(observation["item_ids"])) == ITEM_COUNT
    assert info["surviving_creators"] == pytest.approx(1 / ITEM_COUNT)
    attributes = env.state.memory["item_attributes"][liked_item]
    assert torch.equal(attributes, world.click_model.entrant_attributes)
    env.step(np.full((USER_COUNT, K), liked_item))
    assert env.get_user_metrics("relevance")["relevance"][0] > 0


def test_catalog_metrics_match_hand_computed_values(world):
    env = create_env(world, reward="exposure_gini")
    by_popularity = np.argsort(-world.interactions.count_nonzero(axis=0), kind="stable")
    _, reward, _, _, info = env.step(np.tile(by_popularity[[0, 1, 2, -1]], (USER_COUNT, 1)))
    assert info["exposure_gini"] == pytest.approx(1 - K / ITEM_COUNT) == -reward
    assert info["long_tail_share"] == 0.25
    assert info["creator_income"] == pytest.approx(info["clicks"] * USER_COUNT / ITEM_COUNT)
    assert env.extra_metrics()["coverage"] == pytest.approx(K / ITEM_COUNT)


@pytest.mark.parametrize(
    "options",
    [
        TURNOVER,
        {"action": "embeddings", "drift_rate": 0.2},
        {"creators": "gradient", "creator_signal": "slate", "reward": "useful"},
    ],
)
def test_batch_matches_single_envs_across_resets(world, options):
    options = options | {"world": world, "k": K, "horizon": 4, "publish_rate": 0.3}
    native = gym.make_vec(PLATFORM, 3, **options)
    singles = gym.make_vec(PLATFORM, 3, "sync", **options)
    assert data_equivalence(native.reset(seed=5)[0], singles.reset(seed=5)[0])
    native.action_space.seed(0)
    for index in range(10):
        action = native.action_space.sample()
        observation, rewards, *_ = native.step(action)
        expected_observation, expected_rewards, *_ = singles.step(action)
        assert observation in native.observation_space
        assert data_equivalence(observation, expected_observation)
        np.testing.assert_allclose(rewards, expected_rewards, atol=1e-5)
        if index == 2:
            for envs in (native, singles):
                envs.reset(options={"reset_mask": np.array([False, True, False])})


@pytest.mark.parametrize("value", [ITEM_COUNT, -2, 0.5, math.nan])
def test_invalid_item_index_raises(world, value):
    slates = np.zeros((USER_COUNT, K))
    slates[3, 1] = value
    with pytest.raises(ValueError, match=r"action\[3, 1\] is .* from 0 to 149"):
        create_env(world).step(slates)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"action": "scores"}, "needs candidate lists"),
        ({"ranker": "mmr"}, "ranker has no meaning"),
        ({"boredom": True}, "boredom has no meaning"),
        ({"entry_rate": 0.5}, "entry_rate has no effect"),
        ({"world": World.synthetic()}, "full_catalog=True"),
    ],
)
def test_option_for_candidate_lists_raises(options, message):
    with pytest.raises(ValueError, match=message):
        gym.make(PLATFORM, **options)


def test_full_catalog_world_gets_the_platform_rules_under_any_id(world):
    assert PerformativeRecEnv(world).rules.action == "slates"
    assert gym.make("perfrec/World-v0", world=world, k=1000).action_space.shape == (USER_COUNT, ITEM_COUNT)
    with pytest.raises(ValueError, match="needs a full-catalog world"):
        PerformativeRecEnv(action="slates")
