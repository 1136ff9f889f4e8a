"""The record of scanned mail: one row for each recipient, the text of tagged and unsure mail, and daily counts."""

import math
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import msgspec

from mailfilter.storage.database import Database
from mailfilter.storage.history_query import Conditions, Query, build_conditions, is_whole_address
from mailfilter.storage.history_rows import (
    DAY_SECONDS,
    GROUP_COLUMNS,
    GROUP_START,
    HOUR_SECONDS,
    ROW_COLUMNS,
    Correction,
    Entry,
    HoldState,
    Row,
    build_entry,
    hash_key,
)

MAX_MESSAGE_ID_CHARS = 300
_MAX_LOADED_CHUNKS = 16
_PAGE_SIZE = 100


class Page(NamedTuple):
    entries: list[Entry]
    next_before: float | None  # `Query.before` for the next page; None once the search has reached the oldest row


class MessageTable:
    """Reads a table of `Row`s. A `scope` is a normalized recipient, a domain, or "" for all mail."""

    table: ClassVar[str]

    def __init__(self, database: Database) -> None:
        self._database = database

    def search_page(self, query: Query, page_size: int, deadline: float = math.inf) -> Page:
        """Newest first. Reads a day at a time, and ends the page early once `time.monotonic()` passes `deadline`."""
        [(oldest, newest)] = self._database.execute(
            f"SELECT (SELECT MIN(time) FROM {self.table}), (SELECT MAX(time) FROM {self.table})"
        )
        if oldest is None:
            return Page([], None)
        since, end = max(oldest, query.since or 0), min(newest + 1, query.before or math.inf)
        times_by_id: dict[str, float] = {}
        while end > since and len(times_by_id) <= page_size:
            start, limit = max(end - DAY_SECONDS, since), page_size + 1 - len(times_by_id)
            found = self._select_ids(query, start, end, limit)
            times_by_id |= found
            end = found[-1][1] if len(found) == limit else start  # a message has a row for each recipient
            if time.monotonic() > deadline:
                break
        entries = self.load_entries(list(times_by_id)[:page_size], query.scope)
        if len(times_by_id) > page_size:
            return Page(entries, list(times_by_id.values())[page_size - 1])
        return Page(entries, end if end > since else None)

    def iterate_entries(self, query: Query) -> Iterator[Entry]:
        while True:
            entries, next_before = self.search_page(query, _PAGE_SIZE)
            yield from entries
            if next_before is None:
                return
            query = msgspec.structs.replace(query, before=next_before)

    def load_entries(self, entry_ids: Sequence[str], scope: str = "") -> list[Entry]:
        """In the order of `entry_ids`, without those that `scope` did not receive."""
        rows_by_id: dict[str, list[Row]] = {entry_id: [] for entry_id in entry_ids}
        for row in self._select_rows(self.table, ROW_COLUMNS, rows_by_id, scope):
            rows_by_id[row[0]].append(Row(*row))
        entries = {entry_id: build_entry(rows) for entry_id, rows in rows_by_id.items() if rows}
        states = self._select_rows("quarantine", "id, state", entries, scope)
        for entry_id, state in sorted(states, key=lambda row: -list(HoldState).index(row[1])):
            entries[entry_id].state = HoldState(state)  # the most open state is assigned last
        return list(entries.values())

    def find_by_id(self, identifier: str, scope: str = "") -> list[Entry]:
        """By our ID, or else by Postfix's queue ID, which several copies can share."""
        if not identifier or not identifier.isprintable():
            return []
        return self.load_entries([identifier.lower()], scope) or list(
            self.iterate_entries(Query(scope=scope, queue_id=identifier))
        )

    def _select_rows(self, table: str, columns: str, entry_ids: Iterable[str], scope: str) -> list[Any]:
        conditions = Conditions()
        conditions.add_membership("id", entry_ids)
        # Filtered here, or the planner could prefer the recipient's index to the primary key.
        rows = self._database.execute(
            f"SELECT recipient, domain, {columns} FROM {table} WHERE {conditions} ORDER BY id, position",
            *conditions.values,
        )
        return [row[2:] for row in rows if not scope or scope == row[0 if "@" in scope else 1]]

    def _select_ids(self, query: Query, start: float, end: float, limit: int) -> list[Any]:
        """The ID and time of the newest matching rows with `start` <= time < `end`."""
        conditions = build_conditions(query, self._database)
        return self._database.execute(
            f"SELECT id, time FROM {self.table} WHERE time >= ? AND time < ? AND {conditions} "
            "ORDER BY time DESC LIMIT ?",
            *(start, end, *conditions.values, limit),
        )


