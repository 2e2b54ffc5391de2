"""File helpers: atomic writes, locks on output paths, and the file hash.

The operating system releases a lock when its process ends. A process that is killed can leave a
`*.perfrec-lock` or `*.perfrec-partial` file behind, which the next lock on the same path removes.
"""

import glob
import hashlib
import os
import shutil
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import BufferedIOBase
from pathlib import Path
from typing import cast

from filelock import FileLock, Timeout

_LOCK_SUFFIX = ".perfrec-lock"
_PARTIAL_SUFFIX = ".perfrec-partial"
_DIRECTORY_LOCK_NAME = f"in-use{_LOCK_SUFFIX}"
_RANDOM_TAG_LENGTH = 8


def compute_file_hash(path: Path | zipfile.Path) -> str:
    """Return the SHA-256 of a file, or of a member of a zip archive, as 64 hex digits."""
    with path.open("rb") as stream:
        return hashlib.file_digest(cast(BufferedIOBase, stream), "sha256").hexdigest()


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Write a file or directory atomically.

    Args:
        path: The destination. Missing parent directories are created.

    Yields:
        A temporary path next to `path`. What the block writes there replaces `path` if the block succeeds,
        and is deleted otherwise.
    """
    target_path = Path(path)
    random_tag = uuid.uuid4().hex[:_RANDOM_TAG_LENGTH]
    temporary_path = target_path.with_name(f"{target_path.name}.{random_tag}{_PARTIAL_SUFFIX}")
    with _attribute_errors_to(target_path, temporary_path):
        target_path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary_path
            for file_path in filter(Path.is_file, [temporary_path, *temporary_path.rglob("*")]):
                with file_path.open("rb+") as stream:
                    os.fsync(stream.fileno())
            temporary_path.replace(target_path)
        finally:
            _delete_recursively(temporary_path)


@contextmanager
def lock_output_file(
    path: str | os.PathLike[str], overwrite: bool = False, flag: str = "--overwrite"
) -> Iterator[Path]:
    """Lock an output file against other commands. The block should contain the computation and the write.

    Args:
        path: The output file.
        overwrite: Whether an existing file may be replaced.
        flag: The command-line flag that sets `overwrite`, for the error message.

    Yields:
        `path` as a `Path`.

    Raises:
        FileExistsError: If `path` is a directory, is locked, or exists and `overwrite` is false.
        OSError: If `path` can't be written.
    """
    target_path = Path(path)
    if target_path.is_dir():
        raise FileExistsError(f"{target_path} is a directory. Name a file.")
    with _hold_lock(target_path, target_path.with_name(target_path.name + _LOCK_SUFFIX)):
        if target_path.exists() and not overwrite:
            raise FileExistsError(
                f"{target_path} exists. Choose another --out, or pass {flag} to replace it."
            )
        pattern = f"{glob.escape(target_path.name)}.{'?' * _RANDOM_TAG_LENGTH}{_PARTIAL_SUFFIX}"
        for partial_path in target_path.parent.glob(pattern):
            _delete_recursively(partial_path)
        yield target_path


@contextmanager
def lock_output_directory(path: str | os.PathLike[str], resume_if: str | None = None) -> Iterator[Path]:
    """Lock an output directory against other commands, creating it if necessary.

    Args:
        path: The output directory. It must be empty apart from dot files, unless `resume_if` matches.
        resume_if: A glob pattern. If a file in the directory matches, the contents are the caller's own.

    Yields:
        `path` as a `Path`.

    Raises:
        FileExistsError: If `path` is a file, is locked, or has other contents.
        OSError: If `path` can't be written.
    """
    directory = Path(path)
    in_use_message = f"{directory} is already in use. Choose a new or empty directory."
    if directory.exists() and not directory.is_dir():
        raise FileExistsError(in_use_message)
    with _hold_lock(directory, directory / _DIRECTORY_LOCK_NAME):
        has_contents = any(map(is_output_file, directory.iterdir()))
        can_resume = resume_if and any(directory.glob(resume_if))
        if has_contents and not can_resume:
            raise FileExistsError(in_use_message)
        for partial_path in list(directory.rglob(f"*{_PARTIAL_SUFFIX}")):
            # A subdirectory with its own lock may belong to a running command.
            subdirectories = partial_path.relative_to(directory).parents[:-1]
            if not any((directory / name / _DIRECTORY_LOCK_NAME).exists() for name in subdirectories):
                _delete_recursively(partial_path)
        yield directory


def is_output_file(path: Path) -> bool:
    """Return whether `path` is content, and not a lock, a temporary file or a dot file."""
    return not path.name.startswith(".") and path.suffix not in (_LOCK_SUFFIX, _PARTIAL_SUFFIX)


@contextmanager
def _hold_lock(target_path: Path, lock_path: Path) -> Iterator[None]:
    """Hold the lock file, then remove it and any directory that was created for it and is still empty."""
    with ExitStack() as cleanup:
        with _attribute_errors_to(target_path, lock_path):
            missing_directories = [parent for parent in lock_path.parents if not parent.exists()]
            for directory in reversed(missing_directories):
                cleanup.callback(_try_remove, directory)
            lock_path.parent.mkdir(parents=True, exist_ok=True)
            try:
                cleanup.enter_context(FileLock(lock_path, blocking=False))
            except Timeout:
                raise FileExistsError(
                    f"Another command is writing {target_path}. Wait for it, or choose another --out."
                ) from None
            # Removed before it is released, so that it can't be another process's lock by then.
            cleanup.callback(_try_remove, lock_path)
        yield


def _delete_recursively(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _try_remove(path: Path) -> None:
    """Remove a file or an empty directory, ignoring errors."""
    with suppress(OSError):
        if path.is_dir():
            path.rmdir()
        else:
            path.unlink()


@contextmanager
def _attribute_errors_to(target_path: Path, auxiliary_path: Path) -> Iterator[None]:
    """Make an `OSError` about a temporary or lock file name `target_path`, which the user chose."""
    try:
        yield
    except OSError as error:
        related_paths = [None, auxiliary_path, auxiliary_path.absolute(), *auxiliary_path.parents]
        if error.errno is None or str(error.filename) not in map(str, related_paths):
            raise
        renamed_error = OSError(error.errno, error.strerror, str(target_path))
        renamed_error.add_note(
            "It could not be written. Check the free space and permissions, or choose another path."
        )
        raise renamed_error from error
