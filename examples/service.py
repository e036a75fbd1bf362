"""A chat service for many users: one agent, files for each thread, memories for each user.

    python examples/service.py                          # a scripted model: needs no API key
    python examples/service.py --model PROVIDER:MODEL   # a real one

    curl localhost:8000/trip -H 'User: ann' -d 'remember I like trains'
    curl localhost:8000/work -H 'User: ann' -d 'note call the bank'
    curl localhost:8000/work -H 'User: ann' -d 'show'   # the note and the trains
    curl localhost:8000/home -H 'User: bob' -d 'show'   # neither

Meanwhile ./workspaces/work/ is an ordinary directory. The service believes the User header, so it
listens on loopback only; a real one takes the user from its own authentication.
"""

import argparse
import contextlib
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from uuid import uuid4

from deepagents import create_deep_agent
from langchain_core.messages import AIMessage, BaseMessage
from langgraph.checkpoint.memory import InMemorySaver

import deepmount
from scripted import RuleModel, call

ROUTES = {
    "/": "bolt:data/threads/{thread}.db",
    "/memories/": "bolt:data/users/{user}.db",  # or postgres://...?namespace=users.{user}
}

PROMPT = "Keep what is worth remembering about the user in /memories/, and other notes in /notes/."


@dataclass
class Context:
    user: str


def scripted_reply(turn: list[BaseMessage]) -> AIMessage:
    """Understands `remember TEXT` and `note TEXT`, and otherwise shows all that it can find."""
    if len(turn) > 1:
        return AIMessage(turn[-1].text)
    verb, _, text = turn[0].text.partition(" ")
    directory = {"remember": "/memories", "note": "/notes"}.get(verb)
    name = uuid4().hex[:8]
    if directory:
        return call(name, "write_file", file_path=f"{directory}/{name}.md", content=f"{text}\n")
    return call(name, "execute", command="grep -rs . /memories /notes || true")


def handler(agent: Any, backend: deepmount.Backend) -> type[BaseHTTPRequestHandler]:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            thread, user = self.path.removeprefix("/"), self.headers.get("User")
            message = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            try:
                # A thread keeps its first user, so this keeps others out of its messages too.
                backend.add_thread(thread, {"user": user})
            except deepmount.DeepmountError as error:
                self.reply(HTTPStatus.FORBIDDEN, str(error))
                return
            config = {"configurable": {"thread_id": thread}}
            state = agent.invoke({"messages": message}, config, context=Context(str(user)))
            self.reply(HTTPStatus.OK, state["messages"][-1].text)

        def reply(self, status: HTTPStatus, text: str) -> None:
            self.send_response(status)
            self.end_headers()
            self.wfile.write(f"{text}\n".encode())

    return Handler


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve one Deep Agent to many users.")
    parser.add_argument("--model", help="PROVIDER:MODEL, instead of the scripted model")
    parser.add_argument("--port", type=int, default=8000, help="0 picks a free one")
    options = parser.parse_args()

    with deepmount.mount(
        "workspaces",
        per_thread=True,
        labels=lambda runtime: {"user": runtime.context.user},
        routes=ROUTES,
        execute="sandbox",
    ) as backend:
        agent = create_deep_agent(  # built once, for everybody
            model=options.model or RuleModel(scripted_reply),
            system_prompt=PROMPT,
            backend=backend,
            middleware=[deepmount.FileCheckpointMiddleware(backend)],
            checkpointer=InMemorySaver(),
            context_schema=Context,
        )
        server = ThreadingHTTPServer(("127.0.0.1", options.port), handler(agent, backend))
        with server, contextlib.suppress(KeyboardInterrupt):
            print(f"Listening on http://127.0.0.1:{server.server_port}", flush=True)
            server.serve_forever()


if __name__ == "__main__":
    main()
