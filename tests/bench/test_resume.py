"""Custom code runs again unless `resume` is given. Built-in agents are always resumed."""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file

import perfrec_agents
from perfrec_bench import Entry, Plan, Scenario, load_results, run

OPTIONS = {"n_users": 4, "n_items": 8, "n_candidates": 5, "k": 2, "horizon": 2}
SCENARIO = Scenario("small", "perfrec/Synthetic-v0", OPTIONS)
FACTORY_SOURCE = """
import glob, os
import numpy as np
from safetensors.numpy import load_file

def make(env):
    sign = {expression}
    return lambda observation: np.ones((4, 2)) * (sign if observation["progress"] > 0 else 1)
"""


@pytest.fixture(autouse=True)
def project_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("my_policy", None)


def write_factory(expression):
    Path("my_policy.py").write_text(FACTORY_SOURCE.format(expression=expression))
    sys.modules.pop("my_policy", None)  # As in a new command.


def run_agents(*agents, out="out", seeds=range(2), scenario=SCENARIO, workers=1, resume=False):
    """Return the results, and the number of jobs that ran."""
    updates = []
    entries = [Entry(agent if isinstance(agent, str) else "custom", agent) for agent in agents]
    plan = Plan([scenario], entries, seeds, block=1)
    results = run(plan, out, workers, progress=lambda *update: updates.append(update), resume=resume)
    return results, len(updates) - 1


@pytest.mark.parametrize(
    ("expression", "workers"),
    [
        ("load_file('weights.safetensors')['sign']", 1),
        ("np.load(max(glob.glob('checkpoint*.npy')))", 1),
        ("float(os.environ['SIGN'])", 1),
        ("float(os.environ['SIGN'])", 2),
        ("__import__('helper').SIGN", 2),
    ],
)
def test_changed_inputs_give_new_scores(expression, workers, monkeypatch, capsys):
    def write_inputs(sign, step):
        save_file({"sign": np.array([sign])}, "weights.safetensors")
        np.save(f"checkpoint{step}.npy", sign)
        Path("helper.py").write_text(f"SIGN = {sign:+}\n")
        monkeypatch.setenv("SIGN", str(sign))

    write_factory(expression)
    write_inputs(1, step=1)
    old_results, _ = run_agents("my_policy:make", "random", workers=workers)
    write_inputs(-1, step=2)
    new_results, job_count = run_agents("my_policy:make", "random", workers=workers)
    assert job_count == 2
    assert new_results["relevance"][1] < old_results["relevance"][1] - 0.1
    assert str(Path("out/replaced/1")) in capsys.readouterr().err
    pd.testing.assert_frame_equal(load_results("out/replaced/1"), old_results[:4])


def test_resume_runs_only_the_missing_jobs():
    write_factory("1")
    run_agents("my_policy:make")
    assert run_agents("my_policy:make", resume=True)[1] == 0
    assert run_agents("my_policy:make", seeds=range(3), resume=True)[1] == 1
    assert not Path("out/replaced").exists()


def test_a_factory_made_of_built_in_code_runs_again():
    factory = partial(perfrec_agents.make, "centered")
    run_agents(factory)
    assert run_agents(factory)[1] == 2


def test_resume_does_not_reuse_results_of_another_source_file():
    write_factory("+1")
    old_results, _ = run_agents("my_policy:make")
    write_factory("-1")
    new_results, job_count = run_agents("my_policy:make", resume=True)
    assert job_count == 2
    assert not new_results.equals(old_results)


def test_stored_seeds_and_scenarios_of_an_entry_run_again_with_it(monkeypatch):
    other_scenario = Scenario("other", SCENARIO.env, OPTIONS | {"alpha": 2})
    write_factory("float(os.environ['SIGN'])")
    for out, first_sign in [("out", "1"), ("expected", "-1")]:
        monkeypatch.setenv("SIGN", first_sign)
        run_agents("my_policy:make", out=out)
        run_agents("my_policy:make", out=out, scenario=other_scenario)
        monkeypatch.setenv("SIGN", "-1")
        results, job_count = run_agents("my_policy:make", out=out, seeds=[2])
        assert set(results["seed"]) == {2}
        assert job_count == 5
    pd.testing.assert_frame_equal(load_results("out"), load_results("expected"))


def test_an_entry_that_is_not_named_is_left_alone():
    write_factory("1")
    run_agents("my_policy:make")
    assert run_agents("random")[1] == 2
    assert set(load_results("out")["agent"]) == {"my_policy:make", "random"}


def test_results_without_a_manifest_are_not_reused_for_custom_code():
    write_factory("1")
    run_agents("my_policy:make", "random")
    Path("out/run.json").unlink()
    assert run_agents("my_policy:make", "random")[1] == 2


def test_custom_code_in_a_scenario_reruns_every_agent(capsys):
    signs = [1]

    def move_items(state, embeddings, rules):
        return state.features * signs[0]

    scenario = Scenario("small", SCENARIO.env, OPTIONS | {"creators": move_items})
    old_results, _ = run_agents(
        "centered", "random", lambda env: lambda _: np.ones((4, 2)), scenario=scenario
    )
    signs[0] = -1
    new_results, job_count = run_agents("centered", scenario=scenario)
    assert job_count == 4
    assert not new_results.equals(old_results[:4])
    # A factory that was passed as an object can't be rebuilt.
    assert set(load_results("out")["agent"]) == {"centered", "random"}
    assert "custom on small is removed from this run" in capsys.readouterr().err
    pd.testing.assert_frame_equal(load_results("out/replaced/1"), old_results)


@pytest.mark.usefixtures("no_pictures")
def test_failing_code_never_shows_its_old_score(perfrec):
    arguments = ["benchmark", "--agents=my_policy:make", "--set=n_users=4", "--set=n_features=2"]
    arguments += ["--seeds=1", "--workers=1", "--out=out"]
    write_factory("1")
    assert perfrec(*arguments).status == 0
    write_factory("None")
    assert perfrec(*arguments).status == 1
    assert not Path("out/leaderboard.md").exists()
    write_factory("-1")
    assert perfrec(*arguments).status == 0
