"""A user's factory that names several training runs."""

import sys

import gymnasium as gym
import numpy as np
import pytest

from perfrec_bench import Entry, Plan, Scenario, evaluate, run

ENV_ID = "perfrec/Tiny-v0"
FACTORY_SOURCE = """
import numpy as np

def make_policy(env, run):
    return lambda observation: np.full(env.action_space.shape, run)

make_policy.training_runs = [1, -1]
"""


def run_benchmark(agent, output_directory):
    return run(
        Plan([Scenario("tiny", ENV_ID)], [Entry("mine", agent)], seeds=[0]), output_directory, workers=1
    )


def test_each_training_run_is_evaluated_with_its_argument(tmp_path, monkeypatch):
    (tmp_path / "two_runs.py").write_text(FACTORY_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    rewards = run_benchmark("two_runs:make_policy", tmp_path / "out").groupby("run")["reward"].mean()
    make_policy = sys.modules.pop("two_runs").make_policy

    env = gym.make(ENV_ID)
    expected = {str(run): evaluate(make_policy(env, run), env, [0])["reward"].mean() for run in (1, -1)}
    assert rewards.to_dict() == pytest.approx(expected)
    assert expected["1"] != pytest.approx(expected["-1"])


@pytest.mark.parametrize("training_runs", [[], "abc", 3, ["a", "a"]], ids=repr)
def test_invalid_training_runs_are_rejected(training_runs, tmp_path):
    def make_policy(env, run):
        return lambda observation: np.ones(env.action_space.shape)

    make_policy.training_runs = training_runs
    with pytest.raises(ValueError, match="list of distinct"):
        run_benchmark(make_policy, tmp_path)
