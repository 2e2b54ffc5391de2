"""Creating, converting, saving and splitting worlds with candidate lists."""

from pathlib import Path

import networkx as nx
import numpy as np
import pytest

from perfrec_env import PerformativeRecEnv, World
from perfrec_env.container import load_container, save_container

REFERENCE_DIRECTORY = Path(__file__).parents[2] / "reference"
ARRAYS = {
    "item_features": [[3, 4], [0, 2], [1, 0]],
    "candidates": [[0, 2], [], [1]],
    "preferences": [[1, 0], [0, 2], [1, 1]],
}
IDS = {"user_ids": ["007", "=a", 7], "item_ids": np.array([10, 20, 30])}


def get_sorted_candidates(world):
    rows = zip(world.candidates, world.candidate_mask, strict=True)
    return [sorted(candidates[mask].tolist()) for candidates, mask in rows]


def test_from_arrays_normalizes_features_and_keeps_ids_and_ragged_lists():
    world = World.from_arrays(**ARRAYS, **IDS)
    np.testing.assert_allclose(world.item_features, [[0.6, 0.8], [0, 1], [1, 0]])
    assert get_sorted_candidates(world) == ARRAYS["candidates"]
    assert world.user_ids == ("007", "=a", 7)
    assert world.item_ids == (10, 20, 30)
    assert world.interactions is None
    assert world.click_model is None
    with pytest.raises(ValueError, match="read-only"):
        world.item_features[0] = 0


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"item_features": [[1, 0], [0, 0], [0, 1]]}, r"item_features\[1\] is all zeros"),
        ({"item_features": [[1, 0], [np.nan, 1], [0, 1]]}, r"item_features\[1, 0\] is nan"),
        ({"item_features": [1, 2, 3]}, "2-D"),
        ({"item_features": [[1, 0], [1], [0, 1]]}, "equal length"),
        ({"candidates": [[0, 0], [], [1]]}, "item 0 twice"),
        ({"candidates": [[0, 3], [], [1]]}, "item 3, but there are 3"),
        ({"candidates": [[0, -1], [], [1]]}, "item -1"),
        ({"candidates": [[0.5], [], [1]]}, "integer"),
        ({"candidates": [0, 1, 2]}, "a list of item indices for each user"),
        ({"candidates": [[], [], []]}, "empty"),
        ({"candidates": None}, "no candidates"),
        ({"preferences": [[1, 0]]}, r"shape \(1, 2\). Pass \(3, 2\)"),
        ({"preferences": [[1, 0], [0, 1], [0, 0]]}, r"preferences\[2\] is all zeros"),
        ({"user_ids": ["a", "a", "b"]}, "'a' more than once"),
        ({"item_ids": [1]}, "1 ids for 3 rows"),
        ({"relevance_fn": lambda items, preferences: 0}, "label_range"),
    ],
)
def test_malformed_argument_is_named(overrides, message):
    with pytest.raises(ValueError, match=message):
        World.from_arrays(**ARRAYS | overrides)


def test_networkx_round_trip():
    world = World.from_arrays(**ARRAYS, **IDS)
    graph = world.to_networkx()
    assert nx.is_bipartite(graph)
    assert set(graph[("user", "007")]) == {("item", 10), ("item", 30)}
    assert World.from_networkx(graph).fingerprint == world.fingerprint
    graph.add_edge(("item", 10), ("item", 20))
    with pytest.raises(ValueError, match="doesn't join a user to an item"):
        World.from_networkx(graph)


def test_save_and_load_round_trip(tmp_path):
    world = World.from_arrays(**ARRAYS, **IDS, provenance={"note": "é"})
    world.save(tmp_path / "a.world")
    loaded = PerformativeRecEnv(world=str(tmp_path / "a.world")).world
    assert loaded.fingerprint == world.fingerprint
    assert loaded.user_ids == world.user_ids
    assert loaded.provenance == {"note": "é"}
    assert [path.name for path in tmp_path.iterdir()] == ["a.world"]


def test_format_1_file_loads():
    world = World.load(REFERENCE_DIRECTORY / "format-1.world")
    assert get_sorted_candidates(world) == ARRAYS["candidates"]
    assert world.user_ids == ("007", "=a", 7)
    observation, _ = PerformativeRecEnv(world).reset()
    # Its model is sigmoid(2·relu(x₀ + (u₁ − 1)/2) − 1), and user 2 has item (0, 1) and u = (1, 1).
    assert observation["labels"][2, 0] == pytest.approx(1 / (1 + np.e))


def test_custom_relevance_fn_must_be_passed_to_load(tmp_path):
    def label_one_half(items, preferences):
        return items[..., 0] * 0 + 0.5

    label_one_half.label_range = (0, 1)
    World.from_arrays(**ARRAYS, relevance_fn=label_one_half).save(tmp_path / "a")
    with pytest.raises(ValueError, match="Pass it again"):
        World.load(tmp_path / "a")
    observation, _ = PerformativeRecEnv(World.load(tmp_path / "a", label_one_half)).reset()
    assert observation["labels"].max() == 0.5


@pytest.mark.parametrize(
    ("modify_arrays", "message"),
    [
        (lambda arrays: arrays["candidates"].fill(9), "item 9"),
        (lambda arrays: arrays.update(preferences=arrays["preferences"][:1]), "preferences has shape"),
        (lambda arrays: arrays.update(candidates=arrays["candidates"][0]), "don't fit together"),
        (lambda arrays: arrays.pop("preferences"), "damaged"),
        (lambda arrays: arrays.update(description=np.full(10**5, ord("["), np.uint8)), "levels of nesting"),
    ],
)
def test_inconsistent_file_with_a_valid_checksum_is_rejected(tmp_path, modify_arrays, message):
    path = tmp_path / "a.world"
    World.from_arrays(**ARRAYS).save(path)
    header, arrays = load_container(path, "world")
    modify_arrays(arrays)
    save_container(path, "world", header, arrays)
    with pytest.raises(ValueError, match=f"a.world.*{message}"):
        World.load(path)


@pytest.mark.parametrize("byte_count", [0, 5, 100, -1])
def test_truncated_file_is_rejected(tmp_path, byte_count):
    path = tmp_path / "a.world"
    World.from_arrays(**ARRAYS).save(path)
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(ValueError, match="truncated"):
        World.load(path)


def test_split_has_disjoint_users_and_the_same_items():
    world = World.synthetic()
    train_world, test_world = world.split_users(0.25)
    assert test_world.n_users == 50
    assert sorted([*train_world.user_ids, *test_world.user_ids]) == list(range(200))
    np.testing.assert_array_equal(test_world.candidates, world.candidates[list(test_world.user_ids)])
    np.testing.assert_array_equal(test_world.item_features, world.item_features)
