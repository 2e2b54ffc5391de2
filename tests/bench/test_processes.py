"""Worker processes isolate custom code, end with the command, and do not change the results."""

import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

import pandas as pd
import psutil
import pytest

from perfrec_bench import Entry, Plan, RunFailed, Scenario, load_results, run

pytestmark = pytest.mark.usefixtures("own_policies", "working_directory")
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="calls the C library's sleep")

ENV_ID = "perfrec/SyntheticTopK-v0"
OPTIONS = {"n_users": 10, "horizon": 2}
AGENTS = ["own_policies:hang_on_request", "own_policies:make_global_rng_policy", "strategic"]


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def in_process_results(own_policies, working_directory):
    return run(create_plan(*AGENTS), "in-process", workers=1)


def create_plan(*agents, seeds=range(3)):
    return Plan([Scenario(ENV_ID, ENV_ID, OPTIONS)], [Entry(name, name) for name in agents], seeds, block=2)


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_workers_match_one_process_even_when_a_policy_crashes(in_process_results):
    with pytest.raises(RunFailed, match=r"crash_process failed .* died with exit code 3") as error:
        run(create_plan(*AGENTS, "own_policies:crash_process"), "out", workers=2)
    pd.testing.assert_frame_equal(error.value.results, in_process_results, check_exact=True)


def test_a_single_job_of_custom_code_runs_in_a_worker():
    with pytest.raises(RunFailed, match="process died"):
        run(create_plan("own_policies:crash_process", seeds=[0]), "out")


def test_a_crash_on_import_fails_that_entry_only(tmp_path, monkeypatch):
    Path("crashing_module.py").write_text("import os\nos._exit(3)\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(RunFailed, match=r"crashing_module:make failed .* process died") as error:
        run(create_plan("random", "crashing_module:make"), "out", workers=2)
    assert set(error.value.results["agent"]) == {"random"}


def test_an_import_error_in_a_worker_is_raised_before_anything_is_written():
    with pytest.raises(ValueError, match=r"^Can't import the agent 'own_policies:absent'"):
        run(create_plan("random", "own_policies:absent"), "out", workers=2)
    assert not Path("out").exists()


def test_a_factory_that_cannot_be_pickled_fails_alone():
    lock = threading.Lock()
    entries = [Entry("random", "random"), Entry("locked", lambda env: lock)]
    with pytest.raises(RunFailed, match=r"locked failed .* can't be sent to a worker") as error:
        run(replace(create_plan("random"), entries=entries), "out", workers=2)
    assert set(error.value.results["agent"]) == {"random"}


def test_module_state_does_not_carry_over_between_seeds():
    agent = "own_policies:make_module_rng_policy"
    together = run(create_plan(agent), "together", workers=2)
    alone = run(create_plan(agent, seeds=[1]), "alone", workers=2)
    pd.testing.assert_frame_equal(together.query("seed == 1").reset_index(drop=True), alone, check_exact=True)


@pytest.mark.parametrize("workers", [1, 2])
def test_chdir_in_a_policy_does_not_move_the_results(tmp_path, workers):
    results = run(create_plan("random", "own_policies:change_directory", seeds=[0]), "out", workers)
    assert Path.cwd() == tmp_path
    pd.testing.assert_frame_equal(load_results(tmp_path / "out"), results)


@posix_only
def test_timeout_kills_a_native_hang_and_its_child():
    with pytest.raises(RunFailed, match="timed out after 2 seconds"):
        run(create_plan("own_policies:hang_in_native_code"), "out", workers=1, timeout=2)
    assert len(list(Path("out/failures").iterdir())) == 1  # The other seeds are skipped.
    wait_until(lambda: all(has_exited(int(pid)) for pid in Path("pids").read_text().split()))


def test_dask_cluster_matches_one_process(in_process_results):
    distributed = pytest.importorskip("distributed")
    addresses = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
    }
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **addresses) as cluster:
        results = run(create_plan(*AGENTS[1:]), "out", cluster=cluster.scheduler_address)
    expected = in_process_results[in_process_results["agent"] != AGENTS[0]].reset_index(drop=True)
    pd.testing.assert_frame_equal(results, expected, check_exact=True)


@posix_only
@pytest.mark.usefixtures("no_pictures")
def test_a_killed_command_leaves_no_process_and_resumes(in_process_results, perfrec):
    arguments = ["benchmark", f"--agents={','.join(AGENTS)}", "--seeds=3", "--first-seed=0", "--block=2"]
    arguments += ["--workers=2", "--out=out", *(f"--set={name}={value}" for name, value in OPTIONS.items())]
    Path("hang").touch()
    command = psutil.Popen([sys.executable, "-c", "from perfrec_bench.cli import main; main()", *arguments])
    try:
        wait_until(lambda: Path("pids").exists() and len(list(Path("out/pieces").glob("*.json"))) == 7)
        pids = [child.pid for child in command.children(recursive=True)]
        assert set(pids) > set(map(int, Path("pids").read_text().split()))
    finally:
        command.kill()
        command.wait()
    wait_until(lambda: all(map(has_exited, pids)))
    Path("hang").unlink()
    assert "own_policies:hang_on_request has not finished" in perfrec("report", "out").err
    resumed = perfrec(*arguments, "--resume")
    assert resumed.status == 0
    assert resumed.err.splitlines()[1] == "Evaluating 7/8"
    pd.testing.assert_frame_equal(load_results("out"), in_process_results, check_exact=True)
    assert not [*Path("out").rglob(".*"), *Path("out").rglob("*.perfrec-*")]


def test_help_imports_no_heavy_library():
    code = (
        "import sys, perfrec_bench.cli; print(*{'torch', 'pandas', 'matplotlib', 'numpy'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
