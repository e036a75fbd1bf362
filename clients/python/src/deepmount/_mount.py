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

from deepmount import _config, _daemon
from deepmount._backend import Backend, Sandbox
from deepmount._store import StoreRoute, StoreServer

StrPath = str | os.PathLike[str]
Route = str | BaseStore | StoreRoute

_LIVENESS_TIMEOUT = 20.0


class _Options(TypedDict, total=False):
    routes: Mapping[str, Route] | None
    permissions: Sequence[FilesystemPermission]
    state: StrPath | None
    fuse: bool
    config: Mapping[str, Any] | None
    liveness_timeout: float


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

    Raises:
        DeepmountError: The daemon refused the configuration or could not mount.
        ValueError: A permission cannot be enforced, or arguments contradict each other.
    """
    _check(liveness_timeout)
    with ExitStack() as resources:
        own = {
            "route": [
                {"match": match, "spec": _spec(match, route, resources)}
                for match, route in (routes or {}).items()
            ],
            "exec": {"mode": execute} if isinstance(execute, str) else dict(execute or {}),
            "policy": {"rules": _config.rules(permissions)},
            "state": state and os.fspath(state),
        }
        settings = _config.merge(own, config or {})
        if permissions:
            _config.require_local_commands(settings)
        daemon = _daemon.Daemon(os.path.abspath(directory), tomli_w.dumps(settings), fuse=fuse)
        resources.callback(daemon.stop)
        for warning in daemon.status.get("warnings", ()):
            warnings.warn(f"deepmount: {warning}", stacklevel=2)
        release = _at_close_or_exit(resources.pop_all())
    return _backend(daemon.status, liveness_timeout, release)


def connect(directory: StrPath, *, liveness_timeout: float = _LIVENESS_TIMEOUT) -> Backend:
    """Joins the workspace that is running at `directory`. Closing the backend leaves it running.

    The result is a `Sandbox` if the workspace grants `execute`.
    """
    _check(liveness_timeout)
    return _backend(_daemon.find(os.path.abspath(directory)), liveness_timeout, lambda: None)


def _check(liveness_timeout: float) -> None:
    if not liveness_timeout > 0:
        raise ValueError(f"liveness_timeout must be above 0 seconds, not {liveness_timeout}")


def _spec(match: str, route: Route, resources: ExitStack) -> str:
    if isinstance(route, str):
        return route
    if isinstance(route, BaseStore):
        route = StoreRoute(route)
    if not isinstance(route, StoreRoute):
        raise TypeError(
            f"route {match} is a {type(route).__name__}: give a SPEC such as 'memory' or "
            "'disk:DIR', a LangGraph BaseStore, or a deepmount.StoreRoute"
        )
    server = StoreServer(route)
    resources.callback(server.close)
    return server.spec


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


def _backend(
    status: dict[str, Any], liveness_timeout: float, release: Callable[[], None]
) -> Backend:
    kind = Sandbox if status.get("exec") else Backend
    return kind(status, liveness_timeout, release)
