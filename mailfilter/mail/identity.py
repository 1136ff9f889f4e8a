"""A message's digest, which is the same wherever the message was delivered or saved.

The digest is the store's primary key: any change in its value would let a stored message be learned twice. So this
module reads the raw bytes by rules of its own, which are frozen, limits and misreadings included, and shares no code
with the parser, which is free to improve. It hashes four header fields, and the type, file name and decoded text of
each MIME leaf, so that transfer encodings, line ends, added headers and dropped attachment bodies make no difference.
"""

import binascii
import re
from collections.abc import Iterator
from functools import lru_cache
from hashlib import blake2b
from itertools import groupby
from mmap import mmap
from string import ascii_letters, digits
from typing import Any, NamedTuple
lazy from email.utils import mktime_tz, parsedate_tz
lazy from urllib.parse import unquote_to_bytes

import msgspec
import webencodings

type _Raw = bytes | mmap
type _Headers = list[tuple[str, str]]

_IDENTITY_HEADERS = ("from", "subject", "date", "message-id")
_MIME_HEADERS = ("content-type", "content-transfer-encoding", "content-disposition")
_MAX_MESSAGE_BYTES, _MAX_HEADER_BYTES, _MAX_PART_BYTES, _MAX_TEXT_BYTES = 64 << 20, 256 << 10, 128 << 10, 256 << 10
_MAX_HEADERS, _MAX_PARTS, _MAX_DEPTH = 1000, 200, 20

_ENVELOPE_LINE = re.compile(rb"\xef\xbb\xbf(?:>?From (?![ \t]*:)[^\n]{0,1000}\n)?|>?From (?![ \t]*:)[^\n]{0,1000}\n")
_FIELD_START = re.compile(rb"[!-9;-~]{1,200}[ \t]*:")
_FIELD = re.compile(r"([!-9;-~]+)[ \t]*:(.*(?:\n[ \t].*)*)\n?|.+")
_BLANK_LINE = re.compile(rb"\n\r?\n")
_MEDIA_TYPE = re.compile(r"\s*\"?([\w.+-]{1,60}/[\w.+-]{1,100})")
_PARAMETER = re.compile(r'[;\s]([\w-]{1,40})(\*\d{0,3}\*?)?\s{0,9}=\s*(?:"((?:[^"\\]|\\.)*)"?|([^;]*))')
_UNDECLARED_BOUNDARY = re.compile(rb"^--(\S{1,200})[ \t]*\r?\ncontent-", re.MULTILINE | re.IGNORECASE)
_DELIMITER_SUFFIX = re.compile(rb"(--)|[ \t]{0,200}\r?(?:\n|\Z)")
_ENCODED_WORD = re.compile(r"=\?([\w.:-]{1,40})(?:\*[\w-]{1,20})?\?([bBqQ])\?([^?]*)\?=(?:\s+(?==\?))?")
_PROSE_LINE = re.compile(rb"^([^ \n]{1,30} [^ \n]{1,30} [^\n]*)$", re.MULTILINE)
_NOT_BASE64 = bytes(set(range(256)) - set(f"{ascii_letters}{digits}+/=".encode()))


class Identity(NamedTuple):
    digest: bytes
    sent: float  # the Date header as a Unix time, or 0
    message_id: str


def compute_identity(raw: bytes | mmap) -> Identity:
    end = min(len(raw), _MAX_MESSAGE_BYTES)
    headers, body_start = _read_headers(raw, _skip_envelope_line(raw), end, _MAX_HEADER_BYTES)
    first_values = dict(reversed(headers))
    values = {name: " ".join(first_values.get(name, "").split()) for name in _IDENTITY_HEADERS}
    collector = _LeafCollector()
    collector.visit_body(raw, headers, body_start, end, "", 0)
    digest = _hash_fields(list(values.values()), collector.leaves)
    return Identity(digest, _parse_date(values["date"]), values["message-id"])


def compute_text_digest(text: str) -> bytes:
    """The digest of a table row, which has no headers."""
    return _hash_fields([""] * len(_IDENTITY_HEADERS), [("text/plain", "", text)])


