"""What all client connections share: admission, limits, idle timeouts, shutdown and flow control."""

import asyncio
import math
import time
from collections.abc import Coroutine
from functools import lru_cache
from typing import Any

from mailfilter.core.logging import log_event, log_exception
from mailfilter.core.metrics import ErrorKind
from mailfilter.core.networks import Networks
from mailfilter.core.streams import LARGE_BLOCK_BYTES, FlowControlledProtocol, schedule_round_robin
from mailfilter.services.scan import ScanService

# Closing with unread input resets the connection, which could destroy a reply that is still in transit.
_LINGER_SECONDS = 0.2


class ConnectionRegistry:
    """A worker's open connections."""

    def __init__(self, scan_service: ScanService) -> None:
        self.scan_service = scan_service
        self.connections: set[ClientConnection] = set()
        self.stop_time = math.inf  # on the monotonic clock
        self._is_allowed_client = lru_cache(maxsize=256)(Networks(scan_service.config.client_networks).__contains__)

    def get_seconds_since_stop(self) -> float:
        """Negative until the worker is stopping."""
        return time.monotonic() - self.stop_time

    def admit_connection(self, connection: ClientConnection) -> str | None:
        """The reason for refusing it, if any. A Unix socket has no peer address, and is guarded by its mode."""
        if connection.peer_address and not self._is_allowed_client(connection.peer_address):
            reason = "client is outside client_networks"
        elif len(self.connections) >= self.scan_service.config.limits.connections:
            reason = "too many connections"
        else:
            self.connections.add(connection)
            return None
        self.scan_service.metrics.count_error(ErrorKind.REFUSED)
        log_event("refused", client=connection.peer_address, reason=reason)
        return reason

    def close_idle_connections(self) -> None:
        now = time.monotonic()
        for connection in list(self.connections):
            idle_seconds = now - connection.last_activity
            if connection.is_busy():
                connection.last_activity = now
            elif idle_seconds > self.scan_service.config.limits.idle_seconds:
                connection.reject_connection("idle for too long")
                if connection.socket_transport.get_write_buffer_size():
                    connection.socket_transport.abort()
            elif now >= self.stop_time and idle_seconds > _LINGER_SECONDS and not connection.delays_shutdown():
                connection.reject_connection("shutting down")


class ClientConnection(FlowControlledProtocol):
    """A client of one of our listeners."""

    def __init__(self, registry: ConnectionRegistry) -> None:
        self.registry, self.scan_service = registry, registry.scan_service
        self.peer_address = ""  # empty on a Unix socket
        self._pause_count = 0

    def handle_data(self, data: bytes) -> None:
        raise NotImplementedError

    def delays_shutdown(self) -> bool:
        raise NotImplementedError

    def is_busy(self) -> bool:
        """Whether the client is waiting for us, and so is not idle."""
        return False

    def format_tempfail_reply(self, reason: str) -> bytes:
        raise NotImplementedError

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        FlowControlledProtocol.connection_made(self, transport)
        peer = transport.get_extra_info("peername")
        self.peer_address = "" if isinstance(peer, str | bytes) else peer[0] if peer else "unknown"
        if reason := self.registry.admit_connection(self):
            self.reject_connection(reason)

    def connection_lost(self, error: Exception | None) -> None:
        FlowControlledProtocol.connection_lost(self, error)
        self.registry.connections.discard(self)

    def data_received(self, data: bytes) -> None:
        self.last_activity = time.monotonic()
        if self.socket_transport.is_closing():
            return
        self.handle_data(data)
        if len(data) >= LARGE_BLOCK_BYTES:
            # The loop would go on reading this client for megabytes while small mail waits.
            self.pause_input()
            schedule_round_robin(self.resume_input)

    def pause_writing(self) -> None:
        FlowControlledProtocol.pause_writing(self)
        self.pause_input()

    def resume_writing(self) -> None:
        FlowControlledProtocol.resume_writing(self)
        self.resume_input()

    def pause_input(self) -> None:
        """Calls nest: reading resumes once each has had its `resume_input`."""
        self._pause_count += 1
        if self._pause_count == 1 and not self.socket_transport.is_closing():
            self.socket_transport.pause_reading()

    def resume_input(self) -> None:
        self._pause_count -= 1
        if self._pause_count == 0 and not self.socket_transport.is_closing():
            self.socket_transport.resume_reading()

    def send_and_close(self, reply: bytes) -> None:
        self.send_bytes(reply)
        self.socket_transport.close()

    def reject_connection(self, reason: str) -> None:
        self.send_and_close(self.format_tempfail_reply(reason))

    def start_task(self, coroutine: Coroutine[Any, Any, None]) -> None:
        """Run `coroutine` at once, up to its first wait. An exception in it aborts this connection alone."""
        self._task = asyncio.Task(self._abort_on_exception(coroutine), eager_start=True)

    def record_internal_error(self, error: Exception) -> None:
        log_exception("internal_error", error)
        self.scan_service.metrics.count_error(ErrorKind.INTERNAL)

    def record_protocol_error(self, frontend: str, reason: object) -> None:
        self.scan_service.metrics.count_error(ErrorKind.PROTOCOL)
        log_event("protocol_error", frontend=frontend, client=self.peer_address, reason=reason)

    def record_spool_error(self, event: str, frontend: str, reason: str, queue_id: str = "") -> None:
        self.scan_service.metrics.count_error(ErrorKind.SPOOL)
        log_event(event, frontend=frontend, queue_id=queue_id, reason=reason)

    async def _abort_on_exception(self, coroutine: Coroutine[Any, Any, None]) -> None:
        try:
            await coroutine
        except Exception as error:
            self.record_internal_error(error)
            self.socket_transport.abort()
