import pytest
import torch

from env_helpers import sample_tensor
from perfrec_env.ranking import neural_sort
from perfrec_env.ranking.soft import soft_top_k


@pytest.mark.parametrize("temperature", [0.1, 1, 5])
def test_neural_sort_matches_formula_with_masked_candidates(temperature):
    scores = sample_tensor(1, 7).detach()
    values = sample_tensor(1, 7, seed=1).detach()
    mask = torch.tensor([[True, False, True, True, True, False, True]])
    valid_scores = scores[mask]
    ranks = torch.arange(1.0, 6, dtype=torch.float64)
    distance_sums = (valid_scores[:, None] - valid_scores).abs().sum(0)
    logits = (6 - 2 * ranks)[:, None] * valid_scores - distance_sums
    matrix = (logits / temperature).softmax(1)
    for _ in range(5):
        matrix = matrix / matrix.sum(0)
        matrix = matrix / matrix.sum(1, keepdim=True)
    torch.testing.assert_close(
        neural_sort.soft_sort_values(scores, mask, temperature, values)[0, :5], matrix @ values[mask]
    )
    torch.testing.assert_close(
        neural_sort.compute_soft_ranks(scores, mask, temperature)[mask], ranks @ matrix
    )


@pytest.mark.parametrize("temperature", [0.1, 0.5, 3])
def test_soft_top_k_shows_k_items_and_its_gradient_matches_finite_differences(temperature):
    scores = sample_tensor(50, 20)
    labels = sample_tensor(50, 20, seed=1).detach()
    mask = torch.ones(50, 20, dtype=torch.bool)
    assert soft_top_k(scores, mask, 5, temperature).weights.sum(-1).detach() == pytest.approx(5, abs=0.05)

    def compute_dcg(scores):
        return (soft_top_k(scores, mask, 5, temperature).discounts * labels).sum()

    (gradient,) = torch.autograd.grad(compute_dcg(scores), scores)
    step = 1e-5 * gradient
    assert (compute_dcg(scores + step) - compute_dcg(scores - step)).item() == pytest.approx(
        2 * (step * gradient).sum().item(), rel=0.05
    )