def _hash_fields(header_values: list[str], leaves: list[tuple[str, str, str]]) -> bytes:
    # Mail servers and mailboxes change line ends, wrapping, and the quoting of `From `.
    parts = [(media_type, name, text.encode().translate(None, b" \t\r\n>")) for media_type, name, text in leaves]
    return blake2b(msgspec.msgpack.encode((header_values, parts)), digest_size=16).digest()


def _parse_date(value: str) -> float:
    try:
        fields = parsedate_tz(value[:100])
        return max(float(mktime_tz((*fields[:9], fields[9] or 0))), 0.0) if fields else 0.0
    except ValueError, OverflowError, IndexError:
        return 0.0


class _LeafCollector:
    def __init__(self) -> None:
        self.leaves: list[tuple[str, str, str]] = []
        self._text_bytes_left, self._header_bytes_left = _MAX_TEXT_BYTES, _MAX_HEADER_BYTES
        self._parts_left = _MAX_PARTS

    def visit_body(self, raw: _Raw, headers: _Headers, start: int, end: int, parent_type: str, depth: int) -> None:
        fields: dict[str, str] = {}
        for name, value in headers:
            if name in _MIME_HEADERS and (name not in fields or "boundary" in value.lower()):
                fields[name] = " ".join(value[:4000].split())
        content_type, encoding, disposition = (fields.get(name, "") for name in _MIME_HEADERS)
        encoding, parameters = encoding.strip('"').lower(), _parse_parameters(content_type)
        default_type = "message/rfc822" if parent_type == "multipart/digest" else "text/plain"
        media_type = match[1].lower() if (match := _MEDIA_TYPE.match(content_type)) else default_type

        if media_type in ("message/rfc822", "message/global"):
            if depth < _MAX_DEPTH:
                if encoding.startswith(("base64", "quoted")):
                    raw = self._decode_body(raw, start, end, encoding)
                    start, end = 0, len(raw)
                prefix = raw[start : min(end, start + 1100)]
                stripped = prefix.lstrip(b"\r\n")
                start += len(prefix) - len(stripped) + _skip_envelope_line(stripped)
                self._visit_entity(raw, start, end, media_type, depth)
                return
            media_type = "text/plain"
        elif media_type.startswith("multipart/"):
            if depth < _MAX_DEPTH and (spans := _find_parts(raw, start, end, parameters.get("boundary", ""))):
                for part_start, part_end in spans:
                    if self._parts_left > 0:
                        self._visit_entity(raw, part_start, part_end, media_type, depth)
                return
            media_type = "text/plain"

        filename = _parse_parameters(disposition).get("filename") or parameters.get("name", "")
        text = ""
        if media_type.startswith("text/") and not disposition.lower().startswith("attachment"):
            charset = parameters.get("charset", "").strip("'").partition(" ")[0].lower()[:40]
            text = _decode_charset(self._decode_body(raw, start, end, encoding), charset).strip()
        self.leaves.append((media_type, _decode_words(filename)[:200], text))

    def _visit_entity(self, raw: _Raw, start: int, end: int, parent_type: str, depth: int) -> None:
        self._parts_left -= 1
        headers, body_start = _read_headers(raw, start, end, max(self._header_bytes_left, 1000))
        self._header_bytes_left -= body_start - start
        self.visit_body(raw, headers, body_start, end, parent_type, depth + 1)

    def _decode_body(self, raw: _Raw, start: int, end: int, encoding: str) -> bytes:
        limit = min(_MAX_PART_BYTES, self._text_bytes_left)
        if encoding.startswith("quoted") and raw[max(end - 2, start) : end] == b"=\r":
            end -= 1  # a soft line break, whose CR belongs to the boundary that follows
        data = _normalize_newlines(raw[start : min(end, start + 2 * limit)])[:limit]
        self._text_bytes_left -= len(data)
        if encoding.startswith("quoted"):
            return binascii.a2b_qp(data)
        if encoding.startswith("base64"):
            pieces = _PROSE_LINE.split(data) if b" " in data else [data]
            return b"\n".join([_decode_base64(b"".join(pieces[::2])), *pieces[1::2]])
        return data


def _skip_envelope_line(raw: _Raw) -> int:
    return match.end() if (match := _ENVELOPE_LINE.match(raw)) else 0


def _normalize_newlines(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b" ")


