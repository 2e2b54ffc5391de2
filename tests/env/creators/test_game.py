"""The creator models against the plain-loop oracle, on ragged worlds with random options."""

import itertools
import math

import numpy as np
import pytest
import torch

import perfrec_env
from env_helpers import create_reset_env, sample_action
from oracle import create_ragged_world, normalize_vector
from oracle_game import GameOracle
from perfrec_env import World, ranking

MENU = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [-0.6, 0.8, 0]], np.float32)
PAYMENTS = ["exposure", "engagement", "log_sum_exp", "backward"]


def parametrize_cases(seed_count):
    """Parametrize over choices among all candidates, and over half as many choices among random slates."""
    cases = [(seed, "top_k") for seed in range(seed_count)]
    cases += [(seed, "random") for seed in range(seed_count // 2)]
    return pytest.mark.parametrize(("seed", "ranker"), cases)


def create_random_game(seed, ranker, creators, differentiable=False, n_items=9, **env_options):
    """Return an env, an action, and an oracle with the env's random options."""
    rng = np.random.default_rng(seed)
    world = create_ragged_world(rng, n_users=8, n_items=n_items, max_length=min(6, n_items - 1))
    payment = PAYMENTS[seed % 4]

    def sample_from(*values):
        return values[rng.integers(len(values))]

    temperatures = [0.25, rng.choice([0.125, 1], 8)]
    if payment != "log_sum_exp":
        temperatures.append("linear")
    alpha = sample_from(0.0, 1 / 64, rng.choice([0, 1 / 64, math.inf], n_items))
    if not differentiable:
        temperatures += [0, 1 / 256, rng.choice([0, 0.5], 8)]
    options = {
        "payment": payment,
        "alpha": alpha,
        "choice_temperature": sample_from(*temperatures),
        "choice_top_k": sample_from(None, 2, rng.integers(1, 8, 8)),
        "user_weights": sample_from(None, rng.integers(4, size=8) / 16),
        "payment_weights": sample_from(None, None, rng.integers(4, size=8) / 16),
        "attention": sample_from(None, [1, 0.5, 0.25]),
    }
    # The env rejects options that would have no effect.
    is_ranked = env_options.get("welfare_kind") == "ranked"
    if payment != "backward" and not is_ranked:
        del options["attention"]
    if payment == "backward" and is_ranked:
        del options["choice_temperature"]

    env = create_reset_env(
        world, creators=creators, ranker=ranker, k=3, horizon=100, **options, **env_options
    )
    action = normalize_rows(rng.normal(size=(8, 3)))
    candidates = [
        row[mask].tolist() for row, mask in zip(world.candidates, world.candidate_mask, strict=True)
    ]
    return env, action, GameOracle(candidates, action, world.item_features.astype(float), **options)


def normalize_rows(rows):
    return np.array([normalize_vector(row) for row in rows])


def run_round(env, action, oracle):
    """Step the env, give the oracle the round's initial features and slates, and return the new features."""
    oracle.initial_features = env.state.features.numpy().astype(float)
    env.step(action)
    if env.rules.options["ranker"] == "random":  # It shows the same slates before and after the response.
        oracle.slates = [row[row >= 0].tolist() for row in env.shown_items()]
    return env.state.features.numpy().astype(float)


@parametrize_cases(40)
def test_utilities_welfare_and_nash_gap_match_oracle_with_ties(seed, ranker):
    has_log_sum_exp_payment = seed % 4 == 2
    welfare_kind = ["chosen", "ranked", "log_sum_exp"][seed % 3 if has_log_sum_exp_payment else seed // 4 % 2]
    env, action, oracle = create_random_game(seed, ranker, "bandit", menu=MENU, welfare_kind=welfare_kind)
    features = run_round(env, action, oracle)
    metrics = env.extra_metrics()
    expected_utilities = [oracle.compute_utility(item, features) for item in range(9)]
    expected_welfare = oracle.compute_welfare(welfare_kind, features, env.world.preferences)
    assert env.creator_utilities() == pytest.approx(expected_utilities, abs=1e-6)
    assert metrics["nash_gap"] == pytest.approx(oracle.compute_nash_gap(features, MENU), abs=1e-6)
    assert metrics["welfare"] == pytest.approx(expected_welfare, abs=1e-5)


@parametrize_cases(24)
def test_gradient_creators_ascend_their_utility(seed, ranker):
    env, action, oracle = create_random_game(
        seed, ranker, "gradient", differentiable=True, creator_rate=0.5, creator_steps=2
    )
    features = run_round(env, action, oracle)
    expected = oracle.initial_features.copy()
    movable_items = np.flatnonzero(np.broadcast_to(oracle.alpha, 9) < math.inf)
    for _ in range(2):
        gradients = {item: oracle.compute_gradient(item, expected) for item in movable_items}
        for item, gradient in gradients.items():
            tangent_gradient = gradient - (gradient @ expected[item]) * expected[item]
            expected[item] = normalize_vector(expected[item] + 0.5 * tangent_gradient)
    np.testing.assert_allclose(features, expected, atol=2e-5)


@parametrize_cases(16)
def test_menu_sweep_is_best_responses_in_some_order(seed, ranker):
    env, action, oracle = create_random_game(seed, ranker, "menu", n_items=5, menu=MENU)
    features = run_round(env, action, oracle)
    sweeps = (
        oracle.run_sweep(oracle.initial_features, MENU, order) for order in itertools.permutations(range(4))
    )
    assert any(np.allclose(features, expected, atol=1e-6) for expected in sweeps)


@parametrize_cases(8)
def test_better_response_is_one_small_move_that_does_not_lower_utility(seed, ranker):
    env, action, oracle = create_random_game(seed, ranker, "better_response", creator_rate=0.2)
    move_count = 0
    for _ in range(40):
        features = run_round(env, action, oracle)
        moved_items = np.flatnonzero((features != oracle.initial_features).any(1))
        assert len(moved_items) <= 1
        for item in moved_items:
            move_count += 1
            old_utility = oracle.compute_utility(item, oracle.initial_features)
            assert oracle.compute_utility(item, features) >= old_utility - 1e-7
            assert np.linalg.norm(features[item] - oracle.initial_features[item]) <= 0.21
    assert move_count >= 2


@parametrize_cases(8)
def test_bandit_updates_score_of_sampled_arm(seed, ranker):
    env, action, oracle = create_random_game(
        seed, ranker, "bandit", menu=MENU, creator_rate=0.5, creator_exploration=0.2
    )
    expected = np.zeros((9, 4))
    costs = np.broadcast_to(oracle.alpha, 9)
    movable_items = [item for item in set().union(*oracle.candidates) if costs[item] < math.inf]
    for _ in range(5):
        features = run_round(env, action, oracle)
        for item in movable_items:
            arm = np.argmax(MENU @ features[item])
            probability = 0.8 * math.exp(expected[item, arm]) / np.exp(expected[item]).sum() + 0.2 / 4
            reward = (oracle.compute_utility(item, features) + 4 * costs[item]) / (1 + 4 * costs[item])
            expected[item, arm] += 0.5 * np.clip(reward, 0, 1) / probability
    menu_scores = env.state.memory["item_menu_scores"]
    np.testing.assert_allclose(menu_scores[movable_items], expected[movable_items], atol=1e-5)


@pytest.mark.parametrize("ranker", ["top_k", "random"])
def test_creators_and_their_audience_move_towards_each_other(ranker):
    rng = np.random.default_rng(0)
    world = create_ragged_world(rng, n_users=12)
    options = {"choice_temperature": 0, "creator_rate": 0.2, "user_rate": 0.3}
    env = create_reset_env(world, creators="follow_audience", ranker=ranker, k=2, **options)
    action = normalize_rows(rng.normal(size=(12, 3)))
    observation, *_ = env.step(action)

    old_features = world.item_features.astype(float)
    expected_preferences = world.preferences.astype(float)
    choice_sets = (
        env.shown_items() if ranker == "random" else np.where(world.candidate_mask, world.candidates, -1)
    )
    audiences = {}
    for user, row in enumerate(choice_sets):
        if (items := row[row >= 0]).size:
            item = items[np.argmax(old_features[items] @ action[user])]
            audiences.setdefault(item, []).append(np.sign(action[user] @ old_features[item]) * action[user])
            direction = normalize_vector(expected_preferences[user])
            step = 0.3 * (direction @ old_features[item]) * old_features[item]
            expected_preferences[user] = math.hypot(*expected_preferences[user]) * normalize_vector(
                direction + step
            )
    expected_features = old_features.copy()
    for item, embeddings in audiences.items():
        expected_features[item] = normalize_vector(old_features[item] + 0.2 * np.mean(embeddings, axis=0))
    np.testing.assert_allclose(observation["item_features"], expected_features, atol=1e-6)
    np.testing.assert_allclose(env.state.preferences, expected_preferences, atol=1e-6)


def test_users_sample_their_creator_from_softmax():
    world = World.from_arrays(np.eye(2), [[0, 1]] * 4000, [[1, 1]] * 4000)
    env = create_reset_env(world, creators="follow_audience", choice_temperature=1 / math.log(3))
    env.step([[1, 0]] * 4000)
    preferences = env.state.preferences
    assert (preferences[:, 0] > preferences[:, 1]).float().mean() == pytest.approx(3 / 4, abs=0.02)


@pytest.mark.parametrize("creators", ["gradient", "better_response", "menu", "bandit", "follow_audience"])
@pytest.mark.parametrize(("options", "expected_to_move"), [({}, True), ({"alpha": math.inf}, False)])
def test_creators_move_by_default_and_not_at_infinite_cost(creators, options, expected_to_move):
    env = create_reset_env(creators=creators, creator_steps=10, **options)
    old_features = env.state.features.numpy()
    observation, *_ = env.step(sample_action(env))
    assert (observation["item_features"] != old_features).any() == expected_to_move


@pytest.mark.parametrize("creators", ["best_response", "gradient", "follow_audience"])
def test_huge_cost_does_not_amplify_rounding_errors_in_utilities(creators):
    utilities = []
    for alpha in 1e30, math.inf:
        env = create_reset_env(creators=creators, alpha=alpha)
        env.step(sample_action(env))
        utilities.append(env.creator_utilities())
    assert utilities[0].sum() == pytest.approx(1)
    np.testing.assert_array_equal(*utilities)


def test_gradient_creator_with_higher_cost_moves_less():
    world = World.from_arrays([[0, 1]] * 4, [range(4)], [[1, 0]])
    env = create_reset_env(
        world, creators="gradient", alpha=[0, 1, 10, 1e30], creator_steps=20, choice_temperature=1
    )
    observation, *_ = env.step([[1, 0]])
    assert (np.diff(observation["item_features"][:, 0]) < 0).all()


@pytest.mark.parametrize("payment", PAYMENTS)
def test_rollout_differentiates_through_gradient_creators(payment):
    rng = np.random.default_rng(0)
    env = create_reset_env(
        create_ragged_world(rng), creators="gradient", payment=payment, choice_top_k=3, welfare_weight=1, k=2
    )
    state = env.state.map(lambda tensor: tensor.double() if tensor.is_floating_point() else tensor)

    def run_two_rounds(action):
        _, outcomes = perfrec_env.rollout(env.rules, state, lambda _: action, rounds=2, temperature=None)
        return outcomes.reward.sum(), outcomes.features[-1]

    action = torch.tensor(rng.normal(size=(7, 3)), requires_grad=True)
    assert torch.autograd.gradcheck(run_two_rounds, action, fast_mode=True)


def test_nash_gap_without_menu_finds_deviation_off_the_axes():
    world = World.from_arrays([[1, 0], [0, 1]], [[0, 1]], [[1, 1]])
    env = create_reset_env(world, choice_temperature=0, alpha=0.0, creators=lambda state, *_: state.features)
    env.step([[1, 1]])
    assert env.extra_metrics("nash_gap") == {"nash_gap": 0.5}


def test_welfare_weight_adds_welfare_to_reward():
    world = World.from_arrays([[1, 0], [0, 1]], [[0, 1], []], [[1, 0]] * 2)
    env = create_reset_env(world, alpha=math.inf, choice_temperature=1 / math.log(3), welfare_weight=2)
    _, reward, _, _, info = env.step([[1, 0]] * 2)
    assert info["welfare"] == pytest.approx(3 / 4 * 2 + 1 / 4 * 1)
    assert reward == pytest.approx(1 + 0.5 + 2 * 1.75)


def rank_in_reverse(scores, state, rules):
    return ranking.top_k(-scores, state, rules)


@pytest.mark.parametrize(
    ("welfare_kind", "expected"), [("chosen", 1 / 4 * 0.5 + 3 / 4 * 1), ("ranked", 0.5 + 1 / math.log2(3))]
)
def test_ranker_changes_welfare_reward_and_payments(welfare_kind, expected):
    # The labels are 2, 1 and 0.5. The ranker shows item 2 and then item 1, whose odds are 1 to 3.
    world = World.from_arrays([[1, 0], [0, 1], [-1, 0]], [[0, 1, 2]], [[1, 0]])
    options = {"choice_temperature": 1 / math.log(3), "welfare_kind": welfare_kind, "welfare_weight": 2}
    env = create_reset_env(world, k=2, alpha=math.inf, ranker=rank_in_reverse, **options)
    _, reward, _, _, info = env.step([[1, 0]])
    assert info["welfare"] == pytest.approx(expected)
    assert reward == pytest.approx(info["ndcg"] + info["diversity"] + 2 * expected)
    assert env.creator_utilities() == pytest.approx([0, 3 / 4, 1 / 4])


@pytest.mark.parametrize("audience", ["candidates", "shown"])
def test_exposure_competition_under_ranker_ignores_unshown_items(audience):
    world = World.from_arrays([[1, 0], [0, 1], [-1, 0]], [[0, 1, 2]], [[1, 0]])
    env = create_reset_env(
        world, k=2, alpha=0, ranker=rank_in_reverse, exposure_temperature=1, audience=audience
    )
    observation, *_ = env.step([[4, 3]])
    np.testing.assert_allclose(observation["item_features"], [[1, 0], [0.8, 0.6], [0.8, 0.6]], atol=1e-6)
