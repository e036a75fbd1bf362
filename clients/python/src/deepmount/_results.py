"""Deep Agents' results, with what the daemon adds.

The additions are attributes and not fields, so a result compares and converts as upstream's does.
"""

from dataclasses import asdict
from typing import NotRequired, TypedDict

from deepagents.backends.protocol import ExecuteResponse, ReadResult

_UPSTREAM = (ReadResult, ExecuteResponse)


class _Extended:
    def __eq__(self, other: object) -> bool:
        if not isinstance(self, _UPSTREAM) or not isinstance(other, _UPSTREAM):
            return NotImplemented
        return asdict(self) == asdict(other)


class Page(_Extended, ReadResult):
    """What `read` returns."""

    mime_type: str | None = None
    """The file's type, by its content."""
    next_byte_offset: int | None = None
    """Set if the page ends within its one line: read that line again with this `byte_offset`."""


class ChangedFile(TypedDict):
    path: str
    change: str
    to: NotRequired[str]


class Changed(TypedDict):
    files: list[ChangedFile]
    total: int


class Execution(_Extended, ExecuteResponse):
    """What `execute` returns."""

    changed: Changed | None = None
    """The first hundred of the files that the command changed, if any, and how many there are."""
