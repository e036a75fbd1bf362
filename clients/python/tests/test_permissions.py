"""Deep Agents' own permissions, and rules that ask a person."""

from pathlib import Path
from typing import Any

import pytest
from deepagents import FilesystemPermission, create_deep_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from conftest import Mount, results
from scripted import ScriptedModel, call

CONFIG = {"configurable": {"thread_id": "t"}}
GO = {"messages": "Go."}


def agent_for(backend: Any, *replies: Any, **options: Any) -> Any:
    model = ScriptedModel([*replies, "Done."])
    return create_deep_agent(model=model, backend=backend, checkpointer=InMemorySaver(), **options)


def decide(**decision: Any) -> Command:
    return Command(resume={"decisions": [decision]})


@pytest.mark.parametrize("per_thread", [False, True])
async def test_upstreams_rules_hold_for_every_name_of_a_file(
    mount: Mount, per_thread: bool
) -> None:
    backend = mount(per_thread=per_thread)
    files = backend.thread("t")
    files.write("/secrets/key", "canary")
    files.checkpoint("then")
    roots = ["/.deepmount/at/then", str(files.path), f"{files.path}/.deepmount/at/then"]
    replies = [
        reply
        for root in roots
        for reply in (
            call(f"read {root}", "read_file", file_path=f"{root}/secrets/key"),
            call(f"grep {root}", "grep", pattern="can", path=root, output_mode="content"),
            call(f"glob {root}", "glob", pattern=f"{root}/secrets/*"),
            call(f"write {root}", "write_file", file_path=f"{root}/secrets/key", content="x"),
        )
    ]
    (files.path / "link").symlink_to("secrets")
    replies.append(call("link", "read_file", file_path="/link/key"))
    replies.append(call("escaped", "read_file", file_path="/\\x73ecrets/key"))
    replies.append(call("task", "task", subagent_type="general-purpose", description="Go."))
    replies += [call("sub", "delete", file_path=f"{files.path}/secrets/key"), "Done."]
    deny = [FilesystemPermission(["read", "write"], ["/secrets/**"], "deny")]
    for state in (
        agent_for(backend, *replies, permissions=deny).invoke(GO, CONFIG),
        await agent_for(backend, *replies, permissions=deny).ainvoke(GO, CONFIG),
    ):
        said = results(state["messages"])
        assert "canary" not in str(said)
        assert not any("key" in said[f"glob {root}"] for root in roots)
    for root in ("", *roots):
        assert files.read(f"{root}/secrets/key").file_data["content"] == "canary"


def test_an_agent_with_a_shell_can_use_the_host_paths_that_it_prints(mount: Mount) -> None:
    backend = mount(execute="shell")
    backend.write("/a.txt", "hello")
    agent = agent_for(backend, call("read", "read_file", file_path=f"{backend.path}/a.txt"))
    assert "hello" in results(agent.invoke(GO, CONFIG)["messages"])["read"]


@pytest.fixture
def guarded(mount: Mount) -> Any:
    permissions = [
        FilesystemPermission(["write"], ["/config/locked"], "deny"),
        FilesystemPermission(["write"], ["/config/**", "/large_tool_results/**"], "interrupt"),
        FilesystemPermission(["read"], ["/private/**"], "interrupt"),
    ]
    backend = mount(execute="sandbox", permissions=permissions)
    assert backend.write("/config/a", "old").error is None  # the program is never asked
    assert backend.upload_files([("/private/diary", b"canary")])[0].error is None
    return backend


def edited(**arguments: Any) -> Command:
    return decide(type="edit", edited_action={"name": "write_file", "args": arguments})


@pytest.mark.parametrize(
    ("answer", "content", "told"),
    [
        (decide(type="approve"), "new", "Updated"),
        (decide(type="reject", message="not today"), "old", "not today"),
        (edited(file_path="/config/a", content="mine"), "mine", "Updated"),
        (edited(file_path="/config/locked", content="mine"), "old", "denied"),
    ],
)
async def test_a_file_tool_asks(guarded: Any, answer: Command, content: str, told: str) -> None:
    arguments = {"file_path": "/config/a", "content": "new"}
    agent = agent_for(guarded, call("write", "write_file", **arguments))
    (asked,) = (await agent.ainvoke(GO, CONFIG))["__interrupt__"]
    (action,) = asked.value["action_requests"]
    assert (action["name"], action["args"]) == ("write_file", arguments)
    assert (guarded.path / "config/a").read_text() == "old"

    assert told in results(agent.invoke(answer, CONFIG)["messages"])["write"]
    assert (guarded.path / "config/a").read_text() == content


def test_a_search_and_a_symlink_ask_too(guarded: Any) -> None:
    (guarded.path / "link").symlink_to("private/diary")
    grep = call("grep", "grep", pattern="can", output_mode="content")
    agent = agent_for(guarded, grep, call("read", "read_file", file_path="/link"))
    assert "__interrupt__" in agent.invoke(GO, CONFIG)
    assert "__interrupt__" in agent.invoke(decide(type="approve"), CONFIG)
    said = results(agent.invoke(decide(type="reject"), CONFIG)["messages"])
    assert "canary" in said["grep"]
    assert "rejected" in said["read"]


def test_commands_are_denied_and_run_once(guarded: Any) -> None:
    command = "echo ran >> /count; echo new > /config/a; cat /private/diary; seq 20000"
    glob = call("glob", "glob", pattern="*")
    state = agent_for(guarded, call("run", "execute", command=command), glob).invoke(GO, CONFIG)
    assert "__interrupt__" not in state
    assert "canary" not in str(state["messages"])
    assert "narrow" in results(state["messages"])["glob"].lower()
    assert "denied" in guarded.execute("cat /private/diary").output
    assert [Path(guarded.path, name).read_text() for name in ("count", "config/a")] == [
        "ran\n",
        "old",
    ]
