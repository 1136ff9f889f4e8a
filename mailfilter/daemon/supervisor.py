"""The daemon's first process. It handles no mail: it owns the listeners, and keeps the other processes running."""

import gc
import os
import resource
import select
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from mailfilter import __version__
from mailfilter.core.config import Config
from mailfilter.core.errors import MailfilterError, ModelError
from mailfilter.core.logging import enable_nonblocking_log, flush_log, log_event, set_dropped_line_handler
from mailfilter.core.metrics import Counter, ErrorKind, ReloadResult
from mailfilter.core.parallel import count_cores
from mailfilter.core.store_address import redact_store_address
from mailfilter.daemon import systemd
from mailfilter.daemon.children import ChildProcesses, Job, Role
from mailfilter.daemon.listeners import Listeners
from mailfilter.daemon.model_watcher import ModelWatcher
from mailfilter.daemon.shared_metrics import Gauge
from mailfilter.daemon.shared_state import SUPERVISOR_SLOT, SharedState
from mailfilter.daemon.worker import TICK_SECONDS, Worker
from mailfilter.services.status import find_reject_blockers
lazy from mailfilter.daemon.exporter import DaemonCollector, serve_metrics
lazy from mailfilter.daemon.training import run_trainer

_MAX_AUTO_WORKERS = 4  # on half the cores at most: Postfix needs several times our CPU for each message
_STARTUP_TICK_SECONDS = 0.02
_WEB_NICENESS = 5


