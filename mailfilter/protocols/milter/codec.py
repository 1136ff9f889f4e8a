"""The milter protocol's packets, version 6, with no I/O. Names follow libmilter's mfdef.h."""

import struct
from collections.abc import Iterable, Sequence
from enum import IntFlag

from mailfilter.mail.headers import FieldChange

VERSION = 6
MAX_PACKET_BYTES = 2 << 20

_PACKET_HEAD = struct.Struct(">IB")
_NEGOTIATION = struct.Struct(">III")

# Commands from the MTA, as byte values: an Enum look-up for each header would cost more than the header.
SMFIC_ABORT, SMFIC_BODY, SMFIC_CONNECT, SMFIC_MACRO, SMFIC_BODYEOB, SMFIC_HELO, SMFIC_QUIT_NC = b"ABCDEHK"
SMFIC_HEADER, SMFIC_MAIL, SMFIC_EOH, SMFIC_OPTNEG, SMFIC_QUIT, SMFIC_RCPT, SMFIC_DATA, SMFIC_UNKNOWN = b"LMNOQRTU"
SMFIR_CONTINUE, SMFIR_DISCARD, SMFIR_INSHEADER, SMFIR_CHGHEADER, SMFIR_QUARANTINE, SMFIR_REPLYCODE = b"cdimqy"


class SMFIF(IntFlag):
    ADDHDRS = 0x01
    CHGHDRS = 0x10
    QUARANTINE = 0x20
    SETSYMLIST = 0x100


class SMFIP(IntFlag):
    NOEOH = 0x40
    NR_HDR = 0x80
    NOUNKNOWN = 0x100
    NODATA = 0x200
    NR_CONN = 0x1000
    NR_HELO = 0x2000
    NR_MAIL = 0x4000
    NR_RCPT = 0x8000
    NR_DATA = 0x10000
    NR_UNKN = 0x20000
    NR_EOH = 0x40000
    NR_BODY = 0x80000
    HDR_LEADSPC = 0x100000


_NO_REPLY_FLAGS = {
    SMFIC_CONNECT: SMFIP.NR_CONN,
    SMFIC_HELO: SMFIP.NR_HELO,
    SMFIC_MAIL: SMFIP.NR_MAIL,
    SMFIC_RCPT: SMFIP.NR_RCPT,
    SMFIC_DATA: SMFIP.NR_DATA,
    SMFIC_UNKNOWN: SMFIP.NR_UNKN,
    SMFIC_HEADER: SMFIP.NR_HDR,
    SMFIC_EOH: SMFIP.NR_EOH,
    SMFIC_BODY: SMFIP.NR_BODY,
}
# By stage: connect, helo, mail, rcpt, data, end of message, end of headers. An empty list means the default.
_REQUESTED_MACROS = ("i", "i", "{auth_authen}", "i", "i", "i", "i")

# Postfix also repeats the queue ID before every header.
_STAGES_WITH_USEFUL_MACROS = frozenset((SMFIC_MAIL, SMFIC_DATA, SMFIC_EOH, SMFIC_BODYEOB))


class MilterError(Exception):
    """The peer violated the protocol, so the connection must be closed."""


class PacketReader:
    def __init__(self) -> None:
        self._incomplete_packet = b""

    def feed_data(self, data: bytes) -> list[tuple[int, bytes]]:
        """The commands that are now complete, each with its payload. Unused macros are omitted."""
        data = self._incomplete_packet + data
        packets, start, size, unpack_head = [], 0, len(data), _PACKET_HEAD.unpack_from
        while start + 5 <= size:
            length, command = unpack_head(data, start)
            if not 0 < length <= MAX_PACKET_BYTES:
                raise MilterError(f"packet length {length} is outside 1 to {MAX_PACKET_BYTES}")
            end = start + 4 + length
            if end > size:
                break
            if command != SMFIC_MACRO or (length > 2 and data[start + 5] in _STAGES_WITH_USEFUL_MACROS):
                packets.append((command, data[start + 5 : end]))
            start = end
        self._incomplete_packet = data[start:]
        return packets


