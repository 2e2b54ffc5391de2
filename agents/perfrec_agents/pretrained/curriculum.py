"""The worlds and rules that the policy is trained on. All are sampled at random, and none comes from data."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from perfrec_env import Rules, State
from perfrec_env.dynamics.rules import build_rules
from perfrec_env.dynamics.step import create_initial_state, initialize_behaviours
from perfrec_env.ops import draws
from perfrec_env.ops.vectors import safe_normalize
from perfrec_env.relevance.fitted import KernelRelevance
from perfrec_env.worlds.synthetic import SyntheticGenerator

FIRST_SEED = 2**62
"""Training uses seeds from here up, far from any that an evaluation uses."""

_PAPER_EPISODE_COUNT = 60
"""The first episodes have the paper's labels, creators and reward.

Collapsing all items to one point gives a high NDCG, and is a local optimum. In the paper's setting the
policy first learns to do better than that.
"""

_REGIME_WEIGHTS = (("paper", 0.22), ("mixed", 0.43), ("sparse", 0.35))
"""After those, how often each regime is sampled. In "sparse", labels are few and most of them are 0."""

_KERNEL_CENTER_COUNT = 48


class _Sizes(NamedTuple):
    user_count: int
    item_count: int
    candidate_count: int


class _SampledWorld(NamedTuple):
    """A world as a batch of one, with the options that define its labels."""

    features: Tensor
    preferences: Tensor
    candidates: Tensor
    label_options: dict[str, Any]


class _ParameterSampler:
    """Samples the parameters of one episode."""

    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)

    def sample_log_uniform(self, low: float, high: float) -> float:
        return math.exp(self.rng.uniform(math.log(low), math.log(high)))

    def sample_integer(self, low: float, high: float) -> int:
        return round(self.sample_log_uniform(low, high))

    def sample_bool(self, probability: float) -> bool:
        return self.rng.random() < probability

    def sample_choice[T](self, weighted_values: Sequence[tuple[T, float]]) -> T:
        weights = np.array([weight for _, weight in weighted_values])
        index = int(self.rng.multinomial(1, weights / weights.sum()).argmax())
        return weighted_values[index][0]

    def sample_normal(self, *shape: int) -> Tensor:
        return torch.from_numpy(self.rng.standard_normal(shape, np.float32))

    def sample_gumbel(self, *shape: int) -> Tensor:
        return torch.from_numpy(self.rng.gumbel(size=shape)).float()


def sample_episode(index: int) -> tuple[Rules, State]:
    """Return the rules and the initial state, as a batch of one, of training episode `index`."""
    seed = FIRST_SEED + index
    sampler = _ParameterSampler(seed)
    key = draws.create_episode_keys([seed], np.asarray(0))
    regime = "paper" if index < _PAPER_EPISODE_COUNT else sampler.sample_choice(_REGIME_WEIGHTS)
    has_catalog = regime == "mixed" and sampler.sample_bool(0.45)
    sizes = _sample_sizes(sampler, regime, has_catalog)
    if has_catalog:
        world = _sample_catalog_world(sampler, sizes)
    else:
        world = _sample_synthetic_world(sampler, key, sizes, regime)
    rules = build_rules(
        world.label_options
        | _sample_reward_options(sampler, sizes, regime)
        | _sample_creator_options(sampler, sizes, regime)
        | _sample_user_options(sampler, sizes, regime)
    )
    mask = torch.ones_like(world.candidates, dtype=torch.bool)
    if sampler.sample_bool(0.1):
        thresholds = sampler.sample_normal(1, sizes.user_count, 1) / 2 - 1
        mask = sampler.sample_normal(*mask.shape) > thresholds
    state = create_initial_state(rules, world.features, world.preferences, world.candidates * mask, mask, key)
    return rules, initialize_behaviours(rules, state)


def _sample_sizes(sampler: _ParameterSampler, regime: str, has_catalog: bool) -> _Sizes:
    if regime == "sparse":
        candidate_count = sampler.sample_integer(10, 48)
        user_count = sampler.sample_integer(36, 120)
    else:
        has_long_lists = sampler.sample_bool(0.8)
        candidate_count = sampler.sample_integer(20, 56) if has_long_lists else sampler.sample_integer(6, 16)
        user_count = sampler.sample_integer(60 if regime == "paper" else 36, 240)
    items_per_user = sampler.sample_log_uniform(0.25, 2.5 if has_catalog or regime == "sparse" else 1.6)
    item_count = int(np.clip(user_count * items_per_user, candidate_count, 6 * candidate_count))
    return _Sizes(user_count, item_count, candidate_count)


def _sample_synthetic_world(
    sampler: _ParameterSampler, key: Tensor, sizes: _Sizes, regime: str
) -> _SampledWorld:
    """Sample from the env's own generator, with labels that rise with `preference·item`."""
    if regime == "sparse":
        generator_options = _sample_sparse_generator_options(sampler)
        label_options = _sample_sigmoid_options(sampler, slopes=(6, 24), offsets=(0.4, 0.7))
    else:
        generator_options = _sample_generator_options(sampler, sizes, regime)
        label_function = sampler.sample_choice([(None, 5), ("sigmoid", 3), ("dot", 1), ("affine", 1)])
        label_options = {"relevance_fn": None if regime == "paper" else label_function}
        if label_options["relevance_fn"] == "sigmoid":
            label_options = _sample_sigmoid_options(sampler, slopes=(3, 12), offsets=(0.15, 0.7))
    generator = SyntheticGenerator(
        n_users=sizes.user_count,
        n_items=sizes.item_count,
        n_candidates=sizes.candidate_count,
        **generator_options,
    )
    features, preferences, candidates, _ = generator.draw(key)
    return _SampledWorld(features, preferences, candidates, label_options)


