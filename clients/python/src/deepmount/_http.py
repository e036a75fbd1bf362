"""HTTP/1.1 to the daemon, blocking and for asyncio.

It is written by hand because a general client takes longer to prepare a request than the
daemon takes to answer one.
"""

import asyncio
import contextlib
import json
import os
import select
import socket
import ssl
import time
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from deepmount._address import Address
from deepmount._errors import FIXES, DeepmountError

T = TypeVar("T")

_RECEIVE_SIZE = 1 << 16
_MAX_IDLE = 32
_MAX_IDLE_SECONDS = 20  # by then, something on the way may have dropped a connection unnoticed


class Request(NamedTuple):
    method: str
    target: str
    body: bytes = b""
    headers: str = ""
    """Whole header lines, each ending in CRLF."""

    def encode(self, address: Address) -> bytes:
        return (
            f"{self.method} {address.prefix}{self.target} HTTP/1.1\r\n{address.headers}"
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
        """Returns the decoded body. A failure has an `error`, even if a proxy gave it."""
        try:
            answer = json.loads(self.body)
        except ValueError:
            answer = None
        if not isinstance(answer, dict) or not (self.ok or answer.get("error")):
            return {"error": f"HTTP {self.status}: {self.body.decode(errors='replace').strip()}"}
        if answer.get("code") in FIXES:
            answer["error"] = f"{answer['error']}. {FIXES[answer['code']]}"
        return answer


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
        if not status.startswith("HTTP/1."):
            raise OSError("the answer is not HTTP")
        headers = {k.lower(): v.strip() for k, _, v in (line.partition(":") for line in lines)}
        if status.startswith("HTTP/1.0"):
            headers["connection"] = "close"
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


# TLS reports a peer that has gone in its own ways.
_DISCONNECTED = (ConnectionError, ssl.SSLEOFError, ssl.SSLZeroReturnError)


@dataclass
class _Connection:
    socket: socket.socket
    idle_since: float = 0
    delivered: bool = False
    """Whether the whole request was sent."""
    reusable: bool = False

    def finish(self, response: Response) -> Response:
        self.reusable = self.delivered and response.headers.get("connection") != "close"
        return response

    def is_stale(self) -> bool:
        """Tells whether an idle connection is old, or closed at its other end."""
        closed = select.poll()
        closed.register(self.socket, select.POLLIN)
        return bool(closed.poll(0)) or time.monotonic() - self.idle_since > _MAX_IDLE_SECONDS


def _close_all(connections: deque[_Connection]) -> None:
    with contextlib.suppress(IndexError):
        while True:
            connections.pop().socket.close()


async def _when_ready(sock: socket.socket, operation: Callable[[Any], T], argument: Any) -> T:
    """Sends or receives without blocking. The loop's own methods for that refuse TLS sockets."""
    loop = asyncio.get_running_loop()
    while True:
        try:
            return operation(argument)
        except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError) as error:
            blocked_send = isinstance(error, BlockingIOError) and operation == sock.send
            writing = blocked_send or isinstance(error, ssl.SSLWantWriteError)
        ready = asyncio.Event()
        (loop.add_writer if writing else loop.add_reader)(sock.fileno(), ready.set)
        try:
            await ready.wait()
        finally:
            (loop.remove_writer if writing else loop.remove_reader)(sock.fileno())


class Transport:
    """A pool of connections that any thread or event loop may use.

    A call has no deadline, since a command may run for an hour. Instead, each time it has
    waited for half of `liveness_timeout`, the daemon gets the other half to answer a
    trivial request.
    """

    def __init__(self, address: Address, liveness_timeout: float) -> None:
        self._address = address
        self._name = address.name
        self._interval = liveness_timeout / 2
        self._idle: deque[_Connection] = deque()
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
        sock = self._take_idle() or self._address.connect(self._interval)
        with self._using(sock, self._interval) as connection:
            unsent = memoryview(request.encode(self._address))
            # A refusal may come before the request's end, so look for an answer anyway.
            with contextlib.suppress(*_DISCONNECTED):
                while unsent:
                    unsent = unsent[wait(sock.send, unsent) :]
                connection.delivered = True
            parser, response = _Parser(), None
            while not response:
                response = parser.feed(wait(sock.recv, _RECEIVE_SIZE))
            return connection.finish(response)

    async def _asend(self, request: Request) -> Response:
        sock = self._take_idle() or await self._address.aconnect(self._interval)
        with self._using(sock, 0) as connection:
            unsent = memoryview(request.encode(self._address))
            with contextlib.suppress(*_DISCONNECTED):
                while unsent:
                    unsent = unsent[await _when_ready(sock, sock.send, unsent) :]
                connection.delivered = True
            parser, response = _Parser(), None
            while not response:
                response = parser.feed(await _when_ready(sock, sock.recv, _RECEIVE_SIZE))
            return connection.finish(response)

    def _take_idle(self) -> socket.socket | None:
        if self._pid != os.getpid():  # a forked child must not share its parent's connections
            self._pid = os.getpid()
            _close_all(self._idle)
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return None
            if not connection.is_stale():
                return connection.socket
            connection.socket.close()

    @contextlib.contextmanager
    def _using(self, sock: socket.socket, timeout: float) -> Iterator[_Connection]:
        """Spans one exchange, which is never repeated, and then keeps or closes the socket."""
        connection = _Connection(sock)
        try:
            if sock.gettimeout() != timeout:
                sock.settimeout(timeout)
            yield connection
        except _DISCONNECTED as error:
            raise DeepmountError(
                f"the deepmount daemon of {self._name} stopped during the call, "
                "which may or may not have taken effect"
            ) from error
        finally:
            if connection.reusable and not self._closed and len(self._idle) < _MAX_IDLE:
                connection.idle_since = time.monotonic()
                self._idle.append(connection)
            else:
                sock.close()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        if self._closed:
            raise DeepmountError(f"the backend of {self._name} is closed")
        try:
            yield
        except TimeoutError as error:
            raise DeepmountError(
                f"the deepmount daemon of {self._name} has not responded for "
                f"{2 * self._interval:g} s; the call may still take effect"
            ) from error
        except (ConnectionError, FileNotFoundError) as error:
            raise DeepmountError(
                f"the deepmount daemon of {self._name} is not running; "
                "calls will work again once the workspace is mounted"
            ) from error
        except OSError as error:
            raise DeepmountError(
                f"cannot reach the deepmount daemon of {self._name}: {error}"
            ) from error
