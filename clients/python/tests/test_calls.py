"""Concurrency, cancellation and history, which the standard suite leaves out."""

import asyncio
import inspect
import os
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path

import pytest
from deepagents.backends.protocol import SandboxBackendProtocol
from langchain_core.runnables import RunnableLambda

import deepmount
from conftest import Mount, wait_until


def test_every_method_of_the_protocol_is_our_own() -> None:
    for name, theirs in inspect.getmembers(SandboxBackendProtocol, inspect.isfunction):
        ours = getattr(deepmount.Sandbox, name)
        assert ours is not theirs, name
        assert set(inspect.signature(theirs).parameters) <= set(inspect.signature(ours).parameters)


async def test_async_calls_overlap_without_threads(mount: Mount) -> None:
    backend = mount(execute="sandbox")
    asyncio.get_running_loop().run_in_executor = None  # any use of a thread now fails
    try:
        # None of the commands can end before all have started.
        barrier = "touch /tmp/{}; until [ $(ls /tmp | wc -l) = 8 ]; do sleep 0.05; done"
        done = await asyncio.gather(*(backend.aexecute(barrier.format(n)) for n in range(8)))
        assert [result.exit_code for result in done] == [0] * 8

        await backend.awrite("/a.txt", "one\ntwo\n")
        assert (await backend.aedit("/a.txt", "two", "2")).occurrences == 1
        assert (await backend.aread("/a.txt", 1)).file_data["content"] == "2"
        assert (await backend.agrep("2")).matches == [{"path": "/a.txt", "line": 2, "text": "2"}]
        assert [m["path"] for m in (await backend.aglob("*.txt")).matches] == ["/a.txt"]
        assert (await backend.adelete("/a.txt")).path == "/a.txt"
        assert [e["path"] for e in (await backend.als("/")).entries] == ["/results", "/tmp"]
    finally:
        del asyncio.get_running_loop().run_in_executor


def test_threads_and_event_loops_share_a_backend(mount: Mount) -> None:
    backend = mount()
    backend.write("/list.txt", "".join(f"<{n}>" for n in range(50)))

    def edit(n: int) -> str | None:
        change = ("/list.txt", f"<{n}>", f"[{n}]")
        return (backend.edit(*change) if n % 2 else asyncio.run(backend.aedit(*change))).error

    with ThreadPoolExecutor(16) as pool:
        assert not any(list(pool.map(edit, range(50))))
    assert (backend.path / "list.txt").read_text() == "".join(f"[{n}]" for n in range(50))


async def test_cancelling_ends_the_command(mount: Mount, tmp_path: Path) -> None:
    backend = mount(execute="shell")
    pid = tmp_path / "pid"
    call = asyncio.create_task(backend.aexecute(f"echo $$ > {pid}; exec sleep 600"))
    await asyncio.to_thread(wait_until, lambda: pid.exists() and pid.read_text())
    process = Path("/proc", pid.read_text().strip())
    assert process.exists()
    call.cancel()
    await asyncio.to_thread(wait_until, lambda: not process.exists())
    assert (await backend.aexecute("echo next")).output.strip() == "next"


def test_execute_reports_failure_and_timeout(mount: Mount) -> None:
    backend = mount(execute="sandbox")
    assert backend.execute("exit 3").exit_code == 3
    assert backend.execute("sleep 600", timeout=1).exit_code == 124
    assert backend.execute("true", timeout=0).exit_code == 0
    assert backend.execute("").exit_code == 1


async def test_a_refused_upload_does_not_fail_the_next(mount: Mount) -> None:
    # The daemon closes the connection after a refusal, but not at once.
    backend = mount()
    files = [("/tmp", b""), ("/tmp/a", b"x")] * 1000
    for results in backend.upload_files(files), await backend.aupload_files(files):
        assert {result.error for result in results[::2]} == {"is_directory"}
        assert {result.error for result in results[1::2]} == {None}


