"""Bound the size of the HTML that is parsed, and read the rest with patterns."""

import re
from itertools import islice
lazy from html import unescape

from mailfilter.mail.padding import OMISSION_MARKER

MAX_TAGS = 5000  # in all the HTML of a message; each `<` counts
_MAX_EMPTY_ELEMENT_PASSES = 3

FORMATTING_TAGS = ("a", "b", "big", "code", "em", "font", "i", "nobr", "s", "small", "strike", "strong", "tt", "u")

_TAG_START = re.compile("<")
_EMPTY_ELEMENT = re.compile(
    r"<(?:(span|font|[abisu]|em|strong)(?: [^<>]{0,200}+)?></\1>|!--[^<>]*+(?<=--)>|wbr>)", re.IGNORECASE
)
_EMPTY_BLOCK = re.compile(r"<(?:(\w{1,10}+)(?: [^<>]{0,200}+)?>\s*+</\1>|br ?/?>(?=\s*+<br))", re.IGNORECASE)
_NON_TEXT = re.compile(r"<(?:(style|script)\b[^<]*+</\1>|!--[^<>]*+>)", re.IGNORECASE)
_INLINE_TAG = re.compile(rf"</?(?:{'|'.join(FORMATTING_TAGS)}|span|wbr)(?=[\t\n\f\r />])[^<>]*+>", re.IGNORECASE)
_TAG_RUN = re.compile(r"<[a-zA-Z/!][^<>]*+>(?:\s*+<[a-zA-Z/!][^<>]*+>)*+")
_HREF = re.compile(r"""href\s*+=\s*+["']?+([^\s"'<>]++)""", re.IGNORECASE)
_STYLE_TAG = re.compile("</?style", re.IGNORECASE)
_LONG_NUMBER = re.compile(r"&#0*+(\d{0,8})\d*+")


class MarkupBudget:
    """Shared by the HTML parts of one message."""

    def __init__(self) -> None:
        self._tag_count = 0

    def split_source(self, source: str) -> tuple[str, str]:
        """The prefix that is cheap to parse, and the remainder."""
        source, _, samples = source.partition(OMISSION_MARKER)
        tag_count = source.count("<")
        max_tags = MAX_TAGS - self._tag_count
        for _ in range(_MAX_EMPTY_ELEMENT_PASSES):
            if tag_count <= max_tags or not max_tags:
                break
            source = _EMPTY_BLOCK.sub(" ", _EMPTY_ELEMENT.sub("", source))
            previous_count, tag_count = tag_count, source.count("<")
            if tag_count == previous_count:
                break
        end = _find_tag_offset(source, max_tags) if tag_count > max_tags else len(source)
        self._tag_count += min(tag_count, max_tags)
        remainder = source[end:] + samples
        if _STYLE_TAG.search(remainder):  # a style sheet there may hide any of the prefix
            return "", source + samples
        return source[:end], remainder


def strip_tags(source: str) -> str:
    """An approximation of the text, in linear time."""
    text = _TAG_RUN.sub(" ", _INLINE_TAG.sub("", _NON_TEXT.sub("", source)))
    # `unescape` raises for a character reference with thousands of digits.
    return unescape(_LONG_NUMBER.sub(r"&#\1", text)) if "&" in text else text


def find_hrefs(source: str, max_count: int) -> list[str]:
    return [match[1] for match in islice(_HREF.finditer(source), max_count)]


def _find_tag_offset(source: str, index: int) -> int:
    tag = next(islice(_TAG_START.finditer(source), index, None), None)
    return tag.start() if tag else len(source)
