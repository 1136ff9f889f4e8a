"""The spamd protocol's requests and replies, with no I/O. The control socket speaks it too."""

import re
import zlib
from collections.abc import Callable, Mapping
from enum import StrEnum

EX_TEMPFAIL, EX_PROTOCOL, EX_NOPERM = 75, 76, 77
MAX_HEAD_BYTES = 16 << 10
MAX_INFLATED_BYTES = 64 << 20  # bounds the work that a small compressed request can cause

_INFLATE_BLOCK_BYTES = 256 << 10
_REQUEST_LINE = re.compile(r"([A-Z_]+) SPAMC/(\d{1,3})\.(\d{1,3})")
_END_OF_HEAD = re.compile(rb"\n\r?\n")


class Command(StrEnum):
    CHECK = "CHECK"
    SYMBOLS = "SYMBOLS"
    REPORT = "REPORT"
    REPORT_IFSPAM = "REPORT_IFSPAM"
    PROCESS = "PROCESS"
    HEADERS = "HEADERS"
    PING = "PING"
    SKIP = "SKIP"
    TELL = "TELL"
    STATUS = "STATUS"


_COMMANDS_WITHOUT_MESSAGE = (Command.PING, Command.SKIP, Command.STATUS)


class SpamdError(Exception):
    def __init__(self, text: str, code: int = EX_PROTOCOL) -> None:
        super().__init__(text)
        self.code = code


class RequestReader:
    """Passes the message to `write` as it arrives. Raises SpamdError."""

    def __init__(self, write: Callable[[bytes], None], limit: int) -> None:
        self.command = ""
        self.version = (0, 0)
        self.headers: dict[str, str] = {}
        self._write, self._limit = write, limit
        self._head = b""
        self._remaining_bytes: int | None = None
        self._written_bytes = 0
        self._inflater: zlib._Decompress | None = None

    def feed_data(self, data: bytes) -> bool:
        """Whether the request is now complete."""
        if not self.command:
            self._head += data
            end = _END_OF_HEAD.search(self._head, 0, MAX_HEAD_BYTES)
            if not end:
                if len(self._head) >= MAX_HEAD_BYTES:
                    raise SpamdError(f"request headers longer than {MAX_HEAD_BYTES} bytes")
                return False
            data = self._head[end.end() :]
            self._parse_head(self._head[: end.start()])
        if self._remaining_bytes is not None:
            data = data[: self._remaining_bytes]
            self._remaining_bytes -= len(data)
        self._write_content(data)
        if self._remaining_bytes == 0:
            self.feed_eof()
        return self._remaining_bytes == 0

    def feed_eof(self) -> None:
        """Call this at the end of input."""
        if not self.command:
            self._parse_head(self._head)
            if self.command not in _COMMANDS_WITHOUT_MESSAGE:
                raise SpamdError("end of input inside the request headers")
        if self._remaining_bytes or (self._inflater and not self._inflater.eof):
            raise SpamdError("message is truncated, or shorter than Content-length")

    def _parse_head(self, head: bytes) -> None:
        first, self.headers = parse_head(head)
        request = _REQUEST_LINE.fullmatch(first)
        if not request:
            raise SpamdError("malformed request line")
        self.command, self.version = request[1], (int(request[2]), int(request[3]))
        length = self.headers.get("content-length", "0" if self.command in _COMMANDS_WITHOUT_MESSAGE else None)
        if length is not None:
            if not (length.isascii() and length.isdigit() and len(length) < 20):
                raise SpamdError("malformed Content-length")
            self._remaining_bytes = int(length)
            self._check_size(self._remaining_bytes)
        if "compress" in self.headers:
            if self.headers["compress"] != "zlib":
                raise SpamdError("unknown compression")
            self._inflater = zlib.decompressobj()
            self._limit = min(self._limit, MAX_INFLATED_BYTES)

    def _write_content(self, data: bytes) -> None:
        while data and not (self._inflater and self._inflater.eof):
            block, data = data, b""
            if self._inflater:
                try:
                    block, data = self._inflater.decompress(block, _INFLATE_BLOCK_BYTES), self._inflater.unconsumed_tail
                except zlib.error:
                    raise SpamdError("corrupt zlib data") from None
            self._written_bytes += len(block)
            self._check_size(self._written_bytes)
            self._write(block)

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise SpamdError(f"message larger than {self._limit} bytes", EX_TEMPFAIL)


def parse_head(head: bytes) -> tuple[str, dict[str, str]]:
    """The first line, and the headers by lower-case name."""
    first, *lines = head.decode("utf-8", "replace").split("\n")
    fields = (line.partition(":") for line in lines)
    return first.strip(), {name.strip().lower(): value.strip() for name, _, value in fields}


def format_head(first: str, headers: Mapping[str, object]) -> bytes:
    return "".join((first, *(f"\r\n{name}: {value}" for name, value in headers.items()), "\r\n\r\n")).encode()


def format_success(headers: Mapping[str, object]) -> bytes:
    return format_head("SPAMD/1.1 0 EX_OK", headers)


def format_failure(code: int, text: str) -> bytes:
    return f"SPAMD/1.0 {code} {' '.join(text.split())}\r\n".encode("ascii", "replace")
