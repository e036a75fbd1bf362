import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest
from langchain_core.messages import BaseMessage, ToolMessage

import deepmount

Mount = Callable[..., Any]

# In a shell's background job, children would inherit it as ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)


def wait_until(condition: Callable[[], object], seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)


def is_mounted(path: Path) -> bool:
    """Asks the mount table, which also lists a mount whose daemon is dead."""
    return f" {path} " in Path("/proc/self/mounts").read_text()


def kill(backend: deepmount.Backend) -> None:
    pid = backend.status()["pid"]
    os.kill(pid, signal.SIGKILL)
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)


def results(messages: list[BaseMessage]) -> dict[str, str]:
    return {m.tool_call_id: m.text for m in messages if isinstance(m, ToolMessage)}


def cli(*arguments: object) -> str:
    command = [os.environ["DEEPMOUNT_BIN"], *map(str, arguments)]
    return subprocess.check_output(command, text=True, timeout=60)


@pytest.fixture(autouse=True, scope="session")
def private_state(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """Keeps the tests' workspaces out of the user's own directories."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("XDG_STATE_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR"):
            patch.setenv(name, str(tmp_path_factory.mktemp("xdg")))
        yield


@pytest.fixture
def mount(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Mount]:
    """Mounts ./workspace in the test's own directory, until the test ends."""
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(deepmount.mount("workspace", **options))
