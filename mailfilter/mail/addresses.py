"""Address header fields, read leniently (as a mail client displays them) or strictly (RFC 5322)."""

import re

import msgspec

from mailfilter.core.mail_addresses import normalize_address
from mailfilter.mail.decoding import decode_words

MAX_FIELD_CHARS = 4000
MAX_FROM_HEADERS = 5  # of a malformed message, whose addresses are read

_ATOMS = r"[^\s()<>\[\]:;@\\,\"]"
_DOMAIN = r"[\w\-.。．｡]{1,255}+"
_ADDRESS = rf'(?:{_ATOMS}{{1,200}}+|"[^"\\\n]{{1,200}}+")@{_DOMAIN}'
_QUOTED_STRING = r'"(?:[^"\\]|\\.)*+"'
_COMMENT = r"\((?:[^()\\]|\\.|\([^()\\]*+\))*+\)"
_STRICT_MAILBOX = re.compile(
    rf"(?:(?:{_ATOMS}++|\s++|{_QUOTED_STRING}|{_COMMENT})*+<({_ADDRESS})>|(?:\s|{_COMMENT})*+({_ADDRESS}))"
    rf"(?:\s|{_COMMENT})*+"
)
# The alternatives without a group consume text in which an address is only part of the display name.
_ADDRESS_TOKEN = re.compile(rf"<\s*+(?:@[^:<>]*+:)?({_ADDRESS})\s*+>?|({_ADDRESS})|{_QUOTED_STRING}|{_ATOMS}++")
_UNQUOTED_ADDRESS = re.compile(rf"(?<!{_ATOMS})({_ATOMS}{{1,200}}+@{_DOMAIN})")
_COMMENT_OR_QUOTED_STRING = re.compile(rf"({_QUOTED_STRING})|{_COMMENT}")
_SPACED_AT_SIGN = re.compile(r" ?@ ?")


class Address(msgspec.Struct, frozen=True, gc=False):
    display_name: str = ""  # decoded, without quotes
    address: str = ""  # as `normalize_address` returns it

    @property
    def domain(self) -> str:
        return self.address.rpartition("@")[2]


def parse_address(value: str) -> Address:
    """The display name and the first address of a field value, however malformed."""
    value = value[:MAX_FIELD_CHARS]
    if match := _STRICT_MAILBOX.fullmatch(value):
        address = match[1] or match[2]
    else:
        address = next(iter(_find_addresses(value)), "")
    before, found, after = value.rpartition(address) if address else (value, "", "")
    name = before.rstrip("< \t") or (after.strip("> \t()") if found else "")
    name = decode_words(name.replace('\\"', '"')).strip().strip('"')
    return Address(" ".join(name.split()), normalize_address(address))


def parse_addresses_leniently(value: str) -> list[str]:
    """Each normalized address that a mail client may present as a mailbox of the field. For blocking."""
    return list(dict.fromkeys(map(normalize_address, _find_addresses(value[:MAX_FIELD_CHARS]))))


def parse_address_strictly(value: str) -> str | None:
    """The normalized address, if `value` is exactly one well-formed mailbox. For allowing."""
    match = _STRICT_MAILBOX.fullmatch(value) if len(value) <= MAX_FIELD_CHARS else None
    return normalize_address(match[1] or match[2]) if match else None


def _find_addresses(value: str) -> list[str]:
    """Addresses in angle brackets come first. One in quotes, a comment or an encoded word is the last resort."""
    uncommented = _COMMENT_OR_QUOTED_STRING.sub(lambda match: match[1] or " ", value)
    tokens = _ADDRESS_TOKEN.findall(_SPACED_AT_SIGN.sub("@", " ".join(uncommented.split())))
    addresses = [bracketed for bracketed, _ in tokens if bracketed] + [bare for _, bare in tokens if bare]
    return addresses or _UNQUOTED_ADDRESS.findall(decode_words(value))
