"""Undo what spam filters and forwarding did to a message, so that a model never learns their edits."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple
lazy from email.message import Message as Entity
lazy from email.parser import BytesHeaderParser

from mailfilter.mail.decoding import decode_words
from mailfilter.mail.sources.formats import slice_header

_MAX_HEADER_BYTES = 256 << 10
_MAX_REPORT_BYTES = 64 << 10
_MAX_NESTING = 3
_MAX_PARTS = 200
_MAX_NOTE_BYTES = 2000

_SUBJECT = re.compile(rb"\nsubject:[ \t]*((?:.*\n[ \t])*[^\r\n]*)", re.IGNORECASE)
_SPAM_VERDICT = re.compile(
    rb"\nx-(?:spam(?:-flag|-status)?:[ \t]*(?:yes|true)|rspamd-action:[ \t]*(?:add header|rewrite subject|reject)"
    rb"|(?:bogosity|dspam-result):[ \t]*(?:spam|yes)|ms-exchange-organization-scl:[ \t]*[5-9])",
    re.IGNORECASE,
)
_SPAM_WORD = (
    r"(?:(?:possible|probable|probably|suspected|likely|maybe)[ _-])?(?:spam|junk|спам)(?:verdacht|[ _-]suspected)?"
)
_SCORE = r"[ ?!:=(_-]{0,4}(?:(?:score|high|medium|low)[ :=]{0,2})?[\d./]{0,12}\)?"
_FILTER_TAG = (
    rf"[*+#]{{1,9}} ?{_SPAM_WORD}{_SCORE} ?[*+#]{{1,9}}|[\[{{(<][*! ]{{0,6}}{_SPAM_WORD}{_SCORE}[* ]{{0,6}}[\]}})>]"
    r"|(?-i:SPAM):"
)
_REPLY_PREFIXES = r"(?:\w{2,4}: ?){0,5}?"
_FORWARD_PREFIX = r"(?i)\W*(?:fwd?|wg|tr|rv|enc|i|vs|vb|vl|pd|doorst|пересл|转发|轉寄|転送)\s?[:：]"
_ENCODED_WORD = re.compile(r"=\?[^?\s]+\?[bBqQ]\?[^?]*\?=\s*")


class RestoredMessage(NamedTuple):
    raw: bytes
    was_flagged: bool  # a filter had marked it as spam


def restore_message(raw: bytes, subject_tags: Collection[str] = ()) -> RestoredMessage:
    """Unwrap SpamAssassin's report, and strip other filters' subject tags and our own `subject_tags`."""
    was_flagged = False
    for _ in range(_MAX_NESTING):
        if (original := _unwrap_report(raw)) is None:
            break
        raw, was_flagged = original, True
    header = slice_header(raw, _MAX_HEADER_BYTES)
    was_flagged = was_flagged or _SPAM_VERDICT.search(header) is not None
    if field := _SUBJECT.search(header):
        subject = field[1].decode(errors="surrogateescape")
        stripped, was_tagged = _strip_tags(subject, _compile_tag_pattern(frozenset(subject_tags)))
        if stripped != subject:
            raw = raw[: field.start(1) - 1] + stripped.encode(errors="surrogateescape") + raw[field.end(1) - 1 :]
            was_flagged = was_flagged or was_tagged
    return RestoredMessage(raw, was_flagged)


def restore_original(raw: bytes, subject_tags: Collection[str] = ()) -> bytes:
    return restore_message(raw, subject_tags).raw


def extract_forwarded(raw: bytes) -> list[bytes]:
    """The messages that `raw` forwards as attachments, or `[raw]` if it is no such forward.

    A forward has no other attachment, and either a forwarding prefix in its subject or at most a short note.
    """
    if not re.search(rb"(?i)message/(?:rfc822|global)|\.eml\b", raw[:_MAX_HEADER_BYTES]):
        return [raw]
    entity = _parse_entity(raw)
    attached, note_bytes = [], 0
    for part in _split_mixed(entity) or [entity]:
        is_eml_file = (part.get_filename() or "").lower().endswith(".eml")
        if "x-spam-type" in str(part["content-type"]):
            return [raw]
        if is_eml_file or part.get_content_type() in ("message/rfc822", "message/global"):
            attached.append(_decode_body(part).lstrip(b"\r\n"))
        elif part.get_content_maintype() in ("text", "multipart") and not part.get_filename():
            note_bytes += len(_decode_body(part))
        else:
            return [raw]
    is_forward = note_bytes <= _MAX_NOTE_BYTES or re.match(_FORWARD_PREFIX, decode_words(str(entity["subject"])))
    return attached if attached and all(attached) and is_forward else [raw]


@lru_cache(maxsize=8)
def _compile_tag_pattern(subject_tags: frozenset[str]) -> re.Pattern[str]:
    tags = [tag.strip() for tag in sorted(subject_tags, key=len, reverse=True) if tag.strip()]
    # A tag that ends in a letter must not match the start of a word.
    own_tags = [f"(?-i:{re.escape(tag)})" + (r"(?!\S)" if tag[-1].isalnum() else "") for tag in tags]
    return re.compile(rf"\s*({_REPLY_PREFIXES})(?:(?:{'|'.join([*own_tags, _FILTER_TAG])})\s*)+", re.IGNORECASE)


def _strip_tags(subject: str, tag_pattern: re.Pattern[str]) -> tuple[str, bool]:
    """Also returns whether a tag was first. After `Re:`, it was a verdict on another message."""
    was_tagged = False
    for _ in range(_MAX_NESTING):
        match = tag_pattern.match(subject)
        if not match and "=?" in subject:
            # Where the tag is an encoded word of its own, the rest keeps its original bytes.
            word = _ENCODED_WORD.match(subject)
            if word and tag_pattern.fullmatch(decoded_word := decode_words(word[0])):
                match = tag_pattern.match(f"{decoded_word.strip()} {subject[word.end() :]}")
            else:
                decoded = decode_words(subject.encode(errors="replace").decode())
                match = tag_pattern.match(" ".join(decoded.split()))
        if not match:
            break
        subject, was_tagged = match[1] + match.string[match.end() :], was_tagged or not match[1]
    return subject, was_tagged


def _unwrap_report(raw: bytes) -> bytes | None:
    """SpamAssassin's `report_safe` 1 and 2 write a report, then the original as a second part."""
    if raw.find(b"x-spam-type=original", 0, _MAX_REPORT_BYTES) < 0:
        return None
    parts = _split_mixed(_parse_entity(raw))
    if len(parts) != 2 or parts[1].get_param("x-spam-type") != "original":
        return None
    return _decode_body(parts[1]) or None


def _parse_entity(raw: bytes) -> Entity:
    """The body stays unparsed, so that an attached message keeps its exact bytes."""
    return BytesHeaderParser().parsebytes(raw.removeprefix(b"\xef\xbb\xbf"))


def _decode_body(entity: Entity) -> bytes:
    body = entity.get_payload(decode=True)
    return body if isinstance(body, bytes) else b""


def _split_mixed(entity: Entity) -> list[Entity]:
    boundary = entity.get_boundary()
    if entity.get_content_type() != "multipart/mixed" or not boundary:
        return []
    delimiter = rb"\r?\n--" + re.escape(boundary.encode(errors="replace"))
    body = re.split(delimiter + b"--", b"\n" + _decode_body(entity), maxsplit=1)[0]
    return list(map(_parse_entity, re.split(delimiter + rb"[ \t]*\r?\n", body, maxsplit=_MAX_PARTS)[1:]))
