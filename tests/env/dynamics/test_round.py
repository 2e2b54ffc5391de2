"""The maths of a round: reference values, the oracle, edge cases and the paper's propositions."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch

import perfrec_env
from oracle import Oracle, create_ragged_world
from perfrec_env import METRICS, PerformativeRecEnv, PerformativeRecVectorEnv, World

REFERENCE = json.loads((Path(__file__).parents[2] / "reference" / "steps.json").read_text())
BEHAVIOUR_OPTIONS = {"exposure_temperature": 0.5, "exit_threshold": 0.45, "drift_rate": 0.3}


def run_round(features, lists, action, preferences=None, relevance_fn=None, **options):
    preferences = np.ones(np.shape(action)) if preferences is None else preferences
    env = PerformativeRecEnv(
        World.from_arrays(features, lists, preferences, relevance_fn=relevance_fn), **options
    )
    env.reset(seed=0)
    observation, reward, _, _, info = env.step(action)
    return observation["item_features"], reward, info


@pytest.mark.parametrize("case", REFERENCE, ids=lambda case: case["name"])
def test_matches_the_authors_code(case):
    world = World.from_arrays(case["item_features"], case["candidates"], case["preferences"])
    env = PerformativeRecEnv(world, k=case["k"], alpha=case["alpha"])
    env.reset()
    for expected in case["rounds"]:
        observation, _, _, _, info = env.step(expected["action"])
        np.testing.assert_allclose(observation["item_features"], expected["item_features"], atol=2e-4)
        for name in "ndcg", "diversity", "ndcg_before", "diversity_before":
            assert info[name] == pytest.approx(expected[name], abs=2e-4)


def test_round_matches_hand_computed_values():
    # Item 1 moves to N((1, 0) + (0, 1)), and the user, whose preference is (0, 1), sees item 0 first.
    features, reward, info = run_round(
        [[1, 0], [0, 1]], [[0, 1]], [[3, 0]], [[0, 1]], alpha=0.5, diversity_weight=2
    )
    root = math.sqrt(0.5)
    gains = 1, 2 ** (2**root) - 1
    ndcg = (gains[0] + gains[1] / math.log2(3)) / (gains[1] + gains[0] / math.log2(3))
    np.testing.assert_allclose(features, [[1, 0], [root, root]], atol=1e-6)
    assert info["diversity_before"] == pytest.approx(0.5)
    assert info["ndcg_before"] == pytest.approx((1 + 3 / math.log2(3)) / (3 + 1 / math.log2(3)))
    assert info["relevance"] == pytest.approx((1 + 2**root) / 2)
    assert reward == pytest.approx(ndcg + 2 * (1 - root) / 2)


def assert_matches_oracle(world, rules, rng, compile=False, rounds=4):
    envs = PerformativeRecVectorEnv(2, world, compile=compile, **rules)
    envs.reset(seed=0)
    oracles = [Oracle.from_world(world, **rules) for _ in range(2)]
    for _ in range(rounds):
        actions = rng.normal(size=envs.action_space.shape)
        actions[:, 2] *= rng.choice([0, 1e-30, 1e30, 1e300])
        observation, rewards, _, _, info = envs.step(actions)
        for index, oracle in enumerate(oracles):
            reward, expected, shown = oracle.step(actions[index])
            assert rewards[index] == pytest.approx(reward, abs=2e-5)
            for name in (*METRICS, "user_rewards"):
                np.testing.assert_allclose(info[name][index], expected[name], atol=2e-5, err_msg=name)
            np.testing.assert_allclose(observation["item_features"][index], oracle.features, atol=2e-5)
            np.testing.assert_allclose(
                envs.state.preferences.expand(2, -1, -1)[index], oracle.preferences, atol=2e-5
            )
            assert [row[row >= 0].tolist() for row in envs.shown_items()[index]] == shown
            lists = zip(observation["candidates"][index], observation["candidate_mask"][index], strict=True)
            assert [row[mask].tolist() for row, mask in lists] == [
                oracle.get_valid_items(user) for user in range(world.n_users)
            ]
    return oracles


@pytest.mark.parametrize("seed", range(48))
def test_agrees_with_the_oracle(seed):
    rng = np.random.default_rng(seed)
    # Small catalogues take the dense products, and large ones the sparse kernels.
    world = create_ragged_world(
        rng, n_users=12, n_items=rng.choice([10, 40]), n_features=rng.choice([2, 3, 7])
    )
    rules = {
        "k": int(rng.choice([1, 3, 6, 9])),
        "alpha": [0.7, 2.0, math.inf, rng.choice([0.7, 3, 1e30, math.inf], world.n_items)][seed % 4],
        "diversity_weight": rng.uniform(0, 2),
        "relevance_weight": rng.choice([0, 0.5]),
        "reward_ndcg": rng.choice(["after", "before"]),
        "ranker": ["top_k", "mmr", "bounded_greedy"][seed % 3],
        "creator_signal": ["embeddings", "embeddings", "embeddings", "preferences", "slate"][seed % 5],
    }
    rules |= {name: value for name, value in BEHAVIOUR_OPTIONS.items() if rng.random() < 0.4}
    assert_matches_oracle(world, rules, rng)


@pytest.mark.parametrize("seed", range(6))
def test_zero_cost_agrees_with_the_oracle(seed):
    # At α=0 items with the same users coincide, so this also covers ties.
    rng = np.random.default_rng(seed)
    assert_matches_oracle(create_ragged_world(rng), {"k": 3, "alpha": 0.0}, rng)


@pytest.mark.parametrize("compile", [False, pytest.param(True, marks=pytest.mark.compiles)])
def test_all_behaviours_together_agree_with_the_oracle(compile):
    rng = np.random.default_rng(1)
    world = create_ragged_world(rng, n_users=12)
    rules = {"k": 2, "alpha": rng.choice([0.7, 2, math.inf], world.n_items), **BEHAVIOUR_OPTIONS}
    with torch._dynamo.config.patch(error_on_recompile=True):
        oracles = assert_matches_oracle(world, rules, rng, compile, rounds=6)
    assert all(oracle.exited_items for oracle in oracles)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scale", [1e30, 1e-30])
def test_action_scale_is_ignored(scale, dtype):
    world = [[1, 0], [0, 1], [-1, 1]], [[0, 1], [1, 2]]
    action = np.array([[0.3, -1], [0.5, 0.2]], dtype)
    assert run_round(*world, action * dtype(scale))[1] == pytest.approx(run_round(*world, action)[1])


def test_a_zero_row_is_the_first_axis():
    np.testing.assert_array_equal(run_round([[0, 1]], [[0]], [[0, 0]], alpha=0)[0], [[1, 0]])


STATIONARY_CASES = {
    "on no list": ([[1], [1]], [[1, 0], [1, 0]], 0.0),
    "users cancel": ([[0], [0]], [[1, 0], [-1, 0]], 0.0),
    "users nearly cancel": ([[0], [0]], [[1, 1e-6], [-1, 0]], 0.0),
    "pull cancels the cost": ([[0], [0]], [[0, -1], [0, -1]], 0.5),
    "infinite cost": ([[0], [0]], [[1, 0], [1, 0]], math.inf),
    "infinite cost for one": ([[0, 1], [0]], [[1, 0], [0, 0]], [math.inf, 0]),
}


@pytest.mark.parametrize(("lists", "action", "alpha"), STATIONARY_CASES.values(), ids=STATIONARY_CASES)
@pytest.mark.parametrize("temperature", [None, 1e-3])
def test_stationary_item_has_finite_gradients(lists, action, alpha, temperature):
    world = World.from_arrays([[0, 1], [1, 1]], lists, [[1, 0], [0, 1]])
    env = PerformativeRecEnv(world, alpha=alpha, exposure_temperature=temperature)
    env.reset()
    action = torch.tensor(action, dtype=torch.float32, requires_grad=True)
    state, outcome = perfrec_env.step(env.rules, env.state, action)
    (outcome.reward + state.features.sum()).backward()
    assert state.features[0].tolist() == [0, 1]
    assert action.grad.isfinite().all()


def with_label_range(function, label_range):
    function.label_range = label_range
    return function


@pytest.mark.parametrize("compile", [False, pytest.param(True, marks=pytest.mark.compiles)])
def test_tiny_labels_do_not_underflow(compile):
    # For tiny y the gain is linear: labels 1e-20 and 3e-20, shown in that order.
    tiny = with_label_range(lambda items, _: 1e-20 * (1 + 2 * items[..., 1]), (0, 1))
    info = run_round(
        [[1, 0], [0, 1]], [[0, 1]], [[1, 0]], relevance_fn=tiny, alpha=math.inf, compile=compile
    )[2]
    assert info["ndcg"] == pytest.approx((1 + 3 / math.log2(3)) / (3 + 1 / math.log2(3)))


def test_labels_are_clamped_and_a_zero_ideal_scores_zero():
    below = with_label_range(lambda items, _: items[..., 0] * 0 - 1e-7, (0, 1))
    info = run_round([[1, 0], [0, 1]], [[0, 1]], [[1, 0]], relevance_fn=below)[2]
    assert info["ndcg"] == info["relevance"] == 0


def test_negative_label_range_raises():
    with pytest.raises(ValueError, match="not negative"):
        run_round(
            [[1, 0]], [[0]], [[1, 0]], relevance_fn=with_label_range(lambda items, _: items[..., 0], (-1, 1))
        )


def test_negative_labels_raise():
    with pytest.raises(ValueError, match="negative or NaN"):
        run_round(
            [[-1, 0]], [[0]], [[1, 0]], relevance_fn=with_label_range(lambda items, _: items[..., 0], (0, 1))
        )


def test_ties_ignore_the_input_order_of_lists():
    # Every score ties, and each list arrives best first.
    angles = np.linspace(0, np.pi, 10)
    features = np.stack([np.zeros(10), np.cos(angles), np.sin(angles)], axis=1)
    arguments = np.tile([1, 0, 0], (300, 1)), np.tile([0, 1, 0], (300, 1))
    info = run_round(features, [range(10)] * 300, *arguments, k=1, alpha=math.inf)[2]
    assert info["relevance"] == pytest.approx(np.mean(2 ** np.cos(angles)), abs=0.1)
    assert (
        info["ndcg"]
        == run_round(features, [range(9, -1, -1)] * 300, *arguments, k=1, alpha=math.inf)[2]["ndcg"]
    )


@pytest.mark.parametrize("seed", range(5))
def test_proposition_1_full_overlap_leaves_no_diversity(seed):
    rng = np.random.default_rng(seed)
    info = run_round(rng.normal(size=(2, 3)), [[0, 1]] * 5, rng.normal(size=(5, 3)), alpha=0)[2]
    assert info["diversity"] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("shared", [2, 3, 5])
def test_proposition_2_one_user_apart_allows_full_diversity(shared):
    angles = 2 * np.pi * np.arange(shared) / shared
    action = [*np.stack([np.cos(angles), np.sin(angles)], axis=1), [0, 1], [0, -1]]
    arguments = [[1, 0], [1, 0.1]], [[0, 1]] * shared + [[0], [1]], action
    diversity = (
        run_round(*arguments, alpha=0)[2]["user_rewards"]
        - run_round(*arguments, alpha=0, diversity_weight=0)[2]["user_rewards"]
    )
    np.testing.assert_allclose(diversity[:shared], 1, atol=1e-5)


@pytest.mark.parametrize(("lists", "epsilon"), [(6, 0.1), (20, 0.01), (101, 0.001)])
def test_proposition_3_a_ring_comes_near_full_diversity(lists, epsilon):
    delta = math.acos(1 - 2 * epsilon)
    users = np.arange(1, lists + 1)
    angles = np.where(users % 2, np.pi / 2, 3 * np.pi / 2) - users * delta
    angles[-1] = 3 * np.pi / 2 + delta
    ring = [[user, (user + 1) % lists] for user in range(lists)]
    info = run_round(np.ones((lists, 2)), ring, np.stack([np.cos(angles), np.sin(angles)], axis=1), alpha=0)[
        2
    ]
    assert info["diversity"] >= (1 - epsilon) * (1 - 3 / lists)
