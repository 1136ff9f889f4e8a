"""Socket addresses as the configuration writes them."""

import os
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_HOST_AND_PORT = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):(\d{1,5})")
_LOOPBACK = {"localhost", "127.0.0.1"}
_WILDCARD_HOSTS = {"0.0.0.0", "::"}
_MAX_SOCKET_PATH_BYTES = 100


class Address:
    __slots__ = ("host", "path", "port")

    def __init__(self, host: str = "", port: int = 0, path: Path | None = None) -> None:
        self.host, self.port, self.path = host, port, path

    @classmethod
    def parse_text(cls, text: str, directory: Path = Path()) -> Address:
        if text.startswith("unix:") and text[5:]:
            return cls(path=directory / text[5:])
        match = _HOST_AND_PORT.fullmatch(text.strip())
        if not match or int(match[3]) > 65535:
            raise ValueError(f"{text!r} is not host:port, [v6]:port or unix:PATH")
        return cls(match[1] or match[2], int(match[3]))

    def __str__(self) -> str:
        if self.path:
            return f"unix:{self.path}"
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def accepts_connections_to(self, target: Address) -> bool:
        """Whether a listener here would get a connection made to `target` from this machine."""
        if self.path or target.path:
            return self.path == target.path
        local = _LOOPBACK | _WILDCARD_HOSTS
        same_host = self.host == target.host or {self.host, target.host} <= local
        also_v6 = target.host == "::1" and self.host in ("::", "localhost")
        return self.port == target.port != 0 and (same_host or also_v6)


@contextmanager
def shorten_socket_path(path: Path) -> Iterator[str]:
    """A name for `path` that fits in a Unix socket address, however deep its directory."""
    if len(os.fsencode(path)) <= _MAX_SOCKET_PATH_BYTES:
        yield str(path)
        return
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{directory}/{path.name}"
    finally:
        os.close(directory)


def connect_socket(address: Address, timeout: float) -> socket.socket:
    if not address.path:
        return socket.create_connection((address.host, address.port), timeout)
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(timeout)
        with shorten_socket_path(address.path) as name:
            connection.connect(name)
    except OSError:
        connection.close()
        raise
    return connection
