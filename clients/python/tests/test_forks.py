"""Forks from a program, and a fork for each subagent."""

import re
import threading
from collections.abc import Iterator
from typing import Any
from uuid import uuid4

import pytest
from deepagents import FilesystemPermission, create_deep_agent
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

import best_of_three
import deepmount
from conftest import Mount, results
from scripted import RuleModel, ScriptedModel, call

CONFIG = {"configurable": {"thread_id": "t"}}


def names(backend: deepmount.Backend) -> list[str]:
    return [fork["name"] for fork in backend.forks()]


def text(backend: deepmount.Backend, path: str) -> str:
    return (backend.path / path).read_text()


def test_closing_drops_a_fork_unless_it_was_merged(mount: Mount) -> None:
    backend = mount(execute="sandbox")
    backend.write("/a", "start\n")
    with backend.fork() as dropped, backend.fork("kept") as kept:
        dropped.execute("echo dropped > /a")
        kept.execute("echo kept > /a")
        assert text(backend, "a") == "start\n"
        assert "-dropped\n+kept" in kept.diff(against=dropped.fork_name)
        assert [file["path"] for file in kept.diff_stat(against="parent")] == ["/a"]
        kept.merge()

        with pytest.raises(deepmount.MergeConflictError) as refusal:
            dropped.merge()
        assert [conflict["path"] for conflict in refusal.value.conflicts] == ["/a"]
        assert dropped.merge(strategy="theirs", dry_run=True)["changes"]
        with pytest.raises(deepmount.DeepmountError, match="not merged"):
            backend.delete_fork(dropped.fork_name)
    assert (text(backend, "a"), names(backend)) == ("kept\n", ["kept"])

    with pytest.raises(deepmount.DeepmountError, match="not a fork"):
        backend.merge()
    with pytest.raises(deepmount.DeepmountError, match="no such fork"):
        backend.open_fork("..")


async def test_closing_spares_a_later_fork_of_the_name(mount: Mount) -> None:
    backend = mount(fuse=False)
    async with await backend.afork("a") as first:
        await first.awrite("/a", "first")
        await backend.adelete_fork("a", force=True)
        await (await backend.afork("a")).awrite("/a", "second")
    await (await backend.aopen_fork("a")).amerge("/a")
    assert backend.read("/a").file_data["content"] == "second"


def test_connect_joins_a_fork_of_a_threads_fork(mount: Mount) -> None:
    backend = mount(per_thread=True)
    thread = backend.thread("t")
    thread.write("/a", "early")
    thread.checkpoint("early")
    thread.write("/a", "late")
    outer = RunnableLambda(lambda _: backend.fork("outer", at="early")).invoke(None, CONFIG)
    with deepmount.connect(outer.fork("inner").path) as joined:
        joined.write("/b", "inner")
        joined.merge()
    assert (text(outer, "a"), text(outer, "b")) == ("early", "inner")
    assert not (thread.path / "b").exists()
    assert outer.thread("t").read("/a").file_data["content"] == "late"


def delegate(call_id: str, description: str) -> AIMessage:
    return call(call_id, "task", subagent_type="general-purpose", description=description)


def reply(turn: list[BaseMessage]) -> AIMessage:
    """Gives each line of the user's message to a subagent, and settles a conflict with markers.

    A subagent runs its task's commands in turn.
    """
    task, done = turn[0].text, sum(isinstance(message, AIMessage) for message in turn)
    if task.startswith("$ "):
        commands = task[2:].split(" ; ")[done:]
        return call(uuid4().hex, "execute", command=commands[0]) if commands else said(turn[-1])
    if done == 0:
        tasks = [delegate(f"task{i}", f"$ {line}") for i, line in enumerate(task.splitlines())]
        return AIMessage("", tool_calls=[one.tool_calls[0] for one in tasks])
    fork = re.search(r'fork="(.*?)"', " ".join(message.text for message in turn))
    if done == 1 and fork:
        return call("settle", "merge_fork", fork=fork[1], strategy="markers")
    return AIMessage("Done.")


def said(message: BaseMessage) -> AIMessage:
    return AIMessage(message.text)


def agent_on(backend: deepmount.Backend, model: Any = None, **options: Any) -> Any:
    middleware = [
        deepmount.FileCheckpointMiddleware(backend),
        deepmount.SubagentForkMiddleware(backend),
    ]
    return create_deep_agent(
        model=model or RuleModel(reply),
        backend=backend,
        middleware=middleware,
        checkpointer=InMemorySaver(),
        **options,
    )


