"""Starting, joining, losing and closing a workspace."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from deepagents import FilesystemPermission
from deepagents.backends import StateBackend
from deepagents.backends.protocol import SandboxBackendProtocol

import deepmount
from conftest import Mount, cli, is_mounted, kill, wait_until


def running(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def test_close_unmounts_and_keeps_what_is_persistent(mount: Mount) -> None:
    with mount() as backend:
        (backend.path / "results/a.txt").write_text("kept")
        backend.write("/tmp/b.txt", "gone")
    assert not is_mounted(backend.path)
    assert "is closed" in backend.ls("/").error

    assert [match["path"] for match in mount().glob("*").matches] == ["/results/a.txt"]


def test_close_with_a_file_still_open(mount: Mount) -> None:
    backend = mount()
    with open(backend.path / "results/a.txt", "wb", buffering=0) as file:
        file.write(b"kept")
        backend.close()
        assert not is_mounted(backend.path)
        with contextlib.suppress(OSError):
            file.close()
    assert mount().download_files(["/results/a.txt"])[0].content == b"kept"


@pytest.mark.parametrize("execute", [None, "shell", "sandbox"])
def test_a_sandbox_exactly_when_execute_is_granted(mount: Mount, execute: str | None) -> None:
    owner = mount(execute=execute)
    with deepmount.connect("workspace") as guest:
        for backend in (owner, guest):
            assert isinstance(backend, SandboxBackendProtocol) == bool(execute)
        guest.write("/note.txt", "hello")
    assert (owner.path / "note.txt").read_text() == "hello"


@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"])
def test_the_workspace_ends_with_its_program(tmp_path: Path, mount: Mount, ending: str) -> None:
    program = f"""
