"""How much each login has sent lately, summed over all workers and nodes through the store."""

import threading
import time
from typing import NamedTuple

from mailfilter.core.config import Config
from mailfilter.core.config.sender import OutboundAction
from mailfilter.storage.database import Database, database_exists
from mailfilter.storage.reconnecting import ReconnectingDatabase

_BUCKETS_PER_WINDOW = 12


class SendCounts(NamedTuple):
    spam_count: int = 0
    recipient_count: int = 0

    def add_counts(self, other: SendCounts) -> SendCounts:
        return SendCounts(self.spam_count + other.spam_count, self.recipient_count + other.recipient_count)


_ZERO = SendCounts()

type _Buckets = dict[int, dict[str, SendCounts]]  # by the bucket's start time, then by login


class OutboundCounter:
    """This worker's counts apply at once, and those of others after both have synchronized."""

    def __init__(self, config: Config) -> None:
        self._location, self._database = config.store, ReconnectingDatabase(config.store)
        self._window_seconds = config.outbound.window_seconds
        self._bucket_seconds = max(int(self._window_seconds / _BUCKETS_PER_WINDOW), 1)
        # A worker that only logs need not watch the store until it has met a login.
        self._is_active = config.outbound.action is not OutboundAction.LOG
        self._lock = threading.Lock()  # never held during I/O
        self._stored: dict[str, SendCounts] = {}
        self._stored_expiry_time = 0.0
        self._unwritten: _Buckets = {}

    def record_message(self, login: str, counts: SendCounts) -> None:
        self._is_active = True
        with self._lock:
            bucket = self._unwritten.setdefault(int(time.time() // self._bucket_seconds * self._bucket_seconds), {})
            bucket[login] = bucket.get(login, _ZERO).add_counts(counts)

    def get_counts(self, login: str) -> SendCounts:
        """Within the window."""
        with self._lock:
            total = self._stored.get(login, _ZERO) if time.time() < self._stored_expiry_time else _ZERO
            for start_time, bucket in list(self._unwritten.items()):
                if start_time < self._get_window_start():
                    del self._unwritten[start_time]
                elif login in bucket:
                    total = total.add_counts(bucket[login])
        return total

    def synchronize_state(self) -> None:
        """Raises UnavailableError, and then this worker counts on its own."""
        if not (self._is_active and (self._unwritten or database_exists(self._location))):
            return
        with self._lock:
            rows = [
                (login, start, *counts) for start, bucket in self._unwritten.items() for login, counts in bucket.items()
            ]
        with self._database.use_connection() as database, database.open_transaction(writing=bool(rows)):
            if rows:
                self._write_rows(database, rows)
            totals = database.execute(
                "SELECT login, SUM(spam_count), SUM(recipient_count) FROM outbound_counts "
                "WHERE time >= ? GROUP BY login",
                self._get_window_start(),
            )
        stored = {
            login: SendCounts(int(spam_count), int(recipient_count)) for login, spam_count, recipient_count in totals
        }
        with self._lock:
            self._stored, self._stored_expiry_time = stored, time.time() + self._window_seconds
            for login, start_time, spam_count, recipient_count in rows:
                bucket = self._unwritten.get(start_time, {})
                remainder = bucket.pop(login, _ZERO).add_counts(SendCounts(-spam_count, -recipient_count))
                if max(remainder) > 0:
                    bucket[login] = remainder
            self._unwritten = {start_time: bucket for start_time, bucket in self._unwritten.items() if bucket}

    def close(self) -> None:
        self._database.close()

    def _write_rows(self, database: Database, rows: list[tuple[str, int, int, int]]) -> None:
        database.modify_rows("DELETE FROM outbound_counts WHERE time < ?", self._get_window_start())
        database.execute_many(
            "INSERT INTO outbound_counts VALUES (?, ?, ?, ?) ON CONFLICT (time, login) DO UPDATE SET "
            "spam_count = outbound_counts.spam_count + excluded.spam_count, "
            "recipient_count = outbound_counts.recipient_count + excluded.recipient_count",
            sorted(rows),
        )

    def _get_window_start(self) -> int:
        return int(time.time() - self._window_seconds)
