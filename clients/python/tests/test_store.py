"""Routes that are a LangGraph store in this process."""

import asyncio
import http.client
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pytest
from deepagents.backends import StoreBackend
from langgraph.store.base import PutOp
from langgraph.store.base.batch import AsyncBatchedBaseStore
from langgraph.store.memory import InMemoryStore
from langgraph_sdk import get_sync_client

import deepmount
from conftest import Mount, wait_until
from deepmount._store import StoreServer


def test_shared_with_the_stock_backend(mount: Mount) -> None:
    store = InMemoryStore()
    stock = StoreBackend(store=store, namespace=lambda _: ("users", "u1"))
    stock.write("/old.md", "before")
    store.put(("users", "u1"), "not a file", {"when": object(), "score": float("nan")})
    store.put(("users", "u2"), "/other.md", {"content": "not ours"})
    backend = mount(routes={"/memories/": deepmount.StoreRoute(store, ("users", "u1"))})
    memories = backend.path / "memories"
    assert {file.name: file.read_text() for file in memories.iterdir()} == {"old.md": "before"}

    backend.upload_files([("/memories/sub/new.bin", b"\xff\0")])
    assert stock.download_files(["/sub/new.bin"])[0].content == b"\xff\0"
    backend.delete("/memories/sub")
    assert stock.read("/sub/new.bin").error

    stock.edit("/old.md", "before", "afterwards")
    wait_until(lambda: (memories / "old.md").read_text() == "afterwards")


def test_close_flushes_and_the_next_mount_sees_it_all(mount: Mount) -> None:
    store = InMemoryStore()
    with mount(routes={"/": store}, execute="sandbox") as backend:
        assert backend.execute("echo 'echo hi' > /run.sh; chmod +x /run.sh").exit_code == 0
    assert store.get(("filesystem",), "/run.sh").value["content"] == "echo hi\n"
    assert mount(routes={"/": store}, execute="sandbox").execute("/run.sh").output.strip() == "hi"


def test_a_label_is_taken_as_it_is(mount: Mount) -> None:
    store, namespace = InMemoryStore(), ("Ana María", "a+b&c=%41?")
    mount(routes={"/m/": deepmount.StoreRoute(store, namespace)}).write("/m/a.md", "x")
    assert store.get(namespace, "/a.md")


def test_read_only(mount: Mount) -> None:
    backend = mount(routes={"/m/": deepmount.StoreRoute(InMemoryStore(), read_only=True)})
    assert "read-only" in backend.write("/m/a.md", "x").error


class Failing(InMemoryStore):
    broken = False

    def batch(self, ops: Iterable[Any]) -> list[Any]:
        ops = list(ops)
        if self.broken and any(isinstance(op, PutOp) for op in ops):
            raise ValueError("over quota")
        return super().batch(ops)


def test_a_stores_error_reaches_the_caller(mount: Mount) -> None:
    store = Failing()
    backend = mount(routes={"/m/": store})
    store.broken = True
    assert "over quota" in backend.write("/m/a.md", "x").error
    assert backend.write("/elsewhere.md", "x").error is None
    store.broken = False
    assert backend.write("/m/a.md", "y").error is None
    assert store.get(("filesystem",), "/a.md").value["content"] == "y"


class OnTheLoop(AsyncBatchedBaseStore):
    """Built as AsyncPostgresStore is: its work runs on the loop that made it."""

    def __init__(self) -> None:
        super().__init__()
        self.inner = InMemoryStore()

    async def abatch(self, ops: Iterable[Any]) -> list[Any]:
        return await self.inner.abatch(ops)


async def test_an_async_store(mount: Mount) -> None:
    store = OnTheLoop()
    with pytest.raises(ValueError, match=r"asyncio\.to_thread"):
        mount(routes={"/": store})
    async with await asyncio.to_thread(mount, routes={"/": store}) as backend:
        assert (await backend.awrite("/a.md", "x")).error is None
        assert (await store.aget(("filesystem",), "/a.md")).value["content"] == "x"


def test_the_key_is_not_shown(mount: Mount, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("secrets.token_hex", lambda _: "canary")
    status = mount(routes={"/m/": InMemoryStore()}).status()
    assert "canary" not in str(status)
    for name in ("cmdline", "environ"):
        assert b"canary" not in Path(f"/proc/{status['pid']}/{name}").read_bytes()


def test_the_server_suits_langgraphs_own_client_and_needs_the_key() -> None:
    store = InMemoryStore()
    server = StoreServer(deepmount.StoreRoute(store))
    port = server.server_address[1]
    try:
        with get_sync_client(url=f"http://127.0.0.1:{port}", api_key=server.key.decode()) as sdk:
            sdk.store.put_item(["a", "b"], "/k", {"n": 1})
            assert sdk.store.get_item(["a", "b"], "/k")["value"] == {"n": 1}
            assert [item["key"] for item in sdk.store.search_items(["a"])["items"]] == ["/k"]

            for headers in ({}, {"x-api-key": "wrong"}):
                connection = http.client.HTTPConnection("127.0.0.1", port)
                connection.request("GET", "/store/items?namespace=a.b&key=/k", headers=headers)
                assert connection.getresponse().status == 403
                connection.close()

            sdk.store.delete_item(["a", "b"], "/k")
            assert store.get(("a", "b"), "/k") is None
    finally:
        server.close()


@pytest.mark.parametrize("namespace", ["users", (), ("a.b",), ("",)])
def test_bad_namespace(namespace: Any) -> None:
    with pytest.raises(ValueError, match="tuple of labels"):
        deepmount.StoreRoute(InMemoryStore(), namespace)
