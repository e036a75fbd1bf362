"""How the namespace of a store route reaches the daemon.

A tuple of labels is written into the SPEC. A function has no place there, so the SPEC names a
label instead, each call carries the function's result packed into that label, and the store's
server unpacks it.
"""

import base64
import hashlib
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from langgraph.runtime import Runtime

from deepmount._client import RouteLabels

NamespaceOf = Callable[[Runtime[Any]], tuple[str, ...]]

_PACKED = "packed-"


def check(labels: tuple[str, ...]) -> tuple[str, ...]:
    listed = isinstance(labels, tuple | list) and labels
    if not listed or not all(isinstance(x, str) and x and "." not in x for x in labels):
        raise ValueError(
            f"namespace must be a tuple of labels without dots, such as ('users', 'u1'), "
            f"not {labels!r}"
        )
    return labels


def option(
    namespace: tuple[str, ...] | NamespaceOf, match: str, per_thread: bool
) -> tuple[str, RouteLabels]:
    """Returns the value of the SPEC's `namespace`, and the label that it needs, if any."""
    if not callable(namespace):
        return quote(".".join(namespace), safe="{}" if per_thread else ""), {}
    if not per_thread:
        raise ValueError(f"the namespace of route {match} is a function: pass per_thread=True")
    label = f"namespace_{hashlib.sha256(match.encode()).hexdigest()[:8]}"
    return f"{{{label}}}", {label: lambda runtime: _pack(check(namespace(runtime)))}


def _pack(labels: tuple[str, ...]) -> str:
    return _PACKED + base64.urlsafe_b64encode(".".join(labels).encode()).decode().rstrip("=")


def unpack(labels: tuple[str, ...]) -> tuple[str, ...]:
    """Replaces a packed last label. The daemon puts another before it for its own records."""
    if not labels or not labels[-1].startswith(_PACKED):
        return labels
    packed = labels[-1].removeprefix(_PACKED)
    return (*labels[:-1], *base64.urlsafe_b64decode(packed + "==").decode().split("."))
