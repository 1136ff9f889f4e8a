"""aiosmtpd's command loop, on input and output of our own.

The stock server answers 5xx for its own errors, reads content line by line, and cancels a delivery
when the client half-closes. Each of those can lose mail or slow it down, and is replaced here through
aiosmtpd's private API. tests/protocols/test_aiosmtpd_adapter.py states what we rely on.
"""

import asyncio
import logging
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any, ClassVar

import aiosmtpd.smtp
from aiosmtpd.smtp import SMTP

from mailfilter.clients.smtp_relay.connection import PROXY_HOSTNAME
from mailfilter.mail.smtp_data import DataReader
from mailfilter.protocols.connections import ClientConnection, ConnectionRegistry
from mailfilter.services.scan import Frontend

MAX_COMMAND_BYTES = 16 << 10
LOCAL_ERROR_REPLY = b"451 4.3.0 Local error, try again later"
_MAX_INPUT_BUFFER_BYTES = 256 << 10
_MAX_BUFFERED_REPLIES = 100
_RCPT_COMMANDS = re.compile(rb"(?:RCPT TO:[^\r\n]{1,1000}\r\n){0,50}")

logging.getLogger("mail.log").setLevel(logging.ERROR)  # its warnings are about the client's input
aiosmtpd.smtp.sanitized_log = lambda *_, **__: None  # it runs a regular expression twice on each command, logged or not


class SmtpServer(ClientConnection, SMTP):
    """For each of `commands`, a subclass or aiosmtpd has a method `smtp_COMMAND(argument)`."""

    frontend: ClassVar[Frontend]
    commands: ClassVar[tuple[str, ...]]
    command_size_limit = MAX_COMMAND_BYTES
    command_size_limits = defaultdict(lambda: MAX_COMMAND_BYTES)  # noqa: RUF012

    def __init__(self, registry: ConnectionRegistry) -> None:
        ClientConnection.__init__(self, registry)
        ident, loop = "LMTP" if self.frontend is Frontend.LMTP else "ESMTP", asyncio.get_running_loop()
        SMTP.__init__(self, _EmptyHandler(), enable_SMTPUTF8=True, hostname=PROXY_HOSTNAME, ident=ident, loop=loop)
        self.command_line = b""  # as the client sent it, which aiosmtpd does not keep
        self._input_buffer = b""
        self._reply_buffer: list[bytes] = []
        self._data_reader: DataReader | None = None
        self._input_waiter: asyncio.Future[None] | None = None
        self._is_at_eof = self._is_input_buffer_full = False

    def reset_transaction(self) -> None:
        """Also called after an exception in a command, and when the connection is lost."""
        raise NotImplementedError

    def send_reply(self, reply: bytes) -> None:
        """Replies to a pipelined group are sent together, after its last command."""
        self._reply_buffer.append(reply + b"\r\n")
        if not self._input_buffer or len(self._reply_buffer) > _MAX_BUFFERED_REPLIES:
            self.flush_replies()

    def flush_replies(self) -> None:
        if self._reply_buffer:
            self.send_bytes(b"".join(self._reply_buffer))
            self._reply_buffer.clear()

    def peek_recipient_commands(self) -> list[bytes]:
        """The RCPT commands that the client has pipelined directly after the current command."""
        match = _RCPT_COMMANDS.match(self._input_buffer)
        return match[0].splitlines() if match else []

    async def read_content(self, write: Callable[[bytes], None]) -> None:
        self._data_reader = DataReader(write)
        pipelined_input, self._input_buffer = self._input_buffer, b""
        if pipelined_input:
            self.handle_data(pipelined_input)
        while self._data_reader:
            await self._wait_for_input()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        ClientConnection.connection_made(self, transport)
        if not self.socket_transport.is_closing():
            self.session = self._create_session()
            self.transport = transport
            self._reader = self._writer = self  # type: ignore[assignment]
            self._handler_coroutine = self.loop.create_task(self._handle_client())

    def connection_lost(self, error: Exception | None) -> None:
        ClientConnection.connection_lost(self, error)
        self.transport = None
        if self._handler_coroutine:
            self._handler_coroutine.cancel()
        self.reset_transaction()

    def eof_received(self) -> bool:
        self._is_at_eof = True
        self._wake_reader()
        return True

    def handle_data(self, data: bytes) -> None:
        if self._data_reader:
            remainder = self._data_reader.feed_data(data)
            if remainder is None:
                return
            self._data_reader, data = None, remainder
        self._input_buffer += data
        if len(self._input_buffer) > _MAX_INPUT_BUFFER_BYTES and not self._is_input_buffer_full:
            self._is_input_buffer_full = True
            self.pause_input()
        self._wake_reader()

    def is_busy(self) -> bool:
        return self._input_waiter is None or self._input_waiter.done()

    def format_tempfail_reply(self, reason: str) -> bytes:
        return f"421 4.3.2 {PROXY_HOSTNAME}: {reason}\r\n".encode()

    def reject_connection(self, reason: str) -> None:
        self.flush_replies()
        super().reject_connection(reason)

    # aiosmtpd calls the methods from here to `_reset_timeout`.

    def __dir__(self) -> list[str]:
        """aiosmtpd finds its commands through dir(). This leaves out AUTH and STARTTLS, and is much faster."""
        return [f"smtp_{command}" for command in self.commands]

    def close(self) -> None:
        self.flush_replies()
        self.socket_transport.close()

    async def push(self, status: str | bytes) -> None:
        self.send_reply(status.encode("ascii", "replace") if isinstance(status, str) else status)
        if status[:3] in ("221", "502"):  # aiosmtpd closes the transport next
            self.flush_replies()

    async def readuntil(self) -> bytes:
        while (end := self._input_buffer.find(b"\n", 0, MAX_COMMAND_BYTES)) < 0:
            if len(self._input_buffer) >= MAX_COMMAND_BYTES:
                reason = f"command longer than {MAX_COMMAND_BYTES} bytes"
                self.record_protocol_error(self.frontend, reason)
                self.reject_connection(reason)
                raise asyncio.CancelledError
            await self._wait_for_input()
        self.command_line, self._input_buffer = self._input_buffer[:end].rstrip(b"\r"), self._input_buffer[end + 1 :]
        return self.command_line

    async def handle_exception(self, error: Exception) -> str:
        self.record_internal_error(error)
        self.reset_transaction()
        return LOCAL_ERROR_REPLY.decode()

    def _reset_timeout(self, duration: Any = None) -> None:
        """`ConnectionRegistry.close_idle_connections` replaces this timer, and counts content as activity too."""

    async def _wait_for_input(self) -> None:
        self.flush_replies()
        if self._is_at_eof:
            raise asyncio.CancelledError  # aiosmtpd's loop closes the connection on this
        if self._is_input_buffer_full:
            self._is_input_buffer_full = False
            self.resume_input()
        self._input_waiter = self.loop.create_future()
        await self._input_waiter

    def _wake_reader(self) -> None:
        if self._input_waiter and not self._input_waiter.done():
            self._input_waiter.set_result(None)


class _EmptyHandler:
    def __dir__(self) -> list[str]:
        return []