@pytest.mark.parametrize("style", ["sync", "async"])
async def test_subagents_work_apart_and_the_agent_settles(mount: Mount, style: str) -> None:
    backend = mount(per_thread=True, execute="sandbox")
    both = threading.Barrier(2, timeout=60)

    def reply_in_step(turn: list[BaseMessage]) -> AIMessage:
        if turn[0].text.startswith("$ "):
            both.wait()
        return reply(turn)

    files, agent = backend.thread("t"), agent_on(backend, RuleModel(reply_in_step))
    files.write("/a", "start\n")
    tasks = "\n".join(f"echo {word} | tee /a /{word} ; ls" for word in ("one", "two"))
    if style == "sync":
        state = agent.invoke({"messages": tasks}, CONFIG)
    else:
        state = await agent.ainvoke({"messages": tasks}, CONFIG)

    told = results(state["messages"])
    assert "two" not in told["task0"]
    assert "\n- /a: both changed the same lines" in told["task0"] + told["task1"]
    assert "markers in /a" in told["settle"]
    assert re.match(r"<<<<<<< parent\n(one|two)\n=======\n(one|two)\n>>>>>>>", text(files, "a"))
    assert (text(files, "one"), text(files, "two"), names(files)) == ("one\n", "two\n", [])


def test_a_paused_subagent_goes_on_in_its_fork(mount: Mount) -> None:
    backend = mount(execute="sandbox")
    agent = agent_on(backend, interrupt_on={"execute": True})
    approve = Command(resume={"decisions": [{"type": "approve"}]})
    agent.invoke({"messages": "echo 1 >> /a ; echo 2 >> /a"}, CONFIG)
    agent.invoke(approve, CONFIG)
    assert ((backend.path / "a").exists(), len(names(backend))) == (False, 1)
    agent.invoke(approve, CONFIG)
    assert (text(backend, "a"), names(backend)) == ("1\n2\n", [])


def test_what_a_person_approved_in_a_fork_is_merged(mount: Mount) -> None:
    backend = mount(permissions=[FilesystemPermission(["write"], ["/a"], "interrupt")])
    write = call("write", "write_file", file_path="/a", content="approved")
    agent = agent_on(backend, ScriptedModel([delegate("task", "Go."), write, "Wrote.", "Done."]))
    assert agent.invoke({"messages": "Go."}, CONFIG)["__interrupt__"]
    agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), CONFIG)
    assert text(backend, "a") == "approved"


def test_the_agent_settles_by_path_and_only_its_subagents_forks(mount: Mount) -> None:
    backend = mount()
    backend.fork("persons").write("/work", "unmerged")

    def replies() -> Iterator[AIMessage | str]:
        yield delegate("task", "Go.")
        for name in "ab":
            (backend.path.parents[2] / name).write_text("person")  # path leads into the fork
            yield call(name, "write_file", file_path=f"/{name}", content="subagent")
        yield "Wrote."
        fork = names(backend)[1]
        yield call("other", "merge_fork", fork="persons", strategy="discard")
        yield call("part", "merge_fork", fork=fork, strategy="theirs", paths=["/a"])
        yield call("rest", "merge_fork", fork=fork, strategy="discard")
        yield "Done."

    state = agent_on(backend, ScriptedModel(replies())).invoke({"messages": "Go."}, CONFIG)
    told = results(state["messages"])
    assert told["task"].startswith("Wrote.\n\nThe subagent's changes are NOT yet")
    assert told["other"].startswith("Error")
    assert (text(backend, "a"), text(backend, "b")) == ("subagent", "person")
    assert names(backend) == ["persons"]


def test_best_of_three(mount: Mount, monkeypatch: pytest.MonkeyPatch, capsys: Any) -> None:
    monkeypatch.setattr("sys.argv", ["best_of_three.py"])
    best_of_three.main()
    printed = capsys.readouterr().out
    assert printed.startswith(
        "before: 1900 is no leap year\n"
        "try-a: 2000 is a leap year\ntry-b: passes\ntry-c: 1996 is a leap year\n\nMerging try-b:"
    )
    assert printed.endswith("after: passes\n")