class History(MessageTable):
    table = "history"

    def add_rows(self, rows: Sequence[tuple[Any, ...]], texts: Sequence[tuple[str, float, int, bytes]]) -> None:
        """`rows` have the fields of `Row`; `texts` hold the ID, time, size and raw message."""
        with self._database.open_transaction(writing=True):
            self._database.insert_rows("history", rows)
            self._database.insert_rows("history_texts", texts)
            self._add_counts(Counter([row[GROUP_START:] for row in rows]))

    def find_by_message_id(self, message_id: str, recipient: str = "") -> Entry | None:
        """The newest copy for the normalized `recipient`, or else the newest copy."""
        if not (message_id := message_id[:MAX_MESSAGE_ID_CHARS]):
            return None
        for query in dict.fromkeys((Query(message_id=message_id, recipient=recipient), Query(message_id=message_id))):
            for entry in self.iterate_entries(query):
                if entry.details.message_id == message_id:
                    return entry
        return None

    def load_raw(self, entry_id: str) -> bytes | None:
        """The kept text of a message, or else the start of the held original."""
        for query in (
            "SELECT message FROM history_texts WHERE id = ?",
            f"SELECT data FROM quarantine_chunks WHERE id = ? AND position < {_MAX_LOADED_CHUNKS} ORDER BY position",
        ):
            if found := self._database.execute(query, entry_id):
                return b"".join(data for (data,) in found)
        return None

    def select_ids_with_text(self, entry_ids: Sequence[str]) -> set[str]:
        conditions = Conditions()
        conditions.add_membership("id", entry_ids)
        return {
            entry_id
            for table in ("history_texts", "quarantine_chunks")
            for (entry_id,) in self._database.execute(f"SELECT id FROM {table} WHERE {conditions}", *conditions.values)
        }

    def has_other_ham_recipients(self, sender_key: str, recipient: str) -> bool:
        """Whether anyone but the normalized `recipient` got mail from `sender_key` as ham, and did not junk it."""
        queries = [
            Query(sender=sender_key, verdict=verdict, correction=Correction.NONE) for verdict in ("ham", "unsure")
        ]
        queries.append(Query(sender=sender_key, correction=Correction.HAM))
        return bool(sender_key) and any(
            entry.sender_key == sender_key
            for query in queries
            for entry in self.search_page(
                msgspec.structs.replace(query, excluded_recipient=recipient), _PAGE_SIZE
            ).entries
        )

    def set_correction(self, entry_id: str, scope: str, correction: Correction) -> None:
        """Record feedback on the rows of `scope`. `Correction.NONE` undoes it."""
        changes: Counter[tuple[Any, ...]] = Counter()
        with self._database.open_transaction(writing=True):
            for position, *group in self._select_rows("history", f"position, {GROUP_COLUMNS}", [entry_id], scope):
                update = "UPDATE history SET correction = ? WHERE id = ? AND position = ? AND correction = ?"
                if self._database.modify_rows(update, correction, entry_id, position, group[-1]):
                    changes[*group] -= 1
                    changes[*group[:-1], correction] += 1
            for (position,) in self._select_rows("quarantine", "position", [entry_id], scope):
                update = "UPDATE quarantine SET correction = ? WHERE id = ? AND position = ?"
                self._database.modify_rows(update, correction, entry_id, position)
            self._add_counts(changes)

    def count_rows(self, scope: str, since: float, columns: str) -> list[Any]:
        """Each combination of `columns` (from GROUP_COLUMNS) with its row count, from the UTC day of `since` on."""
        conditions, first_day = Conditions(scope), int(since // DAY_SECONDS)
        if "@" in scope:
            table, total = "history", "COUNT(*)"
            conditions.add_clause("time >= ?", first_day * DAY_SECONDS)
        else:
            table, total = "history_counts", "CAST(SUM(row_count) AS BIGINT)"
            conditions.add_clause("day >= ? AND row_count > 0", first_day)
        query = f"SELECT {columns}, {total} FROM {table} WHERE {conditions} GROUP BY {columns}"
        return self._database.execute(query, *conditions.values)

    def _add_counts(self, counts: Counter[tuple[Any, ...]]) -> None:
        # Sorted, so that two nodes lock the rows in the same order.
        self._database.execute_many(
            f"""INSERT INTO history_counts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT ({GROUP_COLUMNS})
                DO UPDATE SET row_count = history_counts.row_count + excluded.row_count""",
            [(*group, count) for group, count in sorted(counts.items())],
        )

    def _select_ids(self, query: Query, start: float, end: float, limit: int) -> list[Any]:
        if query.message_id:
            return self._select_by_hash(query, ("message_id_hash",), query.message_id, (start, end, limit))
        if "@" in query.scope or is_whole_address(query.recipient):
            return super()._select_ids(query, start, end, limit)
        if is_whole_address(query.sender):
            columns = ("author_hash", "sender_hash", "login_hash")
            return self._select_by_hash(query, columns, query.sender, (start, end, limit))
        # The inner query names no column outside the index that holds the text to match, so PostgreSQL reads only
        # that index. The second sort key makes SQLite choose it.
        column = "subject_text" if query.subject else "sender_text" if query.sender else "verdict"
        conditions = build_conditions(query, self._database)
        return self._database.execute(
            f"""SELECT id, time FROM history WHERE time IN (
                    SELECT time FROM history WHERE time >= ? AND time < ? AND {conditions}
                    ORDER BY time DESC, {column} DESC LIMIT ?
                ) AND {conditions} ORDER BY time DESC LIMIT ?""",
            *(start, end, *conditions.values, limit, *conditions.values, limit),
        )

    def _select_by_hash(
        self, query: Query, columns: tuple[str, ...], key: str, bounds: tuple[float, float, int]
    ) -> list[Any]:
        start, end, limit = bounds
        hours = ", ".join(map(str, range(int(start // HOUR_SECONDS), int(end // HOUR_SECONDS) + 1)))
        conditions = build_conditions(query, self._database)
        # `+ 0` keeps the planner from the indexes on time.
        selects = [
            f"""SELECT id, time + 0 AS scanned FROM history WHERE hour IN ({hours}) AND {column} = ?
                AND time + 0 >= ? AND time + 0 < ? AND {conditions}"""
            for column in columns
        ]
        values = (hash_key(key), start, end, *conditions.values) * len(columns)
        return self._database.execute(f"{' UNION ALL '.join(selects)} ORDER BY scanned DESC LIMIT ?", *values, limit)
