"""Finds the deepmount binary, and starts and stops it."""

import contextlib
import importlib.metadata
import json
import os
import select
import shutil
import subprocess
import tempfile
from typing import Any

from deepmount._errors import DeepmountError

# Generous, because a route may have to create a remote sandbox or commit to a slow store.
_START_TIMEOUT = 300
_STOP_TIMEOUT = 120
_COMMAND_TIMEOUT = 20


def _binary() -> str:
    """Returns DEEPMOUNT_BIN, else the binary installed with this package, else the PATH's."""
    if chosen := os.environ.get("DEEPMOUNT_BIN"):
        if found := shutil.which(chosen):
            return found
        raise DeepmountError(f"DEEPMOUNT_BIN is {chosen}, which is not a program: fix or unset it")
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("deepmount") or ():
            if file.name == "deepmount" and (found := shutil.which(str(file.locate()))):
                return found
    if found := shutil.which("deepmount"):
        return found
    raise DeepmountError(
        "cannot find the deepmount binary: reinstall this package, or set DEEPMOUNT_BIN"
    )


def _run(*arguments: str) -> str:
    try:
        done = subprocess.run(
            [_binary(), *arguments], capture_output=True, timeout=_COMMAND_TIMEOUT, check=False
        )
    except subprocess.TimeoutExpired as error:
        raise DeepmountError(f"deepmount {' '.join(arguments)} did not respond") from error
    if done.returncode:
        raise DeepmountError(done.stderr.decode(errors="replace").strip())
    return done.stdout.decode()


def find(directory: str) -> dict[str, Any]:
    """Returns the status of the workspace that is running at `directory`."""
    status: dict[str, Any] = json.loads(_run("status", directory, "--json"))
    return status


class Daemon:
    """A workspace's process, which ends when this one does, however that happens."""

    def __init__(self, directory: str, config: str, *, fuse: bool) -> None:
        self._directory = directory
        command = [_binary(), "mount" if fuse else "serve", directory, "--foreground", "--json"]
        # A file, because a pipe that nobody reads would fill up and stall the daemon.
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [*command, "--parent", str(os.getpid()), "--config", "-"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._stderr,
            start_new_session=True,  # Ctrl-C is for the program, which may still need its files
        )
        try:
            self.status = self._start(config)
        except BaseException:
            with self._stderr:
                self._end()
            raise

    def _start(self, config: str) -> dict[str, Any]:
        stdin, stdout = self._process.stdin, self._process.stdout
        assert stdin is not None
        assert stdout is not None
        with stdout:
            with contextlib.suppress(BrokenPipeError), stdin:
                stdin.write(config.encode())
            ready = select.poll()
            ready.register(stdout, select.POLLIN)
            if not ready.poll(_START_TIMEOUT * 1000):
                raise DeepmountError(f"{self._directory} did not start in {_START_TIMEOUT} s")
            if line := stdout.readline():
                status: dict[str, Any] = json.loads(line)
                return status
        self._end()
        message = self._complaint()
        if "deepmount serve" in message:
            message += (
                "\nFrom Python, pass fuse=False to mount(): the file tools work without FUSE."
            )
        raise DeepmountError(message)

    def stop(self) -> None:
        """Flushes and unmounts. Raises if the daemon says that it could not."""
        with self._stderr:
            if status := self._end():
                self._clear_dead_mount()
            if status > 0:  # whoever killed it knows, and calls have said so
                raise DeepmountError(f"closing {self._directory} failed: {self._complaint()}")

    def _end(self) -> int:
        self._process.terminate()
        try:
            return self._process.wait(_STOP_TIMEOUT)
        except subprocess.TimeoutExpired as error:
            # Killing it would drop what it has yet to commit.
            raise DeepmountError(
                f"the daemon of {self._directory} (pid {self._process.pid}) has not stopped in "
                f"{_STOP_TIMEOUT} s; `deepmount status` shows what it is waiting for"
            ) from error

    def _clear_dead_mount(self) -> None:
        """Removes what a dead daemon left, unless another has taken its place."""
        try:
            find(self._directory)
        except DeepmountError:
            with contextlib.suppress(DeepmountError):
                _run("unmount", self._directory)

    def _complaint(self) -> str:
        self._stderr.seek(0)
        text = self._stderr.read()[-4096:].decode(errors="replace").strip()
        return text or f"deepmount exited with status {self._process.returncode}"
