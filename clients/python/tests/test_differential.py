"""The same calls on deepmount and on upstream's FilesystemBackend.

Every intended difference has a test here, and a row in docs/deepagents.md.
"""

import dataclasses
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from deepagents.backends import FilesystemBackend

import deepmount

FILES = {
    "/README.md": b"# Title\n\nneedle one\nneedle two\n",
    "/src/app.py": b"import os\n\n\ndef main():\n    return 'needle'",
    "/src/util/text.py": "caf\u00e9 = 'a.*b'\n".encode(),
    "/src/util/data.json": b"{}\n",
    "/src/.hidden.py": b"hidden\n",
    "/.github/ci.yml": b"on: push\n",
    "/with space/a[1].txt": b"\n\nblank lines\n\n",
    "/long.txt": "".join(f"line {n}\n" for n in range(3000)).encode(),
    "/logo.png": bytes(range(256)),
}

GLOBS = [
    "*", "**", "*.py", "**/*.py", "/*.md", "/*.py", "src/*.py", "src/**", "src/**/*.json", ".*",
    "*.yml", "**/*.yml", ".github/*", "*.{py,json}", "[a-c]*.py", "[!a]*.py", "???.py", "*.PY",
    "src", "nothing", "../*",
]  # fmt: skip

CALLS = [
    *[("ls", path) for path in ("/", "/src", "/src/", "src", "/missing", "/README.md")],
    *[("read", path) for path in (*FILES, "/missing", "/src", "src/app.py")],
    *[
        ("read", "/long.txt", offset, limit)
        for offset, limit in ((0, 1), (10, 5), (2999, 9), (3000, 1), (-4, 2), (0, 0), (5, -1))
    ],
    ("read", "/with space/a[1].txt", 0, 2),
    *[("glob", pattern, path) for pattern in GLOBS for path in (None, "/src")],
    ("glob", "*", "/missing"),
    *[("grep", pattern) for pattern in ("needle", "NEEDLE", "a.*b", "caf\u00e9", "line 299")],
    *[("grep", "needle", path) for path in ("/src", "/README.md", "/missing")],
    *[("grep", "needle", "/", glob) for glob in ("*.py", "src/*.py", "*.{md,py}", "*.rs")],
    ("write", "/new/deep/file.txt", "a\r\nb\u2028\0"),
    ("write", "/README.md", ""),
    ("write", "/src", "over a directory"),
    ("write", "/README.md/child", "below a file"),
    *[("edit", "/README.md", old, "pin") for old in ("one", "needle", "absent", "", "one\nneedle")],
    ("edit", "/README.md", "needle", "pin", True),
    ("edit", "/README.md", "one", "one"),
    ("edit", "/missing", "a", "b"),
    *[("delete", path) for path in ("/README.md", "/src", "/missing")],
    ("upload_files", [("/up/x.bin", b"\xff\0"), ("/src", b""), ("/README.md/x", b""), ("r", b"")]),
    ("download_files", ["/logo.png", "/missing", "/src", "/README.md/x", "/../x", "README.md"]),
]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory: pytest.TempPathFactory) -> Iterator[deepmount.Backend]:
    with deepmount.mount(tmp_path_factory.mktemp("ours"), routes={"/": "memory"}) as backend:
        yield backend


@dataclasses.dataclass
class Pair:
    ours: deepmount.Backend
    theirs: FilesystemBackend

    def put(self, files: dict[str, bytes]) -> None:
        for backend in (self.ours, self.theirs):
            assert not any(result.error for result in backend.upload_files(list(files.items())))

    def agree(self, method: str, *arguments: Any, **options: Any) -> None:
        ours, theirs = (getattr(b, method)(*arguments, **options) for b in (self.ours, self.theirs))
        assert comparable(ours) == comparable(theirs), (method, arguments)
        assert tree(self.ours.path) == tree(self.theirs.cwd), (method, arguments)


@pytest.fixture
def pair(workspace: deepmount.Backend, tmp_path: Path) -> Pair:
    for entry in workspace.ls("/").entries or ():
        assert workspace.delete(entry["path"]).error is None
    both = Pair(workspace, FilesystemBackend(tmp_path, virtual_mode=True))
    both.put(FILES)
    return both


