"""Output locks, atomic writes and the file hash."""

import errno
import os
import subprocess
import sys
import zipfile

import pytest

from perfrec_env.files import atomic_write, compute_file_hash, lock_output_directory, lock_output_file

LOCK_HOLDER_SCRIPT = """
import runpy, sys
files = runpy.run_path(sys.argv[1])
with files[sys.argv[2]](sys.argv[3]), files["atomic_write"](sys.argv[4]) as temporary_path:
    temporary_path.write_text("half")
    print(flush=True)
    sys.stdin.read()
"""


def list_names(directory):
    return sorted(path.name for path in directory.rglob("*"))


@pytest.mark.parametrize(
    ("lock", "file"), [(lock_output_file, "out"), (lock_output_directory, "out/table.csv")]
)
def test_lock_excludes_other_processes_until_its_owner_is_killed(lock, file, tmp_path):
    output_path = tmp_path / "out"
    module = sys.modules[lock.__module__].__file__
    command = [sys.executable, "-c", LOCK_HOLDER_SCRIPT, module, lock.__name__, output_path, tmp_path / file]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        before = list_names(tmp_path)
        with pytest.raises(FileExistsError, match=r"Another command is writing .*out"), lock(output_path):
            pass
        assert list_names(tmp_path) == before
        process.kill()
    assert not [name for name in list_names(tmp_path) if name.startswith(".")]
    with lock(output_path), atomic_write(tmp_path / file) as temporary_path:
        temporary_path.write_text("complete")
    assert list_names(tmp_path) == file.split("/")
    assert (tmp_path / file).read_text() == "complete"


def test_existing_output_is_protected_unless_resumed_or_overwritten(tmp_path):
    (tmp_path / ".DS_Store").touch()
    with lock_output_directory(tmp_path):
        (tmp_path / "run.json").write_text("mine")
    for lock in (
        lock_output_directory(tmp_path),
        lock_output_directory(tmp_path, "train.json"),
        lock_output_directory(tmp_path / "run.json"),
        lock_output_file(tmp_path / "run.json"),
        lock_output_file(tmp_path, overwrite=True),
    ):
        with pytest.raises(FileExistsError), lock:
            pass
    with lock_output_directory(tmp_path, "run.json"), lock_output_file(tmp_path / "run.json", overwrite=True):
        pass
    assert list_names(tmp_path) == [".DS_Store", "run.json"]


@pytest.mark.parametrize("lock", [lock_output_file, lock_output_directory])
def test_failure_inside_a_lock_leaves_no_directories(lock, tmp_path):
    with pytest.raises(KeyboardInterrupt), lock(tmp_path / "a" / "b" / "out"):
        raise KeyboardInterrupt
    assert list_names(tmp_path) == []


@pytest.mark.parametrize("lock", [lock_output_file, lock_output_directory])
def test_unwritable_path_raises_before_the_block_runs(lock, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match=r"file.+out'"), lock(tmp_path / "file" / "out"):
        pytest.fail("The work began.")


def test_a_failed_write_names_the_file_and_keeps_the_old_one(tmp_path):
    (tmp_path / "table.csv").write_text("old")
    disk_full_error = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    with pytest.raises(OSError, match=r"space.*table\.csv'"), atomic_write(tmp_path / "table.csv"):
        raise disk_full_error
    with pytest.raises(FileNotFoundError, match="weights"), atomic_write(tmp_path / "table.csv"):
        (tmp_path / "weights").read_bytes()
    assert list_names(tmp_path) == ["table.csv"]
    assert (tmp_path / "table.csv").read_text() == "old"


def test_file_hash_is_sha256_for_files_and_zip_members(tmp_path):
    (tmp_path / "text").write_text("abc")
    with zipfile.ZipFile(tmp_path / "archive.zip", "w") as archive:
        archive.writestr("text", "abc")
    expected = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    assert compute_file_hash(tmp_path / "text") == expected
    assert compute_file_hash(zipfile.Path(tmp_path / "archive.zip", "text")) == expected
