"""The two backends: with and without `execute`."""

import asyncio
import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self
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
from deepmount._client import Client, Labels
from deepmount._history import History
from deepmount._results import Execution, Page
from deepmount._threads import Threads


class Backend(History, Threads, BackendProtocol):
    """A running workspace as a Deep Agents backend. `mount` and `connect` make one.

    It may be used from many threads and event loops at once.
    """

    path: Path
    """The workspace's directory on the daemon's machine."""

    max_binary_bytes: int | None = None
    """The largest image, PDF or other binary file that `read` returns; by default, the daemon's."""

    # Upstream's sandboxes differ from its FilesystemBackend in three small ways, and its
    # standard tests hold a sandbox to them: no slash after a directory's name, no newline
    # after a page's last line, and no relative paths in uploads and downloads.
    _like_sandbox = False

    def __init__(self, status: dict[str, Any], client: Client, release: Callable[[], None]) -> None:
        self.path = self._root = Path(status["mountpoint"])
        self._per_thread = "threads" in status
        self._client = client
        self._release = release

    def __repr__(self) -> str:
        return f"<deepmount.{type(self).__name__} {self.path}>"

    def thread(self, thread_id: str | UUID, labels: Labels | None = None) -> Self:
        """Returns the backend of one thread, for use outside a run. It needs no closing."""
        client = self._client.for_thread(str(thread_id), labels or {})
        return self._derive(self._root / str(thread_id) if self._per_thread else self._root, client)

    def _derive(self, path: Path, client: Client) -> Self:
        derived = copy.copy(self)
        derived.path, derived._client, derived._release = path, client, lambda: None
        return derived

    def close(self) -> None:
        """Disconnects, and flushes and unmounts the workspace if `mount` started it."""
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
