"""Real Deep Agents, driven by a scripted model and checked through the mount."""

from collections.abc import Iterator
from typing import Any

import pytest
from deepagents import FilesystemPermission, create_deep_agent
from deepagents.middleware import SummarizationMiddleware
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, BaseMessage

import agent as example
from conftest import Mount, results
from scripted import ScriptedModel, call

GO = {"messages": [{"role": "user", "content": "Go."}]}


def play(backend: Any, *replies: AIMessage, **options: Any) -> dict[str, str]:
    agent = create_deep_agent(model=ScriptedModel([*replies, "Done."]), backend=backend, **options)
    return results(agent.invoke(GO)["messages"])


@pytest.mark.parametrize("style", ["sync", "async"])
async def test_a_whole_run(mount: Mount, style: str) -> None:
    backend = mount(routes={"/tmp/": "memory", "/results/": "bolt:results.db"}, execute="sandbox")
    if style == "sync":
        messages = example.run(example.scripted_model(), backend)
    else:
        agent = create_deep_agent(model=example.scripted_model(), backend=backend)
        messages = (await agent.ainvoke(GO, {"configurable": {"thread_id": "demo"}}))["messages"]

    said, root = results(messages), backend.path
    assert "10^2 = 100" in said["run"]
    assert (root / "results/first.txt").read_text().endswith("9^2 = 81\n10^2 = 100\n")
    assert (root / "tmp/squares.sh").read_text() == example.SQUARES.replace("10", "5000")
    assert "/large_tool_results/rerun" in said["rerun"]
    assert "4321^2" not in said["rerun"]
    assert "5000^2 = 25000000" in (root / "large_tool_results/rerun").read_text()
    assert "4321: 4321^2 = 18671041" in said["search"]
    assert said["delegate"] == "I wrote the report."
    assert "18671041" in (root / "results/report.md").read_text()

    assert [(s["tool"], s.get("call_id")) for s in reversed(backend.log(thread="demo"))] == [
        ("write_file", "write"),
        ("execute", "run"),
        ("edit_file", "edit"),
        ("execute", "rerun"),
        ("write_file", None),  # offloading runs outside the tool call
        ("grep", "search"),
        ("write_file", "report"),
    ]


def test_the_example_runs(mount: Mount, monkeypatch: pytest.MonkeyPatch, capsys: Any) -> None:
    monkeypatch.setattr("sys.argv", ["agent.py"])
    example.main()
    printed = capsys.readouterr().out
    assert "edit_file  /tmp/squares.sh" in printed
    assert "4321^2 = 18671041" in printed


def test_a_persons_edit_reaches_the_agent(mount: Mount) -> None:
    backend = mount()
    plan = backend.path / "results/plan.md"

    def replies() -> Iterator[AIMessage | str]:
        yield call("write", "write_file", file_path="/results/plan.md", content="Ship on Friday\n")
        draft = plan.with_suffix(".swp")  # saved as an editor does
        draft.write_text(plan.read_text().replace("Friday", "Monday"))
        draft.replace(plan)
        yield call("read", "read_file", file_path="/results/plan.md")
        yield "Done."

    agent = create_deep_agent(model=ScriptedModel(replies()), backend=backend)
    read = results(agent.invoke(GO)["messages"])["read"]
    assert read.endswith(("\nShip on Monday", "1  Ship on Monday"))  # older releases number lines


def test_conversation_history_is_readable(mount: Mount) -> None:
    backend = mount()
    summarize = SummarizationMiddleware(
        model=ScriptedModel(["A summary."] * 9),
        backend=backend,
        trigger=("messages", 3),
        keep=("messages", 1),
    )
    turns = [("user", "The word is quince."), ("ai", "Noted."), ("user", "Well?"), ("user", "So?")]
    create_agent(ScriptedModel(["Done."]), middleware=[summarize]).invoke({"messages": turns})

    (saved,) = (backend.path / "conversation_history").iterdir()
    assert "The word is quince." in saved.read_text()


def test_memory_and_skills_load(mount: Mount) -> None:
    backend = mount()
    backend.write("/AGENTS.md", "Always be brief.")
    backend.write("/skills/tidy/SKILL.md", "---\nname: tidy\ndescription: Tidies up.\n---\n")
    prompts: list[str] = []

    class Listener(ScriptedModel):
        def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> Any:
            prompts.append(messages[0].text)
            return super()._generate(messages, *args, **kwargs)

    options: Any = {"memory": ["/missing.md", "/AGENTS.md"], "skills": ["/skills/"]}
    create_deep_agent(model=Listener(["Done."]), backend=backend, **options).invoke(GO)
    assert "Always be brief." in prompts[0]
    assert "Tidies up." in prompts[0]


def test_permissions_bind_tools_commands_and_the_mount(mount: Mount, tmp_path: Any) -> None:
    (tmp_path / "secrets").mkdir()
    (tmp_path / "secrets/.env").write_text("TOKEN=canary\n")
    backend = mount(
        routes={"/secrets/": "disk:secrets"},
        execute="sandbox",
        permissions=[
            FilesystemPermission(["write"], ["/docs/draft.md"], "allow"),
            FilesystemPermission(["write"], ["/docs/*.md"], "deny"),
            FilesystemPermission(["read", "write"], ["/secrets/**"], "deny"),
        ],
    )
    said = play(
        backend,
        call("tool", "read_file", file_path="/secrets/.env"),
        call("search", "grep", pattern="TOKEN", output_mode="content"),
        call("shell", "execute", command="cat /secrets/.env"),
        call("allowed", "write_file", file_path="/docs/draft.md", content="yes"),
        call("denied", "execute", command="echo no > /docs/final.md"),
    )
    assert "canary" not in "".join(said.values())
    assert all("denied" in said[name].lower() for name in ("tool", "shell", "denied"))
    assert [file.name for file in (backend.path / "docs").iterdir()] == ["draft.md"]
    with pytest.raises(PermissionError):
        (backend.path / "secrets/.env").read_text()


def test_permissions_with_a_default_of_deny(mount: Mount) -> None:
    allow = FilesystemPermission(["read", "write"], ["/tmp/**", "/results/*.md"])
    backend = mount(permissions=[allow], config={"policy": {"default": "deny"}})
    written = {
        path: not backend.write(path, "x").error for path in ("/a", "/tmp/a", "/results/a.md")
    }
    assert written == {"/a": False, "/tmp/a": True, "/results/a.md": True}


def test_execute_is_offered_only_when_granted(mount: Mount) -> None:
    backend = mount()
    said = play(backend, call("run", "execute", command="touch /ran"))
    assert "not available" in said["run"] or "not a valid tool" in said["run"]
    assert not (backend.path / "ran").exists()
