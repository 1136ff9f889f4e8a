"""The only changes made to a message: added headers, removed forgeries of them, and the subject tag."""

import base64
import heapq
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import msgspec

from mailfilter.mail.authserv_id import has_authserv_id
from mailfilter.mail.decoding import decode_words
from mailfilter.mail.mime import BLANK_LINE, RawMessage

BLOCK_BYTES = 256 << 10

_MAX_TAGGED_SUBJECTS = 10
_MAX_KEPT_RESULTS = 200  # further Authentication-Results fields are removed unparsed
_MAX_LINE_BYTES = 998
_MAX_ENCODED_LINE_BYTES = 76  # RFC 2047, 2
_CHARS_PER_ENCODED_WORD = 9  # at four bytes each, the word still fits on the Subject line

_VERDICT_NAME = rb"x-spam-(?:status|flag|level|score|report|checker-version)[ \t]*:"
_RESULTS_NAME = rb"authentication-results[ \t]*:"
_PLACEHOLDER_FIELD = b"X-Removed:"
_FIELD_VALUE = rb"((?:[^\r\n]++|(?:\r\n?|\n)[ \t])*+)(?:\r?\n)?"  # a bare CR ends it too
_FIELD = re.compile(rb"([^:\n]*+):[^\n]*+(?:\n[ \t][^\n]*+)*+\n?")


class HeaderEdits(msgspec.Struct, frozen=True, gc=False):
    added_headers: Sequence[tuple[str, str]]  # values are ASCII, and fold with a bare LF
    subject_tag: str | None = None
    authserv_id: str | None = None  # incoming Authentication-Results fields under this id are removed


class Replacement(NamedTuple):
    """`raw[start:end]` is replaced by `text`."""

    start: int
    end: int
    text: bytes


class FieldChange(NamedTuple):
    name: bytes
    number: int  # among the fields of that name, from 1
    value: bytes  # empty if the field is removed


def find_header_end(raw: RawMessage, start: int = 0) -> int:
    """The offset past the first blank line."""
    for newline in (b"\r\n", b"\n"):
        if raw[start : start + len(newline)] == newline:
            return start + len(newline)
    blank = BLANK_LINE.search(raw, start)
    return blank.end() if blank else len(raw)


def iterate_blocks(raw: RawMessage, start: int, end: int) -> Iterator[bytes]:
    for offset in range(start, end, BLOCK_BYTES):
        yield raw[offset : min(offset + BLOCK_BYTES, end)]


def apply_header_edits(
    raw: RawMessage, edits: HeaderEdits | None, newline: str = "\r\n", start: int = 0, stop: int | None = None
) -> Iterator[bytes]:
    """The edited form of `raw[start:stop]`, in blocks. Added lines end with `newline`."""
    position = start
    if edits:
        added_headers, replacements = plan_header_edits(raw, edits, newline, start)
        added = "".join([f"{name}: {value}\n" for name, value in added_headers])
        if raw[start : start + 1] in (b" ", b"\t"):
            added += "\n"  # or the message's first line would continue our last header
        yield added.replace("\n", newline).encode("ascii")
        for replacement in replacements:
            yield from iterate_blocks(raw, position, replacement.start)
            yield replacement.text
            position = replacement.end
    yield from iterate_blocks(raw, position, len(raw) if stop is None else stop)


def plan_header_edits(
    raw: RawMessage, edits: HeaderEdits, newline: str = "\r\n", start: int = 0
) -> tuple[Sequence[tuple[str, str]], Iterator[Replacement]]:
    """The headers to put on top, and the replacements in the incoming header, in order and without overlap."""
    end = find_header_end(raw, start)
    added_headers, searches = edits.added_headers, []
    if end - start > BLOCK_BYTES or b"x-spam-" in raw[start:end].lower():
        searches.append(_remove_fields(raw, start, end, _VERDICT_NAME))
    if edits.authserv_id:
        searches.append(_remove_fields(raw, start, end, _RESULTS_NAME, edits.authserv_id))
    if tag := edits.subject_tag:
        subjects = list(islice(_iterate_fields(raw, start, end, rb"subject[ \t]*:", rb"\n"), _MAX_TAGGED_SUBJECTS))
        searches.append(_tag_subjects(raw, subjects, tag, newline))
        if not subjects:
            added_headers = [*added_headers, ("Subject", _encode_tag(tag))]
    return added_headers, _drop_overlaps(heapq.merge(*searches)) if searches else iter(())


