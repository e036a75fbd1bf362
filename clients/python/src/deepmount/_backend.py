"""The two backends: with and without `execute`."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from deepagents.backends.protocol import (
    BackendProtocol,
    DeleteResult,
    EditResult,
    ExecuteResponse,
    FileDownloadResponse,
    FileUploadResponse,
    GlobResult,
    GrepResult,
    LsResult,
    ReadResult,
    SandboxBackendProtocol,
    WriteResult,
)

from deepmount import _calls as calls
from deepmount._errors import DeepmountError
from deepmount._history import History
from deepmount._http import Request, Transport


class Backend(History, BackendProtocol):
    """A running workspace as a Deep Agents backend. `mount` and `connect` make one.

    It may be used from many threads and event loops at once.
    """

    path: Path
    """The workspace's directory on this machine."""

    max_binary_bytes: int | None = None
    """The largest image, PDF or other binary file that `read` returns; by default, the daemon's."""

    # Upstream's sandboxes differ from its FilesystemBackend in three small ways, and its
    # standard tests hold a sandbox to them: no slash after a directory's name, no newline
    # after a page's last line, and no relative paths in uploads and downloads.
    _like_sandbox = False

    def __init__(
        self, status: dict[str, Any], liveness_timeout: float, release: Callable[[], None]
    ) -> None:
        self.path = Path(status["mountpoint"])
        self._transport = Transport(status["socket"], status["mountpoint"], liveness_timeout)
        self._release = release

    def __repr__(self) -> str:
        return f"<deepmount.{type(self).__name__} {self.path}>"

    def close(self) -> None:
        """Disconnects, and flushes and unmounts the workspace if `mount` started it."""
        self._transport.close()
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
        response = self._transport.send(Request("GET", "/v1/status"))
        answer: dict[str, Any] = response.json()
        if not response.ok:
            raise DeepmountError(answer["error"])
        return answer

    def _ls(self, path: str) -> calls.Call[LsResult]:
        return calls.ls(path, mark_directories=not self._like_sandbox)

    def ls(self, path: str) -> LsResult:
        return self._ls(path).send(self._transport)

    async def als(self, path: str) -> LsResult:
        return await self._ls(path).asend(self._transport)

    def _read(self, path: str, offset: int, limit: int) -> calls.Call[ReadResult]:
        return calls.read(
            path,
            offset,
            limit,
            last_newline=not self._like_sandbox,
            max_binary_bytes=self.max_binary_bytes,
        )

    def read(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        return self._read(file_path, offset, limit).send(self._transport)

    async def aread(self, file_path: str, offset: int = 0, limit: int = 2000) -> ReadResult:
        return await self._read(file_path, offset, limit).asend(self._transport)

    def write(self, file_path: str, content: str) -> WriteResult:
        return calls.write(file_path, content).send(self._transport)

    async def awrite(self, file_path: str, content: str) -> WriteResult:
        return await calls.write(file_path, content).asend(self._transport)

    def edit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> EditResult:
        return calls.edit(file_path, old_string, new_string, replace_all).send(self._transport)

    async def aedit(
        self, file_path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> EditResult:
        call = calls.edit(file_path, old_string, new_string, replace_all)
        return await call.asend(self._transport)

    def delete(self, file_path: str) -> DeleteResult:
        return calls.delete(file_path).send(self._transport)

    async def adelete(self, file_path: str) -> DeleteResult:
        return await calls.delete(file_path).asend(self._transport)

    def glob(self, pattern: str, path: str | None = None) -> GlobResult:
        return calls.glob(pattern, path).send(self._transport)

    async def aglob(self, pattern: str, path: str | None = None) -> GlobResult:
        return await calls.glob(pattern, path).asend(self._transport)

    def grep(
        self,
        pattern: str,
        path: str | None = None,
        glob: str | None = None,
        *,
        max_count: int | None = None,
        context_lines: int = 0,
    ) -> GrepResult:
        return calls.grep(pattern, path, glob, max_count, context_lines).send(self._transport)

    async def agrep(
        self,
        pattern: str,
        path: str | None = None,
        glob: str | None = None,
        *,
        max_count: int | None = None,
        context_lines: int = 0,
    ) -> GrepResult:
        call = calls.grep(pattern, path, glob, max_count, context_lines)
        return await call.asend(self._transport)

    def _upload(self, path: str, content: bytes) -> calls.Call[FileUploadResponse]:
        return calls.upload(path, content, relative=not self._like_sandbox)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(*file).send(self._transport) for file in files]

    async def aupload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [await self._upload(*file).asend(self._transport) for file in files]

    def _download(self, path: str) -> calls.Call[FileDownloadResponse]:
        return calls.download(path, relative=not self._like_sandbox)

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path).send(self._transport) for path in paths]

    async def adownload_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [await self._download(path).asend(self._transport) for path in paths]


class Sandbox(Backend, SandboxBackendProtocol):
    """The backend of a workspace that grants `execute`."""

    _like_sandbox = True

    @property
    def id(self) -> str:
        return f"deepmount:{self.path}"

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        return calls.execute(command, timeout).send(self._transport)

    async def aexecute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        """Like `execute`. Cancelling it ends the command and all that the command started."""
        return await calls.execute(command, timeout).asend(self._transport)
