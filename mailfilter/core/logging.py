"""The log: one line of key=value pairs for each event, on stderr. No value can break its line.

After `enable_nonblocking_log`, a write never waits. Lines that stderr does not take are buffered up to
_MAX_BUFFERED_LINES, and dropped beyond that.
"""

import json
import os
import re
import stat
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import lru_cache, partial
lazy import socket

_STDERR = 2
_MAX_VALUE_CHARS = 500
_MAX_BUFFERED_LINES = 1000
_needs_quotes = re.compile(r"[^!#-<>-\[\]-~]").search


class _LogWriter:
    def __init__(self) -> None:
        self.write: Callable[[bytes], int] = partial(os.write, _STDERR)
        self.reset_state()

    def reset_state(self) -> None:
        self.count_dropped_line: Callable[[], None] = lambda: None
        self._buffer: deque[bytes] = deque()
        self._lock = threading.RLock()

    def write_line(self, line: bytes) -> None:
        with self._lock:
            if len(self._buffer) >= _MAX_BUFFERED_LINES:
                self.flush()
            if len(self._buffer) >= _MAX_BUFFERED_LINES:
                self.count_dropped_line()
            else:
                self._buffer.append(line)
                self.flush()

    def flush(self) -> None:
        with self._lock:
            while self._buffer:
                line = self._buffer[0]
                try:
                    written_bytes = self.write(line)
                except BlockingIOError:
                    return
                except OSError:
                    written_bytes = len(line)
                    self.count_dropped_line()
                if written_bytes == len(line):
                    self._buffer.popleft()
                else:
                    self._buffer[0] = line[written_bytes:]


_writer = _LogWriter()
os.register_at_fork(after_in_child=_writer.reset_state)


def enable_nonblocking_log() -> None:
    """Avoids O_NONBLOCK on stderr itself where it can, since other programs may share that open file description."""
    try:
        mode = os.fstat(_STDERR).st_mode
    except OSError:
        return
    if stat.S_ISSOCK(mode):
        stream = socket.socket(fileno=os.dup(_STDERR))
        _writer.write = lambda line: stream.send(line, socket.MSG_DONTWAIT)
    elif not stat.S_ISREG(mode):
        try:
            descriptor = os.open(f"/proc/self/fd/{_STDERR}", os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
            _writer.write = partial(os.write, descriptor)
        except OSError:
            os.set_blocking(_STDERR, False)


def set_dropped_line_handler(handler: Callable[[], None]) -> None:
    """For the calling process only."""
    _writer.count_dropped_line = handler


def flush_log() -> None:
    _writer.flush()


def log_event(name: str, **fields: object) -> None:
    write_log_line(name, " ".join([f"{key}={quote_log_value(str(value))}" for key, value in fields.items()]))


def quote_log_value(text: str) -> str:
    text = text[:_MAX_VALUE_CHARS]
    return json.dumps(text) if _needs_quotes(text) else text or "-"


def write_log_line(name: str, pairs: str) -> None:
    """Any untrusted text in `pairs` has been through `quote_log_value`."""
    _writer.write_line(f"ts={_format_timestamp(int(time.time()))} event={name} {pairs}\n".encode())


def log_exception(name: str, error: BaseException) -> None:
    """An exception's text may quote a message, so only its type and location are logged."""
    traceback = error.__traceback__
    while traceback and traceback.tb_next:
        traceback = traceback.tb_next
    location = f"{traceback.tb_frame.f_globals.get('__name__')}:{traceback.tb_lineno}" if traceback else ""
    log_event(name, error=type(error).__name__, at=location)


@lru_cache(maxsize=1)
def _format_timestamp(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(second))
