"""Opens connections to the next hop, keeps them between messages, and enforces their timeouts."""

import asyncio
import time

from mailfilter.clients.smtp_relay.connection import (
    PROXY_HOSTNAME,
    RelayConnection,
    RelayError,
    RelayProtocol,
    format_reply,
)
from mailfilter.core.addresses import Address, shorten_socket_path

_IDLE_TIMEOUT_SECONDS = 2.0  # each idle connection occupies one of Postfix's smtpd processes
_CONNECT_TIMEOUT_SECONDS = 20.0


class RelayPool:
    def __init__(self, address: Address, timeout: float, protocol: RelayProtocol) -> None:
        self._address, self.timeout, self._protocol = address, timeout, protocol
        self._idle_connections: list[RelayConnection] = []
        self._all_connections: set[RelayConnection] = set()

    def take_idle_connection(self) -> RelayConnection | None:
        while self._idle_connections:
            connection = self._idle_connections.pop()
            if connection.is_reusable:
                return connection
            connection.socket_transport.abort()
        return None

    def release_connection(self, connection: RelayConnection) -> None:
        connection.last_activity = time.monotonic()
        self._idle_connections.append(connection)

    async def open_connection(self) -> RelayConnection:
        loop, connection = asyncio.get_running_loop(), None
        try:
            async with asyncio.timeout(min(self.timeout, _CONNECT_TIMEOUT_SECONDS)):
                if self._address.path:
                    with shorten_socket_path(self._address.path) as name:
                        _, connection = await loop.create_unix_connection(RelayConnection, name)
                else:
                    host, port = self._address.host, self._address.port
                    _, connection = await loop.create_connection(RelayConnection, host, port)
                await self._perform_handshake(connection)
        except BaseException as error:
            if connection:
                connection.socket_transport.abort()
            if isinstance(error, OSError):
                raise RelayError(f"cannot connect to {self._address}: {error.strerror or 'timed out'}") from None
            raise
        self._all_connections.add(connection)
        return connection

    async def fetch_extensions(self) -> dict[bytes, list[bytes]]:
        connection = self.take_idle_connection() or await self.open_connection()
        self.release_connection(connection)
        return connection.extensions

    def expire_connections(self, idle_timeout: float = _IDLE_TIMEOUT_SECONDS) -> None:
        """Called a few times a second, which is cheaper than a timer for each command."""
        now = time.monotonic()
        while self._idle_connections and now - self._idle_connections[0].last_activity >= idle_timeout:
            connection = self._idle_connections.pop(0)
            connection.send_bytes(b"QUIT\r\n")
            connection.socket_transport.close()
        self._all_connections = {each for each in self._all_connections if not each.socket_transport.is_closing()}
        for connection in self._all_connections:
            if connection.expected_reply_count and now - connection.last_activity > self.timeout:
                connection.abort(RelayError(f"no reply within {self.timeout:g} s"))

    async def _perform_handshake(self, connection: RelayConnection) -> None:
        connection.expect_replies(1)
        reply, hostname = await connection.read_reply(), PROXY_HOSTNAME.encode()
        if hostname in reply:
            raise RelayError("the next hop is mailfilter itself, so mail would loop")
        if reply.startswith(b"220"):
            is_lmtp = self._protocol is RelayProtocol.LMTP
            reply = await connection.send_command((b"LHLO " if is_lmtp else b"EHLO ") + hostname)
            if reply.startswith(b"5") and not is_lmtp:
                reply = await connection.send_command(b"HELO " + hostname)
        if not reply.startswith(b"250"):
            raise RelayError(f"unexpected reply {format_reply(reply)!r} in the {self._protocol.name} handshake")
        offers = filter(None, (line[4:].upper().split() for line in reply.splitlines()[1:]))
        connection.extensions = {keyword: arguments for keyword, *arguments in offers}
