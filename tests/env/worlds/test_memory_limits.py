"""The estimate of an env's memory, and the limits that it is compared with."""

import subprocess
import sys

import gymnasium as gym
import pytest

from perfrec_env.worlds import memory_limits

CGROUP_V2_FILES = {
    "memory.max": "500000000",
    "memory.current": "400000000",
    "memory.stat": "inactive_file 100000000",
}
CGROUP_V1_FILES = {
    "memory.limit_in_bytes": "500000000",
    "memory.usage_in_bytes": "400000000",
    "memory.stat": "total_inactive_file 100000000",
}


@pytest.mark.parametrize(
    ("line", "directory", "files"),
    [
        ("0::/", "", CGROUP_V2_FILES),
        ("0::/job/step", "job", CGROUP_V2_FILES),
        ("4:memory:/docker/abc", "memory", CGROUP_V1_FILES),
    ],
    ids=["container", "limit on a parent", "version 1"],
)
def test_cgroup_limit_is_respected(tmp_path, monkeypatch, line, directory, files):
    texts = {"proc/self/cgroup": line, "sys/fs/cgroup/job/step/memory.max": "max"}
    texts |= {f"sys/fs/cgroup/{directory}/{name}": text for name, text in files.items()}
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(memory_limits, "_FILESYSTEM_ROOT", tmp_path)
    gym.make("perfrec/SyntheticTopK-v0", n_users=1e4)
    with pytest.raises(ValueError, match=r"0\.2 GB is available"):
        gym.make("perfrec/SyntheticTopK-v0", n_users=1e5)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory as Linux reports it")
def test_estimate_exceeds_the_measured_peak():
    program = """
import re, gymnasium, perfrec_env
def read_peak_bytes():
    return 1024 * int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
before = read_peak_bytes()
env = gymnasium.make("perfrec/SyntheticTopK-v0", n_users=40_000, n_items=4000, n_features=24)
for _ in range(2):
    result = env.reset()
    for _ in range(3):
        result = env.step(env.action_space.sample())
print(read_peak_bytes() - before)
"""
    used_bytes = int(subprocess.check_output([sys.executable, "-c", program]))
    assert used_bytes < memory_limits.estimate_memory(40_000, 4000, 24, 40) < 2.5 * used_bytes
