"""The two backends: with and without `execute`."""

import asyncio
import copy
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple, Self
from uuid import UUID

from deepagents.backends.protocol import (
    BackendProtocol,
    DeleteResult,
    EditResult,
    FileDownloadResponse,
    FileUploadResponse,
    GlobResult,
    GrepResult,
    LsResult,
    SandboxBackendProtocol,
    WriteResult,
)

from deepmount import _calls as calls
from deepmount import _forks
from deepmount._client import Client, Labels
from deepmount._errors import DeepmountError
from deepmount._forks import Fork, Merged, Strategy
from deepmount._history import History, describe
from deepmount._results import Execution, Page
from deepmount._threads import Threads


class _Place(NamedTuple):
    """The workspace that a backend's calls go to."""

    path: Path
    client: Client
    fork_name: str | None = None
    parent: Client | None = None


# The backends whose calls go to a subagent's fork in the current context, innermost last.
_redirections: ContextVar[tuple[tuple["Backend", _Place], ...]] = ContextVar("forks", default=())


class Backend(History, Threads, BackendProtocol):
    """A running workspace as a Deep Agents backend. `mount` and `connect` make one.

    It may be used from many threads and event loops at once.
    """

    max_binary_bytes: int | None = None
    """The largest image, PDF or other binary file that `read` returns; by default, the daemon's."""

    # Upstream's sandboxes differ from its FilesystemBackend in three small ways, and its
    # standard tests hold a sandbox to them: no slash after a directory's name, no newline
    # after a page's last line, and no relative paths in uploads and downloads.
    _like_sandbox = False

    def __init__(self, status: dict[str, Any], client: Client, release: Callable[[], None]) -> None:
        self._root = Path(status["mountpoint"])
        self._per_thread = "threads" in status
        self._own_place = _Place(self._root, client)
        self._release = release

    @property
    def _place(self) -> _Place:
        places = (place for backend, place in reversed(_redirections.get()) if backend is self)
        return next(places, self._own_place)

    @contextmanager
    def _redirected(self, to: "Backend") -> Iterator[None]:
        token = _redirections.set((*_redirections.get(), (self, to._place)))
        try:
            yield
        finally:
            _redirections.reset(token)

    @property
    def _client(self) -> Client:
        return self._place.client

    @property
    def path(self) -> Path:
        """The workspace's directory on the daemon's machine."""
        return self._place.path

    @property
    def fork_name(self) -> str | None:
        """The fork's name, if this is a fork's backend."""
        return self._place.fork_name

    def __repr__(self) -> str:
        return f"<deepmount.{type(self).__name__} {self.path}>"

    def thread(self, thread_id: str | UUID, labels: Labels | None = None) -> Self:
        """Returns the backend of one thread, for use outside a run. It needs no closing."""
        client = self._client.for_thread(str(thread_id), labels or {})
        if self._per_thread:
            return self._derive(_Place(self._root / str(thread_id), client.outside_forks()))
        return self._derive(self._place._replace(client=client))

    def _derive(self, place: _Place) -> Self:
        derived = copy.copy(self)
        derived._own_place, derived._release = place, lambda: None
        return derived

    def fork(self, name: str | None = None, *, at: str | int | None = None) -> Self:
        """Returns the backend of a new fork: a whole workspace that starts as this one is.

        Closing it deletes the fork, unless that has been merged.

        Args:
            name: By default, a random one.
            at: A checkpoint's name or a step's id to start from, instead of the present.
        """
        return self._new_fork(_forks.make(name, at).send(self._client))

    async def afork(self, name: str | None = None, *, at: str | int | None = None) -> Self:
        return self._new_fork(await _forks.make(name, at).asend(self._client))

    def _new_fork(self, made: Fork) -> Self:
        if "uncovered" in made:
            warnings.warn(f"deepmount: the fork lacks {describe(made['uncovered'])}", stacklevel=3)
        fork, once = self._backend_of(made), ExitStack()
        once.callback(_forks.drop_unless_merged, fork._as_fork()[0], made)
        fork._release = once.close
        return fork

    def open_fork(self, name: str) -> Self:
        """Returns the backend of a fork that exists. It needs no closing."""
        return self._backend_of(_forks.get(name).send(self._client))

    async def aopen_fork(self, name: str) -> Self:
        return self._backend_of(await _forks.get(name).asend(self._client))

    def _backend_of(self, fork: Fork) -> Self:
        parent = self._client.in_current_thread() if self._per_thread else self._client
        name = fork["name"]
        return self._derive(_Place(Path(fork["path"]), parent.for_fork(name), name, parent))

    def _as_fork(self) -> tuple[Client, str]:
        """Returns the client of the fork's parent, and the fork's name."""
        _, _, name, parent = self._place
        if name is None or parent is None:
            raise DeepmountError(f"{self.path} is not a fork: call this on what fork() returns")
        return parent, name

    def forks(self) -> list[Fork]:
        """Returns this workspace's forks, by name."""
        return _forks.get_all().send(self._client)

    async def aforks(self) -> list[Fork]:
        return await _forks.get_all().asend(self._client)

    def delete_fork(self, name: str, *, force: bool = False) -> None:
        """Frees a fork's space. It refuses one with unmerged work, unless `force` is set."""
        _forks.delete(name, force).send(self._client)

    async def adelete_fork(self, name: str, *, force: bool = False) -> None:
        await _forks.delete(name, force).asend(self._client)

    def merge(
        self,
        *paths: str,
        strategy: Strategy | None = None,
        choices: Mapping[str, Strategy] | None = None,
        dry_run: bool = False,
    ) -> Merged:
        """Brings this fork's changes, or those at `paths`, into its parent as one step.

        Args:
            strategy: Settles conflicts for the parent ("ours") or the fork ("theirs"), or
                writes both sides' lines into a text ("markers").
            choices: Other strategies for some paths.
            dry_run: Returns the changes or the conflicts, and changes nothing.

        Raises:
            MergeConflictError: Conflicts are left, so nothing was changed.
        """
        parent, name = self._as_fork()
        return _forks.merge(name, paths, strategy, choices, dry_run).send(parent)

    async def amerge(
        self,
        *paths: str,
        strategy: Strategy | None = None,
        choices: Mapping[str, Strategy] | None = None,
        dry_run: bool = False,
    ) -> Merged:
        parent, name = self._as_fork()
        return await _forks.merge(name, paths, strategy, choices, dry_run).asend(parent)

    def close(self) -> None:
        """Disconnects, and flushes and unmounts the workspace if `mount` started it.

        A backend from `fork` instead deletes its fork, unless that has been merged.
        """
        self._release()

    async def aclose(self) -> None:
        await asyncio.to_thread(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def status(self) -> dict[str, Any]:
        """Returns what `deepmount status --json` prints."""
        return calls.status().send(self._client)

    def _ls(self, path: str) -> calls.ToolCall[LsResult]:
        return calls.ls(path, mark_directories=not self._like_sandbox)

    def ls(self, path: str) -> LsResult:
        return self._ls(path).send(self._client)

    async def als(self, path: str) -> LsResult:
        return await self._ls(path).asend(self._client)

    def _read(self, path: str, **options: Any) -> calls.ToolCall[Page]:
        last_newline = not self._like_sandbox
        return calls.read(
            path, last_newline=last_newline, max_binary_bytes=self.max_binary_bytes, **options
        )

    def read(
        self,
        file_path: str,
        offset: int = 0,
        limit: int = 2000,
        *,
        encoding: str | None = None,
        max_bytes: int | None = None,
        byte_offset: int | None = None,
    ) -> Page:
        """Returns up to `limit` lines and `max_bytes` bytes, from `byte_offset` in the first."""
        window = {"offset": offset, "limit": limit, "max_bytes": max_bytes}
        call = self._read(file_path, encoding=encoding, byte_offset=byte_offset, **window)
        return call.send(self._client)

    async def aread(
        self,
        file_path: str,
        offset: int = 0,
        limit: int = 2000,
        *,
        encoding: str | None = None,
        max_bytes: int | None = None,
        byte_offset: int | None = None,
    ) -> Page:
        window = {"offset": offset, "limit": limit, "max_bytes": max_bytes}
        call = self._read(file_path, encoding=encoding, byte_offset=byte_offset, **window)
        return await call.asend(self._client)

    def write(self, file_path: str, content: str, *, encoding: str | None = None) -> WriteResult:
        return calls.write(file_path, content, encoding).send(self._client)

    async def awrite(
        self, file_path: str, content: str, *, encoding: str | None = None
    ) -> WriteResult:
        return await calls.write(file_path, content, encoding).asend(self._client)

    def edit(
        self,
        file_path: str,
        old_string: str,
        new_string: str,
        replace_all: bool = False,
        *,
        encoding: str | None = None,
    ) -> EditResult:
        call = calls.edit(file_path, old_string, new_string, replace_all, encoding)
        return call.send(self._client)

    async def aedit(
        self,
        file_path: str,
        old_string: str,
        new_string: str,
        replace_all: bool = False,
        *,
        encoding: str | None = None,
    ) -> EditResult:
        call = calls.edit(file_path, old_string, new_string, replace_all, encoding)
        return await call.asend(self._client)

    def delete(self, file_path: str) -> DeleteResult:
        return calls.delete(file_path).send(self._client)

    async def adelete(self, file_path: str) -> DeleteResult:
        return await calls.delete(file_path).asend(self._client)

    def glob(self, pattern: str, path: str | None = None) -> GlobResult:
        return calls.glob(pattern, path).send(self._client)

    async def aglob(self, pattern: str, path: str | None = None) -> GlobResult:
        return await calls.glob(pattern, path).asend(self._client)

    def grep(
        self,
        pattern: str,
        path: str | None = None,
        glob: str | None = None,
        *,
        max_count: int | None = None,
        context_lines: int = 0,
        encoding: str | None = None,
    ) -> GrepResult:
        options = {"max_count": max_count, "context_lines": context_lines, "encoding": encoding}
        return calls.grep(pattern, path, glob, **options).send(self._client)

    async def agrep(
        self,
        pattern: str,
        path: str | None = None,
        glob: str | None = None,
        *,
        max_count: int | None = None,
        context_lines: int = 0,
        encoding: str | None = None,
    ) -> GrepResult:
        options = {"max_count": max_count, "context_lines": context_lines, "encoding": encoding}
        return await calls.grep(pattern, path, glob, **options).asend(self._client)

    def _upload(self, path: str, content: bytes) -> calls.Call[FileUploadResponse]:
        return calls.upload(path, content, relative=not self._like_sandbox)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(*file).send(self._client) for file in files]

    async def aupload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [await self._upload(*file).asend(self._client) for file in files]

    def _download(self, path: str) -> calls.Call[FileDownloadResponse]:
        return calls.download(path, relative=not self._like_sandbox)

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path).send(self._client) for path in paths]

    async def adownload_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [await self._download(path).asend(self._client) for path in paths]


class Sandbox(Backend, SandboxBackendProtocol):
    """The backend of a workspace that grants `execute`."""

    _like_sandbox = True

    @property
    def id(self) -> str:
        return f"deepmount:{self.path}"

    def execute(self, command: str, *, timeout: int | None = None) -> Execution:
        return calls.execute(command, timeout).send(self._client)

    async def aexecute(self, command: str, *, timeout: int | None = None) -> Execution:
        """Like `execute`. Cancelling it ends the command and all that the command started."""
        return await calls.execute(command, timeout).asend(self._client)
