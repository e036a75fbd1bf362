"""Joining a daemon that listens on TCP."""

import asyncio
import subprocess
from pathlib import Path
from typing import Any

import pytest

import deepmount
from conftest import Mount

TOKEN, ANNS = "a" * 32, "b" * 32


def listen(mount: Mount, *, tls: bool, **options: Any) -> tuple[Any, str]:
    Path("tokens").touch(0o600)
    ann = f"{ANNS} user=ann\n" if options.get("per_thread") else ""
    Path("tokens").write_text(f"# ours\n{TOKEN}\n{ann}")
    config = {"address": "127.0.0.1:0", "token-file": "tokens"}
    if tls:
        certificate = (
            "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test "
            "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
        )
        subprocess.run(certificate.split(), check=True, capture_output=True)
        config |= {"tls-cert": "cert.pem", "tls-key": "key.pem"}
    owner = mount(config={"listen": config}, **options)
    return owner, owner.status()["url"]


@pytest.mark.parametrize("tls", [False, True])
async def test_calls_over_tcp(mount: Mount, tls: bool) -> None:
    owner, url = listen(mount, tls=tls, execute="sandbox")
    ca_file = "cert.pem" if tls else None
    large = bytes(range(256)) * 40_000
    with deepmount.connect(url, token_file="tokens", ca_file=ca_file) as backend:
        assert backend.upload_files([("/a", large)])[0].error is None
        assert (await backend.aupload_files([("/b", large)]))[0].error is None
        assert backend.download_files(["/b"])[0].content == large
        downloads = await asyncio.gather(*(backend.adownload_files(["/a"]) for _ in range(3)))
        assert all(download.content == large for (download,) in downloads)
        assert (await backend.aexecute("cmp /a /b")).exit_code == 0
        owner.close()
        assert "is not running" in backend.ls("/").error


def test_a_token_reaches_its_own_threads_only(mount: Mount, monkeypatch: Any) -> None:
    owner, url = listen(mount, tls=False, per_thread=True, routes={"/": "bolt:users/{user}.db"})
    owner.thread("bobs", {"user": "bob"}).write("/a", "canary")
    with deepmount.connect(url, token=ANNS) as backend:
        assert backend.thread("anns", {"user": "ann"}).write("/a", "x").error is None
        assert "token" in backend.thread("bobs", {"user": "bob"}).read("/a").error
        assert [thread["id"] for thread in backend.threads()] == ["anns"]
    monkeypatch.setenv("DEEPMOUNT_TOKEN", ANNS)
    for place in (f"{url}/anns", "workspace/anns"):
        with deepmount.connect(place) as one:
            assert (one.read("/a").file_data["content"], one.path) == ("x", owner.path / "anns")


def test_a_wrong_token_or_certificate(mount: Mount) -> None:
    _, url = listen(mount, tls=True)
    with pytest.raises(deepmount.DeepmountError, match="certificate"):
        deepmount.connect(url, token=TOKEN)
    with pytest.raises(deepmount.DeepmountError, match="token") as refused:
        deepmount.connect(url, token="canary", ca_file="cert.pem")
    assert "canary" not in str(refused.value)


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("http://127.0.0.1:1", {}, "token="),
        ("http://127.0.0.1:1", {"token": "a\r\nX: y"}, "one word"),
        ("http://127.0.0.1:1", {"token": "a", "ca_file": "ca"}, "https"),
        ("http://a:b@127.0.0.1:1", {"token": "a"}, "cannot hold a user"),
        ("ftp://127.0.0.1:1", {"token": "a"}, "https://HOST"),
        ("workspace", {"token": "a"}, "for a URL"),
    ],
)
def test_bad_arguments(target: str, options: dict, message: str) -> None:
    with pytest.raises(ValueError, match=message):
        deepmount.connect(target, **options)
