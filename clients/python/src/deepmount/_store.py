"""Serves a LangGraph store to the daemon, by the store part of the LangGraph Server API."""

import asyncio
import contextlib
import functools
import json
import secrets
import socketserver
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from langgraph.store.base import BaseStore, Item
from langgraph.store.base.batch import AsyncBatchedBaseStore

from deepmount import _namespace


@dataclass(frozen=True)
class StoreRoute:
    """A route kept in one namespace of a store, in the format of Deep Agents' `StoreBackend`.

    In a per-thread mount, the namespace may be a template such as `("users", "{user}")`, or a
    function of LangGraph's runtime.
    """

    store: BaseStore
    namespace: tuple[str, ...] | _namespace.NamespaceOf = ("filesystem",)
    read_only: bool = False

    def __post_init__(self) -> None:
        if not callable(self.namespace):
            _namespace.check(self.namespace)

    def _resolve(self, labels: Iterable[str]) -> tuple[str, ...]:
        """Returns the store's namespace for one that the daemon names."""
        return _namespace.unpack(tuple(labels)) if callable(self.namespace) else tuple(labels)


def _item(item: Item, namespace: Iterable[str]) -> dict[str, Any]:
    return {
        "namespace": list(namespace),
        "key": item.key,
        "value": item.value,
        "created_at": item.created_at.isoformat(),
        "updated_at": item.updated_at.isoformat(),
    }


def _encode(value: Any) -> bytes:
    """Returns JSON, with null for what JSON cannot hold.

    An item with such a value is not a file, and must not keep the files from being listed.
    """
    dumps = functools.partial(json.dumps, skipkeys=True, default=lambda _: None)
    try:
        return dumps(value, allow_nan=False).encode()
    except ValueError:
        return dumps(json.loads(dumps(value), parse_constant=lambda _: None)).encode()


def _get(route: StoreRoute, query: dict[str, Any]) -> Any:
    refresh = {"true": True, "false": False}.get(query.get("refresh_ttl", ""))
    named = query["namespace"].split(".")
    item = route.store.get(route._resolve(named), query["key"], refresh_ttl=refresh)
    return _item(item, named) if item else None


def _put(route: StoreRoute, body: dict[str, Any]) -> None:
    options = {name: body[name] for name in ("index", "ttl") if body.get(name) is not None}
    route.store.put(route._resolve(body["namespace"]), body["key"], body["value"], **options)


def _delete(route: StoreRoute, body: dict[str, Any]) -> None:
    route.store.delete(route._resolve(body["namespace"]), body["key"])


def _search(route: StoreRoute, body: dict[str, Any]) -> Any:
    named = body.pop("namespace_prefix", None) or ()
    prefix = route._resolve(named)
    items = route.store.search(prefix, **body)
    return {"items": [_item(item, (*named, *item.namespace[len(prefix) :])) for item in items]}


_OPERATIONS: dict[tuple[str, str], Callable[[StoreRoute, dict[str, Any]], Any]] = {
    ("GET", "/store/items"): _get,
    ("PUT", "/store/items"): _put,
    ("DELETE", "/store/items"): _delete,
    ("POST", "/store/items/search"): _search,
}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "StoreServer"

    def _handle(self) -> None:
        if not secrets.compare_digest(self.headers.get("x-api-key", "").encode(), self.server.key):
            self.close_connection = True  # the body stays unread
            self._reply(HTTPStatus.FORBIDDEN, {"detail": "wrong x-api-key"})
            return
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        operation = _OPERATIONS.get((self.command, url.path))
        if operation is None:
            self._reply(HTTPStatus.NOT_FOUND, {"detail": "not a store operation"})
            return
        try:
            arguments = json.loads(body) if body else dict(parse_qsl(url.query))
            with self.server.lock:
                result = operation(self.server.route, arguments)
        except Exception as error:  # the daemon reports it, and retries a 500
            refused = isinstance(error, ValueError)
            status = HTTPStatus.BAD_REQUEST if refused else HTTPStatus.INTERNAL_SERVER_ERROR
            self._reply(status, {"detail": f"{type(error).__name__}: {error}"})
        else:
            changed = self.command in ("PUT", "DELETE")
            self._reply(HTTPStatus.NO_CONTENT if changed else HTTPStatus.OK, result)

    do_GET = do_PUT = do_DELETE = do_POST = _handle

    def _reply(self, status: HTTPStatus, value: Any) -> None:
        body = b"" if status == HTTPStatus.NO_CONTENT else _encode(value)
        self.send_response_only(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # the daemon gave up on the call, or ended
            super().handle()

    def log_message(self, *_: Any, **__: Any) -> None:
        """Keeps the program's stderr for the program."""


def require_free_loop(store: BaseStore) -> None:
    """Refuses to block the event loop that `store` needs in order to answer the daemon."""
    if isinstance(store, AsyncBatchedBaseStore):
        with contextlib.suppress(RuntimeError):
            if asyncio.get_running_loop() is store._loop:
                raise ValueError(
                    f"{type(store).__name__} runs on this event loop, which mount() would block: "
                    "use `async with await asyncio.to_thread(deepmount.mount, ...)`"
                )


class StoreServer(socketserver.ThreadingTCPServer):
    """Listens on loopback, and answers only to a random key."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, route: StoreRoute) -> None:
        require_free_loop(route.store)
        super().__init__(("127.0.0.1", 0), _Handler)
        self.route = route
        self.lock = threading.Lock()  # InMemoryStore cannot be searched while it is written
        self.key = secrets.token_hex(32).encode()
        threading.Thread(
            target=self.serve_forever, args=(0.1,), name="deepmount-store", daemon=True
        ).start()

    def spec(self, namespace: str) -> str:
        options = f"namespace={namespace}&api-key={self.key.decode()}"
        read_only = "&ro" if self.route.read_only else ""
        return f"langgraph:http://127.0.0.1:{self.server_address[1]}?{options}{read_only}"

    def close(self) -> None:
        self.shutdown()
        self.server_close()
