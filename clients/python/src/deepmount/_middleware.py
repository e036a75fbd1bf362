"""Keeps a workspace's files in step with the conversation, when that goes back in time.

The graph's state holds a random *mark*, which is replaced at each user turn and after each reply
of the model. Each replacement makes a checkpoint that is named after both marks: it holds the
files as the old mark left them, and as the new one found them. So the newest checkpoint tells
which mark the files are at, and a state with another mark comes from an earlier point.

The TypeScript client uses the same names.
"""

import asyncio
import hashlib
import re
import secrets
import threading
import warnings
from collections.abc import Awaitable, Callable, Mapping
from typing import Annotated, Any, NamedTuple, NotRequired, TypeVar
from weakref import WeakValueDictionary

from langchain.agents.middleware.types import AgentMiddleware, AgentState, PrivateStateAttr

from deepmount._backend import Backend
from deepmount._errors import DeepmountError
from deepmount._history import describe
from deepmount._run import current_run

T = TypeVar("T")

_NAME = re.compile(r"(turn|step|jump)-([0-9a-f]{12})-([0-9a-f]{8})-([0-9a-f]{8})")
_NO_MARK = "00000000"


class _State(AgentState[Any]):
    deepmount_mark: NotRequired[Annotated[str, PrivateStateAttr]]


class _Point(NamedTuple):
    kind: str
    conversation: str
    ends: str
    begins: str

    @property
    def name(self) -> str:
        return "-".join(self)


def _find(points: list[_Point], mark: str, *, tools_pending: bool) -> _Point | None:
    """Returns the checkpoint with the files of a mark, before or after its tools have run."""
    began = [point for point in points if point.begins == mark and point.kind != "jump"]
    ended = [point for point in points if point.ends == mark]
    turns = [point for point in began if point.kind == "turn"]  # a turn's mark has no tools
    found = began if tools_pending else ended or turns
    return found[-1] if found else None


class FileCheckpointMiddleware(AgentMiddleware[_State, Any, Any]):
    """Brings the files back when a graph is resumed from an earlier LangGraph checkpoint.

    Routes that threads share are left alone.

    Args:
        backend: The agent's backend.
        keep: How many user turns can be gone back to. As many checkpoints are kept for the
            latest steps within turns, and as many for the branches that were left.
        force: Goes back even if that overwrites changes that were made behind the mount.
    """

    state_schema = _State

    def __init__(self, backend: Backend, *, keep: int = 20, force: bool = False) -> None:
        if not isinstance(keep, int) or keep < 1:
            raise ValueError(f"keep must be a whole number of 1 or more, not {keep!r}")
        self._backend = backend
        self._keep = keep
        self._force = force
        self._locks: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
        self._locks_lock = threading.Lock()

    def before_agent(self, state: _State, runtime: Any) -> dict[str, Any] | None:
        return self._advance(state, "turn")

    async def abefore_agent(self, state: _State, runtime: Any) -> dict[str, Any] | None:
        return await asyncio.to_thread(self._advance, state, "turn")

    def after_model(self, state: _State, runtime: Any) -> dict[str, Any] | None:
        return self._advance(state, "step")

    async def aafter_model(self, state: _State, runtime: Any) -> dict[str, Any] | None:
        return await asyncio.to_thread(self._advance, state, "step")

    # A run can be resumed at the model or at the tools, past both of the hooks above.

    def wrap_model_call(self, request: Any, handler: Callable[[Any], T]) -> T:
        self._follow(request.state)
        return handler(request)

    async def awrap_model_call(self, request: Any, handler: Callable[[Any], Awaitable[T]]) -> T:
        await asyncio.to_thread(self._follow, request.state)
        return await handler(request)

    def wrap_tool_call(self, request: Any, handler: Callable[[Any], T]) -> T:
        self._follow(request.state, tools_pending=True)
        return handler(request)

    async def awrap_tool_call(self, request: Any, handler: Callable[[Any], Awaitable[T]]) -> T:
        await asyncio.to_thread(self._follow, request.state, tools_pending=True)
        return await handler(request)

    def _advance(self, state: Mapping[str, Any], kind: str) -> dict[str, Any] | None:
        conversation = _conversation()
        if conversation is None:
            return None
        self._follow(state)
        mark = secrets.token_hex(4)
        self._save(_Point(kind, conversation, state.get("deepmount_mark", _NO_MARK), mark))
        points = self._points()
        for pruned in ("turn", "step", "jump"):
            for point in [point for point in points if point.kind == pruned][: -self._keep]:
                self._backend.delete_checkpoint(point.name)
        return {"deepmount_mark": mark}

    def _follow(self, state: Mapping[str, Any], *, tools_pending: bool = False) -> None:
        """Brings the files to the state's mark, if they are at another."""
        conversation, mark = _conversation(), state.get("deepmount_mark", _NO_MARK)
        # With no mark and no checkpoint named, a new conversation has taken an old thread's ID.
        if conversation is None or (mark == _NO_MARK and not current_run().from_checkpoint):
            return
        with self._locks_lock:
            lock = self._locks.setdefault(conversation, threading.Lock())
        with lock:  # tool calls run side by side
            points = self._points()
            ours = [point for point in points if point.conversation == conversation]
            if not ours or ours[-1].begins == mark:
                return
            target = _find(ours, mark, tools_pending=tools_pending)
            if target:
                self._require_free(target, points)
            # Until the restore has ended, the files are at a mark that no state has.
            midway = secrets.token_hex(4)
            self._save(_Point("jump", conversation, ours[-1].begins, midway))
            if target:
                self._backend.restore(target.name, force=self._force)
            else:
                warnings.warn(
                    "deepmount: this point of the conversation has no checkpoint, so the files "
                    "stay as they are; raise keep to go further back",
                    stacklevel=2,
                )
            self._save(_Point("jump", conversation, midway, mark))

    def _require_free(self, target: _Point, points: list[_Point]) -> None:
        """Refuses to take back work that is not the conversation's own."""
        later = points[points.index(target) :]
        if any(point.conversation != target.conversation for point in later):
            raise DeepmountError(
                "cannot bring the files back: another thread has used this workspace since. "
                "Mount it with per_thread=True"
            )
        plan = self._backend.restore(target.name, dry_run=True, force=self._force)
        if plan["conflicts"]:
            raise DeepmountError(
                f"cannot bring the files back: {describe(plan['conflicts'])}. "
                "FileCheckpointMiddleware(force=True) overwrites such changes"
            )

    def _points(self) -> list[_Point]:
        names = (_NAME.fullmatch(checkpoint["name"]) for checkpoint in self._backend.checkpoints())
        return [_Point(*name.groups()) for name in names if name]

    def _save(self, point: _Point) -> None:
        self._backend.checkpoint(point.name, own_routes=True)


def _conversation() -> str | None:
    """Names the run's thread. A subagent has none: its work is part of its parent's step."""
    run = current_run()
    if run.thread is None or run.nested:
        return None
    return hashlib.sha256(run.thread.encode(errors="replace")).hexdigest()[:12]
