"""The checksummed file format of worlds, policies and weights."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from perfrec_env.container import FORMAT_VERSION, load_container, save_container

REFERENCE_DIRECTORY = Path(__file__).parent / "reference"
ARRAYS = {
    "scalar": np.array(1.5, dtype=np.float32),
    "empty": np.zeros((3, 0), dtype=np.bool_),
    "transposed": np.arange(6, dtype=np.int32).reshape(2, 3).T,
}


def write_with_flipped_bit(path, contents, offset):
    path.write_bytes(contents[:offset] + bytes([contents[offset] ^ 1]) + contents[offset + 1 :])


def test_save_and_load_round_trip(tmp_path):
    save_container(tmp_path / "a", "policy", {"sizes": (1, 2), "names": {2: "é", 10: "b"}}, ARRAYS)
    header, arrays = load_container(tmp_path / "a", "policy")
    assert header == {"sizes": [1, 2], "names": {"2": "é", "10": "b"}, "format_version": FORMAT_VERSION}
    np.testing.assert_equal(arrays, ARRAYS)
    with pytest.raises(ValueError, match="not a perfrec world"):
        load_container(tmp_path / "a", "world")


@pytest.mark.parametrize("file_type", ["world", "policy", "weights"])
def test_a_flipped_bit_in_any_byte_is_detected(tmp_path, file_type):
    path = tmp_path / "file"
    save_container(path, file_type, {"seed": 12}, ARRAYS)
    contents = path.read_bytes()
    for offset in range(len(contents)):
        write_with_flipped_bit(path, contents, offset)
        with pytest.raises(ValueError, match="file"):
            load_container(path, file_type)


@pytest.mark.parametrize("name", ["format-1-data.world", "format-2-data.world"])
def test_checksum_of_an_older_format_is_verified(tmp_path, name):
    write_with_flipped_bit(tmp_path / name, (REFERENCE_DIRECTORY / name).read_bytes(), offset=-2)
    with pytest.raises(ValueError, match="checksum fails"):
        load_container(tmp_path / name, "world")


@pytest.mark.parametrize(
    ("header", "message"),
    [
        (json.dumps({"format_version": FORMAT_VERSION + 1}), "Upgrade perfrec"),
        ("[" * 10**6, "levels of nesting"),
        ("[]", "not a perfrec world"),
    ],
    ids=["newer", "deeply nested", "not an object"],
)
def test_unreadable_header_is_rejected(tmp_path, header, message):
    safetensors.numpy.save_file({"value": np.zeros(1)}, tmp_path / "a.world", {"perfrec_world": header})
    with pytest.raises(ValueError, match=f"a.world.*{message}"):
        load_container(tmp_path / "a.world", "world")
