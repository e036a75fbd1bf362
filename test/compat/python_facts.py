"""Prints the Python client's public names and arguments, one fact a line."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import deepmount

SPECIAL = {"__init__", "__enter__", "__exit__", "__aenter__", "__aexit__"}


def arguments(name: str, function: Callable[..., Any]) -> Iterator[str]:
    parameters = inspect.signature(function).parameters.values()
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    yield f"{name} requires {[p.name for p in named if p.default is p.empty]}"
    if inspect.iscoroutinefunction(function):
        yield f"{name} is async"
    for position, parameter in enumerate(named):
        yield f"{name}({parameter.name}=)"
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"{name}({parameter.name}) at {position}"


def members(name: str, cls: type) -> Iterator[str]:
    """Leaves out what the class inherits from other packages."""
    for base in cls.__mro__:
        if not base.__module__.startswith("deepmount"):
            continue
        for member in [*vars(base), *inspect.get_annotations(base)]:
            if member.startswith("_") and member not in SPECIAL:
                continue
            if member == "__init__" and issubclass(cls, deepmount.Backend):
                continue  # only mount and connect make one
            yield f"{name}.{member}"
            if inspect.isfunction(getattr(cls, member, None)):
                yield from arguments(f"{name}.{member}", getattr(cls, member))


for name in deepmount.__all__:
    value = getattr(deepmount, name)
    facts = members(name, value) if inspect.isclass(value) else arguments(name, value)
    print(name, *facts, sep="\n")
