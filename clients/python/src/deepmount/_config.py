"""Turns the arguments of `mount` into the daemon's configuration, which the daemon checks."""

from collections.abc import Mapping, Sequence
from typing import Any

from deepagents import FilesystemPermission

_ACTIONS = {"allow": "allow", "deny": "deny", "interrupt": "ask"}


def rules(permissions: Sequence[FilesystemPermission]) -> list[str]:
    for permission in permissions:
        if permission.mode not in _ACTIONS:
            raise ValueError(
                f"deepmount cannot enforce mode={permission.mode!r} on {permission.paths}: "
                "use 'allow', 'deny' or 'interrupt'"
            )
    return [
        f"{_ACTIONS[permission.mode]} {','.join(permission.operations)}:{path}"
        for permission in permissions
        if permission.operations  # with none, it matches nothing
        for path in permission.paths
    ]


def require_local_commands(config: Mapping[str, Any]) -> None:
    """Refuses permissions beside a remote sandbox, whose commands do not pass the daemon."""
    mode = config.get("exec", {}).get("mode")
    if isinstance(mode, str) and mode.startswith("/"):
        raise ValueError(
            f"deepmount cannot enforce permissions on commands in the remote sandbox at {mode}. "
            "For rules that bind only the tools and the mount, use "
            "config={'policy': {'rules': [...]}}"
        )


def merge(own: Mapping[str, Any], extra: Mapping[str, Any], table: str = "") -> dict[str, Any]:
    """Adds the caller's `config` to the keys that the other arguments set."""
    merged = {key: value for key, value in own.items() if value not in (None, [], {})}
    for key, value in extra.items():
        if key not in merged:
            merged[key] = value
        elif isinstance(merged[key], Mapping) and isinstance(value, Mapping):
            merged[key] = merge(merged[key], value, f"{table}{key}.")
        else:
            raise ValueError(f"config sets {table}{key}, which another argument sets too")
    return merged
