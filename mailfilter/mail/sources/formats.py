"""Recognize a file's format by its first bytes, and undo compression and text encodings."""

import re
from collections.abc import Buffer
from enum import StrEnum
from io import BufferedReader, RawIOBase
from typing import IO, cast
lazy import bz2
lazy import gzip
lazy import lzma
lazy import zlib
lazy from compression import zstd

from mailfilter.core.errors import InputError
from mailfilter.mail.header_fields import BLANK_LINE

MAX_MESSAGE_BYTES = 256 << 20  # after decompression
HEAD_BYTES = 64 << 10

type Stream = IO[bytes]


class Format(StrEnum):
    MESSAGE = "message"
    MBOX = "mbox"
    EMLX = "Apple Mail message"
    TEXT = "text without mail headers"
    UTF16 = "UTF-16 text"
    CR_TEXT = "text with CR line ends"
    GZIP = "gzip"
    ZSTD = "zstd"
    BZIP2 = "bzip2"
    XZ = "xz"
    ZIP = "zip archive"
    TAR = "tar archive"
    DOVECOT_LZ4 = "Dovecot LZ4 compression"
    DOVECOT_ENCRYPTED = "Dovecot encrypted mail (mail_crypt)"
    DOVECOT_DBOX = "Dovecot dbox storage (sdbox or mdbox)"
    OUTLOOK_MSG = "Outlook .msg or other OLE file"
    OUTLOOK_PST = "Outlook .pst or .ost file"
    OTHER_ARCHIVE = "7z, RAR or LZ4 file"
    DOCUMENT = "PDF or RTF document"
    BINARY = "binary data"
    EMPTY = "empty file"


COMPRESSED_FORMATS = frozenset({Format.GZIP, Format.ZSTD, Format.BZIP2, Format.XZ})
DOVECOT_FORMATS = frozenset({Format.DOVECOT_LZ4, Format.DOVECOT_ENCRYPTED, Format.DOVECOT_DBOX})

MBOX_START = re.compile(rb"(?:\xef\xbb\xbf)?[\r\n]*From (?![ \t]*:)[^\n]*\n")
_SIGNATURES = {
    Format.MBOX: MBOX_START.pattern,
    Format.EMLX: rb"\d{1,10} *\r?\n(?=[\w-]+:|From )",
    Format.UTF16: rb"\xff\xfe|\xfe\xff",
    Format.GZIP: rb"\x1f\x8b",
    Format.ZSTD: rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    Format.BZIP2: rb"BZh[1-9](?:1AY&SY|\x17rE8P)",
    Format.XZ: rb"\xfd7zXZ\0",
    Format.ZIP: rb"PK(?:\x03\x04|\x05\x06)",
    Format.TAR: rb".{257}ustar(?:\0|  \0)",
    Format.DOVECOT_LZ4: rb"Dovecot-LZ4\r",
    Format.DOVECOT_ENCRYPTED: rb"CRYPTED\x03\x07",
    Format.DOVECOT_DBOX: rb"[12] M[0-9a-f]+ C[0-9a-f]+\n",
    Format.OUTLOOK_MSG: rb"\xd0\xcf\x11\xe0",
    Format.OUTLOOK_PST: rb"!BDN",
    Format.OTHER_ARCHIVE: rb"7z\xbc\xaf|Rar!\x1a|\x04\x22\x4d\x18",
    Format.DOCUMENT: rb"%PDF-|\{\\rtf",
    Format.CR_TEXT: rb"[\w-]+[: ][^\r\n\0]*+\r[\w-]+:[^\n]*+\Z",
    Format.MESSAGE: rb"(?:\xef\xbb\xbf)?\s*(?:[\w.>-][^\n\0]*+\n(?:[ \t][^\n]*+\n)*+){0,200}?"
    rb"(?i:from|to|subject|date|received|return-path|delivered-to|message-id|mime-version|content-type)[ \t]*:",
    Format.BINARY: rb".{0,1024}?[\0-\x08\x10-\x1a]",
    Format.EMPTY: rb"\Z",
}
_SIGNATURE = re.compile(b"|".join(b"(%b)" % signature for signature in _SIGNATURES.values()), re.DOTALL)
_FORMAT_BY_GROUP: dict[int | None, Format] = {None: Format.TEXT, **dict(enumerate(_SIGNATURES, 1))}
_LEGACY_CHARSET = rb"(?i)charset=(?!\"?(?:utf-8|us-ascii))"


def detect_format(head: bytes) -> Format:
    match = _SIGNATURE.match(head)
    return _FORMAT_BY_GROUP[match.lastindex if match else None]


def read_remainder(head: bytes, stream: Stream, source: str) -> bytes:
    """`head` is the result of `stream.read(HEAD_BYTES)`."""
    if len(head) < HEAD_BYTES:
        return head
    data = head + stream.read(MAX_MESSAGE_BYTES)
    check_message_size(len(data), source)
    return data


def slice_header(raw: bytes, limit: int) -> bytes:
    """The header within the first `limit` bytes, after an added newline, so that a newline precedes each field."""
    blank_line = BLANK_LINE.search(raw, 0, limit)
    return b"\n" + raw[: blank_line.start() if blank_line else limit]


def check_message_size(byte_count: int, source: str) -> None:
    if byte_count > MAX_MESSAGE_BYTES:
        raise InputError(f"{source}: a message is larger than {MAX_MESSAGE_BYTES >> 20} MB")


def transcode_text(data: bytes, text_format: Format, source: str) -> bytes:
    """Undo a text editor's UTF-16 encoding or CR line ends."""
    if text_format is Format.CR_TEXT:
        return data.replace(b"\r", b"\n")
    data = data.decode("utf-16", "replace").encode()
    if not data.isascii() and re.search(_LEGACY_CHARSET, data):
        raise InputError(f"{source}: saved as UTF-16, but declares another charset; export the original message")
    return data


def open_decompressed(head: bytes, stream: Stream, compression: Format, source: str) -> Stream:
    """Reading the result raises InputError if the data is damaged."""
    return BufferedReader(_DecompressedStream(_PrefixedStream(head, stream), compression, source))


class _PrefixedStream(RawIOBase):
    """Rewinds a stream that may not be seekable."""

    def __init__(self, head: bytes, stream: Stream) -> None:
        self._head, self._stream = head, stream

    def read(self, size: int = -1) -> bytes:
        data, self._head = self._head[:size], self._head[size:]
        return data or self._stream.read(size)


class _DecompressedStream(RawIOBase):
    def __init__(self, compressed: _PrefixedStream, compression: Format, source: str) -> None:
        self._error_prefix = f"{source}: damaged {compression} file"
        modules = {Format.GZIP: gzip, Format.ZSTD: zstd, Format.BZIP2: bz2, Format.XZ: lzma}
        self._stream = modules[compression].open(cast(Stream, compressed))

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        try:
            return int(self._stream.readinto1(buffer))
        except (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
            raise InputError(f"{self._error_prefix}: {error}") from None
