import numpy as np
import pytest
import torch

from perfrec_env.ops import draws, selection

SIZES_OF_EVERY_KERNEL = pytest.mark.parametrize(
    ("row_length", "k"), [(9, 9), (20, 5), (100, 5), (300, 3), (300, 40), (3000, 2)]
)


@SIZES_OF_EVERY_KERNEL
def test_top_k_indices_break_ties_by_index_and_pad_short_rows(row_length, k, run_in_mode):
    rng = np.random.default_rng(0)
    tied_scores = rng.choice([-np.inf, -1, -0.0, 0.0, 2, 3], (15, row_length))
    integer_scores = rng.integers(row_length, size=(15, row_length))
    scores = np.concatenate([tied_scores, integer_scores]).astype(np.float32, order="F")
    valid_fractions = rng.permutation(np.linspace(0, 1, 30)) ** 4
    mask = rng.random((30, row_length)) < valid_fractions[:, None]
    expected = []
    for row, row_mask in zip(scores, mask, strict=True):
        ranking = sorted(np.flatnonzero(row_mask), key=row.__getitem__, reverse=True)  # The sort is stable.
        expected.append((ranking + [-1] * k)[:k])
    indices = run_in_mode(selection.top_k_indices, torch.from_numpy(scores), torch.tensor(mask), k)
    assert indices.tolist() == expected


@SIZES_OF_EVERY_KERNEL
def test_select_largest_matches_topk_and_keeps_its_input(row_length, k, run_in_mode):
    rng = np.random.default_rng(0)
    float64_values = torch.tensor(rng.normal(size=(30, row_length)), requires_grad=True)
    tied_values = torch.tensor(rng.integers(row_length, size=(15, row_length)), dtype=torch.float32)
    transposed_values = torch.tensor(rng.normal(size=(row_length, 30)), requires_grad=True).float().T
    for values in (float64_values, tied_values, transposed_values):
        original = values.clone()
        assert torch.equal(run_in_mode(selection.select_largest, values, k), values.topk(k).values)
        assert torch.equal(values, original)


@pytest.mark.parametrize("size", [0, 3, 30, 40, 50])
def test_subset_is_the_valid_candidates_with_the_smallest_words(size, run_in_mode):
    words = draws.sample_bits(torch.tensor(0), 0, (30, 40))
    mask = np.random.default_rng(0).random((30, 40)) < np.linspace(0, 1, 30)[:, None]
    expected = [
        sorted(sorted(np.flatnonzero(row_mask), key=row.__getitem__)[:size])
        for row, row_mask in zip(words.tolist(), mask, strict=True)
    ]
    subset_mask = run_in_mode(selection.sample_subset_mask, words, torch.tensor(mask), size)
    assert [row.nonzero()[:, 0].tolist() for row in subset_mask] == expected
