"""What LangGraph knows of the run, if any, on whose behalf a call is made."""

from typing import Any, NamedTuple

from langchain_core.runnables.config import var_child_runnable_config
from langgraph.runtime import Runtime, get_runtime
from langgraph.types import interrupt

from deepmount._errors import DeepmountError


class Run(NamedTuple):
    thread: str | None
    call_id: str | None
    runtime: Runtime[Any] | None
    in_tool: bool
    """Whether one of the agent's tools is running."""
    nested: bool
    """Whether the graph runs inside another, as a subagent does."""
    from_checkpoint: bool
    """Whether the caller named the LangGraph checkpoint to start from."""


_NO_RUN = Run(None, None, None, in_tool=False, nested=False, from_checkpoint=False)


def current_run() -> Run:
    config = var_child_runnable_config.get()
    if not config:
        return _NO_RUN
    configurable, metadata = config.get("configurable") or {}, config.get("metadata") or {}
    thread = configurable.get("thread_id")
    return Run(
        thread=None if thread is None else str(thread),
        call_id=metadata.get("lc_tool_call_id"),
        runtime=get_runtime() if configurable else None,
        in_tool=metadata.get("langgraph_node") == "tools",
        nested="|" in (configurable.get("checkpoint_ns") or ""),
        from_checkpoint=bool(metadata.get("checkpoint_id")),
    )


def ask(tool: str, arguments: dict[str, Any], reason: str) -> dict[str, Any]:
    """Pauses the run as `HumanInTheLoopMiddleware` does, and returns the approved arguments."""
    allowed = ["approve", "edit", "reject"]
    request = {
        "action_requests": [{"name": tool, "args": arguments, "description": reason}],
        "review_configs": [{"action_name": tool, "allowed_decisions": allowed}],
    }
    match interrupt(request):
        case {"decisions": [{"type": "approve"}]}:
            return arguments
        case {"decisions": [{"type": "edit", "edited_action": edited}]} if edited["name"] == tool:
            return {**arguments, **edited["args"]}
        case {"decisions": [{"type": "reject"} as decision]}:
            message = decision.get("message") or "do not try it again unless the user asks"
            raise DeepmountError(f"the user rejected this call: {message}")
        case answer:
            raise ValueError(
                f"cannot resume {tool} with {answer!r}: give {{'decisions': [{{'type': TYPE}}]}} "
                f"with one of {', '.join(allowed)}; an edit keeps the tool's name"
            )
