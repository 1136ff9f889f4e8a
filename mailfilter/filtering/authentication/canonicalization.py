"""The bytes that a DKIM or ARC signature covers (RFC 6376, 3.4).

A body is hashed once for each canonicalization, in blocks, so memory is bounded and other mail proceeds meanwhile.
"""

import hashlib
import mmap
import re
from collections.abc import Iterable
from enum import Enum
lazy import asyncio

import msgspec
import numpy as np

from mailfilter.mail.header_fields import MAX_HEADER_BYTES, RawMessage, find_header_start
from mailfilter.mail.headers import find_header_end

BLOCK_BYTES = 256 << 10
_FIELD_SEPARATOR = re.compile(rb"\n(?![ \t])")
_SPACE, _CR = np.uint8(ord(" ")), np.uint8(ord("\r"))


class Canonicalization(Enum):
    SIMPLE = b"simple"
    RELAXED = b"relaxed"


class BodyHash(msgspec.Struct, frozen=True, gc=False):
    digest: bytes  # SHA-256
    length: int


class SignedMessage:
    """`raw` may have CRLF or LF line endings; the line that ends the header shows which."""

    def __init__(self, raw: RawMessage) -> None:
        start = find_header_start(raw)
        self._raw, self._body_offset = raw, find_header_end(raw, start)
        self._has_crlf = raw[max(self._body_offset - 2, 0) : self._body_offset] == b"\r\n"
        self._body_hashes: dict[bool, BodyHash] = {}
        self.fields: dict[bytes, list[bytes]] = {}  # by lower-case name; whole fields, from the top down
        if self._body_offset - start <= MAX_HEADER_BYTES:  # else a field past the limit could be the one displayed
            for field in _FIELD_SEPARATOR.split(raw[start : self._body_offset]):
                self.fields.setdefault(field.partition(b":")[0].rstrip().lower(), []).append(field)
            self.fields.pop(b"", None)

    def select_fields(self, names: Iterable[bytes]) -> list[bytes]:
        """Each mention of a name takes its next field from the bottom up, if one is left."""
        selected: list[bytes] = []
        used_counts: dict[bytes, int] = {}
        for name in names:
            if fields := self.fields.get(name):
                used_counts[name] = used_count = used_counts.get(name, 0) + 1
                if used_count <= len(fields):
                    selected.append(fields[-used_count])
        return selected

    async def hash_body(self, canonicalization: Canonicalization) -> BodyHash:
        """Suspends between the blocks of a large body."""
        is_relaxed = canonicalization is Canonicalization.RELAXED
        if is_relaxed not in self._body_hashes:
            self._body_hashes[is_relaxed] = await self._compute_body_hash(is_relaxed)
        return self._body_hashes[is_relaxed]

    async def _compute_body_hash(self, is_relaxed: bool) -> BodyHash:
        raw, running_hash, running_length = self._raw, hashlib.sha256(), 0
        text_hash, text_length = running_hash.copy(), 0  # up to the last byte that is not a line ending
        for offset in range(self._body_offset, len(raw), BLOCK_BYTES):
            if offset > self._body_offset:
                if isinstance(raw, mmap.mmap):
                    raw.madvise(mmap.MADV_DONTNEED)  # a mapped file's pages count as our memory
                await asyncio.sleep(0)
            end = offset + BLOCK_BYTES
            block = raw[offset:end]
            if not self._has_crlf:
                block = block.replace(b"\r", b"").replace(b"\n", b"\r\n")
            if is_relaxed:
                block = _compress_whitespace(block, is_before_whitespace=raw[end : end + 1] in b" \t\r\n")
            if text := block.rstrip(b"\r\n"):
                running_hash.update(text)
                text_hash, text_length = running_hash.copy(), running_length + len(text)
            running_hash.update(block[len(text) :])
            running_length += len(block)
        ending = b"" if is_relaxed and not text_length else b"\r\n"
        text_hash.update(ending)
        return BodyHash(text_hash.digest(), text_length + len(ending))


def canonicalize_fields(fields: Iterable[bytes], canonicalization: Canonicalization) -> bytes:
    """Joined by CRLF, with none after the last."""
    if canonicalization is Canonicalization.SIMPLE:
        return b"\n".join(fields).replace(b"\r\n", b"\n").removesuffix(b"\r").replace(b"\n", b"\r\n")
    lines = []
    for field in fields:
        name, _, value = field.partition(b":")
        lines.append(name.rstrip().lower() + b":" + b" ".join(value.split()))
    return b"\r\n".join(lines)


def _compress_whitespace(block: bytes, is_before_whitespace: bool) -> bytes:
    """Reduce each run of spaces and tabs to one space, or to none at the end of a line."""
    block = block.replace(b"\t", b" ")
    if b" " not in block:
        return block
    octets = np.frombuffer(block + (b"\r" if is_before_whitespace else b"."), np.uint8)
    is_text = octets != _SPACE
    is_kept = octets[1:] != _CR
    is_kept &= is_text[1:]
    is_kept |= is_text[:-1]
    return octets[:-1][is_kept].tobytes()
