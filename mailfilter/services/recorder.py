"""A worker's writes to history and quarantine. A scan only queues; a background thread calls `synchronize_state`."""

import time
from collections import deque

from mailfilter.core.config import Config
from mailfilter.core.errors import UnavailableError
from mailfilter.filtering.policy import Action
from mailfilter.filtering.signal import ScanStatus
from mailfilter.filtering.verdict import Label
from mailfilter.mail.headers import iterate_blocks
from mailfilter.mail.reduction import reduce_message
from mailfilter.services.scan_rows import RowBuilder, ScanSummary, create_scan_summary
from mailfilter.storage.database import database_exists
from mailfilter.storage.history import History
from mailfilter.storage.history_maintenance import expire_rows
from mailfilter.storage.quarantine_spool import flush_spool, list_spool_files, remove_abandoned_files, write_spool_file
from mailfilter.storage.reconnecting import ReconnectingDatabase
lazy from mailfilter.services.scan import ScanResult

MAX_QUEUED_BYTES = 32 << 20
MAX_REJECTED_MESSAGE_BYTES = 25 << 20
_MAX_UNREDUCED_BYTES = 128 << 10
_SUMMARY_BYTES, _RECIPIENT_BYTES = 2500, 100  # estimates
_MESSAGES_PER_TRANSACTION = 1024  # `learn` waits for one transaction at most
_EXPIRY_INTERVAL_SECONDS = 300
_EXPIRY_TIMEOUT_SECONDS = 0.2
# A batch's index pages stay in memory, and are copied from the write-ahead log once for several batches.
_SQLITE_PRAGMAS = ("cache_size = -6000", "wal_autocheckpoint = 8000")


class HistoryRecorder:
    def __init__(self, config: Config) -> None:
        self._config, self._database = config, ReconnectingDatabase(config.store, _SQLITE_PRAGMAS)
        self._row_builder = RowBuilder(config)
        self._queue: deque[tuple[ScanSummary, bytes, int]] = deque()  # with the text to keep, and the memory used
        # Each thread writes one of these, so neither needs a lock.
        self._enqueued_bytes = self._dequeued_bytes = 0
        self._next_expiry = 0.0

    def enqueue_result(self, result: ScanResult, action: Action) -> bool:
        """Return False if the result was dropped, because the store is too far behind."""
        if not self._config.history.retention_days:
            return True
        if self._enqueued_bytes - self._dequeued_bytes > MAX_QUEUED_BYTES:
            return False
        text = b""
        if result.decision.verdict.label is not Label.HAM and action is not Action.SKIP:
            text = _extract_text(result) if self._config.history.max_text_bytes else b""
        # The rows are built a batch at a time: right after a scan, cold CPU caches make that several times slower.
        size = _SUMMARY_BYTES + _RECIPIENT_BYTES * len(result.recipients) + len(text)
        self._enqueued_bytes += size
        self._queue.append((create_scan_summary(result, action, result.timestamp), text, size))
        return True

    def spool_message(self, result: ScanResult) -> None:
        """Block until the original bytes and the envelope are durable on local disk. Thread-safe. Raises OSError."""
        raw, action = result.context.raw, result.decision.action
        rejected_limit = min(MAX_REJECTED_MESSAGE_BYTES, self._config.quarantine.max_rejected_bytes)
        if action is not Action.REJECT or len(raw) <= rejected_limit:
            rows = self._row_builder.build_rows(create_scan_summary(result, action, result.timestamp))
            write_spool_file(self._config.state_dir, rows, iterate_blocks(raw, 0, len(raw)))

    def synchronize_state(self) -> None:
        """Write the queue and the held mail to the store. Raises UnavailableError, and then keeps both for a retry."""
        state_dir = self._config.state_dir
        try:
            has_held_mail = bool(list_spool_files(state_dir))
            is_expiry_due = time.monotonic() >= self._next_expiry and database_exists(self._config.store)
            if not (self._queue or has_held_mail or is_expiry_due):
                return
            with self._database.use_connection() as database:
                try:
                    if has_held_mail:
                        flush_spool(state_dir, database, wait=False)
                    self._write_queue(History(database))
                finally:  # expiry is what frees a full disk
                    if is_expiry_due:
                        remove_abandoned_files(state_dir)
                        deadline = time.monotonic() + _EXPIRY_TIMEOUT_SECONDS
                        if expire_rows(database, self._config.history, self._config.quarantine, deadline):
                            self._next_expiry = time.monotonic() + _EXPIRY_INTERVAL_SECONDS
        except OSError as error:
            raise UnavailableError(f"{error.filename or state_dir}: {error.strerror}") from None

    def close(self) -> None:
        self._database.close()

    def _write_queue(self, history: History) -> None:
        remaining = len(self._queue)  # not what arrives meanwhile, which would make the batches small
        while remaining:
            batch = [self._queue.popleft() for _ in range(min(remaining, _MESSAGES_PER_TRANSACTION))]
            try:
                history.add_rows(
                    [row for summary, _, _ in batch for row in self._row_builder.build_rows(summary)],
                    [(summary.id, summary.time, len(text), text) for summary, text, _ in batch if text],
                )
            except UnavailableError:
                self._queue.extendleft(reversed(batch))
                batch = []
                raise
            finally:
                self._dequeued_bytes += sum([item[2] for item in batch])
            remaining -= len(batch)


def _extract_text(result: ScanResult) -> bytes:
    """The message without its attachments, or nothing if parsing it once more could fail."""
    raw = result.context.raw
    if ScanStatus.SCAN_ERROR in result.decision.verdict.tests:
        return b""
    return reduce_message(raw) if result.context.content.attachments or len(raw) > _MAX_UNREDUCED_BYTES else raw[:]
