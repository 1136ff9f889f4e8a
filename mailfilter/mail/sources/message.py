"""A stored message, with the mailbox that holds it."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from mailfilter.mail.message import Message
from mailfilter.mail.mime import MAX_PART_BYTES, parse_message
from mailfilter.mail.sources.roles import Role, inherit_role


class Mailbox(NamedTuple):
    name: str = ""  # for display
    levels: tuple[str, ...] = ()  # decoded names, outermost first
    role: Role = Role.NONE
    nested_role: Role = Role.NONE  # from the levels below the path that the user gave

    def create_child(self, name: str, levels: Sequence[str]) -> Mailbox:
        roles = inherit_role(self.role, levels), inherit_role(self.nested_role, levels)
        return Mailbox(name, (*self.levels, *levels), *roles)

    def matches_any(self, patterns: Sequence[str]) -> bool:
        """Whether a glob matches the name or any run of levels, such as `Lists/*`, ignoring case."""
        if not patterns:
            return False
        levels, indices = self.levels, range(len(self.levels))
        names = [self.name, self.name.rpartition("/")[2]]
        names += ["/".join(levels[start : end + 1]) for start in indices for end in indices[start:]]
        return any(fnmatchcase(name.casefold(), glob.casefold().rstrip("/")) for name in names for glob in patterns)


class SourceMessage(NamedTuple):
    source: str
    data: bytes | str  # a message, or the text of a table's row
    mailbox: Mailbox = Mailbox()
    role: Role = Role.NONE  # from the message's own flags, keywords and Gmail labels

    @property
    def raw(self) -> bytes:
        assert isinstance(self.data, bytes)
        return self.data

    def parse_message(self) -> Message:
        return Message.from_text(self.data[:MAX_PART_BYTES]) if isinstance(self.data, str) else parse_message(self.data)
