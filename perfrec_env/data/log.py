"""The log of what a build chose and dropped, and helpers that format its messages."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import SupportsInt

from perfrec_env.progress import escape_unprintable


@dataclass
class BuildLog:
    """Notes that are stored in the world's provenance.

    Attributes:
        chosen: The roles, kinds and rules that the build applied.
        dropped: The rows, columns, users and items that it left out.
    """

    chosen: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)

    def record_dropped(self, count: SupportsInt, noun: str, reason: str) -> None:
        """Record that `count` of `noun` were left out for `reason`, unless `count` is 0."""
        if int(count):
            self.dropped.append(f"{format_count(int(count), noun)} {reason}")

    def format_notes(self) -> str:
        """Return the notes under their headings."""
        sections = [["Chosen:", *self.chosen], ["Dropped:", *self.dropped]]
        return "\n".join("\n  ".join(map(escape_unprintable, lines)) for lines in sections if lines[1:])

    def create_error(self, message: str) -> ValueError:
        """Return an error with `message` and the notes so far, since these often show its cause."""
        return ValueError(f"{message}\n{self.format_notes()}".strip())


def format_count(count: int, noun: str) -> str:
    """Return text such as `1 row` or `1,200 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_examples(values: Sequence[object], maximum: int = 3) -> str:
    """Return the first `maximum` of `values`, quoted and truncated."""
    quoted_values = [f"{value!r:.60}" for value in values[:maximum]]
    if len(values) > maximum:
        quoted_values.append("...")
    return ", ".join(quoted_values)


def print_build_message(message: str) -> None:
    """Print to stderr at once."""
    print(message, file=sys.stderr, flush=True)
