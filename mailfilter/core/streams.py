"""Round-robin scheduling of large transfers, one block for each event loop iteration, which bounds others' latency."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import cast

LARGE_BLOCK_BYTES = 64 << 10
_MAX_COALESCED_BLOCKS = 500  # even an empty block takes time to produce

_scheduled_callbacks: deque[Callable[[], object]] = deque()  # a worker has one loop


def schedule_round_robin(callback: Callable[[], object]) -> None:
    if not _scheduled_callbacks:
        asyncio.get_running_loop().call_soon(_run_next_callback)
    _scheduled_callbacks.append(callback)


async def _yield_round_robin() -> None:
    resumed = asyncio.Event()
    schedule_round_robin(resumed.set)
    await resumed.wait()


def _run_next_callback() -> None:
    callback = _scheduled_callbacks.popleft()
    if _scheduled_callbacks:
        asyncio.get_running_loop().call_soon(_run_next_callback)
    callback()


class FlowControlledProtocol(asyncio.Protocol):
    """Sends any amount of data with bounded memory."""

    socket_transport: asyncio.Transport  # aiosmtpd has its own use for the name `transport`
    last_activity = 0.0
    _writable: asyncio.Future[None] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.socket_transport = cast(asyncio.Transport, transport)
        self.last_activity = time.monotonic()

    def connection_lost(self, error: Exception | None) -> None:
        FlowControlledProtocol.resume_writing(self)

    def pause_writing(self) -> None:
        self._writable = asyncio.get_running_loop().create_future()

    def resume_writing(self) -> None:
        writable, self._writable = self._writable, None
        if writable and not writable.done():
            writable.set_result(None)

    def send_bytes(self, data: bytes) -> None:
        if not self.socket_transport.is_closing():
            self.socket_transport.write(data)

    async def send_blocks(self, blocks: Iterable[bytes]) -> None:
        """Small blocks are coalesced. Returns early if the connection is lost."""
        pending_blocks: list[bytes] = []
        pending_bytes = 0
        for block in blocks:
            pending_blocks.append(block)
            pending_bytes += len(block)
            if pending_bytes >= LARGE_BLOCK_BYTES or len(pending_blocks) >= _MAX_COALESCED_BLOCKS:
                self.send_bytes(b"".join(pending_blocks))
                pending_blocks, pending_bytes = [], 0
                await (self._writable or _yield_round_robin())
                self.last_activity = time.monotonic()
                if self.socket_transport.is_closing():
                    return
        self.send_bytes(b"".join(pending_blocks))
