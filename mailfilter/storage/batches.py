"""A batch: the labels of one `train` or `import` run, which take effect together and can be undone together.

A batch is written in short transactions, so that feedback never waits long, and stays invisible until it is committed.
Only the holder of the fit lock may write one.
"""

import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import batched

from mailfilter.core.errors import UnavailableError
from mailfilter.storage.corpus import Corpus
from mailfilter.storage.labels import TRAINING_USER, Label
from mailfilter.storage.records import LabelledRecord, Record

PAGE_SIZE = 250
MIN_TIME_STEP = 0.001  # between two labels of one message, whatever a fleet's clocks say


class StagedMail:
    """Labelled mail in an unnamed temporary file, each message once. Of conflicting labels, spam wins."""

    def __init__(self) -> None:
        self._connection = sqlite3.connect("")
        self._connection.execute(
            """CREATE TABLE mail (digest PRIMARY KEY, sent, body, body_format, delivery, original_digest,
                                  is_spam, source, is_suspect)"""
        )

    def close(self) -> None:
        self._connection.close()

    def extend(self, mail: Iterable[LabelledRecord]) -> None:
        insert = """INSERT INTO mail VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (digest) DO UPDATE SET
                    is_spam = MAX(is_spam, excluded.is_spam), is_suspect = MAX(is_suspect, excluded.is_suspect)"""
        try:
            for record, is_spam, source, is_suspect, _ in mail:
                self._connection.execute(insert, (*record, is_spam, to_storable_text(source), is_suspect))
        except sqlite3.Error as error:
            raise UnavailableError(f"cannot stage the mail in the temporary directory (TMPDIR): {error}") from None

    def count_messages(self) -> int:
        return self._count_rows("TRUE")

    def count_classes(self) -> tuple[int, int]:
        """The numbers of ham and of spam that a fit may use."""
        return self._count_rows("NOT is_spam AND NOT is_suspect"), self._count_rows("is_spam")

    def count_suspects(self) -> int:
        return self._count_rows("is_suspect AND NOT is_spam")

    def iterate_pages(self) -> Iterator[Sequence[LabelledRecord]]:
        mail = (
            LabelledRecord(Record(*row[:6]), bool(row[6]), row[7], bool(row[8] and not row[6]))
            for row in self._connection.execute("SELECT * FROM mail")
        )
        return batched(mail, PAGE_SIZE, strict=False)

    def _count_rows(self, condition: str) -> int:
        return int(self._connection.execute(f"SELECT COUNT(*) FROM mail WHERE {condition}").fetchone()[0])


class Batch:
    def __init__(self, corpus: Corpus, dry_run: bool = False) -> None:
        """With `dry_run`, count and write nothing."""
        self._corpus, self._dry_run = corpus, dry_run
        self.id = corpus.get_state().last_batch_id + 1
        self.changed_count = 0  # labels that are new, or differ from their user's last
        self.replaced_count = 0  # stored bodies that were damaged or of format 1

    def add_training_page(self, mail: Sequence[LabelledRecord]) -> list[Record]:
        """Return the records, with the digests under which they are stored."""
        records = self._corpus.adopt_original_digests([item.record for item in mail])
        current, now, labels = self._find_current_labels(records), time.time(), []
        for record, item in zip(records, mail, strict=True):
            old = current.get((record.digest, TRAINING_USER))
            if not old or (old.is_spam, old.is_suspect) != (item.is_spam, item.is_suspect):
                created = max(now, old.created + MIN_TIME_STEP) if old else now
                label = Label(record.digest, TRAINING_USER, created, int(item.is_spam))
                labels.append(label._replace(is_suspect=int(item.is_suspect), source=item.source))
        self._write_page(records, labels)
        return records

    def add_imported_page(self, records: Sequence[Record], labels: Sequence[Label]) -> None:
        """Of two labels by one user on one message, the newer counts."""
        current = self._find_current_labels(records)
        newer = [label for label in labels if not (old := current.get(label[:2])) or old.created < label.created]
        self._write_page(records, newer)

    def commit(self, source_states: Mapping[str, str]) -> None:
        """The caller holds `lock_for_writing`."""
        database = self._corpus.database
        rows = [(to_storable_text(source), self.id, state) for source, state in source_states.items()]
        database.execute_many("INSERT INTO source_states VALUES (?, ?, ?)", rows)
        database.execute("UPDATE store SET last_batch_id = ?", self.id)
        if self.changed_count or self.replaced_count:
            self._corpus.increment_revision()

    def _find_current_labels(self, records: Sequence[Record]) -> dict[tuple[bytes, str], Label]:
        return {label[:2]: label for label in self._corpus.find_labels_of([record.digest for record in records])}

    def _write_page(self, records: Sequence[Record], labels: Sequence[Label]) -> None:
        self.changed_count += len(labels)
        if not self._dry_run:
            with self._corpus.lock_for_writing():
                self.replaced_count += self._corpus.add_records(records, upgrade=True)
                self._corpus.add_labels([label._replace(batch_id=self.id, revision=0) for label in labels])


@contextmanager
def open_batch(corpus: Corpus) -> Iterator[Batch]:
    """Discard the batch unless it is committed, and before that any batch of a run that was killed."""
    discard_pending_batch(corpus)
    try:
        yield Batch(corpus)
    except BaseException:
        with suppress(UnavailableError):
            discard_pending_batch(corpus)
        raise


def discard_pending_batch(corpus: Corpus) -> None:
    with corpus.lock_for_writing():
        delete_batches_after(corpus, corpus.get_state().last_batch_id)


def delete_batches_after(corpus: Corpus, batch_id: int) -> list[Label]:
    corpus.database.execute("DELETE FROM source_states WHERE batch_id > ?", batch_id)
    return corpus.delete_labels("batch_id > ?", batch_id)


def read_source_states(corpus: Corpus) -> dict[str, str]:
    return dict(corpus.database.execute("SELECT source, state FROM source_states ORDER BY batch_id"))


def to_storable_text(text: str) -> str:
    """A file name may hold bytes that are not UTF-8, and PostgreSQL refuses NUL."""
    return text.encode(errors="replace").decode().replace("\0", "")
