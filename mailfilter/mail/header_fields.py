"""Read the header block of a message or of a MIME part."""

import re
from mmap import mmap

from mailfilter.mail.charset import decode_text, find_charset_label
from mailfilter.mail.decoding import normalize_newlines
from mailfilter.mail.message import Headers

type RawMessage = bytes | mmap

MAX_HEADER_BYTES = 256 << 10
MAX_HEADERS = 1000
MAX_VALUE_CHARS = 4000
_SEARCHED_BYTES_PER_READ_BYTE = 8

MIME_FIELD_NAMES = frozenset({"content-type", "content-transfer-encoding", "content-disposition"})
_ESSENTIAL_FIELD_NAMES = MIME_FIELD_NAMES | {"subject", "from"}

BLANK_LINE = re.compile(rb"\n\r?\n")
FIELD_NAME = rb"[!-9;-~]{1,200}[ \t]*:"
_FIELD_START = re.compile(FIELD_NAME)
# After blank lines, only fields that an author writes start a header block: a body may begin with `Note:`.
_LEADING_BLANK_LINES = (
    rb"(?:[ \t\r]{0,1000}+\n){1,20}+(?=From |(?i:from|to|subject|date|received|return-path|delivered-to|message-id"
    rb"|reply-to|mime-version|authentication-results|(?:x|content|dkim|arc)-[\w-]{1,100}):)"
)
_FILE_PREFIX = re.compile(rb"(?:\xef\xbb\xbf)?(?:%b)?(?:>?From (?![ \t]*:)[^\n]{0,1000}\n)?" % _LEADING_BLANK_LINES)
_FIELD = re.compile(r"([!-9;-~]++)[ \t]*+:(.*+(?:\n[ \t].*+)*+)\n?|.+")
_NON_FIELD = ("", "")


def find_header_start(raw: RawMessage, start: int = 0, end: int | None = None) -> int:
    """The offset past what a saved file may begin with: a byte order mark, blank lines and an mbox `From ` line."""
    match = _FILE_PREFIX.match(raw, start, len(raw) if end is None else end)
    assert match
    return match.end()


def read_headers(
    raw: RawMessage, start: int, end: int, limit: int = MAX_HEADER_BYTES, default_charset: str = ""
) -> tuple[Headers, int]:
    """The fields in the first `limit` bytes, and the offset of the body.

    As in Postfix, a line that is no field starts the body. `default_charset` replaces detection for bytes that
    are not UTF-8.
    """
    if not _FIELD_START.match(raw, start, end):
        return [], start
    end = min(end, start + limit * _SEARCHED_BYTES_PER_READ_BYTE)
    blank_line = BLANK_LINE.search(raw, start, end)
    header_end, body_start = blank_line.span() if blank_line else (end, end)
    block = raw[start : min(header_end, start + limit)]
    text = _decode_block(normalize_newlines(block.removesuffix(b"\r")), default_charset)
    headers = [(name.lower(), value) for name, value in _FIELD.findall(text)]
    if _NON_FIELD in headers:
        del headers[headers.index(_NON_FIELD) :]
        line_count = len(headers) + sum(value.count("\n") for _, value in headers)
        body_start = start + len(block) - len(block.split(b"\n", line_count)[-1])
    if len(headers) > MAX_HEADERS:
        excess_headers = reversed(headers[MAX_HEADERS:])
        headers[MAX_HEADERS:] = {
            field[0]: field for field in excess_headers if field[0] in _ESSENTIAL_FIELD_NAMES
        }.values()
    return headers, body_start


def _decode_block(block: bytes, default_charset: str) -> str:
    """Raw 8-bit fields are usually in UTF-8 or in the charset of the body. The ASCII lines would mislead detection."""
    if block.isascii():
        return block.decode()
    lines = block.split(b"\n")
    non_ascii_text = decode_text(
        b"\n".join(line for line in lines if not line.isascii()),
        hint=default_charset or find_charset_label(block),
    )
    decoded_lines = iter(non_ascii_text.split("\n"))
    return "\n".join(line.decode() if line.isascii() else next(decoded_lines, " ") for line in lines)
