"""Edit the list entries in the store. Workers pick up a change within seconds."""

from typing import NamedTuple

from mailfilter.core.errors import InputError
from mailfilter.core.list_entries import ListKind, parse_list_entry, parse_stored_entry
from mailfilter.filtering.recipients import normalize_recipient
from mailfilter.services.access import Access
from mailfilter.storage.history_rows import Entry
from mailfilter.storage.lists import StoredEntry, StoredLists, is_within_scope
lazy from mailfilter.services.policy import PolicyDescription, describe_policy

MAX_ENTRIES_PER_SCOPE = 5000  # for callers other than the operator: every worker holds all entries in memory
UNAUTHENTICATED_SENDER_NOTE = (
    "This message did not pass SPF or DKIM for its From address, and an allow entry covers only mail that does."
)


class SenderListing(NamedTuple):
    entry: str
    scopes: list[str]
    is_effective: bool  # False if the entry would not have matched this message


def parse_entry(text: str) -> str:
    try:
        return parse_list_entry(text.strip().strip("<>")).value
    except ValueError as error:
        raise InputError(str(error)) from None


def list_entries(access: Access) -> list[StoredEntry]:
    return StoredLists(access.database).list_entries(access.scope)


def describe_own_policy(access: Access, scope: str) -> PolicyDescription:
    """The effective policy of `scope`, without the list entries and addresses of the scopes above the caller's."""
    access.require_scope(scope)
    policy = describe_policy(access.config, scope)
    if not access.is_operator:
        policy.settings = [setting for setting in policy.settings if setting.key != "never_reject_to"]
        policy.list_entries = [entry for entry in policy.list_entries if is_within_scope(entry.scope, access.scope)]
    return policy


def add_entry(access: Access, scope: str, kind: ListKind, text: str) -> bool:
    """Return whether anything changed. The entry leaves the other lists of `scope`."""
    access.require_scope(scope)
    if not access.is_operator and len(list_entries(access)) >= MAX_ENTRIES_PER_SCOPE:
        raise InputError(f"{access.scope} has reached the limit of {MAX_ENTRIES_PER_SCOPE:,} list entries")
    return StoredLists(access.database).add_entry(scope, kind, parse_entry(text))


def remove_entry(access: Access, scope: str, kind: ListKind, text: str) -> bool:
    """Return whether the entry existed. Removing a block also removes a mute."""
    access.require_scope(scope)
    lists, entry = StoredLists(access.database), parse_entry(text)
    is_removed = lists.remove_entry(scope, kind, entry)
    return is_removed or (kind is ListKind.BLOCK and lists.remove_entry(scope, ListKind.MUTE, entry))


def add_sender(access: Access, message: Entry, kind: ListKind) -> SenderListing:
    """List the sender of `message` for each of its recipients, and for nobody else."""
    sender = message.sender_key or message.author or message.sender
    if "@" not in sender:
        raise InputError(f"message {message.id} has no sender address")
    if not parse_stored_entry(sender):
        raise InputError(f"the sender {sender[:100]!r} of message {message.id} is no plain address; list its domain")
    scopes = sorted({normalize_recipient(address) for address in message.recipients if "@" in address})
    if not scopes:
        raise InputError(f"message {message.id} has no recipient address; add {sender} to the list directly")
    with access.database.open_transaction(writing=True):
        for scope in scopes:
            add_entry(access, scope, kind, sender)
    return SenderListing(parse_entry(sender), scopes, kind is not ListKind.ALLOW or bool(message.sender_key))