def test_awkward_names_and_text(mount: Mount) -> None:
    backend = mount()
    for name in ("a+b &c=%41#?.txt", "new\nline", "\U0001f600", os.fsdecode(b"latin-\xe9")):
        assert backend.upload_files([(f"/{name}", b"\xff\0")])[0].error is None
        assert (backend.path / name).read_bytes() == b"\xff\0"
        assert backend.download_files([f"/{name}"])[0].content == b"\xff\0"
    assert backend.upload_files([("/\ud83d", b"")])[0].error == "invalid_path"
    assert backend.download_files(["/\ud83d"])[0].error == "invalid_path"
    assert backend.write("/half.txt", "\ud83d").error
    assert not (backend.path / "half.txt").exists()


def test_any_thread_id_is_carried(mount: Mount) -> None:
    backend, thread = mount(), "\u00e9 1+1%\r\nX: y"
    write = RunnableLambda(lambda _: backend.write("/a.txt", "x"))
    write.invoke(None, {"configurable": {"thread_id": thread}})
    assert [step["thread"] for step in backend.log(thread=thread)] == [thread]


def test_history(mount: Mount) -> None:
    backend = mount()
    file = backend.path / "results/a.txt"
    backend.write("/results/a.txt", "one\n")
    assert backend.checkpoint("first")["name"] == "first"
    backend.edit("/results/a.txt", "one", "two")
    backend.edit("/results/a.txt", "two", "three")

    last, earlier = backend.log("/results/a.txt", tool="edit_file")
    assert backend.log(tool="edit_file", before=last["id"], limit=1) == [earlier]
    assert backend.log(since=datetime.now() + timedelta(hours=1)) == []
    assert "-one\n+three\n" in backend.diff("first")
    assert "-one\n+two\n" in backend.diff(step=earlier["id"])
    assert "+three" in backend.diff("first", show_all=True, sum_ignored=True)
    assert [(f["added"], f["removed"]) for f in backend.diff_stat(step=earlier["id"])] == [(1, 1)]

    assert backend.undo(earlier["id"], dry_run=True)["conflicts"][0]["path"] == "/results/a.txt"
    with pytest.raises(deepmount.DeepmountError, match=r"cannot undo: /results/a\.txt"):
        backend.undo(earlier["id"])
    assert backend.restore("first", dry_run=True)["changes"]
    assert file.read_text() == "three\n"
    backend.undo()
    assert file.read_text() == "two\n"
    backend.restore("first", "/results")
    assert file.read_text() == "one\n"
    with pytest.raises(deepmount.DeepmountError, match="second"):
        backend.restore("second")


async def test_history_async(mount: Mount) -> None:
    backend = mount()
    await backend.acheckpoint("empty")
    await backend.awrite("/a.txt", "one\n")
    await backend.awrite("/b.txt", "two\n")
    assert len(await backend.alog(tool="write_file")) == 2
    assert "+two" not in await backend.adiff("empty", "now", "/a.txt")
    await backend.aundo()
    assert [file.name for file in backend.path.glob("*.txt")] == ["a.txt"]
    await backend.arestore("empty")
    assert not list(backend.path.glob("*.txt"))


async def test_a_partial_undo_a_forced_one_and_forgetting(mount: Mount) -> None:
    backend = mount(execute="sandbox")
    changed = backend.execute("echo canary > /a; echo b > /b").changed
    assert sorted(file["path"] for file in changed["files"]) == ["/a", "/b"]
    step = backend.log()[0]["id"]
    backend.undo(step, "/b")
    assert [file.name for file in backend.path.glob("?")] == ["a"]

    backend.checkpoint("leaked")
    backend.write("/a", "later")
    with pytest.raises(deepmount.DeepmountError, match="cannot undo"):
        backend.undo(step, "/a")
    await backend.aundo(step, "/a", force=True)
    assert not (backend.path / "a").exists()

    assert "canary" in backend.diff("leaked")
    backend.forget("/a")
    assert "canary" not in backend.diff("leaked")
    assert (await backend.aforget(all=True))["checkpoints"] == 1
    assert await backend.acheckpoints() == []
