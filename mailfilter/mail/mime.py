"""Read any bytes as a message, as leniently as a mail client and with bounded work.

Parts that carry no text are never copied, so the input may be a mapped file of any size.
CRLF and LF forms of a message give the same text.
"""

from collections.abc import Iterator

from mailfilter.mail.charset import decode_text, find_charset_label
from mailfilter.mail.decoding import decode_transfer, decode_words, normalize_newlines
from mailfilter.mail.entities import Entity, EntityParser
from mailfilter.mail.file_formats import ZIP_TAIL_BYTES, FileFormat, read_calendar_text, read_zip_member_names
from mailfilter.mail.header_fields import (
    BLANK_LINE,
    FIELD_NAME,
    MAX_VALUE_CHARS,
    RawMessage,
    find_header_start,
    read_headers,
)
from mailfilter.mail.message import Headers, Message, Part, Role
from mailfilter.mail.padding import (
    EMPTY_STYLE_SHEET,
    OMISSION_MARKER,
    remove_source_padding,
    sample_bytes,
    sample_markup,
)

__all__ = [
    "BLANK_LINE",
    "FIELD_NAME",
    "MAX_PART_BYTES",
    "MAX_SEARCHED_BYTES",
    "MAX_VALUE_CHARS",
    "TEXT_FORMATS",
    "Headers",
    "RawMessage",
    "find_header_start",
    "normalize_newlines",
    "parse_body",
    "parse_message",
    "read_headers",
]

MAX_SEARCHED_BYTES = 64 << 20
MAX_ENCODED_BYTES = 2 << 20  # of all text parts, before padding is removed
MAX_TEXT_BYTES = 384 << 10  # of all text parts, after it
MAX_PART_BYTES = 256 << 10
MAX_PDF_BYTES = 4 << 20  # encoded
_MIN_PART_BYTES = 1 << 10  # granted to each part, even when earlier parts have used the budget
_TAIL_BYTES = 32 << 10
_MAX_ZIP_BYTES = 4 * ZIP_TAIL_BYTES
_MAX_SUBJECT_CHARS = 300
_ROLES = tuple(Role)  # iterating over an enum runs Python code

TEXT_FORMATS = (FileFormat.PLAIN_TEXT, FileFormat.MARKUP, FileFormat.CALENDAR)


def parse_message(raw: RawMessage) -> Message:
    headers, body_start = read_headers(raw, find_header_start(raw), min(len(raw), MAX_SEARCHED_BYTES))
    return parse_body(raw, headers, body_start)


def parse_body(raw: RawMessage, headers: Headers, body_start: int) -> Message:
    """Finish what `read_headers` began."""
    parser = EntityParser()
    root = parser.parse_entity(raw, headers, (0, body_start, min(len(raw), MAX_SEARCHED_BYTES)))
    leaves = list(_assign_roles(root, Role.BODY))
    reader = _BodyReader()
    for role in _ROLES if len(leaves) > 1 else [leaves[0][1].role]:
        for entity, part in leaves:
            if part.role is role:
                reader.read_into(part, entity)
    return Message(headers, [part for _, part in leaves], sorted(parser.defects))


def _assign_roles(entity: Entity, role: Role) -> Iterator[tuple[Entity, Part]]:
    """The leaves in document order, each with a part that has no text yet."""
    # An attachment with no body beside it is the message.
    is_separate = entity.is_attachment and entity.container.startswith("multipart/")
    if is_separate or not (entity.children or _is_displayable(entity) or not entity.container):
        role = Role.ATTACHMENT
    if not entity.children:
        part = Part(entity.content_type, "", entity.charset, entity.encoding, entity.filename, entity.container, role)
        yield entity, part
        return
    if entity.file_format is FileFormat.MESSAGE:
        if not entity.content_type.startswith("message/") and entity.container:
            role = Role.ATTACHMENT
        if role is Role.ATTACHMENT:
            subject = decode_words(entity.subject[:_MAX_SUBJECT_CHARS]).strip()
            yield (
                entity,
                Part(entity.content_type, subject, "", entity.encoding, entity.filename, entity.container, role),
            )
    child_roles = _choose_child_roles(entity) if role is Role.BODY else [role] * len(entity.children)
    for child, child_role in zip(entity.children, child_roles, strict=True):
        yield from _assign_roles(child, child_role)


