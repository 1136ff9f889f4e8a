"""Transfer encodings, encoded words and header parameters. Malformed input never raises."""

import binascii
import re
from itertools import groupby
from string import ascii_letters, digits
lazy from urllib.parse import unquote_to_bytes

from mailfilter.mail.charset import WESTERN_CHARSET, decode_text

# Limits on work that is done in Python for each occurrence.
_MAX_PADDING_RUNS = 5000
_MAX_PROSE_LINES = 5000
_MAX_PADDED_SOFT_BREAKS = 20_000
_MAX_PARAMETERS = 100

_NON_BASE64_BYTES = bytes(set(range(256)) - set(f"{ascii_letters}{digits}+/=".encode()))
_PROSE_LINE = re.compile(rb"\n([^ \n]{1,30}+ [^ \n]{1,30}+ [^\n]*+)")
_SPACED_BASE64 = re.compile(rb"(?:(?:[\w+/=]{4})++ *+){6,}+")
_BARE_CARRIAGE_RETURN = re.compile(rb"\r(?!\n)")
_PADDED_SOFT_BREAK = re.compile(rb"=[ \t]++\n")
_ENCODED_WORD = re.compile(r"=\?([\w.:-]{1,40})(?:\*[\w-]{1,20})?\?([bBqQ])\?([^?]*)\?=(?:\s+(?==\?))?")
_PARAMETER = re.compile(r'[;\s]([\w-]{1,40}+)(\*\d{0,3}\*?)?\s{0,9}=\s*(?:"((?:[^"\\]|\\.)*+)"?|([^;]*))')
_QUOTED_PAIR = re.compile(r'\\(["\\])')
_COMMENT_TOKEN = re.compile(r'\\.|["()]')


def normalize_newlines(data: bytes) -> bytes:
    """CRLF becomes LF. A bare CR becomes the space that Postfix and our proxy turn it into."""
    # Faster than replacing CRLF, since `replace` searches for a single byte with memchr.
    return _BARE_CARRIAGE_RETURN.sub(b" ", data).replace(b"\r", b"") if b"\r" in data else data


def decode_transfer(data: bytes, encoding: str) -> bytes:
    """Undo the Content-Transfer-Encoding of a text body whose line ends are LF."""
    if encoding.startswith("quoted"):
        return binascii.a2b_qp(_PADDED_SOFT_BREAK.sub(b"=\n", data, _MAX_PADDED_SOFT_BREAKS))
    if not encoding.startswith("base64"):
        return data
    # Mailing lists append footers in plain text, and some senders label plain text as base64.
    segments = _PROSE_LINE.split(b"\n" + data, _MAX_PROSE_LINES) if b" " in data else [data]
    prose_lines = []
    for index in range(1, len(segments), 2):
        if not _SPACED_BASE64.fullmatch(segments[index]):
            prose_lines.append(segments[index])
            segments[index] = b""
    return b"\n".join([decode_base64(b"".join(segments)), *prose_lines])


def decode_binary(data: bytes, encoding: str) -> bytes:
    """Undo the Content-Transfer-Encoding of a body in which each byte counts."""
    if encoding.startswith("base64"):
        return decode_base64(data)
    return binascii.a2b_qp(data) if encoding.startswith("quoted") else data


def decode_base64(data: bytes) -> bytes:
    """Accept missing padding, padding in the middle, and truncation anywhere."""
    runs = data.translate(None, _NON_BASE64_BYTES).split(b"=", _MAX_PADDING_RUNS)
    runs[-1] = runs[-1].replace(b"=", b"")
    return b"".join(binascii.a2b_base64(run[: len(run) - (len(run) % 4 == 1)] + b"==") for run in runs if run)


def decode_words(value: str) -> str:
    """Decode RFC 2047 words. Adjacent words are joined as bytes, since senders split characters across them."""
    if "=?" not in value:
        return value
    segments: list[tuple[str, bytes]] = []
    position = 0
    for word in _ENCODED_WORD.finditer(value):
        if word.start() > position:
            segments.append(("utf-8", value[position : word.start()].encode()))
        payload = word[3].encode()
        data = decode_base64(payload) if word[2] in "bB" else binascii.a2b_qp(payload, header=True)
        segments.append((word[1].lower(), data))
        position = word.end()
    segments.append(("utf-8", value[position:].encode()))
    return "".join(
        decode_text(b"".join(data for _, data in run), charset, hint=WESTERN_CHARSET)
        for charset, run in groupby(segments, key=lambda segment: segment[0])
    )


def strip_comments(value: str) -> str:
    """Remove the comments of RFC 5322, 3.2.2. Quoted strings and unbalanced parentheses stay."""
    if "(" not in value:
        return value
    segments = []
    depth = position = comment_start = 0
    is_quoted = False
    for token in _COMMENT_TOKEN.finditer(value):
        if token[0] == '"' and not depth:
            is_quoted = not is_quoted
        elif token[0] == "(" and not is_quoted:
            comment_start = comment_start if depth else token.start()
            depth += 1
        elif token[0] == ")" and depth:
            depth -= 1
            if not depth:
                segments.append(value[position:comment_start])
                position = token.end()
    return "".join([*segments, value[position:]]).strip()


def parse_parameters(value: str) -> dict[str, str]:
    """The parameters of a Content-Type or Content-Disposition value, with RFC 2231 sections joined."""
    parameters: dict[str, str] = {}
    sections: dict[str, list[tuple[int, str]]] = {}
    for name, section_marker, quoted, unquoted in _PARAMETER.findall(value)[:_MAX_PARAMETERS]:
        text = _QUOTED_PAIR.sub(r"\1", quoted) if "\\" in quoted else quoted or unquoted.strip()
        if section_marker:
            sections.setdefault(name.lower(), []).append((int(section_marker.strip("*") or 0), text))
        else:
            parameters.setdefault(name.lower(), text)
    for name, numbered_sections in sections.items():
        parameters[name] = _decode_extended_value("".join(text for _, text in sorted(numbered_sections)))
    return parameters


def _decode_extended_value(value: str) -> str:
    if value.count("'") < 2:
        return value
    charset, _language, text = value.split("'", 2)
    return decode_text(unquote_to_bytes(text), charset, hint=WESTERN_CHARSET)
