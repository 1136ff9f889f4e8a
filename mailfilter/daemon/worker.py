"""A worker process: it serves every front end on one event loop.

SIGTERM makes it finish the messages in flight and exit. SIGHUP retires it after a reload: it accepts
no new connection, but its open sessions continue under the configuration that they began with.
"""

import asyncio
import logging
import math
import os
import signal
import socket
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, cast

import uvloop

from mailfilter.clients.smtp_relay.connection import RelayProtocol
from mailfilter.clients.smtp_relay.pool import RelayPool
from mailfilter.core.config import Config
from mailfilter.core.errors import ModelError
from mailfilter.core.logging import flush_log, log_event, log_exception
from mailfilter.core.metrics import ErrorKind
from mailfilter.core.processes import tune_memory_allocation
from mailfilter.daemon.listeners import BACKLOG, Listeners
from mailfilter.daemon.model_watcher import ModelWatcher
from mailfilter.daemon.shared_metrics import Gauge
from mailfilter.daemon.shared_state import SharedState
from mailfilter.filtering.context import Resources
from mailfilter.filtering.signal import ScanStatus
from mailfilter.mail.mime import parse_message
from mailfilter.protocols.connections import ClientConnection, ConnectionRegistry
from mailfilter.protocols.control import ControlHandler
from mailfilter.protocols.lmtp import LmtpProxy
from mailfilter.protocols.milter.server import MilterConnection
from mailfilter.protocols.smtp.proxy import SmtpProxy
from mailfilter.protocols.spamd.server import SpamdConnection
from mailfilter.services.check import check_message
from mailfilter.services.scan import ScanService
from mailfilter.services.status import DaemonStatus

TICK_SECONDS = 0.25
_PROBE_INTERVAL_SECONDS = 1.0
_RETIREMENT_SECONDS = 600
_PROBE_MESSAGE = b"Subject: probe\r\nContent-Type: text/html\r\n\r\n<p>Does this worker still score?</p>\r\n"


class _LibraryLogHandler(logging.Handler):
    """The default handler writes to stderr with blocking calls, and a library's text may quote a message."""

    def emit(self, record: logging.LogRecord) -> None:
        log_event("library_log", logger=record.name, level=record.levelname, at=f"{record.module}:{record.lineno}")


class Worker:
    def __init__(
        self, config: Config, listeners: Listeners, watcher: ModelWatcher, shared: SharedState, slot: int
    ) -> None:
        self._config, self._watcher, self._heartbeats, self._slot = config, watcher, shared.heartbeats, slot
        self._metrics = shared.metrics.get_row(slot)
        self._resources = Resources(config, watcher.model)
        self._scan_service = ScanService(self._resources, self._metrics, shared.poison_messages.get_tracker(slot))
        self._registry = ConnectionRegistry(self._scan_service)
        self._listener_addresses = listeners.get_addresses()
        self._relay_pools: list[RelayPool] = []
        self._connection_factories = self._build_connection_factories()
        listeners.close_all_except(*self._connection_factories)
        self._sockets = listeners.get_sockets()
        self._servers: list[asyncio.Server] = []
        self._exit_deadline = math.inf

    def run_until_stopped(self) -> None:
        tune_memory_allocation()
        logging.getLogger().addHandler(_LibraryLogHandler())
        self._scan_service.start_synchronizing()
        try:
            uvloop.run(self._serve_connections())
        finally:
            self._scan_service.stop_synchronizing()

    def _build_connection_factories(self) -> dict[str, Callable[[], ClientConnection]]:
        """By listener name."""
        registry, smtp, lmtp = self._registry, self._config.smtp, self._config.lmtp
        control = ControlHandler(self._config, self._metrics, self._get_status)
        self._relay_pools.append(smtp_pool := RelayPool(smtp.relay, smtp.relay_timeout, RelayProtocol.SMTP))
        factories: dict[str, Callable[[], ClientConnection]] = {
            "smtp": partial(SmtpProxy, registry, smtp_pool),
            "milter": partial(MilterConnection, registry),
            "spamd": partial(SpamdConnection, registry, control),
            "control": partial(SpamdConnection, registry, control),
        }
        if lmtp.relay:
            self._relay_pools.append(lmtp_pool := RelayPool(lmtp.relay, lmtp.relay_timeout, RelayProtocol.LMTP))
            factories["lmtp"] = partial(LmtpProxy, registry, lmtp_pool)
        return factories

    async def _serve_connections(self) -> None:
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(self._handle_loop_exception)
        for name, listener in self._sockets.items():
            create_server: Any = loop.create_server
            if listener.family == socket.AF_UNIX:  # the path belongs to the supervisor, or to systemd
                create_server = partial(cast(Any, loop.create_unix_server), cleanup_socket=False)
            self._servers.append(await create_server(self._connection_factories[name], sock=listener, backlog=BACKLOG))
        loop.add_signal_handler(signal.SIGTERM, self._begin_shutdown, 0)
        loop.add_signal_handler(signal.SIGHUP, self._begin_shutdown, _RETIREMENT_SECONDS)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        reload_task = loop.create_task(self._reload_model_on_change())
        while time.monotonic() < self._exit_deadline and not reload_task.done():
            self._run_periodic_work()
            await asyncio.sleep(TICK_SECONDS)
            if not self._servers and not self._registry.connections:
                break
        for pool in self._relay_pools:
            pool.expire_connections(idle_timeout=0)
        if reload_task.done():
            reload_task.result()

    def _run_periodic_work(self) -> None:
        self._heartbeats.loop_times[self._slot] = now = time.monotonic()
        flush_log()
        self._registry.close_idle_connections()
        for pool in self._relay_pools:
            pool.expire_connections()
        self._metrics.set_gauge(Gauge.OPEN_CONNECTIONS, len(self._registry.connections))
        probe_times = self._heartbeats.probe_times
        if not self._servers:
            probe_times[self._slot] = 0  # it takes no new mail, so it does not count as healthy
        elif now - probe_times[self._slot] >= min(_PROBE_INTERVAL_SECONDS, self._config.limits.scan_seconds / 4):
            verdict = check_message(self._resources, parse_message(_PROBE_MESSAGE))
            if ScanStatus.SCAN_ERROR not in verdict.tests:
                probe_times[self._slot] = now

    async def _reload_model_on_change(self) -> None:
        loop, executor = asyncio.get_running_loop(), ThreadPoolExecutor(1)
        while True:
            if self._watcher.is_reload_due():
                try:
                    await loop.run_in_executor(executor, self._watcher.reload_model)
                except ModelError as error:
                    log_event("worker_model_reload_failed", pid=os.getpid(), reason=error)
                self._resources.model = self._watcher.model
            self._metrics.set_gauge(Gauge.MODEL_LOAD_FAILING, self._watcher.is_failing)
            await asyncio.sleep(TICK_SECONDS)

    def _begin_shutdown(self, delay_seconds: float) -> None:
        while self._servers:
            self._servers.pop().close()
        self._registry.stop_time = min(self._registry.stop_time, time.monotonic() + delay_seconds)
        self._exit_deadline = self._registry.stop_time + max(pool.timeout for pool in self._relay_pools) + 5

    def _get_status(self) -> DaemonStatus:
        worker_count = self._heartbeats.count_scoring_workers(self._config.limits.scan_seconds)
        model = self._resources.model
        return DaemonStatus(os.getppid(), worker_count, self._listener_addresses, model.info if model else None)

    def _handle_loop_exception(self, _loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        self._metrics.count_error(ErrorKind.INTERNAL)
        log_exception("internal_error", context.get("exception") or RuntimeError())
