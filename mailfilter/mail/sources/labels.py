"""The one rule that gives stored mail a training label, whatever its source."""

from collections import Counter
from enum import StrEnum
from functools import cache

from mailfilter.mail.sources.message import SourceMessage
from mailfilter.mail.sources.roles import Role


class Label(StrEnum):
    HAM = "ham"
    SPAM = "spam"


class SkipReason(StrEnum):
    DELETED = "flagged deleted"
    JUNK = "junk, given as ham"
    TRASH = "trash"
    DRAFT = "drafts"
    CHAT = "chats"
    SENT = "sent mail"
    VIRTUAL = "virtual mailbox"
    SHARED = "shared mailbox"
    AMBIGUOUS = "the name suggests spam; give it with --spam or --ham"
    EXCLUDED = "matches --exclude"
    DUPLICATE = "duplicate"
    ALSO_SPAM = "also filed as spam"
    ALREADY_READ = "read by an earlier run"
    VANISHED = "moved or removed while reading"
    EMPTY = "no messages"


# By mailbox name and reason: a SkipReason, or the name of a format that is not mail. A count of 0 means not read.
type SkipCounts = Counter[tuple[str, str]]

_SKIPPED_ROLES = {
    Role.TRASH: SkipReason.TRASH,
    Role.DRAFT: SkipReason.DRAFT,
    Role.CHAT: SkipReason.CHAT,
    Role.SENT: SkipReason.SENT,
    Role.VIRTUAL: SkipReason.VIRTUAL,
}


def label_message(
    message: SourceMessage, given_path: str, given_label: Label | None, is_only_path: bool = False
) -> Label | SkipReason:
    """`given_path` came with `--ham` or `--spam`, or with `--mailbox` if `given_label` is None.

    The name of `given_path` counts under `--ham`, since a shell glob may have matched Junk or Trash, unless the
    path is one message or the option's only one. It does not count under `--spam`.
    """
    mailbox = message.mailbox
    if given_label is None:
        mailbox_role = mailbox.role
    elif given_label is Label.SPAM or is_only_path or message.source == given_path:
        mailbox_role = mailbox.nested_role
    else:
        mailbox_role = mailbox.role & ~Role.AMBIGUOUS | mailbox.nested_role
    return label_role(mailbox_role | message.role, given_label)


@cache
def label_role(role: Role, given_label: Label | None) -> Label | SkipReason:
    if Role.DELETED in role:
        return SkipReason.DELETED
    if Role.JUNK in role:
        return SkipReason.JUNK if given_label is Label.HAM else Label.SPAM
    for skipped_role, reason in _SKIPPED_ROLES.items():
        if skipped_role in role:
            return reason
    if Role.AMBIGUOUS in role and given_label is not Label.SPAM:
        return SkipReason.AMBIGUOUS
    return given_label or Label.HAM
