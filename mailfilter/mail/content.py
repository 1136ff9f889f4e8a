"""What a message displays to its recipient."""

import re

import msgspec

from mailfilter.mail.addresses import Address, parse_address
from mailfilter.mail.decoding import decode_binary, decode_words
from mailfilter.mail.header_fields import MAX_VALUE_CHARS
from mailfilter.mail.links import Link, build_links, find_urls
from mailfilter.mail.message import Message, Part, Role
from mailfilter.mail.padding import remove_text_padding
lazy from mailfilter.mail.html import Renderer
lazy from mailfilter.mail.pdf import extract_pdf_text

__all__ = ["Attachment", "Content", "Link", "extract_content", "select_pdf_parts"]

MAX_LINK_HOSTS = 50
SHORT_BODY_WORDS = 100  # below this, the message may be in a PDF
_BLANK_PAGE_CHARS = 50
_MIN_MESSAGE_CHARS = 200
_MAX_PDF_DOCUMENTS = 3

# RFC 9580, 6.2: armour headers, then lines of base64. Each line may be quoted.
_ARMOUR = re.compile(
    r"-----BEGIN PGP (?!SIGNED)[A-Z ]{1,30}-----[ \t]*+"
    r"(?:\n[> ]*+(?:Version|Comment|Hash|Charset|MessageID): .{0,80}+$){0,4}+"
    r"(?:\n[> ]*+(?:[A-Za-z0-9+/=]{40,}+[ \t]*+)?$)*+"
    r"(?:(?:\n[> ]*+[A-Za-z0-9+/=]*+[ \t]*+$){0,3}+\n[> ]*+-----END PGP [A-Z ]{1,30}-----)?",
    re.MULTILINE,
)


class Attachment(msgspec.Struct, frozen=True, gc=False):
    name: str
    content_type: str
    member_names: tuple[str, ...] = ()  # of a zip archive


class Content(msgspec.Struct, gc=False):
    message: Message
    subject: str
    text: str  # what a mail client displays
    hidden: str  # text that is styled out of sight, and plain alternatives that the HTML replaces
    html: str  # the source of the displayed HTML parts
    link_hosts: list[str]  # unique; the hosts of `links`, then those of images
    author: Address = Address()  # the From field
    links: list[Link] = []
    attachments: list[Attachment] = []
    doubtful_text: str = ""  # possibly visible, and not part of `text`: evidence of spam, never of ham


def extract_content(message: Message) -> Content:
    collector = _collect_body(message)
    text = collector.get_visible_text()
    for part in message.parts:
        if part.role is Role.ATTACHMENT:
            collector.add_part(part, collector.doubtful)
    # The plain alternative of HTML without text is all that a text-only client displays.
    alternatives = [part.text for part in message.parts if part.role is Role.UNUSED_ALTERNATIVE]
    (collector.hidden if text or collector.doubtful else collector.doubtful).extend(alternatives)
    if pdf_parts := _select_pdf_parts(message, text):
        collector.doubtful.append(extract_pdf_text([decode_binary(p.encoded_pdf, p.encoding) for p in pdf_parts]))
    doubtful_text = remove_text_padding("\n".join(collector.doubtful)).strip()
    links = build_links(collector.anchors + [(url, "") for url in find_urls(text) + find_urls(doubtful_text)])
    images = build_links([(url, "") for url in collector.image_urls[:MAX_LINK_HOSTS]])
    return Content(
        message,
        decode_words(message.get_header("subject")[:MAX_VALUE_CHARS]),
        text,
        "\n".join(collector.hidden).strip(),
        "\n".join(part.text for part in message.parts if part.is_markup and part.role is Role.BODY),
        list(dict.fromkeys([link.host for link in links + images]))[:MAX_LINK_HOSTS],
        parse_address(message.get_header("from")),
        links,
        [
            Attachment(part.filename, part.content_type, part.member_names)
            for part in message.parts
            if part.filename or part.role is Role.ATTACHMENT
        ],
        doubtful_text,
    )


def select_pdf_parts(message: Message) -> list[Part]:
    """The parts whose PDF `extract_content` reads."""
    return _select_pdf_parts(message, _collect_body(message).get_visible_text())


def _select_pdf_parts(message: Message, body_text: str) -> list[Part]:
    parts = [part for part in message.parts if part.encoded_pdf]
    if parts and len(body_text.split(None, SHORT_BODY_WORDS)) < SHORT_BODY_WORDS:
        return parts[:_MAX_PDF_DOCUMENTS]
    return []


def _collect_body(message: Message) -> _TextCollector:
    collector = _TextCollector()
    for part in message.parts:
        if part.role is Role.BODY:
            collector.add_part(part, collector.visible)
    return collector


class _TextCollector:
    def __init__(self) -> None:
        self.visible: list[str] = []
        self.doubtful: list[str] = []
        self.hidden: list[str] = []
        self.anchors: list[tuple[str, str]] = []
        self.image_urls: list[str] = []
        self._renderer: Renderer | None = None

    def add_part(self, part: Part, destination: list[str]) -> None:
        """`destination` gets the text that the part displays."""
        if not part.text:
            return
        if not part.is_markup:
            destination.append(_remove_armour(part.text))
            return
        self._renderer = self._renderer or Renderer()
        page = self._renderer.render_page(part.text)
        destination.append(_remove_armour(page.visible))
        if page.doubtful:
            self.doubtful.append(page.doubtful)
        # A page that displays next to nothing may be written for a screen or a client other than the one modelled.
        is_blank = len(page.visible) < _BLANK_PAGE_CHARS and len(page.hidden) >= _MIN_MESSAGE_CHARS
        (self.doubtful if is_blank else self.hidden).append(page.hidden)
        self.anchors += page.anchors
        self.image_urls += page.image_urls

    def get_visible_text(self) -> str:
        return remove_text_padding("\n".join(self.visible)).strip()


def _remove_armour(text: str) -> str:
    """Ciphertext is no evidence."""
    return _ARMOUR.sub(" ", text) if "-----BEGIN PGP " in text else text
