"""The calls that make, compare, merge and delete forks."""

import secrets
from collections.abc import Mapping, Sequence
from typing import Literal, NotRequired, TypedDict

from deepmount._calls import APPROVED, Call, checked, checked_json, post
from deepmount._client import Client, fork_route
from deepmount._errors import DeepmountError
from deepmount._history import Problem, Rewind, describe
from deepmount._http import Request, Response

Strategy = Literal["ours", "theirs", "markers"]


class Fork(TypedDict):
    """What is known of a fork. `changes` counts the paths with work that is not merged."""

    name: str
    path: str
    created: str
    changes: int
    bytes: int
    merges: int
    at: NotRequired[str]
    uncovered: NotRequired[list[Problem]]
    error: NotRequired[str]


class SavedBranch(TypedDict):
    """A git ref that both sides moved. It has kept its value, and the fork's is `saved_as`."""

    repository: str
    ref: str
    saved_as: str


class Merged(Rewind):
    """What a merge changed or, in a dry run, would change."""

    settled: list[Problem]
    branches: list[SavedBranch]


class MergeConflictError(DeepmountError):
    """A merge was refused, and changed nothing."""

    def __init__(self, message: str, conflicts: Sequence[Problem] = ()) -> None:
        super().__init__(message)
        self.conflicts = list(conflicts)


def make(name: str | None, at: str | int | None) -> Call[Fork]:
    if at == "":
        raise ValueError("at is empty: give a checkpoint's name or a step's id, or leave it out")
    name = f"fork-{secrets.token_hex(4)}" if name is None else name
    return Call(
        post("/v1/forks", {"name": name, "at": "" if at is None else str(at)}), checked_json
    )


def get(name: str) -> Call[Fork]:
    return Call(Request("GET", fork_route(name)), checked_json)


def find(name: str) -> Call[Fork | None]:
    def decode(response: Response) -> Fork | None:
        is_missing = not response.ok and response.json().get("code") == "fork_not_found"
        return None if is_missing else checked_json(response)

    return Call(Request("GET", fork_route(name)), decode)


def get_all() -> Call[list[Fork]]:
    return Call(Request("GET", "/v1/forks"), lambda response: checked_json(response)["forks"])


def delete(name: str, force: bool) -> Call[Response]:
    return Call(Request("DELETE", fork_route(name) + ("?force=true" if force else "")), checked)


def merge(
    name: str,
    paths: Sequence[str],
    strategy: Strategy | None,
    choices: Mapping[str, Strategy] | None,
    dry_run: bool,
) -> Call[Merged]:
    def decode(response: Response) -> Merged:
        merged: Merged = checked_json(response)
        if merged["conflicts"] and not dry_run:
            message = f"cannot merge {name}: {describe(merged['conflicts'])}"
            raise MergeConflictError(message, merged["conflicts"])
        if merged["skipped"] and not dry_run:
            raise DeepmountError(
                f"{name} was merged only in part: {describe(merged['skipped'])}. "
                "Merging again does the rest"
            )
        return merged

    settling = {"strategy": strategy, "choices": dict(choices or {})}
    arguments = {"paths": paths, "dry_run": dry_run, **settling}
    return Call(post(f"{fork_route(name)}/merge", arguments, APPROVED), decode)


def drop_unless_merged(parent: Client, made: Fork) -> None:
    """Leaves alone a later fork that has taken the name."""
    now = find(made["name"]).send(parent)
    if now and now["created"] == made["created"] and not now["merges"]:
        delete(made["name"], force=True).send(parent)
