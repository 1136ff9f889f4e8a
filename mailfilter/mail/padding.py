"""Remove what displays as nothing, and sample what is still too long, so that neither can push text out of a budget."""

import re

# Stands for omitted input. HTML after it has lost its context.
OMISSION_MARKER = "\n<!--\x1a-->\n"

EMPTY_STYLE_SHEET = b"<style> </style>"

_STYLE_TAG = re.compile(rb"</?style", re.IGNORECASE)
_SAMPLE_COUNT = 8
_MAX_REPLACEMENTS = 10_000
_ZERO_WIDTH = "\u00ad\u034f\u061c\u180e\u200b-\u200f\u2060-\u2064\u2800\u3164\ufeff"
_ZERO_WIDTH_CHARACTER = re.compile(f"[{_ZERO_WIDTH}]")
_ZERO_WIDTH_RUN = re.compile(rf"[{_ZERO_WIDTH}][{_ZERO_WIDTH}\s]{{3,}}+")
_BLANK_BYTES = re.compile(rb"[ \t\n]{64,}+")
_DATA_URL_PAYLOAD = re.compile(rb";base64,[\w+/=\s%]{200,}+")
_COMMENT_START = re.compile(rb"<!--(?!\x1a)")


def remove_text_padding(text: str) -> str:
    """Replace each run of zero-width characters and spaces. A mark inside a word is left to the tokenizer."""
    if text.isascii():
        return text
    return _ZERO_WIDTH_RUN.sub(lambda run: " " if len(f".{run[0]}.".split()) > 1 else "", text)


def remove_zero_width_characters(text: str) -> str:
    return _ZERO_WIDTH_CHARACTER.sub("", text)


def remove_source_padding(data: bytes, is_markup: bool) -> bytes:
    """For a body that exceeds its budget."""
    if is_markup:
        data = _DATA_URL_PAYLOAD.sub(b";base64,", data, _MAX_REPLACEMENTS)
        data = _remove_comments(data)
    is_mostly_blank = len(data.translate(None, b" \t\n")) < len(data) // 2  # ten times faster than the search
    return _BLANK_BYTES.sub(b"\n", data, _MAX_REPLACEMENTS) if is_mostly_blank else data


def _remove_comments(data: bytes) -> bytes:
    segments: list[bytes] = []
    position = 0
    while len(segments) < _MAX_REPLACEMENTS and (start := _COMMENT_START.search(data, position)):
        if (end := data.find(b"-->", start.start() + 2)) < 0:
            break
        segments.append(data[position : start.start()])
        position = end + 3
    return b"".join([*segments, data[position:]])


def sample_bytes(data: bytes, limit: int) -> bytes:
    """At most `limit` bytes: the first half of them from the start, then even samples up to the very end."""
    if len(data) <= limit:
        return data
    marker = OMISSION_MARKER.encode()
    head_size = limit // 2
    sample_size = head_size // _SAMPLE_COUNT - len(marker)
    stride = (len(data) - head_size) // _SAMPLE_COUNT
    ends = [len(data) - index * stride for index in reversed(range(_SAMPLE_COUNT))]
    return marker.join([data[:head_size], *(data[end - sample_size : end] for end in ends)])


def sample_markup(data: bytes, limit: int) -> bytes:
    """Like `sample_bytes`. If a style sheet may have been omitted, the result ends with an empty one."""
    if len(data) <= limit:
        return data
    sample = sample_bytes(data, limit - len(EMPTY_STYLE_SHEET))
    return sample + EMPTY_STYLE_SHEET if _STYLE_TAG.search(data, sample.find(OMISSION_MARKER.encode())) else sample
