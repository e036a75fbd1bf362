"""The calls that read and rewind a workspace's history."""

import warnings
from datetime import datetime
from typing import Any, NotRequired, TypedDict
from urllib.parse import urlencode

from deepmount._calls import Call, post
from deepmount._errors import DeepmountError
from deepmount._http import Request, Response, Transport


class Change(TypedDict):
    """What happened to one path."""

    op: str
    path: str
    type: str
    to: NotRequired[str]
    lost: NotRequired[str]


class Step(TypedDict):
    """A tool call, a command, or a burst of work by one process. The daemon sends more fields."""

    id: int
    kind: str
    time: str
    change_count: int
    changes: NotRequired[list[Change]]
    tool: NotRequired[str]
    thread: NotRequired[str]
    call_id: NotRequired[str]
    command: NotRequired[str]
    exit_code: NotRequired[int]
    error: NotRequired[str]


class Checkpoint(TypedDict):
    """A name for the workspace as it was after a step."""

    name: str
    step: int
    time: str


class Problem(TypedDict):
    """A path that stands in the way of an undo, or that cannot be put back."""

    path: str
    reason: str


class Rewind(TypedDict):
    """What an undo or a restore changed or, in a dry run, would change."""

    dry_run: bool
    changes: list[Change]
    conflicts: list[Problem]
    skipped: list[Problem]
    warnings: list[str]
    step: NotRequired[int]


def _checked(response: Response) -> Response:
    if not response.ok:
        raise DeepmountError(response.json()["error"])
    return response


def _get(name: str, query: dict[str, Any]) -> Request:
    given = {k: v for k, v in query.items() if v is not None}
    return Request("GET", f"/v1/history/{name}?{urlencode(given, errors='surrogateescape')}")


def _log(since: datetime | None, **filters: Any) -> Call[list[Step]]:
    filters["since"] = since and since.astimezone().isoformat()
    return Call(_get("steps", filters), lambda response: _checked(response).json()["steps"])


def _diff(start: str | None, end: str | None, path: str | None, step: int | None) -> Call[str]:
    return Call(
        _get("diff", {"from": start, "to": end, "path": path, "step": step}),
        lambda response: _checked(response).body.decode(errors="surrogateescape"),
    )


def _checkpoint(name: str) -> Call[Checkpoint]:
    request = post("/v1/history/checkpoints", {"name": name})
    return Call(request, lambda response: _checked(response).json())


def _describe(problems: list[Problem]) -> str:
    return ", ".join(f"{problem['path']} ({problem['reason']})" for problem in problems)


def _rewind(name: str, **arguments: Any) -> Call[Rewind]:
    def decode(response: Response) -> Rewind:
        result: Rewind = _checked(response).json()
        if not result["dry_run"]:
            if result["conflicts"]:
                raise DeepmountError(f"cannot {name}: {_describe(result['conflicts'])}")
            if result["skipped"]:
                warnings.warn(f"{name} left out {_describe(result['skipped'])}", stacklevel=4)
        return result

    return Call(post(f"/v1/history/{name}", arguments), decode)


class History:
    """The history methods of a backend. Each raises `DeepmountError` when it fails."""

    _transport: Transport

    def log(
        self,
        path: str | None = None,
        *,
        thread: str | None = None,
        tool: str | None = None,
        since: datetime | None = None,
        before: int | None = None,
        limit: int = 100,
    ) -> list[Step]:
        """Returns the steps that match, newest first. `before`, a step's id, pages back."""
        call = _log(since, path=path, thread=thread, tool=tool, before=before, limit=limit)
        return call.send(self._transport)

    async def alog(
        self,
        path: str | None = None,
        *,
        thread: str | None = None,
        tool: str | None = None,
        since: datetime | None = None,
        before: int | None = None,
        limit: int = 100,
    ) -> list[Step]:
        call = _log(since, path=path, thread=thread, tool=tool, before=before, limit=limit)
        return await call.asend(self._transport)

    def diff(
        self,
        start: str | None = None,
        end: str | None = None,
        path: str | None = None,
        *,
        step: int | None = None,
    ) -> str:
        """Returns a unified diff between two checkpoints or steps, or of one `step`."""
        return _diff(start, end, path, step).send(self._transport)

    async def adiff(
        self,
        start: str | None = None,
        end: str | None = None,
        path: str | None = None,
        *,
        step: int | None = None,
    ) -> str:
        return await _diff(start, end, path, step).asend(self._transport)

    def checkpoint(self, name: str) -> Checkpoint:
        """Names the workspace as it is now."""
        return _checkpoint(name).send(self._transport)

    async def acheckpoint(self, name: str) -> Checkpoint:
        return await _checkpoint(name).asend(self._transport)

    def restore(self, name: str, path: str | None = None, *, dry_run: bool = False) -> Rewind:
        """Puts the workspace, or `path`, back as it was at a checkpoint."""
        return _rewind("restore", to=name, path=path, dry_run=dry_run).send(self._transport)

    async def arestore(
        self, name: str, path: str | None = None, *, dry_run: bool = False
    ) -> Rewind:
        return await _rewind("restore", to=name, path=path, dry_run=dry_run).asend(self._transport)

    def undo(self, step: int | None = None, *, dry_run: bool = False) -> Rewind:
        """Takes back one step, by default the last change. Refuses if later steps built on it."""
        return _rewind("undo", step=step, dry_run=dry_run).send(self._transport)

    async def aundo(self, step: int | None = None, *, dry_run: bool = False) -> Rewind:
        return await _rewind("undo", step=step, dry_run=dry_run).asend(self._transport)
