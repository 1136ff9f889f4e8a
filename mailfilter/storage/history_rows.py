"""The rows that history and quarantine share, and the entries that are read from them."""

import zlib
from enum import StrEnum, auto
from typing import NamedTuple

import msgspec

from mailfilter.core.text import escape_unprintable

HOUR_SECONDS, DAY_SECONDS = 3600, 86400
# Scores are counted in bins, for the threshold preview. Bins -1 and MAX_SCORE_BIN hold all scores out of range.
BINS_PER_POINT = 2
MAX_SCORE_BIN = 41
MAX_INDEXED_CHARS = 300  # PostgreSQL limits an index entry to 2,704 bytes


class Correction(StrEnum):
    """The label that feedback gave a message."""

    NONE = ""
    HAM = auto()
    SPAM = auto()


class HoldState(StrEnum):
    """From the most open to the least."""

    HELD = auto()
    RELEASING = auto()  # the end of data may have been sent, and no reply is recorded
    RELEASED = auto()
    DELETED = auto()


class Details(msgspec.Struct, array_like=True, gc=False):
    """What is shown and never searched. The fields and their order belong to the store's format."""

    sender: str
    author: str
    author_name: str
    subject: str
    message_id: str
    login: str
    client_address: str
    helo: str
    frontend: str
    size: int
    intended_action: str
    probability: float
    tests: tuple[str, ...]
    contributions: list[tuple[str, float, str]]  # name, points, and description or "" for the default
    evidence: tuple[tuple[str, float], ...]
    sender_key: str
    authentication: list[tuple[str, str, str]]  # method, result, domain


class Row(NamedTuple):
    """The columns. Those from `day` on are also the key of `history_counts`."""

    id: str
    position: int
    time: float
    address: str  # the recipient as the envelope had it
    recipient: str  # normalized
    score: float
    queue_id: str
    hour: int
    message_id_hash: int | None
    author_hash: int | None
    sender_hash: int | None  # None if the envelope sender is the author
    login_hash: int | None
    sender_text: str
    subject_text: str
    details: bytes
    day: int
    domain: str  # the recipient's; empty for outbound mail
    verdict: str
    action: str
    other_verdict: str  # another filter's, in a dry run
    required: float
    score_bin: int
    correction: str


GROUP_START = Row._fields.index("day")
ROW_COLUMNS = ", ".join(Row._fields)
ROW_PLACEHOLDERS = ", ".join("?" * len(Row._fields))
GROUP_COLUMNS = ", ".join(Row._fields[GROUP_START:])


class Entry(msgspec.Struct, kw_only=True):
    """One copy of a message, with the recipients that the reader may see."""

    id: str
    time: float
    queue_id: str
    recipients: list[str]
    sender: str
    author: str
    subject: str
    sender_key: str
    verdict: str
    score: float
    required: float
    action: str
    other_verdict: str
    correction: Correction
    details: Details
    state: HoldState | None = None  # None unless the quarantine has the message

    @property
    def is_overruled(self) -> bool:
        """Whether the correction contradicts the verdict."""
        return bool(self.correction) and (self.correction is Correction.SPAM) != (self.verdict == "spam")


decode_details = msgspec.msgpack.Decoder(Details).decode


def build_entry(rows: list[Row]) -> Entry:
    """`rows` are those of one message."""
    row, details = rows[0], decode_details(rows[0].details)
    return Entry(
        id=row.id,
        time=row.time,
        queue_id=row.queue_id,
        recipients=[row.address for row in rows if row.address],
        sender=details.sender,
        author=details.author,
        subject=details.subject,
        sender_key=details.sender_key,
        verdict=row.verdict,
        score=row.score,
        required=row.required,
        action=row.action,
        other_verdict=row.other_verdict,
        correction=Correction(max(row.correction for row in rows)),
        details=details,
    )


def hash_key(text: str) -> int | None:
    return zlib.crc32(text.encode()) if text else None


def fold_search_text(text: str) -> str:
    """The form in which text is indexed and searched for. PostgreSQL cannot store NUL."""
    if not text.isprintable():
        text = escape_unprintable(" ".join(text.split()))
    return text.casefold()[:MAX_INDEXED_CHARS]
