import math

import numpy as np
import pytest
import torch

from env_helpers import create_reset_env, sample_action
from perfrec_env import World, measure, rank, score

FROZEN_OPTIONS = {"reward": "useful", "relevance_fn": "dot", "alpha": math.inf, "diversity_weight": 2}
SECOND_RANK_DISCOUNT = 1 / math.log2(3)


def run_round(items, **options):
    env = create_reset_env(
        World.from_arrays(items, [range(len(items))], [[1, 0]]), **FROZEN_OPTIONS | options
    )
    _, reward, _, _, info = env.step([[1, 0]])
    return reward, info


def test_reward_is_dcg_relative_to_max_labels_plus_useful_diversity():
    reward, info = run_round([[1, 0], [0.6, 0.8], [-1, 0]], k=2)
    assert reward == pytest.approx(
        (1 + (2**0.6 - 1) * SECOND_RANK_DISCOUNT) / (1 + SECOND_RANK_DISCOUNT) + 2 * 0.6 * 0.2
    )
    assert (info["ndcg"], info["diversity"]) == pytest.approx((1, 0.2))


def test_a_useless_item_earns_nothing_however_different():
    assert run_round([[1, 0], [-1, 0]])[0] == pytest.approx(1 / (1 + SECOND_RANK_DISCOUNT))
    assert run_round([[1, 0], [-1, 0]], reward="paper")[0] == pytest.approx(3)
    assert run_round([[0, 1], [0, -1]])[0] == 0


@pytest.mark.parametrize("preset", ["SlowCreators", "Niches", "Clicks", "Competition"])
def test_lowering_labels_never_raises_either_term(preset):
    env = create_reset_env(preset=preset)
    rules = env.rules
    state = env.state
    lists = rank(rules, state, score(state, torch.tensor(sample_action(env)).float() + 3 * state.preferences))
    lower = lists.labels * torch.rand(lists.labels.shape, generator=torch.Generator().manual_seed(0))
    original = measure(rules, state, lists)
    lowered = measure(rules, state, lists._replace(labels=lower))
    for before, after in zip(original, lowered, strict=True):
        assert (after <= before + 1e-6).all()
        assert after.sum() < before.sum()


def test_diversity_term_equals_the_metric_after_exits():
    options = {"preset": "Niches", "exit_threshold": 0.4, "exit_rate": 0.65}
    envs = [create_reset_env(**options, diversity_weight=weight) for weight in (0, 1)]
    for _ in range(2):
        plain, both = (env.step(env.state.preferences)[1] for env in envs)
        assert both - plain == pytest.approx(envs[1].extra_metrics()["useful_diversity"], abs=1e-6)
    assert not np.all(envs[1].state.mask.numpy())


def test_other_diversity_function_raises():
    with pytest.raises(ValueError, match="Drop diversity_fn"):
        create_reset_env(reward="useful", diversity_fn="beta_entropy")
