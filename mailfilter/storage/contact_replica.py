"""A worker's copy of the contacts, at 8 bytes a hash. Scans use memory only; `synchronize_state` does the I/O."""

import time
from array import array
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from mailfilter.core.config import Config
from mailfilter.storage.contacts import ContactStore, DerivedFact, Fact, FactHasher
from mailfilter.storage.database import Database, database_exists
from mailfilter.storage.reconnecting import ReconnectingDatabase

_MAX_UNWRITTEN_FACTS = 100_000
_MAX_RECENT_HASHES = 50_000
_FIRST_EXPIRY_DELAY_SECONDS = 60  # a command that synchronizes once must not write
_EXPIRY_INTERVAL_SECONDS = 3600


class _Snapshot(NamedTuple):
    hashers: list[FactHasher]
    sorted_hashes: array[int]
    recent_hashes: set[int]  # written since `sorted_hashes` was loaded


class ContactReplica:
    def __init__(self, config: Config) -> None:
        self._location, self._database = config.store, ReconnectingDatabase(config.store)
        self._retention_days = config.outbound.contact_retention_days
        self._snapshot = _Snapshot([], array("q"), set())
        self._generation, self._revision = "", 0
        self._write_queue: deque[DerivedFact] = deque()
        self._unwritten_facts: set[Fact] = set()  # this worker knows them at once, and while the store is down
        self._next_expiry_time = time.monotonic() + _FIRST_EXPIRY_DELAY_SECONDS

    @property
    def is_empty(self) -> bool:
        return not (self._unwritten_facts or self._snapshot.sorted_hashes or self._snapshot.recent_hashes)

    def __contains__(self, fact: Fact) -> bool:
        if fact in self._unwritten_facts:
            return True
        hashers, sorted_hashes, recent_hashes = self._snapshot
        for hasher in hashers:
            fact_hash = hasher.hash_fact(fact)
            index = bisect_left(sorted_hashes, fact_hash)
            if fact_hash in recent_hashes or (index < len(sorted_hashes) and sorted_hashes[index] == fact_hash):
                return True
        return False

    def add_facts(self, facts: Iterable[DerivedFact]) -> None:
        """They are dropped if too many are waiting for the store."""
        if self._retention_days and len(self._write_queue) < _MAX_UNWRITTEN_FACTS:
            for derived in facts:
                self._unwritten_facts.add(derived.fact)
                self._write_queue.append(derived)

    def synchronize_state(self) -> None:
        """Raises UnavailableError, and then the last contacts stay and the unwritten ones are retried."""
        if not (self._write_queue or database_exists(self._location)):
            return
        with self._database.use_connection() as database:
            store, batch = ContactStore(database), list(self._write_queue)
            if batch:
                store.add_facts(set(batch))
            if time.monotonic() >= self._next_expiry_time:
                self._next_expiry_time = time.monotonic() + _EXPIRY_INTERVAL_SECONDS
                store.delete_expired_rows(self._retention_days)
            if self._retention_days and store.get_version() != (self._generation, self._revision):
                self._load_changes(database)
        for _ in batch:
            self._unwritten_facts.discard(self._write_queue.popleft().fact)

    def close(self) -> None:
        self._database.close()

    def _load_changes(self, database: Database) -> None:
        store, snapshot = ContactStore(database), self._snapshot
        with database.open_transaction(writing=False):
            generation, revision = store.get_version()
            is_continuation = generation == self._generation and revision >= self._revision and snapshot.hashers
            if is_continuation and len(snapshot.recent_hashes) < _MAX_RECENT_HASHES:
                snapshot.recent_hashes.update(store.list_hashes_after(self._revision))
            else:
                sorted_hashes = array("q", store.iterate_hashes(self._retention_days))
                self._snapshot = _Snapshot(store.load_hashers(), sorted_hashes, set())
        self._generation, self._revision = generation, revision
