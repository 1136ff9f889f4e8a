"""The lexical layer of an Authentication-Results value (RFC 8601), and its authserv-id."""

import re

from mailfilter.core.domains import normalize_domain

_MAX_PARSED_CHARS = 4000
_TOKEN = re.compile(r'\\.|["()]|[^"()\\]+', re.DOTALL)
_UNSAFE_IN_QUOTES = re.compile(r"[^\w.@/+-]")


def has_authserv_id(value: str, authserv_id: str) -> bool:
    """Whether an incoming header with this `value` may claim `authserv_id`, and so must be removed."""
    text = strip_comments(value[:_MAX_PARSED_CHARS])
    if len(value) > _MAX_PARSED_CHARS and ";" not in text:  # padding has pushed the id out of the parsed part
        return True
    return parse_authserv_id(text) == parse_authserv_id(authserv_id)


def parse_authserv_id(value: str) -> str:
    """Without the version, and without the `/queue ID` that OpenDKIM and OpenDMARC can append."""
    words = value.partition(";")[0].split()
    return normalize_domain(words[0].partition("/")[0]) if words else ""


def strip_comments(value: str) -> str:
    """Drop comments, and unquote strings with their delimiters masked: a sender can get its own text into both."""
    kept, depth, in_quotes = [], 0, False
    for token in _TOKEN.findall(value):
        if token == '"' and not depth:
            in_quotes = not in_quotes
        elif in_quotes:
            kept.append(_UNSAFE_IN_QUOTES.sub("?", token.removeprefix("\\")))
        elif token in "()":
            depth = max(depth + (1 if token == "(" else -1), 0)
            kept.append(" ")
        elif not depth:
            kept.append(token)
    return "".join(kept)
