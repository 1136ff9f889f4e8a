"""The message body of store format 1: that release's parser output, as MessagePack under zlib."""

import zlib

import msgspec

from mailfilter.mail.message import Message, Part, Role


class _StoredPart(msgspec.Struct, array_like=True, gc=False):
    content_type: str
    text: str = ""
    charset: str = ""
    encoding: str = ""
    filename: str = ""
    container: str = ""


class _StoredMessage(msgspec.Struct, array_like=True, gc=False):
    headers: list[tuple[str, str]]
    parts: list[_StoredPart]
    defects: list[str] = []


_DECODER = msgspec.msgpack.Decoder(_StoredMessage)


def decode_body(body: bytes) -> Message:
    stored = _DECODER.decode(zlib.decompress(body))
    has_html = any(part.text and part.content_type == "text/html" for part in stored.parts)
    parts = []
    for stored_part in stored.parts:
        part = Part(**msgspec.structs.asdict(stored_part), is_markup=stored_part.content_type == "text/html")
        if not part.text:
            part.role = Role.ATTACHMENT
        elif has_html and not part.is_markup and part.container == "multipart/alternative":
            part.role = Role.UNUSED_ALTERNATIVE
        parts.append(part)
    return Message(headers=stored.headers, parts=parts, defects=stored.defects)
