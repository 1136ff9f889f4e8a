"""Whom the site's users write to, and what they sent, as keyed hashes. No address or Message-ID is stored.

A row is the hash of a fact, and the hash of the fact that it derives from, by which it is erased. A store has one
key, and one more for each other store that was merged into it.
"""

import hashlib
import secrets
import time
from collections.abc import Iterable, Sequence
from enum import StrEnum, auto
from typing import NamedTuple

from mailfilter.core.domains import get_registered_domain
from mailfilter.core.mail_addresses import normalize_address
from mailfilter.storage.database import Database, copy_table
from mailfilter.storage.history_rows import DAY_SECONDS

MESSAGE_RETENTION_DAYS = 30
_COLUMNS = ("hash", "source_hash", "is_message", "day", "revision")
_IS_EXPIRED = "(day <= ? OR (is_message = 1 AND day <= ?))"


class FactKind(StrEnum):
    """The values are hashed, so they belong to the store's format."""

    ADDRESS = auto()
    DOMAIN = auto()  # the registered domain of an address
    SPELLING = auto()  # one of a domain's spelling keys
    NAME = auto()
    MESSAGE_TO = auto()  # a Message-ID, and a registered domain that it was sent to
    MESSAGE_FROM = auto()  # a Message-ID and its author
    MESSAGE_TEXT = auto()  # a digest of a Message-ID, its author, its subject and its text


_MESSAGE_KINDS = (FactKind.MESSAGE_TO, FactKind.MESSAGE_FROM, FactKind.MESSAGE_TEXT)

type Fact = tuple[FactKind, str]


class DerivedFact(NamedTuple):
    fact: Fact
    source: Fact


class FactHasher:
    def __init__(self, secret: str) -> None:
        self._keyed_hash = hashlib.blake2s(key=bytes.fromhex(secret), digest_size=8)

    def hash_fact(self, fact: Fact) -> int:
        keyed_hash = self._keyed_hash.copy()
        keyed_hash.update("\0".join(fact).encode(errors="replace"))
        return int.from_bytes(keyed_hash.digest(), signed=True)


class ContactStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get_version(self) -> tuple[str, int]:
        """The generation, which changes when rows are deleted, and the revision, which grows when rows are written."""
        generation, revision = self._database.execute("SELECT generation, revision FROM contact_state")[0]
        return generation, revision

    def load_hashers(self) -> list[FactHasher]:
        return [FactHasher(row[0]) for row in self._database.execute("SELECT secret FROM contact_keys ORDER BY secret")]

    def add_facts(self, facts: Iterable[DerivedFact]) -> None:
        """Adding a fact again restarts its retention period."""
        database, today = self._database, _get_day(time.time())
        with database.open_transaction(writing=True):
            database.modify_rows("UPDATE contact_state SET revision = revision + 1")  # also excludes other writers
            if not self.load_hashers():
                database.modify_rows("INSERT INTO contact_keys VALUES (?)", secrets.token_hex(32))
            hash_fact, revision = self.load_hashers()[0].hash_fact, self.get_version()[1]
            database.execute_many(
                "INSERT INTO contact_hashes VALUES (?, ?, ?, ?, ?) ON CONFLICT (hash, source_hash) DO UPDATE "
                "SET day = excluded.day, revision = excluded.revision WHERE contact_hashes.day < excluded.day",
                sorted(
                    (hash_fact(fact), hash_fact(source), int(fact[0] in _MESSAGE_KINDS), today, revision)
                    for fact, source in facts
                ),
            )

    def iterate_hashes(self, retention_days: int) -> Iterable[int]:
        """Those that have not expired, in ascending order. The caller holds a transaction."""
        sql = f"SELECT hash FROM contact_hashes WHERE NOT {_IS_EXPIRED} ORDER BY hash"
        return (row[0] for row in self._database.iterate_rows(sql, *_get_expired_days(retention_days)))

    def list_hashes_after(self, revision: int) -> list[int]:
        return [
            row[0] for row in self._database.execute("SELECT hash FROM contact_hashes WHERE revision > ?", revision)
        ]

    def delete_expired_rows(self, retention_days: int) -> int:
        return _delete_rows(self._database, _IS_EXPIRED, _get_expired_days(retention_days))


def copy_rows(source: Database, target: Database) -> int:
    _start_generation(target)
    copy_table(source, target, "contact_keys", ["secret"])
    row_count = copy_table(source, target, "contact_hashes", _COLUMNS)
    revision = max(ContactStore(database).get_version()[1] for database in (source, target))
    target.modify_rows("UPDATE contact_state SET revision = ?", revision)
    return row_count


def delete_all_rows(database: Database) -> None:
    _start_generation(database)
    for table in ("contact_hashes", "contact_keys", "outbound_counts"):
        database.modify_rows(f"DELETE FROM {table}")


def erase_address(database: Database, address: str) -> int:
    """Delete what derives from `address`, and from its domain unless another contact is there."""
    row_count = database.modify_rows("DELETE FROM outbound_counts WHERE login = ?", address.lower())
    address = normalize_address(address)
    domain = get_registered_domain(address.rpartition("@")[2])
    for hasher in ContactStore(database).load_hashers():
        row_count += _delete_rows(database, "source_hash = ?", [hasher.hash_fact((FactKind.ADDRESS, address))])
        is_orphan = "source_hash = ? AND NOT EXISTS (SELECT 1 FROM contact_hashes WHERE hash = ?)"
        row_count += _delete_rows(database, is_orphan, [hasher.hash_fact((FactKind.DOMAIN, domain))] * 2)
    return row_count


def delete_rows_before(database: Database, timestamp: float) -> int:
    """A row records only its day, so those of the day of `timestamp` stay."""
    return _delete_rows(database, "day < ?", [_get_day(timestamp)])


def _delete_rows(database: Database, condition: str, values: Sequence[int]) -> int:
    with database.open_transaction(writing=True):
        database.modify_rows("UPDATE contact_state SET revision = revision")  # take the locks in the order of add_facts
        if row_count := database.modify_rows(f"DELETE FROM contact_hashes WHERE {condition}", *values):
            _start_generation(database)
    return row_count


def _start_generation(database: Database) -> None:
    database.modify_rows("UPDATE contact_state SET generation = ?", secrets.token_hex(8))


def _get_day(timestamp: float) -> int:
    return int(timestamp // DAY_SECONDS)


def _get_expired_days(retention_days: int) -> tuple[int, int]:
    """The last expired day of contacts, and that of Message-IDs."""
    today = _get_day(time.time())
    return today - retention_days, today - MESSAGE_RETENTION_DAYS
