"""LangChain's own conformance suite for sandbox backends."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from langchain_tests.integration_tests import SandboxIntegrationTests

import deepmount

RELATIVE = "expects relative paths from glob; the protocol's are absolute"

# The suite predates Deep Agents 0.7 in these, and upstream's own backends fail them too.
CONTRADICTIONS = {
    "test_write_existing_file_fails": "expects write to refuse an existing file; it overwrites",
    "test_glob_with_directories": "expects directories from glob; the protocol returns files",
    "test_glob": RELATIVE,
    "test_glob_basic_pattern": RELATIVE,
    "test_glob_hidden_files_explicitly": RELATIVE,
    "test_glob_with_character_class": RELATIVE,
    "test_glob_with_question_mark": RELATIVE,
}


NOBODY = 65534

# Where /dev/fuse is root's alone, the daemon gets the usual open one in a namespace of its own.
AS_NOBODY = """#!/bin/sh -e
cd {home}
if [ "$(stat -c %a /dev/fuse)" != 666 ]; then
    mkdir dev
    exec unshare --mount sh -ec 'mount -t tmpfs none dev; mknod -m 666 dev/fuse c 10 229
        mount --bind dev/fuse /dev/fuse; exec "$0" "$@"' "$0" "$@"
fi
exec setpriv --reuid {id} --regid {id} --clear-groups env -i HOME={home} PATH=/usr/bin:/bin \\
    {binary} "$@"
"""


@pytest.fixture(scope="module")
def home() -> Iterator[Path]:
    """Has an ordinary user run the daemon, as the suite expects file modes to bind it."""
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        if os.geteuid() == 0:
            os.chown(name, NOBODY, NOBODY)
            binary = shutil.copy(os.environ["DEEPMOUNT_BIN"], name)
            wrapper = Path(name, "as-nobody")
            wrapper.write_text(AS_NOBODY.format(home=name, binary=binary, id=NOBODY))
            wrapper.chmod(0o755)
            patch.setenv("DEEPMOUNT_BIN", str(wrapper))
        yield Path(name)


class TestStandard(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, home: Path) -> Iterator[Any]:
        # The suite assumes a program named python, and the limits of upstream's sandboxes.
        execute = {"mode": "sandbox", "env": ["PATH=/tools:/usr/bin:/bin"], "max-output": "1M"}
        with deepmount.mount(home / "workspace", execute=execute) as backend:
            backend.max_binary_bytes = 512_000
            linked = backend.execute("mkdir /tools && ln -s $(command -v python3) /tools/python")
            assert linked.exit_code == 0, linked.output
            yield backend

    @pytest.fixture(autouse=True)
    def expect_contradictions(self, request: pytest.FixtureRequest) -> None:
        if reason := CONTRADICTIONS.get(request.node.name):
            request.applymarker(pytest.mark.xfail(reason=reason, raises=AssertionError))
