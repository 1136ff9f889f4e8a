"""The supervisor's child processes: started for each job, restarted with back-off, and killed when they hang."""

import math
import os
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import NoReturn

from mailfilter.core.errors import MailfilterError
from mailfilter.core.logging import flush_log, log_event, log_exception, set_dropped_line_handler
from mailfilter.core.metrics import ErrorKind
from mailfilter.core.processes import set_parent_death_signal
from mailfilter.daemon.shared_state import SLOT_COUNT, SUPERVISOR_SLOT, SharedState

_STABLE_UPTIME_SECONDS = 5.0
_MIN_RESTART_DELAY_SECONDS = 0.05
_MAX_RESTART_DELAY_SECONDS = 5.0
_STARTUP_ALLOWANCE_SECONDS = 5.0
_MAX_POLL_INTERVAL_SECONDS = 0.5
_WEB_STOP_TIMEOUT_SECONDS = 5.0
_CONTROL_SIGNALS = (signal.SIGTERM, signal.SIGHUP)


def fork_child(target: Callable[[], None], handles_signals: bool = False) -> int:
    """With `handles_signals`, SIGTERM and SIGHUP stay blocked until `target` unblocks them."""
    parent_pid = os.getpid()
    signal_mask = signal.pthread_sigmask(signal.SIG_BLOCK, _CONTROL_SIGNALS)
    try:
        if pid := os.fork():
            return pid
        _run_child(target, parent_pid, handles_signals)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, signal_mask)


def _run_child(target: Callable[[], None], parent_pid: int, handles_signals: bool) -> NoReturn:
    exit_status = 1
    try:
        set_parent_death_signal(parent_pid)
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole process group
        for signal_number in (*_CONTROL_SIGNALS, signal.SIGCHLD):
            signal.signal(signal_number, signal.SIG_DFL)
        if not handles_signals:
            signal.pthread_sigmask(signal.SIG_SETMASK, [])
        target()
        exit_status = 0
    except MailfilterError as error:
        log_event("failed", reason=error)
    except BaseException as error:
        log_exception("internal_error", error)
    finally:
        flush_log()
        os._exit(exit_status)


class Role(StrEnum):
    WORKER = auto()
    TRAINER = auto()
    EXPORTER = auto()
    WEB = auto()


@dataclass(eq=False)
class Job:
    """Work for which one process should be running. `target` takes the process's slot."""

    role: Role
    target: Callable[[int], None]
    is_running: bool = False
    restart_delay: float = 0.0
    next_start_time: float = 0.0


@dataclass
class _Child:
    job: Job
    slot: int
    start_time: float
    last_heartbeat: float = 0.0
    stalled_seconds: float = -_STARTUP_ALLOWANCE_SECONDS
    kill_deadline: float = math.inf


class ChildProcesses:
    def __init__(self, shared: SharedState) -> None:
        self._shared = shared
        self._free_slots = [slot for slot in reversed(range(SLOT_COUNT)) if slot != SUPERVISOR_SLOT]
        self._jobs: list[Job] = []
        self._children: dict[int, _Child] = {}
        self._last_poll_time = time.monotonic()

    def __bool__(self) -> bool:
        return bool(self._children)

    def replace_jobs(self, jobs: list[Job], worker_signal: int) -> None:
        """Obsolete workers get `worker_signal`, and drain. The trainer and the exporter have no state to lose."""
        self._jobs = jobs
        for pid, child in self._children.items():
            if child.job in jobs:
                continue
            if child.job.role is Role.WEB:
                child.kill_deadline = min(child.kill_deadline, time.monotonic() + _WEB_STOP_TIMEOUT_SECONDS)
                os.kill(pid, signal.SIGTERM)
            else:
                os.kill(pid, worker_signal if child.job.role is Role.WORKER else signal.SIGKILL)

    def are_workers_ready(self) -> bool:
        probe_times = self._shared.heartbeats.probe_times
        scoring_jobs = [child.job for child in self._children.values() if probe_times[child.slot]]
        return all(job in scoring_jobs for job in self._jobs if job.role is Role.WORKER)

    def supervise_children(self, hang_timeout: float) -> None:
        now = time.monotonic()
        # A longer interval means that the daemon or its machine was suspended, which is no worker's fault.
        elapsed_seconds = min(now - self._last_poll_time, _MAX_POLL_INTERVAL_SECONDS)
        self._last_poll_time = now
        for pid, child in list(self._children.items()):
            exited_pid, wait_status = os.waitpid(pid, os.WNOHANG)
            if exited_pid:
                self._reap_child(pid, os.waitstatus_to_exitcode(wait_status), now)
            elif now > child.kill_deadline:
                os.kill(pid, signal.SIGKILL)
            elif child.job.role is Role.WORKER and self._update_stall(child, elapsed_seconds) > hang_timeout:
                log_event("worker_hung", pid=pid)
                os.kill(pid, signal.SIGKILL)
        for job in self._jobs:
            if not job.is_running and now >= job.next_start_time and self._free_slots:
                self._start_child(job, now)

    def _update_stall(self, child: _Child, elapsed_seconds: float) -> float:
        heartbeat = self._shared.heartbeats.loop_times[child.slot]
        child.stalled_seconds = child.stalled_seconds + elapsed_seconds if heartbeat == child.last_heartbeat else 0
        child.last_heartbeat = heartbeat
        return child.stalled_seconds

    def _start_child(self, job: Job, now: float) -> None:
        slot = self._free_slots[-1]

        def run_job() -> None:
            set_dropped_line_handler(self._shared.metrics.get_row(slot).count_dropped_log_line)
            job.target(slot)

        try:
            pid = fork_child(run_job, handles_signals=job.role is Role.WORKER)
        except OSError as error:
            log_event("fork_failed", role=job.role, reason=error.strerror)
            job.next_start_time = now + _MAX_RESTART_DELAY_SECONDS
            return
        job.is_running = True
        self._children[pid] = _Child(job, self._free_slots.pop(), now)
        log_event("started", role=job.role, pid=pid)

    def _reap_child(self, pid: int, exit_status: int, now: float) -> None:
        child = self._children.pop(pid)
        job = child.job
        self._shared.release_slot(child.slot)
        self._free_slots.append(child.slot)
        job.is_running = False
        if now - child.start_time > _STABLE_UPTIME_SECONDS:
            job.restart_delay = 0
        else:
            job.restart_delay = min(max(2 * job.restart_delay, _MIN_RESTART_DELAY_SECONDS), _MAX_RESTART_DELAY_SECONDS)
        job.next_start_time = now + job.restart_delay
        if job in self._jobs or (exit_status and job.role is Role.WORKER):
            error_kind = ErrorKind.WEB if job.role is Role.WEB else ErrorKind.WORKER
            self._shared.metrics.get_row(SUPERVISOR_SLOT).count_error(error_kind)
            log_event("died", role=job.role, pid=pid, status=exit_status, restart_in=job.restart_delay)
