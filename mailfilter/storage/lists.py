"""The list entries that the store holds, and the copy of them that a scan reads.

A scope is "" for the site, a domain, or a normalized recipient. Within a scope, an entry is on one list only.
"""

import os
import time
from contextlib import suppress
from enum import StrEnum, auto
from typing import NamedTuple

import msgspec

from mailfilter.core.config import Config
from mailfilter.core.files import write_atomically
from mailfilter.core.list_entries import ListKind, parse_stored_entry
from mailfilter.core.store_address import is_postgresql
from mailfilter.storage.database import Database, database_exists
from mailfilter.storage.reconnecting import ReconnectingDatabase


class Origin(StrEnum):
    MANUAL = auto()
    FEEDBACK = auto()


class StoredEntry(NamedTuple):
    scope: str
    entry: str
    kind: ListKind
    origin: Origin
    time: float


class StoredLists:
    """Feedback never replaces or removes a manual entry."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add_entry(self, scope: str, kind: ListKind, entry: str, origin: Origin = Origin.MANUAL) -> bool:
        """Return whether anything changed. An `entry` that `parse_stored_entry` refuses changes nothing."""
        return parse_stored_entry(entry) is not None and self._modify_entries(
            """INSERT INTO list_entries VALUES (?, ?, ?, ?, ?) ON CONFLICT (scope, entry)
               DO UPDATE SET kind = excluded.kind, origin = excluded.origin, time = excluded.time
               WHERE (excluded.origin = 'manual' OR list_entries.origin = 'feedback')
               AND (list_entries.kind <> excluded.kind OR list_entries.origin <> excluded.origin)""",
            *(scope, entry, kind, origin, time.time()),
        )

    def remove_entry(self, scope: str, kind: ListKind, entry: str, origin: Origin = Origin.MANUAL) -> bool:
        return self._modify_entries(
            "DELETE FROM list_entries WHERE scope = ? AND entry = ? AND kind = ? AND origin IN (?, 'feedback')",
            *(scope, entry, kind, origin),
        )

    def list_entries(self, scope: str = "") -> list[StoredEntry]:
        """Those of `scope` and of the scopes within it, newest first."""
        local_part, _, domain = scope.rpartition("@")
        rows = self._database.execute(
            "SELECT scope, entry, kind, origin, time FROM list_entries WHERE scope LIKE ? ORDER BY time DESC",
            f"{local_part.replace('\\', '_')}%{domain}",  # a superset
        )
        rows = [row for row in rows if is_within_scope(row[0], scope)]
        return [StoredEntry(row[0], row[1], ListKind(row[2]), Origin(row[3]), row[4]) for row in rows]

    def get_version(self) -> str:
        return str(self._database.execute("SELECT version FROM list_version")[0][0])

    def update_version(self) -> None:
        """Make every replica reload. A random value, unlike a counter, also differs after a restore."""
        self._database.modify_rows("UPDATE list_version SET version = ?", os.urandom(8).hex())

    def _modify_entries(self, sql: str, *values: object) -> bool:
        with self._database.open_transaction(writing=True):
            if is_changed := bool(self._database.modify_rows(sql, *values)):
                self.update_version()
            return is_changed


def is_within_scope(scope: str, outer_scope: str) -> bool:
    """An address is within its domain, and within the address without its +detail."""
    local_part, _, domain = scope.rpartition("@")
    return outer_scope in ("", scope, domain, f"{local_part.partition('+')[0]}@{domain}")


type EntriesByScope = dict[str, dict[ListKind, frozenset[str]]]


class ListReplica:
    """`entries` is replaced whole, so another thread can read it without a lock."""

    def __init__(self, config: Config) -> None:
        self.entries: EntriesByScope = {}
        self._location, self._database = config.store, ReconnectingDatabase(config.store)
        # A node that starts while the server is down must not reject what the lists allow.
        self._cache_path = config.state_dir / "lists.cache" if is_postgresql(config.store) else None
        self._version = ""
        if self._cache_path:
            with suppress(OSError, msgspec.DecodeError):
                self.entries = msgspec.msgpack.decode(self._cache_path.read_bytes(), type=EntriesByScope)

    def synchronize_state(self) -> bool:
        """Return whether `entries` was replaced. Raises UnavailableError, and then the last entries stay."""
        if not database_exists(self._location):
            return False
        with self._database.use_connection() as database:
            lists = StoredLists(database)
            if (version := lists.get_version()) == self._version:
                return False
            self.entries, self._version = _group_entries(lists.list_entries()), version
        if self._cache_path:
            with suppress(OSError):
                write_atomically(self._cache_path, msgspec.msgpack.encode(self.entries), 0o600)
        return True

    def close(self) -> None:
        self._database.close()


def _group_entries(entries: list[StoredEntry]) -> EntriesByScope:
    groups: dict[str, dict[ListKind, set[str]]] = {}
    for stored in entries:
        groups.setdefault(stored.scope, {}).setdefault(stored.kind, set()).add(stored.entry)
    return {scope: {kind: frozenset(values) for kind, values in kinds.items()} for scope, kinds in groups.items()}
