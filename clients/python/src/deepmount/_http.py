"""HTTP/1.1 over the daemon's Unix socket, blocking and for asyncio.

It is written by hand because a general client takes longer to prepare a request than the
daemon takes to answer one.
"""

import asyncio
import contextlib
import json
import os
import socket
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from deepmount._errors import DeepmountError

T = TypeVar("T")

_RECEIVE_SIZE = 1 << 16
_MAX_IDLE = 32


class Request(NamedTuple):
    method: str
    target: str
    body: bytes = b""
    headers: str = ""
    """Whole header lines, each ending in CRLF."""

    def encode(self) -> bytes:
        return (
            f"{self.method} {self.target} HTTP/1.1\r\nHost: deepmount\r\n"
            f"{self.headers}Content-Length: {len(self.body)}\r\n\r\n"
        ).encode() + self.body


class Response(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes

    @property
    def ok(self) -> bool:
        return self.status < 300

    def json(self) -> Any:
        """Returns the decoded body; any other body, such as a plain 404, becomes an `error`."""
        try:
            return json.loads(self.body)
        except ValueError:
            return {"error": f"HTTP {self.status}: {self.body.decode(errors='replace').strip()}"}


PING = Request("GET", "/v1/tools")  # answered without asking any route


class _Parser:
    """Assembles one response from the pieces in which it arrives."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._steps = self._response()

    def feed(self, data: bytes) -> Response | None:
        if not data:
            raise ConnectionResetError("the connection was closed")
        self._buffer += data
        return next(self._steps)

    def _response(self) -> Iterator[Response | None]:
        status, *lines = (yield from self._until(b"\r\n\r\n")).decode("latin-1").split("\r\n")
        headers = {k.lower(): v.strip() for k, _, v in (line.partition(":") for line in lines)}
        if headers.get("transfer-encoding") == "chunked":
            chunks = []
            while size := int((yield from self._until(b"\r\n")), 16):
                chunks.append((yield from self._take(size)))
                yield from self._take(2)
            while (yield from self._until(b"\r\n")):  # trailers
                pass
            body = b"".join(chunks)
        else:
            body = yield from self._take(int(headers.get("content-length", 0)))
        yield Response(int(status.split()[1]), headers, body)

    def _until(self, mark: bytes) -> Generator[None, None, bytes]:
        while (end := self._buffer.find(mark)) < 0:
            yield
        return (yield from self._take(end + len(mark)))[:end]

    def _take(self, size: int) -> Generator[None, None, bytes]:
        while len(self._buffer) < size:
            yield
        data = bytes(self._buffer[:size])
        del self._buffer[:size]
        return data


@dataclass
class _Connection:
    socket: socket.socket
    delivered: bool = False
    """Whether the whole request was sent."""
    reusable: bool = False

    def finish(self, response: Response) -> Response:
        self.reusable = self.delivered and response.headers.get("connection") != "close"
        return response


def _close_all(sockets: deque[socket.socket]) -> None:
    with contextlib.suppress(IndexError):
        while True:
            sockets.pop().close()


class Transport:
    """A pool of connections that any thread or event loop may use.

    A call has no deadline, since a command may run for an hour. Instead, each time it has
    waited for half of `liveness_timeout`, the daemon gets the other half to answer a
    trivial request.
    """

    def __init__(self, path: str, directory: str, liveness_timeout: float) -> None:
        self._path = path
        self._directory = directory
        self._interval = liveness_timeout / 2
        self._idle: deque[socket.socket] = deque()
        self._pid = os.getpid()
        self._closed = False
        weakref.finalize(self, _close_all, self._idle)

    def close(self) -> None:
        self._closed = True
        _close_all(self._idle)

    def send(self, request: Request) -> Response:
        with self._explained():
            return self._send(request, self._patiently)

    async def asend(self, request: Request) -> Response:
        with self._explained():
            call = asyncio.create_task(self._asend(request))
            try:
                while not (await asyncio.wait([call], timeout=self._interval))[0]:
                    await asyncio.wait_for(self._asend(PING), self._interval)
                return call.result()
            finally:
                call.cancel()

    def _patiently(self, operation: Callable[[Any], T], argument: Any) -> T:
        while True:
            try:
                return operation(argument)
            except TimeoutError:
                self._send(PING, lambda operation, argument: operation(argument))

    def _send(self, request: Request, wait: Callable[[Callable[[Any], Any], Any], Any]) -> Response:
        while True:
            with self._connection(self._interval) as connection:
                unsent = memoryview(request.encode())
                # A refusal may come before the request's end, so look for an answer anyway.
                with contextlib.suppress(ConnectionError):
                    while unsent:
                        unsent = unsent[wait(connection.socket.send, unsent) :]
                    connection.delivered = True
                parser = _Parser()
                while not (response := parser.feed(wait(connection.socket.recv, _RECEIVE_SIZE))):
                    pass
                return connection.finish(response)

    async def _asend(self, request: Request) -> Response:
        loop = asyncio.get_running_loop()
        while True:
            with self._connection(0) as connection:
                with contextlib.suppress(ConnectionError):
                    await loop.sock_sendall(connection.socket, request.encode())
                    connection.delivered = True
                parser = _Parser()
                while not (
                    response := parser.feed(await loop.sock_recv(connection.socket, _RECEIVE_SIZE))
                ):
                    pass
                return connection.finish(response)

    @contextlib.contextmanager
    def _connection(self, timeout: float) -> Iterator[_Connection]:
        """Lends a connection for one exchange.

        If an idle one turns out to be dead before the request is delivered, as after a
        restart, the error is swallowed so that the caller's loop tries again. A request
        that was delivered is never repeated.
        """
        if self._pid != os.getpid():  # a forked child must not share its parent's connections
            self._pid = os.getpid()
            _close_all(self._idle)
        try:
            sock, reused = self._idle.pop(), True
        except IndexError:
            sock, reused = socket.socket(socket.AF_UNIX), False
        connection, keep = _Connection(sock), False
        try:
            if sock.gettimeout() != timeout:
                sock.settimeout(timeout)
            if not reused:
                sock.connect(self._path)  # with a timeout set, this never blocks
            yield connection
            keep = connection.reusable and not self._closed and len(self._idle) < _MAX_IDLE
        except ConnectionError as error:
            if connection.delivered:
                raise DeepmountError(
                    f"the deepmount daemon of {self._directory} stopped during the call, "
                    "which may or may not have taken effect"
                ) from error
            if not reused:
                raise
        finally:
            if keep:
                self._idle.append(sock)
            else:
                sock.close()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        if self._closed:
            raise DeepmountError(f"the backend of {self._directory} is closed")
        try:
            yield
        except TimeoutError as error:
            raise DeepmountError(
                f"the deepmount daemon of {self._directory} has not responded for "
                f"{2 * self._interval:g} s; the call may still take effect"
            ) from error
        except (ConnectionError, FileNotFoundError) as error:
            raise DeepmountError(
                f"the deepmount daemon of {self._directory} is not running; "
                "calls will work again once the workspace is mounted"
            ) from error
        except OSError as error:
            raise DeepmountError(
                f"cannot reach the deepmount daemon of {self._directory}: {error}"
            ) from error
