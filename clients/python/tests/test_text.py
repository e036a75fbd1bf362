"""Text that is not UTF-8, long lines, and files that are not what their names say."""

import pytest
from deepagents import create_deep_agent
from deepagents.backends.protocol import ReadResult
from deepagents.backends.utils import _EXTENSION_TO_FILE_TYPE

from conftest import Mount
from deepmount._media import SUFFIXES
from scripted import ScriptedModel, call

JPEG = b"\xff\xd8\xff\xe0\0\x10JFIF\0"


@pytest.mark.parametrize(("encoding", "word"), [("latin-1", "réglages"), ("shift_jis", "設定")])
async def test_an_encoding_is_kept_through_every_tool(
    mount: Mount, encoding: str, word: str
) -> None:
    backend = mount()
    backend.write("/a.py", f"# {word}\n", encoding=encoding)
    assert "encoding" in backend.read("/a.py").error
    await backend.aedit("/a.py", word, word * 2, encoding=encoding)
    assert (backend.path / "a.py").read_text(encoding) == f"# {word * 2}\n"
    assert backend.read("/a.py", encoding=encoding).file_data["content"] == f"# {word * 2}\n"
    assert len(backend.grep(word, encoding=encoding).matches) == 1


def test_a_long_line_comes_in_pages(mount: Mount) -> None:
    backend, line = mount(), "é(1);" * 1000 + "\n"
    backend.write("/bundle.js", line + "next\n")
    pages, start = [], 0
    while start is not None:
        page = backend.read("/bundle.js", limit=1, max_bytes=1001, byte_offset=start)
        pages.append(page.file_data["content"])
        start = page.next_byte_offset
    assert all(len(page.encode()) <= 1001 for page in pages)
    assert "".join(pages) == line


def test_a_page_equals_upstreams_result(mount: Mount) -> None:
    page = mount().read("/missing")
    assert ReadResult(error=page.error) == page != ReadResult()


def test_the_model_gets_no_file_as_what_it_is_not(mount: Mount) -> None:
    backend = mount()
    files = {"/denied.png": b'{"status": 403}', "/photo.png": JPEG, "/photo.JPG": JPEG}
    backend.upload_files(list(files.items()))
    reads = [call(path, "read_file", file_path=path) for path in files]
    agent = create_deep_agent(model=ScriptedModel([*reads, "Done."]), backend=backend)
    denied, misnamed, photo = agent.invoke({"messages": "Go."})["messages"][2::2]
    assert '{"status": 403}' in denied.text
    assert "image/jpeg" in misnamed.text
    assert photo.content_blocks[0]["mime_type"] == "image/jpeg"
    assert backend.read("/photo.png").mime_type == "image/jpeg"


def test_we_know_each_name_that_upstream_takes_for_media() -> None:
    assert set(_EXTENSION_TO_FILE_TYPE) == SUFFIXES