def list_field_changes(raw: RawMessage, replacements: Iterator[Replacement]) -> list[FieldChange]:
    """The effect of `replacements` on whole fields, for a protocol that cannot edit bytes."""
    changes: list[FieldChange] = []
    if not (replacement := next(replacements, None)):
        return changes
    field_counts: dict[bytes, int] = {}
    for field in _FIELD.finditer(raw):
        name = field[1].lower()
        field_counts[name] = field_counts.get(name, 0) + 1
        pieces, position = [], field.start()
        while replacement and replacement.start < field.end():
            pieces += [raw[position : replacement.start], replacement.text]
            position, replacement = replacement.end, next(replacements, None)
        if pieces:
            text = b"".join(pieces) + raw[position : field.end()]
            is_removed = not pieces[0]  # the name is gone
            value = b"" if is_removed else text.partition(b":")[2].removesuffix(b"\r\n") or b" "
            changes.append(FieldChange(field[1], field_counts[name], value))
        if not replacement:
            break
    return changes


class _Field(NamedTuple):
    start: int
    value_start: int
    end: int  # past the line terminator


def _iterate_fields(raw: RawMessage, start: int, end: int, name: bytes, line_break: bytes) -> Iterator[_Field]:
    first = re.compile(rb"()%b%b" % (name, _FIELD_VALUE), re.IGNORECASE)
    following = re.compile(rb"%b()%b%b" % (line_break, name, _FIELD_VALUE), re.IGNORECASE)
    field = first.match(raw, start, end) or following.search(raw, start, end)
    while field:
        yield _Field(field.start(1), field.start(2), field.end())
        field = following.search(raw, field.end() - 1, end)


def _remove_fields(
    raw: RawMessage, start: int, end: int, name: bytes, authserv_id: str | None = None
) -> Iterator[Replacement]:
    """Only some readers end a line at a bare CR. Neither kind must find the field, or a new line break."""
    for index, field in enumerate(_iterate_fields(raw, start, end, name, rb"[\r\n]")):
        field_start, field_end = field.start, field.end
        if field_end < end and raw[field_end - 1] != 10:  # the text after its bare CR must not become a field
            yield Replacement(field_start, field_end, _PLACEHOLDER_FIELD)
            continue
        if authserv_id and index < _MAX_KEPT_RESULTS:
            value = raw[field.value_start : field_end].decode("utf-8", "replace")
            if not has_authserv_id(value, authserv_id):
                continue
        if field_start > start and raw[field_start - 1] == 13:
            line_start = max(raw.rfind(b"\n", start, field_start) + 1, start)
            field_start = line_start + len(raw[line_start:field_start].rstrip(b"\r"))
            if field_start > line_start:  # the preceding field needs the line terminator
                tail = raw[field_end - 2 : field_end]
                field_end -= 2 if tail == b"\r\n" else tail.endswith(b"\n")
        yield Replacement(field_start, field_end, b"")


def _tag_subjects(raw: RawMessage, subjects: list[_Field], tag: str, newline: str) -> Iterator[Replacement]:
    for field in subjects:
        value = raw[field.value_start : min(field.end, field.value_start + 4 * _MAX_LINE_BYTES)]
        if _has_tag(value, tag):
            continue
        text = value.lstrip()
        if not text:
            old_length, prefix = len(value.removesuffix(b"\n").removesuffix(b"\r")), _encode_tag(tag)
        else:
            old_length = len(value) - len(text)
            # Readers drop the whitespace between two encoded words, so the separator goes inside ours.
            prefix = _encode_tag(tag + " " if text.startswith(b"=?") and not tag.isascii() else tag)
            line = f"Subject: {prefix} ".rpartition("\n")[2].encode() + text.splitlines()[0]
            prefix += "\n " if len(line) > (_MAX_ENCODED_LINE_BYTES if b"=?" in line else _MAX_LINE_BYTES) else " "
        yield Replacement(
            field.value_start, field.value_start + old_length, f" {prefix}".replace("\n", newline).encode()
        )


def _has_tag(value: bytes, tag: str) -> bool:
    subject = " ".join(decode_words(value.decode("utf-8", "replace")).split())
    tag = " ".join(tag.split())
    return re.match(rf"(?:\w{{1,4}} ?: ?)*{re.escape(tag)}(?!(?<=\w)\w)", subject) is not None


def _encode_tag(tag: str) -> str:
    if tag.isascii():
        return tag.strip()
    chunks = (tag[index : index + _CHARS_PER_ENCODED_WORD] for index in range(0, len(tag), _CHARS_PER_ENCODED_WORD))
    return "\n ".join(f"=?utf-8?b?{base64.b64encode(chunk.encode()).decode()}?=" for chunk in chunks)


def _drop_overlaps(replacements: Iterator[Replacement]) -> Iterator[Replacement]:
    position = 0
    for replacement in replacements:
        if replacement.end > position:
            yield replacement if replacement.start >= position else replacement._replace(start=position)
            position = replacement.end
