"""The wire format of an SMTP transaction (RFC 5321, 4.1.2 and 4.5.2), with no I/O.

Only CRLF.CRLF ends the content. Bare CR and LF are normalized before dots are stuffed again, so no next hop,
however lenient, can find an end of data that we did not.
"""

import re
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from mailfilter.mail.mime import normalize_newlines

_END_OF_DATA = b"\r\n.\r\n"
_END_OF_DATA_PREFIXES = [_END_OF_DATA[:length] for length in (4, 3, 2, 1)]
_PATH = re.compile(rb'[^:]*:\s*(?:<((?:"(?:[^"\\]|\\.)*"|[^>"])*)>|(\S*))')


def split_envelope_command(command: bytes) -> tuple[bytes, bytes]:
    """The address and the parameters of MAIL or RCPT."""
    path = _PATH.match(command)
    return (path[1] or path[2] or b"", command[path.end() :]) if path else (b"", b"")


class DataReader:
    def __init__(self, write: Callable[[bytes], None]) -> None:
        self._write = write
        self._carry = b"\r\n"  # the DATA command's own line terminator
        self._skip_bytes = len(self._carry)

    def feed_data(self, data: bytes) -> bytes | None:
        """Returns what follows the end of data, or None while there is more to come."""
        data = self._carry + data
        # Looking for one byte is many times faster, and attachments in base64 hold no dot.
        first_dot = data.find(b"\r\n.") if b"." in data else -1
        end = data.find(_END_OF_DATA, first_dot) if first_dot >= 0 else -1
        if end >= 0:
            content, remainder = data[: end + 2], data[end + len(_END_OF_DATA) :]
        else:
            self._carry = next(filter(data.endswith, _END_OF_DATA_PREFIXES), b"")
            content, remainder = data[: len(data) - len(self._carry)], None
        if content:
            if first_dot != end:
                content = content.replace(b"\r\n.", b"\r\n")
            self._write(_sanitize_line_endings(content)[self._skip_bytes :])
            self._skip_bytes = 0
        return remainder


def _sanitize_line_endings(data: bytes) -> bytes:
    octets = np.frombuffer(data, np.uint8)
    is_bare = octets[:-1] == 13
    is_bare ^= octets[1:] == 10
    if data[0] != 10 and data[-1] != 13 and not is_bare.any():
        return data
    return normalize_newlines(data).replace(b"\n", b"\r\n")


def stuff_dots(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """The wire form of a message that is empty or ends with CRLF, with the final dot."""
    at_line_start = True
    for block in filter(None, blocks):
        if at_line_start and block.startswith(b"."):
            yield b"."
        yield block.replace(b"\n.", b"\n..") if b"." in block else block
        at_line_start = block.endswith(b"\n")
    yield b".\r\n"
