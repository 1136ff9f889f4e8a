"""A message in the form that the store keeps: its bounded raw headers and text parts, parsed anew by each fit."""

import re
import zlib
from compression import zstd
from enum import IntEnum
from mmap import mmap
from typing import NamedTuple

import msgspec

from mailfilter.mail.decoding import decode_words
from mailfilter.mail.identity import compute_identity, compute_text_digest
from mailfilter.mail.message import Message
from mailfilter.mail.mime import parse_message
from mailfilter.mail.reduction import reduce_message
from mailfilter.storage import format1

_MAX_TEXT_CHARS = 128 << 10
_ZSTD_OPTIONS: dict[int, int] = {zstd.CompressionParameter.checksum_flag: 1}
_HEADER_END = re.compile(rb"\n\r?\n")
# Verdicts, and the notes of delivery agents and mail clients.
_DELIVERY_FIELD = re.compile(
    rb"\n(?:x-spam|x-mozilla-|x-gm-|x-gmail-|x-imap|x-uid|x-evolution|x-envelope-|return-path|delivered-to"
    rb"|x-original-to|status|x-status|x-keywords|content-length)[!-9;-~]*[ \t]*:.*(?:\n[ \t].*)*",
    re.IGNORECASE,
)


class BodyFormat(IntEnum):
    """The values are stored."""

    PARSED = 1  # see format1.py
    MIME = 2
    TEXT = 3


class Delivery(msgspec.Struct, frozen=True):
    """The envelope and the signals that a message had when it was scanned. The field names are stored."""

    sender: str = ""
    recipients: tuple[str, ...] = ()
    client_ip: str = ""
    signals: tuple[str, ...] = ()


class Record(NamedTuple):
    digest: bytes
    sent: float
    body: bytes
    body_format: int
    delivery: bytes | None = None
    original_digest: bytes | None = None  # not stored: the digest before another filter's changes were undone

    @classmethod
    def from_raw(cls, raw: bytes | mmap, original: bytes | mmap | None = None) -> Record:
        """`original` is the message as it was found, if `raw` is the result of removing a tag or a wrapper from it."""
        digest, sent, _ = compute_identity(raw)
        body = zstd.compress(_remove_delivery_fields(reduce_message(raw)), options=_ZSTD_OPTIONS)
        original_digest = None if original is None or original is raw else compute_identity(original).digest
        return cls(digest, sent, body, BodyFormat.MIME, None, None if original_digest == digest else original_digest)

    @classmethod
    def from_text(cls, text: str) -> Record:
        text = text[:_MAX_TEXT_CHARS]
        return cls(compute_text_digest(text), 0.0, zstd.compress(text.encode(), options=_ZSTD_OPTIONS), BodyFormat.TEXT)

    def with_repeat_index(self, index: int) -> Record:
        """A table's repeated rows each count, so each repeat gets a digest of its own."""
        return self._replace(digest=self.digest + index.to_bytes(4)) if index else self

    def with_delivery(self, delivery: Delivery) -> Record:
        return self._replace(delivery=msgspec.json.encode(delivery))

    def get_raw(self) -> bytes | None:
        return zstd.decompress(self.body) if self.body_format == BodyFormat.MIME else None

    def parse_message(self) -> Message:
        if self.body_format == BodyFormat.PARSED:
            return format1.decode_body(self.body)
        data = zstd.decompress(self.body)
        return parse_message(data) if self.body_format == BodyFormat.MIME else Message.from_text(data.decode())

    def is_damaged(self) -> bool:
        """Both compression formats carry a checksum."""
        try:
            if BodyFormat(self.body_format) is BodyFormat.PARSED:
                format1.decode_body(self.body)
            else:
                zstd.decompress(self.body)
        except zlib.error, zstd.ZstdError, msgspec.DecodeError, ValueError, TypeError:
            return True
        return False

    def extract_searchable_text(self) -> str:
        """Everything kept, both as stored and decoded."""
        message = self.parse_message()
        texts = [data.decode(errors="replace") for data in (self.get_raw(), self.delivery) if data]
        texts += [decode_words(value) for _, value in message.headers] + [part.text for part in message.parts]
        return "\n".join(texts)


class LabelledRecord(NamedTuple):
    record: Record
    is_spam: bool
    source: str = ""
    is_suspect: bool = False  # "ham" that another filter flagged: kept for review, and not fitted
    corrected: float = 0.0  # when a person gave the label, or 0


def _remove_delivery_fields(raw: bytes) -> bytes:
    match = _HEADER_END.search(raw)
    end = match.start() + 1 if match else len(raw)
    return _DELIVERY_FIELD.sub(b"", b"\n" + raw[:end])[1:] + raw[end:]
