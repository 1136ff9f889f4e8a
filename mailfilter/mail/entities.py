"""The MIME tree of a message, as offsets into its bytes. No body is copied unless it holds an encoded message."""

import re
from collections.abc import Iterator

import msgspec

from mailfilter.mail.charset import WESTERN_CHARSET
from mailfilter.mail.decoding import decode_binary, decode_words, parse_parameters, strip_comments
from mailfilter.mail.file_formats import FileFormat, get_file_format, read_signed_content
from mailfilter.mail.header_fields import (
    MAX_HEADER_BYTES,
    MAX_VALUE_CHARS,
    MIME_FIELD_NAMES,
    RawMessage,
    find_header_start,
    read_headers,
)
from mailfilter.mail.message import Headers

MAX_DEPTH = 50
MAX_PARTS = 200
MAX_EMBEDDED_BYTES = 2 << 20
_MAX_FILENAME_CHARS = 200
_MAX_FILENAME_WORDS = 10
_MAX_PART_HEADER_BYTES = 64 << 10  # of all parts together
_MIN_PART_HEADER_BYTES = 400
_MAX_DELIMITER_CANDIDATES = 20_000
_SEARCH_STRIDE = 16 << 10
_MAX_SEARCH_BYTES = 32 << 20  # of the strides that hold a dash

_MEDIA_TYPE = re.compile(r"\"?([\w.+-]{1,60}) ?/ ?([\w.+*-]{1,100})")
_PROBABLE_BOUNDARY = re.compile(rb"^--(\S{1,200})[ \t]*\r?\ncontent-", re.MULTILINE | re.IGNORECASE)
_DELIMITER_SUFFIX = re.compile(rb"(--)?[ \t]{0,200}+\r?(?:\n|\Z)")
_ENCODED_WORD_START = re.compile(r"(?==\?[\w.:*-]{1,60}+\?[bBqQ]\?)")
_LEADING_NEWLINES = re.compile(rb"[\r\n]{0,1000}")


class Entity(msgspec.Struct, gc=False):
    raw: RawMessage  # the message, or the decoded body of an ancestor
    header_start: int
    start: int  # of the body
    end: int
    container: str
    content_type: str
    charset: str
    encoding: str
    filename: str
    is_attachment: bool
    file_format: FileFormat
    subject: str = ""  # of an embedded message
    boundary: bytes = b""
    children: list[Entity] = []


class EntityParser:
    """Parses one message. Its budgets are shared by all levels of nesting."""

    def __init__(self) -> None:
        self.defects: set[str] = set()
        self._remaining_parts = MAX_PARTS
        self._remaining_header_bytes = _MAX_PART_HEADER_BYTES
        self._remaining_embedded_bytes = MAX_EMBEDDED_BYTES
        self._remaining_candidates = _MAX_DELIMITER_CANDIDATES
        self._remaining_search_bytes = _MAX_SEARCH_BYTES

    def parse_entity(
        self, raw: RawMessage, headers: Headers, span: tuple[int, int, int], container: str = "", depth: int = 0
    ) -> Entity:
        """`span` holds the offsets of the header, the body and the end."""
        entity, boundaries = _build_entity(raw, headers, span, container)
        is_multipart = entity.content_type.startswith("multipart/")
        if is_multipart or entity.file_format in (FileFormat.MESSAGE, FileFormat.SIGNED_MESSAGE):
            if depth >= MAX_DEPTH:
                self.defects.add("too-deep")
            elif is_multipart:
                self._parse_multipart(entity, boundaries, depth)
            else:
                self._parse_embedded_message(entity, depth)
            if not entity.children and entity.file_format is not FileFormat.SIGNED_MESSAGE:
                entity.content_type, entity.file_format = "text/plain", FileFormat.PLAIN_TEXT
        return entity

    def _add_child(self, parent: Entity, raw: RawMessage, start: int, end: int, depth: int) -> Headers:
        self._remaining_parts -= 1
        limit = min(max(self._remaining_header_bytes, _MIN_PART_HEADER_BYTES), MAX_HEADER_BYTES)
        headers, body_start = read_headers(raw, start, end, limit, WESTERN_CHARSET)
        self._remaining_header_bytes -= body_start - start
        parent.children.append(
            self.parse_entity(raw, headers, (start, body_start, end), parent.content_type, depth + 1)
        )
        return headers

    def _parse_embedded_message(self, entity: Entity, depth: int) -> None:
        raw, start, end = entity.raw, entity.start, entity.end
        is_signed = entity.file_format is FileFormat.SIGNED_MESSAGE
        if is_signed or entity.encoding.startswith(("base64", "quoted")):
            encoded = raw[start : min(end, start + self._remaining_embedded_bytes)]
            self._remaining_embedded_bytes -= len(encoded)
            raw = decode_binary(encoded, entity.encoding)
            if is_signed:
                self._remaining_embedded_bytes //= 2  # bounds the number of signatures that are unwrapped
                raw = read_signed_content(raw)
            start, end = 0, len(raw)
        if start < end:
            newlines = _LEADING_NEWLINES.match(raw, start, end)
            assert newlines
            headers = self._add_child(entity, raw, find_header_start(raw, newlines.end(), end), end, depth)
            entity.subject = next((value for name, value in headers if name == "subject"), "")

    def _parse_multipart(self, entity: Entity, boundaries: list[str], depth: int) -> None:
        for boundary in boundaries:
            if self._parse_body_parts(entity, boundary.encode(), depth):
                return
        self.defects.add("no-boundary")
        if guess := _PROBABLE_BOUNDARY.search(entity.raw[entity.start : min(entity.end, entity.start + 8192)]):
            self._parse_body_parts(entity, guess[1], depth)

    def _parse_body_parts(self, entity: Entity, boundary: bytes, depth: int) -> bool:
        entity.boundary = boundary
        spans = list(self._split_body(entity, b"\n--" + boundary))
        for index, (start, end) in enumerate(spans):
            if self._remaining_parts <= 0:
                self.defects.add("too-many-parts")
                # Filler parts must not displace the last one, which is the alternative that a client displays.
                if index < len(spans) - 1 or self._remaining_parts <= -MAX_DEPTH:
                    continue
            self._add_child(entity, entity.raw, start, end, depth)
        return bool(entity.children)

    def _split_body(self, entity: Entity, delimiter: bytes) -> Iterator[tuple[int, int]]:
        """The non-empty spans between the delimiter lines of RFC 2046, 5.1.1. The closing line may be missing."""
        position = max(entity.start - 1, 0)
        part_start = entity.end
        while (offset := self._find_delimiter(entity.raw, delimiter, position, entity.end)) >= 0:
            position = offset + len(delimiter)
            if suffix := _DELIMITER_SUFFIX.match(entity.raw, position, entity.end):
                if part_start < offset:
                    yield part_start, offset
                if suffix[1]:
                    return
                part_start = suffix.end()
        if part_start < entity.end:
            yield part_start, entity.end

    def _find_delimiter(self, raw: RawMessage, delimiter: bytes, start: int, end: int) -> int:
        self._remaining_candidates -= 1
        # A search for one byte is many times faster, and attachments in base64 hold no dash.
        while (
            self._remaining_candidates > 0 < self._remaining_search_bytes and (dash := raw.find(b"-", start, end)) >= 0
        ):
            start = max(start, dash - 1)
            offset = raw.find(delimiter, start, min(start + _SEARCH_STRIDE + len(delimiter), end))
            self._remaining_search_bytes -= _SEARCH_STRIDE if offset < 0 else offset - start
            if offset >= 0:
                return offset
            start += _SEARCH_STRIDE
        return -1


