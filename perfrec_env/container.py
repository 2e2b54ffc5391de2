"""The file format of worlds, policies and weights: safetensors with a JSON header and a checksum.

The header is one entry of the safetensors metadata, under the key `perfrec_<file type>`.

| Format | Checksum |
|---|---|
| 3 | `sha256`, of the header and of each array's name, dtype, shape and bytes |
| 2 | Worlds: `checksum`, of arrays and header. Policies: `sha256`, of the file. Weights: of the values. |
| 1 | Worlds: `fingerprint`, of the arrays. Policies have none. |
"""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy.typing as npt
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from perfrec_env.files import atomic_write
from perfrec_env.parsing import parse_json

FORMAT_VERSION = 3

FileType = Literal["world", "policy", "weights"]
Arrays = dict[str, npt.NDArray[Any]]

_CHECKSUM_KEY = "sha256"
_REMEDIES = {
    "world": "Copy or build it again.",
    "policy": "Copy or train it again.",
    "weights": "Copy it again, or remake it with `perfrec pretrain`.",
}


class Container(NamedTuple):
    """The verified contents of a file.

    Attributes:
        header: The JSON header that was saved, with `format_version`.
        arrays: The arrays by name.
    """

    header: dict[str, Any]
    arrays: Arrays


def save_container(
    path: str | os.PathLike[str],
    file_type: FileType,
    header: Mapping[str, Any],
    arrays: Mapping[str, npt.NDArray[Any]],
) -> None:
    """Write a header and arrays atomically, with a checksum of both.

    Args:
        path: The file to write.
        file_type: What the file holds. `load_container` must ask for the same type.
        header: JSON values. The keys `format_version` and `sha256` are reserved.
        arrays: NumPy arrays by name. For a tensor, pass `tensor.numpy(force=True)`.
    """
    stored_header = json.loads(json.dumps({**header, "format_version": FORMAT_VERSION}))
    stored_arrays = {name: array.astype(array.dtype, order="C", copy=False) for name, array in arrays.items()}
    stored_header[_CHECKSUM_KEY] = _compute_checksum(stored_header, stored_arrays)
    metadata = {f"perfrec_{file_type}": json.dumps(stored_header)}
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(safetensors.numpy.save(stored_arrays, metadata))


def load_container(
    path: str | os.PathLike[str],
    file_type: FileType,
    validate_shapes: Callable[[Mapping[str, list[int]]], None] | None = None,
) -> Container:
    """Read a file of any format version, and verify its checksum.

    Args:
        path: The file to read.
        file_type: What the file must hold.
        validate_shapes: Called with each array's shape before any array is read.

    Returns:
        The header and the arrays.

    Raises:
        FileNotFoundError: If there is no file at `path`.
        ValueError: If the file is corrupt, holds another type, or has a newer format version.
    """  # noqa: DOC501
    if not Path(path).is_file():
        raise FileNotFoundError(f"There is no {file_type} file at {path}.")
    try:
        with safe_open(path, framework="numpy") as file:
            header = _parse_header(path, file_type, file.metadata())
            names = file.keys()
            if validate_shapes is not None:
                validate_shapes({name: file.get_slice(name).get_shape() for name in names})
            arrays = {name: file.get_tensor(name) for name in names}
        is_intact = _verify_checksum(Path(path), file_type, header, arrays)
    except (SafetensorError, KeyError, TypeError, AttributeError) as error:
        raise create_corrupt_file_error(path, file_type, error) from None
    if not is_intact:
        raise ValueError(f"{path} is damaged: its checksum fails. {_REMEDIES[file_type]}")
    return Container(header, arrays)


def create_corrupt_file_error(
    path: str | os.PathLike[str], file_type: FileType, cause: Exception
) -> ValueError:
    """Create the error for a file whose contents can't be interpreted.

    Args:
        path: The file.
        file_type: What the file was expected to hold.
        cause: The exception that interpreting it raised.

    Returns:
        The error to raise.
    """
    return ValueError(
        f"{path} is truncated, damaged or not a perfrec {file_type} file ({cause!r:.200}). "
        f"{_REMEDIES[file_type]}"
    )


def compute_fingerprint(arrays: Mapping[str, npt.NDArray[Any]], description: Mapping[str, Any]) -> str:
    """Hash arrays and JSON as world fingerprints, and the checksums of older world files, do.

    Args:
        arrays: C-contiguous arrays by name.
        description: JSON values.

    Returns:
        16 hex digits.
    """
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}{array.shape}".encode())
        digest.update(array.data)
    return digest.hexdigest()[:16]


def _compute_checksum(header: Mapping[str, Any], arrays: Arrays) -> str:
    layout = {name: [array.dtype.name, array.shape] for name, array in arrays.items()}
    digest = hashlib.sha256(json.dumps([header, layout], sort_keys=True).encode())
    for name in sorted(arrays):
        digest.update(arrays[name].data)
    return digest.hexdigest()


def _parse_header(
    path: str | os.PathLike[str], file_type: FileType, metadata: Mapping[str, str]
) -> dict[str, Any]:
    if file_type == "weights" and _CHECKSUM_KEY in metadata:
        # Format 2 of weights has no JSON header.
        return {"format_version": 2, _CHECKSUM_KEY: metadata[_CHECKSUM_KEY]}
    header: dict[str, Any] = _parse_stored_json(path, file_type, metadata[f"perfrec_{file_type}"])
    if header["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {header['format_version']}, and this perfrec reads up to "
            f"{FORMAT_VERSION}. Upgrade perfrec."
        )
    return header


def _parse_stored_json(path: str | os.PathLike[str], file_type: FileType, document: str | bytes) -> Any:
    try:
        return parse_json(document, "Its JSON")
    except ValueError as error:
        raise create_corrupt_file_error(path, file_type, error) from None


def _verify_checksum(path: Path, file_type: FileType, header: dict[str, Any], arrays: Arrays) -> bool:
    """Remove the checksum from `header`, and return whether it matches."""
    if header["format_version"] == FORMAT_VERSION:
        expected = header.pop(_CHECKSUM_KEY)
        return bool(_compute_checksum(header, arrays) == expected)
    if file_type == "world":
        return _verify_legacy_world(path, header, arrays)
    if file_type == "policy":
        return _verify_legacy_policy(path, header)
    return _verify_legacy_weights(header, arrays)


def _verify_legacy_world(path: Path, header: dict[str, Any], arrays: Arrays) -> bool:
    hashed_arrays = dict(arrays)
    description = _parse_stored_json(path, "world", hashed_arrays.pop("description").tobytes())
    if header["format_version"] == 1:
        expected = header.pop("fingerprint")
    else:
        expected = header.pop("checksum")
        description |= header
    return bool(compute_fingerprint(hashed_arrays, description) == expected)


def _verify_legacy_policy(path: Path, header: dict[str, Any]) -> bool:
    if header["format_version"] == 1 and _CHECKSUM_KEY not in header:
        return True
    # The checksum was computed while zeros stood in its position in the file.
    expected = str(header.pop(_CHECKSUM_KEY))
    contents = path.read_bytes().replace(expected.encode(), b"0" * 64, 1)
    return hashlib.sha256(contents).hexdigest() == expected


def _verify_legacy_weights(header: dict[str, Any], arrays: Arrays) -> bool:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(name.encode() + arrays[name].astype("float32").tobytes())
    return bool(digest.hexdigest() == header.pop(_CHECKSUM_KEY))
