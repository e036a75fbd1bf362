"""The two ways to get a backend."""

import atexit
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, TypedDict, Unpack, overload

import tomli_w
from deepagents import FilesystemPermission
from langgraph.store.base import BaseStore

from deepmount import _calls, _config, _daemon, _namespace, _threads
from deepmount._address import StrPath, UnixAddress, UrlAddress, choose_token
from deepmount._backend import Backend, Sandbox
from deepmount._client import Client, LabelsOf, RouteLabels
from deepmount._http import Transport
from deepmount._store import StoreRoute, StoreServer

Route = str | BaseStore | StoreRoute

_LIVENESS_TIMEOUT = 20.0


class _Options(TypedDict, total=False):
    routes: Mapping[str, Route] | None
    permissions: Sequence[FilesystemPermission]
    state: StrPath | None
    fuse: bool
    config: Mapping[str, Any] | None
    liveness_timeout: float
    per_thread: bool | Mapping[str, Any]
    labels: LabelsOf | None


@overload
def mount(
    directory: StrPath, *, execute: str | Mapping[str, Any], **options: Unpack[_Options]
) -> Sandbox: ...
@overload
def mount(directory: StrPath, *, execute: None = None, **options: Unpack[_Options]) -> Backend: ...
def mount(
    directory: StrPath,
    *,
    routes: Mapping[str, Route] | None = None,
    execute: str | Mapping[str, Any] | None = None,
    permissions: Sequence[FilesystemPermission] = (),
    state: StrPath | None = None,
    fuse: bool = True,
    config: Mapping[str, Any] | None = None,
    liveness_timeout: float = _LIVENESS_TIMEOUT,
    per_thread: bool | Mapping[str, Any] = False,
    labels: LabelsOf | None = None,
) -> Backend:
    """Starts a workspace at `directory`, which lasts until `close` or the end of this process.

    Args:
        directory: Where to mount. It is made if it is missing, and must be empty.
        routes: Maps a prefix or glob to a SPEC such as `"bolt:results.db"`, or to a LangGraph
            store. By default `/results/` is kept and the rest is in memory.
        execute: `"sandbox"`, `"shell"` or a remote sandbox's prefix; or the configuration
            file's whole `exec` table. Without it, the agent gets no `execute` tool.
        permissions: Rules for the daemon to enforce on tools, commands and the mount. Pass
            them here and not to `create_deep_agent`.
        state: Where the socket, the log and the history go, instead of the XDG directories.
        fuse: False serves the file tools without mounting anything.
        config: Any other keys of the configuration file, such as `{"read-only": True}`.
        liveness_timeout: Seconds after which a call gives up on a daemon that is frozen.
        per_thread: Gives each LangGraph thread a workspace of its own, at `directory/THREAD`.
            A SPEC may then hold `{thread}` or a label. True, or the configuration file's
            `threads` table.
        labels: Returns a thread's labels, such as `{"user": "ann"}`, from LangGraph's runtime.

    Raises:
        DeepmountError: The daemon refused the configuration or could not mount.
        ValueError: A permission cannot be enforced, or arguments contradict each other.
    """
    _check(liveness_timeout, labels)
    limits = dict(per_thread) if isinstance(per_thread, Mapping) else None
    threaded = bool(per_thread or limits is not None or (config or {}).get("per-thread"))
    if labels and not threaded:
        raise ValueError("labels needs per_thread=True: without it, every thread sees every file")
    with ExitStack() as resources:
        specs, route_labels = _serve_routes(routes or {}, threaded, resources)
        own = {
            "route": specs,
            "exec": {"mode": execute} if isinstance(execute, str) else dict(execute or {}),
            "policy": {"rules": _config.rules(permissions)},
            "state": state and os.fspath(state),
            "per-thread": None if per_thread is False else threaded,
            "threads": limits,
        }
        settings = _config.merge(own, config or {})
        if permissions:
            _config.require_local_commands(settings)
        daemon = _daemon.Daemon(os.path.abspath(directory), tomli_w.dumps(settings), fuse=fuse)
        resources.callback(daemon.stop)
        for warning in daemon.status.get("warnings", ()):
            warnings.warn(f"deepmount: {warning}", stacklevel=2)
        transport = _local_transport(daemon.status, liveness_timeout)
        resources.callback(transport.close)
        release = _at_close_or_exit(resources.pop_all())
    return _backend(daemon.status, transport, labels, route_labels, release)


