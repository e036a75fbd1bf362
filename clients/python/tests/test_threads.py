"""One backend, and a workspace for each thread."""

import os
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
from deepagents import create_deep_agent
from deepagents.backends import StoreBackend
from langgraph.store.memory import InMemoryStore

import deepmount
import scripted
from conftest import Mount, is_mounted, results
from scripted import ScriptedModel, call

ROUTES = {"/": "bolt:threads/{thread}.db", "/memories/": "bolt:users/{user}.db"}


@dataclass
class Context:
    user: Any


def by_user(runtime: Any) -> dict[str, Any]:
    return {"user": runtime.context.user}


def play(backend: Any, thread: Any, user: Any, *replies: Any) -> dict[str, str]:
    agent = create_deep_agent(model=ScriptedModel([*replies, "Done."]), backend=backend)
    config = {"configurable": {"thread_id": thread}}
    return results(agent.invoke({"messages": "Go."}, config, context=Context(user))["messages"])


def write(path: str, content: str = "x") -> Any:
    return call("write", "write_file", file_path=path, content=content)


@pytest.mark.parametrize("fuse", [True, False])
def test_files_by_thread_and_memories_by_user(mount: Mount, fuse: bool) -> None:
    backend = mount(per_thread=True, labels=by_user, routes=ROUTES, fuse=fuse)
    ann = "ann,user=bob é@example.com"
    delegate = call("task", "task", subagent_type="general-purpose", description="Go.")
    play(backend, "t1", ann, write("/memories/m.md"), delegate, write("/sub.md"), "Done.")

    glob = call("glob", "glob", pattern="*.md")
    assert play(backend, "t1", ann, glob)["glob"] == "['/memories/m.md', '/sub.md']"
    assert play(backend, "t2", ann, glob)["glob"] == "['/memories/m.md']"
    assert ".md" not in play(backend, "t3", "bob", glob)["glob"]
    assert (backend.path / "t1/sub.md").exists() == fuse


def test_a_thread_outside_a_run(mount: Mount) -> None:
    backend = mount(per_thread={"max-age": "30d"}, labels=by_user, routes=ROUTES, execute="sandbox")
    with backend.thread("t 1", {"user": 7}) as files:
        assert files.upload_files([("/in.txt", b"hello")])[0].error is None
    play(backend, "t 1", 7, call("run", "execute", command="tr a-z A-Z < /in.txt > /out.txt"))
    assert files.download_files(["/out.txt"])[0].content == b"HELLO"
    assert (files.path / "out.txt").read_text() == "HELLO"
    assert files.id != backend.id

    play(files, "t2", "bob", write("/pinned.txt"))  # it stays that thread's, in any run
    assert (files.path / "pinned.txt").exists()


async def test_listing_adding_and_deleting(mount: Mount) -> None:
    backend = mount(per_thread=True, routes=ROUTES)
    assert backend.threads() == []
    files = backend.thread("a%2F?", {"user": "ann"})
    files.upload_files([("/own", b"x"), ("/memories/shared", b"x")])
    assert (await backend.aadd_thread("b", {"user": "ann"}))["labels"] == {"user": "ann"}
    assert [thread["id"] for thread in await backend.athreads()] == ["a%2F?", "b"]

    backend.delete_thread("a%2F?")
    await backend.adelete_thread("b")
    assert backend.threads() == []
    assert [match["path"] for match in files.glob("*").matches] == ["/memories/shared"]
    with pytest.raises(deepmount.DeepmountError, match="b"):
        backend.delete_thread("b")


def test_a_call_that_cannot_be_placed_is_refused(mount: Mount) -> None:
    backend = mount(per_thread=True, labels=by_user, routes=ROUTES)
    backend.add_thread("t", {"user": "ann"})
    assert "backend.thread(" in backend.ls("/").error
    assert "thread_id" in play(backend, None, "ann", write("/a"))["write"]
    assert "labels=" in play(backend, "new", None, write("/a"))["write"]
    assert "label user is a dict" in play(backend, "new", {}, write("/a"))["write"]
    assert "label" in play(backend, "t", "bob", write("/a"))["write"]
    for thread in ("../t", "\ud83d", ""):
        assert backend.thread(thread, {"user": "ann"}).write("/a", "x").error
    assert [thread["id"] for thread in backend.threads()] == ["t"]
    assert not (backend.path / "t/a").exists()


def test_labels_never_go_to_a_workspace_that_would_ignore_them(mount: Mount) -> None:
    with pytest.raises(ValueError, match="per_thread=True"):
        mount(labels=by_user)
    with pytest.raises(ValueError, match="per_thread=True"):
        mount(routes={"/": deepmount.StoreRoute(InMemoryStore(), lambda _: ("a",))})
    with pytest.raises(TypeError, match="function"):
        mount(per_thread=True, labels={"user": "ann"})
    backend = mount()
    with pytest.raises(ValueError, match="--per-thread"):
        deepmount.connect(backend.path, labels=by_user)


@pytest.mark.parametrize(
    "namespace", [("users", "{user}"), lambda runtime: ("users", runtime.context.user)]
)
def test_a_store_route_for_each_user(mount: Mount, namespace: Any) -> None:
    store = InMemoryStore()
    stock = StoreBackend(store=store, namespace=lambda _: ("users", "u1"))
    stock.write("/old.md", "before")
    routes = {"/memories/": deepmount.StoreRoute(store, namespace)}
    options = {"per_thread": True, "labels": by_user, "routes": routes, "execute": "sandbox"}
    with mount(**options) as backend:
        link = call("link", "execute", command="ln -s old.md /memories/link")
        play(backend, "t1", "u1", write("/memories/new.md", "mine"), link)
        assert stock.read("/new.md").file_data["content"] == "mine"
        assert backend.thread("t2", {"user": "u10"}).ls("/memories").entries == []
    files = mount(**options).thread("t3", {"user": "u1"})
    assert files.read("/memories/link").file_data["content"] == "before"


def test_the_example_service(tmp_path: Path) -> None:
    script = Path(scripted.__file__).with_name("service.py")
    command = [sys.executable, script, "--port", "0"]
    env = {**os.environ, "PYTHONPATH": str(Path(deepmount.__file__).parents[1])}
    with subprocess.Popen(
        command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True
    ) as service:
        try:
            url = service.stdout.readline().split()[-1]
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

            def say(user: str, thread: str, text: str) -> str:
                request = urllib.request.Request(f"{url}/{thread}", text.encode(), {"User": user})
                with opener.open(request) as response:
                    return response.read().decode()

            say("ann", "trip", "remember trains")
            say("ann", "trip", "note tickets")
            say("ann", "work", "note bank")
            words = ("trains", "tickets", "bank")
            for user, thread, known in [("ann", "work", ["trains", "bank"]), ("bob", "home", [])]:
                shown = say(user, thread, "show")
                assert [word for word in words if word in shown] == known
            with pytest.raises(urllib.error.HTTPError, match="403"):
                say("bob", "work", "show")
        finally:
            service.send_signal(signal.SIGINT)
    assert service.returncode == 0
    assert not is_mounted(tmp_path / "workspaces")
