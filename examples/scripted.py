"""A chat model that plays back a script, so that an agent runs with no API key."""

from collections.abc import Iterable
from typing import Any, Self

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage


class ScriptedModel(GenericFakeChatModel):
    """Gives its replies in order, whoever asks: the agent or a subagent."""

    def __init__(self, replies: Iterable[AIMessage | str]) -> None:
        super().__init__(messages=iter(replies))

    def bind_tools(self, *_: Any, **__: Any) -> Self:
        return self


def call(call_id: str, tool: str, **arguments: Any) -> AIMessage:
    """Returns a reply that calls one tool."""
    return AIMessage("", tool_calls=[{"id": call_id, "name": tool, "args": arguments}])
