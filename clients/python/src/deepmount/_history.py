"""The calls that read and rewind a workspace's history."""

import warnings
from datetime import datetime
from typing import Any, NotRequired, TypedDict
from urllib.parse import urlencode

from deepmount._calls import APPROVED, Call, checked, checked_json, post
from deepmount._client import Client, escape, fork_route
from deepmount._errors import DeepmountError
from deepmount._http import Request, Response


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
    undone_by: NotRequired[int]


class FileStat(TypedDict):
    """A changed file or, if `count` is not zero, so many that git keeps or ignores at `path`."""

    path: str
    kind: str
    added: int
    removed: int
    binary: bool
    ignored: bool
    git: bool
    count: int
    note: str


class Checkpoint(TypedDict):
    """A name for the workspace as it was after a step."""

    name: str
    step: int
    time: str
    uncovered: NotRequired[list["Problem"]]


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


class Forgotten(TypedDict):
    """How many of each thing `forget` erased."""

    versions: int
    steps: int
    checkpoints: int


def _get(name: str, query: dict[str, Any], under: str = "/v1/history") -> Request:
    given = {k: v for k, v in query.items() if v is not None}
    target = f"{under}/{name}?{urlencode(given, errors='surrogateescape')}"
    return Request("GET", target, headers=APPROVED)


def _post(name: str, arguments: dict[str, Any]) -> Request:
    given = {k: v for k, v in arguments.items() if v is not None and v is not False}
    return post(f"/v1/history/{name}", given, APPROVED)


def _log(since: datetime | None, **filters: Any) -> Call[list[Step]]:
    filters["since"] = since and since.astimezone().isoformat()
    return Call(_get("steps", filters), lambda response: checked(response).json()["steps"])


def _patch(request: Request) -> Call[str]:
    return Call(request, lambda response: checked(response).body.decode(errors="surrogateescape"))


def _stat(request: Request) -> Call[list[FileStat]]:
    return Call(request, lambda response: checked_json(response)["files"])


def _checkpoint(name: str, own_routes: bool) -> Call[Checkpoint]:
    return Call(_post("checkpoints", {"name": name, "own_routes": own_routes}), checked_json)


def _checkpoints() -> Call[list[Checkpoint]]:
    return Call(_get("checkpoints", {}), lambda answer: checked_json(answer)["checkpoints"] or [])


def _delete_checkpoint(name: str) -> Call[Response]:
    return Call(Request("DELETE", f"/v1/history/checkpoints/{escape(name)}"), checked)


def _forget(path: str | None, everything: bool) -> Call[Forgotten]:
    return Call(_post("forget", {"path": path, "all": everything}), checked_json)


def describe(problems: list[Problem]) -> str:
    return ", ".join(f"{problem['path']} ({problem['reason']})" for problem in problems)


def _rewind(name: str, **arguments: Any) -> Call[Rewind]:
    def decode(response: Response) -> Rewind:
        result: Rewind = checked(response).json()
        if not result["dry_run"]:
            if result["conflicts"]:
                raise DeepmountError(f"cannot {name}: {describe(result['conflicts'])}")
            if result["skipped"]:
                warnings.warn(f"{name} left out {describe(result['skipped'])}", stacklevel=4)
        return result

    return Call(_post(name, arguments), decode)


