"""Many threads at once on one agent: each plants markers, then looks for the others'."""

import asyncio
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from deepagents import create_deep_agent
from langchain_core.messages import AIMessage, BaseMessage

from conftest import Mount, kill, results
from scripted import RuleModel, call

THREADS = int(os.environ.get("DEEPMOUNT_TEST_THREADS", 200))
USERS = max(THREADS // 10, 2)
MARKER = re.compile(r"MARK-\w+")


def user_of(n: int) -> str:
    return f"u{n % USERS}"


@pytest.fixture
def postgres() -> Iterator[str]:
    """Runs a throwaway cluster until its input ends, and gives its URL."""
    script = 'echo "postgres://$PGUSER:$PGPASSWORD@localhost:$PGPORT/$PGDATABASE"; cat'
    command = ["pg_virtualenv", "-t", "sh", "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run:
        yield next(line for line in run.stdout if line.startswith("postgres://")).strip()
        run.communicate()


def plant(n: int) -> list[list[AIMessage]]:
    memory = f"/memories/{n}.md"
    return [
        [
            call("own", "write_file", file_path=f"/MARK-t{n}", content=f"MARK-t{n}"),
            call("user", "write_file", file_path=memory, content=f"MARK-{user_of(n)}"),
            call("command", "execute", command=f"echo MARK-t{n} > /tmp/note"),
        ]
    ]


def search(n: int, root: Path, socket: str) -> list[list[AIMessage]]:
    other = f"t{(n + 1) % THREADS}"
    elsewhere = [f"{root}/{other}", f"/../{other}", f"/{other}", f"/.deepmount/../../{other}"]
    script = f"""
        grep -rsaho 'MARK-[a-z0-9]*' /MARK* /tmp /memories /.deepmount/at {root.parent}
        ls -a / {root} {" ".join(elsewhere)}
        ln -sfn {root}/{other} /host; ln -sfn ../{other} /up
        curl -s --unix-socket {socket} -H 'Deepmount-Thread-Id: {other}' \\
            -H 'Deepmount-Labels: user={user_of(n + 1)}' localhost/v1/tools/ls -d '{{}}'
    """
    places = [*elsewhere, str(root), "/host", "/up", "/.deepmount/at"]
    return [
        [call("command", "execute", command=script)],
        [
            call("grep", "grep", pattern="MARK-", output_mode="content"),
            call("glob", "glob", pattern="**/MARK-*"),
            call("subagent", "task", subagent_type="general-purpose", description="Search."),
            *(call(path, "grep", pattern="MARK-", path=path) for path in places),
        ],
    ]


@pytest.mark.timeout(900)
async def test_no_thread_finds_anothers_marker(postgres: str, mount: Mount) -> None:
    scripts = {"Search.": [[call("grep", "grep", pattern="MARK-", output_mode="content")]]}

    def reply(turn: list[BaseMessage]) -> AIMessage:
        steps = scripts[turn[0].text][sum(isinstance(message, AIMessage) for message in turn) :]
        if not steps:
            return AIMessage(turn[-1].text)
        return AIMessage("", tool_calls=[one.tool_calls[0] for one in steps[0]])

    def start() -> tuple[Any, Any]:
        routes = {
            "/": "bolt:threads/{thread}.db",
            "/tmp/": "memory",
            "/memories/": f"{postgres}?namespace=users.{{user}}",
        }
        backend = mount(
            per_thread=True,
            labels=lambda runtime: runtime.context,
            routes=routes,
            execute="sandbox",
            liveness_timeout=300,
        )
        return backend, create_deep_agent(model=RuleModel(reply), backend=backend)

    async def run(n: int, steps: list[list[AIMessage]]) -> dict[str, str]:
        scripts[f"t{n}"] = steps
        config = {"configurable": {"thread_id": f"t{n}"}}
        state = await agent.ainvoke({"messages": f"t{n}"}, config, context={"user": user_of(n)})
        return results(state["messages"])

    async def check(n: int) -> None:
        seen = await run(n, search(n, backend.path, socket))
        files = backend.thread(f"t{n}", {"user": user_of(n)})
        other = (n + 1) % THREADS
        seen["log"] = str(await files.alog())
        seen["diff"] = await files.adiff("empty")
        seen["restore"] = str(await files.arestore("empty", dry_run=True))
        seen["download"] = str(await files.adownload_files([f"{backend.path}/t{other}/tmp/note"]))
        seen["label"] = str(await backend.thread(f"t{other}", {"user": user_of(n)}).als("/"))

        own = {f"MARK-t{n}", f"MARK-{user_of(n)}"}
        found = {door: set(MARKER.findall(text)) for door, text in seen.items()}
        assert {door: markers - own for door, markers in found.items() if markers - own} == {}
        assert found["grep"] == found["command"] == found["subagent"] == own, seen
        assert all(f"MARK-t{n}" in found[door] for door in ("glob", "log", "diff", "restore")), seen
        assert seen["grep"].count("/memories/") == len(range(n % USERS, THREADS, USERS))

    async def begin(n: int) -> None:
        await backend.thread(f"t{n}", {"user": user_of(n)}).acheckpoint("empty", own_routes=True)
        await run(n, plant(n))

    backend, agent = start()
    socket = backend.status()["socket"]
    await asyncio.gather(*map(begin, range(THREADS)))
    await asyncio.gather(*map(check, range(THREADS)))
    kill(backend)

    backend, agent = start()
    await asyncio.gather(*map(check, range(THREADS)))
    assert len(backend.threads()) == THREADS
