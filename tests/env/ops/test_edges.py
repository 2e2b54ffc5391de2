from functools import partial

import numpy as np
import pytest
import torch

from perfrec_env.ops import edges


def sample_normal(*shape):
    return torch.tensor(np.random.default_rng(shape).normal(size=shape))


def sample_item_indices(n_items, *shape):
    return torch.tensor(np.random.default_rng(0).integers(n_items, size=shape))


@pytest.mark.parametrize("n_items", [4, 30], ids=["dense", "sparse"])
def test_products_and_gradients_match_einsum(n_items):
    item_indices = sample_item_indices(n_items, 5, 3)
    one_hot = torch.eye(n_items, dtype=torch.float64)[item_indices]
    users = sample_normal(2, 5, 2).requires_grad_()
    items = sample_normal(n_items, 2).requires_grad_()
    weights = sample_normal(2, 5, 3).requires_grad_()
    cases = [
        (edges.compute_dots, (users, items), "bud,nd,ukn->buk"),
        (edges.sum_over_items, (weights, items), "buk,nd,ukn->bud"),
        (partial(edges.sum_over_users, n_items=n_items), (weights, users), "buk,bud,ukn->bnd"),
    ]
    for function, operands, formula in cases:
        product = partial(function, item_indices=item_indices)
        torch.testing.assert_close(product(*operands), torch.einsum(formula, *operands, one_hot))
        assert torch.autograd.gradcheck(product, operands)


def test_map_item_lists_is_unchanged_by_chunking():
    items = sample_normal(50, 64)
    item_indices = torch.arange(40_000).reshape(1000, 40) % 50
    sums = edges.map_item_lists(lambda gathered: gathered.sum(-1), items, item_indices)
    torch.testing.assert_close(sums, items.sum(-1)[item_indices])


@pytest.mark.parametrize(
    ("graph_count", "n_users", "n_items"), [(1, 3000, 100), (40, 200, 50)], ids=["many users", "many graphs"]
)
def test_dots_are_unchanged_by_dense_blocks(graph_count, n_users, n_items):
    users = sample_normal(graph_count, n_users, 3)
    items = sample_normal(graph_count, n_items, 3)
    item_indices = sample_item_indices(n_items, n_users, 20)
    expected = (users[:, :, None] * items[:, item_indices]).sum(-1)
    torch.testing.assert_close(edges.compute_dots(users, items, item_indices), expected)


@pytest.mark.parametrize(
    ("n_items", "n_candidates", "n_features"), [(9, 9, 2), (70, 70, 3), (70, 5, 8), (70, 70, 8)]
)
@pytest.mark.parametrize("mask_value", [True, False])
def test_products_with_a_broadcast_mask(n_items, n_candidates, n_features, mask_value, run_in_mode):
    item_indices = sample_normal(2, 5, n_items).argsort()[..., :n_candidates]
    one_hot = torch.eye(n_items, dtype=torch.float64)[item_indices]
    users = sample_normal(2, 5, n_features)
    items = sample_normal(n_items, n_features)
    mask = torch.tensor(mask_value).expand(5, n_candidates)

    def compute_products(users, items):
        dots = edges.compute_dots(users, items, item_indices)
        user_sums = edges.sum_over_items(dots, items, item_indices)
        item_sums = edges.sum_over_users(mask, users, item_indices, n_items)
        return dots, user_sums, item_sums

    expected_dots = torch.einsum("bud,nd,bukn->buk", users, items, one_hot)
    expected_user_sums = torch.einsum("buk,nd,bukn->bud", expected_dots, items, one_hot)
    expected_item_sums = mask_value * torch.einsum("bud,bukn->bnd", users, one_hot)
    torch.testing.assert_close(
        run_in_mode(compute_products, users, items), (expected_dots, expected_user_sums, expected_item_sums)
    )


def test_transposed_graph_cache_detects_in_place_changes():
    item_indices = torch.tensor([[0], [0], [7]])
    ones = torch.ones(3, 1)
    assert edges.sum_over_users(ones, ones, item_indices, 9)[[0, 7], 0].tolist() == [2, 1]
    item_indices.numpy()[0] = 7
    assert edges.sum_over_users(ones, ones, item_indices, 9)[[0, 7], 0].tolist() == [1, 2]
