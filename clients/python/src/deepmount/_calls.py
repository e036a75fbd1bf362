"""Each method of the Deep Agents protocol as a request and a way to read its answer.

Nothing here does I/O, so that the blocking and the async methods share all of it.
"""

import json
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar
from urllib.parse import quote

from deepagents.backends.protocol import (
    DeleteResult,
    EditResult,
    ExecuteResponse,
    FileDownloadResponse,
    FileUploadResponse,
    GlobResult,
    GrepResult,
    LsResult,
    ReadResult,
    WriteResult,
)
from langchain_core.runnables.config import var_child_runnable_config

from deepmount._errors import DeepmountError
from deepmount._http import Request, Response, Transport

T = TypeVar("T")

_TRANSFER_CODES = {
    "file_not_found": "file_not_found",
    "permission_denied": "permission_denied",
    "is_directory": "is_directory",
    "invalid_path": "invalid_path",
    "not_a_directory": "invalid_path",
}


class Call(NamedTuple, Generic[T]):
    request: Request
    decode: Callable[[Response], T]
    failure: Callable[[str], T] | None = None
    """Makes the result when the daemon cannot be reached. Without it, the call raises."""

    def send(self, transport: Transport) -> T:
        try:
            return self.decode(transport.send(self.request))
        except DeepmountError as error:
            return self._failed(error)

    async def asend(self, transport: Transport) -> T:
        try:
            return self.decode(await transport.asend(self.request))
        except DeepmountError as error:
            return self._failed(error)

    def _failed(self, error: DeepmountError) -> T:
        if self.failure is None:
            raise error
        return self.failure(str(error))


def _run_headers() -> str:
    """Names the LangGraph thread and tool call, if any, for the workspace's history."""
    config = var_child_runnable_config.get()
    if not config:
        return ""
    ids = {
        "Deepmount-Thread-Id": (config.get("configurable") or {}).get("thread_id"),
        "Deepmount-Call-Id": (config.get("metadata") or {}).get("lc_tool_call_id"),
    }
    return "".join(f"{k}: {quote(str(v), safe='')}\r\n" for k, v in ids.items() if v is not None)


def post(target: str, arguments: dict[str, Any]) -> Request:
    body = json.dumps(arguments).encode()
    return Request("POST", target, body, "Content-Type: application/json\r\n" + _run_headers())


def _tool(name: str, result: Callable[[dict[str, Any]], T], **arguments: Any) -> Call[T]:
    return Call(
        post(f"/v1/tools/{name}", arguments),
        lambda response: result(response.json()),
        lambda message: result({"error": message}),
    )


def _fields(kind: type[T]) -> Callable[[dict[str, Any]], T]:
    """Builds a result dataclass from the fields that it has; the daemon sends more."""
    names = vars(kind)["__dataclass_fields__"]
    return lambda answer: kind(**{k: v for k, v in answer.items() if k in names})


def ls(path: str, *, mark_directories: bool) -> Call[LsResult]:
    def result(answer: dict[str, Any]) -> LsResult:
        if not mark_directories:
            for entry in answer.get("entries") or ():
                entry["path"] = entry["path"].removesuffix("/")
        return _fields(LsResult)(answer)

    return _tool("ls", result, path=path)


def read(
    path: str, offset: int, limit: int, *, last_newline: bool, max_binary_bytes: int | None
) -> Call[ReadResult]:
    def result(answer: dict[str, Any]) -> ReadResult:
        if not last_newline and answer.get("start_line"):
            data = answer["file_data"]
            data["content"] = data["content"].removesuffix("\n")
        return _fields(ReadResult)(answer)

    window = {"offset": offset, "limit": limit}
    return _tool("read_file", result, file_path=path, max_binary_bytes=max_binary_bytes, **window)


def write(path: str, content: str) -> Call[WriteResult]:
    return _tool("write_file", _fields(WriteResult), file_path=path, content=content)


def edit(path: str, old: str, new: str, replace_all: bool) -> Call[EditResult]:
    change = {"old_string": old, "new_string": new, "replace_all": replace_all}
    return _tool("edit_file", _fields(EditResult), file_path=path, **change)


def delete(path: str) -> Call[DeleteResult]:
    return _tool("delete", _fields(DeleteResult), file_path=path)


def glob(pattern: str, path: str | None) -> Call[GlobResult]:
    return _tool("glob", _fields(GlobResult), pattern=pattern, path=path)


def grep(
    pattern: str, path: str | None, glob: str | None, max_count: int | None, context_lines: int
) -> Call[GrepResult]:
    options = {"glob": glob, "max_count": max_count, "context_lines": context_lines}
    return _tool("grep", _fields(GrepResult), pattern=pattern, path=path, **options)


def execute(command: str, timeout: int | None) -> Call[ExecuteResponse]:
    def result(answer: dict[str, Any]) -> ExecuteResponse:
        if error := answer.get("error"):  # the protocol has no field for it
            return ExecuteResponse(f"Error: {error}", exit_code=1)
        return _fields(ExecuteResponse)(answer)

    return _tool("execute", result, command=command, timeout=timeout)


def _file(method: str, path: str, relative: bool, content: bytes = b"") -> Request:
    if relative and not path.startswith("/"):
        path = f"/{path}"
    target = f"/v1/files?path={quote(path, errors='surrogateescape')}"
    return Request(method, target, content, _run_headers())


def _transfer_error(response: Response) -> str | None:
    if response.ok:
        return None
    answer = response.json()
    return _TRANSFER_CODES.get(answer.get("code")) or str(answer["error"])


def upload(path: str, content: bytes, *, relative: bool) -> Call[FileUploadResponse]:
    return Call(
        _file("PUT", path, relative, content),
        lambda response: FileUploadResponse(path, _transfer_error(response)),
        lambda message: FileUploadResponse(path, message),
    )


def download(path: str, *, relative: bool) -> Call[FileDownloadResponse]:
    return Call(
        _file("GET", path, relative),
        lambda response: FileDownloadResponse(
            path, response.body if response.ok else None, _transfer_error(response)
        ),
        lambda message: FileDownloadResponse(path, None, message),
    )
