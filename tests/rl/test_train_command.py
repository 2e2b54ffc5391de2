import shlex

import pandas as pd
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from typer.testing import CliRunner

from perfrec_agents.rl.recurrent_training import RecurrentReinforce
from perfrec_agents.rl.saved import load_policy
from perfrec_bench.cli import app
from perfrec_env import World

SMALL = ["--set", "n_users=10", "--set", "horizon=2"]


def run_perfrec(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def run_suggested_benchmark(printed, out):
    """Run the benchmark that training suggests, without the slow learner."""
    _, *arguments = shlex.split(printed.splitlines()[-1].replace("strategic,", ""))
    run_perfrec(*arguments, "--seeds", 2, "--workers", 1, "--out", out)
    return pd.read_csv(out / "results.csv")


def test_runs_make_one_benchmark_entry_with_a_curve(tmp_path):
    out = tmp_path / "my ppo"
    printed = run_perfrec("train", "--out", out, "--runs", 2, "--steps", 20, "--n-envs", 4, *SMALL)

    curve = pd.read_csv(out / "curve.csv")
    assert curve.columns.tolist() == ["run", "steps", "cpu_seconds", "reward", "evaluation_reward"]
    assert curve[["run", "steps"]].to_numpy().tolist() == [
        [run, steps] for run in (0, 1) for steps in (8, 16, 24)
    ]
    assert Image.open(out / "curve.png").width > 500
    assert load_policy(out / "run-1.safetensors").settings["env"]["n_users"] == 10
    results = run_suggested_benchmark(printed, tmp_path / "results")
    assert (results["agent"] == "trained").sum() == 2 * 2 * 2  # Runs, seeds and rounds.


def test_a_world_is_split_into_disjoint_users(tmp_path):
    world = World.synthetic(0, n_users=20)
    out = tmp_path / "ppo"
    world.save(tmp_path / "all.world")
    arguments = "--world", tmp_path / "all.world", "--env", "perfrec/Synthetic-v0", "--set", "horizon=2"
    printed = run_perfrec("train", "--out", out, "--steps", 1, "--test-share", 0.25, *arguments)

    policy = load_policy(out / "run-0.safetensors")
    test_world = World.load(out / "test.world")
    assert (len(policy.users), test_world.n_users) == (15, 5)
    assert "--set horizon=2 --set preset=Synthetic" in printed
    assert "trained" in set(run_suggested_benchmark(printed, tmp_path / "results")["agent"])
    with pytest.raises(ValueError, match="trained on 15 of this world's 20 users"):
        run_perfrec(
            "benchmark", "--world", tmp_path / "all.world", "--agents", out, "--out", tmp_path / "leak"
        )


def test_knobs_v0_trains_an_entry_for_the_id_that_it_wraps(tmp_path):
    arguments = "--env", "perfrec/Knobs-v0", "--set", "env=perfrec/Synthetic-v0", *SMALL
    printed = run_perfrec("train", "--out", tmp_path / "ppo", "--steps", 1, *arguments)
    assert load_policy(tmp_path / "ppo" / "run-0.safetensors").settings["method"] == "knobs-ppo"
    results = run_suggested_benchmark(printed, tmp_path / "results")
    assert {"constant_knobs", "trained"} < set(results["agent"])
    assert set(results["env"]) == {"perfrec/Synthetic-v0"}


def test_existing_files_are_not_overwritten(tmp_path):
    (tmp_path / "run-0.safetensors").write_text("user data")
    with pytest.raises(FileExistsError, match="already in use"):
        run_perfrec("train", "--out", tmp_path)
    assert (tmp_path / "run-0.safetensors").read_text() == "user data"


def test_interrupted_training_resumes_to_the_same_files(tmp_path, monkeypatch):
    arguments = "--runs", 3, "--steps", 16, "--n-envs", 4, *SMALL
    run_update = RecurrentReinforce.run_update
    update_indices = []

    def interrupt_fourth_update(learner, index):
        update_indices.append(index)
        if len(update_indices) == 4:
            with pytest.raises(FileExistsError, match="Another command is writing"):
                run_perfrec("train", "--out", tmp_path / "resumed", *arguments)
            raise MemoryError
        return run_update(learner, index)

    def read_files(name):
        paths = [path for path in (tmp_path / name).iterdir() if path.is_file()]
        return {path.name: path.read_bytes() for path in paths if path.name != "curve.csv"}

    run_perfrec("train", "--out", tmp_path / "uninterrupted", *arguments)
    monkeypatch.setattr(RecurrentReinforce, "run_update", interrupt_fourth_update)
    with pytest.raises(MemoryError):
        run_perfrec("train", "--out", tmp_path / "resumed", *arguments)
    with pytest.raises(FileExistsError, match="other settings"):
        run_perfrec("train", "--out", tmp_path / "resumed", *arguments, "--set", "alpha=2")
    run_perfrec("train", "--out", tmp_path / "resumed", *arguments)

    assert update_indices == [0, 1, 0, 1, 1, 0, 1]
    assert read_files("resumed") == read_files("uninterrupted")
    assert pd.read_csv(tmp_path / "resumed" / "curve.csv")["run"].tolist() == [0, 0, 1, 1, 2, 2]


def test_tensorboard_log_holds_the_curve(tmp_path):
    intervals = "--eval-interval", 16, "--checkpoint-interval", 0
    run_perfrec("train", "--out", tmp_path, "--steps", 24, "--n-envs", 4, "--tensorboard", *intervals, *SMALL)
    events = EventAccumulator(str(tmp_path / "tensorboard" / "run-0")).Reload()
    curve = pd.read_csv(tmp_path / "curve.csv")
    assert [event.value for event in events.Scalars("train/reward")] == pytest.approx(list(curve["reward"]))
    assert [event.step for event in events.Scalars("eval/reward")] == [16, 24]
    assert not (tmp_path / "checkpoints").exists()


def test_a_billion_runs_are_rejected(tmp_path):
    result = CliRunner().invoke(app, ["train", "--out", str(tmp_path), "--runs", str(10**9)])
    assert (result.exit_code, "--runs" in result.output) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--env", "perfrec/Syntetic-v0"], "Did you mean 'perfrec/Synthetic-v0'"),
        (["--set", "alhpa=1"], "Did you mean 'alpha'"),
        (["--set", "world=x"], "can't be given to --set"),
        (["--test-share", "0.5"], "none to hold out"),
        (["--seed", str(2**30 - 1), "--runs", "2"], "too large"),
        (["--device", "nowhere"], "device='nowhere'"),
        (["--method", "dqn"], "Unknown method"),
        (["--set", "n_users=100000", "--set", "horizon=10000"], "GB of memory"),
    ],
)
def test_invalid_options_raise_descriptive_errors_and_write_nothing(arguments, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        run_perfrec("train", "--out", tmp_path / "out", *arguments)
    assert not any(tmp_path.iterdir())
