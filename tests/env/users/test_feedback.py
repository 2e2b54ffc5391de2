import math

import numpy as np
import pytest
import torch

from env_helpers import create_reset_env, sample_action
from oracle import create_ragged_world
from oracle_game import BoredomOracle
from perfrec_env import PerformativeRecEnv, World
from perfrec_env.users import compute_examination_probabilities


def get_labels_by_item(observation, user):
    revealed = observation["label_mask"][user]
    return dict(
        zip(
            observation["candidates"][user][revealed].tolist(),
            observation["labels"][user][revealed],
            strict=True,
        )
    )


def test_only_the_shown_items_labels_are_revealed():
    world = create_ragged_world(np.random.default_rng(0))
    env = PerformativeRecEnv(world, k=2, feedback="shown")
    initial_observation = env.reset(seed=0)[0]
    assert (
        initial_observation["label_mask"].sum(1).tolist() == world.candidate_mask.sum(1).clip(max=2).tolist()
    )
    np.testing.assert_array_equal(
        initial_observation["labels"], env.state.labels.numpy() * initial_observation["label_mask"]
    )
    observation = env.step(sample_action(env))[0]
    for user, shown in enumerate(env.shown_items()):
        preference = world.preferences[user] / np.linalg.norm(world.preferences[user])
        assert get_labels_by_item(observation, user) == pytest.approx(
            {j: 2 ** (preference @ observation["item_features"][j]) for j in shown[shown >= 0]}
        )


def test_click_probability_is_scaled_label_times_position_bias():
    world = World.from_arrays([[1, 0], [0, 1], [-1, 0]], [range(3)] * 6000, [[1, 0]] * 6000)
    env = PerformativeRecEnv(world, k=2, alpha=math.inf, feedback="clicks", position_bias=0.5)

    def compute_click_rates(observation):
        assert set(np.unique(observation["labels"])) == {0, 1}
        return np.bincount(observation["candidates"].ravel(), observation["labels"].ravel()) / 6000

    # The labels 2, 1 and ½ scale to 1, ⅓ and 0. In a random slate each has each rank a third of the time.
    assert compute_click_rates(env.reset(seed=0)[0]) == pytest.approx([1.5 / 3, 1.5 / 9, 0], abs=0.02)
    observation, _, _, _, info = env.step([[1, 2]] * 6000)
    assert compute_click_rates(observation) == pytest.approx([1 / 2, 1 / 3, 0], abs=0.02)
    assert info["clicks"] == pytest.approx(compute_click_rates(observation).sum())


@pytest.mark.parametrize(
    ("position_bias", "expected"), [(0.5, [1, 0.5, 0.25]), (0, [1, 0, 0]), (1, [1, 1, 1])]
)
def test_examination_probabilities_are_powers_of_position_bias(position_bias, expected):
    assert compute_examination_probabilities(position_bias, 3, torch.device("cpu")).tolist() == expected


def test_feedback_on_replaced_candidate_is_not_assigned_to_its_replacement():
    def replace_candidates(state, outcome, rules):
        return state._replace(candidates=state.candidates + 1)

    env = create_reset_env(
        World.from_arrays(np.eye(2), [[0]], [[1, 0]]), feedback="shown", updates=[replace_candidates]
    )
    assert not env.step([[1, 0]])[0]["label_mask"].any()


@pytest.mark.parametrize(("boredom", "threshold"), [(True, 5), ("topic", 4), (True, 9)])
def test_boredom_agrees_with_the_oracle(boredom, threshold):
    rng = np.random.default_rng(0)
    world = World.from_arrays(
        rng.random((12, 3)), [rng.choice(12, 6, replace=False) for _ in range(6)], rng.random((6, 3))
    )
    label_options = {"relevance_fn": "sigmoid", "label_slope": 4, "label_offset": 0.3}
    env = create_reset_env(
        world,
        k=4,
        horizon=30,
        feedback="clicks",
        boredom=boredom,
        boredom_threshold=threshold,
        **label_options,
    )
    oracles = [BoredomOracle(3, threshold) for _ in range(6)]
    bored_round_count = 0
    for round_index in range(30):
        observation = env.step(rng.random((6, 3)) - 0.2)[0]
        for user, (oracle, shown) in enumerate(zip(oracles, env.shown_items(), strict=True)):
            topics = [
                observation["item_features"][j].argmax()
                for j in shown
                if get_labels_by_item(observation, user)[j]
            ]
            is_bored = oracle.record_clicks(round_index, topics)
            preference = world.preferences[user] * ~(is_bored if boredom == "topic" else is_bored.any())
            bored_round_count += is_bored.any()
            dots = observation["item_features"][world.candidates[user]] @ preference
            np.testing.assert_allclose(env.state.labels[user], 1 / (1 + np.exp(-4 * (dots - 0.3))), atol=1e-5)
    assert 0 < bored_round_count < 170


def test_boredom_does_not_raise_ndcg():
    world = World.from_arrays([[1, 0], [0.9, 0.1]], [[0, 1]], [[1, 0]])
    env = create_reset_env(world, k=1, alpha=math.inf, relevance_fn="sigmoid", label_slope=100, boredom=True)
    assert [round(env.step([[0, 1]])[4]["ndcg"], 3) for _ in range(7)] == [1] * 5 + [0] * 2


@pytest.mark.parametrize(
    ("name", "labels"), [("dot", [0.6, 0]), ("affine", [0.8, 0.1]), ("sigmoid", [0.37754, 0])]
)
def test_named_relevance_functions(name, labels):
    env = PerformativeRecEnv(World.from_arrays([[3, 4], [-4, 3]], [[0, 1]], [[1, 0]]), relevance_fn=name)
    assert get_labels_by_item(env.reset()[0], 0) == pytest.approx(dict(enumerate(labels)), abs=1e-5)
