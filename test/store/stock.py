"""A stock StoreBackend, driven by one JSON array a line: [namespace, method, args...].

The argument is a PostgreSQL URL or a LangGraph Server's. Bytes travel as base64.
"""

import base64
import dataclasses
import json
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import httpx
from deepagents.backends import StoreBackend
from langgraph.store.base import BaseStore, GetOp, Item, Op, PutOp, SearchOp
from langgraph.store.postgres import PostgresStore
from langgraph_sdk import get_sync_client


class ServerStore(BaseStore):
    """The store of a LangGraph Server, through the official SDK."""

    def __init__(self, url: str) -> None:
        self.client = get_sync_client(url=url, api_key=None).store

    def run(self, op: Op) -> Any:
        """Perform one operation."""
        if isinstance(op, GetOp):
            try:
                found = self.client.get_item(op.namespace, op.key)
            except httpx.HTTPStatusError as error:
                if error.response.status_code != httpx.codes.NOT_FOUND:
                    raise
                return None
            return found and item(found)
        if isinstance(op, SearchOp):
            page = self.client.search_items(op.namespace_prefix, limit=op.limit, offset=op.offset)
            return [item(found) for found in page["items"]]
        if not isinstance(op, PutOp):
            raise NotImplementedError(op)
        if op.value is None:
            return self.client.delete_item(op.namespace, op.key)
        return self.client.put_item(op.namespace, op.key, op.value)

    def batch(self, ops: Iterable[Op]) -> list[Any]:
        """Perform operations in turn."""
        return [self.run(op) for op in ops]

    async def abatch(self, ops: Iterable[Op]) -> list[Any]:
        """Perform operations in turn."""
        return self.batch(ops)


def item(found: Any) -> Item:
    """Turn the SDK's item into the store's."""
    return Item(
        **{name: found[name] for name in ("value", "key", "namespace", "created_at", "updated_at")}
    )


def call(store: BaseStore, labels: str, method: str, *args: Any) -> Any:
    """Perform one request."""
    namespace = tuple(labels.split("."))
    backend = StoreBackend(store=store, namespace=lambda _: namespace)
    if method == "put":
        return store.put(namespace, *args)
    if method == "upload":
        return backend.upload_files([(args[0], base64.b64decode(args[1]))])[0].error
    if method == "download":
        content = backend.download_files([args[0]])[0].content
        return None if content is None else base64.b64encode(content).decode()
    result = dataclasses.asdict(getattr(backend, method)(*args))
    if result["error"]:
        raise RuntimeError(result["error"])
    return [entry["path"] for entry in result.get("entries") or result.get("matches") or []]


def main(url: str) -> None:
    """Answer requests until the input ends."""
    with ExitStack() as stack:
        store: BaseStore
        if url.startswith("http"):
            store = ServerStore(url)
        else:
            store = postgres = stack.enter_context(PostgresStore.from_conn_string(url))
            postgres.setup()
        for line in sys.stdin:
            print(json.dumps(call(store, *json.loads(line))), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
