"""The header fields whose words are features. Only what senders write is read: nothing that delivery adds."""

from mailfilter.classifier.features import Zone
from mailfilter.classifier.normalization import normalize_text
from mailfilter.mail.content import Content
from mailfilter.mail.decoding import decode_words

_MAX_FIELD_BYTES = 200
_MAX_ENCODED_CHARS = 600
_MAX_LINK_HOSTS = 10
_MAX_PARTS = 6

_MAILER_FIELDS = "x-mailer user-agent x-mimeole x-priority x-msmail-priority importance organization"
_NAME_ONLY_FIELDS = """subject date in-reply-to references thread-index list-unsubscribe mime-version content-type
    content-transfer-encoding content-disposition content-language x-accept-language x-originating-ip auto-submitted
    errors-to"""
_ZONE_OF_FIELD: dict[str, int] = {
    "from": Zone.FROM,
    "reply-to": Zone.REPLY_TO,
    "message-id": Zone.MESSAGE_ID,
    **dict.fromkeys(("to", "cc"), Zone.TO),
    **dict.fromkeys(("list-id", "sender", "precedence"), Zone.LIST),
    **dict.fromkeys(_MAILER_FIELDS.split(), Zone.MAILER),
    **dict.fromkeys(_NAME_ONLY_FIELDS.split(), 0),
}
_FIELD_ZONE_COUNT = int(Zone.SUBJECT)


def select_headers(content: Content) -> dict[str, str]:
    """The first value of each field that is read, in the message's order."""
    headers: dict[str, str] = {}
    for name, value in content.message.headers:
        if name in _ZONE_OF_FIELD and name not in headers:
            headers[name] = value
    return headers


def encode_fields(content: Content, headers: dict[str, str]) -> list[bytes]:
    """The text of each zone before `Zone.SUBJECT`."""
    values = [""] * _FIELD_ZONE_COUNT
    for name, value in headers.items():
        if zone := _ZONE_OF_FIELD[name]:
            values[zone] += f" {value[:_MAX_ENCODED_CHARS].strip()}"
    message = content.message
    parts = [
        f"{part.filename[-30:]} {part.content_type} {part.charset} {part.encoding}"
        for part in message.parts[:_MAX_PARTS]
    ]
    values[Zone.HEADERS] = " ".join(headers).replace("-", "")
    values[Zone.PART] = " ".join([*message.defects, *parts])
    values[Zone.LINK] = " ".join(content.link_hosts[:_MAX_LINK_HOSTS])
    return [
        (value.encode() if value.isascii() and "=?" not in value else normalize_text(decode_words(value)))[
            :_MAX_FIELD_BYTES
        ]
        for value in values
    ]
