"""One mail transaction with the next hop.

Each command is relayed at once and gets the next hop's own reply. A connection lost before any content
was sent is replaced transparently; after that, nothing is ever sent twice. Every failure raises RelayError.
"""

import re
from collections.abc import Iterable, Sequence

from mailfilter.clients.smtp_relay.connection import ConnectionLostError, RelayConnection, RelayError, format_reply
from mailfilter.clients.smtp_relay.pool import RelayPool
from mailfilter.mail.smtp_data import split_envelope_command, stuff_dots

_MAX_COMMAND_BYTES = 510
_CONTROL_CHARACTER = re.compile(rb"[\x00-\x09\x0b-\x1f\x7f]")
_EXTENSION_BY_PARAMETER = {
    b"BODY": b"8BITMIME",
    b"SIZE": b"SIZE",
    b"SMTPUTF8": b"SMTPUTF8",
    **dict.fromkeys((b"RET", b"ENVID", b"NOTIFY", b"ORCPT"), b"DSN"),
}


class RelayTransaction:
    def __init__(self, pool: RelayPool, xforward_attributes: dict[bytes, bytes]) -> None:
        """The values of `xforward_attributes` are still xtext."""
        self._pool, self._xforward_attributes = pool, xforward_attributes
        self._connection = pool.take_idle_connection()
        self._failure: RelayError | None = None
        self._data_refusal = b""
        self._prefetched_replies: list[bytes] = []
        self.accepted_commands: list[bytes] = []  # MAIL, then each RCPT

    async def send_envelope_command(self, command: bytes, next_commands: Sequence[bytes] = ()) -> bytes:
        """Relay MAIL or a RCPT.

        With MAIL, `next_commands` may be sent in the same write, which saves a round trip for each. If MAIL is
        accepted, the following calls must be for exactly those commands.
        """
        reply = self._validate_reply(await self._send_command(command, next_commands), b"245", command[:4])
        if reply.startswith(b"2"):
            self.accepted_commands.append(command)
        elif reply.startswith(b"5") and (reply.startswith(b"555") or self._has_unoffered_parameter(command)):
            # We offered an extension that the next hop lacks. That is our fault, so the mail must not bounce.
            return b"451 4.3.5 The next hop does not take these parameters: " + format_reply(reply).encode()
        return reply

    async def send_content(self, blocks: Iterable[bytes], reply_count: int = 1) -> None:
        """Call `read_final_reply` `reply_count` times afterwards: in LMTP, once for each accepted recipient."""
        reply = await self._send_command(b"DATA")
        if not reply.startswith(b"354"):
            self._data_refusal = self._validate_reply(reply, b"45", b"DATA")
            return
        assert self._connection
        self._connection.expect_replies(reply_count)
        await self._connection.send_blocks(stuff_dots(blocks))

    async def read_final_reply(self) -> bytes:
        if self._data_refusal:
            return self._data_refusal
        connection = self._connection
        assert connection
        reply = self._validate_reply(await connection.read_reply(), b"245", b"end of data")
        if not connection.expected_reply_count and reply.startswith(b"2"):
            self._connection = None
            self._pool.release_connection(connection)
        return reply

    async def cancel_envelope(self) -> None:
        """End the transaction before any content was sent, and keep the connection if it is still in sync."""
        connection = self._connection
        try:
            if connection and connection.is_reusable and (await connection.send_command(b"RSET")).startswith(b"250"):
                self._connection = None
                self._pool.release_connection(connection)
        except RelayError:
            pass  # closing the connection cancels the transaction too
        finally:
            self.abort()

    def abort(self) -> None:
        """Does nothing once the transaction has completed."""
        if self._connection:
            self._connection.abort(RelayError("transaction aborted"))
            self._connection = None

    async def _send_command(self, command: bytes, next_commands: Sequence[bytes] = ()) -> bytes:
        if self._failure:
            raise self._failure
        if self._prefetched_replies:
            return self._prefetched_replies.pop(0)
        try:
            if self._connection:
                try:
                    return await self._exchange_command(self._connection, command, next_commands)
                except ConnectionLostError:
                    self.abort()
            self._connection = connection = await self._pool.open_connection()
            commands, self.accepted_commands = self.accepted_commands, []
            for accepted_command in commands:
                if not (reply := await self._exchange_command(connection, accepted_command)).startswith(b"2"):
                    raise RelayError(f"envelope refused on a new connection: {format_reply(reply)!r}")
                self.accepted_commands.append(accepted_command)
            # Without `next_commands`: Postfix disconnects after too many refusals, which would only recur.
            return await self._exchange_command(connection, command)
        except RelayError as error:
            self._failure = error
            self.abort()
            raise

    async def _exchange_command(
        self, connection: RelayConnection, command: bytes, next_commands: Sequence[bytes] = ()
    ) -> bytes:
        """XFORWARD goes before MAIL. Its replies are ignored: losing the client's name must not lose its mail."""
        if self.accepted_commands:
            return await connection.send_command(command)
        xforward_commands = self._format_xforward(connection.extensions.get(b"XFORWARD", []))
        replies = await connection.send_commands([*xforward_commands, command, *next_commands])
        reply, *self._prefetched_replies = replies[len(xforward_commands) :]
        return reply

    def _format_xforward(self, offered_names: list[bytes]) -> list[bytes]:
        commands: list[bytes] = []
        for name, value in self._xforward_attributes.items():
            if name in offered_names:
                attribute = b" %b=%b" % (name, value)
                if not commands or len(commands[-1]) + len(attribute) > _MAX_COMMAND_BYTES:
                    commands.append(b"XFORWARD")
                commands[-1] += attribute
        return commands

    def _has_unoffered_parameter(self, command: bytes) -> bool:
        assert self._connection
        keywords = (parameter.partition(b"=")[0] for parameter in split_envelope_command(command)[1].upper().split())
        extensions = {_EXTENSION_BY_PARAMETER[keyword] for keyword in keywords if keyword in _EXTENSION_BY_PARAMETER}
        return not extensions <= self._connection.extensions.keys()

    def _validate_reply(self, reply: bytes, allowed_classes: bytes, step: bytes) -> bytes:
        """The reply without control characters and without its last line terminator."""
        if reply[0] not in allowed_classes:
            self._failure = RelayError(f"unexpected relay reply {format_reply(reply)!r} to {format_reply(step)}")
            self.abort()
            raise self._failure
        if reply.endswith(b"\r\n") and reply.count(b"\n") == 1:
            return _CONTROL_CHARACTER.sub(b" ", reply[:-2])
        return b"\r\n".join([_CONTROL_CHARACTER.sub(b" ", line.rstrip(b"\r")) for line in reply[:-1].split(b"\n")])
