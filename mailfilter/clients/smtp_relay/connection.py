"""One connection to the next hop."""

import asyncio
import re
import time
from collections import deque
from enum import Enum, auto

from mailfilter.core.streams import FlowControlledProtocol

# Not the machine's name: Postfix takes a greeting with its own name for a loop.
PROXY_HOSTNAME = "mailfilter.localhost"

_MAX_REPLY_BYTES = 64 << 10
_MAX_UNSOLICITED_REPLIES = 100
_REPLY = re.compile(rb"(?:\d\d\d-[^\n]*\n)*\d\d\d(?: [^\n]*|\r?)\n")
_PARTIAL_REPLY = re.compile(rb"(?:\d\d\d-[^\n]*\n)*[^\n]*")


class RelayProtocol(Enum):
    SMTP = auto()
    LMTP = auto()


class RelayError(Exception):
    pass


class ConnectionLostError(RelayError):
    """The next hop closed the connection or replied 421. A new connection may succeed."""


class RelayConnection(FlowControlledProtocol):
    def __init__(self) -> None:
        self.extensions: dict[bytes, list[bytes]] = {}
        self.expected_reply_count = 0
        self._input = b""
        self._replies: deque[bytes] = deque()
        self._reply_waiter: asyncio.Future[None] | None = None
        self._failure: RelayError | None = None

    @property
    def is_reusable(self) -> bool:
        return not (self._failure or self._replies or self._input or self.expected_reply_count)

    def data_received(self, data: bytes) -> None:
        data, offset = self._input + data, 0
        while offset < len(data) and (reply := _REPLY.match(data, offset)):
            self._replies.append(reply[0])
            offset = reply.end()
        self._input = data[offset:]
        if self._input and (len(self._input) > _MAX_REPLY_BYTES or not _PARTIAL_REPLY.fullmatch(self._input)):
            self.abort(RelayError(f"malformed reply {format_reply(self._input)!r}"))
        elif len(self._replies) > self.expected_reply_count + _MAX_UNSOLICITED_REPLIES:
            self.abort(RelayError(f"more than {_MAX_UNSOLICITED_REPLIES} unsolicited replies"))
        elif self._replies:
            self._wake_reader()

    def connection_lost(self, error: Exception | None) -> None:
        super().connection_lost(error)
        self.abort(ConnectionLostError("connection closed by the next hop"))

    def abort(self, failure: RelayError) -> None:
        """Without the final dot, the next hop discards the content that it has received."""
        self._failure = self._failure or failure
        self.socket_transport.abort()
        self._wake_reader()

    def expect_replies(self, count: int) -> None:
        """Start the timeout that `RelayPool.expire_connections` enforces. Each reply restarts it."""
        self.last_activity = time.monotonic()
        self.expected_reply_count += count

    async def read_reply(self) -> bytes:
        while not self._replies:
            if self._failure:
                raise self._failure
            self._reply_waiter = asyncio.get_running_loop().create_future()
            await self._reply_waiter
        reply = self._replies.popleft()
        self.expect_replies(-1)
        if reply.startswith(b"421"):
            raise ConnectionLostError(f"next hop replied {format_reply(reply)!r}")
        return reply

    async def send_command(self, command: bytes) -> bytes:
        self.expect_replies(1)
        self.send_bytes(command + b"\r\n")
        return await self.read_reply()

    async def send_commands(self, commands: list[bytes]) -> list[bytes]:
        replies = []
        for group in [commands] if b"PIPELINING" in self.extensions else zip(commands):
            self.expect_replies(len(group))
            self.send_bytes(b"\r\n".join((*group, b"")))
            for _ in group:
                replies.append(await self.read_reply())
        return replies

    def _wake_reader(self) -> None:
        if self._reply_waiter and not self._reply_waiter.done():
            self._reply_waiter.set_result(None)


def format_reply(reply: bytes) -> str:
    """One short line, for the log."""
    return " ".join(reply[:200].decode("ascii", "replace").split())
