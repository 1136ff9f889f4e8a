"""Expiry, export and erasure for history, quarantine and the stored lists."""

import re
import time
from collections.abc import Sequence

from mailfilter.core.config.history import HistorySettings, QuarantineSettings
from mailfilter.mail.decoding import decode_words
from mailfilter.storage.database import Database, copy_table
from mailfilter.storage.history_rows import DAY_SECONDS, GROUP_START, Row, decode_details, fold_search_text
from mailfilter.storage.lists import StoredEntry, StoredLists
lazy from mailfilter.mail.mime import parse_message

COUNT_RETENTION_DAYS = 400
_ROWS_PER_DELETE = 1000  # keeps each write transaction short
_COLUMNS_BY_TABLE: dict[str, Sequence[str]] = {
    "history": Row._fields,
    "history_texts": ("id", "time", "size", "message"),
    "history_counts": (*Row._fields[GROUP_START:], "row_count"),
    "quarantine": (*Row._fields, "state", "is_announced"),
    "list_entries": StoredEntry._fields,
}


def expire_rows(database: Database, history: HistorySettings, quarantine: QuarantineSettings, deadline: float) -> bool:
    """Delete what is past the limits of age and size. Return False if `time.monotonic()` reached `deadline` first."""
    now = time.time()
    oldest = now - history.retention_days * DAY_SECONDS
    excess = database.execute("SELECT time FROM history ORDER BY time DESC LIMIT 1 OFFSET ?", history.max_rows)
    oldest = max(oldest, excess[0][0]) if excess else oldest
    oldest_text = _find_size_cutoff(database, "SELECT time, size FROM history_texts", history.max_text_bytes)
    rejected = """SELECT time, (SELECT SUM(LENGTH(data)) FROM quarantine_chunks WHERE id = quarantine.id) AS size
                  FROM quarantine WHERE action = 'reject' AND position = 0"""
    oldest_rejected = _find_size_cutoff(database, rejected, quarantine.max_rejected_bytes)
    for table, condition, cutoff in (
        ("history", "TRUE", oldest),
        ("history_texts", "TRUE", max(oldest, oldest_text)),
        ("quarantine", "TRUE", now - quarantine.retention_days * DAY_SECONDS),
        ("quarantine", "action = 'reject'", oldest_rejected),
    ):
        query = f"SELECT id FROM {table} WHERE time <= ? AND {condition} ORDER BY time LIMIT {_ROWS_PER_DELETE}"
        while entry_ids := database.execute(query, cutoff):
            with database.open_transaction(writing=True):
                _delete_by_id(database, table, entry_ids)
            if time.monotonic() > deadline:
                return False
    database.modify_rows("DELETE FROM history_counts WHERE day < ?", int(now // DAY_SECONDS) - COUNT_RETENTION_DAYS)
    database.modify_rows("DELETE FROM web_tokens WHERE expires < ?", now)
    return True


def copy_rows(source: Database, target: Database) -> int:
    """Add what `target` lacks. The caller holds both transactions."""
    row_count = sum(copy_table(source, target, table, columns) for table, columns in _COLUMNS_BY_TABLE.items())
    # One chunk at a time bounds the memory. A message that `target` has deleted stays deleted.
    for entry_id, position in source.execute("SELECT id, position FROM quarantine_chunks"):
        [(data,)] = source.execute(
            "SELECT data FROM quarantine_chunks WHERE id = ? AND position = ?", entry_id, position
        )
        target.modify_rows(
            """INSERT INTO quarantine_chunks SELECT ?, ?, ?
               WHERE EXISTS (SELECT 1 FROM quarantine WHERE id = ? AND state <> 'deleted') ON CONFLICT DO NOTHING""",
            *(entry_id, position, data, entry_id),
        )
    StoredLists(target).update_version()
    return row_count


def delete_all_rows(database: Database) -> None:
    """Held mail stays: restoring a backup must not lose a message, or make a released one held again."""
    for table in _COLUMNS_BY_TABLE.keys() - {"quarantine"}:
        database.modify_rows(f"DELETE FROM {table}")
    StoredLists(database).update_version()


def delete_rows_before(database: Database, timestamp: float) -> int:
    """History only: held mail leaves by its own retention."""
    database.modify_rows("DELETE FROM history_texts WHERE time < ?", timestamp)
    return database.modify_rows("DELETE FROM history WHERE time < ?", timestamp)


def erase_address(database: Database, address: str) -> int:
    """Delete the rows from, to or about `address`. Mail held for others stays, unless it is from `address`."""
    address = address.lower()
    local_part, _, domain = address.rpartition("@")
    # The local part may carry +detail.
    pattern = re.compile(rf"(?<![\w.+-]){re.escape(local_part)}(?:\+[^@\s]*)?@{re.escape(domain)}(?!\.?[\w-])", re.I)
    row_count = 0
    for table in ("history", "quarantine"):
        keys = _find_rows(database, table, address, pattern)
        row_count += database.execute_many(f"DELETE FROM {table} WHERE id = ? AND position = ?", keys)
        if table == "history":
            _delete_by_id(database, "history_texts", [(entry_id,) for entry_id, _ in keys])
    database.modify_rows(
        "DELETE FROM quarantine_chunks WHERE id NOT IN (SELECT id FROM quarantine WHERE state <> 'deleted')"
    )
    texts = database.iterate_rows("SELECT id, message FROM history_texts")
    row_count += _delete_by_id(
        database, "history_texts", [(entry_id,) for entry_id, data in texts if pattern.search(_extract_text(data))]
    )
    row_count += database.modify_rows("DELETE FROM list_entries WHERE ? IN (scope, entry)", address)
    database.modify_rows("DELETE FROM web_tokens WHERE scope = ?", address)
    StoredLists(database).update_version()
    return row_count


def _find_rows(database: Database, table: str, address: str, pattern: re.Pattern[str]) -> list[tuple[str, int]]:
    keys, domain = [], fold_search_text(address.rpartition("@")[2]).encode()
    query = f"SELECT id, position, recipient, address, details FROM {table}"
    for entry_id, position, recipient, original_recipient, data in database.iterate_rows(query):
        texts = [original_recipient]
        if domain in data.lower():
            details = decode_details(data)
            texts += (details.sender, details.author, details.login)
            if table == "history":
                texts += (details.author_name, details.subject, *(text for _, _, text in details.contributions))
        if recipient == address or pattern.search(" ".join(texts)):
            keys.append((entry_id, position))
    return keys


def _extract_text(data: bytes) -> str:
    message = parse_message(data)
    return "\n".join([decode_words(value) for _, value in message.headers] + [part.text for part in message.parts])


def _find_size_cutoff(database: Database, source: str, max_bytes: int) -> float:
    """The time of the newest row of `source` (time, size) that does not fit in `max_bytes`, or 0."""
    query = f"""SELECT time FROM (SELECT time, SUM(size) OVER (ORDER BY time DESC) AS total FROM ({source}) AS sizes)
                AS totals WHERE total > ? ORDER BY time DESC LIMIT 1"""
    [(total_bytes,)] = database.execute(f"SELECT SUM(size) FROM ({source}) AS sizes")
    found = database.execute(query, max_bytes) if (total_bytes or 0) > max_bytes else []
    return float(found[0][0]) if found else 0.0


def _delete_by_id(database: Database, table: str, entry_ids: list[tuple[str]]) -> int:
    if table == "quarantine":
        database.execute_many("DELETE FROM quarantine_chunks WHERE id = ?", entry_ids)
    return database.execute_many(f"DELETE FROM {table} WHERE id = ?", entry_ids)
