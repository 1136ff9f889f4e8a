"""The bounded copy of a message that the store keeps, so that a later parser can read it again."""

from mailfilter.mail.content import select_pdf_parts
from mailfilter.mail.entities import Entity, EntityParser
from mailfilter.mail.file_formats import FileFormat
from mailfilter.mail.header_fields import MAX_HEADER_BYTES, RawMessage, find_header_start, read_headers
from mailfilter.mail.mime import MAX_SEARCHED_BYTES, TEXT_FORMATS, parse_message

MAX_INLINE_BYTES = 1 << 20
MAX_ATTACHMENT_BYTES = 256 << 10
_MIN_BODY_BYTES = 2 << 10


def reduce_message(raw: RawMessage) -> bytes:
    """A valid message with the raw header of each part, and the undecoded bodies that carry text. Idempotent."""
    end = min(len(raw), MAX_SEARCHED_BYTES)
    header_start = find_header_start(raw)
    headers, body_start = read_headers(raw, header_start, end)
    root = EntityParser().parse_entity(raw, headers, (header_start, body_start, end))
    keeps_pdf = _contains_pdf(root) and bool(select_pdf_parts(parse_message(raw)))
    return _Reducer(keeps_pdf).reduce_entity(root)


def _contains_pdf(entity: Entity) -> bool:
    return entity.file_format is FileFormat.PDF or any(map(_contains_pdf, entity.children))


class _Reducer:
    def __init__(self, keeps_pdf: bool) -> None:
        self._keeps_pdf = keeps_pdf
        self._remaining_header_bytes = 2 * MAX_HEADER_BYTES
        self._remaining_inline_bytes = MAX_INLINE_BYTES
        self._remaining_attachment_bytes = MAX_ATTACHMENT_BYTES

    def reduce_entity(self, entity: Entity) -> bytes:
        limit = min(MAX_HEADER_BYTES, max(self._remaining_header_bytes, _MIN_BODY_BYTES))
        header = entity.raw[entity.header_start : min(entity.start, entity.header_start + limit)]
        if entity.start - entity.header_start > limit:
            header = header[: limit - 2].rstrip(b"\r\n") + b"\n\n"
        self._remaining_header_bytes -= len(header)
        return header + self._reduce_body(entity, header)

    def _reduce_body(self, entity: Entity, header: bytes) -> bytes:
        if entity.children and entity.boundary:
            newline = b"\r\n" if header.endswith(b"\r\n") else b"\n"
            delimiter = b"--" + entity.boundary
            body_parts = [delimiter + newline + self.reduce_entity(child) + b"\n" for child in entity.children]
            return b"".join([*body_parts, delimiter, b"--", newline])
        if entity.children and entity.children[0].raw is entity.raw:
            return self.reduce_entity(entity.children[0])
        size = entity.end - entity.start
        is_text = entity.file_format in TEXT_FORMATS
        if is_text and entity.content_type.startswith("text/") and not entity.is_attachment:
            size = min(size, max(self._remaining_inline_bytes, _MIN_BODY_BYTES))
            self._remaining_inline_bytes -= size
        elif is_text or entity.children:
            size = min(size, max(self._remaining_attachment_bytes, _MIN_BODY_BYTES))
            self._remaining_attachment_bytes -= size
        elif entity.file_format is FileFormat.PDF and self._keeps_pdf and size <= self._remaining_attachment_bytes:
            self._remaining_attachment_bytes -= size
        else:
            size = 0
        return entity.raw[entity.start : entity.start + size]