def _choose_child_roles(entity: Entity) -> list[Role]:
    children = entity.children
    if entity.content_type not in ("multipart/alternative", "multipart/related"):
        return [Role.BODY] * len(children)
    candidates = [child for child in children if _is_displayable(child)] or children
    if entity.content_type == "multipart/related":  # the other parts are resources of the root
        return [Role.BODY if child is candidates[0] else Role.ATTACHMENT for child in children]
    # Some clients prefer HTML wherever it stands, so an HTML alternative is never certain to be unused.
    other_roles = {FileFormat.PLAIN_TEXT: Role.UNUSED_ALTERNATIVE}
    return [
        Role.BODY if child is candidates[-1] else other_roles.get(child.file_format, Role.ATTACHMENT)
        for child in children
    ]


def _is_displayable(entity: Entity) -> bool:
    if entity.children:
        return any(map(_is_displayable, entity.children))
    if entity.container == "multipart/alternative":  # clients skip text/x-amp-html, text/watch-html and the like
        is_empty = entity.end - entity.start < 10 and not entity.raw[entity.start : entity.end].strip()
        return entity.content_type in ("text/plain", "text/html") and not (is_empty or entity.is_attachment)
    return entity.content_type.startswith("text/") and entity.file_format is not FileFormat.CALENDAR


class _BodyReader:
    """Reads the leaves of one message under shared budgets."""

    def __init__(self) -> None:
        self._remaining_encoded_bytes = MAX_ENCODED_BYTES
        self._remaining_text_bytes = MAX_TEXT_BYTES
        self._remaining_pdf_bytes = MAX_PDF_BYTES
        self._remaining_zip_bytes = _MAX_ZIP_BYTES

    def read_into(self, part: Part, entity: Entity) -> None:
        size = entity.end - entity.start
        if entity.file_format in TEXT_FORMATS:
            part.is_markup = entity.file_format is FileFormat.MARKUP
            part.text = self._read_text(entity, part.is_markup)
        elif entity.file_format is FileFormat.PDF and size <= self._remaining_pdf_bytes:
            self._remaining_pdf_bytes -= size
            part.encoded_pdf = entity.raw[entity.start : entity.end]
        elif entity.file_format is FileFormat.ZIP:
            size = min(size, ZIP_TAIL_BYTES, max(self._remaining_zip_bytes, _MIN_PART_BYTES))
            self._remaining_zip_bytes -= size
            part.member_names = read_zip_member_names(entity.raw[entity.end - size : entity.end], entity.encoding)

    def _read_text(self, entity: Entity, is_markup: bool) -> str:
        segments = self._read_segments(entity)
        if is_markup and len(segments) > 1:  # the input between them may hold a style sheet
            segments[-1] += EMPTY_STYLE_SHEET
        data = OMISSION_MARKER.encode().join(segments)
        limit = min(MAX_PART_BYTES, max(self._remaining_text_bytes, _MIN_PART_BYTES))
        if len(data) > limit:
            data = (sample_markup if is_markup else sample_bytes)(remove_source_padding(data, is_markup), limit)
        self._remaining_text_bytes -= len(data)
        hint = find_charset_label(data) if is_markup and not (entity.charset or data.isascii()) else ""
        text = decode_text(data, entity.charset, hint=hint)
        if entity.file_format is FileFormat.CALENDAR:
            return read_calendar_text(text)
        return (text if is_markup else text.replace(OMISSION_MARKER, "\n")).strip()

    def _read_segments(self, entity: Entity) -> list[bytes]:
        """The decoded body. Of one that exceeds the budget, the start and the last lines."""
        raw, start, end = entity.raw, entity.start, entity.end
        limit = max(self._remaining_encoded_bytes, 2 * _MIN_PART_BYTES)
        self._remaining_encoded_bytes -= end - start
        segments = [raw[start : min(end, start + limit)]]
        if end - start > limit:
            tail = raw[max(start + limit, end - min(limit, _TAIL_BYTES)) : end]
            segments.append(tail[tail.find(b"\n", 0, 1000) + 1 :])
        return [
            decode_transfer(normalize_newlines(segment.removesuffix(b"\r")), entity.encoding) for segment in segments
        ]
