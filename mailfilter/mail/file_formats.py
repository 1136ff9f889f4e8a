"""Recognize the files that can carry a message, and read the simple formats among them."""

import re
from enum import Enum, auto
from itertools import islice

from mailfilter.mail.decoding import decode_base64, decode_binary

ZIP_TAIL_BYTES = 128 << 10
_MAX_ZIP_MEMBERS = 2000
_MAX_MEMBER_NAME_BYTES = 300
_MAX_BER_ELEMENTS = 5000
_MAX_CALENDAR_PROPERTIES = 200


class FileFormat(Enum):
    PLAIN_TEXT = auto()
    MARKUP = auto()
    CALENDAR = auto()
    MESSAGE = auto()
    SIGNED_MESSAGE = auto()
    PDF = auto()
    ZIP = auto()
    OTHER = auto()


_FORMAT_NAMES = {
    FileFormat.PLAIN_TEXT: ".txt text/plain",
    FileFormat.MARKUP: ".htm .html .shtm .shtml .xht .xhtml .svg text/html application/xhtml+xml image/svg+xml",
    FileFormat.CALENDAR: ".ics .ical .vcs text/calendar text/x-vcalendar application/ics",
    FileFormat.MESSAGE: ".eml .mht .mhtml message/rfc822 message/global message/partial message/news",
    FileFormat.SIGNED_MESSAGE: ".p7m application/pkcs7-mime application/x-pkcs7-mime",
    FileFormat.PDF: ".pdf application/pdf application/x-pdf",
    FileFormat.ZIP: ".zip .zipx application/zip application/x-zip application/x-zip-compressed",
}
_FORMATS = {name: file_format for file_format, names in _FORMAT_NAMES.items() for name in names.split()}

_ZIP_DIRECTORY_ENTRY = re.compile(rb"PK\x01\x02.{24}(..).{16}", re.DOTALL)
_CALENDAR_PROPERTY = re.compile(
    r'\n(?:SUMMARY|DESCRIPTION|X-ALT-DESC|LOCATION|COMMENT|URL)(?:;(?:[^":\n]++|"[^"\n]*+")*+)?:(.*)', re.IGNORECASE
)
_SIGNED_DATA_OID = bytes.fromhex("2a864886f70d010702")
_BER_END, _BER_OCTET_STRING, _BER_OID, _BER_CONSTRUCTED = 0x00, 0x04, 0x06, 0x20


def get_extension(filename: str) -> str:
    """In lower case, with its dot. Windows ignores trailing dots and spaces."""
    _, dot, extension = filename.rstrip(". \t\0").rpartition(".")
    return f".{extension.lower()}" if dot else ""


def get_file_format(content_type: str, filename: str, is_attachment: bool) -> FileFormat:
    """A client displays an inline part by its declared type, and opens a file by its extension."""
    declared_format = _FORMATS.get(content_type)
    if not is_attachment and content_type.startswith(("text/", "message/")):
        return declared_format or (FileFormat.PLAIN_TEXT if content_type.startswith("text/") else FileFormat.OTHER)
    if declared_format is FileFormat.MESSAGE:  # its file name is often the subject
        return declared_format
    return _FORMATS.get(get_extension(filename)) or declared_format or FileFormat.OTHER


def read_calendar_text(calendar: str) -> str:
    """The text properties of an iCalendar object (RFC 5545, 3.1 and 3.3.11), however malformed the rest is."""
    unfolded = calendar.replace("\r", "").replace("\n ", "").replace("\n\t", "")
    values = (match[1] for match in islice(_CALENDAR_PROPERTY.finditer(unfolded), _MAX_CALENDAR_PROPERTIES))
    text = "\n".join(dict.fromkeys(values))
    return text.replace("\\n", "\n").replace("\\N", "\n").replace("\\", "") or calendar


def read_zip_member_names(encoded_tail: bytes, encoding: str) -> tuple[str, ...]:
    """The names in the central directory, from the last bytes of an encoded archive. Nothing is decompressed."""
    if encoding.startswith("base64"):  # the tail may start at any of the four characters of a group
        candidates = (decode_base64(b"A" * shift + encoded_tail) for shift in range(4))
        data = next((candidate for candidate in candidates if b"PK\x01\x02" in candidate), b"")
    else:
        data = decode_binary(encoded_tail, encoding)
    names = []
    for entry in islice(_ZIP_DIRECTORY_ENTRY.finditer(data), _MAX_ZIP_MEMBERS):
        name_end = entry.end() + int.from_bytes(entry[1], "little")
        names.append(data[max(entry.end(), name_end - _MAX_MEMBER_NAME_BYTES) : name_end].decode("utf-8", "replace"))
    return tuple(names)


def read_signed_content(data: bytes) -> bytes:
    """The content inside CMS SignedData (RFC 5652, 5.2), which may be truncated. The signature is not verified.

    The content is the first run of octet strings in the BER encoding.
    """
    chunks: list[bytes] = []
    position = 0
    is_signed_data = False
    for _ in range(_MAX_BER_ELEMENTS):
        if position + 2 > len(data):
            break
        tag, length = data[position : position + 2]
        position += 2
        if length & 0x80:
            length_end = position + (length & 0x7F)
            length, position = int.from_bytes(data[position:length_end]), length_end
        if tag & _BER_CONSTRUCTED or tag == _BER_END:
            continue
        value = data[position : position + length]
        position += length
        if not is_signed_data:
            is_signed_data = tag == _BER_OID and value == _SIGNED_DATA_OID
            if not is_signed_data:
                break
        elif tag == _BER_OCTET_STRING:
            chunks.append(value)
        elif chunks:
            break
    return b"".join(chunks)
