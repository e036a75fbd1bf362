"""Chat models that follow a script, so that an agent runs with no API key."""

from collections.abc import Callable, Iterable
from typing import Any, Self

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.outputs import ChatGeneration, ChatResult


class ScriptedModel(GenericFakeChatModel):
    """Gives its replies in order, whoever asks: the agent or a subagent."""

    def __init__(self, replies: Iterable[AIMessage | str]) -> None:
        super().__init__(messages=iter(replies))

    def bind_tools(self, *_: Any, **__: Any) -> Self:
        return self


class RuleModel(ScriptedModel):
    """Replies by a function of the latest turn, so that many conversations can share it.

    The function is given the user's last message and all that has followed.
    """

    rule: Callable[[list[BaseMessage]], AIMessage] | None = None

    def __init__(self, rule: Callable[[list[BaseMessage]], AIMessage]) -> None:
        super().__init__([])
        self.rule = rule

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        assert self.rule
        start = max(n for n, message in enumerate(messages) if isinstance(message, HumanMessage))
        return ChatResult(generations=[ChatGeneration(message=self.rule(messages[start:]))])


def call(call_id: str, tool: str, **arguments: Any) -> AIMessage:
    """Returns a reply that calls one tool."""
    return AIMessage("", tool_calls=[{"id": call_id, "name": tool, "args": arguments}])
