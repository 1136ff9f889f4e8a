"""The mbox format, with the status headers that Thunderbird, Dovecot and Gmail Takeout add."""

import re
from collections.abc import Iterator
from functools import lru_cache
lazy import csv

from mailfilter.mail.decoding import decode_words
from mailfilter.mail.sources.formats import MBOX_START, Stream, check_message_size, slice_header
from mailfilter.mail.sources.roles import Role, classify_flags, inherit_role

_BLOCK_BYTES = 1 << 20
_MAX_SEPARATOR_BYTES = 1024
_MAX_HEADER_BYTES = 64 << 10

# Some writers do not quote `From `, so a separator needs a time or a lone sender, then a header field.
_SEPARATOR = re.compile(rb"\nFrom (?:[^\n]{0,500}\d\d:\d\d[^\n]{0,100}|\S{0,300} ?\r?)\n(?=[!-9;-~]{1,200}[ \t]*:)")
_QUOTED_FROM = re.compile(rb"\n>(?=>*From )")
_EXPUNGED = re.compile(rb"^X-Mozilla-Status: [0-9a-f]{3}[89a-f]", re.MULTILINE | re.IGNORECASE)
_STATUS_FIELD = re.compile(rb"\nX-(Gmail-Labels|Keywords|Mozilla-Keys|Status):(.{0,4000}(?:\n[ \t].{0,1000}){0,50})")


def split_mbox(head: bytes, stream: Stream, source: str) -> Iterator[tuple[bytes, bool]]:
    """Yield each message, still quoted, and whether it is the last. `head` was already read from `stream`."""
    start = MBOX_START.match(head)
    assert start
    pending, search_offset = bytearray(head[start.end() :]), 0
    while True:
        while separator := _SEPARATOR.search(pending, search_offset):
            yield bytes(pending[: separator.start() + 1]), False
            del pending[: separator.end()]
            search_offset = 0
        check_message_size(len(pending), source)
        block = stream.read(_BLOCK_BYTES)
        if not block:
            yield bytes(pending), True
            return
        search_offset = max(len(pending) - _MAX_SEPARATOR_BYTES, 0)
        pending += block


def unquote_from_lines(raw: bytes) -> bytes:
    return _QUOTED_FROM.sub(b"\n", raw) if b">From " in raw else raw


def is_expunged(raw: bytes) -> bool:
    """Thunderbird leaves a moved or deleted message in the file until it compacts the mailbox."""
    return b"X-Mozilla-Status" in raw[:200] and _EXPUNGED.search(raw, 0, 200) is not None


def classify_status_headers(raw: bytes) -> Role:
    header = slice_header(raw, _MAX_HEADER_BYTES)
    role = Role.NONE
    for field in _STATUS_FIELD.finditer(header):
        # Takeout writes its labels on top. Below a Received field, the sender wrote them.
        if field[1] != b"Gmail-Labels" or header.find(b"\nReceived:", 0, field.start()) < 0:
            role |= _classify_field(field[1], field[2])
    return role


@lru_cache(maxsize=1024)
def _classify_field(name: bytes, value: bytes) -> Role:
    words = value.decode(errors="replace").split()
    if name == b"Status":
        return classify_flags({"D": "\\Deleted", "T": "\\Draft"}.get(letter, "") for letter in "".join(words))
    if name != b"Gmail-Labels":
        return classify_flags(word.strip(",") for word in words)
    role = Role.NONE
    for label in next(csv.reader([" ".join(decode_words(" ".join(words)).split())], skipinitialspace=True)):
        role |= inherit_role(Role.NONE, label.split("/"))
    return role
