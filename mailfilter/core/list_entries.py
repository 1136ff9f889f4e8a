"""The entries of allow and block lists, as people write them in the configuration, in files and on the command line."""

import re
from collections.abc import Iterator
from enum import StrEnum, auto
from ipaddress import ip_network
from pathlib import Path
from typing import NamedTuple

from mailfilter.core.domains import normalize_domain
from mailfilter.core.errors import ConfigError
from mailfilter.core.mail_addresses import normalize_address

_MAX_FILE_BYTES = 16 << 20
_ADDRESS = re.compile(r"[^@\s<>*?,;]{1,200}@[\w-][\w.-]{0,254}")
_DOMAIN = re.compile(r"(?:\*?@)?(?:\*?\.)?([\w-][\w.-]{0,254})")
_NETWORK = re.compile(r"\[?([\d.]+|[\da-fA-F.]*:[\da-fA-F:.]*)\]?(/[\d.]+)?")
_SPAMASSASSIN_RULE = re.compile(r"(?:def_)?(white|welcome|black|block)list_(?:from|auth)", re.IGNORECASE)


class ListKind(StrEnum):
    """Of equally specific entries, the earlier kind wins."""

    ALLOW = auto()
    BLOCK = auto()
    MUTE = auto()  # set by a recipient's feedback: tags, and never rejects


class EntryType(StrEnum):
    """From the most specific to the least."""

    SENDER = auto()
    DOMAIN = auto()
    NETWORK = auto()


class ListEntry(NamedTuple):
    type: EntryType
    value: str  # normalized, so equivalent entries are equal


def parse_list_entry(text: str) -> ListEntry:
    """Raises ValueError."""
    text = text.strip()
    if match := _NETWORK.fullmatch(text):
        return ListEntry(EntryType.NETWORK, str(ip_network(match[1] + (match[2] or ""), strict=False)))
    if match := _DOMAIN.fullmatch(text):
        return ListEntry(EntryType.DOMAIN, normalize_domain(match[1]))
    if _ADDRESS.fullmatch(text):
        return ListEntry(EntryType.SENDER, normalize_address(text))
    raise ValueError(
        f"{text[:100]!r} is not an address, a domain, @domain, *@domain or a network; other wildcards are not supported"
    )


def parse_stored_entry(value: str) -> ListEntry | None:
    """None for an address from a message that would be read as a pattern, such as `*@example.org`, or not at all."""
    try:
        entry = parse_list_entry(value)
    except ValueError:
        return None
    return entry if entry.type is EntryType.SENDER or "@" not in value else None


def read_list_file(path: Path, kind: ListKind) -> list[ListEntry]:
    """One entry a line, or SpamAssassin's list rules, of which those for the opposite list are left out."""
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > _MAX_FILE_BYTES:
        raise ConfigError(f"{path} is larger than {_MAX_FILE_BYTES >> 20} MB")
    try:
        lines = data.decode("utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path}: byte {error.start} is not UTF-8; save the file as UTF-8") from None
    entries: list[ListEntry] = []
    for line_number, line in enumerate(lines, 1):
        try:
            entries += _parse_line(line, kind)
        except ValueError as error:
            raise ConfigError(f"{path}, line {line_number}: {error}") from None
    return entries


def _parse_line(line: str, kind: ListKind) -> Iterator[ListEntry]:
    words = re.sub(r"(?:^|\s)#.*", "", line).split()
    if words and (rule := _SPAMASSASSIN_RULE.fullmatch(words[0])):
        if (rule[1].lower() in ("white", "welcome")) == (kind is ListKind.ALLOW):
            yield from map(parse_list_entry, words[1:])
    elif len(words) > 1:
        # A stray word would be taken for a top-level domain, and a map's value may reverse its key's meaning.
        raise ValueError(f"expected one entry, or a SpamAssassin list rule, got {len(words)} words")
    elif words:
        yield parse_list_entry(words[0])
