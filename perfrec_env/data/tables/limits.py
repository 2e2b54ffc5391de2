"""Open possibly compressed files, and enforce the limits on their size before they are parsed."""

import bz2
import gzip
import io
import lzma
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from perfrec_env.data.tables.sources import File

MAX_LINE_BYTES = 16_000_000
MAX_COLUMNS = 10_000
MAX_PADDING_CELLS = 10_000_000
MAX_COMPRESSION_RATIO = 200
ALWAYS_ALLOWED_BYTES = 64_000_000

_BLOCK_BYTES = 1 << 20
_DECOMPRESSORS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


@contextmanager
def open_binary(file: File) -> Iterator[IO[bytes]]:
    """Open `file`, and decompress it if its suffix names a compression format."""
    decompress = _DECOMPRESSORS.get(file.suffix.lower())
    with file.open("rb") as stream:
        yield decompress(stream) if decompress else stream


@contextmanager
def open_text(file: File, encoding: str) -> Iterator[IO[str]]:
    """Open `file` as text with universal newlines. UTF-8 may start with a byte order mark."""
    with open_binary(file) as stream:
        yield io.TextIOWrapper(stream, "utf-8-sig" if encoding.lower() in ("utf-8", "utf8") else encoding)


def validate_text_size(file: File) -> None:
    """Raise `ValueError` if the expanded size of a text file, or one of its lines, exceeds its limit."""
    expanded_bytes = 0
    line_bytes = 0
    with open_binary(file) as stream:
        while block := stream.read(_BLOCK_BYTES):
            expanded_bytes += len(block)
            validate_expanded_size(file, expanded_bytes)
            line_end = max(block.rfind(b"\n"), block.rfind(b"\r"))
            line_bytes = line_bytes + len(block) if line_end < 0 else len(block) - line_end
            if line_bytes > MAX_LINE_BYTES:
                raise ValueError(f"{file.name} has a line longer than the limit of {MAX_LINE_BYTES:,} bytes.")


def count_lines(source: str, stream: IO[str], column_count: int) -> int:
    """Count the lines of `stream`, and raise `ValueError` if padding them to `column_count` is excessive."""
    line_count = 0
    character_count = 0
    while block := stream.read(_BLOCK_BYTES) + stream.readline():
        line_count += block.count("\n") + (not block.endswith("\n"))
        character_count += len(block)
    if line_count * column_count > character_count + MAX_PADDING_CELLS:
        raise ValueError(f"{source} has short or blank rows that lack over {MAX_PADDING_CELLS:,} cells.")
    return line_count


def validate_expanded_size(file: File, expanded_bytes: int) -> None:
    """Raise `ValueError` if `expanded_bytes` is implausibly large for the stored size of `file`."""
    stored_bytes = file.stat().st_size if isinstance(file, Path) else file.root.getinfo(file.at).compress_size
    if expanded_bytes > max(ALWAYS_ALLOWED_BYTES, MAX_COMPRESSION_RATIO * stored_bytes):
        raise ValueError(
            f"{file.name} expands to more than the limit of {MAX_COMPRESSION_RATIO} times its size. "
            "If the data is valid, save it as uncompressed CSV."
        )


def validate_column_count(source: str, column_count: int) -> None:
    """Raise `ValueError` if `column_count` exceeds `MAX_COLUMNS`."""
    if column_count > MAX_COLUMNS:
        raise ValueError(f"{source} has more than the limit of {MAX_COLUMNS:,} columns.")
