"""Each method of the Deep Agents protocol as a request and a way to read its answer.

Nothing here does I/O, so that the blocking and the async methods share all of it.
"""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar
from urllib.parse import quote

from deepagents.backends.protocol import (
    DeleteResult,
    EditResult,
    FileDownloadResponse,
    FileUploadResponse,
    GlobResult,
    GrepResult,
    LsResult,
    WriteResult,
)

from deepmount import _media
from deepmount._client import Client
from deepmount._errors import DeepmountError
from deepmount._http import Request, Response, Transport
from deepmount._results import Execution, Page
from deepmount._run import ask, current_run

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

T = TypeVar("T")
R = TypeVar("R", bound="DataclassInstance")

_TRANSFER_CODES = {
    "file_not_found": "file_not_found",
    "permission_denied": "permission_denied",
    "is_directory": "is_directory",
    "invalid_path": "invalid_path",
    "not_a_directory": "invalid_path",
}


# Passes the rules that ask a person first. They are for the agent's tools, not for the program.
APPROVED = "Deepmount-Approved: 1\r\n"
_NOT_YET_APPROVED = "Deepmount-Approved: 0\r\n"
# Deep Agents checks its own permissions on a path as it is spelled, so a file must have one name.
_PLAIN_PATHS = "Deepmount-Plain-Paths: 1\r\n"


class Call(NamedTuple, Generic[T]):
    request: Request
    decode: Callable[[Response], T]
    failure: Callable[[str], T] | None = None
    """Makes the result when the daemon cannot be reached. Without it, the call raises."""

    def send(self, client: Client | Transport) -> T:
        try:
            return self.decode(client.send(self.request))
        except DeepmountError as error:
            return self._failed(error)

    async def asend(self, client: Client | Transport) -> T:
        try:
            return self.decode(await client.asend(self.request))
        except DeepmountError as error:
            return self._failed(error)

    def _failed(self, error: DeepmountError) -> T:
        if self.failure is None:
            raise error
        return self.failure(str(error))


class ToolCall(NamedTuple, Generic[T]):
    """A call of one of the daemon's tools, which is made again if a person has to approve it."""

    name: str
    arguments: dict[str, Any]
    result: Callable[[dict[str, Any]], T]

    def send(self, client: Client) -> T:
        try:
            answer = client.send(self._request(client)).json()
            if self._can_ask(answer):
                answer = client.send(self._approved(client, answer)).json()
        except DeepmountError as error:
            answer = {"error": str(error)}
        return self.result(answer)

    async def asend(self, client: Client) -> T:
        try:
            answer = (await client.asend(self._request(client))).json()
            if self._can_ask(answer):
                answer = (await client.asend(self._approved(client, answer))).json()
        except DeepmountError as error:
            answer = {"error": str(error)}
        return self.result(answer)

    def _request(self, client: Client, approval: str = _NOT_YET_APPROVED) -> Request:
        if self.name == "execute":
            headers = ""
        elif not current_run().in_tool:
            headers = APPROVED
        else:
            headers = approval + (_PLAIN_PATHS if client.plain_paths else "")
        return post(f"/v1/tools/{self.name}", self.arguments, headers)

    def _can_ask(self, answer: dict[str, Any]) -> bool:
        if answer.get("code") != "approval_required":
            return False
        # A paused tool starts over, so a pause while its result is offloaded would repeat it.
        offloading = self.arguments.get("file_path", "").startswith("/large_tool_results/")
        # Deep Agents' glob catches every exception, the one that pauses a run too.
        return not offloading and self.name != "glob"

    def _approved(self, client: Client, refusal: dict[str, Any]) -> Request:
        arguments = ask(self.name, self.arguments, refusal["error"])
        return self._replace(arguments=arguments)._request(client, APPROVED)


def post(target: str, arguments: dict[str, Any], headers: str = "") -> Request:
    body = json.dumps(arguments).encode()
    return Request("POST", target, body, "Content-Type: application/json\r\n" + headers)


def checked(response: Response) -> Response:
    if not response.ok:
        raise DeepmountError(response.json()["error"])
    return response


def checked_json(response: Response) -> Any:
    return checked(response).json()


def status() -> Call[dict[str, Any]]:
    return Call(Request("GET", "/v1/status"), checked_json)


def _tool(name: str, result: Callable[[dict[str, Any]], T], **arguments: Any) -> ToolCall[T]:
    return ToolCall(name, {k: v for k, v in arguments.items() if v is not None}, result)


def _fields(kind: type[R]) -> Callable[[dict[str, Any]], R]:
    """Builds a result dataclass from the fields that it has; the daemon sends more."""
    names = kind.__dataclass_fields__
    return lambda answer: kind(**{k: v for k, v in answer.items() if k in names})


def ls(path: str, *, mark_directories: bool) -> ToolCall[LsResult]:
    def result(answer: dict[str, Any]) -> LsResult:
        if not mark_directories:
            for entry in answer.get("entries") or ():
                entry["path"] = entry["path"].removesuffix("/")
        return _fields(LsResult)(answer)

    return _tool("ls", result, path=path)


def read(path: str, *, last_newline: bool, **options: Any) -> ToolCall[Page]:
    def result(answer: dict[str, Any]) -> Page:
        if not last_newline and answer.get("start_line"):
            data = answer["file_data"]
            data["content"] = data["content"].removesuffix("\n")
        page = _fields(Page)(answer)
        page.mime_type = answer.get("mime_type")
        page.next_byte_offset = answer.get("next_byte_offset")
        return _media.for_model(path, page) if current_run().in_tool else page

    return _tool("read_file", result, file_path=path, **options)


def write(path: str, content: str, encoding: str | None) -> ToolCall[WriteResult]:
    arguments = {"file_path": path, "content": content, "encoding": encoding}
    return _tool("write_file", _fields(WriteResult), **arguments)


def edit(
    path: str, old: str, new: str, replace_all: bool, encoding: str | None
) -> ToolCall[EditResult]:
    change = {"old_string": old, "new_string": new, "replace_all": replace_all}
    return _tool("edit_file", _fields(EditResult), file_path=path, encoding=encoding, **change)


def delete(path: str) -> ToolCall[DeleteResult]:
    return _tool("delete", _fields(DeleteResult), file_path=path)


def glob(pattern: str, path: str | None) -> ToolCall[GlobResult]:
    def result(answer: dict[str, Any]) -> GlobResult:
        if answer.get("code") == "approval_required":
            answer["error"] += ". glob cannot ask: narrow its path, or use ls or grep, which can"
        return _fields(GlobResult)(answer)

    return _tool("glob", result, pattern=pattern, path=path)


def grep(pattern: str, path: str | None, glob: str | None, **options: Any) -> ToolCall[GrepResult]:
    return _tool("grep", _fields(GrepResult), pattern=pattern, path=path, glob=glob, **options)


def execute(command: str, timeout: int | None) -> ToolCall[Execution]:
    def result(answer: dict[str, Any]) -> Execution:
        if answer.get("error"):  # the protocol has no field for it
            return Execution(f"Error: {answer['error']}", exit_code=1)
        execution = _fields(Execution)(answer)
        execution.changed = answer.get("changed")
        return execution

    return _tool("execute", result, command=command, timeout=timeout)


def _file(method: str, path: str, relative: bool, content: bytes = b"") -> Request:
    if relative and not path.startswith("/"):
        path = f"/{path}"
    try:
        name = path.encode(errors="surrogateescape")
    except UnicodeEncodeError:  # half a surrogate pair
        name = b""  # which the daemon answers with invalid_path
    return Request(method, f"/v1/files?path={quote(name)}", content, APPROVED)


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
