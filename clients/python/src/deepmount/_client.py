"""Tells the daemon whom each request is for: the thread, its labels and the tool call."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import quote
from uuid import UUID

from langgraph.runtime import Runtime

from deepmount._errors import DeepmountError
from deepmount._http import Request, Response, Transport
from deepmount._run import current_run

Labels = Mapping[str, str | int | UUID | None]
LabelsOf = Callable[[Runtime[Any]], Labels]
RouteLabels = Mapping[str, Callable[[Runtime[Any]], str]]

_THREAD = "Deepmount-Thread-Id"
_LABELS = "Deepmount-Labels"
_CALL = "Deepmount-Call-Id"
_FORK = "Deepmount-Fork"


def escape(text: str) -> str:
    """Percent-encodes any string, so that two that differ stay different."""
    return quote(text, safe="", errors="surrogatepass")


def fork_route(name: str) -> str:
    if not name:
        raise ValueError("the fork's name is empty")
    return "/v1/forks/" + escape(name).replace(".", "%2E")  # ".." must not lead to another route


def _label_values(labels: Labels) -> dict[str, str]:
    """Leaves out a label that is None, which would otherwise be one user named "None"."""
    if not isinstance(labels, Mapping):
        raise TypeError(f"labels must be a dict such as {{'user': 'ann'}}, not {labels!r}")
    for name, value in labels.items():
        if not isinstance(value, str | int | UUID | None):
            raise TypeError(f"label {name} is a {type(value).__name__}: give a string")
    return {name: str(value) for name, value in labels.items() if value is not None}


def _labels_header(labels: Mapping[str, str]) -> str:
    return ",".join(f"{escape(name)}={escape(value)}" for name, value in labels.items())


class _Context(dict[str, str]):
    """Labels that stand in for a run's context, which is read by key or by attribute."""

    __getattr__ = dict.__getitem__


@dataclass(frozen=True)
class Client:
    transport: Transport
    plain_paths: bool
    """Whether the agent's tools know a file by its workspace path alone."""
    labels: LabelsOf | None = None
    route_labels: RouteLabels = field(default_factory=dict)
    """The labels that carry the namespaces of store routes, where those are functions."""
    fixed: Mapping[str, str] = field(default_factory=dict)
    """The headers of a derived backend, which the current run does not change."""

    def for_thread(self, thread: str, labels: Labels) -> "Client":
        headers = {_THREAD: escape(thread), _LABELS: _labels_header(self.all_labels(labels))}
        return replace(self, fixed={**self.fixed, **headers})

    def in_current_thread(self) -> "Client":
        """Returns a client that stays with the current run's thread."""
        headers = self._headers()
        kept = {name: headers[name] for name in (_THREAD, _LABELS) if name in headers}
        return replace(self, fixed={**self.fixed, **kept})

    def for_fork(self, name: str) -> "Client":
        above = self.fixed.get(_FORK)
        names = f"{above}/{escape(name)}" if above else escape(name)
        return replace(self, fixed={**self.fixed, _FORK: names})

    def outside_forks(self) -> "Client":
        return replace(self, fixed={k: v for k, v in self.fixed.items() if k != _FORK})

    def all_labels(self, labels: Labels) -> dict[str, str]:
        """Adds the labels of store routes to those that were given outside a run."""
        given = _label_values(labels)
        return self._with_route_labels(given, Runtime(context=_Context(given)))

    def send(self, request: Request) -> Response:
        return self.transport.send(self._addressed(request))

    async def asend(self, request: Request) -> Response:
        return await self.transport.asend(self._addressed(request))

    def _addressed(self, request: Request) -> Request:
        lines = "".join(f"{name}: {value}\r\n" for name, value in self._headers().items() if value)
        return request._replace(headers=request.headers + lines)

    def _headers(self) -> dict[str, str]:
        run = current_run()
        headers = {_THREAD: escape(run.thread or ""), _CALL: escape(run.call_id or "")}
        if run.runtime and _THREAD not in self.fixed:
            with _blaming("the labels function", "pass what it reads as the run's context"):
                given = _label_values(self.labels(run.runtime)) if self.labels else {}
            headers[_LABELS] = _labels_header(self._with_route_labels(given, run.runtime))
        return {**headers, **self.fixed}

    def _with_route_labels(self, labels: dict[str, str], runtime: Runtime[Any]) -> dict[str, str]:
        missing = {name: f for name, f in self.route_labels.items() if name not in labels}
        fix = "pass what it reads as the run's context or, outside a run, as labels"
        with _blaming("a StoreRoute's namespace function", fix):
            return labels | {name: function(runtime) for name, function in missing.items()}


@contextmanager
def _blaming(function: str, fix: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise DeepmountError(f"{function} raised {error!r}: {fix}") from error
