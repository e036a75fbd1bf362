"""Deep Agents' results, with the fields that the daemon adds."""

from dataclasses import dataclass
from typing import NotRequired, TypedDict

from deepagents.backends.protocol import ExecuteResponse, ReadResult


class _Extended:
    def __eq__(self, other: object) -> bool:
        """Also equals a result of Deep Agents' own class that agrees in the fields that it has."""
        if not isinstance(other, ReadResult | ExecuteResponse):
            return NotImplemented
        return vars(other).items() <= vars(self).items()


@dataclass(eq=False)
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


@dataclass(eq=False)
class Execution(_Extended, ExecuteResponse):
    """What `execute` returns."""

    changed: Changed | None = None
    """The first hundred of the files that the command changed, if any, and how many there are."""