def connect(
    directory: StrPath,
    *,
    liveness_timeout: float = _LIVENESS_TIMEOUT,
    labels: LabelsOf | None = None,
    token: str | None = None,
    token_file: StrPath | None = None,
    ca_file: StrPath | None = None,
) -> Backend:
    """Joins a running workspace. Closing the backend leaves it running.

    The result is a `Sandbox` if the workspace grants `execute`.

    Args:
        directory: Where the workspace is mounted, or the URL of a daemon that has `--listen`.
            With `/THREAD` after it, the result is that thread's backend, and
            with `/.deepmount/forks/NAME` after a directory, that fork's.
        liveness_timeout: As for `mount`.
        labels: As for `mount`.
        token: The token for a URL; by default, DEEPMOUNT_TOKEN.
        token_file: A file whose first word is that token.
        ca_file: The certificates to trust for an https URL, instead of the system's.
    """
    _check(liveness_timeout, labels)
    if isinstance(directory, str) and "://" in directory:
        address = UrlAddress(directory, choose_token(token, token_file), ca_file)
        transport = Transport(address, liveness_timeout)
        thread, forks = address.thread, ""
    elif token or token_file or ca_file:
        raise ValueError(f"a token and ca_file are for a URL, and {directory} is a directory")
    else:
        found = _daemon.find(os.path.abspath(directory))
        transport = _local_transport(found, liveness_timeout)
        thread, forks = found.get("thread", ""), found.get("fork", "")
    status = _calls.status().send(transport)
    if labels and "threads" not in status:
        raise ValueError(f"labels needs a workspace with --per-thread, and {directory} has none")
    backend = _backend(status, transport, labels, {}, transport.close)
    if thread:
        backend = backend.thread(thread, _threads.get(thread).send(transport)["labels"])
    for name in forks.split("/") if forks else ():
        backend = backend.open_fork(name)
    backend._release = transport.close
    return backend


def _check(liveness_timeout: float, labels: LabelsOf | None) -> None:
    if labels is not None and not callable(labels):
        raise TypeError("labels must be a function, such as lambda runtime: {'user': ...}")
    if not liveness_timeout > 0:
        raise ValueError(f"liveness_timeout must be above 0 seconds, not {liveness_timeout}")


def _serve_routes(
    routes: Mapping[str, Route], per_thread: bool, resources: ExitStack
) -> tuple[list[dict[str, str]], RouteLabels]:
    """Returns the configuration's routes, and the labels that their namespaces need."""
    specs = []
    labels: dict[str, Callable[[Any], str]] = {}
    for match, route in routes.items():
        if isinstance(route, str):
            specs.append({"match": match, "spec": route})
            continue
        if not isinstance(route, BaseStore | StoreRoute):
            raise TypeError(
                f"route {match} is a {type(route).__name__}: give a SPEC such as 'memory' or "
                "'disk:DIR', a LangGraph BaseStore, or a deepmount.StoreRoute"
            )
        store_route = route if isinstance(route, StoreRoute) else StoreRoute(route)
        namespace, needed = _namespace.option(store_route.namespace, match, per_thread)
        server = StoreServer(store_route)
        resources.callback(server.close)
        specs.append({"match": match, "spec": server.spec(namespace)})
        labels.update(needed)
    return specs, labels


def _at_close_or_exit(resources: ExitStack) -> Callable[[], None]:
    """Returns what releases `resources`, and has it run at exit unless it has run before.

    The daemon would notice the exit by itself, but too late to flush to a store that this
    process serves. A forked child owns none of it.
    """
    owner = os.getpid()

    def release() -> None:
        atexit.unregister(release)
        if os.getpid() == owner:
            resources.close()

    atexit.register(release)
    return release


def _local_transport(status: dict[str, Any], liveness_timeout: float) -> Transport:
    return Transport(UnixAddress(status["socket"], status["mountpoint"]), liveness_timeout)


def _backend(
    status: dict[str, Any],
    transport: Transport,
    labels: LabelsOf | None,
    route_labels: RouteLabels,
    release: Callable[[], None],
) -> Backend:
    executes = bool(status.get("exec"))
    # Deep Agents takes no permissions beside execute, so there are then none to get around.
    client = Client(transport, plain_paths=not executes, labels=labels, route_labels=route_labels)
    return (Sandbox if executes else Backend)(status, client, release)
