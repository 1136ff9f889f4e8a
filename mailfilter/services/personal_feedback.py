"""What a correction means for the person who made it: it mutes or allows the authenticated sender for them.

The list entries are derived from the labels, so deleting a label restores the entry that was there before.
"""

from collections.abc import Iterable
from typing import NamedTuple

from mailfilter.core.config import Config
from mailfilter.core.errors import InputError
from mailfilter.core.list_entries import ListKind
from mailfilter.filtering.recipients import normalize_recipient
from mailfilter.mail.addresses import parse_address
from mailfilter.mail.mime import parse_message
from mailfilter.services.access import Access
from mailfilter.services.history import find_entries
from mailfilter.storage.corpus import Corpus
from mailfilter.storage.database import Database
from mailfilter.storage.history import History
from mailfilter.storage.history_rows import Correction, Entry
from mailfilter.storage.labels import Label
from mailfilter.storage.lists import Origin, StoredLists


class ScannedCopy(NamedTuple):
    entry: Entry
    recipient: str  # the user's normalized address, or "" if the user is none of the recipients


def find_copy_by_id(config: Config, database: Database, identifier: str, user: str) -> ScannedCopy:
    """Copies that share a queue ID are one message. Prefer the user's, then one whose text was kept."""
    entries = find_entries(Access(config, database), identifier)
    copies = [ScannedCopy(entry, _match_recipient(entry, user)) for entry in entries]
    if len({(entry.details.message_id, entry.author) for entry in entries}) > 1:
        identifiers = ", ".join(entry.id for entry in entries[:10])
        raise InputError(f"Postfix used the queue ID {identifier} for several messages; give one of {identifiers}")
    return max(copies, key=lambda copy: (bool(copy.recipient), copy.entry.verdict != "ham"))


def find_copy_of_message(config: Config, database: Database, raw: bytes, user: str) -> ScannedCopy | None:
    """A Message-ID is anyone's to write, so the From address must agree too."""
    message, history = parse_message(raw), History(database)
    message_id, name = message.get_header("message-id"), normalize_recipient(user)
    if not (entry := history.find_by_message_id(message_id, name)):
        return None
    if "@" not in name and not _match_recipient(entry, user):  # a login without a domain, and a copy for each recipient
        domains = {normalize_recipient(recipient).rpartition("@")[2] for recipient in entry.recipients}
        others = (
            history.find_by_message_id(message_id, f"{name}@{each}") for each in [*domains, *config.local_domains]
        )
        entry = next((other for other in others if other and _match_recipient(other, user)), entry)
    if entry.author != parse_address(message.get_header("from")).address:
        return None
    return ScannedCopy(entry, _match_recipient(entry, user))


def is_personal_opinion(database: Database, label: Label) -> bool:
    """Whether `label` junks an authenticated sender whose mail others receive as ham."""
    if not (label.is_spam and label.recipient and label.sender_key):
        return False
    return History(database).has_other_ham_recipients(label.sender_key, label.recipient)


def apply_label_changes(corpus: Corpus, labels: Iterable[Label]) -> None:
    """After `labels` were added or deleted, update the stored lists and the history rows that they concern."""
    labels = [label for label in labels if label.history_id]
    lists, history = StoredLists(corpus.database), History(corpus.database)
    for recipient, sender_key in {(label.recipient, label.sender_key) for label in labels}:
        if not (recipient and sender_key):
            continue
        newest = _find_newest_correction(corpus, "recipient = ? AND sender_key = ?", recipient, sender_key)
        kinds = {ListKind.MUTE: newest and newest.is_personal, ListKind.ALLOW: newest and not newest.is_spam}
        for kind, is_listed in kinds.items():
            (lists.add_entry if is_listed else lists.remove_entry)(recipient, kind, sender_key, Origin.FEEDBACK)
    for history_id in {label.history_id for label in labels}:
        history.set_correction(history_id, "", Correction.NONE)
        for label in corpus.find_current_labels("user_name > '' AND history_id = ?", history_id):
            # The web console names a domain's administrator @domain.
            scope = label.user_name[1:] if label.user_name.startswith("@") else label.recipient
            history.set_correction(history_id, scope, Correction.SPAM if label.is_spam else Correction.HAM)


def _find_newest_correction(corpus: Corpus, condition: str, *values: object) -> Label | None:
    labels = corpus.find_current_labels(f"user_name > '' AND {condition}", *values)
    return labels[-1] if labels else None


def _match_recipient(entry: Entry, user: str) -> str:
    name = normalize_recipient(user)
    matches = {each for each in map(normalize_recipient, entry.recipients) if name in (each, each.rpartition("@")[0])}
    return matches.pop() if len(matches) == 1 else ""