def _build_entity(
    raw: RawMessage, headers: Headers, span: tuple[int, int, int], container: str
) -> tuple[Entity, list[str]]:
    """The entity without its children, and the boundaries that its Content-Type can be taken to declare."""
    fields: dict[str, str] = {}
    for name, value in headers:
        # Of two Content-Type fields, one with a boundary says more about the body.
        if name in MIME_FIELD_NAMES and (name not in fields or "boundary" in value.lower()):
            fields[name] = value[:MAX_VALUE_CHARS].replace("\n", "").strip()
    declared_type = fields.get("content-type", "")
    uncommented_type = strip_comments(declared_type)
    if media_type := _MEDIA_TYPE.match(uncommented_type):
        content_type = f"{media_type[1]}/{media_type[2]}".lower()
    else:
        content_type = "message/rfc822" if container == "multipart/digest" else "text/plain"
    parameters = parse_parameters(uncommented_type) if "=" in uncommented_type else {}
    # Senders also write parentheses in unquoted boundaries and file names, where they are no comment.
    literal_parameters = parameters if uncommented_type == declared_type else parse_parameters(declared_type)
    boundaries = []
    if boundary := parameters.get("boundary"):
        variants = boundary, literal_parameters.get("boundary", ""), " ".join(boundary.split())
        boundaries = [variant for variant in dict.fromkeys(variants) if variant]
    disposition = strip_comments(fields.get("content-disposition", ""))
    filename = ("=" in disposition and parse_parameters(disposition).get("filename")) or parameters.get("name", "")
    if len(words := _ENCODED_WORD_START.split(filename)) > _MAX_FILENAME_WORDS:
        filename = "".join(words[-_MAX_FILENAME_WORDS:])  # each costs a decoding, and the last hold the extension
    filename = decode_words(filename)
    if len(filename) > _MAX_FILENAME_CHARS:  # the extension must survive
        filename = filename[: _MAX_FILENAME_CHARS // 2] + filename[-_MAX_FILENAME_CHARS // 2 :]
    is_attachment = disposition[:10].lower() == "attachment"
    entity = Entity(
        raw,
        *span,
        container,
        content_type,
        parameters.get("charset", "").strip("' ").partition(" ")[0].lower()[:40],
        strip_comments(fields.get("content-transfer-encoding", "")).strip('"').lower()[:30],
        filename,
        is_attachment,
        get_file_format(content_type, filename, is_attachment),
    )
    return entity, boundaries