def _sample_generator_options(sampler: _ParameterSampler, sizes: _Sizes, regime: str) -> dict[str, Any]:
    has_many_features = sampler.sample_bool(0.9 if sizes.candidate_count > 16 else 0.4)
    feature_count = sampler.sample_integer(4, 20) if has_many_features else sampler.sample_integer(2, 3)
    preference_spread = sampler.sample_log_uniform(0.3 if has_many_features else 0.12, 2)
    has_clusters = regime != "paper" and sampler.sample_bool(0.5)
    return {
        "n_features": feature_count,
        "preference_spread": preference_spread / math.sqrt(feature_count),
        "item_spread": sampler.sample_log_uniform(0.5 if regime == "paper" else 0.2, 2),
        "item_center": sampler.sample_choice([(1.0, 8), (0.0, 1), (-1.0, 1)]),
        "n_clusters": sampler.sample_integer(2, 12) if has_clusters else 0,
    }


def _sample_sparse_generator_options(sampler: _ParameterSampler) -> dict[str, Any]:
    """Sample tight clusters of users and items, or diverse users with items that are unrelated to them."""
    options: dict[str, Any] = {"n_features": sampler.sample_integer(4, 16)}
    if sampler.sample_bool(0.3):
        return options | {
            "n_clusters": sampler.sample_integer(3, 12),
            "preference_spread": sampler.sample_log_uniform(0.05, 0.3),
            "item_spread": sampler.sample_log_uniform(0.1, 0.5),
        }
    return options | {
        "n_clusters": sampler.sample_integer(1, 2),
        "preference_spread": sampler.sample_log_uniform(0.4, 1.5),
        "item_center": 0.0,
    }


def _sample_sigmoid_options(
    sampler: _ParameterSampler, slopes: tuple[float, float], offsets: tuple[float, float]
) -> dict[str, Any]:
    return {
        "relevance_fn": "sigmoid",
        "label_slope": sampler.sample_log_uniform(*slopes),
        "label_offset": sampler.sample_log_uniform(*offsets),
    }


def _sample_catalog_world(sampler: _ParameterSampler, sizes: _Sizes) -> _SampledWorld:
    """Sample tagged or dense items, candidate lists that favour popular items, and non-linear labels."""
    user_count, item_count, candidate_count = sizes
    feature_count = sampler.sample_integer(8, 48)
    feature_ranks = torch.arange(1, feature_count + 1)
    if sampler.sample_bool(0.7):
        logits = sampler.sample_gumbel(item_count, feature_count)
        logits = logits - sampler.sample_log_uniform(0.5, 1.3) * feature_ranks.log()
        thresholds = logits.amax(-1, keepdim=True) - sampler.sample_log_uniform(0.7, 2)
        features = safe_normalize((logits >= thresholds).float())
    else:
        features = sampler.sample_normal(item_count, feature_count) * feature_ranks**-0.5
        features = safe_normalize(features + 0.2 * sampler.sample_normal(feature_count))
    preferences = sampler.sample_normal(user_count, feature_count)
    preferences = preferences * feature_ranks ** -sampler.sample_log_uniform(0.2, 1)
    preferences = preferences / preferences.square().sum(-1).mean().sqrt()

    relevance = _sample_kernel_relevance(sampler, features)
    all_items = torch.arange(item_count).expand(user_count, -1)
    affinity = sampler.sample_log_uniform(0.5, 6) * relevance.on_edges(features, preferences, all_items)
    log_popularity = -sampler.sample_log_uniform(0.5, 3) * torch.arange(3, item_count + 3).log()
    list_scores = affinity + log_popularity + sampler.sample_gumbel(user_count, item_count)
    candidates = list_scores.topk(candidate_count).indices
    return _SampledWorld(features[None], preferences[None], candidates[None], {"relevance_fn": relevance})