def comparable(result: Any) -> Any:
    """Leaves out times, the wording of errors, and the order of upstream's grep."""
    if isinstance(result, list):
        return result
    if result.error:
        return "error"
    fields = dataclasses.asdict(result)
    records = fields.get("entries") or fields.get("matches") or []
    for record in (*records, fields.get("file_data") or {}):
        record.pop("modified_at", None)
        record.pop("created_at", None)
    if records and "line" in records[0]:
        records.sort(key=lambda match: (match["path"], match["line"]))
    return fields


def tree(root: Path) -> dict[Path, bytes | None]:
    return {p.relative_to(root): p.read_bytes() if p.is_file() else None for p in root.rglob("*")}


@pytest.mark.parametrize("call", CALLS, ids=repr)
def test_same_result(pair: Pair, call: tuple[Any, ...]) -> None:
    pair.agree(*call)


@pytest.mark.parametrize("options", [{"max_count": 1}, {"max_count": 2}, {"context_lines": 2}])
def test_same_grep_options(pair: Pair, options: dict[str, int]) -> None:
    pair.agree("grep", "needle", "/README.md", **options)


def test_same_after_random_calls(pair: Pair) -> None:
    rng = random.Random(1)
    words = ["ab", "b", "\u00e9", "\n", "x\ny"]
    for _ in range(120):
        path = "/" + "/".join(rng.choices(["a", "b.txt", "c d"], k=rng.randint(1, 3)))
        pair.agree(
            *rng.choice(
                [
                    ("write", path, "x" + "".join(rng.choices(words, k=6))),
                    ("edit", path, rng.choice(words[:4]), rng.choice(words), rng.random() < 0.5),
                    ("read", path, rng.randint(0, 3), rng.randint(1, 3)),
                    ("delete", path),
                    ("ls", path),
                    ("glob", "*.txt", "/a"),
                    ("grep", rng.choice(words[:3]), path),
                ]
            )
        )


def content(result: Any) -> str:
    return result.file_data["content"]


def test_differs_edit_keeps_line_endings(pair: Pair) -> None:
    pair.put({"/dos.txt": b"one\r\ntwo\r\n"})
    for backend, expected in ((pair.ours, b"one\r\n2\r\n"), (pair.theirs, b"one\n2\n")):
        backend.edit("/dos.txt", "two", "2")
        assert backend.download_files(["/dos.txt"])[0].content == expected


def test_differs_form_feed_is_not_a_line_break(pair: Pair) -> None:
    pair.put({"/page.txt": b"one\ftwo\n"})
    assert pair.ours.read("/page.txt").total_lines == 1
    assert pair.theirs.read("/page.txt").total_lines == 2


def test_differs_utf16_is_text(pair: Pair) -> None:
    pair.put({"/wide.txt": "h\u00e9\n".encode("utf-16")})
    assert content(pair.ours.read("/wide.txt")) == "h\u00e9\n"
    assert pair.theirs.read("/wide.txt").error


def test_differs_other_bytes_come_as_base64(pair: Pair) -> None:
    pair.put({"/data.bin": b"\xff\x00\xfe"})
    assert content(pair.ours.read("/data.bin")) == "/wD+"
    assert pair.theirs.read("/data.bin").error


def test_differs_blank_files_come_as_they_are(pair: Pair) -> None:
    pair.put({"/empty.txt": b""})
    assert content(pair.ours.read("/empty.txt")) == ""
    assert "empty contents" in content(pair.theirs.read("/empty.txt"))


def test_differs_grep_searches_hidden_files(pair: Pair) -> None:
    assert [match["path"] for match in pair.ours.grep("push").matches or ()] == ["/.github/ci.yml"]
    assert pair.theirs.grep("push").matches == []  # with ripgrep installed


def test_differs_dots_in_names_and_traversal(pair: Pair) -> None:
    assert pair.ours.write("/v1..v2.diff", "x").error is None
    assert pair.ours.read("/../x").error
    for path in ("/v1..v2.diff", "/../x"):
        with pytest.raises(ValueError, match="traversal"):
            pair.theirs.read(path)


def test_differs_host_paths_name_the_same_file(pair: Pair) -> None:
    assert content(pair.ours.read(f"{pair.ours.path}/.github/ci.yml")) == "on: push\n"
    assert pair.theirs.read(f"{pair.theirs.cwd}/.github/ci.yml").error


def test_differs_deleting_a_link_keeps_its_target(pair: Pair) -> None:
    for backend, root, kept in (
        (pair.ours, pair.ours.path, True),
        (pair.theirs, pair.theirs.cwd, False),
    ):
        (root / "link").symlink_to("README.md")
        assert backend.delete("/link").error is None
        assert (root / "README.md").exists() == kept