def encode_packet(command: int, payload: bytes = b"") -> bytes:
    return _PACKET_HEAD.pack(len(payload) + 1, command) + payload


CONTINUE, DISCARD = encode_packet(SMFIR_CONTINUE), encode_packet(SMFIR_DISCARD)


class NegotiatedOptions:
    """The intersection of what we can use and what the MTA offers."""

    def __init__(self, offer: bytes) -> None:
        if len(offer) < _NEGOTIATION.size:
            raise MilterError(f"negotiation payload has {len(offer)} bytes, expected {_NEGOTIATION.size}")
        version, offered_actions, offered_flags = _NEGOTIATION.unpack_from(offer)
        if version < 2:
            raise MilterError(f"unsupported protocol version {version}")
        actions, flags = SMFIF(offered_actions & sum(SMFIF)), SMFIP(offered_flags & sum(SMFIP))
        self.commands_with_reply = frozenset(command for command, flag in _NO_REPLY_FLAGS.items() if flag not in flags)
        self.can_hold = SMFIF.QUARANTINE in actions
        self._can_add_headers, self._can_change_headers = SMFIF.ADDHDRS in actions, SMFIF.CHGHDRS in actions
        self._has_leading_space = SMFIP.HDR_LEADSPC in flags
        self.header_separator = b":" if self._has_leading_space else b": "
        payload = _NEGOTIATION.pack(min(version, VERSION), actions, flags)
        if SMFIF.SETSYMLIST in actions:
            for stage, names in enumerate(_REQUESTED_MACROS):
                payload += stage.to_bytes(4) + f"{names}\0".encode()
        self.reply = encode_packet(SMFIC_OPTNEG, payload)

    def encode_edits(self, added_headers: Sequence[tuple[str, str]], changes: Iterable[FieldChange]) -> list[bytes]:
        """Change or delete incoming fields, the last of each name first. Then insert `added_headers` on top."""
        packets = []
        if self._can_change_headers:
            for name, number, value in sorted(changes, key=lambda change: (change.name.lower(), -change.number)):
                value = value.replace(b"\r\n", b"\n")
                if not self._has_leading_space:
                    value = value.removeprefix(b" ")
                payload = b"%b%b\0%b\0" % (number.to_bytes(4), name if value else name.title(), value)
                packets.append(encode_packet(SMFIR_CHGHEADER, payload))
        if self._can_add_headers:
            space = " " if self._has_leading_space else ""
            for added_name, added_value in reversed(added_headers):
                packets.append(encode_packet(SMFIR_INSHEADER, f"\0\0\0\0{added_name}\0{space}{added_value}\0".encode()))
        return packets


def encode_smtp_reply(text: str) -> bytes:
    return encode_packet(SMFIR_REPLYCODE, text.replace("%", "%%").encode() + b"\0")


def encode_hold_request(reason: str) -> bytes:
    return encode_packet(SMFIR_QUARANTINE, reason.encode() + b"\0")


def decode_first_string(payload: bytes) -> str:
    return payload[:1000].partition(b"\0")[0].decode("utf-8", "replace")


def decode_macros(payload: bytes) -> dict[bytes, bytes]:
    words = payload[1:].split(b"\0")
    return dict(zip(words[::2], words[1::2], strict=False))


def decode_client(payload: bytes) -> tuple[str, str]:
    """The verified host name and the IP address in SMFIC_CONNECT. Each is empty if unknown."""
    name, remainder = decode_first_string(payload), payload.partition(b"\0")[2]
    address = decode_first_string(remainder[3:]).lower().removeprefix("ipv6:") if remainder[:1] in (b"4", b"6") else ""
    return "" if name == "unknown" or name.startswith("[") else name, address
