"""How Maildir, Thunderbird and Apple Mail lay mailboxes out in directories, on disk or in an archive."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

lazy from imapclient import imap_utf7

from mailfilter.mail.sources.message import Mailbox
from mailfilter.mail.sources.roles import Role, classify_flags

MAILDIR_MESSAGE_DIRECTORIES = ("cur", "new")
KEYWORDS_FILENAME = "dovecot-keywords"
SUBSCRIPTIONS_FILENAME = "subscriptions"  # Dovecot's list of mailboxes, unless it holds mail
MAX_KEYWORDS_BYTES = 64 << 10

_SUFFIXES = re.compile(r"(?:\.(?:mbox|mbx|sbd|tar|tgz|zip|gz|zst|bz2|xz|txt))+$", re.IGNORECASE)
_DOTTED_HIERARCHY = re.compile(r"\.|inbox\.|\[", re.IGNORECASE)
_METADATA_FILENAME = re.compile(
    r"\.(?!.*\.mbox$)|dovecot[.-](?:(?:list\.|map\.)?index|mailbox\.log|uid|keywords|acl|shared|sieve$|svbin$)"
    r"|courier(?:imap|pop3)|maildir(?:folder|size)$|table_of_contents$|.*\.(?:msf|json|plist|emlxpart)$"
)
_MAILDIR_INFO = re.compile(r"[:;!_\uf022]2,([A-Za-z]*)(?:\.\w+)?$")  # `:` is replaced on Windows file systems
_EMLX_FLAGS = re.compile(rb"<key>flags</key>\s*<integer>(\d{1,20})<")
_EMLX_FLAG_BITS = {1: "\\Deleted", 6: "\\Draft", 24: "$Junk", 25: "$NotJunk"}


def enter_mailbox(parent: Mailbox, path: str) -> Mailbox:
    """The mailbox of the directory, mbox file or archive at `path`, an entry of `parent`."""
    filename = path.rpartition("/")[2]
    is_apple_internal = parent.name.endswith(".mbox") and (
        filename in ("Data", "Messages", "mbox") or re.fullmatch(r"[0-9A-F-]+", filename)
    )
    if filename in MAILDIR_MESSAGE_DIRECTORIES or is_apple_internal:
        return parent
    return parent.create_child(path, _split_levels(filename))


def locate_mailbox(path: str, is_directory: bool) -> Mailbox:
    """The mailbox at a path that the user gave. Its ancestors count only if they are mailboxes too."""
    absolute_path = Path(os.path.normpath(Path(path).absolute()))
    mailbox = Mailbox()
    for ancestor in reversed(absolute_path.parents):
        if ancestor.suffix in (".mbox", ".sbd") or (ancestor / "cur").is_dir():
            mailbox = enter_mailbox(mailbox, str(ancestor))
    mailbox = enter_mailbox(mailbox, str(absolute_path))
    role = mailbox.role
    if is_directory and not absolute_path.name.startswith("."):
        role &= ~Role.AMBIGUOUS  # a working directory such as `spam-training`
    return Mailbox(path.rstrip("/") or path, mailbox.levels, role)


def is_metadata_file(filename: str) -> bool:
    return _METADATA_FILENAME.match(filename) is not None


def is_ignored_directory(name: str, parent: Mailbox, parent_is_maildir: bool) -> bool:
    """Unfinished deliveries, Apple Mail's detached attachments, and version control or archiver metadata."""
    return (
        name in (".git", "__MACOSX", ".notmuch")
        or (name == "tmp" and parent_is_maildir)
        or (name == "Attachments" and parent.name.endswith(".mbox"))
    )


def parse_keywords(data: bytes) -> dict[str, str]:
    """Map Maildir flag letters to IMAP keywords, from the contents of a `dovecot-keywords` file."""
    entries = re.findall(r"(?m)^(1?\d|2[0-5]) (\S+)", data.decode(errors="replace"))
    return {chr(ord("a") + int(index)): keyword for index, keyword in entries}


def get_maildir_flags(filename: str) -> str:
    info = _MAILDIR_INFO.search(filename)
    return info[1] if info else ""


def classify_maildir_flags(letters: Iterable[str], keywords: dict[str, str]) -> Role:
    flags = {"T": "\\Deleted", "D": "\\Draft"} | keywords
    return classify_flags(flags.get(letter, "") for letter in letters)


def parse_emlx(data: bytes) -> tuple[bytes, Role]:
    """An `.emlx` file is a line with a byte count, the message, and a property list."""
    length_line, _, rest = data.partition(b"\n")
    length = int(length_line)
    flags = _EMLX_FLAGS.search(rest, length)
    bits = int(flags[1]) if flags else 0
    return rest[:length], classify_flags(flag for bit, flag in _EMLX_FLAG_BITS.items() if bits >> bit & 1)


def _split_levels(filename: str) -> list[str]:
    name = _SUFFIXES.sub("", filename)
    if "&" in name and name.isascii():
        with suppress(UnicodeError):  # then `&` is literal
            name = imap_utf7.decode(name.encode())
    if _DOTTED_HIERARCHY.match(name):
        return name.removeprefix(".").split(".")
    # Elsewhere a dot may be part of a domain or user name, and only the last component can name a role.
    stem, _, last = name.rpartition(".")
    return [stem, last] if stem else [name]
