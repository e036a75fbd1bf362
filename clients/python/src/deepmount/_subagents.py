"""Gives each subagent a fork. The TypeScript client uses the same names and words."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Literal, TypeVar

from langchain.agents.middleware.types import AgentMiddleware, ToolCallRequest
from langchain_core.messages import ToolMessage
from langchain_core.tools import StructuredTool
from langgraph.types import Command

from deepmount import _forks
from deepmount._backend import Backend
from deepmount._errors import DeepmountError
from deepmount._forks import MergeConflictError, Strategy

T = TypeVar("T", bound=ToolMessage | Command[Any])

_PREFIX = "task-"
_MOST_CONFLICTS = 50
# Subagents may offload their messages to one file. A conflict there keeps them all.
_OFFLOADED = "/conversation_history"

_TOOL_DESCRIPTION = (
    "Finish with a subagent's work that could not be merged. Use it only when a task's result "
    "names a fork."
)
_STRATEGIES = (
    '"markers" writes both versions of the lines in conflict into each text file, for you to '
    'edit; "ours" keeps your side of each conflict, and "theirs" takes the subagent\'s; '
    '"discard" drops all of the subagent\'s changes.'
)


class SubagentForkMiddleware(AgentMiddleware[Any, Any, Any]):
    """Has each subagent work in a fork of its own, which is merged when the subagent ends.

    Conflicts are added to the task's result, and the agent gets the tool `merge_fork` to settle
    them. List it after `FileCheckpointMiddleware`.

    Args:
        backend: The same object as the agent's backend.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.tools = [
            StructuredTool.from_function(
                self._settle, name="merge_fork", description=_TOOL_DESCRIPTION
            )
        ]

    # A subagent that pauses or fails keeps its fork, and finds it when the run is resumed.

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[Any], T]) -> T:
        if request.tool_call["name"] != "task":
            return handler(request)
        name = _name_for(request)
        fork = self._open(name)
        with self._backend._redirected(fork):
            result = handler(request)
        return _with_note(result, self._merge(name))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[Any], Awaitable[T]]
    ) -> T:
        if request.tool_call["name"] != "task":
            return await handler(request)
        name = _name_for(request)
        fork = await asyncio.to_thread(self._open, name)
        with self._backend._redirected(fork):
            result = await handler(request)
        return _with_note(result, await asyncio.to_thread(self._merge, name))

    def _open(self, name: str) -> Backend:
        if _forks.find(name).send(self._backend._client):
            return self._backend.open_fork(name)
        return self._backend.fork(name)

    def _settle(
        self,
        fork: Annotated[str, "The name from the task's result."],
        strategy: Annotated[Literal["markers", "ours", "theirs", "discard"], _STRATEGIES],
        paths: Annotated[list[str] | None, "Merge only these, and keep the fork."] = None,
    ) -> str:
        try:
            if not fork.startswith(_PREFIX) or not _forks.find(fork).send(self._backend._client):
                return f"Error: no subagent's work is waiting in a fork called {fork}."
            if strategy != "discard":
                return self._merge(fork, strategy, paths) or "Merged."
            if paths:
                return 'Error: "discard" takes no paths. For some paths, use "ours".'
            self._backend.delete_fork(fork, force=True)
        except DeepmountError as error:
            return f"Error: {error}"
        return "Discarded."

    def _merge(
        self, name: str, strategy: Strategy | None = None, paths: list[str] | None = None
    ) -> str:
        """Returns what the agent must know, if anything."""
        try:
            fork = self._backend.open_fork(name)
            merged = fork.merge(*paths or (), strategy=strategy, choices={_OFFLOADED: "markers"})
        except MergeConflictError as error:
            listed = [f"- {c['path']}: {c['reason']}" for c in error.conflicts[:_MOST_CONFLICTS]]
            if len(error.conflicts) > _MOST_CONFLICTS:
                listed.append(f"- and {len(error.conflicts) - _MOST_CONFLICTS} more")
            return _not_merged(name, "\n".join(["they conflict with yours:", *listed]))
        except DeepmountError as error:
            return _not_merged(name, str(error))
        notes = [
            f"In {b['repository']}, {b['ref']} keeps its commit, and the subagent's is "
            f"{b['saved_as']}."
            for b in merged["branches"]
        ]
        notes += merged["warnings"]
        settled = [c["path"] for c in merged["settled"] if not c["path"].startswith(_OFFLOADED)]
        if strategy == "markers" and settled:
            notes.append(f"Merged. Now edit out the conflict markers in {', '.join(settled)}.")
        if paths:
            notes.append("Those paths are merged. Call merge_fork without paths for the rest.")
        else:
            self._backend.delete_fork(name, force=True)
        return "\n".join(notes)


def _name_for(request: ToolCallRequest) -> str:
    """Names a call's fork by its LangGraph task, which a resumed run has again."""
    task = request.runtime.config.get("configurable", {}).get("checkpoint_ns")
    digest = hashlib.sha256(f"{task}|{request.tool_call['id']}".encode(errors="replace"))
    return _PREFIX + digest.hexdigest()[:12]


def _not_merged(name: str, why: str) -> str:
    return (
        f"The subagent's changes are NOT yet in your files: {why}\n"
        f'To finish, call merge_fork with fork="{name}" and a strategy. {_STRATEGIES}'
    )


def _with_note(result: T, note: str) -> T:
    if not note:
        return result
    messages = result.update["messages"] if isinstance(result, Command) else [result]  # type: ignore[index]
    messages[-1].content = f"{messages[-1].text}\n\n{note}"
    return result
