"""Files follow the conversation when it goes back in time."""

import asyncio
from pathlib import Path
from typing import Any
from uuid import uuid4

import pytest
from deepagents import FilesystemPermission, create_deep_agent
from langchain_core.messages import AIMessage, BaseMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

import deepmount
from conftest import Mount
from scripted import RuleModel, call


def reply(turn: list[BaseMessage]) -> AIMessage:
    """Takes a step for each word: `a` adds that line to /log, and `@a` has a subagent do so."""
    words = turn[0].text.split()
    done = sum(isinstance(message, AIMessage) for message in turn)
    if done == len(words):
        return AIMessage("Done.")
    word = words[done]
    if word.startswith("@"):
        return call(uuid4().hex, "task", subagent_type="general-purpose", description=word[1:])
    commands = [f"echo {word} >> {path}" for path in ("/log", "/shared/log")]
    calls = [call(uuid4().hex, "execute", command=c).tool_calls[0] for c in commands]
    return AIMessage("", tool_calls=calls)


class Chat:
    def __init__(self, backend: Any, thread: str = "t", agent: Any = None, **options: Any) -> None:
        self.files = backend.thread(thread)
        self.config = {"configurable": {"thread_id": thread}}
        self.agent = create_deep_agent(
            model=RuleModel(reply),
            backend=backend,
            middleware=[deepmount.FileCheckpointMiddleware(backend, **options)],
            checkpointer=InMemorySaver(),
            **(agent or {}),
        )

    def say(self, text: str | None, at: Any = None) -> Any:
        """Returns the config of the LangGraph checkpoint at which the turn ended."""
        self.agent.invoke(text and {"messages": text}, at or self.config)
        return self.agent.get_state(self.config).config

    def log(self, path: str = "/log") -> str:
        return " ".join(self.files.download_files([path])[0].content.decode().split())

    def states(self) -> list[Any]:
        return list(self.agent.get_state_history(self.config))[::-1]


@pytest.fixture
def backend(mount: Mount) -> Any:
    routes = {"/": "bolt:threads/{thread}.db", "/shared/": "bolt:shared.db"}
    return mount(per_thread=True, routes=routes, execute="sandbox")


def test_branches_keep_their_files_and_shared_routes_stay(backend: Any) -> None:
    chat, other = Chat(backend), Chat(backend, "other")
    first = chat.say("a")
    second = chat.say("b @c")
    other.say("x")
    assert chat.log() == "a b c"

    branch = chat.say("d", at=first)
    assert chat.log() == "a d"
    chat.say("e", at=second)
    assert chat.log() == "a b c e"
    asyncio.run(chat.agent.ainvoke({"messages": "f"}, branch))
    assert chat.log() == "a d f"
    assert (other.log(), chat.log("/shared/log")) == ("x", "a b c x d e f")


def test_a_replay_from_any_checkpoint_repeats_no_change(backend: Any) -> None:
    chat = Chat(backend, keep=100)
    chat.say("a b")
    first_turn = len(chat.states())
    chat.say("c")
    for position, state in enumerate(chat.states()):
        if state.next:
            chat.say(None, at=state.config)
            assert chat.log() == ("a b" if position < first_turn else "a b c"), state.next


def test_going_on_keeps_what_others_changed_meanwhile(backend: Any) -> None:
    chat = Chat(backend, agent={"interrupt_on": {"execute": True}})
    approve = Command(resume={"decisions": [{"type": "approve"}] * 2})
    for word in ("a", "b"):
        paused = chat.say(word)
        chat.files.execute("echo person >> /log")
        chat.agent.invoke(approve, paused)
        chat.files.execute("echo upload >> /log")
    assert chat.log() == "person a upload person b upload"

    Chat(backend).say("c")  # the same thread ID, with a checkpointer that has never seen it
    assert chat.log().endswith("b upload c")


def test_the_number_of_checkpoints_is_bounded(backend: Any) -> None:
    chat = Chat(backend, keep=2)
    chat.files.checkpoint("mine")
    ends = [chat.say(word) for word in "abcde"]
    names = [checkpoint["name"] for checkpoint in chat.files.checkpoints()]
    assert sorted(name[:4] for name in names) == ["mine", "step", "step", "turn", "turn"]

    chat.say("f", at=ends[2])
    assert chat.log() == "a b c f"
    with pytest.warns(UserWarning, match="no checkpoint"):
        chat.say("g", at=ends[0])
    assert chat.log() == "a b c f g"


def test_it_goes_back_after_a_restart(mount: Mount) -> None:
    options = {
        "routes": {"/": "bolt:threads/{thread}.db"},
        "per_thread": True,
        "execute": "sandbox",
    }
    with mount(**options):
        chat = Chat(deepmount.connect("workspace"))
        first = chat.say("a")
        chat.say("b")
    mount(**options)
    chat.say("c", at=first)
    assert chat.log() == "a c"


def test_a_plain_mount_never_loses_another_threads_work(mount: Mount) -> None:
    backend = mount(execute="sandbox")
    chat = Chat(backend)
    first = chat.say("a")
    chat.say("b")
    chat.say("c", at=first)
    assert chat.log() == "a c"
    Chat(backend, "other").say("x")
    with pytest.raises(deepmount.DeepmountError, match="per_thread=True"):
        chat.say("d", at=first)
    assert chat.log() == "a c x"


@pytest.mark.parametrize("force", [False, True])
def test_a_change_behind_the_mount_needs_force(mount: Mount, force: bool) -> None:
    Path("repo").mkdir()
    chat = Chat(mount(routes={"/": "disk:repo"}, execute="sandbox"), force=force)
    first = chat.say("a")
    second = chat.say("b")
    Path("repo/log").write_text("person\n")
    if force:
        chat.say("c", at=first)
        assert chat.log() == "a c"
    else:
        with pytest.raises(deepmount.DeepmountError, match=r"/log.*force=True"):
            chat.say("c", at=first)
    chat.say("d", at=second)
    assert chat.log() == "person d"


def test_going_back_needs_no_approval(mount: Mount) -> None:
    backend = mount(
        execute="sandbox", permissions=[FilesystemPermission(["write"], ["/x"], "interrupt")]
    )
    chat = Chat(backend)
    first = chat.say("a")
    chat.say("b")
    backend.write("/x", "approved")
    chat.say("c", at=first)
    assert (chat.log(), (backend.path / "x").exists()) == ("a c", False)
