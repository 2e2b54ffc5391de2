import math
import pickle
import pydoc
import re
from pathlib import Path
from typing import Annotated, TypedDict

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import data_equivalence

import perfrec_agents
from env_helpers import create_reset_env, sample_action
from perfrec_env import Behaviour, Option, PerformativeRecEnv, World
from perfrec_env.dynamics.behaviours import (
    CANDIDATE_LIST_BEHAVIOURS,
    FULL_CATALOG_BEHAVIOURS,
    get_behaviour_options,
)
from perfrec_env.dynamics.rule_options import RuleOptions
from perfrec_env.envs.options import EnvOptions
from perfrec_env.options import get_declared_options


def test_every_option_is_in_the_help_and_in_the_docs():
    help_text = pydoc.render_doc(PerformativeRecEnv)
    pages = "".join(page.read_text("utf-8") for page in (Path(__file__).parents[3] / "docs").glob("*.md"))
    for name, option in get_declared_options(EnvOptions).items():
        assert f"`{name}={option.default!r}`: " in help_text
        assert re.search(rf"`{name}[`=]", pages), name
    for behaviour_class in (*CANDIDATE_LIST_BEHAVIOURS, *FULL_CATALOG_BEHAVIOURS):
        assert get_behaviour_options(behaviour_class).keys() <= get_declared_options(RuleOptions).keys()


@pytest.mark.parametrize("options", [{"horizon": 10**9}, {"graph": "blocks", "swaps": 10**9}])
def test_count_above_its_limit_raises(options):
    with pytest.raises(ValueError, match="at most 1,000,000"):
        PerformativeRecEnv(**options)


def test_a_release_of_movielens_is_an_option_of_its_id():
    with pytest.raises(ValueError, match=r"Unknown release 'ml-1k'.*ml-1m"):
        gym.make("perfrec/MovieLens-v0", release="ml-1k")


def test_a_spec_with_arrays_and_a_path_survives_json(tmp_path):
    World.synthetic(n_items=10).save(tmp_path / "a.world")
    env = gym.make("perfrec/World-v0", world=tmp_path / "a.world", alpha=np.linspace(0, 1, 10), k=np.int64(2))
    reference_env = gym.make(EnvSpec.from_json(env.spec.to_json()))
    env.reset(seed=0)
    reference_env.reset(seed=0)
    assert data_equivalence(env.step(sample_action(env)), reference_env.step(sample_action(env)), exact=True)


def test_a_snapshot_replays_exactly_any_number_of_times():
    env = create_reset_env(
        preset="SyntheticTopK", n_users=9, horizon=2, feedback="clicks", exit_threshold=0.4
    )
    env.step(sample_action(env))
    snapshot = env.get_state()
    expected = (env.step(sample_action(env)), env.reset())
    for _ in range(2):
        env.set_state(snapshot)
        assert data_equivalence((env.step(sample_action(env)), env.reset()), expected, exact=True)
    with pytest.raises(ValueError, match="must come from this env"):
        create_reset_env().set_state(snapshot)


def test_a_built_in_agent_gives_scores_where_the_env_takes_them():
    envs = [PerformativeRecEnv(preset="SyntheticTopK", action=action) for action in ("embeddings", "scores")]
    infos = [env.step(perfrec_agents.make("centered", env).act(env.reset(seed=0)[0]))[4] for env in envs]
    assert infos[0]["ndcg_before"] == pytest.approx(infos[1]["ndcg_before"])


@pytest.mark.parametrize(
    "options",
    [
        {"exit_rate": 0.9},
        {"position_bias": 0.1},
        {"boredom_threshold": 2},
        {"publish_rate": 0.5},
        {"cost_spread": 2},
        {"labels_per_user": 2, "feedback": "shown"},
        {"diversity_weight": 2, "reward": "coverage"},
    ],
)
def test_option_without_effect_raises(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} has no meaning"):
        gym.make("perfrec/Tiny-v0", **options)


def test_option_that_disables_its_behaviour_is_accepted():
    class NoiseOptions(TypedDict, total=False):
        jitter: Annotated[float, Option(0.1, "The size of the noise.")]

    class Noise(Behaviour):
        options: NoiseOptions

        def is_on(self):
            return self.options["jitter"] > 0

    assert PerformativeRecEnv(behaviours=[Noise], jitter=0).rules.options["jitter"] == 0


@pytest.mark.parametrize(
    "options",
    [{"k": 10**30}, {"diversity_weight": 1e39}, {"relevance_weight": 10**400}, {"alpha": [math.nan] * 50}],
)
def test_extreme_value_raises(options):
    with pytest.raises(ValueError, match="is not allowed"):
        PerformativeRecEnv(**options)


def test_options_are_read_only_also_after_pickling():
    options = pickle.loads(pickle.dumps(PerformativeRecEnv(drift_rate=0.3).rules.options))
    with pytest.raises(TypeError, match="read-only"):
        options["drift_rate"] = 5
    with pytest.raises(TypeError, match="read-only"):
        options.update(drift_rate=5)
    assert options["drift_rate"] == 0.3


@pytest.mark.parametrize("name", ["relevance", "coverage", "clicks"])
def test_any_metric_can_be_the_reward(name):
    env = create_reset_env(preset="SyntheticTopK", n_users=9, reward=name)
    _, reward, _, _, info = env.step(sample_action(env))
    assert reward == pytest.approx(env.extra_metrics(name)[name])
    assert reward == pytest.approx(info["user_rewards"].mean())
    assert reward > 0


def test_user_metrics_average_to_the_info():
    env = create_reset_env(preset="Clicks")
    _, reward, _, _, info = env.step(sample_action(env))
    means = {name: values.mean() for name, values in env.get_user_metrics().items()}
    expected = {name: info[name] for name in ("ndcg", "diversity", "relevance", "clicks")}
    assert means == pytest.approx(expected | {"reward": reward})
    with pytest.raises(ValueError, match="no value for each user"):
        env.get_user_metrics("coverage")
