"""A parsed message: its header fields and the leaves of its MIME tree."""

from enum import Enum, auto

import msgspec

type Headers = list[tuple[str, str]]  # lower-case name and raw value, in order


class Role(Enum):
    """How a mail client presents a part. In the order in which parts get the text budget."""

    BODY = auto()
    ATTACHMENT = auto()  # shown on request, or by some clients only
    UNUSED_ALTERNATIVE = auto()


class Part(msgspec.Struct, gc=False):
    content_type: str  # as declared
    text: str = ""  # markup stays as source; empty for a part that carries no text
    charset: str = ""
    encoding: str = ""
    filename: str = ""
    container: str = ""  # the content type of the enclosing part
    role: Role = Role.BODY
    is_markup: bool = False  # an HTML or SVG file, whatever its declared type
    member_names: tuple[str, ...] = ()  # of a zip archive
    encoded_pdf: bytes = b""  # decoded only if the body says little


class Message(msgspec.Struct, gc=False):
    headers: Headers
    parts: list[Part]
    defects: list[str] = []

    @classmethod
    def from_text(cls, text: str) -> Message:
        return cls([], [Part("text/plain", text)])

    def get_header(self, name: str) -> str:
        """The first value, on one line."""
        for field_name, value in self.headers:
            if field_name == name:
                return " ".join(value.split())
        return ""
