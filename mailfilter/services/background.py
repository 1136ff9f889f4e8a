"""Threads that keep a worker's memory and the store in step, so that a scan never waits for a database."""

import threading
import time
from collections.abc import Callable, Iterable

from mailfilter.core.errors import MailfilterError
from mailfilter.core.logging import log_event, log_exception
from mailfilter.filtering.context import Synchronized

_INTERVAL_SECONDS = 1.0
_START_TIMEOUT_SECONDS = 2.0
_STOP_TIMEOUT_SECONDS = 5.0


class BackgroundSynchronizer:
    """Each resource has a thread of its own: one that hangs delays no other, and may keep a connection open."""

    def __init__(self, resources: Iterable[Synchronized], count_failure: Callable[[], None]) -> None:
        self._resources, self._count_failure = list(resources), count_failure
        self._threads: list[threading.Thread] = []
        self._is_stopping = threading.Event()
        self._first_passes = threading.Semaphore(0)

    def start_threads(self) -> None:
        """Returns once each resource has been synchronized, or has failed, or after a timeout."""
        self._threads = [threading.Thread(target=self._run_loop, args=(each,), daemon=True) for each in self._resources]
        for thread in self._threads:
            thread.start()
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        for _ in self._threads:
            self._first_passes.acquire(timeout=max(deadline - time.monotonic(), 0))

    def stop_threads(self) -> None:
        """Synchronizes once more, so that what is queued gets written."""
        self._is_stopping.set()
        deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    def _run_loop(self, resource: Synchronized) -> None:
        is_failing = self._synchronize_resource(resource, was_failing=False)
        self._first_passes.release()
        is_last_pass = False
        while not is_last_pass:
            is_last_pass = self._is_stopping.wait(_INTERVAL_SECONDS)
            is_failing = self._synchronize_resource(resource, is_failing)

    def _synchronize_resource(self, resource: Synchronized, was_failing: bool) -> bool:
        """Returns whether it failed. Each failure is counted, and the first of a series is logged."""
        try:
            resource.synchronize_state()
        except Exception as error:
            self._count_failure()
            if was_failing:
                return True
            if isinstance(error, MailfilterError):
                log_event("store_failed", resource=type(resource).__name__, reason=error)
            else:
                log_exception("internal_error", error)
            return True
        return False
