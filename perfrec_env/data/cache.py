"""The cache directory for downloads and built worlds, and the digests that serve as its keys."""

import hashlib
import json
import os
import zipfile
import zlib
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import pooch

from perfrec_env.data.dataset import Dataset
from perfrec_env.data.tables.sources import File
from perfrec_env.files import compute_file_hash

_LARGE_FILE_BYTES = 50_000_000


def get_cache_directory() -> Path:
    """Return `$PERFREC_CACHE`, or else the system's cache directory."""
    return Path(os.environ.get("PERFREC_CACHE") or pooch.os_cache("perfrec")).expanduser()


def identify_file(file: File) -> list[str]:
    """Return a file's name, which the build log mentions, and the hash of its bytes."""
    if isinstance(file, Path) and file.stat().st_size > _LARGE_FILE_BYTES:
        return [file.name, _get_cached_hash(file)]
    return [file.name, _hash_file(file)]


def identify_dataset(data: Dataset) -> list[object]:
    """Return JSON values that identify a data set that was read from memory."""
    catalog = data.catalog
    pair_sets = [data.pairs] if data.lists is None else [data.pairs, data.lists]
    matrices = [matrix for pairs in pair_sets for matrix in (pairs.positive, pairs.negative)]
    arrays = [
        catalog.features,
        catalog.coordinates,
        *(matrix.indptr for matrix in matrices),
        *(matrix.indices for matrix in matrices),
    ]
    return [
        [catalog.ids, catalog.feature_names, [pairs.user_ids for pairs in pair_sets], asdict(data.log)],
        [None if array is None else hashlib.sha256(array.tobytes()).hexdigest() for array in arrays],
    ]


def _hash_file(file: File) -> str:
    try:
        return compute_file_hash(file)
    except (zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{file} is corrupt ({error}). Download it again.") from None


def _get_cached_hash(file: Path) -> str:
    """Hash a large file once, and reuse the hash until the file's metadata changes."""
    status = file.stat()
    state = [str(file.resolve()), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    hash_path = get_cache_directory() / "digests" / compute_digest(state)
    with suppress(OSError):
        if len(file_hash := hash_path.read_text()) == 2 * hashlib.sha256().digest_size:
            return file_hash
    file_hash = _hash_file(file)
    with suppress(OSError):
        hash_path.parent.mkdir(parents=True, exist_ok=True)
        hash_path.write_text(file_hash)
    return file_hash


def compute_digest(value: object) -> str:
    """Return 32 hexadecimal digits that identify a JSON value."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]
