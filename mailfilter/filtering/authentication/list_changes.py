"""Undo what a mailing list does to a post, so that its author's DKIM signature can be verified.

A list adds a subject tag, and a footer: as last lines, as a last MIME part, or as a part beside the whole original.
"""

import binascii
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from mailfilter.clients.dns import DnsSession
from mailfilter.core.domains import get_registered_domain
from mailfilter.filtering.authentication.canonicalization import SignedMessage
from mailfilter.filtering.authentication.dkim import DkimVerifier
from mailfilter.filtering.authentication.results import Result
from mailfilter.mail.header_fields import RawMessage, find_header_start

_MAX_MESSAGE_BYTES = 512 << 10  # each candidate is verified whole
_MAX_FOOTER_BYTES = 1500
_MAX_FOOTER_LINES = 15
_SUBJECT_TAG = re.compile(rb"(?mi)^(subject:\s*+(?:\w{1,3}: )?)\[[^\[\]\n]{1,60}+\] ?")
_CONTENT_FIELD = re.compile(rb"(?mi)^content-(?:type|transfer-encoding):.*+\n(?:[ \t].*+\n)*+")
_MIXED_BOUNDARY = re.compile(rb'(?is)content-type:\s*+multipart/mixed.*?\bboundary="?([^";\n]{1,70}+)')
_BASE64_ENCODING = re.compile(rb"(?i)content-transfer-encoding:\s*+base64")


async def was_signed_before_list(session: DnsSession, raw: RawMessage, author_domains: Iterable[str]) -> bool:
    """Whether the one domain of `author_domains` signed the message as it was before a list changed it."""
    domains = list(author_domains)
    if len(domains) != 1 or len(raw) > _MAX_MESSAGE_BYTES:
        return False
    organization = get_registered_domain(domains[0])
    for original in _iterate_originals(raw[find_header_start(raw) :].replace(b"\r\n", b"\n")):
        verifier = DkimVerifier(session, SignedMessage(original), domains[0], max_signatures=1)
        [entry] = await verifier.verify_signatures()
        if get_registered_domain(entry.domain) != organization or entry.result not in (Result.PASS, Result.FAIL):
            return False
        if entry.result is Result.PASS:
            return True
    return False


def _iterate_originals(raw: bytes) -> Iterator[bytes]:
    header, _, body = raw.partition(b"\n\n")
    header += b"\n"
    for original_header in dict.fromkeys((_SUBJECT_TAG.sub(rb"\1", header, count=1), header)):
        yield original_header + b"\n" + body
        yield from _remove_footer(original_header, body)


def _remove_footer(header: bytes, body: bytes) -> Iterator[bytes]:
    content_fields = _CONTENT_FIELD.findall(header)
    if match := next(filter(None, map(_MIXED_BOUNDARY.match, content_fields)), None):
        yield from _remove_footer_part(header, b"\n" + body, b"\n--" + match[1])
        return
    if any(map(_BASE64_ENCODING.match, content_fields)):  # Mailman encodes UTF-8 text anew
        with suppress(binascii.Error):
            body = binascii.a2b_base64(body).replace(b"\r\n", b"\n")
    end = len(body) - 1
    for _ in range(_MAX_FOOTER_LINES):
        if (end := body.rfind(b"\n", max(len(body) - _MAX_FOOTER_BYTES, 0), end)) < 0:
            return
        yield header + b"\n" + body[: end + 1]


def _remove_footer_part(header: bytes, body: bytes, delimiter: bytes) -> Iterator[bytes]:
    """`body` and `delimiter` begin with a newline."""
    sections = body.split(delimiter)  # the preamble, the parts, and the epilogue
    if len(sections) < 4 or len(sections[-2]) > _MAX_FOOTER_BYTES:
        return
    yield header + delimiter.join([*sections[:-2], sections[-1]])
    if len(sections) == 4 and sections[-1].startswith(b"--"):
        part_header, _, part_body = sections[1].partition(b"\n\n")
        content_fields = b"".join(_CONTENT_FIELD.findall(part_header + b"\n"))
        yield _CONTENT_FIELD.sub(b"", header) + content_fields + b"\n" + part_body
