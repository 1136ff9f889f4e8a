"""The labelled mail: the user's data, from which every model is derived.

A message is kept once, for as long as it has a label. A write is durable when its outermost transaction ends.
"""

import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from mailfilter.storage.database import Database
from mailfilter.storage.labels import (
    CONSENSUS_USER_COUNT,
    INSERT_LABEL,
    LABEL_COLUMNS,
    MESSAGE_TIME,
    Label,
    define_deciding_labels,
    select_current_labels,
)
from mailfilter.storage.records import BodyFormat, LabelledRecord, Record

_RECORD_COLUMNS = "digest, sent, body, body_format, delivery"


class StoreState(NamedTuple):
    id: str
    revision: int  # rises with every change of a label
    changed: float
    last_batch_id: int
    next_fit_time: float  # before which a background refit would exceed its share of CPU
    fit_error: str  # of the last fit, if it failed


class Corpus:
    def __init__(self, database: Database) -> None:
        self.database = database

    def get_state(self) -> StoreState:
        return StoreState(*self.database.execute(f"SELECT {', '.join(StoreState._fields)} FROM store")[0])

    @contextmanager
    def lock_for_writing(self) -> Iterator[None]:
        """A transaction that excludes every other writer of labels, on any node."""
        with self.database.open_transaction(writing=True):
            self.database.execute("UPDATE store SET revision = revision")
            yield

    def increment_revision(self) -> int:
        self.database.execute("UPDATE store SET revision = revision + 1, changed = ?", time.time())
        return self.get_state().revision

    def read_deciding_labels(self, max_revision: int | None = None) -> dict[bytes, bool]:
        """Whether each message that a fit may use is spam, without the corrections after `max_revision`."""
        query = "SELECT digest, is_spam FROM deciding WHERE is_suspect = 0"
        rows = self.database.execute(f"{define_deciding_labels(max_revision=max_revision)} {query}")
        return {digest: bool(is_spam) for digest, is_spam in rows}

    def count_messages(self, include_pending: bool = False) -> tuple[int, int]:
        """The numbers of ham and of spam that a fit may use."""
        query = "SELECT is_spam, COUNT(*) FROM deciding WHERE is_suspect = 0 GROUP BY is_spam"
        counts = dict(self.database.execute(f"{define_deciding_labels(include_pending=include_pending)} {query}"))
        return counts.get(0, 0), counts.get(1, 0)

    def count_corrections_by_user(self) -> dict[str, int]:
        corrections = select_current_labels("user_name > ''")
        return dict(self.database.execute(f"SELECT user_name, COUNT(*) FROM ({corrections}) AS corrections GROUP BY 1"))

    def count_recent_corrections(self, account: str, since: float, other_than: bytes) -> int:
        query = "SELECT COUNT(DISTINCT digest) FROM labels WHERE account = ? AND created > ? AND digest <> ?"
        return int(self.database.execute(query, account, since, other_than)[0][0])

    def has_consensus(self, sender_key: str) -> bool:
        """Whether enough accounts have junked `sender_key` for their personal corrections to be shared."""
        votes = self.find_current_labels("user_name > '' AND is_personal = 1 AND sender_key = ?", sender_key)
        return len({vote.account for vote in votes}) >= CONSENSUS_USER_COUNT

    def list_corrections(self, limit: int = 1 << 62) -> list[Label]:
        """The corrections that decide their message's label, newest first."""
        query = f"SELECT {LABEL_COLUMNS} FROM deciding ORDER BY created DESC, digest LIMIT ?"
        rows = self.database.execute(f"{define_deciding_labels(corrections_only=True)} {query}", limit)
        return [Label(*row) for row in rows]

    def find_current_labels(self, condition: str, *values: object) -> list[Label]:
        """Oldest first. `condition` is SQL on the columns of `Label`."""
        rows = self.database.execute(f"{select_current_labels(condition)} ORDER BY created", *values)
        return [Label(*row) for row in rows]

    def find_labels_of(self, digests: Sequence[bytes]) -> list[Label]:
        return self.find_current_labels(f"digest IN ({_join_placeholders(digests)})", *digests) if digests else []

    def find_records(self, digests: Sequence[bytes]) -> dict[bytes, Record]:
        query = f"SELECT {_RECORD_COLUMNS} FROM messages WHERE digest IN ({_join_placeholders(digests)})"
        return {row[0]: Record(*row) for row in self.database.execute(query, *digests)} if digests else {}

    def find_older_digests(self, timestamp: float) -> list[bytes]:
        query = f"""SELECT digest FROM ({select_current_labels()}) AS current_labels JOIN messages USING (digest)
                    GROUP BY digest HAVING COALESCE(MAX(CASE WHEN user_name <> '' THEN created END),
                                                    MAX({MESSAGE_TIME})) < ?"""
        return [digest for (digest,) in self.database.execute(query, timestamp)]

    def iterate_records(self) -> Iterator[Record]:
        """The caller holds a transaction."""
        return (Record(*row) for row in self.database.iterate_rows(f"SELECT {_RECORD_COLUMNS} FROM messages"))

    def iterate_newest(self, class_limit: int, include_pending: bool = False) -> Iterator[LabelledRecord]:
        """What a fit reads: at most `class_limit` messages of each class. The caller holds a transaction."""
        query = f"""{define_deciding_labels(include_pending=include_pending)}
            SELECT {_RECORD_COLUMNS}, CASE WHEN user_name = '' THEN 0 ELSE created END FROM (
                SELECT deciding.* FROM deciding JOIN messages USING (digest) WHERE is_spam = ? AND is_suspect = 0
                ORDER BY {MESSAGE_TIME} DESC, digest LIMIT ?
            ) AS newest JOIN messages USING (digest)"""
        for is_spam in (False, True):
            for *fields, corrected in self.database.iterate_rows(query, int(is_spam), class_limit):
                yield LabelledRecord(Record(*fields), is_spam, corrected=corrected)

    def list_suspects(self) -> list[Label]:
        """Training labels that another filter or the last fit contradicts, and that no person has ruled on."""
        query = f"""{define_deciding_labels()} SELECT {LABEL_COLUMNS} FROM deciding WHERE user_name = '' AND is_spam = 0
                    AND (is_suspect = 1 OR digest IN (SELECT digest FROM suspects)) ORDER BY source, digest"""
        return [Label(*row) for row in self.database.execute(query)]

    def replace_suspects(self, digests: Iterable[bytes]) -> None:
        self.database.execute("DELETE FROM suspects")
        self.database.execute_many("INSERT INTO suspects VALUES (?)", [(digest,) for digest in digests])

    def add_records(self, records: Sequence[Record], upgrade: bool = False) -> int:
        """Add the missing records and replace the damaged ones; return how many were replaced.

        With `upgrade`, also replace those that the first release stored as parser output.
        """
        stored = self.find_records([record.digest for record in records])
        replacements = [
            (record.body, int(record.body_format), record.digest)
            for record in records
            if (old := stored.get(record.digest))
            and old.body != record.body
            and ((upgrade and old.body_format == BodyFormat.PARSED != record.body_format) or old.is_damaged())
        ]
        self.database.execute_many("UPDATE messages SET body = ?, body_format = ? WHERE digest = ?", replacements)
        self.database.execute_many(
            f"INSERT INTO messages ({_RECORD_COLUMNS}) VALUES (?, ?, ?, ?, ?) ON CONFLICT (digest) "
            "DO UPDATE SET delivery = COALESCE(messages.delivery, excluded.delivery)",
            [
                (record.digest, record.sent, record.body, int(record.body_format), record.delivery)
                for record in records
                if record.digest not in stored or record.delivery
            ],
        )
        return len(replacements)

    def adopt_original_digests(self, records: Sequence[Record]) -> list[Record]:
        """Give each record the digest under which the first release stored it, with another filter's changes."""
        stored = self.find_records([record.original_digest for record in records if record.original_digest])
        return [
            record._replace(digest=record.original_digest)
            if record.original_digest and record.original_digest in stored
            else record
            for record in records
        ]

    def add_labels(self, labels: Iterable[Label]) -> None:
        self.database.execute_many(f"{INSERT_LABEL} ON CONFLICT DO NOTHING", labels)

    def delete_labels(self, condition: str, *values: object) -> list[Label]:
        """Also delete the messages that are left without a label. Return the deleted labels."""
        rows = self.database.execute(f"SELECT {LABEL_COLUMNS} FROM labels WHERE {condition}", *values)
        labels = [Label(*row) for row in rows]
        self.database.execute(f"DELETE FROM labels WHERE {condition}", *values)
        self.database.execute_many(
            "DELETE FROM messages WHERE digest = ? AND NOT EXISTS (SELECT 1 FROM labels WHERE digest = ?)",
            [(digest, digest) for digest in {label.digest for label in labels}],
        )
        return labels

    def delete_all_mail(self) -> None:
        for table in ("labels", "messages", "suspects", "source_states"):
            self.database.execute(f"DELETE FROM {table}")

    def erase_sources(self, pattern: re.Pattern[str]) -> None:
        """Delete the file and mailbox names that match `pattern`."""
        labels = [row for row in self.database.execute("SELECT source, digest FROM labels") if pattern.search(row[0])]
        self.database.execute_many("UPDATE labels SET source = '' WHERE source = ? AND digest = ?", labels)
        sources = [row for row in self.database.execute("SELECT source FROM source_states") if pattern.search(row[0])]
        self.database.execute_many("DELETE FROM source_states WHERE source = ?", sources)


def _join_placeholders(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))