class History:
    """The history methods of a backend. Each raises `DeepmountError` when it fails."""

    @property
    def _client(self) -> Client:
        raise NotImplementedError

    def _as_fork(self) -> tuple[Client, str]:
        raise NotImplementedError

    def _diff(
        self,
        start: str | None,
        end: str | None,
        path: str | None,
        step: int | None,
        against: str | None,
        **flags: bool,
    ) -> tuple[Request, Client]:
        query = {"from": start, "to": end, "path": path, "step": step, "against": against}
        query |= {name: "true" for name, on in flags.items() if on}
        if against is None:
            return _get("diff", query), self._client
        parent, fork = self._as_fork()
        return _get("diff", query, fork_route(fork)), parent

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
        return call.send(self._client)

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
        return await call.asend(self._client)

    def diff(
        self,
        start: str | None = None,
        end: str | None = None,
        path: str | None = None,
        *,
        step: int | None = None,
        against: str | None = None,
        show_all: bool = False,
        sum_ignored: bool = False,
    ) -> str:
        """Returns a unified diff between two checkpoints or steps, or of one `step`.

        In a fork, `against` instead compares it with its "start", its "parent" or a sibling.
        Unless `show_all` is set, a line sums up each git directory and, with `sum_ignored`,
        the files that git ignores.
        """
        request, to = self._diff(
            start, end, path, step, against, all=show_all, sum_ignored=sum_ignored
        )
        return _patch(request).send(to)

    async def adiff(
        self,
        start: str | None = None,
        end: str | None = None,
        path: str | None = None,
        *,
        step: int | None = None,
        against: str | None = None,
        show_all: bool = False,
        sum_ignored: bool = False,
    ) -> str:
        request, to = self._diff(
            start, end, path, step, against, all=show_all, sum_ignored=sum_ignored
        )
        return await _patch(request).asend(to)

    def diff_stat(
        self,
        start: str | None = None,
        end: str | None = None,
        path: str | None = None,
        *,
        step: int | None = None,
        against: str | None = None,
        show_all: bool = False,
    ) -> list[FileStat]:
        """Returns the files of `diff`, with the lines added and removed."""
        request, to = self._diff(start, end, path, step, against, all=show_all, stat=True)
        return _stat(request).send(to)

    async def adiff_stat(
        self,
        start: str | None = None,
        end: str | None = None,
        path: str | None = None,
        *,
        step: int | None = None,
        against: str | None = None,
        show_all: bool = False,
    ) -> list[FileStat]:
        request, to = self._diff(start, end, path, step, against, all=show_all, stat=True)
        return await _stat(request).asend(to)

    def checkpoint(self, name: str, *, own_routes: bool = False) -> Checkpoint:
        """Names the workspace as it is now. `own_routes` leaves out what threads share."""
        return _checkpoint(name, own_routes).send(self._client)

    async def acheckpoint(self, name: str, *, own_routes: bool = False) -> Checkpoint:
        return await _checkpoint(name, own_routes).asend(self._client)

    def checkpoints(self) -> list[Checkpoint]:
        """Returns the checkpoints, oldest first."""
        return _checkpoints().send(self._client)

    async def acheckpoints(self) -> list[Checkpoint]:
        return await _checkpoints().asend(self._client)

    def delete_checkpoint(self, name: str) -> None:
        """Drops a checkpoint, and changes no file."""
        _delete_checkpoint(name).send(self._client)

    async def adelete_checkpoint(self, name: str) -> None:
        await _delete_checkpoint(name).asend(self._client)

    def restore(
        self, name: str, path: str | None = None, *, dry_run: bool = False, force: bool = False
    ) -> Rewind:
        """Puts the workspace, or `path`, back as it was at a checkpoint.

        It refuses to overwrite what was changed behind the mount, unless `force` is set.
        """
        call = _rewind("restore", to=name, path=path, dry_run=dry_run, force=force)
        return call.send(self._client)

    async def arestore(
        self, name: str, path: str | None = None, *, dry_run: bool = False, force: bool = False
    ) -> Rewind:
        call = _rewind("restore", to=name, path=path, dry_run=dry_run, force=force)
        return await call.asend(self._client)

    def undo(
        self,
        step: int | None = None,
        path: str | None = None,
        *,
        dry_run: bool = False,
        force: bool = False,
    ) -> Rewind:
        """Takes back one step, by default the last change, or its part at `path`.

        It refuses if the files have changed since, unless `force` is set.
        """
        call = _rewind("undo", step=step, path=path, dry_run=dry_run, force=force)
        return call.send(self._client)

    async def aundo(
        self,
        step: int | None = None,
        path: str | None = None,
        *,
        dry_run: bool = False,
        force: bool = False,
    ) -> Rewind:
        call = _rewind("undo", step=step, path=path, dry_run=dry_run, force=force)
        return await call.asend(self._client)

    def forget(self, path: str | None = None, *, all: bool = False) -> Forgotten:  # noqa: A002
        """Erases the past of `path`, or `all` of it, for good. The files stay as they are."""
        return _forget(path, all).send(self._client)

    async def aforget(self, path: str | None = None, *, all: bool = False) -> Forgotten:  # noqa: A002
        return await _forget(path, all).asend(self._client)