def _read_headers(raw: _Raw, start: int, end: int, limit: int) -> tuple[_Headers, int]:
    if not _FIELD_START.match(raw, start, end):
        return [], start
    header_end, body_start = match.span() if (match := _BLANK_LINE.search(raw, start, end)) else (end, end)
    block = raw[start : min(header_end, start + limit)]
    text = _normalize_newlines(block.removesuffix(b"\r")).decode("utf-8", "replace")
    headers = [(name.lower(), value) for name, value in _FIELD.findall(text)]
    if ("", "") in headers:  # a line that is no field starts the body
        del headers[headers.index(("", "")) :]
        line_count = sum(value.count("\n") + 1 for _, value in headers)
        body_start = start + len(block) - len(block.split(b"\n", line_count)[-1])
    if excess := dict(reversed(headers[_MAX_HEADERS:])):
        headers[_MAX_HEADERS:] = [item for item in excess.items() if item[0] in (*_MIME_HEADERS, "subject", "from")]
    return headers, body_start


def _find_parts(raw: _Raw, start: int, end: int, boundary: str) -> list[tuple[int, int]]:
    if boundary and (spans := list(_split_at_boundary(raw, start, end, boundary.encode()))):
        return spans
    match = _UNDECLARED_BOUNDARY.search(raw[start : min(end, start + 8192)])
    return list(_split_at_boundary(raw, start, end, match[1])) if match else []


def _split_at_boundary(raw: _Raw, start: int, end: int, boundary: bytes) -> Iterator[tuple[int, int]]:
    delimiter, offset, part_start = b"\n--" + boundary, max(start - 1, 0), None
    for _ in range(2 * _MAX_PARTS):
        if (index := raw.find(delimiter, offset, end)) < 0:
            break
        offset = index + len(delimiter)
        if suffix := _DELIMITER_SUFFIX.match(raw, offset, end):
            if part_start is not None:
                yield part_start, max(index, part_start)
            if suffix[1]:
                return
            part_start = suffix.end()
    if part_start is not None:
        yield part_start, end


def _parse_parameters(value: str) -> dict[str, str]:
    parameters: dict[str, str] = {}
    continuations: dict[str, list[tuple[int, str]]] = {}
    for name, section, quoted, token in _PARAMETER.findall(value):
        text = quoted.replace('\\"', '"') or token.strip()
        if section:
            continuations.setdefault(name.lower(), []).append((int(section.strip("*") or 0), text))
        else:
            parameters.setdefault(name.lower(), text)
    for name, sections in continuations.items():
        parameters[name] = "".join(text for _, text in sorted(sections))
        if len(fields := parameters[name].split("'", 2)) == 3:
            parameters[name] = _decode_charset(unquote_to_bytes(fields[2]), fields[0].lower())
    return parameters


def _decode_words(value: str) -> str:
    if "=?" not in value:
        return value
    pieces, offset = [], 0
    for word in _ENCODED_WORD.finditer(value):
        if word.start() > offset:
            pieces.append(("", value[offset : word.start()].encode()))
        payload, offset = word[3].encode(), word.end()
        data = _decode_base64(payload) if word[2] in "bB" else binascii.a2b_qp(payload, header=True)
        pieces.append((word[1].lower(), data))
    runs = groupby([*pieces, ("", value[offset:].encode())], key=lambda piece: piece[0])
    return "".join(_decode_charset(b"".join(data for _, data in run), charset) for charset, run in runs)


def _decode_base64(data: bytes) -> bytes:
    runs = data.translate(None, _NOT_BASE64).split(b"=")
    return b"".join(binascii.a2b_base64(run[: len(run) - (len(run) % 4 == 1)] + b"==") for run in runs if run)


def _decode_charset(data: bytes, charset: str) -> str:
    encoding = _find_encoding(charset)
    text: str = webencodings.decode(data, encoding, "replace")[0]
    return text.encode("utf-8", "replace").decode() if encoding.name == "utf-7" else text


@lru_cache(maxsize=64)
def _find_encoding(charset: str) -> Any:
    if charset in ("utf-7", "unicode-1-1-utf-7"):
        return webencodings.Encoding("utf-7", webencodings.codecs.lookup("utf-7"))
    return (charset not in ("us-ascii", "ascii") and webencodings.lookup(charset)) or webencodings.UTF8
