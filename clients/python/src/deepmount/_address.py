"""Where a daemon listens: on its Unix socket, or at a URL."""

import asyncio
import os
import re
import socket
import ssl
from pathlib import Path
from urllib.parse import unquote, urlsplit

StrPath = str | os.PathLike[str]


class UnixAddress:
    prefix = ""
    headers = "Host: deepmount\r\n"

    def __init__(self, path: str, directory: str) -> None:
        self.name = directory
        self._path = path

    def connect(self, timeout: float) -> socket.socket:
        sock = socket.socket(socket.AF_UNIX)
        try:
            sock.settimeout(timeout)
            sock.connect(self._path)  # with a timeout set, this never blocks
        except OSError:
            sock.close()
            raise
        return sock

    async def aconnect(self, timeout: float) -> socket.socket:
        return self.connect(timeout)


class UrlAddress:
    def __init__(self, url: str, token: str, ca_file: StrPath | None) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("the URL must be like https://HOST:PORT")
        if "@" in parts.netloc or parts.query:
            raise ValueError("the URL cannot hold a user or a query: pass token= or token_file=")
        secure = parts.scheme == "https"
        if ca_file and not secure:
            raise ValueError(f"ca_file needs an https URL, not {url}")
        self.name = url
        self.prefix, _, last = parts.path.rpartition("/")
        self.thread = unquote(last)
        self.headers = f"Host: {parts.netloc}\r\nAuthorization: Bearer {token}\r\n"
        self._host = parts.hostname
        self._port = parts.port or (443 if secure else 80)
        self._tls = ssl.create_default_context(cafile=ca_file) if secure else None

    def connect(self, timeout: float) -> socket.socket:
        sock = socket.create_connection((self._host, self._port), timeout)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return self._tls.wrap_socket(sock, server_hostname=self._host) if self._tls else sock

    async def aconnect(self, timeout: float) -> socket.socket:
        return await asyncio.to_thread(self.connect, timeout)


Address = UnixAddress | UrlAddress


def choose_token(token: str | None, token_file: StrPath | None) -> str:
    """Returns `token`, the first token in a file such as the daemon reads, or DEEPMOUNT_TOKEN."""
    if token is None and token_file is None:
        token = os.environ.get("DEEPMOUNT_TOKEN")
    if (token is None) == (token_file is None):
        raise ValueError("a URL needs either token= or token_file=")
    if token_file is not None:
        first = re.search(r"^[ \t]*([^#\s]\S*)", Path(token_file).read_text("utf-8-sig"), re.M)
        token = first[1] if first else ""
    token = (token or "").strip()
    if not re.fullmatch(r"[!-~]+", token):
        raise ValueError(f"{token_file or 'token='} must give one word of printable ASCII")
    return token