import os, deepmount
backend = deepmount.mount("workspace")
(backend.path / "results/a.txt").write_text("kept")
print(backend.status()["pid"], flush=True)
{ending}
"""
    env = {**os.environ, "PYTHONPATH": str(Path(deepmount.__file__).parents[1])}
    done = subprocess.run([sys.executable, "-c", program], env=env, stdout=subprocess.PIPE)
    wait_until(lambda: not running(int(done.stdout)))
    assert not is_mounted(tmp_path / "workspace")
    assert (mount().path / "results/a.txt").read_text() == "kept"


def test_the_workspace_outlives_the_thread_that_started_it(mount: Mount) -> None:
    with ThreadPoolExecutor() as pool:
        backend = pool.submit(mount, execute="shell").result()
    assert backend.execute("sleep 0.3; echo alive").output.strip() == "alive"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_shares_the_workspace_but_does_not_own_it(mount: Mount) -> None:
    backend = mount()
    backend.ls("/")
    if (child := os.fork()) == 0:
        try:
            backend.write("/child.txt", "hello")
            backend.close()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert backend.read("/child.txt").file_data["content"] == "hello"


async def test_a_dead_daemon_is_an_error_and_a_new_one_is_picked_up(mount: Mount) -> None:
    backend = mount()
    await asyncio.gather(*(backend.awrite(f"/results/{n}", "kept") for n in range(4)))
    kill(backend)
    assert "is not running" in backend.read("/results/0").error
    assert "is not running" in (await backend.aupload_files([("/x", b"")]))[0].error
    with pytest.raises(deepmount.DeepmountError, match="is not running"):
        backend.log()

    for _ in range(2):  # the second time, the idle connections are dead without our knowing
        successor = mount()
        assert backend.read("/results/0").file_data["content"] == "kept"
        await asyncio.gather(*(backend.als("/") for _ in range(4)))
        kill(successor)
    mount()
    assert (await backend.awrite("/results/1", "again")).error is None


def test_close_clears_what_a_killed_daemon_left(mount: Mount) -> None:
    backend = mount()
    kill(backend)
    backend.close()
    assert not is_mounted(backend.path)


async def test_a_call_cut_short_is_not_repeated(mount: Mount, tmp_path: Path) -> None:
    backend = mount(execute="shell")
    started = tmp_path / "started"
    call = asyncio.create_task(backend.aexecute(f"echo >> {started}; sleep 5"))
    await asyncio.to_thread(wait_until, started.exists)
    kill(backend)
    assert "stopped during the call" in (await call).output
    assert started.read_text() == "\n"


async def test_a_frozen_daemon_does_not_hang_a_call(mount: Mount) -> None:
    pid = mount().status()["pid"]
    with deepmount.connect("workspace", liveness_timeout=0.2) as backend:
        os.kill(pid, signal.SIGSTOP)
        os.waitid(os.P_PID, pid, os.WSTOPPED | os.WNOWAIT)
        try:
            assert "has not responded" in backend.ls("/").error
            assert "has not responded" in (await backend.als("/")).error
            assert "has not responded" in backend.write("/big", "x" * 5_000_000).error
        finally:
            os.kill(pid, signal.SIGCONT)


async def test_a_slow_command_is_not_taken_for_a_frozen_daemon(mount: Mount) -> None:
    backend = mount(execute="shell", liveness_timeout=4)
    command = "sleep 4.5; echo done"
    both = asyncio.gather(backend.aexecute(command), asyncio.to_thread(backend.execute, command))
    assert [result.output.strip() for result in await both] == ["done", "done"]


def test_without_fuse_the_tools_work(mount: Mount) -> None:
    backend = mount(fuse=False)
    assert backend.write("/a.txt", "hello").error is None
    assert backend.read("/a.txt").file_data["content"] == "hello"
    assert not is_mounted(backend.path)


def test_missing_fuse_offers_the_option(mount: Mount, monkeypatch: pytest.MonkeyPatch) -> None:
    wrapper = Path("no-fuse").absolute()  # the real daemon, with a /dev that has no fuse
    wrapper.write_text(
        f'#!/bin/sh\nexec bwrap --bind / / --dev /dev {os.environ["DEEPMOUNT_BIN"]} "$@"\n'
    )
    wrapper.chmod(0o755)
    monkeypatch.setenv("DEEPMOUNT_BIN", str(wrapper))
    with pytest.raises(deepmount.DeepmountError, match=r"(?s)/dev/fuse.*fuse=False"):
        mount()


def test_secrets_stay_off_the_command_line(mount: Mount) -> None:
    backend = mount(execute={"mode": "sandbox", "env": ["TOKEN=canary"]})
    assert backend.execute("echo $TOKEN").output.strip() == "canary"
    assert b"canary" not in Path(f"/proc/{backend.status()['pid']}/cmdline").read_bytes()


def test_state_and_config_reach_the_daemon(mount: Mount, tmp_path: Path) -> None:
    backend = mount(state=Path("state"), config={"read-only": True})
    assert "read-only" in backend.write("/a.txt", "x").error
    assert any((tmp_path / "state").iterdir())
    assert str(backend.status()["pid"]) in cli("status", backend.path, "--json")


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"routes": {"/": "memroy"}}, deepmount.DeepmountError, "memory"),
        ({"execute": "docker"}, deepmount.DeepmountError, "sandbox"),
        ({"config": {"readonly": True}}, deepmount.DeepmountError, "readonly"),
        ({"routes": {"/": StateBackend()}}, TypeError, "give a SPEC"),
        ({"state": "a", "config": {"state": "b"}}, ValueError, "config sets state"),
        ({"liveness_timeout": 0}, ValueError, "above 0"),
        (
            {"permissions": [FilesystemPermission(["write"], ["/**"], "maybe")]},
            ValueError,
            "cannot enforce mode='maybe'",
        ),
        (
            {"execute": "/box/", "permissions": [FilesystemPermission(["read"], ["/a"], "deny")]},
            ValueError,
            "cannot enforce permissions on commands",
        ),
    ],
)
def test_bad_options(mount: Mount, options: dict, kind: type[Exception], message: str) -> None:
    with pytest.raises(kind, match=message):
        mount(**options)
    assert not is_mounted(Path("workspace").absolute())


def test_the_daemons_warnings_are_passed_on(mount: Mount, tmp_path: Path) -> None:
    with pytest.warns(UserWarning, match="host path"):
        mount(permissions=[FilesystemPermission(["read"], [f"{tmp_path}/workspace/a"], "deny")])


def test_close_reports_a_crash(mount: Mount) -> None:
    backend = mount()
    pid = backend.status()["pid"]
    os.kill(pid, signal.SIGQUIT)  # Go prints a trace and exits with status 2
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    with pytest.raises(deepmount.DeepmountError, match="failed"):
        backend.close()
    assert not is_mounted(backend.path)


def test_mounting_twice_leaves_the_first_alone(mount: Mount) -> None:
    first = mount()
    with pytest.raises(deepmount.DeepmountError, match="already"):
        mount()
    assert first.write("/a.txt", "x").error is None
    assert (first.path / "a.txt").exists()


def test_connect_to_nothing(tmp_path: Path) -> None:
    with pytest.raises(deepmount.DeepmountError, match=str(tmp_path)):
        deepmount.connect(tmp_path)


def test_a_wrong_binary(mount: Mount, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("DEEPMOUNT_BIN", "./missing")
    with pytest.raises(deepmount.DeepmountError, match="DEEPMOUNT_BIN"):
        mount()
