"""The calls that list, add and delete the threads of a per-thread mount."""

from typing import NotRequired, TypedDict
from uuid import UUID

from deepmount._calls import Call, checked, checked_json, post
from deepmount._client import Client, Labels, escape
from deepmount._http import Request, Response


class Thread(TypedDict):
    """A thread that has a workspace."""

    id: str
    labels: dict[str, str]
    path: str
    created: str
    used: str
    open: bool
    error: NotRequired[str]


def _list() -> Call[list[Thread]]:
    return Call(Request("GET", "/v1/threads"), lambda response: checked_json(response)["threads"])


def get(thread_id: str) -> Call[Thread]:
    return Call(Request("GET", f"/v1/threads/{escape(thread_id)}"), checked_json)


def _add(thread_id: str | UUID, labels: dict[str, str]) -> Call[Thread]:
    return Call(post("/v1/threads", {"id": str(thread_id), "labels": labels}), checked_json)


def _delete(thread_id: str | UUID) -> Call[Response]:
    return Call(Request("DELETE", f"/v1/threads/{escape(str(thread_id))}"), checked)


class Threads:
    """The methods of a backend that manage threads. Each raises `DeepmountError` when it fails."""

    @property
    def _client(self) -> Client:
        raise NotImplementedError

    def threads(self) -> list[Thread]:
        """Returns the threads, by ID."""
        return _list().send(self._client.transport)

    async def athreads(self) -> list[Thread]:
        return await _list().asend(self._client.transport)

    def add_thread(self, thread_id: str | UUID, labels: Labels | None = None) -> Thread:
        """Makes a thread's workspace, as its first call would."""
        return _add(thread_id, self._client.all_labels(labels or {})).send(self._client.transport)

    async def aadd_thread(self, thread_id: str | UUID, labels: Labels | None = None) -> Thread:
        call = _add(thread_id, self._client.all_labels(labels or {}))
        return await call.asend(self._client.transport)

    def delete_thread(self, thread_id: str | UUID) -> None:
        """Removes a thread's own stores and its history, and nothing that it shared."""
        _delete(thread_id).send(self._client.transport)

    async def adelete_thread(self, thread_id: str | UUID) -> None:
        await _delete(thread_id).asend(self._client.transport)
