"""Turn mail sources into labelled records for `train` and `evaluate`, and account for every message."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from mailfilter.clients.imap_cursors import UidCursors
from mailfilter.core.parallel import map_in_parallel
from mailfilter.mail.sources.files import NoMessagesError
from mailfilter.mail.sources.labels import Label, SkipCounts, SkipReason, label_message
from mailfilter.mail.sources.message import Mailbox, SourceMessage
from mailfilter.mail.sources.restore import restore_message
from mailfilter.mail.tables import TableOptions
from mailfilter.services.reading import PasswordProvider, SourceReader, read_table_rows
from mailfilter.storage.records import LabelledRecord, Record

_FLAGGED_REASON = "marked as spam by a filter; set aside for `review`"


@dataclass(frozen=True)
class MailSources:
    mailboxes: Sequence[str] = ()
    ham: Sequence[str] = ()
    spam: Sequence[str] = ()
    tables: Sequence[str] = ()

    def __bool__(self) -> bool:
        return bool(self.mailboxes or self.ham or self.spam or self.tables)

    def list_mail_sources(self) -> list[str]:
        return [*self.mailboxes, *self.ham, *self.spam]

    def format_options(self) -> str:
        options = {"--mailbox": self.mailboxes, "--ham": self.ham, "--spam": self.spam, "--labelled": self.tables}
        return " ".join(
            f"{option} {paths[0]}" + (f" (and {len(paths) - 1:,} more)" if len(paths) > 1 else "")
            for option, paths in options.items()
            if paths
        )


@dataclass(frozen=True)
class ReadOptions:
    get_password: PasswordProvider
    exclude_patterns: Sequence[str]
    subject_tags: Collection[str]
    table: TableOptions


class SummaryRow(NamedTuple):
    mailbox: str
    label: Label | None  # None for skipped messages
    message_count: int  # 0 if the mailbox was not read
    reason: str = ""


class _Rank(IntEnum):
    """Of several copies of a message, the one with the highest rank gives the label, in any reading order."""

    HAM = 0
    FLAGGED_HAM = 1
    SPAM = 2


class MailLabeller:
    """`source_states` holds the IMAP cursors. They advance as mail is read, and belong with the stored mail."""

    def __init__(
        self,
        options: ReadOptions,
        source_states: Mapping[str, str] | None = None,
        handle_sent: Callable[[bytes], None] | None = None,
    ) -> None:
        self._options, self._handle_sent = options, handle_sent
        self.source_states = dict(source_states or {})
        self._skipped: SkipCounts = Counter()
        self._counts: Counter[tuple[str, _Rank]] = Counter()

    def read_records(self, sources: MailSources) -> Iterator[LabelledRecord]:
        """A message is yielded again only if a later copy changes its label; the last one counts."""
        seen: dict[bytes, tuple[str, _Rank]] = {}
        shared_keys: dict[tuple[str, _Rank], tuple[str, _Rank]] = {}  # one tuple a mailbox, not one a message
        for mailbox_name, item in self._read_copies(sources):
            rank = _Rank.SPAM if item.is_spam else _Rank.FLAGGED_HAM if item.is_suspect else _Rank.HAM
            key = shared_keys.setdefault((mailbox_name, rank), (mailbox_name, rank))
            earlier = seen.get(item.record.digest)
            if earlier and earlier[1] >= rank:
                self._skip_copy(key, earlier[1])
                continue
            if earlier:
                self._counts[earlier] -= 1
                self._skip_copy(earlier, rank)
            seen[item.record.digest] = key
            self._counts[key] += 1
            yield item

    def build_summary(self) -> list[SummaryRow]:
        rows = [SummaryRow(name, None, count, reason) for (name, reason), count in self._skipped.items()]
        for (name, rank), count in (+self._counts).items():
            if rank is _Rank.FLAGGED_HAM:
                rows.append(SummaryRow(name, None, count, _FLAGGED_REASON))
            else:
                rows.append(SummaryRow(name, Label.SPAM if rank is _Rank.SPAM else Label.HAM, count))
        return sorted(rows, key=lambda row: (not row.mailbox, row.mailbox, row.reason, row.label or ""))

    def _skip_copy(self, key: tuple[str, _Rank], winning_rank: _Rank) -> None:
        mailbox_name, rank = key
        is_conflict = winning_rank is _Rank.SPAM and rank is not _Rank.SPAM
        self._skipped[mailbox_name, SkipReason.ALSO_SPAM if is_conflict else SkipReason.DUPLICATE] += 1

    def _read_copies(self, sources: MailSources) -> Iterator[tuple[str, LabelledRecord]]:
        yield from self._build_records(self._read_labelled(sources))
        for path in sources.tables:
            rows, mailbox = read_table_rows(path, self._options.table), Mailbox(path)
            repeat_counts: Counter[bytes] = Counter()
            for _, item in self._build_records((row._replace(mailbox=mailbox), is_spam) for row, is_spam in rows):
                yield path, item._replace(record=item.record.with_repeat_index(repeat_counts[item.record.digest]))
                repeat_counts[item.record.digest] += 1

    def _read_labelled(self, sources: MailSources) -> Iterator[tuple[SourceMessage, bool]]:
        for given_label, paths in ((Label.SPAM, sources.spam), (None, sources.mailboxes), (Label.HAM, sources.ham)):
            spam_paths = () if given_label is Label.SPAM else sources.spam
            reader = SourceReader(self._options.get_password, self._options.exclude_patterns, spam_paths)
            empty_count = 0
            for path in paths:
                try:
                    yield from self._read_source(reader, path, given_label, is_only_path=len(paths) == 1)
                except NoMessagesError:
                    # A glob over many users may well match an empty mailbox.
                    if (empty_count := empty_count + 1) == len(paths):
                        raise
                    self._skipped[path, SkipReason.EMPTY] = 0
            self._skipped.update(reader.skipped)

    def _read_source(
        self, reader: SourceReader, path: str, given_label: Label | None, is_only_path: bool
    ) -> Iterator[tuple[SourceMessage, bool]]:
        handle_sent = self._handle_sent if given_label is None else None

        def needs_body(message: SourceMessage) -> bool:
            outcome = label_message(message, path, given_label, is_only_path)
            return isinstance(outcome, Label) or (outcome is SkipReason.SENT and handle_sent is not None)

        # Each option has cursors of its own, since mail that one skipped may be given again with another.
        cursors = UidCursors(self.source_states, scope=given_label or "mailbox")
        for message in reader.read_messages(path, cursors, needs_body):
            outcome = label_message(message, path, given_label, is_only_path)
            if isinstance(outcome, Label):
                yield message, outcome is Label.SPAM
                continue
            self._skipped[message.mailbox.name, outcome] += 1
            if outcome is SkipReason.SENT and handle_sent:
                handle_sent(message.raw)

    def _build_records(self, messages: Iterable[tuple[SourceMessage, bool]]) -> Iterator[tuple[str, LabelledRecord]]:
        def build_batch(batch: list[tuple[SourceMessage, bool]]) -> list[tuple[str, LabelledRecord]]:
            return [(message.mailbox.name, self._build_record(message, is_spam)) for message, is_spam in batch]

        return map_in_parallel(build_batch, messages, lambda item: len(item[0].data))

    def _build_record(self, message: SourceMessage, is_spam: bool) -> LabelledRecord:
        if isinstance(message.data, str):
            return LabelledRecord(Record.from_text(message.data), is_spam, message.source)
        raw, was_flagged = restore_message(message.data, self._options.subject_tags)
        record = Record.from_raw(raw, original=None if raw is message.data else message.data)
        return LabelledRecord(record, is_spam, message.source, is_suspect=was_flagged and not is_spam)
