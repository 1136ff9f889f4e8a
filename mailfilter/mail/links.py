"""URLs, read as a browser reads them."""

import re
from itertools import islice
lazy from urllib.parse import unquote

import msgspec

from mailfilter.core.domains import normalize_domain

MAX_LINKS = 300
MAX_URL_CHARS = 2000

# WHATWG URL: any number of slashes or backslashes may follow http:, and the host follows the authority's last @.
_HOST = re.compile(
    r"[\0- ]*+(?:https?:[/\\]*+|(?:[a-z]{2,10}:)?[/\\]{2})(?:[^/\\?#@]*+@)*+"
    r"(\[[\da-f:.]++\]|[\w.%。．｡\u00ad\u200b-]++)",
    re.IGNORECASE,
)
_URL_SUFFIX = re.compile(r"://[^\s<>\"]{1,2000}")  # starts with a literal, which is searched much faster
_SCHEME = re.compile(r"[a-zA-Z]{0,5}\Z")
_MAX_HOST_CHARS = 255
_MAX_IDN_HOSTS = 20


class Link(msgspec.Struct, frozen=True, gc=False):
    """A target that the recipient can follow. Image sources are not links."""

    url: str
    host: str  # as `normalize_domain` returns it
    text: str = ""  # the visible anchor text; empty for an image anchor, a form or a URL in plain text


def parse_host(url: str) -> str:
    """The host as it is written, or an empty string for a relative URL or one such as `mailto:`."""
    if "\n" in url or "\t" in url:
        url = url.replace("\n", "").replace("\t", "")
    match = _HOST.match(url)
    if not match:
        return ""
    host = match[1][-_MAX_HOST_CHARS:]
    return unquote(host) if "%" in host else host


def build_links(targets: list[tuple[str, str]]) -> list[Link]:
    """A link for each distinct pair of URL and anchor text whose URL has a host."""
    links = []
    idn_count = 0
    for url, text in islice(dict.fromkeys(targets), MAX_LINKS):
        if host := parse_host(url):
            idn_count += not host.isascii()  # conversion costs up to a millisecond
            links.append(
                Link(url[:MAX_URL_CHARS], normalize_domain(host) if idn_count <= _MAX_IDN_HOSTS else host.lower(), text)
            )
    return links


def find_urls(text: str) -> list[str]:
    """The URLs that a mail client would make clickable in plain text."""
    urls = []
    for match in islice(_URL_SUFFIX.finditer(text), MAX_LINKS):
        scheme = _SCHEME.search(text, max(match.start() - 5, 0), match.start())
        assert scheme
        urls.append(scheme[0] + match[0].rstrip(".,;:!?)'"))
    return urls
