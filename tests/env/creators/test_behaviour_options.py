"""The options of the built-in behaviours: those without an effect are rejected, and extremes are safe."""

import math

import numpy as np
import pytest
import torch

import perfrec_env
from env_helpers import create_reset_env
from oracle import create_ragged_world
from perfrec_env.dynamics.behaviours import CANDIDATE_LIST_BEHAVIOURS, get_behaviour_options
from perfrec_env.dynamics.rules import get_option_table

INVALID_OPTIONS = [
    ({"payment": "engagement"}, "payment has no .*creators="),
    ({"creators": "follow_audience", "payment": "backward"}, "payment has no"),
    ({"creators": "menu", "creator_rate": 1}, "creator_rate has no .*creators="),
    ({"creators": "gradient", "audience": "shown"}, "audience has no"),
    ({"creators": "gradient", "choice_temperature": 0}, "choice_temperature=0"),
    ({"creators": "menu", "payment": "log_sum_exp", "choice_temperature": "linear"}, "log_sum_exp.*linear"),
    ({"welfare_kind": "log_sum_exp", "choice_temperature": "linear"}, "log_sum_exp.*linear"),
    ({"creators": perfrec_env.best_response, "exposure_temperature": 1}, "exposure_temperature has no"),
    ({"feedback": "clicks", "label_noise": 1}, "label_noise has no .*feedback="),
    ({"feedback": "shown", "labels_per_user": 3}, "labels_per_user has no"),
    ({"entry_rate": 0.5}, "no creator exits"),
    ({"label_slope": 3}, "relevance_fn='sigmoid'"),
    ({"exit_rate": 0.9}, "exit_rate has no"),
    ({"boredom_threshold": 2}, "boredom_threshold has no"),
    ({"position_bias": 0.5}, "position_bias has no"),
    ({"attention": [1, 0.5]}, "attention has no effect"),
    (
        {"creators": "menu", "payment": "backward", "welfare_kind": "ranked", "choice_temperature": 1},
        "choice_temperature has no effect",
    ),
    ({"creators": "bandit", "creator_exploration": 1, "creator_rate": 2}, "creator_rate has no effect"),
    ({"boredom": True, "boredom_threshold": 6, "k": 1}, "boredom has no effect"),
    ({"creators": "gradiant"}, "Did you mean 'gradient'"),
    ({"choice_temperature": "liner"}, "Did you mean 'linear'"),
    ({"choice_temperature": [1, 2]}, r"\(200,\) for one per user"),
    ({"choice_temperature": 1e-9}, "Pass 0, or at least 1e-06"),
    ({"choice_top_k": [1.5] * 200}, "whole numbers|integers"),
    ({"menu": [[1, 0, 0]]}, "2 features"),
    ({"menu": [[0, 0]]}, "all zeros"),
    ({"welfare_kind": "ranked", "attention": [0.5, 1]}, "non-increasing"),
    ({"welfare_kind": "ranked", "attention": [0, 0]}, "starts above 0"),
    ({"creators": "bandit", "creator_steps": 10**9}, "at most 1,000,000"),
]


@pytest.mark.parametrize(("options", "message"), INVALID_OPTIONS)
def test_invalid_option_is_rejected_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        create_reset_env(**options)


OPTION_TABLE = get_option_table({})
PAID_MODELS = [
    {"creators": creators, "payment": payment}
    for creators in ("gradient", "better_response", "menu", "bandit")
    for payment in ("exposure", "engagement", "log_sum_exp", "backward")
]
OTHER_MODELS = [{"creators": creators} for creators in ("best_response", "follow_audience", "drawn")]
SMALLEST_POSITIVE = {"choice_temperature": 1e-6}


def get_numeric_options(behaviour_class):
    declared = get_behaviour_options(behaviour_class)
    return [name for name, option in declared.items() if {int, float} & set(option.types)]


NUMERIC_OPTIONS = sorted({name for cls in CANDIDATE_LIST_BEHAVIOURS for name in get_numeric_options(cls)})


@pytest.mark.parametrize("name", NUMERIC_OPTIONS)
def test_every_numeric_option_has_finite_limits(name):
    assert math.isfinite(OPTION_TABLE[name].minimum)
    assert math.isfinite(OPTION_TABLE[name].maximum)


def sample_extreme_options(rng, model):
    """Switch on every behaviour that combines with `model`, with each numeric option at a random limit."""
    options = model | {"feedback": rng.choice(["sample", "shown", "clicks"]).item(), "boredom": True}
    for behaviour_class in CANDIDATE_LIST_BEHAVIOURS:
        selector = behaviour_class.selected_by
        if selector is None or options.get(selector[0]) == selector[1]:
            for name in get_numeric_options(behaviour_class):
                option = OPTION_TABLE[name]
                limits = [option.minimum or SMALLEST_POSITIVE.get(name, 1e-300), option.maximum]
                options[name] = (
                    limits[rng.integers(2)] if float in option.types else max(1, int(limits[rng.integers(2)]))
                )
    if "creator_steps" in options:
        options["creator_steps"] = 2  # The maximum only bounds the running time.
    if options.get("creator_exploration") == 1:
        del options["creator_rate"]
    if model.get("payment") == "backward":
        options["attention"] = [OPTION_TABLE["attention"].maximum, 0]
    elif model.get("payment") != "log_sum_exp" and rng.random() < 0.25:
        options["choice_temperature"] = "linear"
    if model["creators"] in ("menu", "bandit"):
        options["menu"] = [[OPTION_TABLE["menu"].maximum, OPTION_TABLE["menu"].minimum, 0], [0, 0, 1e-30]]
    options["alpha"] = [0, 1e-300, 1e30, 1e300, math.inf][rng.integers(5)]
    options["ranker"] = rng.choice(["top_k", "mmr"]).item()
    return options


@pytest.mark.parametrize("model", PAID_MODELS + 4 * OTHER_MODELS, ids=lambda model: "-".join(model.values()))
def test_extreme_options_give_finite_results_and_unit_features(model, request):
    rng = np.random.default_rng(list(request.node.name.encode()))
    for _ in range(4):
        options = sample_extreme_options(rng, model)
        world = create_ragged_world(rng)
        env = create_reset_env(world, k=2, **options)
        for _ in range(3):
            observation, reward, _, _, info = env.step(rng.normal(size=env.action_space.shape))
        results = [reward, *observation.values(), *info.values(), *env.extra_metrics().values()]
        assert all(np.isfinite(value).all() for value in [*results, env.creator_utilities()]), options
        assert observation in env.observation_space, options
        assert np.linalg.norm(observation["item_features"], axis=-1) == pytest.approx(1, abs=1e-5), options
        expected_norms = np.linalg.norm(world.preferences, axis=-1)
        assert torch.linalg.norm(env.state.preferences, dim=-1).numpy() == pytest.approx(
            expected_norms, rel=1e-4
        )
