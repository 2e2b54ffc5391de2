"""`perfrec dataset`."""

import minari
import numpy as np
import pytest
from typer.testing import CliRunner

from perfrec_agents.rl.training import make_task, train_policy
from perfrec_bench.cli import app
from perfrec_env import World

SMALL = ["--set", "n_users=6", "--set", "horizon=3"]


@pytest.fixture(autouse=True)
def use_temporary_directories(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


def run_dataset_command(*arguments):
    result = CliRunner().invoke(app, ["dataset", *arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize(
    "arguments",
    [
        ["--agent", "mmr", "--agent-set", "epochs=2", *SMALL],
        ["--agent", "centered", "--set", "action=scores", *SMALL],
        ["--agent", "true_preferences", "--world", "my.world", "--set", "horizon=3"],
        ["--agent", "ppo.safetensors", *SMALL],
    ],
    ids=lambda arguments: arguments[1],
)
def test_recovered_env_replays_each_episode_on_a_training_seed(arguments, tmp_path, monkeypatch):
    World.synthetic(0, n_users=6).save("my.world")
    train_policy(make_task(n_users=6), 0).save("ppo.safetensors")
    run_dataset_command("perfrec/logs-v0", "--episodes", "2", *arguments)
    monkeypatch.chdir(tmp_path / "minari")

    data = minari.load_dataset("perfrec/logs-v0")
    assert "perfrec/logs-v0" in minari.list_local_datasets()
    assert (data.total_episodes, data.total_steps) == (2, 6)
    assert data.storage.metadata["privileged"] == (arguments[1] == "true_preferences")
    env = data.recover_environment()
    for episode, metadata in zip(data, data.storage.get_episode_metadata([0, 1]), strict=True):
        assert metadata["seed"] >= 2**62
        env.reset(seed=int(metadata["seed"]))
        for round_index, action in enumerate(episode.actions):
            assert action in env.action_space
            observation, reward, terminated, _, info = env.step(action)
            np.testing.assert_allclose(
                episode.observations["labels"][round_index + 1], observation["labels"], atol=1e-3
            )
            assert episode.rewards[round_index] == pytest.approx(reward, abs=1e-3)
            assert episode.terminations[round_index] == terminated
            assert episode.infos["ndcg"][round_index + 1] == pytest.approx(info["ndcg"], abs=1e-3)


def test_dataset_is_written_atomically_and_never_overwritten(tmp_path):
    arguments = "logs-v0", "--agent", "random", "--episodes", "1", "--out", "sets", *SMALL
    for invalid_arguments, message in [
        (("../logs", *arguments[1:]), "not a Minari id"),
        ((*arguments, "--agent-set", "epochs=1"), "Unknown random option"),
        ((*arguments[:4], str(10**9)), "episodes"),
    ]:
        with pytest.raises(ValueError, match=message):
            run_dataset_command(*invalid_arguments)
    assert not any(tmp_path.iterdir())
    (tmp_path / "sets/logs-v0/data.01234567.perfrec-partial/killed").mkdir(parents=True)
    run_dataset_command(*arguments)
    with pytest.raises(FileExistsError, match="already in use"):
        run_dataset_command(*arguments)
    assert [path.name for path in (tmp_path / "sets/logs-v0").iterdir()] == ["data"]
    assert minari.MinariDataset("sets/logs-v0/data").total_steps == 3