def _sample_kernel_relevance(sampler: _ParameterSampler, features: Tensor) -> KernelRelevance:
    item_count, feature_count = features.shape
    # The last item factor is the item's bias, which has its own scale.
    factor_scales = torch.cat(
        [torch.ones(feature_count), torch.tensor([sampler.sample_log_uniform(0.2, 1.5)])]
    )
    kernel_centers = features[torch.arange(_KERNEL_CENTER_COUNT) % item_count]
    local_factors = sampler.sample_normal(_KERNEL_CENTER_COUNT, feature_count + 1) * factor_scales
    link_slope = sampler.sample_log_uniform(0.6, 2.5)
    link_offset = float(sampler.sample_normal(1)) / 2
    return KernelRelevance(
        centers=sampler.sample_log_uniform(4, 20) * kernel_centers,
        center_biases=torch.zeros(_KERNEL_CENTER_COUNT),
        linear_weights=sampler.sample_normal(feature_count, feature_count + 1) * factor_scales,
        kernel_weights=sampler.sample_log_uniform(0.15, 1.2) * local_factors,
        scale_matrix=torch.eye(feature_count + 1)
        * sampler.sample_log_uniform(0.3, 1)
        / math.sqrt(feature_count),
        link_parameters=torch.tensor([link_slope, link_offset, 0.03, sampler.sample_log_uniform(0.8, 1)]),
    )


def _sample_reward_options(sampler: _ParameterSampler, sizes: _Sizes, regime: str) -> dict[str, Any]:
    if regime == "sparse":
        return {
            "k": sampler.sample_integer(2.5, 6),
            "horizon": 2 * sampler.sample_integer(5, 14),
            "reward": "useful",
            "diversity_weight": sampler.sample_log_uniform(1, 4),
        }
    shows_whole_list = sizes.candidate_count <= 16 and sampler.sample_bool(0.6)
    slate_size = max(2, round(sizes.candidate_count * sampler.sample_log_uniform(0.12, 0.5)))
    options: dict[str, Any] = {
        "k": sizes.candidate_count if shows_whole_list else slate_size,
        "horizon": sampler.sample_choice([(6, 4), (10, 5), (24, 0.5)]),
        "diversity_weight": sampler.sample_log_uniform(0.6, 1.8),
    }
    if regime == "mixed":
        options["reward"] = sampler.sample_choice([("paper", 5), ("useful", 5)])
        random_factor = sampler.sample_log_uniform(0.1, 4)
        options["diversity_weight"] *= sampler.sample_choice([(0.0, 1), (random_factor, 5), (1.0, 9)])
        options["relevance_weight"] = sampler.sample_log_uniform(0.2, 2) * sampler.sample_bool(0.1)
    return options


def _sample_creator_options(sampler: _ParameterSampler, sizes: _Sizes, regime: str) -> dict[str, Any]:
    if regime == "sparse":
        alpha = sampler.sample_choice([(sampler.sample_log_uniform(0.5, 15), 3), (math.inf, 1)])
    elif sampler.sample_bool(0.7):
        alpha = sampler.sample_log_uniform(0.15, 2)
    else:
        alpha = sampler.sample_log_uniform(0.02, 20)
    if regime == "paper" or alpha == math.inf:
        return {"alpha": alpha}
    gradient_creators = {
        "creators": "gradient",
        "payment": sampler.sample_choice([("exposure", 1), ("engagement", 1)]),
        "choice_temperature": sampler.sample_log_uniform(0.07, 0.4),
        "payment_weights": sampler.sample_log_uniform(0.05, 1) * sizes.item_count / sizes.user_count,
    }
    models: list[tuple[dict[str, Any], float]] = [
        ({}, 9),
        ({"audience": "shown"}, 2),
        ({"audience": "clicked"}, 0.5),
        ({"exposure_temperature": sampler.sample_log_uniform(0.05, 0.5)}, 2),
        ({"creators": "drawn", "cost_spread": sampler.sample_log_uniform(1.5, 5)}, 3),
        (gradient_creators, 1),
    ]
    options = sampler.sample_choice(models) | {"alpha": alpha}
    if sampler.sample_bool(0.15):
        options["alpha"] = alpha * sampler.sample_normal(sizes.item_count).exp().numpy()
    if sampler.sample_bool(0.15):
        options["exit_threshold"] = sampler.sample_log_uniform(0.03, 0.25)
        options["entry_rate"] = 0.3 * sampler.sample_bool(0.3)
    return options


def _sample_user_options(sampler: _ParameterSampler, sizes: _Sizes, regime: str) -> dict[str, Any]:
    feedback = sampler.sample_choice([("sample", 6), ("shown", 1.5), ("clicks", 2.5)])
    options: dict[str, Any] = {"feedback": "sample" if regime == "paper" else feedback}
    if options["feedback"] == "clicks":
        options["position_bias"] = sampler.sample_log_uniform(0.75, 1)
    elif sampler.sample_bool(0.6):
        options["label_noise"] = sampler.sample_log_uniform(0.02, 0.25)
    if options["feedback"] == "sample" and regime == "sparse":
        options["labels_per_user"] = sampler.sample_integer(2, 8)
    elif options["feedback"] == "sample":
        min_fraction = 0.12 if sampler.sample_bool(0.3) else 0.6
        options["labels_per_user"] = round(
            sizes.candidate_count * sampler.sample_log_uniform(min_fraction, 1)
        )
    if regime == "mixed" and sampler.sample_bool(0.2):
        options["drift_rate"] = sampler.sample_log_uniform(0.03, 0.4)
    return options