class Supervisor:
    def __init__(self, load_config: Callable[[], Config], serve_web: Callable[[Config, socket.socket], None]) -> None:
        inherited_sockets = systemd.take_inherited_listeners()
        self._load_config, self._serve_web = load_config, serve_web
        self._config = load_config()
        self._shared = SharedState()
        self._metrics = self._shared.metrics.get_row(SUPERVISOR_SLOT)
        self._children = ChildProcesses(self._shared)
        self._listeners = Listeners(inherited_sockets, self._metrics)
        self._watcher = ModelWatcher(self._config)
        self._exporter_job = Job(Role.EXPORTER, self._run_exporter)
        self._pending_signals: set[int] = set()
        self._is_ready = False
        self._last_watchdog_time = 0.0

    def run_until_stopped(self) -> None:
        """Returns after SIGTERM or SIGINT, once the messages in flight are done."""
        enable_nonblocking_log()
        set_dropped_line_handler(self._metrics.count_dropped_log_line)
        wakeup_descriptor = self._install_signal_handlers()
        with suppress(ValueError, OSError):
            hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
        self._listeners.apply_config(self._config)
        try:
            self._start_generation()
            while not self._pending_signals & {signal.SIGTERM, signal.SIGINT}:
                if signal.SIGHUP in self._pending_signals:
                    self._pending_signals.remove(signal.SIGHUP)
                    self._reload_config()
                self._poll_model_file()
                self._children.supervise_children(self._config.limits.scan_seconds)
                self._notify_systemd()
                _wait_for_signal(wakeup_descriptor, TICK_SECONDS if self._is_ready else _STARTUP_TICK_SECONDS)
        finally:
            self._listeners.close_all()
        systemd.send_notification("STOPPING=1")
        log_event("stopping")
        self._children.replace_jobs([], signal.SIGTERM)
        while self._children:
            _wait_for_signal(wakeup_descriptor, TICK_SECONDS)
            self._children.supervise_children(self._config.limits.scan_seconds)
        log_event("stopped")

    def _install_signal_handlers(self) -> int:
        read_descriptor, write_descriptor = os.pipe()
        os.set_blocking(write_descriptor, False)
        signal.set_wakeup_fd(write_descriptor)
        for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCHLD):
            signal.signal(signal_number, lambda number, _frame: self._pending_signals.add(number))
        return read_descriptor

    def _start_generation(self) -> None:
        config, sockets = self._config, self._listeners.get_sockets()
        log_event("starting", version=__version__, store=redact_store_address(config.store), model=config.model_file)
        if not self._poll_model_file(is_reload=False):
            self._watcher.load_fallback_model()
            self._publish_model_info()
        auto_count = min(max(count_cores() // 2, 1), _MAX_AUTO_WORKERS)
        worker_count = auto_count if config.workers == "auto" else config.workers
        jobs = [Job(Role.WORKER, self._run_worker) for _ in range(worker_count)]
        jobs.append(Job(Role.TRAINER, self._run_trainer))
        if "metrics" in sockets:
            jobs.append(self._exporter_job)
        if "web" in sockets:
            jobs.append(Job(Role.WEB, self._run_web_console))
        gc.freeze()  # or each child's collector would copy the pages that they share
        self._children.replace_jobs(jobs, signal.SIGHUP)
        self._is_ready = False

    def _reload_config(self) -> None:
        systemd.send_notification(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
        try:
            config = self._load_config()
            self._listeners.apply_config(config)
        except MailfilterError as error:
            self._metrics.count_error(ErrorKind.CONFIG)
            log_event("config_reload", result=ReloadResult.FAILED, reason=error)
            systemd.send_notification("READY=1")
            return
        if _get_exporter_settings(config) != _get_exporter_settings(self._config):  # else no scrape is interrupted
            self._exporter_job = Job(Role.EXPORTER, self._run_exporter)
        self._config, self._watcher = config, ModelWatcher(config, self._watcher)
        log_event("config_reload", result=ReloadResult.OK)
        self._start_generation()

    def _poll_model_file(self, is_reload: bool = True) -> bool:
        """Whether a model was loaded. Workers load the file themselves; this copy is what a new worker inherits."""
        is_loaded = False
        try:
            is_loaded = self._watcher.is_reload_due() and self._watcher.reload_model()
        except ModelError as error:
            self._metrics.set_gauge(Gauge.MODEL_LOAD_FAILING, 1)
            self._metrics.increment_counter(Counter.MODEL_RELOADS, ReloadResult.FAILED)
            log_event("model_reload", result=ReloadResult.FAILED, reason=error)
        if is_loaded:
            self._metrics.set_gauge(Gauge.MODEL_LOAD_FAILING, 0)
            if is_reload:
                self._metrics.increment_counter(Counter.MODEL_RELOADS, ReloadResult.OK)
                log_event("model_reload", result=ReloadResult.OK)
            self._publish_model_info()
        return is_loaded

    def _publish_model_info(self) -> None:
        info = self._watcher.model.info if self._watcher.model else None
        if info:
            self._metrics.set_gauge(Gauge.MODEL_CREATED, info.created)
            self._metrics.set_gauge(Gauge.MODEL_REVISION, info.store_revision)
            self._metrics.set_gauge(Gauge.MODEL_HAM, info.ham)
            self._metrics.set_gauge(Gauge.MODEL_SPAM, info.spam)
            kind = info.settings.kind if self._watcher.is_from_file else "starter"
            log_event("model", kind=kind, ham=info.ham, spam=info.spam, revision=info.store_revision)
        else:
            log_event("model", kind="none")
        for notice in find_reject_blockers(self._config, info):
            log_event("notice", text=notice.text)

    def _notify_systemd(self) -> None:
        if not self._is_ready and self._children.are_workers_ready():
            self._is_ready = True
            log_event("ready", **self._listeners.get_addresses())
            systemd.send_notification("READY=1")
        now, watchdog_timeout = time.monotonic(), systemd.get_watchdog_timeout()
        if watchdog_timeout and now - self._last_watchdog_time > watchdog_timeout / 8:
            max_probe_age = min(self._config.limits.scan_seconds, max(watchdog_timeout / 2, 2))
            if self._shared.heartbeats.count_scoring_workers(max_probe_age):
                self._last_watchdog_time = now
                systemd.send_notification("WATCHDOG=1")

    def _run_worker(self, slot: int) -> None:
        Worker(self._config, self._listeners, self._watcher, self._shared, slot).run_until_stopped()

    def _run_trainer(self, slot: int) -> None:
        serving_info = self._watcher.model.info if self._watcher.model and self._watcher.is_from_file else None
        self._release_resources_except()
        run_trainer(self._config, serving_info, self._shared.metrics.get_row(slot), self._publish_store_state)

    def _publish_store_state(self, revision: int, change_time: float) -> None:
        """Called in the trainer's process. The supervisor's row keeps the values while the trainer restarts."""
        self._metrics.set_gauge(Gauge.STORE_REVISION, revision)
        self._metrics.set_gauge(Gauge.STORE_CHANGED, change_time)

    def _run_exporter(self, _slot: int) -> None:
        self._release_resources_except("metrics")
        collector = DaemonCollector(self._shared, self._config.limits.scan_seconds)
        serve_metrics(self._listeners.get_sockets()["metrics"], collector)

    def _run_web_console(self, _slot: int) -> None:
        self._release_resources_except("web")
        os.nice(_WEB_NICENESS)
        self._serve_web(self._config, self._listeners.get_sockets()["web"])

    def _release_resources_except(self, *listener_names: str) -> None:
        self._listeners.close_all_except(*listener_names)
        self._watcher.model = None  # or this child alone would keep an old model in memory


def _get_exporter_settings(config: Config) -> tuple[str, float]:
    return str(config.metrics.listen), config.limits.scan_seconds


def _wait_for_signal(wakeup_descriptor: int, timeout: float) -> None:
    flush_log()
    if select.select([wakeup_descriptor], [], [], timeout)[0]:
        os.read(wakeup_descriptor, 4096)
