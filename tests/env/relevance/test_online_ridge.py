import numpy as np
import torch

from perfrec_env.relevance import ridge
from perfrec_env.relevance.ridge import OnlineRidge, average_similar_users

USER_COUNT = 4
ITEM_COUNT = 9
FEATURE_COUNT = 3
CANDIDATE_COUNT = 5


def sample_round(rng):
    features = rng.normal(size=(ITEM_COUNT, FEATURE_COUNT)).astype("f")
    candidates = np.array([rng.permutation(ITEM_COUNT)[:CANDIDATE_COUNT] for _ in range(USER_COUNT)])
    observed_mask = rng.random(candidates.shape) < 0.6
    observed_mask[0] = False
    return features, candidates, rng.random(candidates.shape, "f"), observed_mask


def accumulate(rounds):
    tensor_rounds = [[torch.tensor(array) for array in arrays] for arrays in rounds]
    statistics = OnlineRidge.create_empty(*tensor_rounds[0][:2])
    for tensors in tensor_rounds:
        statistics = statistics.add_labels(*tensors)
    return statistics


def test_online_ridge_equals_least_squares_on_all_rounds():
    rng = np.random.default_rng(0)
    rounds = [sample_round(rng) for _ in range(3)]
    slopes = accumulate(rounds).estimate_preferences(penalty=0.5)

    mean_label = np.concatenate([labels[observed_mask] for _, _, labels, observed_mask in rounds]).mean()
    for user in range(USER_COUNT):
        rows = list(np.diag(np.sqrt([0.5, 0.5, 0.5, 10])))
        targets = [0, 0, 0, np.sqrt(10) * mean_label]
        for features, candidates, labels, observed_mask in rounds:
            for index in np.flatnonzero(observed_mask[user]):
                rows.append([*features[candidates[user, index]], 1])
                targets.append(labels[user, index])
        expected = np.linalg.lstsq(np.array(rows), np.array(targets))[0][:-1]
        np.testing.assert_allclose(slopes[user], expected, atol=1e-5)
    assert not slopes[0].any()


def test_clear_envs_affects_only_the_selected_envs():
    rng = np.random.default_rng(1)
    batch = [np.stack(arrays) for arrays in zip(sample_round(rng), sample_round(rng), strict=True)]
    statistics = accumulate([batch])
    slopes = statistics.clear_envs(torch.tensor([True, False])).estimate_preferences()
    assert not slopes[0].any()
    assert torch.equal(slopes[1], statistics.estimate_preferences()[1])


def test_average_similar_users_matches_hand_computed_weights():
    averages = average_similar_users(torch.tensor([[2.0, 0], [0, 1], [0, 0]]), temperature=1)
    e = np.e
    expected = [[2 * e / (e + 2), 1 / (e + 2)], [2 / (e + 2), e / (e + 2)], [2 / 3, 1 / 3]]
    np.testing.assert_allclose(averages, expected, atol=1e-6)


def test_average_similar_users_uses_a_subset_of_many_users(monkeypatch):
    monkeypatch.setattr(ridge, "MAX_NEIGHBOR_COUNT", 2)
    averages = average_similar_users(torch.tensor([[1.0], [100], [3], [100]]))
    np.testing.assert_allclose(averages, [[2]] * 4, atol=1e-6)
